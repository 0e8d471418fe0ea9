"""The result of `chaos_map`."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxpend.chaos.plane import Axis
from jaxpend.chaos.tally import FAILURES
from jaxpend.simulation.result import Result, failures_line, table


class ChaosMap(Result):
    """A measure of the motion over a plane of starts or parameters.

    Attributes:
        values: (rows, columns). `values[j, i]` belongs to `(x[i], y[j])`. A flip time is in s:
            inf if there is no flip within the horizon, and NaN where the solve failed.
        x: The centres of the columns.
        y: The centres of the rows.
        q0: The start, in the coordinates that are no axis.
        v0: Likewise for the rates.
        x_axis: The name and the range of x.
        y_axis: Those of y.
        measure: What the values are.
        horizon: How long each start was followed, in s.
        stats: Over all pixels: `steps` and `rejected_steps`; the pixels `skipped` for too little
            energy; those that failed as `bad_start`, `diverged`, `stalled` or `max_steps`; the
            worst `energy_error` and the `largest_energy` of a start, in J.
    """

    values: np.ndarray
    x: np.ndarray
    y: np.ndarray
    q0: np.ndarray
    v0: np.ndarray
    stats: dict[str, float]
    x_axis: Axis = eqx.field(static=True)
    y_axis: Axis = eqx.field(static=True)
    measure: str = eqx.field(static=True)
    horizon: float = eqx.field(static=True)

    __repr__ = Result.__repr__

    @property
    def ok(self) -> bool:
        """Whether every pixel was solved."""
        return not any(self.stats[way.name.lower()] for way in FAILURES)

    def summary(self) -> str:
        stats, (rows, columns) = self.stats, self.values.shape
        flipped = np.count_nonzero(np.isfinite(self.values))
        flips = f"{flipped / self.values.size:.1%} of pixels within {self.horizon:g} s"
        if flipped:
            flips += f", the first at {np.fmin.reduce(self.values, axis=None):.3g} s"
        if stats["skipped"]:
            flips += f"; {stats['skipped'] / self.values.size:.1%} have too little energy to flip"
        axes = (f"{a.name} from {a.low:.4g} to {a.high:.4g}" for a in (self.x_axis, self.y_axis))
        lines = {
            "axes": ", ".join(axes),
            "flips": flips,
            "engine": self._origin.engine_line(self.values.dtype),
            "steps": f"{stats['steps']:,}, of which {stats['rejected_steps']:,} rejected",
            "failures": failures_line({way: int(stats[way.name.lower()]) for way in FAILURES}),
            "energy": f"balanced to {stats['energy_error']:.1e} J at worst, "
            f"on energies up to {stats['largest_energy']:.4g} J",
        }
        return table(f"Flip times of {self._origin.name}: {columns} × {rows} pixels", lines)

    def plot(self, ax: Any = None) -> Any:
        """Draw the map on `ax`, or on new axes, and return the axes."""
        from jaxpend.plot.chaos_map import plot_map

        return plot_map(self, ax)
