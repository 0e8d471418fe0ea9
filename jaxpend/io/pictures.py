"""Results as picture files."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpend._arguments import flag
from jaxpend.analysis.modes import Modes
from jaxpend.chaos.result import OVERVIEW_SIDE, ChaosMap
from jaxpend.control.plan import Plan
from jaxpend.fitting.result import Fit
from jaxpend.results.result import Result
from jaxpend.simulation.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 150
_MAP_INCHES = 5.4  # about the width of the map within its figure
_BAND_PIXELS, _MOST_PANELS = 2**22, 12


def write(result: Result, path: Path, **options: Any) -> None:
    """Save the result's plot, without opening a window or touching pyplot's state."""
    from matplotlib.figure import Figure

    from jaxpend.plot import fit, modes, orbits, plan, run

    if isinstance(result, ChaosMap):
        return _write_map(result, path, **options)
    module = {Fit: fit, Plan: plan, Modes: modes, Run: run}.get(type(result), orbits)
    figure = Figure(figsize=module.FIGURE_SIZE, layout="constrained")
    result.plot(figure.add_subplot())
    _write_figure(figure, path, _DOTS_PER_INCH)


def _write_figure(figure: "Figure", path: Path, dpi: int) -> None:
    # Matplotlib's PDF writer hides a full disk behind an error of its own.
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=dpi)
    path.write_bytes(picture.getbuffer())


def _write_map(chaos: ChaosMap, path: Path, measure: str | None, grey: bool, bare: bool) -> None:
    from matplotlib.figure import Figure

    from jaxpend.plot.chaos_map import FIGURE_SIZE

    grey, bare = flag("grey", grey), flag("bare", bare)
    if bare and path.suffix.lower() == ".png":
        return _write_bare(chaos, path, measure or chaos.measure, grey)
    names = [measure] if measure else chaos._names[:_MOST_PANELS]
    columns = math.ceil(math.sqrt(len(names)))
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(columns * FIGURE_SIZE[0], rows * FIGURE_SIZE[1]), layout="constrained")
    for k, name in enumerate(names, 1):
        chaos.plot(figure.add_subplot(rows, columns, k), name, grey)
    side = min(max(chaos.values.shape), OVERVIEW_SIDE / columns)
    _write_figure(figure, path, max(_DOTS_PER_INCH, round(side / _MAP_INCHES)))


def _write_bare(chaos: ChaosMap, path: Path, name: str, grey: bool) -> None:
    """Write a band of rows at a time, so that a map of any size fits."""
    import png

    from jaxpend.plot.colours import colours_of

    colours, (height, width) = colours_of(chaos, name), chaos.values.shape
    arrays = (chaos[name], *chaos._masks(name, grey))

    def rows() -> Iterator[np.ndarray]:
        for band in bands(chaos.values)[::-1]:
            parts: Any = [None if x is None else x[band] for x in arrays]
            yield from colours.indices(*parts)[::-1]

    with open(path, "wb") as file:
        writer = png.Writer(
            width, height, palette=list(map(tuple, colours.palette[:, :3].tolist()))
        )
        writer.write_packed(file, rows())


def bands(array: Any) -> list[slice]:
    """Return runs of rows that are small enough to hold."""
    height = 2 ** int(math.log2(max(1, _BAND_PIXELS // array.shape[1])))
    return [slice(top, top + height) for top in range(0, array.shape[0], height)]
