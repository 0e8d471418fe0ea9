"""Smooth curves through noisy, uneven samples."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, make_lsq_spline

LEAST_SAMPLES = 10
_DEGREE = 5
_DENSEST, _SPARSER = 1.6, 1.4  # samples between knots at first, and their growth
_OUTLIER = 6.0  # standard deviations
MAD_TO_DEVIATION = 1.4826  # for a normal distribution


class Smooth(NamedTuple):
    curve: BSpline
    noise: float  # the standard deviation of the samples about it
    level: int = 0  # how sparse its knots are


def smooth(t: np.ndarray, y: np.ndarray, near: int | None = None) -> Smooth:
    """Fit a spline whose knots the Bayesian information criterion spaces out.

    It tries ever sparser knots, or climbs from the level `near` that suited like data.
    """
    fits: dict[int, Smooth] = {}

    def score(level: int) -> float:
        count = int((len(t) - 2 * _DEGREE) / (_DENSEST * _SPARSER**level))
        if level not in fits:
            fits[level] = _fit(t, y, count)._replace(level=level)
        free = count + _DEGREE + 1
        squares = max(fits[level].noise ** 2 * (len(t) - free), 1e-300)
        return len(t) * np.log(squares) + free * np.log(len(t))

    best, ahead, behind = (0, 4, 0) if near is None else (near, 1, 1)
    while True:
        better = min([best, *range(max(0, best - behind), best + ahead + 1)], key=score)
        if better == best:
            return fits[best]
        best = better


def smooth_without_outliers(t: np.ndarray, y: np.ndarray, near: int | None) -> Smooth:
    fitted = smooth(t, y, near)
    for _ in range(3):
        misfit = np.abs(fitted.curve(t) - y)
        kept = misfit <= max(_OUTLIER * MAD_TO_DEVIATION * np.median(misfit), 0.05 * y.std())
        kept[[0, -1]] = True
        if kept.all() or kept.sum() < LEAST_SAMPLES:
            break
        t, y = t[kept], y[kept]
        fitted = smooth(t, y)
    return fitted


def _fit(t: np.ndarray, y: np.ndarray, count: int) -> Smooth:
    """Place `count` inner knots at even steps of the samples' index, so that none lacks data."""
    margin = min(_DEGREE / 2, (len(t) - 1) / 4)
    index = np.linspace(margin, len(t) - 1 - margin, count + 2)[1:-1]
    inner = np.interp(index, np.arange(len(t)), t)
    knots = np.r_[[t[0]] * (_DEGREE + 1), inner, [t[-1]] * (_DEGREE + 1)]
    try:
        # SciPy's QR method takes time quadratic in the samples.
        curve = make_lsq_spline(t, y, knots, _DEGREE, method="norm-eq")
    except np.linalg.LinAlgError:  # too many knots for times this uneven
        mean = Smooth(BSpline(t[[0, -1]], [y.mean()], 0), y.std())
        return _fit(t, y, count // 2) if count else mean
    return Smooth(curve, float(np.sqrt(np.sum((curve(t) - y) ** 2) / (len(t) - len(curve.c)))))
