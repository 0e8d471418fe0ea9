"""The result of `chaos_map`."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpend._arguments import flag, positive_integer
from jaxpend._errors import InputError, check_choice
from jaxpend.chaos import map_words
from jaxpend.chaos.basin_statistics import BOX, Basins, statistics
from jaxpend.chaos.map_layers import MapLayers
from jaxpend.io import files, pictures
from jaxpend.plot.axes import new_axes
from jaxpend.results.maps import OVERVIEW_SIDE, bands, overview
from jaxpend.results.summary import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12
_MAP_INCHES = 5.4  # about the width of the map within its figure


class ChaosMap(MapLayers):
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
    def ok(self) -> bool:
        """Whether every pixel that has a start was solved, and a map of basins has found one."""
        return not self.problems

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        return map_words.problems(self)

    @property
    def energy_error(self) -> float:
        """The worst change in energy that the work does not explain, in J."""
        return self.stats["energy_error"]

    def _table(self) -> Table:
        basins = self.basins() if "basin" in dict(self._kinds).values() else None
        return map_words.summary(self, basins)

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
