"""Holonomic constraints g(q, t, p) = 0: their values, and the way back to them."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.mechanics.cholesky import epsilon
from jaxpend.mechanics.euler_lagrange import Matrix, Scalar, Vector
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.reactions import least_change

if TYPE_CHECKING:
    from jaxpend.mechanics.system import System

# A start this near, relative to its size, is on the constraints: seven typed digits suffice.
NEAR = 1e-6
FROM_AFAR = 24  # Newton's steps; far away, each halves the distance
_DEPENDENT = 1e-6  # of the largest singular value


def values(system: "System", q: Vector, t: Scalar) -> Vector:
    g = () if system.constraint is None else system.constraint(q, t, as_jax(system.params))
    return jnp.asarray(g, q.dtype).reshape(-1)


def with_rates(system: "System", q: Vector, v: Vector, t: Scalar) -> tuple[Vector, Vector]:
    """Return g and dg/dt."""
    return jax.jvp(lambda q, t: values(system, q, t), (q, t), (v, jnp.ones_like(t)))


def slopes(system: "System", q: Vector, t: Scalar) -> Matrix:
    return jax.jacfwd(lambda q: values(system, q, t))(q)


def project(
    system: "System",
    q: Vector,
    v: Vector,
    t: Scalar,
    steps: int = 1,
    precision: Any = None,
    movable: Any = None,
) -> tuple[Vector, Vector]:
    """Move q toward the constraints by Newton's steps of least length, and then v onto them.

    `movable` tells which components of q and v may change; all by default. Where those cannot mend
    a constraint, it is left as it is.
    """
    if system.constraint is None:
        return q, v
    free = np.split(np.ones(2 * len(q), bool) if movable is None else movable, 2)

    held = () if movable is None else jnp.ones(system._constraints, bool)

    def newton(_: Any, q: Vector) -> Vector:
        return q - least_change(
            slopes(system, q, t) * free[0], values(system, q, t), held, precision
        )

    q = newton(0, q) if steps == 1 else jax.lax.fori_loop(0, steps, newton, q)
    rates = with_rates(system, q, v, t)[1]
    return q, v - least_change(slopes(system, q, t) * free[1], rates, held, precision)


def accepted(
    system: "System", q: Vector, v: Vector, t: Scalar, precision: Any = None
) -> tuple[Vector, Vector]:
    """Return a start on the constraints, or NaN unless it was near them."""
    if system.constraint is None:
        return q, v
    near, moved = max(NEAR, 100 * epsilon(q, precision)), project(system, q, v, t, 2, precision)
    pairs = zip(moved, (q, v), strict=True)
    held = [jnp.max(jnp.abs(new - old)) <= near * (1 + jnp.max(jnp.abs(old))) for new, old in pairs]
    valid = jnp.where(held[0] & held[1], 1, jnp.nan).astype(q.dtype)
    return valid * moved[0], valid * moved[1]


def completed(
    system: "System", q: Vector, v: Vector, t: Scalar, movable: Any = None, precision: Any = None
) -> tuple[Vector, Vector]:
    """Return a start on the constraints from one far off, or NaN if none is found."""
    return accepted(system, *project(system, q, v, t, FROM_AFAR, precision, movable), t, precision)


def why_dependent(system: "System", q: Any, t: Any, where: str) -> str | None:
    """Say why the constraints' forces are not determined at q, if they are not."""
    q, t = jnp.asarray(q, float), jnp.asarray(t, float)
    if system.constraint is None or not (found := _dependent(slopes(system, q, t))):
        return None
    aside = q + 1e-2 * (1 + jnp.abs(q)) * np.random.default_rng(0).normal(size=len(q))
    # What is redundant on the constraints need not be so beside them.
    for _ in range(FROM_AFAR):
        G, g = (np.nan_to_num(f(system, aside, t)) for f in (slopes, values))
        aside -= np.linalg.lstsq(G, g, rcond=_DEPENDENT**2)[0]
    if _dependent(slopes(system, aside, t)):
        return (
            f"The constraints are redundant {where}: number {found[-1]} follows from the others. "
            "Leave it out."
        )
    return (
        f"The configuration is singular {where}: the slope of constraint {found[-1]} vanishes or "
        "lines up with the others'. Start away from it."
    )


def _dependent(G: Any) -> list[int]:
    """Return the rows that take part in a dependence."""
    G = np.asarray(G, np.float64)
    if not np.isfinite(G).all():
        return np.flatnonzero(~np.isfinite(G).all(axis=1)).tolist()
    lengths = np.linalg.norm(G, axis=1, keepdims=True)
    rows, sizes, _ = np.linalg.svd(G / np.where(lengths > 0, lengths, 1))
    singular = len(sizes) < len(G) or sizes[-1] < _DEPENDENT
    return np.flatnonzero(singular & (np.abs(rows[:, -1]) > 1e-3)).tolist()


def why_violated(system: "System", q: Any, v: Any, t: Any, where: str) -> str | None:
    """Say which constraint a start violates, if any."""
    q, v, t = (jnp.asarray(x, float) for x in (q, v, t))
    if np.isfinite(accepted(system, q, v, t)).all():
        return None
    g, rates = with_rates(system, q, v, t)
    at_rest = project(system, q, v, t, 0)[1]
    in_rates = np.isfinite(accepted(system, q, at_rest, t)).all()
    name, misses = ("dg/dt", rates) if in_rates else ("g", g)
    k = int(np.argmax(np.abs(misses)))
    return (
        f"The {'rates violate' if in_rates else 'position violates'} constraint {k} {where}: "
        f"{name} = {misses[k]:.3g}, not 0. Correct it, or pass project=True (--project) to take "
        "the nearest start that holds."
    )
