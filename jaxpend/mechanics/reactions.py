"""The forces of constraints and of dry friction.

Each constraint and each contact has a rate that is linear in v, and a force along that rate's row.
A constraint's force keeps its rate at zero. So does a contact's while it sticks; while it slips the
force is at its limit. A contact's mode is the sign of its slip, or 0 while it sticks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpend._types import Matrix, Numbers, Scalar, Vector
from jaxpend.mechanics.cholesky import epsilon, solve_definite, solve_held

_BLOCK_PIVOTS = 3  # changing all wrong modes at once mostly ends sooner, but can cycle
_TIE = 1000  # roundings by which a load may pass its limit and still be held


class Terms(NamedTuple):
    """The equations at one state: M a = f + rowsᵀ forces. Constraints come before contacts."""

    M: Matrix
    f: Vector
    power: Scalar  # that flows in, apart from that of the forces here
    rows: Matrix  # a rate changes by rows · a + bias
    bias: Vector
    rates: Vector
    limits: Vector  # of the contacts
    z_dot: Vector  # of the first-order states

    @property
    def constraints(self) -> int:
        return len(self.rates) - len(self.limits)


def times(A: Numbers, x: Numbers) -> jax.Array:
    """Return A x. A matrix product would be slower, and a GPU may take it at reduced precision."""
    return jnp.sum(A * x, axis=-1)


class _Response(NamedTuple):
    a: Matrix  # the acceleration under a unit force in each row
    rates: Matrix  # and the change of each rate

    @classmethod
    def of(cls, terms: Terms, precision: DTypeLike | None) -> "_Response":
        a = jax.vmap(lambda row: solve_definite(terms.M, row, precision))(terms.rows)
        return cls(a, times(terms.rows[:, None], a))


def _forces(
    terms: Terms, S: Matrix, drift: Vector, modes: Vector, precision: DTypeLike | None
) -> Vector:
    """Return the forces, given how the rates would change without them."""
    sliding = jnp.concatenate([jnp.zeros(terms.constraints, S.dtype), -terms.limits * modes])
    return sliding - solve_held(S, drift + times(S, sliding), modes == 0, precision)


def accelerate(
    terms: Terms, modes: Vector, precision: DTypeLike | None = None
) -> tuple[Vector, Vector]:
    """Return the acceleration and the forces."""
    free = solve_definite(terms.M, terms.f, precision)
    if not len(terms.rates):
        return free, terms.rates
    response, drift = _Response.of(terms, precision), times(terms.rows, free) + terms.bias
    forces = _forces(terms, response.rates, drift, modes, precision)
    a = free + times(response.a.T, forces)
    return _without_creep(terms, a, terms.bias, modes, precision), forces


def _without_creep(
    terms: Terms, x: Vector, offset: Vector, modes: Vector, precision: DTypeLike | None
) -> Vector:
    """Clear the rounding out of `rows · x + offset` where a contact sticks."""
    if not len(modes):
        return x
    rows, offset = terms.rows[terms.constraints :], offset[terms.constraints :]
    return x - least_change(rows, times(rows, x) + offset, modes == 0, precision)


def least_change(
    rows: Matrix, misses: Vector, held: Vector | tuple[()] = (), precision: DTypeLike | None = None
) -> Vector:
    """Return the shortest x with rows · x = misses."""
    return times(rows.T, solve_held(times(rows[:, None], rows), misses, held, precision))


def settle(
    terms: Terms, modes: Vector, resting: Vector, precision: DTypeLike | None = None
) -> Vector:
    """Return the modes, with those of the `resting` contacts chosen to agree with each other.

    A contact that sticks bears no more than its limit, and one that slips speeds up the way that it
    slips. That is a linear complementarity problem, solved by pivoting with Murty's rule.
    """
    k, count = terms.constraints, len(modes)
    S = _Response.of(terms, precision).rates
    drift = times(terms.rows, solve_definite(terms.M, terms.f, precision)) + terms.bias
    tie = _TIE * epsilon(S, precision)
    bearable = terms.limits * (1 + tie)

    def pivot(turn: int, modes: Vector) -> Vector:
        forces = _forces(terms, S, drift, modes, precision)
        load, change = forces[k:], (times(S, forces) + drift)[k:]
        # Where another contact holds this one still, the change is rounding, of either sign.
        noise = tie * (times(jnp.abs(S), jnp.abs(forces)) + jnp.abs(drift))[k:]
        wrong = resting & jnp.where(modes == 0, jnp.abs(load) > bearable, modes * change < -noise)
        chosen = wrong & ((turn < _BLOCK_PIVOTS) | (jnp.cumsum(wrong) == 1))
        return jnp.where(chosen, jnp.where(modes == 0, -jnp.sign(load), 0), modes)

    turns = 1 if count == 1 else _BLOCK_PIVOTS + 2 * count
    return jax.lax.fori_loop(0, turns, pivot, jnp.where(resting, 0, modes))


def after_impulse(
    terms: Terms, v: Vector, modes: Vector, precision: DTypeLike | None = None
) -> Vector:
    """Return v once an impulse has stopped the constraints' rates and the sticking contacts'."""
    response = _Response.of(terms, precision)
    impulses = solve_held(response.rates, terms.rates, modes == 0, precision)
    stopped, offset = v - times(response.a.T, impulses), terms.rates - times(terms.rows, v)
    return _without_creep(terms, stopped, offset, modes, precision)
