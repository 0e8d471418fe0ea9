"""Constraints on positions and on velocities: their values, and the way back to them."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import is_traced
from jaxpend._errors import InputError
from jaxpend._internals import under_transform
from jaxpend._types import ArrayLike, Matrix, Numbers, PyTree, Scalar, Vector
from jaxpend.mechanics import contact
from jaxpend.mechanics.cholesky import Fade, epsilon, solve_held
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.reactions import DEAD_ZONE, least_change, times
from jaxpend.mechanics.rounding import magnitude
from jaxpend.mechanics.snapshot import cannot_change
from jaxpend.mechanics.structure import traced_once

# A start this near, relative to its size, is on the constraints: seven typed digits suffice.
NEAR = 1e-6
FROM_AFAR = 24  # Newton's steps; far away, each halves the distance
_UNIT_STEP = 1024.0  # lengths are weighed in a power of this, so near 1 m they count as they are
_DEPENDENT = 1e-6  # of the largest singular value
# A step is not projected along a row whose pivot is under this power of ε. So near a dead point,
# that would turn the rounding of g into an error of the velocity.
UNPROJECTED = 0.43


def values(system: Definition, q: Vector, t: Scalar) -> Vector:
    g = () if system.constraint is None else system.constraint(q, t, as_jax(system.params))
    return jnp.asarray(g, q.dtype).reshape(-1)


def rates(system: Definition, q: Vector, v: Vector, t: Scalar) -> Vector:
    """Return dg/dt, and then the constraints on velocities."""
    g_dot = jax.jvp(lambda q, t: values(system, q, t), (q, t), (v, jnp.ones_like(t)))[1]
    if system.velocity_constraint is None:
        return g_dot
    rolling = system.velocity_constraint(q, v, t, as_jax(system.params))
    return jnp.concatenate([g_dot, jnp.asarray(rolling, q.dtype).reshape(-1)])


def _reused(derivative: Callable[[Definition, Vector, Scalar], Matrix]) -> Callable[..., Matrix]:
    """Trace a derivative of the constraints once, since one solve needs it dozens of times."""

    @functools.wraps(derivative)
    def call(system: Definition, q: Vector, t: Scalar) -> Matrix:
        if under_transform() and cannot_change(system):
            return traced_once(derivative, system, q, t)
        return derivative(system, q, t)

    return call


@_reused
def jacobian(system: Definition, q: Vector, t: Scalar) -> Matrix:
    """Return the rows of all constraints, ∂`rates`/∂v. The first are ∂g/∂q."""
    return jax.jacfwd(lambda v: rates(system, q, v, t))(jnp.zeros_like(q))


@_reused
def _curvatures(system: Definition, q: Vector, t: Scalar) -> Matrix:
    """Return ∂²g/∂qᵢ², for each constraint on positions and each coordinate."""

    def along(way: Vector) -> Vector:
        def slope(q: Vector) -> Vector:
            return jax.jvp(lambda q: values(system, q, t), (q,), (way,))[1]

        return jax.jvp(slope, (q,), (way,))[1]

    return jax.vmap(along, out_axes=1)(jnp.eye(len(q), dtype=q.dtype))


def usual_squares(system: Definition, q: Vector, t: Scalar) -> Matrix:
    """Return the size that the squares of the rows have around q, even if a row vanishes at q."""
    system, q, t = jax.tree.map(_frozen, (system, q, t))
    squares = jacobian(system, q, t) ** 2
    if system.constraint is not None:
        terms = magnitude(lambda q, t: values(system, q, t), q, t)
        bends = terms[:, None] * jnp.abs(_curvatures(system, q, t))
        squares += jnp.pad(jnp.where(bends < jnp.inf, bends, 0), [(0, system._rolling), (0, 0)])
    return jnp.where(jnp.sum(squares, axis=1, keepdims=True) > 0, squares, 1)


def _frozen(x: PyTree) -> PyTree:
    return jax.lax.stop_gradient(x) if isinstance(x, jax.Array) else x


def units(system: Definition, like: Vector) -> Vector:
    """Return 1 for each angle, and for the others a length that moves g as much as a radian."""
    angles = np.isin(system.coords, system.angles)
    if angles.all() or not angles.any() or not system._constraints:
        return jnp.ones_like(like)
    q = system.hanging + angles * np.random.default_rng(0).uniform(0.4, 1.1, len(angles))
    squares = jacobian(system, jnp.asarray(q, like.dtype), jnp.zeros((), like.dtype)) ** 2
    sums = jnp.stack([jnp.sum(squares[:, angles]), jnp.sum(squares[:, ~angles])])
    turning, sliding = jnp.where(sums > 0, sums, jnp.nan)
    power = jnp.log(turning / sliding) / 2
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
    closed: Vector | None = None,
) -> tuple[Vector, Vector]:
    """Move q toward the constraints by Newton's steps of least length, and then v onto them.

    `movable` tells which components of q and v may change; all by default. Where those cannot mend
    a constraint, it is left as it is. After a step of the motion, `closed` tells which gaps count
    as constraints. For a start it is None, and only a gap below zero is moved.
    """
    if not system._restricted:
        return q, v
    free = np.split(np.ones(2 * len(q), bool) if movable is None else movable, 2)
    unit, power = units(system, q), DEAD_ZONE if closed is None else UNPROJECTED
    on_positions = system._constraints - system._rolling

    def change(q: Vector, rows: Matrix, misses: Vector, held: Vector, free: np.ndarray) -> Vector:
        if not len(misses):
            return jnp.zeros_like(q)
        fade = _fade(system, q, t, unit, epsilon(q, precision) ** power)
        return unit * least_change(rows * free * unit, misses, held, precision, fade)

    def newton(_: int, q: Vector) -> Vector:
        gaps, normals = contact.gaps(system, q, t), contact.normals(system, q, t)
        held = gaps < -contact.rounding(normals, q, precision) if closed is None else closed
        rows = jnp.vstack([jacobian(system, q, t)[:on_positions], normals])
        return q - change(q, rows, jnp.append(values(system, q, t), gaps), held, free[0])

    q = newton(0, q) if steps == 1 else jax.lax.fori_loop(0, steps, newton, q)
    rows, misses, held = jacobian(system, q, t), rates(system, q, v, t), jnp.zeros(0, bool)
    if closed is not None:
        rows, held = jnp.vstack([rows, contact.normals(system, q, t)]), closed
        misses = jnp.append(misses, contact.rates(system, q, v, t))
    return q, v - change(q, rows, misses, held, free[1])


def _fade(system: Definition, q: Vector, t: Scalar, unit: Vector, floor: float) -> Fade | None:
    if not system._constraints:
        return None
    return Fade(times(usual_squares(system, q, t), unit**2), floor)


def _misses(system: Definition, q: Vector, v: Vector, t: Scalar) -> tuple[Vector, Vector]:
    """Return by how much q violates the constraints and the gaps, and v the constraints."""
    below = jnp.minimum(contact.gaps(system, q, t), 0)
    return jnp.append(values(system, q, t), below), rates(system, q, v, t)


def hold(system: Definition, q: Vector, v: Vector, t: Scalar, dq: Vector, dv: Vector) -> Vector:
    """Tell whether q, and whether v, are as near the constraints as errors dq and dv allow."""
    G, count = jnp.abs(jacobian(system, q, t)), system._constraints - system._rolling
    rows = jnp.vstack([G[:count], jnp.abs(contact.normals(system, q, t))])
    errors = (times(rows, dq), times(G, dv))
    found = zip(_misses(system, q, v, t), errors, _terms_of_misses(system, q, v, t), strict=True)
    return jnp.stack([jnp.all(jnp.abs(x) <= error + NEAR * terms) for x, error, terms in found])


def _terms_of_misses(system: Definition, q: Vector, v: Vector, t: Scalar) -> list[Vector]:
    terms = magnitude(lambda *at: jnp.append(*_misses(system, *at)), q, v, t)
    return jnp.split(terms, [len(terms) - system._constraints])


def is_singular(
    system: Definition, q: Vector, t: Scalar, precision: DTypeLike | None, zone: float = DEAD_ZONE
) -> Scalar:
    """Tell whether fewer constraints than elsewhere have a pivot over ε to the power `zone`."""
    system, q, t = jax.tree.map(_frozen, (system, q, t))
    unit = units(system, q)
    G = jacobian(system, q, t) * unit
    S, fade = times(G[:, None], G), _fade(system, q, t, unit, epsilon(q, precision) ** zone)
    rank = jnp.sum(jnp.diag(jax.vmap(lambda b: solve_held(S, b, (), precision, fade))(S)))
    return rank < system._ranks[1] - 0.5


def accepted(
    system: Definition, q: Vector, v: Vector, t: Scalar, precision: DTypeLike | None = None
) -> tuple[Vector, Vector]:
    """Return a start on the constraints, or NaN unless it was near them.

    At rest on a dead point it is NaN too, since nothing then chooses the branch.
    """
    if not system._restricted:
        return q, v
    moved, near = _are_near(system, q, v, t, precision)
    valid = jnp.all(near)
    if system._constraints and system._redundant is not None:
        valid &= jnp.any(v != 0) | ~is_singular(system, moved[0], t, precision)
    return jnp.where(valid, moved[0], jnp.nan), jnp.where(valid, moved[1], jnp.nan)


def _are_near(
    system: Definition, q: Vector, v: Vector, t: Scalar, precision: DTypeLike | None = None
) -> tuple[tuple[Vector, Vector], Vector]:
    """Return q and v on the constraints, and for each whether it was near them."""
    near, moved = max(NEAR, 100 * epsilon(q, precision)), project(system, q, v, t, 2, precision)
    system, at, there = jax.tree.map(_frozen, (system, (q, v, t), (*moved, t)))
    misses, terms = _misses(system, *at), _terms_of_misses(system, *at)
    unit, turn, slack, valid = units(system, q), 1.0 * bool(system.angles), [], []
    for k, (new, old, least) in enumerate(zip(moved, (q, v), (turn, 0.0), strict=True)):
        slack.append(near * (least + jnp.max(jnp.abs(old) / unit)) * unit)
        slight = jnp.all(jnp.abs(new - old) <= slack[k]) | jnp.all(
            abs(misses[k]) <= near * terms[k]
        )
        valid.append(slight & jnp.isfinite(jnp.sum(new)))
    return moved, jnp.stack(valid) & hold(system, *there, *slack)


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
            "Give a nearer one, and check that the constraints agree, and that the parameters let "
            "the mechanism close."
        )
    return moved


def why_dependent(system: Definition, q: ArrayLike, t: ArrayLike, where: str) -> str | None:
    """Say why constraints that depend on each other at q leave no motion there, if they do."""
    q, t = jnp.asarray(q, float), jnp.asarray(t, float)
    if not system._constraints:
        return None
    G = np.asarray(jacobian(system, q, t) * units(system, q))
    if not (found := dependent_rows(G)):
        return None
    if np.isfinite(G).all() and G.any(axis=1).all():
        there = project(system, q, 0 * q, t, FROM_AFAR)[0]
        g = np.abs(values(system, there, t))
        wrong = g > NEAR * np.abs(G[: len(g)]).max(axis=1) * np.abs(there / units(system, q)).max()
        if wrong[[k for k in found if k < len(g)]].any():
            return (
                f"The constraints disagree {where}: where the others hold, number {g.argmax()} is "
                f"off by {g.max():.3g}. Correct it, or leave it out."
            )
    if np.isfinite(G).all() and len(G) - len(found) >= min(system._ranks[1], len(q)):
        return None
    return (
        f"The configuration is singular {where}: the gradient of constraint {found[-1]} vanishes "
        "or lines up with the others'. Start away from it, or in motion. If new parameters have "
        "made that constraint redundant, build the system with them."
    )


def dependent_rows(G: Numbers) -> list[int]:
    """Return the rows that follow from earlier ones, or are not finite."""
    G = np.asarray(G, np.float64)
    if not np.isfinite(G).all():
        return np.flatnonzero(~np.isfinite(G).all(axis=1)).tolist()
    lengths = np.linalg.norm(G, axis=1, keepdims=True)
    G = G / np.where(lengths > 0, lengths, 1)
    ranks = [np.linalg.matrix_rank(G[: k + 1], _DEPENDENT) for k in range(len(G))]
    return np.flatnonzero(np.diff(ranks, prepend=0) == 0).tolist()


def why_violated(
    system: Definition, q: ArrayLike, v: ArrayLike, t: ArrayLike, where: str
) -> str | None:
    """Say which constraint or gap a start violates, if any."""
    q, v, t = (jnp.asarray(x, float) for x in (q, v, t))
    if np.isfinite(accepted(system, q, v, t)).all():
        return None
    count, near = system._constraints - system._rolling, _are_near(system, q, v, t)[1]
    if near.all():
        return f"The mechanism rests on a dead point {where}. Start away from it, or in motion."
    in_rates = bool(near[0])
    misses = _misses(system, q, v, t)[in_rates]
    k = int(np.argmax(np.abs(misses)))
    if k < count:
        subject, name = ("rates violate", "dg/dt") if in_rates else ("position violates", "g")
        what = f"The {subject} constraint {k} {where}: {name} = {misses[k]:.3g}, not 0"
    elif in_rates:
        what = f"The rates violate velocity constraint {k - count} {where}: it is {misses[k]:.3g}"
    else:
        what = f"Gap {k - count} is {misses[k]:.3g} {where}, but must not be below 0"
    cure = "Correct it, or pass project=True (--project) to take the nearest start that holds"
    return f"{what}. {cure}."
