"""The results of `poincare` and `bifurcation`."""

import itertools
from typing import Any

import numpy as np

from jaxpend.results.result import Result
from jaxpend.results.summary import Table, failures_among

_MOST_LISTED = 12


class Orbits(Result):
    """What a section and a bifurcation diagram share. Each describes these fields."""

    t: np.ndarray
    q: np.ndarray
    v: np.ndarray
    orbit: np.ndarray
    q0: np.ndarray
    v0: np.ndarray
    status: np.ndarray
    horizon: float
    transient: float
    section: str
    axes: tuple[str, str]
    energy_error: float

    @property
    def ok(self) -> bool:
        """Whether every orbit was followed to the horizon."""
        return not self.status.any()

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        return failures_among(self.status)

    def _last_rows(self) -> dict[str, str]:
        shared = not np.ptp(np.c_[self.q0, self.v0], axis=0).any()
        return ({"start": self._origin.state_line(self.q0[0], self.v0[0])} if shared else {}) | {
            "engine": self._origin.engine_line(self.q.dtype),
            "failures": "\n".join(self.problems) or "none",
            "energy": f"balanced to {self.energy_error:.1e} J at worst",
        }


class Section(Orbits):
    """The crossings of a section, orbit after orbit.

    Attributes:
        t: Their times, (N,).
        q: The coordinates there, (N, n). Angles are not wrapped.
        v: The rates.
        orbit: The number of each one's start, (N,).
        q0: The starts, (orbits, n).
        v0: Their rates.
        status: How each orbit ended, as the value of a `jp.Status`.
        horizon: How long each start was followed, in s.
        transient: How much of that was left out.
        section: What was crossed, in words.
        axes: The two names that `plot` draws by default.
        energy_error: The worst change in energy that the work does not explain, in J.
    """

    def _table(self) -> Table:
        counts = np.bincount(self.orbit, minlength=len(self.status))
        points = f"{len(self.t):,} from {len(counts):,} orbit{'s' * (len(counts) > 1)}"
        points += f", and none from {np.sum(counts == 0):,} of them" * (0 in counts)
        rows = {"points": points} | self._last_rows()
        return Table(f"Section of {self._origin.name}, {self.section}", rows)

    def plot(self, ax: Any = None, x: str | None = None, y: str | None = None) -> Any:
        """Draw two coordinates or rates with a colour for each orbit, and return the axes.

        Args:
            ax: Matplotlib axes; new ones by default.
            x: The name to draw across; the first of `axes` by default.
            y: The name to draw upward; the second by default.
        """
        from jaxpend.plot.orbits import plot_section

        return plot_section(self, ax, x or self.axes[0], y or self.axes[1])


class Bifurcation(Orbits):
    """The crossings of a section for each value of a parameter, and their period.

    Attributes:
        parameter: Its name.
        values: Its values, (V,).
        period: For each, the number of crossings after which they repeat, up to 64. It is 0 if
            they do not: for chaos, quasi-periodic motion, or a transient that has not died out.
        status: How each trajectory ended, as the value of a `jp.Status`.
        t: The times of the crossings, value after value, (N,).
        q: The coordinates there, (N, n). Angles are not wrapped.
        v: The rates.
        orbit: The index into `values` of each, (N,).
        q0: The start of each value, (V, n).
        v0: Its rates.
        horizon: How long each start was followed, in s.
        transient: How much of that was left out.
        section: What was crossed, in words.
        axes: The two names that `plot` draws by default.
        energy_error: The worst change in energy that the work does not explain, in J.
    """

    parameter: str
    values: np.ndarray
    period: np.ndarray

    def _table(self) -> Table:
        stretches = []
        for period, group in itertools.groupby(range(len(self.values)), self.period.__getitem__):
            values = self.values[list(group)]
            ends = " to ".join(dict.fromkeys(f"{x:.6g}" for x in values[[0, -1]]))
            stretches.append(f"{period or 'none'} at {ends}")
        if (more := len(stretches) - _MOST_LISTED) > 0:
            stretches[_MOST_LISTED:] = [f"and {more:,} more stretches"]
        rows = {
            "period": "\n".join(stretches),
            "points": f"{len(self.t):,}, {self.section}",
        }
        title = (
            f"Bifurcations of {self._origin.name}: {len(self.values):,} values of {self.parameter}"
        )
        return Table(title, rows | self._last_rows())

    def plot(self, ax: Any = None, y: str | None = None) -> Any:
        """Draw a coordinate or a rate against the parameter, and return the axes.

        Args:
            ax: Matplotlib axes; new ones by default.
            y: The name to draw; the second of `axes` by default.
        """
        from jaxpend.plot.orbits import plot_bifurcation

        return plot_bifurcation(self, ax, y or self.axes[1])
