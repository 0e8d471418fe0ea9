"""Integrate a system's motion from one start or from many."""

import functools
import warnings
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import flag, is_traced, ordered_times, positive_integer
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, Numbers, PyTree, Scalar, Vector
from jaxpend.engines.base import in_chunks
from jaxpend.kernel.status import Status
from jaxpend.mechanics.events import Event, as_events
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.records import replaced, unchecked
from jaxpend.mechanics.reversal import check_reversible
from jaxpend.mechanics.snapshot import snapshot, traced_event
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import MOST_CACHED, Structure, flatten
from jaxpend.mechanics.system import System
from jaxpend.ode.drive import Drive, Pieces
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.methods import FIXED
from jaxpend.results.result import provenance
from jaxpend.simulation import backward, checks, inputs, noise, solving
from jaxpend.simulation.controller import Controller
from jaxpend.simulation.options import Stepping, check_options, with_default_max_dt
from jaxpend.simulation.run import Run
from jaxpend.simulation.schedule import just_after_samples
from jaxpend.simulation.solving import Solved
from jaxpend.simulation.stiffness import stiffness_advice
from jaxpend.simulation.trust import Recipe, ending_of

DEFAULT_TOLERANCE, DEFAULT_MAX_EVENTS = 1e-10, 64
_SMALL_CHUNK, _LARGE_CHUNK = 512, 16384  # outputs at which the input is evaluated in one call


