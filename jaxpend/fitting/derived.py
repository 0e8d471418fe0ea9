"""The period, the decay time and Q of a fitted system, with their errors.

They are those of small swings about the position of rest. Friction that is not viscous counts as
the viscous friction that takes as much energy out of the recorded motion.
"""

import numpy as np

from jaxpend.engines.model import rates
from jaxpend.fitting.sensors import at_rest
from jaxpend.fitting.uncertainty import FitUncertainty
from jaxpend.mechanics.state import pack
from jaxpend.mechanics.structure import Structure, count, example

_NEWTON_STEPS, _SETTLED = 20, 1e-9  # toward the rest; the last step's share of the motion
_MOST_RATES = 200  # recorded ones, at which friction is measured
_STEP = 1e-4  # of a number, for a central difference
_ROUNDING = 1e-9  # of the fastest pole
_ALONG_NULL = 1e-4  # the cosine from which a quantity moves with what the data leave open


class SmallSwings:
    """The poles of a system at rest, by its numbers. `v` holds recorded rates, (N, n)."""

    def __init__(self, structure: Structure, scales: np.ndarray, v: np.ndarray) -> None:
        self._system, self._rates, self._scales = example(structure), rates(structure), scales
        self._size, self._layout = count(structure), self._system._layout
        v = v[np.isfinite(v).all(axis=1)]
        each_alone = np.diag(self._layout.unpack(scales).v) * (0.1 if len(v) else 1.0)
        self._v = np.vstack([v[:: 1 + len(v) // _MOST_RATES], each_alone])

    def _points(self, x: np.ndarray) -> np.ndarray:
        return np.pad(np.atleast_2d(x), [(0, 0), (0, len(self._system.inputs) + 1)])

    def _at_rest(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rest that is near the hanging position, and the Jacobian of `rates` there."""
        x, scales, (q, v, z) = at_rest(self._system), self._scales, self._layout.slices
        seeds, static = self._points(np.eye(len(x)))[:, None], np.r_[q, z]
        for _ in range(_NEWTON_STEPS):
            rate, J = self._rates.jvp(p, self._points(x), np.zeros((len(x), len(p))), seeds)
            if not np.isfinite(J := J[:, 0].T).all() or not np.isfinite(rate).all():
                return None
            rows = scales[np.r_[v, z]]
            step = np.linalg.lstsq((J * scales / rows[:, None])[:, static], -rate[0] / rows)[0]
            if np.abs(step).max() < _SETTLED:
                return x, J
            x[static] += step * scales[static]
        return None

    def poles(self, w: np.ndarray) -> np.ndarray:
        """Return the pole of each mode that swings, the slowest first."""
        system, p, places = self._system, w[: self._size], self._layout.slices.v
        if system._reads_time or system._restricted or system.events:
            return np.zeros(0, complex)
        if (found := self._at_rest(p)) is None:
            return np.zeros(0, complex)
        (x, J), change = found, np.zeros((len(self._v), self._layout.size))
        change[:, places] = self._v
        forth, back = (self._rates(p, self._points(x + way)) for way in (change, -change))
        odd, scales = np.nan_to_num(forth - back) / 2, self._scales
        J[:, places] = np.linalg.lstsq(self._v / scales[places], odd)[0].T / scales[places]
        A = pack([self._layout.unpack(np.eye(len(x))).v, J.T]).T
        poles = np.linalg.eigvals(A * scales / scales[:, None]).astype(complex)
        poles = poles[np.imag(poles) > np.sqrt(_ROUNDING) * np.abs(poles)]
        poles = poles[np.abs(poles) > np.sqrt(_ROUNDING) * np.abs(poles).max(initial=0)]
        return poles[np.argsort(np.imag(poles))]

    def change(self, w: np.ndarray, poles: np.ndarray, way: np.ndarray) -> np.ndarray:
        """Return the derivatives of the poles along a change of w that is at most w's own size."""
        ends = [self.poles(w + step * way) for step in (_STEP, -_STEP)]
        if any(len(end) != len(poles) for end in ends):
            return np.full(len(poles), np.nan, complex)
        return (ends[0] - ends[1]) / (2 * _STEP)


def derived(
    swings: SmallSwings,
    w: np.ndarray,
    free: np.ndarray,
    found: FitUncertainty | None,
    doubt: np.ndarray | None = None,
) -> dict[str, tuple[float, float]]:
    """Return each quantity with its error, given the uncertainty of the `free` places in w.

    `doubt` is a change of w that the data allow as well.
    """
    if found and doubt is not None:
        found = found._replace(covariance=found.covariance + np.outer(doubt[free], doubt[free]))
    poles, quantities = swings.poles(w), {}
    sizes, slopes = np.ones(len(free)), np.zeros((len(poles), len(free)), complex)
    if found and len(poles):
        sizes = np.maximum(np.abs(w[free]), np.sqrt(np.diag(found.covariance)))
        sizes = np.where(sizes > 0, sizes, 1.0)
        for j, k in enumerate(free):
            slopes[:, j] = swings.change(w, poles, sizes[j] * (np.arange(len(w)) == k))

    def error(slope: np.ndarray, size: float) -> float:
        """Return the error of a quantity of this size, given its change by each of the `sizes`."""
        if not found:
            return np.nan
        along = np.linalg.norm(slope @ np.linalg.qr(found.null / sizes[:, None])[0])
        if along > _ALONG_NULL * max(np.linalg.norm(slope), 0.01 * abs(size)):
            return np.inf
        return float(np.sqrt(np.maximum(slope / sizes @ found.covariance @ (slope / sizes), 0)))

    for mode, (pole, slope) in enumerate(zip(poles, slopes, strict=True), 1):
        period, number = 2 * np.pi / pole.imag, str(mode) * (mode > 1)
        quantities["period" + number] = period, error(period * np.imag(slope) / pole.imag, period)
        if abs(pole.real) <= _ROUNDING * abs(pole):
            quantities["decay_time" + number] = quantities["Q" + number] = np.inf, np.nan
            continue
        time, Q, slower = -1 / pole.real, -abs(pole) / (2 * pole.real), np.real(slope) / pole.real
        quantities["decay_time" + number] = time, error(time * slower, time)
        quantities["Q" + number] = Q, error(Q * ((slope / pole).real - slower), Q)
    return {name: (float(value), float(x)) for name, (value, x) in quantities.items()}
