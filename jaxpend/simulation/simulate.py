"""Integrate a system's motion from one start or from many."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import flag, increasing_times, is_traced, positive_integer
from jaxpend._errors import InputError
from jaxpend._precision import DEFAULT_TOLERANCE, in_float64, resolve_dtype
from jaxpend.engines.structure import MOST_CACHED, Structure, flatten
from jaxpend.kernel.status import Status
from jaxpend.mechanics.events import Event, as_events
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.records import unchecked
from jaxpend.mechanics.snapshot import snapshot, traced_event
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Solution, Trajectory
from jaxpend.ode.methods import check_method
from jaxpend.results.result import provenance
from jaxpend.simulation import checks, inputs, solving
from jaxpend.simulation.controller import Controller
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.run import Run
from jaxpend.simulation.stiffness import stiffness_advice
from jaxpend.simulation.trust import Recipe, ending_of

DEFAULT_MAX_EVENTS = 64
# DOP853's stages are at most 0.27 of a step apart, so with this cap each output interval has one.
_INTERVALS_PER_STEP = 3
_SMALL_CHUNK, _LARGE_CHUNK = 512, 16384  # outputs at which the input is evaluated in one call


@in_float64
def simulate(
    system: System,
    q0: Any,
    v0: Any = None,
    t: Any = None,
    u: Any = None,
    tol: float | None = None,
    method: str = "auto",
    engine: str = "auto",
    events: Sequence[Event] = (),
    *,
    dt: float | None = None,
    order: int | None = None,
    project: bool = False,
    device: str = "auto",
    dtype: Any = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    max_events: int | None = None,
    threads: int | None = None,
) -> Run:
    """Integrate the motion from `t[0]`, and return it at the times `t`.

    Starts, parameters and inputs may each have one leading batch axis. `jit`, `vmap`, `grad`,
    `jacfwd` and `hessian` go through this function. A trajectory that fails raises nothing: its
    `ok` is false, and its outputs from there on are NaN.

    Args:
        system: The system.
        q0: The coordinates at the start, (n,) or (B, n).
        v0: Their rates; at rest by default.
        t: The increasing output times, in s.
        u: The input: a constant, a function `u(t, q, v)`, `jp.hold(...)`, `jp.interpolate(...)`
            or a `jp.Controller`. Zero by default.
        tol: The tolerance of a step, relative to each quantity's own size: 1e-10 by default, or
            1e-5 in float32.
        method: "auto" for the faster of two adaptive explicit methods, DOP853 and a Taylor series;
            "dop853" for that one on any engine and device; "stiff" for an implicit method; or
            "symplectic" for fixed steps under which the energy does not drift.
        engine: "kernel", "diffrax", or "auto" for the kernel wherever it can run and pays.
        events: The `jp.Event`s to locate. The system's own follow them in `event_times`.
        dt: The step of the symplectic method, in s.
        order: Its order: 2, 4, 6 or 8; 6 by default.
        project: Move a start that violates the constraints onto them, and do not refuse it.
        device: "cpu", "gpu", or "auto" for the GPUs where JAX is on them and the work is large.
        dtype: "float64" or "float32". By default float64, or under a transform JAX's float type.
        max_dt: The longest step. Where the system reads the time or `u` is a continuous function,
            the default is three mean output intervals, so that no pulse as long as one is stepped
            over. Otherwise there is no limit.
        max_steps: The most steps that a trajectory may take; no limit by default.
        max_events: How many times to keep of each event: all by default, or 64 under a transform.
        threads: The CPU kernel's threads; one for each core by default.
    """
    sizes = checks.check_system(system)
    if t is None:
        raise InputError("Give the output times, as in t=np.linspace(0, 10, 1001).")
    t = increasing_times("t", t, at_least=2)
    q0 = checks.check_start("q0", q0, system.coords)
    v0 = np.zeros(len(system.coords)) if v0 is None else checks.check_start("v0", v0, system.coords)
    drive, pieces = inputs.prepare(u, system.inputs, t)
    events = as_events(events)
    scheme = check_method(method, dt, order, system, events)
    dtype = resolve_dtype(dtype)
    tol = DEFAULT_TOLERANCE[dtype.type.__name__] if tol is None else tol
    given_system, given_events, system = system, events, snapshot(system, dtype)
    events = tuple([traced_event(event, system, dtype) for event in events])
    drive = drive.traced(len(system.coords), dtype)
    settings = checks.check_settings(tol, max_dt, max_steps, dtype, scheme)
    threads = None if threads is None else positive_integer("threads", threads)
    times = t - t[0]
    if max_dt is None and not scheme.dt and (system._time_dependent or drive.is_a_function):
        interval = times[-1] / (len(t) - 1)
        interval = jax.lax.stop_gradient(interval) if is_traced(interval) else interval
        settings = settings._replace(max_dt=_INTERVALS_PER_STEP * interval)

    sizes |= {name: len(x) for name, x in (("q0", q0), ("v0", v0)) if x.ndim == 2}
    size = common_batch(sizes | ({"u": len(pieces.table)} if pieces.table.ndim == 3 else {}))
    capacity = (
        DEFAULT_MAX_EVENTS if max_events is None else positive_integer("max_events", max_events)
    )
    q0, v0 = solving.projected(system, q0, v0, t[0]) if flag("project", project) else (q0, v0)
    how: dict[str, Any] = {"precision": dtype.type.__name__, "method": scheme._replace(dt=0.0)}
    trajectory = Trajectory(system, q0, v0, t[0], times[-1], drive, events, **how)
    where = solving.Where(engine, device, threads)
    solution, choice = solving.solve(
        trajectory, pieces, times, settings, where, size, capacity, max_events is None
    )
    applied = _applied_inputs(trajectory, pieces, times, solution.saved)
    run = _as_run(
        trajectory, t, applied, solution, provenance(given_system, choice, settings.tol, scheme)
    )
    if is_traced(solution):
        return run
    for doubt in (isinstance(u, Controller) and u._review(t, run.q, run.v), stiffness_advice(run)):
        if doubt:
            warnings.warn(doubt, RuntimeWarning, stacklevel=2)
    given = {"u": u, "events": given_events, "engine": engine, "device": device, "threads": threads}
    again = functools.partial(simulate, method=method, order=order, max_dt=max_dt, **given)
    return unchecked(
        Run, **(vars(run) | {"_recipe": Recipe(again, q0, v0, scheme.dt, ending_of(run))})
    )


def _applied_inputs(trajectory: Trajectory, pieces: Pieces, times: Any, saved: Any) -> Any:
    """Return the input at each output time."""
    drive = trajectory.drive
    if drive.kind in ("function", "feedback"):
        # Rounded as the engines round them, so that an instant and its output time stay equal.
        rows, times = jax.tree.map(lambda x: x.astype(saved.dtype), (pieces.at(times), times))
        starts = [x for x in (trajectory.q0, trajectory.v0) if x.ndim == 2]
        structure, numbers = flatten(trajectory, starts + checks.batched_leaves(trajectory.system))
        numbers = [x[0] if own else x for x, own in zip(numbers, structure.batched, strict=True)]
        at = functools.partial(_input_function(structure), numbers)
        if is_traced(saved):
            return at(rows, times, saved)
        # XLA compiles for each shape, and keeps what it has compiled.
        count = saved[..., 0].size
        chunk = _SMALL_CHUNK if count <= _LARGE_CHUNK else _LARGE_CHUNK
        states, parts = saved.reshape(count, -1), []
        for first in range(0, count, chunk):
            k = np.minimum(np.arange(first, first + chunk), count - 1)
            parts.append(np.asarray(at(rows[k % len(times)], times[k % len(times)], states[k])))
        return np.concatenate(parts)[:count].reshape(*saved.shape[:-1], drive.size)
    xp = jnp if is_traced(saved) else np
    shape = (*saved.shape[:-1], drive.size)
    if not drive.size:
        return xp.zeros(shape, saved.dtype)
    values = 0.0 if drive.kind == "none" else drive.sampled(times[:, None], pieces.at(times))
    return xp.broadcast_to(xp.asarray(values, saved.dtype), shape)


@functools.lru_cache(MOST_CACHED)
def _input_function(structure: Structure) -> Any:
    @jax.jit
    def along(numbers: list[Any], rows: Any, times: Any, saved: Any) -> Any:
        trajectory: Trajectory = structure.combine(numbers)

        def at(row: Any, elapsed: Any, y: Any) -> Any:
            # Only the first output is written after the controller has acted.
            y = jnp.where(elapsed > 0, trajectory.sampled(elapsed, y, row), y)
            return trajectory.input(elapsed, y, row)

        return jnp.vectorize(at, signature="(row),(),(y)->(u)")(rows, times, saved)

    return along


def _as_run(
    trajectory: Trajectory, t: Any, u: Any, solution: Solution, origin: dict[str, Any]
) -> Run:
    k, n, traced = trajectory.system._constraints, trajectory.n, is_traced(solution)
    xp = jnp if traced else np
    counts, capacity = solution.event_counts, solution.event_times.shape[-2]
    overflowed = (counts > capacity).any(axis=-1) & (solution.status <= Status.EVENT.value)
    status = xp.where(overflowed, Status.TOO_MANY_EVENTS.value, solution.status)[()]
    event_times = [t[0] + solution.event_times[..., i, :, 0] for i in range(len(trajectory.events))]
    if not traced and status.ndim == 0:
        event_times = [times[:count] for times, count in zip(event_times, counts, strict=True)]
    reactions = {"multipliers": None, "constraint_force": None}
    if k:
        held = solution.saved[..., -k - n :]
        reactions = {"multipliers": held[..., :k], "constraint_force": held[..., k:]}
    return unchecked(
        Run,
        t=t,
        q=solution.saved[..., :n],
        v=solution.saved[..., n : 2 * n],
        u=u,
        status=status,
        t_end=xp.where(solution.status == Status.DONE.value, t[-1], t[0] + solution.t_end)[()],
        q_end=solution.y_end[..., :n],
        v_end=solution.y_end[..., n : 2 * n],
        event_times=tuple(event_times),
        event_counts=counts,
        steps=solution.steps,
        rejected_steps=solution.rejected,
        energy_start=solution.energy_start,
        energy_end=solution.energy_end,
        work=solution.y_end[..., -1][()],
        _recipe=Recipe(),
        **reactions,
        **origin,
    )
