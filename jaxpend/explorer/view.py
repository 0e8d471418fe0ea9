"""One view of a map: what a request may ask for, and how precisely it can be computed."""

import contextlib
import math
import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxpend._arguments import positive_number, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend._precision import TIGHTEST_TOLERANCE
from jaxpend.chaos.horizons import USUAL_HORIZON
from jaxpend.chaos.plane import Axis, check_axis, check_values
from jaxpend.explorer.menu import Menu
from jaxpend.explorer.wire import Message
from jaxpend.mechanics.system import System

SIZES = (64, 128, 256, 512, 768, 1024)
LONGEST_HORIZON = 1000.0
MOST_STEPS = 100_000  # of one trajectory
_FARTHEST = 1e100  # keeps the arithmetic of ranges finite
# The tolerance at first is 10^−8, about a millionth of a pixel, and it shrinks with the pixel.
_FIRST_DIGITS = 8
# Each step rounds the state, so starts this few roundings apart are mixed up along the way.
_ROUNDINGS_NEEDED = 1000
_PARTS = ("x", "y", "measure", "horizon", "size", "values")
_MOST_TRIED = 1000  # parts of a link


class View(NamedTuple):
    menu: Menu
    x: Axis
    y: Axis
    measure: str
    horizon: float
    size: int  # pixels a side
    values: dict[str, float]  # of each quantity in the menu; the axes override two
    horizon_chosen: bool = True  # or else the measure may take another
    tol: float = 0.0

    @property
    def zoom(self) -> float:
        """How many times narrower than at first the narrower axis is."""
        wholes = ((self.menu.quantities[axis.name], axis) for axis in (self.x, self.y))
        return max((whole.high - whole.low) / (axis.high - axis.low) for whole, axis in wholes)

    @property
    def roundings(self) -> float:
        """The distance between two pixels, in roundings of float64."""

        def along(axis: Axis) -> float:
            whole = self.menu.quantities[axis.name]
            size = max(abs(axis.low), abs(axis.high), (whole.high - whole.low) / 2)
            return (axis.high - axis.low) / self.size / (size * sys.float_info.epsilon)

        return min(along(self.x), along(self.y))

    @property
    def caution(self) -> str:
        """What the user should know of the precision, if anything."""
        if self.roundings < _ROUNDINGS_NEEDED:
            return (
                f"float64 has run out: the pixels are only {self.roundings:.0f} roundings apart, "
                "so any grain that you see is rounding error. Zoom out."
            )
        if self.tol == TIGHTEST_TOLERANCE["float64"]:
            return "The tolerance is the tightest that float64 can meet, and tightens no further."
        return ""

    def start(self, **changes: float) -> tuple[System, np.ndarray, np.ndarray]:
        """Return the system, q0 and v0, with some quantities changed."""
        system, values = self.menu.system, self.values | changes
        q0, v0 = (np.array([values.pop(x) for x in part]) for part in (system.coords, system.rates))
        return system.with_params(**values), q0, v0

    def as_json(self) -> Message:
        fields = {key: getattr(self, key) for key in _PARTS}
        horizon = self.horizon if self.horizon_chosen else None
        return fields | {"horizon": horizon, "values": [*map(list, self.values.items())]}


def check_view(menu: Menu, given: object) -> View:
    """Return the view that a JSON object asks for. What it leaves out gets its default."""
    if not isinstance(given, Mapping):
        raise InputError('A view must be a JSON object, as in {"horizon": 10}.')
    for key in given:
        check_choice("part of a view", key, _PARTS)
    x, y = (_axis(menu, key, given.get(key)) for key in "xy")
    x = x or menu.whole(menu.second_axis(y.name if y else None))
    y = y or menu.whole(menu.second_axis(x.name))
    if x.name == y.name:
        raise InputError(f"Both axes are {x.name}. Choose two different ones.")
    measure = given.get("measure", next(iter(menu.measures)))
    check_choice("measure", measure, menu.measures)
    chosen = given.get("horizon") is not None
    horizon = positive_number("The horizon", given["horizon"]) if chosen else USUAL_HORIZON
    if horizon > LONGEST_HORIZON:
        raise InputError(
            f"The explorer follows a start for at most {LONGEST_HORIZON:g} s, not {horizon:g}. "
            "Shorten the horizon, or use jaxpend map."
        )
    if (size := given.get("size", 768)) not in SIZES:
        raise InputError(f"The size must be one of {', '.join(map(str, SIZES))} pixels a side.")
    values = _values(menu, given.get("values", []))
    view = View(menu, x, y, measure, horizon, int(size), values, chosen)
    view.start()  # which checks the parameters' signs
    if view.roundings < 1:
        raise InputError("float64 cannot tell the pixels of so narrow a range apart. Widen it.")
    for axis in (x, y):
        check_values(axis.name, axis.centres(view.size), menu.system)
    return view._replace(tol=_tolerance(view.zoom))


def check_tolerance(given: object) -> float:
    """Return a tolerance that some view has."""
    tol = positive_number("tol", given)
    if not TIGHTEST_TOLERANCE["float64"] <= tol <= _tolerance(1):
        raise InputError(f"No view has the tolerance {tol:g}. Click the map again.")
    return tol


def _tolerance(zoom: float) -> float:
    decades = math.floor(math.log10(max(1, zoom)) + 1e-3)
    return max(float(f"1e-{_FIRST_DIGITS + decades}"), TIGHTEST_TOLERANCE["float64"])


def salvaged(home: View, link: object) -> tuple[View, list[str]]:
    """Return `home` with each part of a link that fits, and why each other part does not."""
    values = link.get("values", []) if isinstance(link, dict) else None
    if not isinstance(link, dict) or not isinstance(values, list):
        raise InputError('A view must be a JSON object, as in {"values": [["g", 9.81]]}.')

    def joined(view: View, part: Message) -> View:
        kept = view.as_json()
        return check_view(home.menu, kept | part | {"values": kept["values"] + part["values"]})

    with contextlib.suppress(InputError):
        return joined(home, link | {"values": values}), []
    view, refusals = home, []
    # The axes go together first, since each alone may be the other one of `home`.
    parts = [{key: link[key] for key in "xy" if key in link}]
    parts += [{key: x} for key, x in link.items() if key != "values"]
    for part in [*parts, *({"values": [pair]} for pair in values)][:_MOST_TRIED]:
        try:
            view = joined(view, {"values": []} | part)
        except InputError as error:
            refusals.append(str(error))
    return view, list(dict.fromkeys(refusals))


def _axis(menu: Menu, key: str, given: object) -> Axis | None:
    if given is None:
        return None
    axis = check_axis(key, given, menu.system)
    check_choice("axis", axis.name, menu.quantities)
    if max(-axis.low, axis.high) > _FARTHEST:
        raise InputError(f"The range of {axis.name} must lie within ±{_FARTHEST:g}.")
    return axis


def _values(menu: Menu, given: object) -> dict[str, float]:
    if not isinstance(given, list) or any(not isinstance(x, list) or len(x) != 2 for x in given):
        raise InputError('values must be a list of pairs, as in [["g", 9.81]].')
    values = {name: quantity.value for name, quantity in menu.quantities.items()}
    for name, value in given:
        check_choice("coordinate, rate or parameter", name, values)
        values[name] = real_number(name, value)
    return values
