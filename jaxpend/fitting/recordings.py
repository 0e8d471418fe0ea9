"""Runs made ready for a fit: their channels, inputs and a sketch of their motion."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxpend._errors import InputError
from jaxpend._precision import FLOAT64
from jaxpend.fitting.data import Data, columns_of, stretch
from jaxpend.fitting.scales import floored, state_scales
from jaxpend.fitting.sensors import Sensor
from jaxpend.fitting.smoothing import LEAST_SAMPLES, Smooth, smooth_without_outliers
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System
from jaxpend.ode.drive import Samples
from jaxpend.simulation import inputs

_GAP = 8  # usual sample intervals; a curve is not drawn across more
_BLOCK, _MARGIN = 1500, 100  # samples
_STILL = 4.0  # a motion of fewer standard deviations of the noise is none
_LEAST_SIZE = 1e-3  # of a channel, beside the one that moves most
_RAD = "rad"


@dataclass(frozen=True)
class Recording:
    """Samples with no long gap. `run` counts the user's runs, of which this may be a part."""

    t: np.ndarray
    y: np.ndarray  # (T, channels), NaN where missing
    u: Samples | None
    run: int
    x: np.ndarray  # the state at each time as far as it is known, else NaN

    def part(self, rows: Any) -> "Recording":
        return replace(self, t=self.t[rows], y=self.y[rows], x=self.x[rows])


@dataclass(frozen=True)
class Survey:
    """What can be said of the runs before any model is fitted."""

    recordings: list[Recording]
    noise: np.ndarray  # each channel's standard deviation about a smooth curve
    motion: np.ndarray  # and that of the curve
    sizes: np.ndarray  # the motion, with a floor for channels that barely move
    scales: np.ndarray  # an amplitude for each component of the state
    half_period: float  # of a sine that bends as the channels do
    notes: list[str]


def survey(system: System, sensor: Sensor, w: np.ndarray, runs: list[Data]) -> Survey:
    """Smooth each run, cut off the rest at its ends, and split it at long gaps."""
    notes: list[str] = []
    whole, moments = [], []
    for k, data in enumerate(runs):
        y = sensor.measured(data)
        rows = np.isfinite(y).any(axis=1)
        t, y = data.t[rows], y[rows]
        if np.isfinite(y).sum(axis=0).max(initial=0) < LEAST_SAMPLES:
            raise InputError(
                f"{data.source} has too few samples: {len(t)}. A fit needs at least "
                f"{LEAST_SAMPLES}, and better a few swings of 20 samples each."
            )
        y = np.column_stack(
            [
                _unwrapped(x) if c.unit == _RAD else x
                for x, c in zip(y.T, sensor.channels, strict=True)
            ]
        )
        known: dict[bytes, Any] = {}
        curves = [_curves(t, column, known) for column in y.T]
        moments.append([_moments(*curve) for curve in curves])
        x = _sketch(system, t, sensor.states(w, y), known)
        recording = Recording(t, y, _input(system, data, notes), k, x)
        whole.append(_in_motion(recording, curves, data.source, notes))

    size, noise, spread, pace, bend = np.sum(moments, axis=0).T
    size = np.maximum(size, 1)
    noise, motion = np.sqrt(noise / size), np.sqrt(spread / size)
    moving = (motion > _STILL / 2 * noise) & (pace > 0)
    moving = moving if moving.any() else pace > 0
    spans = [r.t[-1] - r.t[0] for r in whole]
    frequency = np.sqrt(np.median(bend[moving] / pace[moving]))
    half_period = np.pi / max(frequency, np.pi / max(spans))
    half_period = max(half_period, 2 * np.median(np.concatenate([np.diff(r.t) for r in whole])))
    parts = [r.part(rows) for r in whole for rows in _between_gaps(r.t, 1.5 * half_period)]
    parts = [part for part in parts if len(part.t) >= LEAST_SAMPLES and np.isfinite(part.y).any()]
    if not parts:
        raise InputError(f"{runs[0].source} has no {LEAST_SAMPLES} samples between its long gaps.")
    x, y = np.concatenate([r.x for r in parts]), np.concatenate([r.y for r in parts])
    scales = state_scales(system, x, parts[0].t[0], half_period, sensor.reach(w, y))
    sizes = floored(motion, sensor.channel_scales(scales, y), _LEAST_SIZE)
    notes = list(dict.fromkeys(notes))
    return Survey(parts, noise, motion, sizes, scales, float(half_period), notes)


def _between_gaps(t: np.ndarray, gap: float) -> list[np.ndarray]:
    return np.split(np.arange(len(t)), np.flatnonzero(np.diff(t) > gap) + 1)


def _unwrapped(angle: np.ndarray) -> np.ndarray:
    angle, known = angle.copy(), np.isfinite(angle)
    angle[known] = np.unwrap(angle[known])
    return angle


