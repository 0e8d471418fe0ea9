"""A first guess from the equations of motion, which needs no integration.

Over a short window, the change in the smoothed rates must equal the integral of the model's
acceleration along the smoothed motion. That misfit has few local minima, however chaotic or long
the recording is.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicHermiteSpline
from scipy.optimize import least_squares

from jaxpend._precision import FLOAT64
from jaxpend.engines.model import rates
from jaxpend.engines.structure import count
from jaxpend.fitting.recordings import Recording, Survey
from jaxpend.fitting.scales import floored
from jaxpend.fitting.sensors import Sensor
from jaxpend.fitting.unknowns import Unknowns
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System
from jaxpend.simulation import inputs

_MOST_WINDOWS, _WINDOW = 400, 0.3  # the window is this share of a half period
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_GOOD = 0.1  # a misfit, relative to the acceleration, that ends the search
_STARTS, _SCATTER = 6, 3.0
_TETHER = 1e-3  # keeps what the data cannot tell near its guess
_SLIP = 0.1  # rad, or of another coordinate's amplitude: a jump that its rate does not explain
_STRETCH, _CONSTANTS = 12, 200  # half periods over which a rate is integrated; constants tried


class _Windows(NamedTuple):
    points: np.ndarray  # (windows · nodes, q v u t)
    change: np.ndarray  # the mean acceleration over each, (windows, n)
    scales: np.ndarray  # of the coordinates
    units: np.ndarray  # the same, but a radian for angles


class Guess(NamedTuple):
    w: np.ndarray
    recordings: list[Recording]  # with their states as this w sees them
    misfit: float  # relative to the acceleration; NaN where a coordinate is hidden


def first_guess(system: System, sensor: Sensor, unknowns: Unknowns, survey: Survey) -> Guess:
    n, rng = len(system.coords), np.random.default_rng(0)
    w, recordings, misfit = unknowns.guess, survey.recordings, np.nan
    from_rates = any(_only_rates(r.x).any() for r in recordings)
    for attempt in range(1 + 2 * from_rates):
        recordings = [_with_positions(system, sensor, w, r, survey, rng) for r in survey.recordings]
        windows = _windows(system, recordings, survey)
        if windows is not None:
            w, misfit = _Equations(system, sensor, unknowns, windows).search(w, rng, attempt == 0)
    shift = np.zeros(2 * n)
    for index, direction in sensor.shifts().items():
        shift[:n] += direction * (w[index] - unknowns.guess[index])
    return Guess(w, [replace(r, x=r.x + shift) for r in recordings], misfit)


def _only_rates(x: np.ndarray) -> np.ndarray:
    q, v = np.hsplit(np.isfinite(x).any(axis=0), 2)
    return v & ~q


def _windows(system: System, recordings: list[Recording], survey: Survey) -> _Windows | None:
    n, length = len(system.coords), _WINDOW * survey.half_period
    units = np.where(np.isin(system.coords, system.angles), 1.0, survey.scales[:n])
    total = sum(r.t[-1] - r.t[0] for r in recordings)
    points, changes = [], []
    for r in recordings:
        known = np.isfinite(r.x).all(axis=1)
        t, q, v = r.t[known], r.x[known, :n], r.x[known, n:]
        if len(t) < 8:
            continue
        begin = np.arange(t[2], t[-3] - length, max(length / 2, total / _MOST_WINDOWS))
        # Leave out windows that a gap reaches into, or the seam between two stretches.
        slip = np.abs(np.diff(q, axis=0) - np.diff(t)[:, None] * (v[1:] + v[:-1]) / 2) / units
        broken = (np.diff(t) > max(length, 3 * np.median(np.diff(t)))) | (slip > _SLIP).any(axis=1)
        faults = np.interp([begin, begin + length], t, np.r_[0, np.cumsum(broken)])
        begin = begin[faults[0] == faults[1]]
        curve = CubicHermiteSpline(t, q, v)
        at = (begin[:, None] + length * (_NODES + 1) / 2).ravel()
        drive, pieces = inputs.prepare(r.u, system, [0.0], FLOAT64)
        u = drive.sampled(at[:, None], pieces.at(at)) if r.u else np.zeros((len(at), drive.size))
        points.append(np.column_stack([curve(at), curve(at, 1), u, at]))
        changes.append((curve(begin + length, 1) - curve(begin, 1)) / length)
    if sum(map(len, changes)) < 2:
        return None
    return _Windows(np.concatenate(points), np.concatenate(changes), survey.scales[:n], units)


def _means(values: np.ndarray) -> np.ndarray:
    """Average (..., windows · nodes, n) over each window."""
    by_window = values.reshape(*values.shape[:-2], -1, len(_NODES), values.shape[-1])
    return np.einsum("...kn,k->...n", by_window, _WEIGHTS / 2)


def _scale(change: np.ndarray, windows: _Windows) -> np.ndarray:
    return floored(np.sqrt(np.mean(change**2, axis=0)), windows.scales, 1e-3) + 1e-300


class _Equations:
    def __init__(
        self, system: System, sensor: Sensor, unknowns: Unknowns, windows: _Windows
    ) -> None:
        self.system, self.unknowns, self.windows = system, unknowns, windows
        self.acceleration = rates(sensor.structure)
        self.count, shifts = count(sensor.structure), sensor.shifts()
        self.free = np.array([k for k in unknowns.free if k < self.count or k in shifts], int)
        self.shifts = np.zeros((len(self.free), windows.points.shape[1]))
        for row, index in zip(self.shifts, self.free, strict=True):
            row[: len(system.coords)] = shifts.get(index, 0.0)
        self.scale = _scale(windows.change, windows) * np.sqrt(windows.change.size)
        self.dp = np.eye(len(unknowns.guess))[self.free, : self.count]
        shifted = np.max(np.abs(self.shifts[:, : len(system.coords)]) * windows.units, axis=1)
        size = np.where(shifted > 0, 0.1 * shifted, unknowns.size[self.free])
        self.tether = _TETHER / np.where(size > 0, size, np.inf)

    def search(
        self, w: np.ndarray, rng: np.random.Generator, widely: bool
    ) -> tuple[np.ndarray, float]:
        if not len(self.free):
            return w, float(np.linalg.norm(self._misfit(np.zeros(0))))
        starts = [w, *self._centred(w)]
        starts.sort(key=lambda w: np.linalg.norm(self._misfit(w[self.free])))
        sure = len(starts)
        for k in range(_STARTS * widely):
            starts.append(self.unknowns.scattered(rng, _SCATTER))
            starts[-1][self.count :] = starts[k % sure][self.count :]
        best, least, agreed = w, np.inf, 0
        for start in starts:
            found, misfit = self._solve(start)
            agreed += abs(misfit - least) < 0.01 * least < np.inf
            if misfit < 0.9 * least:
                best, least, agreed = found, misfit, 0
            if least < _GOOD or agreed == 2:
                break
        return best, least

    def _centred(self, w: np.ndarray) -> list[np.ndarray]:
        """Return w with offsets that put each angle's mean direction at its hanging position."""
        n = len(self.system.coords)
        mean = np.angle(np.exp(1j * self.windows.points[:, :n]).mean(axis=0))
        away = wrap(mean - self.system.hanging) * np.isin(self.system.coords, self.system.angles)
        centred = self.unknowns.guess.copy()
        centred[: self.count] = w[: self.count]
        centred[self.free] -= np.linalg.lstsq(self.shifts[:, :n].T, away)[0]
        shift = (centred - w)[self.free] @ self.shifts[:, :n]
        return [centred] if np.abs(shift / self.windows.units).max() > 0.1 else []

    def _solve(self, start: np.ndarray) -> tuple[np.ndarray, float]:
        unknowns, free = self.unknowns, self.free
        lower = np.where(unknowns.positive, 1e-3 * unknowns.guess, -np.inf)
        lower = np.maximum(lower, unknowns.lower)[free]
        anchor = np.where(self.shifts.any(axis=1), start[free], unknowns.guess[free])
        first = np.maximum(start[free], lower)
        # SciPy's tolerances are absolute. Count a number of unknown size by its effect.
        effect = np.linalg.norm(self._slopes(first), axis=0)
        unit = np.divide(1, effect, out=np.where(first, np.abs(first), 1.0), where=effect > 0)
        unit = np.where(unknowns.size[free] > 0, unknowns.size[free], unit)
        fitted = least_squares(
            lambda z: np.r_[self._misfit(unit * z), self.tether * (unit * z - anchor)],
            first / unit,
            lambda z: unit * np.vstack([self._slopes(unit * z), np.diag(self.tether)]),  # pyright: ignore[reportArgumentType]
            (lower / unit, unknowns.upper[free] / unit),
            x_scale="jac",  # pyright: ignore[reportArgumentType]
            ftol=1e-4,
            max_nfev=40,
            loss="soft_l1",
            f_scale=0.5 / np.sqrt(self.windows.change.size),
        )
        w = start.copy()
        w[free] = np.clip(unit * fitted.x, lower, unknowns.upper[free])
        return w, float(np.sqrt(2 * fitted.cost))

    def _arguments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        w = self.unknowns.guess.copy()
        shift, w[self.free] = (x - w[self.free]) @ self.shifts, x
        return w[: self.count], self.windows.points + shift

    def _misfit(self, x: np.ndarray) -> np.ndarray:
        misfit = (_means(self.acceleration(*self._arguments(x))) - self.windows.change) / self.scale
        return np.nan_to_num(misfit, nan=1e3, posinf=1e3, neginf=-1e3).ravel()

    def _slopes(self, x: np.ndarray) -> np.ndarray:
        slopes = self.acceleration.jvp(*self._arguments(x), self.dp, self.shifts[:, None])[1]
        slopes = (_means(slopes) / self.scale).reshape(len(x), -1).T
        return np.where(np.isfinite(slopes), slopes, 0.0)


