"""The result of `chaos_map`."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import equinox as eqx
import numpy as np

from jaxpend._arguments import check_fits_in_memory, flag, positive_integer
from jaxpend._errors import InputError, check_choice
from jaxpend.chaos.basin_statistics import BOX, Basins, statistics
from jaxpend.chaos.basins import UNSETTLED
from jaxpend.chaos.catalogue import Catalogue
from jaxpend.chaos.map_words import described, trust
from jaxpend.chaos.plane import Axis
from jaxpend.chaos.tally import FAILURES
from jaxpend.io import files, pictures
from jaxpend.plot.axes import new_axes
from jaxpend.results.declaration import Columns, Labelled, Stored
from jaxpend.results.maps import OVERVIEW_SIDE, attractors_in, bands, overview
from jaxpend.results.result import Result
from jaxpend.results.summary import Table, blaming_precision, failures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

_MOST_PANELS = 12
_MAP_INCHES = 5.4  # about the width of the map within its figure
# The names that a file has other uses for.
_TAKEN = (
    "[qvz]0|coord|state|attractors|catalogue|entry|column|point|state_and_number|headroom|coarse_[xy]|x|y|tiles?|figure|"
    r"excluded|param\d.*|measure\d+|.*_changed"
)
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
        z0: Likewise for the first-order states; None without any, or if `start` gives them.
        attractors: The states that a basin's number stands for, each row ending in that number.
        input: What `u` was, in words; empty without one.
        headroom: On a coarse grid, a start's energy less the least that a flip needs; or None.
        x_axis: The name and the range of x.
        y_axis: Those of y.
        horizon: How long each start was followed, in s; negative if backward in time.
        transient: How much of that was left out.
        stats: Over all pixels: `steps` and `rejected_steps`; the pixels `skipped` for too little
            energy, or `excluded`; those that failed, by the name of their `jp.Status`; those
            `verified`, and by measure those `changed`; the worst `energy_error` and the
            `largest_energy` of a start, in J. With basins, the `close_pairs` that `basins` reads.

    Examples:
        >>> chaos = jp.chaos_map(jp.systems.double_pendulum(), shape=(6, 8))
        >>> chaos.measure, chaos.values.shape
        ('flip_time', (6, 8))
    """

    _KIND = "chaos_map"
    _FIGURE_SIZE = (7.2, 6.4)

    measures: dict[str, Any]
    changes: dict[str, Any] | None
    excluded: Any
    x: Annotated[np.ndarray, Stored("x")]
    y: Annotated[np.ndarray, Stored("y")]
    q0: Annotated[np.ndarray, Stored("coord")]
    v0: Annotated[np.ndarray, Stored("coord")]
    stats: dict[str, Any]
    x_axis: Axis = eqx.field(static=True)
    y_axis: Axis = eqx.field(static=True)
    horizon: float = eqx.field(static=True)
    transient: float = eqx.field(static=True)
    _kinds: tuple[tuple[str, str], ...] = eqx.field(static=True)  # of each measure, in order
    attractors: Annotated[np.ndarray | None, Stored("point state_and_number")] = None
    headroom: Annotated[np.ndarray | None, Stored("coarse_y coarse_x")] = None
    z0: Annotated[np.ndarray | None, Stored("state")] = None
    input: str = eqx.field(static=True, default="")
    _catalogue: Catalogue | None = None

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
    def attractor_kinds(self) -> tuple[str, ...] | None:
        """What each attractor is, in words, such as "period 2" or "chaotic"; None unless found."""
        return self._catalogue and self._catalogue.kinds

    def basins(self, box: int = BOX) -> Basins:
        """Measure the basins: their shares, their entropy and the uncertainty exponent.

        Args:
            box: The side of the boxes over which the entropy is taken, in pixels.

        Returns:
            Those figures, which print, plot and save. A map of over 2,048 pixels a side is thinned.

        Raises:
            jp.Error: If the map has no measure "basin".
        """
        if not (names := [name for name, kind in self._kinds if kind == "basin"]):
            raise InputError("This map has no basins. Compute it with measure='basin'.")
        values, box = overview(self[names[0]]), positive_integer("box", box)
        thinning = math.ceil(max(self.values.shape) / OVERVIEW_SIDE)
        closer = [(x / thinning, *counts) for x, *counts in self.stats.get("close_pairs", ())]
        fields = statistics(values, self.attractor_kinds or (), box, closer)  # pyright: ignore[reportArgumentType]
        return Basins(system=self.system, params=self.params, _origin=self._origin, **fields)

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
        if self._kinds[0][1] == "multiplier" and not found:
            excluded = False if self.excluded is None else overview(self.excluded)
            if share := np.mean(np.isnan(overview(self.values)) & np.logical_not(excluded)):
                found += (
                    f"{share:.1%} of the starts do not come back after one period, and so have no "
                    "multiplier. Start at an equilibrium, or on a periodic orbit",
                )
        for name in (name for name, kind in self._kinds if kind == "basin"):
            basins = overview(self.measures[name])
            if (basins == UNSETTLED).any() and not (basins > UNSETTLED).any():
                found += ("no motion reached an attractor. Lengthen the horizon, or give others",)
                break
        return blaming_precision(found, self.values.dtype)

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
        if self.z0 is not None:
            starts = zip(self._origin.states, self.z0, strict=True)
            varied = (self.x_axis.name, self.y_axis.name)
            if fixed := [f"{name} = {z:.6g}" for name, z in starts if name not in varied]:
                lines["start"] = ", ".join(fixed)
        basins = self.basins() if "basin" in dict(self._kinds).values() else None
        lines |= {"input": self.input} if self.input else {}
        lines["values"] = "\n".join(
            f"{name}: {line}"
            for name, kind in self._kinds
            for line in (basins and kind == "basin" and basins._share_lines())
            or [described(overview(self[name]), kind, self.tol)]
        )
        for key, text in (("skipped", "too little energy to flip"), ("excluded", "no start")):
            if stats[key]:
                lines["values"] += f"\n{stats[key] / (rows * columns):.1%} of pixels have {text}"
        if basins:
            keys = [f"{k}: {x.words}" for k, x in enumerate(attractors_in(self)) if x.state]
            lines |= {"attractors": "\n".join(keys[:_MOST_PANELS])} if keys else {}
            lines |= basins._mixing_rows()
        lines |= {
            "trust": trust(stats, sampled=self.changes is None),
            "engine": self._origin.engine_line(self.values.dtype),
            "steps": f"{stats['steps']:,}, of which {stats['rejected_steps']:,} rejected",
            "failures": "\n".join(self.problems) or "none",
            "energy": f"balanced to {stats['energy_error']:.1e} J at worst, "
            f"on energies up to {stats['largest_energy']:.4g} J",
        }
        time = "one period" if self._kinds[0][1] == "multiplier" else f"{self.horizon:g} s"
        title = f"Map of {self._origin.name}: {columns} × {rows} pixels over {time}"
        return Table(title, lines)

    def plot(
        self, ax: "Axes | None" = None, measure: str | None = None, grey: bool = True
    ) -> "Axes":
        """Draw a measure as an image, with its colour bar.

        Args:
            ax: Matplotlib axes; new ones by default.
            measure: Its name; the first by default.
            grey: Grey out the pixels that `verify=True` found to change.

        Returns:
            The axes.

        Raises:
            jp.Error: If the map has no such measure.
        """
        from jaxpend.plot.chaos_map import plot_map

        check_choice("measure", name := measure or self.measure, self.measures)
        return plot_map(self, ax or new_axes(self._FIGURE_SIZE), name, flag("grey", grey))

    def save(
        self,
        path: str | os.PathLike[str],
        measure: str | None = None,
        grey: bool = True,
        bare: bool = False,
    ) -> None:
        """Write the map to a file: .nc or .zarr for `jp.load`, or .csv, .png, .pdf or .svg.

        Args:
            path: Where to write. Its suffix picks the format.
            measure: The one measure to draw; by default a picture has a panel for each.
            grey: As for `plot`.
            bare: Write a .png of one measure, with one pixel for each start and nothing else.

        Raises:
            jp.Error: If the suffix or the measure is unknown, or the file cannot be written.
        """
        files.save(self, path, lambda new: self._write_picture(new, measure, grey, bare))

    def _write_picture(
        self, path: Path, measure: str | None = None, grey: bool = True, bare: bool = False
    ) -> None:
        if flag("bare", bare) and path.suffix.lower() == ".png":
            return self._write_bare(path, measure or self.measure, flag("grey", grey))
        names = [measure] if measure else self._names[:_MOST_PANELS]
        panels = [functools.partial(self.plot, measure=name, grey=grey) for name in names]
        side = min(max(self.values.shape), OVERVIEW_SIDE / pictures.grid_columns(len(names)))
        pictures.write(path, panels, self._FIGURE_SIZE, round(side / _MAP_INCHES))

    def _write_bare(self, path: Path, name: str, grey: bool) -> None:
        from jaxpend.plot.colours import colours_of

        colours, arrays = colours_of(self, name), (self[name], *self._masks(name, grey))

        def rows() -> Iterator[np.ndarray]:
            for band in bands(self.values)[::-1]:
                parts: Any = [None if x is None else x[band] for x in arrays]
                yield from colours.indices(*parts)[::-1]

        pictures.write_indexed(path, self.values.shape, colours.palette, rows())

    def _columns(self) -> Iterator[Columns]:
        changes = self.changes or {}
        names = [*map(self._origin.label, (self.x_axis.name, self.y_axis.name))]
        names += [*map(self._label, self._names), *(f"{name} changed" for name in changes)]
        arrays = [*(self[name] for name in self._names), *changes.values()]
        for band in bands(self.values):
            for y, *row in zip(self.y[band], *(x[band] for x in arrays), strict=True):
                yield [*zip(names, np.vstack([self.x, 0 * self.x + y, *row]), strict=True)]

    def _keys(self) -> list[str]:
        """Return the variable of each measure, and then of each mask that the map has.

        A measure keeps its name where that is plain and free.
        """
        plain = [
            name if re.fullmatch(rf"(?!({_TAKEN})$)[a-z][a-z0-9_]{{0,60}}", name) else f"measure{k}"
            for k, name in enumerate(self._names)
        ]
        changes = [f"{key}_changed" for key in plain if self.changes is not None]
        return plain + ["excluded"] * (self.excluded is not None) + changes

    def _arrays(self, **instead: np.ndarray) -> dict[str, Labelled]:
        arrays = super()._arrays(**instead)
        for key, name in (("x", self.x_axis.name), ("y", self.y_axis.name)):
            attrs = {"long_name": name, "units": self._origin.unit(name)}
            arrays[key] = arrays[key]._replace(attrs=attrs)
        if self._catalogue:
            arrays["catalogue"] = Labelled(("entry", "column"), self._catalogue.table)
        if not self.measures:  # its tiles are still to come
            return arrays
        masks = [self.excluded, *map((self.changes or {}).get, self._names)]
        layers = [*map(self.__getitem__, self._names), *(x for x in masks if x is not None)]
        lazy = sum(x.nbytes for x in layers if not isinstance(x, np.ndarray))
        check_fits_in_memory("Reading the whole map", lazy, "Open its store with xarray instead.")
        for key, x in zip(self._keys(), layers, strict=True):
            values = x[:].view(np.int8) if x.dtype == bool else x[:]
            arrays[key] = Labelled(("y", "x"), values, {"units": "s"} if key == "flip_time" else {})
        return arrays

    def _header(self) -> dict[str, Any]:
        names = ("x_axis", "y_axis", "horizon", "transient", "stats", "input")
        return {name: getattr(self, name) for name in names} | {
            "catalogue": self._catalogue and self._catalogue.header(),
            "excludes": self.excluded is not None,
            "marks_changes": self.changes is not None,
            "measures": [(*x, key) for x, key in zip(self._kinds, self._keys(), strict=False)],
        }

    @classmethod
    def _restored(cls, dataset: "Dataset", header: dict[str, Any]) -> dict[str, Any]:
        """Restore the map, or for a store of tiles its outline."""
        whole = "tiles" not in header
        keys = {name: key for name, _, key in header["measures"] if whole}
        changes = excluded = catalogue = None
        if header.get("catalogue"):
            catalogue = Catalogue.restored(dataset["catalogue"].values, header["catalogue"])
        if header["marks_changes"]:
            changes = {name: dataset[f"{key}_changed"].values > 0 for name, key in keys.items()}
        if header["excludes"]:
            excluded = dataset["excluded"].values > 0 if whole else True
        return super()._restored(dataset.drop_vars(list(keys.values())), header) | {
            **{name: header[name] for name in ("horizon", "transient", "stats")},
            **{name: Axis(*header[name]) for name in ("x_axis", "y_axis")},
            "measures": {name: dataset[key].values for name, key in keys.items()},
            "input": header.get("input", ""),
            "_catalogue": catalogue,
            "changes": changes,
            "excluded": excluded,
            "_kinds": tuple((name, kind) for name, kind, _ in header["measures"]),
        }
