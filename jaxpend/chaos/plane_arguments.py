"""Check the arguments that lay out a map: its axes, its shape and its starts."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import check_fits_in_memory, positive_integer
from jaxpend._errors import InputError
from jaxpend._types import Scalar, UserFunction, Vector
from jaxpend.chaos.plane import Axis, check_axis, given_start
from jaxpend.mechanics.definition import RATE_SUFFIX
from jaxpend.mechanics.parameters import SuggestingDict, as_jax
from jaxpend.mechanics.signatures import check_function
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.system import System


def check_start(start: UserFunction, system: System, x0: State) -> bool:
    """Check a user's function for the starts, and tell whether it gives z too."""
    if not callable(start):
        raise InputError("start must be a function start(x, y, p) that returns (q, v).")
    p, x0, gives_z = SuggestingDict(as_jax(system.params)), State(*map(jnp.asarray, x0)), []

    def call(x: Scalar, y: Scalar) -> Vector:
        given = given_start(start, x, y, p, x0)
        gives_z.append(given.z is not x0.z)
        return pack(given)

    check_function("start", "x, y, p", call, (np.zeros(()),) * 2, [(system._layout.size,)])
    return any(gives_z)


def check_axes(x: object, y: object, system: System, any_name: bool) -> tuple[Axis, Axis]:
    x = _default_axis("x", system, taken=y) if x is None else x
    x_axis = check_axis("x", x, system, any_name)
    y = _default_axis("y", system, taken=x) if y is None else y
    y_axis = check_axis("y", y, system, any_name)
    if x_axis.name == y_axis.name:
        raise InputError(f"Both axes are {x_axis.name}. Choose two different ones.")
    return x_axis, y_axis


def _default_axis(argument: str, system: System, taken: object) -> tuple[str, float, float]:
    other = taken[0] if isinstance(taken, Sequence) and taken else None
    for name in system.angles:
        if name != other:
            hanging = float(system.hanging[system.coords.index(name)])
            return name, hanging - math.pi, hanging + math.pi
    rate = (system.angles or system.coords)[0] + RATE_SUFFIX
    raise InputError(
        f"The system has {'only one' if system.angles else 'no'} angle, so choose the {argument} "
        f"axis: a coordinate, a rate such as {rate}, or a parameter, with its range."
    )


def check_shape(shape: tuple[int, int] | int) -> tuple[int, int]:
    sides = list(shape) if isinstance(shape, Sequence | np.ndarray) else [shape, shape]
    if len(sides) != 2:
        raise InputError(f"shape must be (rows, columns), not {shape!r}.")
    rows, columns = (positive_integer("Each side of the map", side) for side in sides)
    return rows, columns


def check_memory(rows: int, columns: int, pixel_bytes: int, stored: bool) -> None:
    # A byte a pixel for each mask, and the two axes in float64.
    size = rows * columns * (pixel_bytes + 2) * (not stored)
    cure = "Ask for fewer pixels" + ", or give store='map.zarr'" * (not stored) + "."
    size += 16 * (rows + columns)
    check_fits_in_memory(f"A map of {columns:,} × {rows:,} pixels", size, cure)
