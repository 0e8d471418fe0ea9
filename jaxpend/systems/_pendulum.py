"""The simple pendulum."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax.numpy as jnp

from jaxpend.mechanics.bodies import STANDARD_GRAVITY
from jaxpend.mechanics.dynamics import SLIP_SPEED
from jaxpend.mechanics.euler_lagrange import Matrix, Scalar, Vector
from jaxpend.mechanics.parameters import Params
from jaxpend.mechanics.system import System
from jaxpend.systems._friction import Friction


def pendulum(
    m: Any = 1.0,
    l: Any = 1.0,
    b: Any = 0.0,
    g: Any = STANDARD_GRAVITY,
    *,
    dry_friction: str | None = None,
    quadratic_drag: bool = False,
    **params: Any,
) -> System:
    """Return a point mass on a massless arm: m l² θ̈ + b θ̇ + m g l sin θ = τ.

    The coordinate `theta` is zero when hanging, and the input `tau` is a torque at the pivot.
    `dry_friction`, "smooth" or "stick", adds a torque of size `c` against the motion, and
    `quadratic_drag` one of `a` θ̇². Passing `c` or `a` is enough to add its term.
    """
    system = _default_system(Friction.of(dry_friction, quadratic_drag, params))
    return system.with_params(m=m, l=l, b=b, g=g, **params)


@cache
def _default_system(friction: Friction) -> System:
    more = friction.params([""], [""])
    return System(
        lagrangian,
        coords=("theta",),
        params={"m": 1.0, "l": 1.0, "b": 0.0, "g": STANDARD_GRAVITY} | more,
        angles=("theta",),
        dissipation=Dissipation(friction),
        inputs=("tau",),
        force=_force,
        friction=_contacts if friction.dry_friction == "stick" else None,
        points=_points,
        positive=["l", *(key for key in more if key == SLIP_SPEED)],
        nonnegative=["m", *more],
        name="pendulum",
    )


def lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return p["m"] * p["l"] ** 2 * v[0] ** 2 / 2 + p["m"] * p["g"] * p["l"] * jnp.cos(q[0])


@dataclass(frozen=True)
class Dissipation:
    friction: Friction

    def __call__(self, q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
        return (
            p["b"] * v[0] ** 2 / 2
            + self.friction.dry(p, "", v[0])
            + self.friction.drag(p, "", v[0])
        )


def _contacts(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return p["c"]


def _force(q: Vector, v: Vector, t: Scalar, p: Params, u: Vector) -> Vector:
    return u


def _points(q: Vector, t: Scalar, p: Params) -> Matrix:
    return p["l"] * jnp.array([[0, 0], [jnp.sin(q[0]), -jnp.cos(q[0])]])
