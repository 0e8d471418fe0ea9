"""Solve with a mass matrix or its like, unrolled.

For the few coordinates of a mechanism this is several times faster under `vmap` than a LAPACK
call, and it traces to plain arithmetic. `precision` is the type that the arithmetic will run in,
where that is not the matrix's own.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxpend._types import Matrix, Numbers, PyTree, Scalar, Vector
from jaxpend.mechanics import deferred

Index = int | Array

# A pivot that cancels to this many rounding errors of its diagonal entry is noise.
_SINGULAR_PIVOT = 16
# The same for a matrix that is itself the result of a solve.
_DEPENDENT_PIVOT = 1000
# At a distance x past a dead point s goes as x², and a force f pulls the motion off its branch by
# y'' = (1 − w) f − 2 w y' / x. This c leaves no lasting y: ∫ (1 − w) exp(∫ 2 w / x dx) dx = 0.
_OVERSHOOT = 1.5905758126
# XLA needs gigabytes to compile a longer elimination unrolled. The kernel unrolls the loop itself.
_MOST_UNROLLED = 12


class Fade(NamedTuple):
    """How an equation is left out, smoothly, as it comes to depend on the earlier ones.

    With its pivot s in units of its scale, and r = floor² / (s² + floor²), it holds to the share
    w = (1 − r)(1 + c r), where c is `_OVERSHOOT`.
    """

    scales: Vector
    floor: float


def solve_definite(
    M: Float[Array, "n n"], f: Float[Array, " n"], precision: DTypeLike | None = None
) -> Float[Array, " n"]:
    """Return M⁻¹f by LDLᵀ elimination, or NaN unless M is positive definite."""
    least = _SINGULAR_PIVOT * epsilon(M, precision)
    if (x := deferred.solve(M, f, least)) is not None:
        return x
    return _solve_definite(M, f, least)


# Both solves are jitted so that all systems of one size share a trace.
@functools.partial(jax.jit, static_argnames="least")
def _solve_definite(M: Matrix, f: Vector, least: float) -> Vector:
    noise = least * jnp.abs(_diagonal(M))
    return _eliminate(M, f, lambda k, pivot: 1 / jnp.where(pivot > noise[k], pivot, jnp.nan))


def solve_held(
    S: Float[Array, "n n"],
    b: Float[Array, " n"],
    held: Vector | tuple[()],
    precision: DTypeLike | None = None,
    fade: Fade | None = None,
) -> Float[Array, " n"]:
    """Solve the equations of S x = b that are to hold, with x zero for the others.

    `held` tells that of the last few; one of those that depends on earlier ones is left out too.
    The first ones `fade`, or without that give NaN unless they are independent.
    """
    return _solve_held(S, b, held, epsilon(S, precision), *(fade or (None, 0.0)))


@functools.partial(jax.jit, static_argnames=("eps", "floor"))
def _solve_held(
    S: Matrix, b: Vector, held: Vector | tuple[()], eps: float, scales: Vector | None, floor: float
) -> Vector:
    first, diagonal = len(b) - len(held), _diagonal(S)
    chosen = jnp.concatenate([jnp.zeros(first, bool), jnp.asarray(held, bool)])

    def inverse(k: Index, pivot: Scalar) -> Array:
        def always() -> Array:
            if scales is not None and first:
                s = pivot / scales[k]
                r = 1 / (s * s + floor**2)
                return s * r * (1 + _OVERSHOOT * floor**2 * r) / scales[k]
            return 1 / jnp.where(pivot > _DEPENDENT_PIVOT * eps * diagonal[k], pivot, jnp.nan)

        def if_held() -> Array:
            used = chosen[k] & (pivot > eps**0.5 * diagonal[k])
            return jnp.where(used, 1 / jnp.where(used, pivot, 1), 0)

        if isinstance(k, int):
            return always() if k < first else if_held()
        return jax.lax.cond(k < first, always, if_held)

    return _eliminate(S, b, inverse)


def epsilon(like: Numbers, precision: DTypeLike | None) -> float:
    return float(jnp.finfo(like.dtype if precision is None else precision).eps)


def _diagonal(M: Matrix) -> Array:
    return M.ravel()[:: len(M) + 1]


def _in_a_loop(M: Matrix, f: Vector, inverse_of: Callable[[Index, Scalar], Scalar]) -> Array:
    order = jnp.arange(len(f))

    def forward(rest: tuple[Matrix, Vector], k: Index) -> tuple[tuple[Matrix, Vector], PyTree]:
        M, f = rest
        inverse, below = inverse_of(k, M[k, k]), jnp.where(order > k, M[:, k], 0)
        column = below * inverse
        return (M - column[:, None] * below, f - column * f[k]), (f[k] * inverse, column)

    def backward(x: Vector, row: tuple[Index, Scalar, Vector]) -> tuple[Vector, None]:
        k, scaled, column = row
        return jnp.where(order == k, scaled - jnp.sum(column * x), x), None

    eliminated = jax.lax.scan(forward, (M, f), order)[1]
    return jax.lax.scan(backward, jnp.zeros_like(f), (order, *eliminated), reverse=True)[0]


def _eliminate(M: Matrix, f: Vector, inverse_of: Callable[[Index, Scalar], Scalar]) -> Array:
    if len(f) > _MOST_UNROLLED:
        return _in_a_loop(M, f, inverse_of)
    eliminated = []
    for k in range(len(f)):
        inverse = inverse_of(k, M[0, 0])
        column = M[1:, 0] * inverse
        eliminated.append((f[0] * inverse, column))
        M, f = M[1:, 1:] - column[:, None] * M[None, 1:, 0], f[1:] - column * f[0]
    x = eliminated.pop()[0][None]
    for scaled, column in reversed(eliminated):
        x = jnp.concatenate([(scaled - jnp.sum(column * x))[None], x])
    return x
