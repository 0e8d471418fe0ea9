"""Small systems that textbooks use to show resonance and chaos."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpend._types import ArrayLike, Matrix, Params, Scalar, Vector
from jaxpend.mechanics.bodies import STANDARD_GRAVITY, Body, Mechanism, Spring
from jaxpend.mechanics.system import System

_PENDULUM = {"m": 1.0, "l": 1.0, "b": 0.0, "g": STANDARD_GRAVITY}
_SIGNS: dict[str, Any] = {"positive": ("l",), "nonnegative": ("m",)}


def driven_pendulum(**params: ArrayLike) -> System:
    """Return a damped pendulum under a periodic torque: θ̈ + b θ̇ + ω0² sin θ = A cos Ωt.

    Args:
        **params: `omega0` (1), `b` (0.5), `A` (1.5) and `Omega` (2/3). These make it chaotic.

    Returns:
        A system with the angle `theta` and no input.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> print(jp.systems.driven_pendulum(A=1.07).params["A"])
        1.07
    """
    return _driven().with_params(**params)


def kapitza(**params: ArrayLike) -> System:
    """Return a pendulum whose pivot is at the height a cos Ωt.

    Args:
        **params: `m`, `l`, `b` and `g` as for `pendulum`; `a` (0.1) and `Omega` (60), which is fast
            enough to make it stand upright.

    Returns:
        A system with the angle `theta`, zero when hanging.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> print(jp.systems.kapitza(a=0.05).params["Omega"])
        60.0
    """
    return _kapitza().with_params(**params)


def elastic_pendulum(**params: ArrayLike) -> System:
    """Return a mass that swings on a spring. Its `hanging` is its rest with the default parameters.

    Args:
        **params: `m`, `g`, the relaxed length `l`, the stiffness `k` (40), and viscous friction:
            `b` on the angle and `c` along the spring (0).

    Returns:
        A system with the spring's length `r` and the angle `theta`.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> jp.systems.elastic_pendulum(k=20).angles
        ('theta',)
    """
    return _elastic().with_params(**params)


def magnetic_pendulum(**params: ArrayLike) -> System:
    """Return a bob of unit mass above three magnets, in the limit of small swings.

    Args:
        **params: The pull to the centre `k` (0.5), friction `b` (0.2), the magnets' `strength` (1),
            their depth `d` (0.25), and the `radius` (1) of their circle. The first is at +x.

    Returns:
        A system whose coordinates are the bob's place in the plane.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> jp.systems.magnetic_pendulum(b=0.1).coords
        ('x', 'y')
    """
    return _magnetic().with_params(**params)


def mass_spring_damper(**params: ArrayLike) -> System:
    """Return m ẍ + c ẋ + k x = F, a mass on a spring with a damper.

    Args:
        **params: `m` (1), `c` (0) and `k` (1).

    Returns:
        A system with the coordinate `x` and the input `force`.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> float(jp.systems.mass_spring_damper(k=4).energy(1.0, 0.0))
        2.0
    """
    return _mass_spring_damper().with_params(**params)


def henon_heiles(**params: ArrayLike) -> System:
    """Return a unit mass in the potential (x² + y²)/2 + a (x² y − y³/3).

    Args:
        **params: `a` (1).

    Returns:
        The Hénon–Heiles system, with the coordinates `x` and `y`.

    Raises:
        Error: If a parameter is unknown or out of range.

    Examples:
        >>> float(jp.systems.henon_heiles().energy([0.5, 0], [0, 0]))
        0.125
    """
    return _henon_heiles().with_params(**params)


def _viscous(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return p["b"] * jnp.sum(v**2) / 2


def _hanging(theta: Scalar) -> Vector:
    return jnp.stack([jnp.sin(theta), -jnp.cos(theta)])


def _drive_period(p: Params) -> Scalar:
    return math.tau / p["Omega"]


def _driven_lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return v[0] ** 2 / 2 + p["omega0"] ** 2 * jnp.cos(q[0])


def _driven_force(q: Vector, v: Vector, t: Scalar, p: Params, u: Vector) -> Scalar:
    return p["A"] * jnp.cos(p["Omega"] * t)


def _driven_points(q: Vector, t: Scalar, p: Params) -> Matrix:
    return jnp.stack([jnp.zeros(2), _hanging(q[0])])


@cache
def _driven() -> System:
    return System(
        _driven_lagrangian,
        coords="theta",
        params={"omega0": 1.0, "b": 0.5, "A": 1.5, "Omega": 2 / 3},
        angles="theta",
        dissipation=_viscous,
        force=_driven_force,
        points=_driven_points,
        period=_drive_period,
        name="driven pendulum",
    )


def _kapitza_points(q: Vector, t: Scalar, p: Params) -> Matrix:
    pivot = jnp.array([0, p["a"] * jnp.cos(p["Omega"] * t)])
    return jnp.stack([pivot, pivot + p["l"] * _hanging(q[0])])


def _kapitza_lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    a, l, phase = p["a"], p["l"], p["Omega"] * t
    y = a * jnp.cos(phase) - l * jnp.cos(q[0])
    vx, vy = l * jnp.cos(q[0]) * v[0], l * jnp.sin(q[0]) * v[0] - a * p["Omega"] * jnp.sin(phase)
    return p["m"] * ((vx**2 + vy**2) / 2 - p["g"] * y)


@cache
def _kapitza() -> System:
    return System(
        _kapitza_lagrangian,
        coords="theta",
        params=_PENDULUM | {"a": 0.1, "Omega": 60.0},
        angles="theta",
        dissipation=_viscous,
        points=_kapitza_points,
        period=_drive_period,
        name="Kapitza pendulum",
        **_SIGNS,
    )


def _elastic_lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    T = p["m"] * (v[0] ** 2 + (q[0] * v[1]) ** 2) / 2
    return T + p["m"] * p["g"] * q[0] * jnp.cos(q[1]) - p["k"] * (q[0] - p["l"]) ** 2 / 2


def _elastic_dissipation(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return (p["c"] * v[0] ** 2 + p["b"] * v[1] ** 2) / 2


def _elastic_points(q: Vector, t: Scalar, p: Params) -> Matrix:
    return jnp.stack([jnp.zeros(2), q[0] * _hanging(q[1])])


@cache
def _elastic() -> System:
    sag = STANDARD_GRAVITY / 40
    return System(
        _elastic_lagrangian,
        coords=("r", "theta"),
        params=_PENDULUM | {"k": 40.0, "c": 0.0},
        angles="theta",
        dissipation=_elastic_dissipation,
        points=_elastic_points,
        hanging=(1 + sag, 0),
        upright=(1 - sag, math.pi),
        name="elastic pendulum",
        **_SIGNS,
    )


def _magnets(p: Params) -> Matrix:
    return p["radius"] * np.array([[1, 0], [-0.5, 0.75**0.5], [-0.5, -(0.75**0.5)]])


def _magnetic_lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    squares = jnp.sum((q - _magnets(p)) ** 2, axis=1) + p["d"] ** 2
    return jnp.sum(v**2 - p["k"] * q**2) / 2 + p["strength"] * jnp.sum(1 / jnp.sqrt(squares))


def _magnetic_points(q: Vector, t: Scalar, p: Params) -> Matrix:
    pivot, gap = [0, 0, 3 * p["radius"]], [math.nan] * 3
    magnets = [row for x, y in _magnets(p) for row in ([x, y, -p["d"]], gap)]
    return jnp.array([pivot, gap, *magnets, pivot, [q[0], q[1], 0]])


@cache
def _magnetic() -> System:
    return System(
        _magnetic_lagrangian,
        coords=("x", "y"),
        params={"k": 0.5, "b": 0.2, "strength": 1.0, "d": 0.25, "radius": 1.0},
        dissipation=_viscous,
        points=_magnetic_points,
        positive=("d",),
        name="magnetic pendulum",
    )


def _spring_lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return (p["m"] * v[0] ** 2 - p["k"] * q[0] ** 2) / 2


def _spring_dissipation(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    return p["c"] * v[0] ** 2 / 2


def _spring_force(q: Vector, v: Vector, t: Scalar, p: Params, u: Vector) -> Vector:
    return u


def _mass(q: Vector, t: Scalar, p: Params) -> Body:
    return Body(p["m"], [q[0], 0], outline=[[q[0], 0]])


def _spring(q: Vector, t: Scalar, p: Params) -> Spring:
    return Spring([0, 0], [q[0], 0], p["k"])


@cache
def _mass_spring_damper() -> System:
    return System(
        _spring_lagrangian,
        coords="x",
        params={"m": 1.0, "c": 0.0, "k": 1.0},
        dissipation=_spring_dissipation,
        inputs="force",
        force=_spring_force,
        points=Mechanism.of(_mass, _spring, None, None, None),
        nonnegative=("m",),
        name="mass on a spring",
    )


def _henon_heiles_lagrangian(q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
    x, y = q
    return jnp.sum(v**2 - q**2) / 2 - p["a"] * (x**2 * y - y**3 / 3)


@cache
def _henon_heiles() -> System:
    return System(_henon_heiles_lagrangian, ("x", "y"), {"a": 1.0}, name="Hénon–Heiles")


BY_NAME: dict[str, tuple[Callable[..., System], str]] = {
    "driven-pendulum": (driven_pendulum, "A damped pendulum under a periodic torque."),
    "kapitza": (kapitza, "A pendulum whose pivot shakes up and down."),
    "elastic-pendulum": (elastic_pendulum, "A mass that swings on a spring."),
    "magnetic-pendulum": (magnetic_pendulum, "A bob above three magnets."),
    "mass-spring-damper": (mass_spring_damper, "A mass on a spring, pushed by a force."),
    "henon-heiles": (henon_heiles, "A star in the plane of a galaxy."),
}


def name_of(system: System) -> str | None:
    """Return the name in `BY_NAME` of the system with this Lagrangian."""
    if getattr(system.lagrangian, "__module__", None) != __name__:
        return None
    return next((k for k, (x, _) in BY_NAME.items() if x().lagrangian == system.lagrangian), None)
