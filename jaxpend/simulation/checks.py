"""Checks that the jobs share: of the system, the starts and the settings."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, positive_integer, positive_number, real_array
from jaxpend._errors import InputError
from jaxpend._precision import check_tolerance, x64_enabled
from jaxpend.mechanics import constraints, dynamics, parameters
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.events import check_events
from jaxpend.mechanics.signatures import check_function
from jaxpend.mechanics.system import System, with_raw_params
from jaxpend.ode.hybrid import Settings, Trajectory
from jaxpend.ode.methods import Method


def check_system(system: Any) -> dict[str, int]:
    """Return the length of the batch axis of each parameter that has one."""
    if not isinstance(system, System):
        hint = "Call it, as in jp.systems.pendulum()" if callable(system) else "Pass one"
        raise InputError(
            f"The system must be a jp.System, not a {type(system).__name__}. {hint}, or wrap a "
            "Lagrangian in jp.System."
        )
    return parameters.batch_sizes(system._declarations, system.params)


def check_unbatched(system: Any, job: str) -> None:
    if batched := check_system(system):
        raise InputError(
            f"Parameter {next(iter(batched))} holds a batch, but {job} takes one system."
        )


def check_single(system: Any, job: str) -> None:
    """Raise unless this is one system whose parameters are plain numbers."""
    check_unbatched(system, job)
    if is_traced(system):
        raise InputError(f"{job} does not run under jit, vmap or grad. Call it on plain values.")


def batched_leaves(system: System) -> list[Any]:
    params = system.params
    return [
        leaf
        for name, shapes, _ in system._declarations
        if not isinstance(params[name], float)
        for leaf, shape in zip(parameters.array_leaves(params[name]), shapes, strict=True)
        if np.shape(leaf) != shape
    ]


def member(system: System, index: int) -> System:
    """Return one system of a batch."""
    batched = batched_leaves(system)

    def pick(leaf: Any) -> Any:
        return leaf[index] if any(leaf is other for other in batched) else leaf

    return with_raw_params(system, jax.tree.map(pick, system.params))


def check_start(name: str, value: Any, coords: tuple[str, ...], batch: bool = True) -> Any:
    """Return a start of shape (n,), or (B, n) where a batch is allowed."""
    n, start = len(coords), real_array(name, value)
    start = start[None] if start.ndim == 0 else start
    if start.ndim > 1 + batch or start.shape[-1] != n:
        shapes = f"({n},) or (batch, {n})" if batch else f"({n},)"
        raise InputError(
            f"{name} has shape {np.shape(value)}, but the system has {n} "
            f"coordinate{'s' * (n > 1)} ({', '.join(coords)}). Give shape {shapes}."
        )
    return start


def position(name: str, value: Any, system: System, default: Any) -> Any:
    """Return a given position that holds the constraints, or the default moved onto them."""
    q = default if value is None else check_start(name, value, system.coords, batch=False)
    movable = np.full(2 * len(q), value is None)
    return on_constraints(name, system, np.r_[q, 0 * q], movable)[: len(q)]


def on_constraints(name: str, system: System, x: np.ndarray, movable: np.ndarray) -> np.ndarray:
    """Return a state that holds the constraints, and differs from x only where it is `movable`."""
    if system.constraint is None:
        return x
    with jax.enable_x64(True):
        q, v, t = *jnp.split(jnp.asarray(x), 2), jnp.zeros(())
        held = np.ravel(constraints.accepted(system, q, v, t))
        # The angles of a linkage are mostly meant as given, and its lengths follow.
        for moved in (movable & ~np.isin(system.coords + system.rates, system.angles), movable):
            if not np.isfinite(held).all() and moved.any():
                held = np.ravel(constraints.completed(system, q, v, t, moved))
        if np.isfinite(held).all():
            return held
        where = f"at {name} = {np.array2string(np.asarray(q), precision=6, separator=', ')}"
        cure = "system.project gives the nearest state that holds"
        if movable.all():
            cure = "Give the system a hanging= and an upright= near its constraints"
        cause = constraints.why_dependent(system, q, t, where)
        raise InputError(f"{cause or f'The constraints are violated {where}.'} {cure}.")


def check_settings(
    tol: Any, max_dt: Any, max_steps: Any, dtype: np.dtype, method: Method
) -> Settings:
    max_dt = method.dt or max_dt
    tol = positive_number("tol", tol)
    check_tolerance(tol, dtype)
    unlimited = max_dt is None or (isinstance(max_dt, float) and max_dt == math.inf)
    most = 2**62 if x64_enabled() else 2**31 - 1
    return Settings(
        tol,
        math.inf if unlimited else positive_number("max_dt", max_dt),
        0 if max_steps is None else min(positive_integer("max_steps", max_steps), most),
    )


def check_functions(trajectory: Trajectory) -> None:
    """Trace the input function and the events, to report a mistake in the user's terms."""
    q, t, size = np.zeros(trajectory.n), np.zeros(()), trajectory.drive.size
    shapes = ((1,), ()) if size == 1 else ((size,),)
    if trajectory.drive.function is not None:
        check_function("u", "t, q, v", trajectory.drive.function, (t, q, q), shapes)
    if feedback := trajectory.drive.feedback:
        at = (t, q, q, np.zeros(feedback.width), feedback.state)
        check_function(
            "The controller's law", "t, q, v", lambda *at: feedback.law(*at)[0], at, shapes
        )
    check_events(trajectory.given_events, trajectory.n, member(trajectory.system, 0).params)


def diagnose_start(
    system: System, q: Any, v: Any, t: Any, where: str, dtype: np.dtype
) -> tuple[InputError, bool]:
    """Explain a start that failed, and tell whether the system as given is the cause."""
    where = f"{where}, q = {np.array2string(np.asarray(q), precision=6, separator=', ')}"
    if system.constraint is not None and (
        cause := constraints.why_dependent(system, q, t, where)
        or constraints.why_violated(system, q, v, t, where)
    ):
        return InputError(cause), True
    q, v, t, u = (jnp.asarray(x, float) for x in (q, v, t, np.zeros(len(system.inputs))))
    if system.friction is not None and (least := dynamics.least_limit(system, q, v, t)) < 0:
        return InputError(
            f"A limit of friction is {least:g} {where}. Give its size, with no sign."
        ), True
    M = dynamics.terms(system, q, v, t, u).M.astype(dtype)
    in_mass = np.isfinite(M).all() and not np.isfinite(solve_definite(M, M[0] * 0)).all()
    return InputError(dynamics.why_no_acceleration(M, system.coords, where)), bool(in_mass)
