"""Holonomic constraints g(q, t, p) = 0: their values, and the way back to them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import is_traced
from jaxpend._errors import InputError
from jaxpend._types import ArrayLike, Matrix, Numbers, Scalar, Vector
from jaxpend.mechanics.cholesky import epsilon
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.reactions import least_change
from jaxpend.mechanics.rounding import magnitude

# A start this near, relative to its size, is on the constraints: seven typed digits suffice.
NEAR = 1e-6
FROM_AFAR = 24  # Newton's steps; far away, each halves the distance
_UNIT_STEP = 1024.0  # lengths are weighed in a power of this, so near 1 m they count as they are
_DEPENDENT = 1e-6  # of the largest singular value


def values(system: Definition, q: Vector, t: Scalar) -> Vector:
    g = () if system.constraint is None else system.constraint(q, t, as_jax(system.params))
    return jnp.asarray(g, q.dtype).reshape(-1)


def with_rates(system: Definition, q: Vector, v: Vector, t: Scalar) -> tuple[Vector, Vector]:
    """Return g and dg/dt."""
    return jax.jvp(lambda q, t: values(system, q, t), (q, t), (v, jnp.ones_like(t)))


def jacobian(system: Definition, q: Vector, t: Scalar) -> Matrix:
    """Return ∂g/∂q."""
    return jax.jacfwd(lambda q: values(system, q, t))(q)


def units(system: Definition, like: Vector) -> Vector:
    """Return 1 for each angle, and for the others a length that moves g as much as a radian."""
    angles = np.isin(system.coords, system.angles)
    if angles.all() or not angles.any():
        return jnp.ones_like(like)
    q = system.hanging + angles * np.random.default_rng(0).uniform(0.4, 1.1, len(angles))
    squares = jacobian(system, jnp.asarray(q, like.dtype), jnp.zeros((), like.dtype)) ** 2
    power = jnp.log(jnp.sum(squares[:, angles]) / jnp.sum(squares[:, ~angles])) / 2
    power = jnp.round(jax.lax.stop_gradient(power) / math.log(_UNIT_STEP))
    return jnp.where(~angles & jnp.isfinite(power), _UNIT_STEP**power, 1)


def project(
    system: Definition,
    q: Vector,
    v: Vector,
    t: Scalar,
    steps: int = 1,
    precision: DTypeLike | None = None,
    movable: np.ndarray | None = None,
) -> tuple[Vector, Vector]:
    """Move q toward the constraints by Newton's steps of least length, and then v onto them.

    `movable` tells which components of q and v may change; all by default. Where those cannot mend
    a constraint, it is left as it is.
    """
    if system.constraint is None:
        return q, v
    free = np.split(np.ones(2 * len(q), bool) if movable is None else movable, 2)
    held, unit = () if movable is None else jnp.ones(system._constraints, bool), units(system, q)

    def change(q: Vector, misses: Vector, free: np.ndarray) -> Vector:
        return unit * least_change(jacobian(system, q, t) * free * unit, misses, held, precision)

    def newton(_: int, q: Vector) -> Vector:
        return q - change(q, values(system, q, t), free[0])

    q = newton(0, q) if steps == 1 else jax.lax.fori_loop(0, steps, newton, q)
    return q, v - change(q, with_rates(system, q, v, t)[1], free[1])


def accepted(
    system: Definition, q: Vector, v: Vector, t: Scalar, precision: DTypeLike | None = None
) -> tuple[Vector, Vector]:
    """Return a start on the constraints, or NaN unless it was near them."""
    if system.constraint is None:
        return q, v
    near, moved = max(NEAR, 100 * epsilon(q, precision)), project(system, q, v, t, 2, precision)
    at = jax.lax.stop_gradient((q, v, t))
    misses = jnp.stack(with_rates(system, *at))
    terms = magnitude(lambda *at: jnp.stack(with_rates(system, *at)), *at)
    unit, turn = units(system, q), 1.0 * bool(system.angles)
    valid = jnp.isfinite(jnp.sum(jnp.stack(moved)))
    for k, (new, old, least) in enumerate(zip(moved, (q, v), (turn, 0.0), strict=True)):
        slight = jnp.max(jnp.abs(new - old) / unit) <= near * (least + jnp.max(jnp.abs(old) / unit))
        valid &= slight | jnp.all(jnp.abs(misses[k]) <= near * terms[k])
    return jnp.where(valid, moved[0], jnp.nan), jnp.where(valid, moved[1], jnp.nan)


def completed(
    system: Definition,
    q: Vector,
    v: Vector,
    t: Scalar,
    movable: np.ndarray | None = None,
    precision: DTypeLike | None = None,
) -> tuple[Vector, Vector]:
    """Return a start on the constraints from one far off, or NaN if none is found."""
    return accepted(system, *project(system, q, v, t, FROM_AFAR, precision, movable), t, precision)


def nearest(system: Definition, q: Vector, v: Vector, t: Scalar) -> tuple[Vector, Vector]:
    """Return what `completed` does, but raise if it finds nothing and no transform is tracing."""
    moved = completed(system, q, v, t)
    if not is_traced(moved) and not np.isfinite(moved).all():
        raise InputError(
            why_dependent(system, q, t, f"at q = {np.asarray(q)}")
            or f"No position that holds the constraints was found near q = {np.asarray(q)}. "
            "Give a nearer one, and check that the parameters let the mechanism close."
        )
    return moved


def why_dependent(system: Definition, q: ArrayLike, t: ArrayLike, where: str) -> str | None:
    """Say why the constraints' forces are not determined at q, if they are not."""
    q, t = jnp.asarray(q, float), jnp.asarray(t, float)
    if system.constraint is None or not (
        found := _dependent(jacobian(system, q, t) * units(system, q))
    ):
        return None
    unit = units(system, q)
    aside = q + 1e-2 * unit * (jnp.max(jnp.abs(q / unit)) or 1) * np.random.default_rng(0).normal(
        size=len(q)
    )
    # What is redundant on the constraints need not be so beside them.
    for _ in range(FROM_AFAR):
        G, g = (np.nan_to_num(f(system, aside, t)) for f in (jacobian, values))
        aside -= unit * np.linalg.lstsq(G * unit, g, rcond=_DEPENDENT**2)[0]
    if _dependent(jacobian(system, aside, t) * unit):
        return (
            f"The constraints are redundant {where}: number {found[-1]} follows from the others. "
            "Leave it out."
        )
    return (
        f"The configuration is singular {where}: the gradient of constraint {found[-1]} vanishes "
        "or lines up with the others'. Start away from it."
    )


def _dependent(G: Numbers) -> list[int]:
    """Return the rows that take part in a dependence."""
    G = np.asarray(G, np.float64)
    if not np.isfinite(G).all():
        return np.flatnonzero(~np.isfinite(G).all(axis=1)).tolist()
    lengths = np.linalg.norm(G, axis=1, keepdims=True)
    rows, sizes, _ = np.linalg.svd(G / np.where(lengths > 0, lengths, 1))
    singular = len(sizes) < len(G) or sizes[-1] < _DEPENDENT
    return np.flatnonzero(singular & (np.abs(rows[:, -1]) > 1e-3)).tolist()


def why_violated(
    system: Definition, q: ArrayLike, v: ArrayLike, t: ArrayLike, where: str
) -> str | None:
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
