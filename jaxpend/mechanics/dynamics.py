"""A system's equations of motion at one state."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import InputError
from jaxpend.mechanics import constraints, euler_lagrange, reactions
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.euler_lagrange import Matrix, Scalar, Vector
from jaxpend.mechanics.parameters import Params, as_jax
from jaxpend.mechanics.reactions import Terms, times

if TYPE_CHECKING:
    from jaxpend.mechanics.system import System

SLIP_SPEED = "v_slip"
DEFAULT_SLIP_SPEED = 0.01  # rad/s or m/s: far below a swing's rates, yet not stiff
# The rate, in 1/s, at which the smooth equations draw a state back to the constraints.
PULL = 1.0


def bound_lagrangian(system: "System") -> euler_lagrange.Lagrangian:
    """Return L as a function of (q, v, t) alone."""
    return _bind(system.lagrangian, system.params)


def _bind(function: Callable[..., Any], params: Params) -> euler_lagrange.Lagrangian:
    p = as_jax(params)
    return lambda q, v, t: jnp.asarray(function(q, v, t, p), dtype=q.dtype)


def contacts(friction: Any, q: Vector, v: Vector, t: Scalar, p: Params) -> tuple[Vector, Vector]:
    """Return the rates at which the contacts slip, and the limits of their forces."""
    given = friction(q, v, t, p)
    pair = given if isinstance(given, tuple) else (v, given)
    parts = [jnp.asarray(part, q.dtype).reshape(-1) for part in pair]
    if len(parts) != 2 or parts[0].shape != parts[1].shape:
        raise InputError(
            f"friction(q, v, t, p) must return {len(q)} limit{'s' * (len(q) > 1)}, one for each "
            "coordinate, or a tuple (rates, limits) of two vectors of one length."
        )
    return parts[0], parts[1]


def least_limit(system: "System", q: Vector, v: Vector, t: Scalar) -> Scalar:
    return jnp.min(contacts(system.friction, q, v, t, as_jax(system.params))[1])


def applied_force(system: "System", q: Vector, v: Vector, t: Scalar, u: jax.Array) -> Vector:
    """Return Q − ∂R/∂v."""
    Q = jnp.zeros_like(q)
    if system.force is not None:
        Q += jnp.asarray(system.force(q, v, t, as_jax(system.params), u), dtype=q.dtype)
    if system.dissipation is not None:
        Q -= jax.grad(_bind(system.dissipation, system.params), argnums=1)(q, v, t)
    return Q


def smooth_friction(system: "System", q: Vector, v: Vector, t: Scalar) -> Vector:
    """Return the generalized force of the contacts by the law −c w / √(w² + v_slip²)."""
    p = as_jax(system.params)
    w, pull_back, c = jax.vjp(lambda v: contacts(system.friction, q, v, t, p), v, has_aux=True)
    return pull_back(-c * w / jnp.sqrt(w**2 + p.get(SLIP_SPEED, DEFAULT_SLIP_SPEED) ** 2))[0]


def terms(
    system: "System", q: Vector, v: Vector, t: Scalar, u: jax.Array, sticks: bool = True
) -> Terms:
    """Return the equations. Without `sticks`, all dry friction follows the smooth law."""
    L, Q = bound_lagrangian(system), applied_force(system, q, v, t, u)
    sticks = sticks and system.dry_friction == "stick"
    if system.friction is not None and not sticks:
        Q += smooth_friction(system, q, v, t)
    M, f = euler_lagrange.mass_matrix(L, q, v, t), euler_lagrange.internal_force(L, q, v, t) + Q
    power, none = euler_lagrange.power(L, q, v, t, Q), jnp.zeros(0, q.dtype)
    if system.constraint is None and not sticks:
        return Terms(M, f, power, jnp.zeros((0, len(q)), q.dtype), none, none, none)

    def rates(q: Vector, v: Vector, t: Scalar) -> tuple[Vector, Vector]:
        w, c = contacts(system.friction, q, v, t, as_jax(system.params)) if sticks else (none, none)
        return jnp.concatenate([constraints.with_rates(system, q, v, t)[1], w]), c

    rows, limits = jax.jacfwd(rates, argnums=1, has_aux=True)(q, v, t)
    now, bias = jax.jvp(lambda q, t: rates(q, v, t)[0], (q, t), (v, jnp.ones_like(t)))
    if system._semidefinite:  # adding a multiple of Gᵀ(G a + bias) = 0 changes no motion
        G = rows[: system._constraints]
        squares = constraints.units(system, q) ** 2
        weighted = G.T * (times(jnp.diag(M), squares) / times(G * G, squares) / len(G))
        M, f = M + times(weighted[:, None], G.T), f - times(weighted, bias[: len(G)])
    return Terms(M, f, power, rows, bias, now, limits)


def equations_of_motion(
    system: "System", q: Vector, v: Vector, t: Scalar, u: jax.Array
) -> tuple[Matrix, Vector]:
    """Return M and f of M a = f, smooth and defined for any state, as optimisers need them.

    Dry friction follows the smooth law, and a state off the constraints decays back to them.
    """
    found = terms(system, q, v, t, u, sticks=False)
    if system.constraint is None:
        return found.M, found.f
    pull = PULL * (2 * found.rates + PULL * constraints.values(system, q, t))
    _, forces = reactions.accelerate(found._replace(bias=found.bias + pull), found.limits)
    return found.M, found.f + times(found.rows.T, forces)


def why_no_acceleration(M: Matrix, coords: tuple[str, ...], where: str) -> str:
    """Explain an acceleration that is not finite, given the mass matrix there."""
    if not np.isfinite(M).all() or np.isfinite(solve_definite(M, jnp.ones(len(M), M.dtype))).all():
        return (
            f"The equations of motion are not finite {where}. Look for a division by zero, or a "
            "root, logarithm or norm taken at or below zero."
        )
    values, vectors = np.linalg.eigh(np.asarray(M, dtype=np.float64))
    coord = coords[int(np.argmax(np.abs(vectors[:, 0])))]
    if values[0] < -math.sqrt(np.finfo(M.dtype).eps) * np.abs(values).max():
        return (
            f"The mass matrix is not positive definite {where}: moving {coord} has negative "
            "kinetic energy. Check the signs of the masses, and that L is T − V."
        )
    return (
        f"The mass matrix is singular {where}: moving {coord} takes no kinetic energy. Give it "
        "mass or inertia, or start away from this singular position."
    )
