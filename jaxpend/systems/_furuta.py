"""Furuta's pendulum, which swings at the end of a driven horizontal arm."""

import math

import jax.numpy as jnp

from jaxpend._types import ArrayLike, Matrix, Params, Scalar, Vector
from jaxpend.mechanics.bodies import STANDARD_GRAVITY
from jaxpend.mechanics.system import System


def furuta(**params: ArrayLike) -> System:
    """Return a slender pendulum on an arm that the torque `tau` turns about the vertical.

    Args:
        **params: The arm's length `l0` (1), its inertia `I0` about the axis (1/3) and its viscous
            friction `b0` (0). The pendulum's `m1`, `l1`, `r1`, `I1` and `b1`, as for a chain's
            "body", by default a rod. Gravity `g` (9.81).

    Returns:
        A system with the arm's angle `phi` and the pendulum's `theta`, zero when hanging.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> print(jp.systems.furuta(l1=0.3).params["r1"])
        0.15
    """
    defaults = {"l0": 1.0, "I0": 1 / 3, "b0": 0.0, "m1": 1.0, "l1": 1.0, "r1": 0.5, "I1": 1 / 12}
    system = System(
        lagrangian,
        coords=("phi", "theta"),
        params=defaults | {"b1": 0.0, "g": STANDARD_GRAVITY},
        angles=("phi", "theta"),
        dissipation=_dissipation,
        inputs=("tau",),
        force=_force,
        points=_points,
        upright=(0.0, math.pi),
        positive=("l0", "l1"),
        nonnegative=("I0", "m1", "I1"),
        name="Furuta pendulum",
    ).with_params(**params)
    m, l = system.params["m1"], system.params["l1"]
    return system.with_params(**({"r1": l / 2, "I1": m * l**2 / 12} | params))


def lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    sin, cos, r = jnp.sin(q[1]), jnp.cos(q[1]), p["r1"]
    # The centre's velocity across the arm, along it, and upward.
    speeds = (p["l0"] * v[0] + r * cos * v[1], r * sin * v[0], r * sin * v[1])
    T = p["I0"] * v[0] ** 2 + p["m1"] * sum(x**2 for x in speeds)
    T += p["I1"] * (v[1] ** 2 + (sin * v[0]) ** 2)
    return T / 2 + p["m1"] * p["g"] * r * cos


def _dissipation(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return (p["b0"] * v[0] ** 2 + p["b1"] * v[1] ** 2) / 2


def _force(q: Vector, v: Vector, t: Scalar, p: Params, u: Vector) -> Vector:
    return jnp.stack([u[0], 0 * u[0]])


def _points(q: Vector, t: Scalar, p: Params) -> Matrix:
    along, across = (
        jnp.array([jnp.cos(q[0]), jnp.sin(q[0]), 0]),
        jnp.array([-jnp.sin(q[0]), jnp.cos(q[0]), 0]),
    )
    hanging = jnp.sin(q[1]) * across - jnp.cos(q[1]) * jnp.array([0, 0, 1])
    return jnp.stack([0 * along, p["l0"] * along, p["l0"] * along + p["l1"] * hanging])
