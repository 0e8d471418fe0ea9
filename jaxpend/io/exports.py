"""One-way exports: tables and pictures."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend.chaos.result import ChaosMap
from jaxpend.mechanics.system import RATE_SUFFIX
from jaxpend.simulation.result import Result
from jaxpend.simulation.run import Run

_DOTS_PER_INCH = 150
_MAP_INCHES = 5.4  # about the width of the map within its figure


def write_csv(result: Result, path: Path) -> None:
    """Write one row for each output time or pixel, with every digit."""
    origin = result._origin
    if isinstance(result, Run):
        rates = [name + RATE_SUFFIX for name in result.coords]
        header = ["t (s)", *map(origin.label, (*result.coords, *rates)), *origin.inputs]
        header = ["trajectory"] * (np.ndim(result.status) > 0) + header
        rows = _run_rows(result)
    else:
        assert isinstance(result, ChaosMap)
        names = (result.x_axis.name, result.y_axis.name)
        header = [*map(origin.label, names), f"{result.measure} (s)"]
        rows = _map_rows(result)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        # A spreadsheet would run a cell that starts like a formula.
        writer.writerow("'" + cell if cell.lstrip()[:1] in "=+-@" else cell for cell in header)
        writer.writerows(rows)


def _run_rows(run: Run) -> Iterator[Iterable[Any]]:
    times = np.broadcast_to(run.t, run.q.shape[:-1])
    for k, at in enumerate(np.ndindex(np.shape(run.status))):
        for row in np.column_stack([times[at], run.q[at], run.v[at], run.u[at]]):
            yield [k] * bool(at) + row.tolist()


def _map_rows(chaos: ChaosMap) -> Iterator[Iterable[Any]]:
    xs = chaos.x.tolist()
    for y, values in zip(chaos.y.tolist(), chaos.values, strict=True):
        yield from ((x, y, value) for x, value in zip(xs, values.tolist(), strict=True))


def write_picture(result: Result, path: Path) -> None:
    """Save the result's plot, without opening a window or touching pyplot's state."""
    from matplotlib.figure import Figure

    from jaxpend.plot import chaos_map, run

    size, dpi = run.FIGURE_SIZE, _DOTS_PER_INCH
    if isinstance(result, ChaosMap):
        side = min(max(result.values.shape), chaos_map.MOST_DRAWN)
        size, dpi = chaos_map.FIGURE_SIZE, max(dpi, round(side / _MAP_INCHES))
    figure = Figure(figsize=size, layout="constrained")
    result.plot(figure.add_subplot())
    figure.savefig(path, dpi=dpi)