def _with_positions(
    system: System,
    sensor: Sensor,
    w: np.ndarray,
    recording: Recording,
    survey: Survey,
    rng: np.random.Generator,
) -> Recording:
    """Integrate rates that stand alone, with the constants that best suit the equations."""
    n, t, x = len(system.coords), recording.t, recording.x.copy()
    lone = np.flatnonzero(_only_rates(x))
    if not len(lone):
        return recording
    acceleration, p = (
        rates(sensor.structure),
        w[: count(sensor.structure)],
    )
    angles = lone[np.isin(system.coords, system.angles)[lone]]
    stretches = max(1, round((t[-1] - t[0]) / (_STRETCH * survey.half_period)))
    for rows in np.array_split(np.flatnonzero(np.isfinite(x[:, n + lone]).all(axis=1)), stretches):
        if len(rows) < 2:
            continue
        times, part = t[rows] - t[rows].mean(), recording.part(rows)
        q = cumulative_trapezoid(part.x[:, n + lone], times, axis=0, initial=0)
        # The trend is a gyroscope's bias if the link swings, and is real if it tumbles.
        found = []
        for bias in (times @ q / (times @ times), np.zeros(len(lone))):
            states = part.x.copy()
            states[:, lone] = q - q.mean(axis=0) - np.outer(times, bias) + system.hanging[lone]
            states[:, n + lone] -= bias
            windows = _windows(system, [replace(part, x=states)], survey)
            misfit = 0.0
            if windows is not None:
                constants, misfit = _constants(lambda x: acceleration(p, x), windows, angles, rng)
                states[:, angles] += constants
            found.append((misfit, states))
        x[rows] = min(found, key=lambda pair: pair[0])[1]
    return replace(recording, x=x)


def _constants(
    acceleration: Callable[[np.ndarray], np.ndarray],
    windows: _Windows,
    angles: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Search for what to add to the angles: at first anywhere, then ever nearer to the best."""
    best, least = np.zeros(len(angles)), np.inf
    for k in range(_CONSTANTS if len(angles) else 1):
        reach = np.pi * min(1, 2 - 2 * k / _CONSTANTS) ** 2 * (k > 0)
        constants, points = best + reach * rng.uniform(-1, 1, len(angles)), windows.points.copy()
        points[:, angles] += constants
        a = _means(acceleration(points))
        # Compare shapes, since the sizes are off while the parameters are.
        shapes = [x / _scale(x, windows) for x in (a, windows.change)]
        misfit = float(np.linalg.norm(shapes[0] - shapes[1]))
        best, least = (constants, misfit) if misfit < least else (best, least)
    return wrap(best), least
