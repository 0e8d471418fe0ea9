"""Checks that the jobs share: of the system, the starts and the settings."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, real_array
from jaxpend._errors import InputError
from jaxpend._types import ArrayLike, PyTree
from jaxpend.mechanics import constraints, dynamics, parameters
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.definition import D, Definition, with_raw_params
from jaxpend.mechanics.events import check_events
from jaxpend.mechanics.signatures import check_function
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.structure import MOST_CACHED, Structure, example, traced_once
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Trajectory


def check_system(system: object) -> dict[str, int]:
    """Return the length of the batch axis of each parameter that has one."""
    if not isinstance(system, System):
        hint = "Call it, as in jp.systems.pendulum()" if callable(system) else "Pass one"
        raise InputError(
            f"The system must be a jp.System, not a {type(system).__name__}. {hint}, or wrap a "
            "Lagrangian in jp.System."
        )
    return parameters.batch_sizes(system._declarations, system.params)


def check_unbatched(system: object, job: str) -> None:
    if batched := check_system(system):
        raise InputError(
            f"Parameter {next(iter(batched))} holds a batch, but {job} takes one system."
        )


def check_single(system: object, job: str) -> None:
    """Raise unless this is one system whose parameters are plain numbers."""
    check_unbatched(system, job)
    if is_traced(system):
        raise InputError(f"{job} does not run under jit, vmap or grad. Call it on plain values.")


def batched_leaves(system: Definition) -> list[Any]:
    params = system.params
    return [
        leaf
        for name, shapes, _ in system._declarations
        if not isinstance(params[name], float)
        for leaf, shape in zip(parameters.array_leaves(params[name]), shapes, strict=True)
        if np.shape(leaf) != shape
    ]


def member(system: D, index: int) -> D:
    """Return one system of a batch."""
    batched = batched_leaves(system)

    def pick(leaf: PyTree) -> Any:
        return leaf[index] if any(leaf is other for other in batched) else leaf

    return with_raw_params(system, jax.tree.map(pick, system.params))


def start_of_member(x0: State, index: int) -> State:
    """Return one start of a batch."""
    return State(*(x[index] if x.ndim == 2 else x for x in x0))


def check_start(
    name: str,
    value: ArrayLike,
    names: tuple[str, ...],
    batch: bool = True,
    kind: str = "coordinate",
) -> Any:
    """Return one value for each name, (n,), or (B, n) where a batch is allowed."""
    n, start = len(names), real_array(name, value)
    start = start[None] if start.ndim == 0 else start
    if start.ndim > 1 + batch or start.shape[-1] != n:
        shapes = f"({n},) or (batch, {n})" if batch else f"({n},)"
        raise InputError(
            f"{name} has shape {np.shape(value)}, but the system has {n} "
            f"{kind}{'s' * (n != 1)} ({', '.join(names)}). Give shape {shapes}."
        )
    return start


def check_state(
    system: Definition,
    q0: ArrayLike,
    v0: ArrayLike | None,
    z0: ArrayLike | None,
    batch: bool = True,
    suffix: str = "0",
) -> State:
    """Return a start. Rates and first-order states that are not given are zero."""
    sizes, (q, v, z) = system._layout.sizes, (name + suffix for name in State._fields)
    if z0 is not None and not system.states:
        raise InputError(f"{z} is given, but {system.name} has no first-order states. Drop it.")
    return State(
        check_start(q, q0, system.coords, batch),
        np.zeros(sizes.v) if v0 is None else check_start(v, v0, system.coords, batch),
        np.zeros(sizes.z) if z0 is None else check_start(z, z0, system.states, batch, "state"),
    )


def position(name: str, value: ArrayLike | None, system: System, default: np.ndarray) -> np.ndarray:
    """Return a given position that holds the constraints, or the default moved onto them."""
    q = default if value is None else check_start(name, value, system.coords, batch=False)
    x = pack(State(q, 0 * q, np.zeros(len(system.states))))
    return system._layout.unpack(on_constraints(name, system, x, np.full(len(x), value is None))).q


def on_constraints(name: str, system: System, x: np.ndarray, movable: np.ndarray) -> np.ndarray:
    """Return a state that holds the constraints, and differs from x only where it is `movable`."""
    if not system._restricted:
        return x
    movable = pack(system._layout.unpack(movable)[:2])
    with jax.enable_x64(True):
        (q, v, z), t = system._layout.unpack(jnp.asarray(x)), jnp.zeros(())
        held = np.ravel(traced_once(constraints.accepted, system, q, v, t))
        # The angles of a linkage are mostly meant as given, and its lengths follow.
        for moved in (movable & ~np.isin(system.coords + system.rates, system.angles), movable):
            if not np.isfinite(held).all() and moved.any():
                held = np.ravel(constraints.completed(system, q, v, t, moved))
        if np.isfinite(held).all():
            return np.r_[held, z]
        where = f"at {name} = {np.array2string(np.asarray(q), precision=6, separator=', ')}"
        cure = "system.project gives the nearest state that holds"
        if movable.all():
            cure = "Give the system a hanging= and an upright= near its constraints"
        cause, gaps = (
            constraints.why_dependent(system, q, t, where),
            " or gaps" * bool(system._gaps),
        )
        raise InputError(f"{cause or f'The constraints{gaps} are violated {where}.'} {cure}.")


@functools.lru_cache(MOST_CACHED)
@np.errstate(all="ignore")  # the parameters are zeros here
def check_functions(structure: Structure) -> None:
    """Trace a trajectory's input and its events, to report a mistake in the user's terms."""
    trajectory: Trajectory = example(structure)
    system, size = trajectory.system, trajectory.drive.size
    if feedback := trajectory.drive.feedback:
        at = (np.zeros(()), trajectory.x0, np.zeros(feedback.width), feedback.state)
        shapes = ((1,), ()) if size == 1 else ((size,),)
        check_function(feedback.name, "t, q, v", lambda *at: feedback.law(*at)[0], at, shapes)
    check_events(trajectory.given_events, len(system.coords), system.params)


def diagnose_start(
    system: Definition, x: State, time: ArrayLike, where: str, dtype: np.dtype
) -> tuple[InputError, bool]:
    """Explain a start that failed, and tell whether the system as given is the cause."""
    q, v, z, t, u = (jnp.asarray(y, float) for y in (*x, time, np.zeros(len(system.inputs))))
    where = f"{where}, q = {np.array2string(np.asarray(q), precision=6, separator=', ')}"
    if system._restricted and (
        cause := constraints.why_dependent(system, q, t, where)
        or constraints.why_violated(system, q, v, t, where)
    ):
        return InputError(cause), True
    for message, least in dynamics.ranges(system, q, v, t).items():
        if least < 0:
            return InputError(message.format(least, where)), True
    M = dynamics.terms(system, State(q, v, z), t, u).M.astype(dtype)
    in_mass = np.isfinite(M).all() and not np.isfinite(solve_definite(M, M[0] * 0)).all()
    return InputError(dynamics.why_no_acceleration(M, system.coords, where)), bool(in_mass)
