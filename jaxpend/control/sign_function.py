"""The algebraic Riccati equation in JAX, by Newton's iteration for the matrix sign function."""

import jax
import jax.numpy as jnp

from jaxpend._types import Matrix, PyTree, Scalar

_MOST_ITERATIONS = 40


@jax.custom_jvp
def _solution(A: jax.Array, G: jax.Array, Q: jax.Array) -> jax.Array:
    n, enough = len(A), jnp.finfo(A.dtype).eps ** 0.55

    def improve(carry: PyTree) -> tuple[Matrix, Scalar, int]:
        Z, _, count = carry
        inverse = jnp.linalg.inv(Z)
        scale = jnp.sqrt(jnp.linalg.norm(inverse) / jnp.linalg.norm(Z))
        new = (scale * Z + inverse / scale) / 2
        return new, jnp.linalg.norm(new - Z) / jnp.linalg.norm(new), count + 1

    first = (jnp.block([[A, -G], [-Q, -A.T]]), jnp.ones((), A.dtype), 0)
    sign = jax.lax.while_loop(
        lambda x: (x[1] > enough) & (x[2] < _MOST_ITERATIONS), improve, first
    )[0]
    # The stable subspace, spanned by [I; P], is the null space of sign + I.
    sign += jnp.eye(2 * n, dtype=A.dtype)
    orthogonal, triangle = jnp.linalg.qr(sign[:, n:])
    P = -jax.scipy.linalg.solve_triangular(triangle, orthogonal.T @ sign[:, :n])
    return (P + P.T) / 2


@_solution.defjvp
def _(primals: tuple[Matrix, ...], tangents: tuple[Matrix, ...]) -> tuple[Matrix, Matrix]:
    (A, G, _), (dA, dG, dQ), P = primals, tangents, _solution(*primals)
    closed, identity = (A - G @ P).T, jnp.eye(len(A), dtype=A.dtype)
    lyapunov = jnp.kron(closed, identity) + jnp.kron(identity, closed)
    change = dA.T @ P + P @ dA - P @ dG @ P + dQ
    return P, -jnp.linalg.solve(lyapunov, change.ravel()).reshape(P.shape)


def solve_riccati(A: jax.Array, G: jax.Array, Q: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the stabilising P of AᵀP + P A − P G P + Q = 0, and whether it was found."""
    P = _solution(A, G, Q)
    parts = jax.lax.stop_gradient(jnp.stack([A.T @ P, P @ A, -P @ G @ P, Q]))
    solved = (
        jnp.abs(parts.sum(axis=0)).max() <= jnp.finfo(A.dtype).eps ** 0.3 * jnp.abs(parts).max()
    )
    return jnp.where(solved, P, 0), solved
