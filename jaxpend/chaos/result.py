"""The result of `chaos_map`."""

import math
import os
from typing import Any

import equinox as eqx
import numpy as np

from jaxpend._errors import check_choice
from jaxpend.chaos.basins import UNSETTLED
from jaxpend.chaos.plane import Axis
from jaxpend.chaos.tally import FAILURES
from jaxpend.results.result import Result
from jaxpend.results.summary import Table, failures

OVERVIEW_SIDE = 2048  # a larger map is thinned for its summary and its plot, to bound the memory
CHAOTIC_MEGNO, ALIGNED = 4.0, {"float64": 1e-8, "float32": 1e-5}
_UNITS = {"time": "s", "rate": "1/s", "angle": "rad"}


class ChaosMap(Result):
    """Measures of the motion over a plane of starts or parameters. `chaos[name]` gives one.

    Each array is (rows, columns), and its `[j, i]` belongs to `(x[i], y[j])`. It is NaN where there
    is no start or the solve failed. Those of a large stored map are Zarr arrays, read by slicing.

    Attributes:
        measures: The arrays by name. A time is inf where it does not come within the horizon.
        changes: By name, where a tighter solve differs; None without `verify=True`.
        excluded: Where there is no start; None if every pixel must have one.
        x: The centres of the columns.
        y: The centres of the rows.
        q0: The start, in the coordinates that are no axis.
        v0: Likewise for the rates.
        attractors: The states that a basin's number stands for, each row ending in that number.
        headroom: On a coarse grid, a start's energy less the least that a flip needs; or None.
        x_axis: The name and the range of x.
        y_axis: Those of y.
        horizon: How long each start was followed, in s.
        transient: How much of that was left out.
        stats: Over all pixels: `steps` and `rejected_steps`; the pixels `skipped` for too little
            energy, or `excluded`; those that failed, by the name of their `jp.Status`; those
            `verified`, and by measure those `changed`; the worst `energy_error` and the
            `largest_energy` of a start, in J.
    """

    measures: dict[str, Any]
    changes: dict[str, Any] | None
    excluded: Any
    x: np.ndarray
    y: np.ndarray
    q0: np.ndarray
    v0: np.ndarray
    attractors: np.ndarray | None
    headroom: np.ndarray | None
    stats: dict[str, Any]
    x_axis: Axis = eqx.field(static=True)
    y_axis: Axis = eqx.field(static=True)
    horizon: float = eqx.field(static=True)
    transient: float = eqx.field(static=True)
    _kinds: tuple[tuple[str, str], ...] = eqx.field(static=True)  # of each measure, in order

    @property
    def measure(self) -> str:
        """The name of the first measure."""
        return self._kinds[0][0]

    @property
    def values(self) -> Any:
        """The first measure."""
        return self.measures[self.measure]

    @property
    def changed(self) -> Any:
        """The first measure's `changes`."""
        return self.changes and self.changes[self.measure]

    @property
    def _names(self) -> list[str]:
        return [name for name, _ in self._kinds]

    def _masks(self, name: str, grey: bool) -> tuple[Any, Any]:
        return self.excluded, self.changes[name] if grey and self.changes else None

    def __getitem__(self, name: str) -> Any:
        check_choice("measure", name, self.measures)
        return self.measures[name]

    @property
    def ok(self) -> bool:
        """Whether every pixel that has a start was solved, and a map of basins has found one."""
        return not self.problems

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        found = failures({way: int(self.stats.get(way.name.lower(), 0)) for way in FAILURES})
        for name in (name for name, kind in self._kinds if kind == "basin"):
            basins = overview(self.measures[name])
            if (basins == UNSETTLED).any() and not (basins > UNSETTLED).any():
                return (
                    *found,
                    "no motion reached an attractor. Lengthen the horizon, or give others",
                )
        return found

    @property
    def energy_error(self) -> float:
        """The worst change in energy that the work does not explain, in J."""
        return self.stats["energy_error"]

    def _label(self, name: str) -> str:
        unit = _UNITS.get(dict(self._kinds)[name])
        return f"{name} ({unit})" if unit else self._origin.label(name)

    def _table(self) -> Table:
        stats, (rows, columns) = self.stats, self.values.shape
        axes = (f"{a.name} from {a.low:.4g} to {a.high:.4g}" for a in (self.x_axis, self.y_axis))
        lines = {"axes": ", ".join(axes)}
        lines["values"] = "\n".join(
            f"{name}: {self._describe(name, kind)}" for name, kind in self._kinds
        )
        for key, text in (("skipped", "too little energy to flip"), ("excluded", "no start")):
            if stats[key]:
                lines["values"] += f"\n{stats[key] / (rows * columns):.1%} of pixels have {text}"
        lines |= {
            "trust": self._trust(),
            "engine": self._origin.engine_line(self.values.dtype),
            "steps": f"{stats['steps']:,}, of which {stats['rejected_steps']:,} rejected",
            "failures": "\n".join(self.problems) or "none",
            "energy": f"balanced to {stats['energy_error']:.1e} J at worst, "
            f"on energies up to {stats['largest_energy']:.4g} J",
        }
        title = f"Map of {self._origin.name}: {columns} × {rows} pixels over {self.horizon:g} s"
        return Table(title, lines)

    def _describe(self, name: str, kind: str) -> str:
        values = overview(self.measures[name])
        values = values[~np.isnan(values)]
        if not values.size:
            return "none"
        if kind == "time":
            share = np.isfinite(values).mean()
            return (
                f"{share:.1%} within the horizon"
                + f", the first at {values.min():.3g} s" * bool(share)
            )
        if kind == "basin":
            numbers, counts = np.unique(values, return_counts=True)
            return ", ".join(
                f"{count / values.size:.1%} " + ("unsettled" if k == UNSETTLED else f"to {k:g}")
                for k, count in zip(numbers, counts, strict=True)
            )
        aligned = ALIGNED[values.dtype.name]
        chaotic = {"megno": values > CHAOTIC_MEGNO, "alignment": values < aligned}.get(kind)
        text = f"{values.min():.4g} to {values.max():.4g}, median {np.median(values):.4g}"
        limit = f"above {CHAOTIC_MEGNO:g}" if kind == "megno" else f"below {aligned:g}"
        return text if chaotic is None else f"{text}; {chaotic.mean():.1%} {limit}"

    def _trust(self) -> str:
        if not (count := self.stats["verified"]):
            return "not verified"
        lines = []
        for name, changed in self.stats["changed"].items():
            share = (changed + 1) / (count + 2)
            doubt = f" ± {math.sqrt(share * (1 - share) / count):.1%}" * (self.changes is None)
            lines.append(f"{name}: {changed / count:.1%}{doubt} of pixels change")
        which = f"a sample of {count:,}" if self.changes is None else "all"
        return "\n".join([*lines, f"when {which} are solved more tightly"])

    def plot(self, ax: Any = None, measure: str | None = None, grey: bool = True) -> Any:
        """Draw a measure, the first by default, on `ax` or on new axes, and return the axes.

        Args:
            ax: Matplotlib axes.
            measure: The name of the measure.
            grey: Grey out the pixels that `verify=True` found to change.
        """
        from jaxpend.plot.chaos_map import plot_map

        return plot_map(self, ax, measure, grey)

    def save(
        self,
        path: str | os.PathLike[str],
        measure: str | None = None,
        grey: bool = True,
        bare: bool = False,
    ) -> None:
        """Store as .nc or .zarr, or export as .csv, .png, .pdf or .svg.

        Args:
            path: Where to write. Its suffix picks the format.
            measure: The one measure to draw; by default a picture has a panel for each.
            grey: As for `plot`.
            bare: Write a .png of one measure, with one pixel for each start and nothing else.
        """
        from jaxpend.io.files import save

        save(self, path, measure=measure, grey=grey, bare=bare)


def overview(array: Any) -> np.ndarray:
    down, across = (math.ceil(side / OVERVIEW_SIDE) for side in array.shape)
    return np.asarray(array[down // 2 :: down, across // 2 :: across])
