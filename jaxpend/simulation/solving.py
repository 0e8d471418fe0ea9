"""Solve a trajectory, or a batch of them, on the engine that suits it."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpend._arguments import check_fits_in_memory, is_traced
from jaxpend.engines import choice as engines
from jaxpend.engines.choice import Choice
from jaxpend.engines.kernel import equations as kernel_engine
from jaxpend.engines.kernel import transforms as sensitivities
from jaxpend.engines.structure import MOST_CACHED, Structure, flatten
from jaxpend.kernel.status import Status
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Settings, Solution, Trajectory
from jaxpend.simulation import checks
from jaxpend.simulation.inputs import Pieces


class Where(NamedTuple):
    engine: str
    device: str
    threads: int | None


def solve(
    trajectory: Trajectory,
    pieces: Pieces,
    times: Any,
    settings: Settings,
    where: Where,
    size: int | None,
    capacity: int,
    keep_all: bool = True,
) -> tuple[Solution, Choice]:
    """Solve `size` trajectories, or for None one with no batch axis.

    There is room for `capacity` times of each event. With `keep_all`, more is made if need be.
    """
    system, dtype = trajectory.system, np.dtype(trajectory.precision)
    starts = [x for x in (trajectory.q0, trajectory.v0) if x.ndim == 2]
    structure, numbers = flatten(trajectory, [*starts, *checks.batched_leaves(system)], dtype)
    _check_once(structure, trajectory)
    transformed = engines.under_transform()

    def on(choice: Choice, capacity: int = capacity) -> Solution:
        _check_memory(trajectory, size, len(times), capacity, dtype)
        job = (pieces, times, settings, capacity, dtype, choice.device)
        if choice.engine == "kernel" and transformed:
            return sensitivities.solve(structure, numbers, size, *job, where.threads)
        if choice.engine == "kernel":
            solution = kernel_engine.solve(structure, numbers, size or 1, *job, where.threads)
            return solution if size else Solution(*(x[0] for x in solution))
        from jaxpend.engines.diffrax import batches

        return batches.solve(structure, numbers, size, *job)

    traced = sensitivities.all_own(structure) if transformed else structure
    prepare = functools.partial(kernel_engine.prepare, traced)
    solution, choice = engines.run(where.engine, where.device, size or 1, prepare, on)
    if not is_traced(solution):
        _refuse_bad_starts(trajectory, solution.status, dtype)
        if keep_all and (most := int(np.max(solution.event_counts, initial=0))) > capacity:
            solution = on(choice, most)
    return solution, choice


def projected(system: System, q0: Any, v0: Any, t0: Any) -> tuple[Any, Any]:
    """Return the starts on the constraints. Raise if one finds no way there."""
    if system.constraint is None:
        return q0, v0
    structure, numbers = flatten(system, checks.batched_leaves(system))
    moved = engines.to_numpy(_projection(structure, q0.ndim, v0.ndim)(numbers, q0, v0, t0))
    if not is_traced(moved) and not (found := np.isfinite(moved).all(axis=(0, -1))).all():
        k = int(np.argmin(found))
        checks.member(system, k).project(*(x[k] if x.ndim == 2 else x for x in (q0, v0)), t=t0)
    return moved


@functools.lru_cache(MOST_CACHED)
def _projection(structure: Structure, *ranks: int) -> Any:
    def one(numbers: Any, q: Any, v: Any, t: Any) -> Any:
        return structure.combine(numbers).project(q, v, t=t)

    axes = [0 if batched else None for batched in structure.batched]
    starts = [0 if rank == 2 else None for rank in ranks]
    return jax.jit(jax.vmap(one, (axes, *starts, None)) if 0 in axes + starts else one)


_checked: dict[Structure, None] = {}


def _check_once(structure: Structure, trajectory: Trajectory) -> None:
    if structure not in _checked:
        checks.check_functions(trajectory)
        if len(_checked) >= MOST_CACHED:
            _checked.clear()
        _checked[structure] = None


def _check_memory(
    trajectory: Trajectory, size: int | None, times: int, capacity: int, dtype: np.dtype
) -> None:
    numbers = times * (trajectory.saved + trajectory.drive.size)
    numbers += (
        capacity * len(trajectory.events) * (1 + 2 * trajectory.n * trajectory.records_states)
    )
    check_fits_in_memory(
        f"The output for {size or 1:,} trajectories at {times:,} times",
        (size or 1) * numbers * dtype.itemsize,
        "Ask for fewer times, or split the batch.",
    )


def _refuse_bad_starts(trajectory: Trajectory, status: Any, dtype: np.dtype) -> None:
    """Raise for a start that is singular or off the constraints, or if nothing could start."""
    bad = np.ravel(status) == Status.BAD_START.value
    if not bad.any():
        return
    k = int(bad.argmax())
    q, v = (x[k] if x.ndim == 2 else x for x in (trajectory.q0, trajectory.v0))
    where = f"at start {k}" if np.ndim(status) else "at the start"
    system = checks.member(trajectory.system, k)
    error, in_structure = checks.diagnose_start(system, q, v, trajectory.t0, where, dtype)
    if in_structure or bad.all():
        raise error
