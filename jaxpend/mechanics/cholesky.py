"""Solve with a mass matrix, unrolled.

For the few coordinates of a mechanism this is several times faster under `vmap` than a LAPACK
call, and it traces to plain arithmetic.
"""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

# A pivot that cancels to this many rounding errors of its diagonal entry is noise.
_SINGULAR_PIVOT = 16


def solve_definite(
    M: Float[Array, "n n"], f: Float[Array, " n"], precision: DTypeLike | None = None
) -> Float[Array, " n"]:
    """Return M⁻¹f by LDLᵀ elimination, or NaN unless M is positive definite.

    `precision` is the type that the arithmetic will run in, where that is not M's own.
    """
    eps = float(jnp.finfo(M.dtype if precision is None else precision).eps)
    noise = [_SINGULAR_PIVOT * eps * jnp.abs(M[k, k]) for k in range(len(f))]
    eliminated = []
    for k in range(len(f)):
        inverse = 1 / jnp.where(M[0, 0] > noise[k], M[0, 0], jnp.nan)
        column = M[1:, 0] * inverse
        eliminated.append((f[0] * inverse, column))
        M, f = M[1:, 1:] - column[:, None] * M[None, 1:, 0], f[1:] - column * f[0]
    x = eliminated.pop()[0][None]
    for scaled, column in reversed(eliminated):
        x = jnp.concatenate([(scaled - jnp.sum(column * x))[None], x])
    return x
