"""Chains that swing in three dimensions.

Each link's coordinates are the unit vector along it, held to its length by a constraint. Unlike two
angles, these have no pole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, positive_integer, real_array
from jaxpend._errors import InputError, check_choice
from jaxpend._types import ArrayLike, Matrix, Params, Scalar, Vector
from jaxpend.mechanics.bodies import STANDARD_GRAVITY
from jaxpend.mechanics.system import System

MOST_LINKS = 30


def spherical_pendulum(n: int = 1, kind: str = "point", **params: ArrayLike) -> System:
    """Return `n` links on ball joints. `spherical_start` gives a start from angles.

    Args:
        n: The number of links.
        kind: "point" for masses at the links' ends, or "rod" for slender uniform rods.
        **params: For link 1, and likewise for the others: mass `m1` and length `l1` (1), and drag
            `d1` on its angular rate (0). Gravity `g` (9.81).

    Returns:
        A system whose coordinates `x1`, `y1`, `z1`, `x2`, … are each link's direction, with z up.
        The inputs `tau_x` and `tau_y` are torques about those axes at the pivot.

    Raises:
        Error: If an option or a parameter is unknown or out of range.

    Examples:
        >>> jp.systems.spherical_pendulum().coords
        ('x1', 'y1', 'z1')
    """
    n = positive_integer("The number of links", n)
    if n > MOST_LINKS:
        raise InputError(f"A spherical pendulum has at most {MOST_LINKS} links, not {n}.")
    check_choice("kind", kind, ("point", "rod"))
    return _default_system(Spherical(n, kind)).with_params(**params)


def spherical_start(
    polar: ArrayLike,
    azimuth: ArrayLike = 0.0,
    polar_rate: ArrayLike = 0.0,
    azimuth_rate: ArrayLike = 0.0,
) -> tuple[Any, Any]:
    """Convert spherical angles and their rates to a start of `spherical_pendulum`.

    Args:
        polar: The angle from hanging. This and the others are one value, or one for each link.
        azimuth: The angle about the vertical, from x to y.
        polar_rate: The rate of `polar`.
        azimuth_rate: The rate of `azimuth`.

    Returns:
        q and v, with three entries for each link.

    Raises:
        Error: If the numbers of values do not agree.

    Examples:
        >>> q, v = jp.systems.spherical_start(np.pi / 3, azimuth_rate=2)
        >>> q.round(3).tolist()
        [0.866, 0.0, -0.5]
    """
    given = {"polar": polar, "azimuth": azimuth, "polar_rate": polar_rate}
    arrays = [real_array(*pair) for pair in (given | {"azimuth_rate": azimuth_rate}).items()]
    xp: Any = jnp if is_traced(arrays) else np
    try:
        theta, phi, theta_rate, phi_rate = xp.broadcast_arrays(*map(xp.atleast_1d, arrays))
    except ValueError:
        raise InputError("Give each angle and rate as one value, or one for each link.") from None
    out = xp.stack([xp.cos(phi), xp.sin(phi), 0 * phi], axis=-1)
    round_, up = xp.stack([-xp.sin(phi), xp.cos(phi), 0 * phi], axis=-1), np.array([0, 0, 1])
    sin, cos = xp.sin(theta)[..., None], xp.cos(theta)[..., None]
    v = theta_rate[..., None] * (cos * out + sin * up) + phi_rate[..., None] * sin * round_
    return tuple(x.reshape(*theta.shape[:-1], -1) for x in (sin * out - cos * up, v))


@dataclass(frozen=True)
class Spherical:
    """The structure of a spherical pendulum. Calling it gives the Lagrangian."""

    n: int
    kind: str

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _shared, (self.n, self.kind)

    def __call__(self, q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
        L, height, velocity = 0.0, 0.0, jnp.zeros(3, q.dtype)  # of the next link's joint
        for i, (along, turning) in enumerate(
            zip(q.reshape(-1, 3), v.reshape(-1, 3), strict=True), 1
        ):
            m, l = p[f"m{i}"], p[f"l{i}"]
            r, I = (l / 2, m * l**2 / 12) if self.kind == "rod" else (l, 0.0)
            L += jnp.sum(m * (velocity + r * turning) ** 2 + I * turning**2) / 2
            L -= m * p["g"] * (height + r * along[2])
            height, velocity = height + l * along[2], velocity + l * turning
        return jnp.asarray(L)

    def dissipation(self, q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
        return jnp.sum(self._of_links("d", p) * v.reshape(-1, 3) ** 2) / 2

    def points(self, q: Vector, t: Scalar, p: Params) -> Matrix:
        links = self._of_links("l", p) * q.reshape(-1, 3)
        return jnp.cumsum(jnp.vstack([jnp.zeros(3), links]), axis=0)

    def _of_links(self, letter: str, p: Params) -> Matrix:
        return jnp.array([[p[f"{letter}{i}"]] for i in range(1, self.n + 1)])


def _unit_length(q: Vector, t: Scalar, p: Params) -> Vector:
    return (jnp.sum(q.reshape(-1, 3) ** 2, axis=1) - 1) / 2


def _force(q: Vector, v: Vector, t: Scalar, p: Params, u: Vector) -> Vector:
    return jnp.concatenate([jnp.cross(jnp.append(u, 0), q[:3]), jnp.zeros_like(q[3:])])


def _shared(n: int, kind: str) -> object:
    """Unpickle as the one `Spherical` of this structure, since only its methods compare equal."""
    return _default_system(Spherical(n, kind)).lagrangian


@cache
def _default_system(links: Spherical) -> System:
    numbers = range(1, links.n + 1)
    params = {f"{key}{i}": x for i in numbers for key, x in {"m": 1.0, "l": 1.0, "d": 0.0}.items()}
    return System(
        links,
        coords=[f"{axis}{i}" for i in numbers for axis in "xyz"],
        params=params | {"g": STANDARD_GRAVITY},
        dissipation=links.dissipation,
        inputs=("tau_x", "tau_y"),
        force=_force,
        constraint=_unit_length,
        points=links.points,
        hanging=[0, 0, -1] * links.n,
        upright=[0, 0, 1] * links.n,
        positive=[f"l{i}" for i in numbers],
        nonnegative=[f"m{i}" for i in numbers],
        name="spherical pendulum" + f" of {links.n} links" * (links.n > 1),
    )
