"""What every result offers."""

import abc
import os
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np

from jaxpend.engines.choice import Choice
from jaxpend.mechanics.system import RATE_SUFFIX, System
from jaxpend.ode.methods import EXPLICIT
from jaxpend.results.summary import Summarised

if TYPE_CHECKING:
    import xarray

    from jaxpend.io.films import Animation

_MOST_NAMED, _ON_A_LINE = 11, 4


class Origin(NamedTuple):
    """What a result came from, in words and numbers that outlive the system's code."""

    name: str
    coords: tuple[str, ...]
    angles: tuple[str, ...]
    inputs: tuple[str, ...]
    engine: str
    device: str
    engine_note: str  # why `auto` did not take the kernel
    tol: float
    method: str = "auto"

    @property
    def rates(self) -> tuple[str, ...]:
        return tuple(name + RATE_SUFFIX for name in self.coords)

    def engine_line(self, dtype: Any) -> str:
        note = f" ({self.engine_note})" if self.engine_note else ""
        how = [f"tol {self.tol:g}"] * ("dt" not in self.method)
        if self.method != "auto":
            how, note = [self.method, *how], note * (self.method in EXPLICIT)
        return f"{self.engine} on the {self.device.upper()}, {dtype}, {', '.join(how)}{note}"

    def state_line(self, q: Any, v: Any) -> str:
        """Name the values of one state."""
        moves = bool(np.any(v))
        names, values = self.coords + self.rates * moves, [*np.ravel(q), *np.ravel(v)]
        words = [f"{name} = {x + 0.0:.6g}" for name, x in zip(names, values, strict=False)]
        words[_MOST_NAMED:] = ["…"] * (len(words) > _MOST_NAMED)
        words += ["at rest"] * (not moves)
        return ",\n".join(
            ", ".join(words[k : k + _ON_A_LINE]) for k in range(0, len(words), _ON_A_LINE)
        )

    def unit(self, name: str) -> str:
        """Return the unit of a coordinate or rate that is angular, and otherwise nothing."""
        if name in self.angles:
            return "rad"
        return "rad/s" if name.removesuffix(RATE_SUFFIX) in self.angles else ""

    def label(self, name: str) -> str:
        return f"{name} ({unit})" if (unit := self.unit(name)) else name


def provenance(system: System, choice: Choice, tol: float, method: Any = "auto") -> dict[str, Any]:
    """Return the fields that every result has."""
    names = (system.name, system.coords, system.angles, system.inputs)
    origin = Origin(*names, *choice, tol, str(method))
    return {"system": system, "params": system.params, "_origin": origin}


class Result(Summarised, eqx.Module):
    """Prints as its summary, and can be plotted, converted and saved.

    Each result has `ok`, and `problems` that say why it is false.

    Attributes:
        system: The system. None if it was written in Python and not handed back to `jp.load`.
        params: Its parameters.
    """

    system: System | None
    params: dict[str, Any]
    _origin: Origin = eqx.field(static=True)

    @property
    def coords(self) -> tuple[str, ...]:
        """The names of the coordinates."""
        return self._origin.coords

    @property
    def engine(self) -> str:
        """The engine that ran: "kernel" or "diffrax"."""
        return self._origin.engine

    @property
    def device(self) -> str:
        """Where it ran: "cpu" or "gpu"."""
        return self._origin.device

    @property
    def tol(self) -> float:
        """The tolerance of a step."""
        return self._origin.tol

    @abc.abstractmethod
    def plot(self, ax: Any = None) -> Any:
        """Draw on the Matplotlib axes `ax`, or on new ones, and return them."""

    def to_xarray(self) -> "xarray.Dataset":
        """Return the result as a labelled dataset, as `save` stores it."""
        from jaxpend.io.datasets import to_dataset

        return to_dataset(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store as .nc or .zarr, which `jp.load` reads, or export as .csv, .png, .pdf or .svg.

        A run or a plan of a system that can be drawn is also animated, as .gif or .mp4. As
        .toml, a system from a model file is written with the result's parameters.
        """
        from jaxpend.io.files import save

        save(self, path)


class Motion(Result):
    """A result that holds coordinates and rates against time."""

    def animate(self) -> "Animation":
        """Return the motion as a film, which plays in a notebook and has `save(path)`.

        It runs in real time, or is sped up to last 30 s. Of a batch it shows the first trajectory.
        The system needs `points`.
        """
        from jaxpend.io.files import animate

        return animate(self)
