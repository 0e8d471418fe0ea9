"""Solve a trajectory, or a batch of them, and name the parts of the solution."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpend._arguments import check_fits_in_memory, is_traced
from jaxpend._types import Numbers, PyTree, Scalar, Vector
from jaxpend.engines import choice
from jaxpend.engines.base import Choice, Engine, Ensemble
from jaxpend.kernel.status import Status
from jaxpend.mechanics import constraints
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import MOST_CACHED, Structure, example, flatten
from jaxpend.ode.drive import NO_PIECES, Pieces
from jaxpend.ode.hybrid import Output, Trajectory
from jaxpend.ode.solution import Ending, Solution
from jaxpend.simulation import checks
from jaxpend.simulation.options import Options


class Solved(NamedTuple):
    """A solution by name. With a batch, each array has its axis first. Times count from t0."""

    x: State  # at the output times; NaN past the end
    outputs: Output  # all that was saved then
    x_end: State
    memory_end: Any  # a sampled controller's
    work: Any
    end: Ending
    event_times: Any  # (events, capacity), padded with NaN
    event_states: Any  # x at each, packed, if the trajectory records it
    event_counts: Any
    choice: Choice

    @property
    def energy_error(self) -> Any:
        return self.end.energy_end - self.end.energy_start - self.work


def flattened(trajectory: Trajectory) -> tuple[Structure, list[Numbers]]:
    batched = [
        *(x for x in (*trajectory.x0, trajectory.observer.metric.weights) if np.ndim(x) == 2),
        *checks.batched_leaves(trajectory.system),
    ]
    if noise := trajectory.noise:
        batched += [noise.key] * (noise.key.ndim == 2) + [noise.dt] * np.ndim(noise.dt)
    return flatten(trajectory, batched, trajectory.precision)


def solve(
    trajectory: Trajectory,
    times: Numbers,
    options: Options,
    size: int | None,
    pieces: Pieces = NO_PIECES,
    capacity: int = 1,
    keep_all: bool = False,
) -> Solved:
    """Solve `size` trajectories, or for None one with no batch axis, by the options' method.

    There is room for `capacity` times of each event. With `keep_all`, more is made if need be.
    """
    settings, method, dtype, where = options
    how = {"precision": dtype.type.__name__, "method": method._replace(dt=0.0)}
    trajectory = dataclasses.replace(trajectory, **how)
    structure, numbers = flattened(trajectory)
    checks.check_functions(structure)
    outline: Trajectory = example(structure)  # whose layouts are worked out once

    def on(engine: Engine, capacity: int = capacity) -> Solution:
        _check_memory(outline, size, len(times), capacity, dtype)
        work = Ensemble(structure, numbers, size, pieces, times, settings, capacity, dtype)
        solution = engine.solve(work)
        if is_traced(solution):
            return solution
        _refuse_bad_starts(trajectory, solution.end.status, dtype)
        most = int(np.max(solution.event_counts, initial=0))
        return on(engine, most) if keep_all and most > capacity else solution

    (saved, events, counts, end), chosen = choice.run(on, where, size or 1)
    last, outputs = outline.layout.unpack(end.y), outline.output_layout.unpack(saved)
    states = (outline.state(saved), outputs, outline.state(end.y), last.memory)
    return Solved(
        *states, last.work[..., 0][()], end, events[..., 0], events[..., 1:], counts, chosen
    )


def projected(system: Definition, x0: State, t0: Numbers | float, strict: bool = True) -> State:
    """Return the starts on the constraints. If one finds no way there, raise, or else give NaN."""
    if not system._restricted:
        return x0
    structure, numbers = flatten(system, checks.batched_leaves(system))
    moved = choice.to_numpy(_projection(structure, x0.q.ndim, x0.v.ndim)(numbers, x0.q, x0.v, t0))
    if (
        strict
        and not is_traced(moved)
        and not (found := np.isfinite(moved).all(axis=(0, -1))).all()
    ):
        k = int(np.argmin(found))
        q, v, t = (jax.numpy.asarray(x, float) for x in (*checks.start_of_member(x0, k)[:2], t0))
        constraints.nearest(checks.member(system, k), q, v, t)
    return State(*moved, x0.z)


@functools.lru_cache(MOST_CACHED)
def _projection(structure: Structure, *ranks: int) -> Callable[..., tuple[Numbers, Numbers]]:
    def one(numbers: PyTree, q: Vector, v: Vector, t: Scalar) -> tuple[Vector, Vector]:
        return constraints.completed(
            structure.combine(numbers), q, v, jax.numpy.asarray(t, q.dtype)
        )

    axes = [0 if batched else None for batched in structure.batched]
    starts = [0 if rank == 2 else None for rank in ranks]
    return jax.jit(jax.vmap(one, (axes, *starts, None)) if 0 in axes + starts else one)


def _check_memory(
    trajectory: Trajectory, size: int | None, times: int, capacity: int, dtype: np.dtype
) -> None:
    numbers = times * (trajectory.output_layout.size + trajectory.drive.size)
    recorded = trajectory.system._layout.size * trajectory.records_states
    numbers += capacity * len(trajectory.events) * (1 + recorded)
    check_fits_in_memory(
        f"The output for {size or 1:,} trajectories at {times:,} times",
        (size or 1) * numbers * dtype.itemsize,
        "Ask for fewer times, or split the batch.",
    )


def _refuse_bad_starts(trajectory: Trajectory, status: np.ndarray, dtype: np.dtype) -> None:
    """Raise for a start that is singular or off the constraints, or if nothing could start."""
    bad = np.ravel(status) == Status.BAD_START.value
    if not bad.any():
        return
    k = int(bad.argmax())
    where = f"at start {k}" if np.ndim(status) else "at the start"
    system, x = checks.member(trajectory.system, k), checks.start_of_member(trajectory.x0, k)
    error, in_structure = checks.diagnose_start(system, x, trajectory.t0, where, dtype)
    if in_structure or bad.all():
        raise error
