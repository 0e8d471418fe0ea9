"""The simple pendulum."""

from typing import Any

import jax.numpy as jnp

from jaxpend.mechanics.euler_lagrange import Scalar, Vector
from jaxpend.mechanics.parameters import Params
from jaxpend.mechanics.system import System

STANDARD_GRAVITY = 9.81


def pendulum(
    m: Any = 1.0, l: Any = 1.0, b: Any = 0.0, g: Any = STANDARD_GRAVITY, **params: Any
) -> System:
    """Return a point mass on a massless arm: m l² θ̈ + b θ̇ + m g l sin θ = τ.

    The coordinate `theta` is zero when hanging, and the input `tau` is a torque at the pivot.
    """
    system = System(
        lagrangian,
        coords=("theta",),
        params={"m": 1.0, "l": 1.0, "b": 0.0, "g": STANDARD_GRAVITY},
        angles=("theta",),
        dissipation=_dissipation,
        inputs=("tau",),
        force=_force,
        positive=("l",),
        nonnegative=("m",),
        name="pendulum",
    )
    return system.with_params(m=m, l=l, b=b, g=g, **params)


def lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return p["m"] * p["l"] ** 2 * v[0] ** 2 / 2 + p["m"] * p["g"] * p["l"] * jnp.cos(q[0])


def _dissipation(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return p["b"] * v[0] ** 2 / 2


def _force(q: Vector, v: Vector, t: Scalar, p: Params, u: Vector) -> Vector:
    return u