def _curves(t: np.ndarray, y: np.ndarray, known: dict[bytes, Any]) -> tuple[np.ndarray, float]:
    """Return a smooth curve and its two derivatives at the times t, (3, T), and the noise."""
    if y.tobytes() in known:
        return known[y.tobytes()]
    values, seen = np.full((3, len(t)), np.nan), np.isfinite(y)
    fits: list[tuple[int, Smooth]] = []
    if seen.sum() >= LEAST_SAMPLES:
        times, known_y = t[seen], y[seen]
        for rows in _between_gaps(times, _GAP * np.quantile(np.diff(times), 0.75)):
            # In blocks, with margins that are not used: SciPy's time grows faster than the samples.
            for block in (
                np.array_split(rows, 1 + len(rows) // _BLOCK) if len(rows) >= LEAST_SAMPLES else ()
            ):
                wider = slice(
                    max(rows[0], block[0] - _MARGIN), min(rows[-1], block[-1] + _MARGIN) + 1
                )
                near = fits[-1][1].level if fits and len(rows) > _BLOCK else None
                fits.append(
                    (len(block), smooth_without_outliers(times[wider], known_y[wider], near))
                )
                first, last = np.searchsorted(t, times[[block[0], min(block[-1] + 1, rows[-1])]])
                values[:, first : last + 1] = [
                    fits[-1][1].curve(t[first : last + 1], k) for k in range(3)
                ]
    variance = sum(size * fit.noise**2 for size, fit in fits) / max(1, sum(x for x, _ in fits))
    known[y.tobytes()] = values, float(np.sqrt(variance))
    return known[y.tobytes()]


def _moments(curve: np.ndarray, noise: float) -> list[float]:
    """Return sums over the samples. A spline's derivatives are poor at its ends."""
    value, pace, bend = curve[:, np.isfinite(curve[0])]
    if not len(value):
        return [0.0] * 5
    spread = min(value.var(), np.pi**2 * np.mean(pace**2) ** 2 / max(np.mean(bend**2), 1e-300))
    sums = [np.sum(x[3:-3] ** 2) for x in (pace, bend)]
    return [len(value), len(value) * noise**2, len(value) * spread, *sums]


def _sketch(system: System, t: np.ndarray, states: np.ndarray, known: Any) -> np.ndarray:
    """Smooth the states. A coordinate gives its rate too."""
    n = len(system.coords)
    x = np.full_like(states, np.nan)
    for k, name in enumerate(system.coords):
        q = states[:, k]
        if np.isfinite(q).sum() < LEAST_SAMPLES:
            x[:, n + k] = _curves(t, states[:, n + k], known)[0][0]
            continue
        is_angle = name in system.angles
        x[:, k], x[:, n + k], _ = _curves(t, _unwrapped(q) if is_angle else q, known)[0]
        # A swing that was recorded modulo 2π belongs to the turn that holds the hanging position.
        if is_angle and np.nanmax(q) - np.nanmin(q) < 2 * np.pi and np.isfinite(x[:, k]).any():
            away = np.nanmedian(x[:, k]) - system.hanging[k]
            x[:, k] += wrap(away) - away
    return x


def _input(system: System, data: Data, notes: list[str]) -> Samples | None:
    if isinstance(data.u, Samples):
        inputs.prepare(data.u, system, data.t, FLOAT64)
        if data.u.values.ndim != 2:
            raise InputError(f"{data.source}: u holds a batch. Give each run its own jp.Data.")
        return data.u
    if data.u is not None and not system.inputs:
        raise InputError(
            f"{data.source} holds inputs, but the system has none. Build it with inputs= and "
            "force=, or a chain with actuated= or cart=True."
        )
    table = columns_of(data, "u", system.inputs).copy()
    for name, column in zip(system.inputs, table.T, strict=True):
        seen = np.isfinite(column)
        if not seen.any():
            notes.append(f"The input {name} was not recorded, and is taken as zero.")
        column[:] = np.interp(data.t, data.t[seen], column[seen]) if seen.any() else 0.0
    return inputs.interpolate(data.t, table) if table.any() else None


def _in_motion(recording: Recording, curves: list[Any], source: str, notes: list[str]) -> Recording:
    """Cut off a rest at either end: the mechanism may be held there, or stuck."""
    t, moved = recording.t, np.zeros((2, len(recording.t)), bool)
    anything = False
    for (curve, noise), y in zip(curves, recording.y.T, strict=True):
        seen = np.flatnonzero(np.isfinite(curve[0]))
        if not len(seen):
            continue
        value = curve[0, seen]
        # A sensor at rest flickers between two or three of its steps.
        levels = len(np.unique(y[np.isfinite(y)]))
        anything |= levels > 3 and value.std() > max(noise, 1e-12 * np.abs(value).max())
        least = max(_STILL * noise, 0.004 * np.ptp(value))
        for end, ends in enumerate((y[seen][:5], y[seen][-5:])):
            if np.isfinite(ends).any():
                # The smooth curve starts to move before a release, and a sample alone may be noise.
                away = np.abs([value, y[seen]] - np.nanmedian(ends)) > least
                moved[end, seen] |= away.all(axis=0)
    if not anything:
        raise InputError(
            f"{source} is at rest, or holds only noise: nothing in it moves smoothly. A fit needs "
            "a recording of a swing, with at least 8 samples to the period. Check the columns."
        )
    if recording.u is not None or not moved.any(axis=1).all():
        return recording
    first, last = np.argmax(moved[0]), len(t) - 1 - np.argmax(moved[1, ::-1])
    # A turning point is as still for a moment, so only a far longer rest counts.
    speeds = [
        np.nanmax(np.abs(c[1])) / np.ptp(c[0][np.isfinite(c[0])]) for c, _ in curves if _moves(c)
    ]
    long = 0.5 / max(speeds)
    first, last = (
        first if t[first] - t[0] > long else 0,
        last if t[-1] - t[last] > long else len(t) - 1,
    )
    if last - first < LEAST_SAMPLES or (first, last) == (0, len(t) - 1):
        return recording
    notes.append(f"{source} rests at its ends; {stretch(t[first], t[last])} is used.")
    return recording.part(slice(first, last + 1))


def _moves(curve: np.ndarray) -> bool:
    return bool(np.isfinite(curve[0]).any() and np.nanmax(curve[0]) > np.nanmin(curve[0]))