@in_float64
def simulate(
    system: System,
    q0: ArrayLike,
    v0: ArrayLike | None = None,
    t: ArrayLike | None = None,
    u: inputs.Input = None,
    tol: float | None = None,
    method: str = "auto",
    engine: str = "auto",
    events: Sequence[Event] = (),
    *,
    z0: ArrayLike | None = None,
    key: ArrayLike | None = None,
    dt: float | None = None,
    order: int | None = None,
    project: bool = False,
    device: str = "auto",
    dtype: DTypeLike | None = None,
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
        t: The output times, in s. If they decrease, the motion is followed backward in time.
        u: The input: a constant, a function `u(t, q, v)`, `jp.hold(...)`, `jp.interpolate(...)`
            or a `jp.Controller`. Zero by default.
        tol: The tolerance of a step, relative to each quantity's own size: 1e-10 by default, or
            1e-5 in float32.
        method: "auto" for the fastest of the adaptive explicit methods; "dop853" for DOP853 on
            any engine and device; "stiff" for an implicit method; "rk4" for classic Runge–Kutta
            steps of a fixed length and cost; or "symplectic" for fixed steps under which the
            energy does not drift.
        engine: "kernel", "diffrax", or "auto" for the kernel wherever it can run and pays.
        events: The `jp.Event`s to locate. The system's own follow them in `event_times`.
        z0: The first-order states at the start, (states,) or (B, states); zero by default.
        key: For a system with noise, a JAX key or a seed, or a batch of keys. With one key,
            trajectory k of a batch of B has `jax.random.split(key, B)[k]`.
        dt: The step of "rk4" and of "symplectic", in s. With noise, the interval at which it is
            drawn, which "auto" takes as one step. By default that is chosen for the system, and
            the steps are held to `tol`.
        order: The order of "symplectic": 2, 4, 6 or 8; 6 by default.
        project: Move a start that violates the constraints onto them, and do not refuse it.
        device: "cpu", "gpu", or "auto" for the GPUs where JAX is on them and the work is large.
        dtype: "float64" or "float32". By default float64, or under a transform JAX's float type.
        max_dt: The longest step. Where the system reads the time or `u` is a continuous function,
            the default is three mean output intervals. Otherwise there is no limit.
        max_steps: The most steps that a trajectory may take; no limit by default.
        max_events: How many times to keep of each event: all by default, or 64 under a transform.
        threads: The CPU kernel's threads; one for each core by default.

    Returns:
        The motion at the times `t`, with how it ended.

    Raises:
        jp.Error: An argument cannot be used, a start is singular or off the constraints, or
            the times decrease and the motion cannot be reversed.

    Examples:
        >>> run = jp.simulate(jp.systems.pendulum(g=1), q0=0.1, t=[0, 1000])
        >>> print(run.ok, run.q[-1].round(6))
        True [0.093989]
    """
    sizes = checks.check_system(system)
    if t is None:
        raise InputError("Give the output times, as in t=np.linspace(0, 10, 1001).")
    clock, decreasing = ordered_times("t", t, at_least=2)
    x0, events = checks.check_state(system, q0, v0, z0), as_events(events)
    times = clock[0] - clock if decreasing else clock - clock[0]
    if is_traced(times):  # out of order they can raise nothing, so the start fails
        ordered = (times[1:] >= times[:-1]).all()
        times = jnp.where(ordered, times, jnp.arange(len(times)))
        x0 = x0._replace(q=x0.q + jnp.where(ordered, 0, jnp.nan))
    if decreasing:
        check_reversible(system, events)
        inputs.check_reversible(u)
    keys = noise.check_key(system, key, decreasing)
    sizes |= {"key": len(keys)} if keys is not None and keys.ndim == 2 else {}
    stepping = Stepping(
        tol=tol,
        method=method,
        dt=dt if keys is None or method in FIXED else None,
        order=order,
        max_dt=max_dt,
        max_steps=max_steps,
        dtype=dtype,
        engine=engine,
        device=device,
        threads=threads,
    )
    options = check_options(system, DEFAULT_TOLERANCE, stepping, events)
    model = snapshot(system, options.dtype)
    drive, pieces = inputs.prepare(u, model, clock, options.dtype)
    timed, interval = model._reads_time or drive.is_a_function, times[-1] / (len(times) - 1)
    options = options._replace(
        settings=with_default_max_dt(options.settings, timed, times[-1], interval)
    )

    sizes |= {f"{name}0": len(x) for name, x in zip("qvz", x0, strict=True) if x.ndim == 2}
    size = common_batch(sizes | ({"u": len(pieces.table)} if pieces.table.ndim == 3 else {}))
    capacity = (
        DEFAULT_MAX_EVENTS if max_events is None else positive_integer("max_events", max_events)
    )
    x0 = solving.projected(model, x0, clock[0]) if flag("project", project) else x0
    watched = tuple([traced_event(event, model, options.dtype) for event in events])
    times = just_after_samples(times, pieces.breaks, options.dtype) if drive.memory else times
    bounds = u._watch if isinstance(u, Controller) else None
    flown = bounds.added_to(drive) if bounds else drive
    trajectory = Trajectory(model, x0, clock[0], times[-1], flown, watched)
    how, given = options.method, {"method": method}
    if keys is not None:  # a check of the run keeps its noise, and so must not halve dt
        trajectory, options, how = noise.with_noise(
            trajectory, options, keys, size, pieces, dt, max_dt
        )
        given = {"method": "dop853" if options.method.is_fixed else method, "key": key, "dt": dt}
    solve, sign = (backward.solve, -1) if decreasing else (solving.solve, 1)
    solved = solve(trajectory, times, options, size, pieces, capacity, max_events is None)
    applied = _applied_inputs(drive, pieces, clock[0], -times if decreasing else times, solved)
    origin = provenance(system, solved.choice, options.settings.tol, how)
    run = _as_run(
        clock, sign, applied, solved, origin | _remembered(u, drive, solved.outputs.memory)
    )
    if is_traced(solved.end):
        return run
    excess = bounds and bounds.worst(solved.memory_end, clock, solved.x)
    review = isinstance(u, Controller) and not decreasing and u._review(clock, solved.x, excess)
    for doubt in (review, stiffness_advice(run, solved.x)):
        if doubt:
            warnings.warn(doubt, RuntimeWarning, stacklevel=3)
    given |= {"u": u, "events": events, "engine": engine, "device": device, "threads": threads}
    again = functools.partial(simulate, order=order, max_dt=max_dt, z0=z0, **given)
    recipe = Recipe(again, x0.q, x0.v, options.method.dt, ending_of(run))
    return replaced(run, _recipe=recipe, _excess=excess)


def _applied_inputs(
    drive: Drive, pieces: Pieces, t0: Numbers, times: Numbers, solved: Solved
) -> Numbers:
    """Return the input at each output time."""
    q, traced = solved.x.q, is_traced(solved.end)
    shape = (*q.shape[:-1], drive.size)
    if drive.memory:
        return solved.outputs.memory[..., : drive.size]
    if drive.feedback is None:
        xp = jnp if traced else np
        if drive.kind == "none":
            return xp.zeros(shape, q.dtype)
        return xp.broadcast_to(
            xp.asarray(drive.sampled(times[:, None], pieces.at(times)), q.dtype), shape
        )
    rows, times = (x.astype(q.dtype) for x in (pieces.at(times), times))
    structure, numbers = flatten((drive, t0))
    at = functools.partial(_input_function(structure), numbers)
    count = q[..., 0].size
    states = jax.tree.map(lambda x: x.reshape(count, x.shape[-1]), solved.x)
    which = np.arange(count) % len(times)
    if traced:
        return at(rows[which], times[which], states).reshape(shape)
    chunk = _SMALL_CHUNK if count <= _LARGE_CHUNK else _LARGE_CHUNK
    found = in_chunks(lambda x: at(rows[x[0]], times[x[0]], x[1]), (which, states), chunk)
    return found.reshape(shape)


def _remembered(u: inputs.Input, drive: Drive, memory: Numbers) -> dict[str, PyTree]:
    """Return the fields of a run that come from a sampled controller's memory."""
    if not (isinstance(u, Controller) and drive.feedback and drive.memory):
        return {}
    state, belief = drive.feedback.state_in(memory)
    stateful = any(x.size for x in jax.tree.leaves(state))
    estimate = u.estimator and u.estimator._estimate(belief)
    return {"controller_state": state if stateful else None, "estimate": estimate}


@functools.lru_cache(MOST_CACHED)
def _input_function(structure: Structure) -> Callable[..., jax.Array]:
    def at(numbers: list[PyTree], row: Vector, elapsed: Scalar, x: State) -> Vector:
        drive, t0 = structure.combine(numbers)
        return drive(t0, elapsed, x, row, x.q[:0])

    return jax.jit(jax.vmap(at, (None, 0, 0, 0)))


def _as_run(t: Numbers, sign: int, u: Numbers, solved: Solved, origin: dict[str, PyTree]) -> Run:
    end, counts, traced = solved.end, solved.event_counts, is_traced(solved.end)
    xp = jnp if traced else np
    overflowed = (counts > solved.event_times.shape[-1]).any(axis=-1)
    overflowed &= end.status <= Status.EVENT.value
    status = xp.where(overflowed, Status.TOO_MANY_EVENTS.value, end.status)[()]
    event_times = [t[0] + sign * solved.event_times[..., k, :] for k in range(counts.shape[-1])]
    if not traced and status.ndim == 0:
        event_times = [times[:count] for times, count in zip(event_times, counts, strict=True)]
    optional = {
        "z": solved.x.z,
        "z_end": solved.x_end.z,
        "multipliers": solved.outputs.multipliers,
        "constraint_force": solved.outputs.constraint_force,
    }
    return unchecked(
        Run,
        t=t,
        q=solved.x.q,
        v=solved.x.v,
        u=u,
        status=status,
        t_end=xp.where(end.status == Status.DONE.value, t[-1], t[0] + sign * end.t)[()],
        q_end=solved.x_end.q,
        v_end=solved.x_end.v,
        event_times=tuple(event_times),
        event_counts=counts,
        steps=end.steps,
        rejected_steps=end.rejected,
        energy_start=end.energy_start,
        energy_end=end.energy_end,
        work=solved.work,
        _excess=None,
        _recipe=Recipe(),
        **{name: x if x.shape[-1] else None for name, x in optional.items()},
        **({"controller_state": None, "estimate": None} | origin),
    )
