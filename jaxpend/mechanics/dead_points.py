"""Tell whether a motion may have changed its branch at a dead point.

Near one the constraints are like g = x y, with a branch along each axis. They exert no force within
a distance δ (`DEAD_ZONE`), and steps are not projected within a larger one, Δ (`UNPROJECTED`). A
motion that turns by an angle α within δ is off by α δ as it goes on, so g grows to about α δ Δ.
"""

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpend._types import Scalar, Vector
from jaxpend.mechanics import constraints
from jaxpend.mechanics.cholesky import epsilon
from jaxpend.mechanics.constraints import UNPROJECTED
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.reactions import DEAD_ZONE, times
from jaxpend.mechanics.rounding import magnitude

_WIDEST_TURN = 0.03  # α; parallelograms and slider-cranks lose their branch from about 0.07


def is_astray(
    system: Definition, q: Vector, t: Scalar, start: tuple[Vector, Scalar], precision: DTypeLike
) -> Scalar:
    """Tell whether q, after a step and its projection, lies between the branches of a dead point.

    The q and the t of the motion's `start` give the size of g, as they give that of δ.
    """

    def g(q: Vector, t: Scalar) -> Vector:
        return constraints.values(system, q, t)

    usual = constraints.usual_squares(system, *start)[: system._constraints - system._rolling]
    slopes = jnp.sqrt(times(usual, constraints.units(system, q) ** 2))
    distance, size = (jnp.max(x / slopes) for x in (jnp.abs(g(q, t)), magnitude(g, *start)))
    share = _WIDEST_TURN * epsilon(q, precision) ** ((DEAD_ZONE + UNPROJECTED) / 2)
    return (distance > share * size) & constraints.is_singular(system, q, t, precision, UNPROJECTED)
