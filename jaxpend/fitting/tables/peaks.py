"""The heights and the times of a decaying swing's peaks."""

import copy
from typing import Any

import numpy as np

from jaxpend._errors import InputError
from jaxpend.fitting import linearity
from jaxpend.fitting.data import Data, columns_of
from jaxpend.fitting.sensors import Channel
from jaxpend.fitting.tables.table import TurningTable, trend
from jaxpend.fitting.tables.turning import TurningPoints
from jaxpend.mechanics.system import System

_LEAST_PEAKS = 4
_MOST_SWINGS = 100_000
_FALLING = -0.7  # the correlation of a decay's logarithm with the time, at most
_MOST_RISE = 0.15  # of the highest, by which noise may lift a peak above an earlier one
_MOST_MISSED = (0.1, 0.1)  # of a period, and of the highest peak
_PHASES = np.sin(np.pi * (np.arange(8) + 0.5) / 8)
_ONE_SIDE = (
    "They have one sign, and so count as a period apart. If they are the sizes on both\n"
    "sides, give every second one a minus sign."
)


def look_like_peaks(t: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether values only ever decay, on one side of zero or on both in turn."""
    t, y = (x[np.isfinite(t) & np.isfinite(y)] for x in (t, y))
    if len(y) < _LEAST_PEAKS or not np.ptp(y):
        return False
    heights = np.abs(y)
    if alternate(y):
        heights = (heights[1:] + heights[:-1]) / 2
    elif (
        y.min() * y.max() < 0
        or np.corrcoef(t, np.log(heights + 1e-3 * heights.max()))[0, 1] > _FALLING
    ):
        return False
    return bool(np.max(heights - np.minimum.accumulate(heights)) < _MOST_RISE * heights.max())


def alternate(y: np.ndarray) -> bool:
    """Tell whether the signs alternate, but for a few peaks that are missing."""
    y = y[np.isfinite(y)]
    return bool(np.mean(y[1:] * y[:-1] < 0) > 0.85)


def as_peaks(data: Data, system: System) -> Data | None:
    """Return the run with its one coordinate, or its x, taken as peaks, if it looks like that."""
    if data.peaks is not None:
        return data
    others = (data.v, data.z, data.u, data.markers, data.acceleration, data.y)
    if len(system.coords) != 1 or any(x is not None for x in others):
        return None
    if data.x is not None and look_like_peaks(data.t, data.x[:, 0]):
        raise InputError(
            f"{data.source} seems to hold the peaks of x, which do not show the size of the swing. "
            "Convert them to angles, as asin(x / length)."
        )
    if data.q is None:
        return None
    q = columns_of(data, "q", system.coords)
    if not look_like_peaks(data.t, q[:, 0] - system.hanging):
        return None
    taken = copy.copy(data)
    taken.q, taken.peaks = None, q
    return taken


class Peaks(TurningTable):
    """Each run is one swing, which starts from its first peak at a fitted time and height."""

    shows_friction = True

    def __init__(self, system: System, runs: list[Data]) -> None:
        self._system, self.source, self.own, self.notes = system, runs[0].source, {}, []
        self._counts, tables, periods = [], [], []
        for k, data in enumerate(runs):
            seen = np.isfinite(data.peaks[:, 0])
            t, heights = data.t[seen], data.peaks[seen, 0] - system.hanging
            if len(t) < _LEAST_PEAKS:
                raise InputError(f"{data.source} has {len(t)} peaks. Give {_LEAST_PEAKS} or more.")
            both_sides = bool(heights.min() < 0 < heights.max())
            self._counts.append(_half_periods(data.source, t, heights))
            self.own |= {f"time {k}": 0.0, f"height {k}": heights[0]}
            self.shows_offset |= both_sides
            tables.append(np.c_[t, heights])
            periods.append(2 * np.ptp(t) / self._counts[-1][-1])
            self.notes += [*data.notes, f"The samples of {data.source} are taken as peaks."]
            self.notes += [_ONE_SIDE] * (not both_sides)
        self._run = np.repeat(np.arange(len(runs)), [*map(len, tables)])
        self._t = np.concatenate(tables)[:, 0]
        self.measured = np.concatenate([x - [x[0, 0], 0] for x in tables])
        self.sizes = np.array([np.mean(periods), np.abs(self.measured[:, 1]).max()])
        coord = system.coords[0]
        self.channels = (Channel("time", "s"), Channel(coord, "rad" * bool(system.angles)))

    def predict(
        self, turns: TurningPoints, w: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        size, dw = len(w) - len(self.own) - 2, np.eye(len(w))[free]
        values, slopes = [], []
        for k, counts in enumerate(self._counts):
            time, height = size + 2 * k, size + 2 * k + 1
            found = turns(w[:size], dw[:, :size], w[height], counts[-1])
            values.append(found.values[counts] + w[[time, -1]])
            slope = found.by_numbers + dw[:, height, None, None] * found.by_height
            slopes.append(slope[:, counts] + dw[:, None, [time, -1]])
        return np.concatenate(values), np.concatenate(slopes, axis=1)

    def problems(self, residuals: np.ndarray) -> list[str]:
        for k in range(len(self._counts)):
            t, late = self.measured[self._run == k, 0], residuals[self._run == k, 0]
            slower = trend(t, late, 3).deriv()(t)
            if abs(longer := slower[0] - slower[-1]) > 2 * linearity.MOST_DRIFT:
                return [linearity.wrong_law(self._system, longer)]
        missed = np.sqrt(np.mean(residuals**2, axis=0)) / self.sizes
        cures = (
            f"The model misses the peaks' times by {missed[0]:.0%} of a period. Free a length or "
            "a stiffness, and check that each row is a peak.",
            f"The model misses the peaks' heights by {missed[1]:.0%} of the highest. Free more "
            "friction, or use free='auto'.",
        )
        return [cure for cure, x, most in zip(cures, missed, _MOST_MISSED, strict=True) if x > most]

    def samples(self, residuals: np.ndarray) -> dict[str, Any]:
        """Show the times as the period that leads up to each peak."""
        halves = np.diff(np.concatenate(self._counts), prepend=0).astype(float)
        per_period = 2 / np.where(halves > 0, halves, np.nan)
        measured, residuals = (
            np.c_[x[:, 1], np.diff(x[:, 0], prepend=0) * per_period]
            for x in (self.measured, residuals)
        )
        measured[:, 0] += self._system.hanging
        return {
            "units": dict([self.channels[1], Channel("period", "s")]),
            "t": self._t,
            "run": self._run,
            "measured": measured,
            "residuals": residuals,
            "q": (measured - residuals)[:, :1],
        }

    def rates(self, half_period: float) -> np.ndarray:
        return np.outer(np.pi / half_period * self.measured[:, 1], _PHASES).reshape(-1, 1)


def _half_periods(source: str, t: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Count the half periods from the first peak to each. Some peaks may be missing."""
    gaps, crosses = np.diff(t), heights[1:] * heights[:-1] < 0
    usual = np.median(gaps[crosses]) if crosses.mean() > 0.5 else np.median(gaps[~crosses]) / 2
    steps = np.maximum(2 * np.round((gaps / usual - crosses) / 2) + crosses, 2 - crosses)
    if steps.sum() > _MOST_SWINGS:
        raise InputError(f"{source} spans over {_MOST_SWINGS:,} swings. Check its times.")
    return np.r_[0, np.cumsum(steps)].astype(int)
