"""What the page offers for a system: its sliders, axes and measures."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxpend._errors import InputError, check_choice
from jaxpend.chaos.plane import Axis
from jaxpend.engines.base import Choice
from jaxpend.engines.devices import DEVICES
from jaxpend.explorer.wire import Message
from jaxpend.mechanics.reversal import check_reversible
from jaxpend.mechanics.system import System
from jaxpend.plot.chaos_map import _NAMES
from jaxpend.results.result import provenance

_RATE_REACH = 3.0  # a plain pendulum goes over the top from about 2 of those rates


class Quantity(NamedTuple):
    """A number that can be an axis or a slider: a coordinate, a rate or a parameter."""

    name: str
    label: str
    kind: str  # "angle", "coordinate", "rate" or "parameter"
    value: float
    low: float  # the range that its slider has, and its axis at first
    high: float
    usual: float | None  # hanging, at rest, or the system's own; None if the command has set it
    sign: str | None = None  # "positive" or "nonnegative"


class Source(NamedTuple):
    """Where the system came from, so that a link or a picture can tell it from another."""

    words: str = ""  # that name it on the command line, without the parameters in `changed`
    digest: str = ""  # of its file
    changed: frozenset[str] = frozenset()


class Menu:
    """The choices for one system, whose start off the axes is (q0, v0), and its maps' device."""

    def __init__(
        self,
        system: System,
        q0: list[float],
        v0: list[float],
        device: str = "auto",
        source: Source | None = None,
    ) -> None:
        check_choice("device", device, DEVICES)
        self.system, self.device, self.source = system, device, source or Source(system.name)
        label = provenance(system, Choice("kernel", "cpu"), 0.0)["_origin"].label
        found = []
        for name, rest, value in zip(system.coords, system.hanging.tolist(), q0, strict=True):
            kind, reach = ("angle", math.pi) if name in system.angles else ("coordinate", 1.0)
            found.append(Quantity(name, label(name), kind, value, rest - reach, rest + reach, rest))
        for name, value, reach in zip(system.rates, v0, _rate_reaches(system), strict=True):
            found.append(Quantity(name, label(name), "rate", value, -reach, reach, 0.0))
        for name, _, sign in system._declarations:
            if isinstance(value := system.params[name], float):
                span = _parameter_range(value, sign)
                usual = None if name in self.source.changed else value
                found.append(Quantity(name, name, "parameter", value, *span, usual, sign))
        self.quantities = {quantity.name: quantity for quantity in found}

        measures = ["flip_time", "flips"] * bool(system.angles) + ["lyapunov", "megno"]
        periodic = system._time_dependent and system.period is not None
        measures += ["sali"] * (not system._modes) + ["ftle"]
        measures += ["descriptor" if _is_reversible(system) else "arc_length"]
        measures += ["basin"] * (periodic or not system._time_dependent) + ["floquet"] * periodic
        self.measures = {name: _NAMES[name] for name in measures}
        self.measures |= {f"final_{x}": f"final {label(x)}" for x in system.coords + system.rates}

    def whole(self, name: str) -> Axis:
        return Axis(name, self.quantities[name].low, self.quantities[name].high)

    def second_axis(self, first: str | None) -> str:
        """Return the axis that goes best with `first`, or the best of all for None."""
        system = self.system
        places = system.angles or system.coords
        rates = [system.rates[system.coords.index(name)] for name in places]
        return next(name for name in (*places, *rates) if name != first)

    def as_json(self) -> Message:
        return {
            "name": self.system.name,
            "source": self.source.words,
            "digest": self.source.digest,
            "quantities": [quantity._asdict() for quantity in self.quantities.values()],
            "measures": list(self.measures.items()),
        }


def _is_reversible(system: System) -> bool:
    try:
        check_reversible(system)
    except InputError:
        return False
    return True


def _rate_reaches(system: System) -> list[float]:
    """Return a round rate for each coordinate, from the rate that lifts it by 1 from hanging."""
    unit = np.eye(len(system.coords))
    q = np.vstack([0 * unit, unit])
    energies = jax.jit(jax.vmap(system.energy))(system.hanging + q, 0 * q)
    rest, lifted = np.reshape(np.asarray(energies), (2, -1))
    masses = np.diag(jax.jit(lambda q: system.mass_matrix(q))(system.hanging))
    with np.errstate(all="ignore"):
        rates = np.sqrt(np.abs(2 * (lifted - rest) / masses))
    rates = np.where(np.isfinite(rates) & ~np.isclose(lifted, rest, rtol=1e-12, atol=0), rates, 1)
    return [float(f"{_RATE_REACH * rate:.1g}") for rate in rates]


def _parameter_range(value: float, sign: str | None) -> tuple[float, float]:
    if value == 0:
        return 0.0, 1.0
    far = float(f"{3 * value:.1g}")
    near = far / 100 if sign == "positive" else 0.0
    return min(near, far), max(near, far)
