"""Check a system's functions as it is built, and learn its structure from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced
from jaxpend._errors import InputError
from jaxpend._internals import used_inputs
from jaxpend._types import Params, Scalar, UserFunction, Vector
from jaxpend.mechanics import dynamics, euler_lagrange
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.events import check_events
from jaxpend.mechanics.parameters import SuggestingDict, as_jax
from jaxpend.mechanics.signatures import check_function, check_of_state, uses_argument

_MOST_POINTS, MOST_CONTACTS = 1000, 30


class Findings(NamedTuple):
    time_dependent: bool
    constraints: int
    contacts: int  # that can stick
    semidefinite: bool  # M may be singular, though not along the constraints


def inspect(system: Definition) -> Findings:
    n, p = len(system.coords), SuggestingDict(as_jax(system.params))
    state, u = (np.zeros(n), np.zeros(n), np.zeros(())), np.zeros(len(system.inputs))
    traces = [check_of_state("lagrangian", system.lagrangian, state, p, ((),))]
    if system.dissipation is not None:
        traces.append(check_of_state("dissipation", system.dissipation, state, p, ((),)))
    driven = (*state, u, *[np.zeros(len(system.states))] * bool(system.states))
    for name, function, size in [
        ("force", system.force, n),
        ("rates", system.state_rates, len(system.states)),
    ]:
        if function is not None:
            shapes = ((size,), ())[: 1 + (size == 1)]
            traces.append(check_of_state(name, function, driven, p, shapes))
    traces += check_events(system.events, n, p)
    if system.points is not None:
        shapes = [(k, axes) for k in range(2, _MOST_POINTS) for axes in (2, 3)]
        _check_of_position("points", system.points, state, p, shapes)

    if (period := system.period) is not None:
        if not callable(period):
            raise InputError("period must be a function, as in lambda p: 2 * math.pi / p['Omega'].")
        check_function("period", "p", lambda: period(p), (), ((),))

    constraints = contacts = 0
    if system.constraint is not None:
        shapes = [(), *((k,) for k in range(1, _MOST_POINTS))]
        traces.append(_check_of_position("constraint", system.constraint, state, p, shapes))
        constraints = traces[-1].out_avals[0].size  # pyright: ignore[reportAttributeAccessIssue]
        if constraints > n:
            raise InputError(
                f"There are {constraints} constraints on {n} coordinates, so some are redundant. "
                "Leave those out."
            )
    if system.friction is not None:
        traces.append(_check_friction(system.friction, state, p))
        contacts = traces[-1].out_avals[0].shape[1] * (system.dry_friction == "stick")  # pyright: ignore[reportAttributeAccessIssue]
        if contacts > MOST_CONTACTS:
            raise InputError(
                f"At most {MOST_CONTACTS} contacts can stick, not {contacts}. Use "
                "dry_friction='smooth'."
            )
    timed = any(uses_argument(trace, 2) for trace in traces)
    return Findings(
        timed, constraints, contacts, bool(constraints) and not _surely_definite(system)
    )


def _check_of_position(
    name: str,
    function: UserFunction,
    state: tuple[np.ndarray, ...],
    p: Params,
    shapes: Sequence[tuple[int, ...]],
) -> Any:
    if not callable(function):
        raise InputError(f"{name} must be a function {name}(q, t, p).")
    return check_function(name, "q, t, p", lambda q, v, t: function(q, t, p), state, shapes)


def _check_friction(friction: UserFunction, state: tuple[np.ndarray, ...], p: Params) -> Any:
    if not callable(friction):
        raise InputError("friction must be a function friction(q, v, t, p) that gives the limits.")

    def both(q: Vector, v: Vector, t: Scalar) -> Any:
        return jnp.stack(dynamics.contacts(friction, q, v, t, p))

    shapes = [(2, k) for k in range(1, _MOST_POINTS)]
    traced = check_function("friction", "q, v, t, p", both, state, shapes)
    rows = jax.jacfwd(lambda q, v, t: dynamics.contacts(friction, q, v, t, p)[0], argnums=1)
    if used_inputs(jax.make_jaxpr(rows)(*state).jaxpr)[1]:
        raise InputError(
            "The rates of friction(q, v, t, p) must be linear in v, as v[1] - v[0] is. Give the "
            "rate of slip with its sign, and not its size."
        )
    return traced


def _surely_definite(system: Definition) -> bool:
    if is_traced(system.params):
        return False
    q, v = np.random.default_rng(0).uniform(0.2, 0.7, (2, len(system.coords)))
    L = dynamics.bound_lagrangian(system)
    M = jax.jit(lambda *at: euler_lagrange.mass_matrix(L, *at))(q, v, np.zeros(()))
    if is_traced(M):
        return False
    sizes = np.linalg.eigvalsh(np.nan_to_num(np.asarray(M, np.float64)))
    return bool(sizes[0] > 100 * np.finfo(M.dtype).eps * sizes[-1])
