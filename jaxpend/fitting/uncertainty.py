"""The covariance of the fitted numbers.

The textbook's holds for residuals that are independent. Two sandwich estimates do without that: one
from the residuals' spectrum at the frequencies to which each number responds, and one from the
scatter between stretches of the data. Where either is clearly larger, it widens the errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.ndimage import uniform_filter1d

from jaxpend.fitting import gauss_newton
from jaxpend.fitting.elimination import Reduced
from jaxpend.fitting.gauss_newton import Iterate
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.shooting import Shooting

# Rounding leaves 1e-12 or less of a direction that has no effect at all.
_NULL = 1e-7
_LEAST_VARIANCE = 1e-4  # for data with no noise, where the error of integration is what is left
_BINS, _STRETCHES = 25, 12  # over which the spectrum is averaged, and the data are split
_CLEARLY_LARGER = 1.3  # an estimate's own scatter seldom makes more of independent residuals


class FitUncertainty(NamedTuple):
    covariance: np.ndarray  # holds only across the null directions
    null: np.ndarray  # (free, directions) that change nothing
    widening: np.ndarray


def decompose(shooting: Shooting, solved: Iterate, reduced: Reduced) -> tuple[np.ndarray, ...]:
    """Return the pseudo-inverse of JᵀJ, and the null directions of J."""
    scales = gauss_newton.parameter_scales(shooting, solved)
    _, sizes, axes = np.linalg.svd(reduced.R[:-1, :-1] / scales)
    axes, seen = axes.T / scales[:, None], sizes > _NULL * max(1, 1e-3 * sizes.max(initial=0))
    return (axes[:, seen] / sizes[seen] ** 2) @ axes[:, seen].T, axes[:, ~seen]


def assess(joined: Joined) -> FitUncertainty:
    shooting, solved, weights = joined[:3]
    values, problem, reduced = solved.values, solved.problem, solved.reduced()
    inverse, null = decompose(shooting, solved, reduced)
    size, follow = shooting.model.layout.size, reduced.starts[..., :-1]

    # How the estimate moves with each weighted residual, the starts following.
    scale, J = shooting.seen / weights.channels[shooting.run], values.residual_jacobian
    data = np.empty((*scale.shape, len(inverse)))
    for a, b, start in zip(shooting.edges, shooting.edges[1:], follow, strict=False):
        moved = np.vstack([start, np.eye(len(inverse))]) @ inverse
        data[a:b] = J[:, a:b].transpose(1, 2, 0) @ moved
    data *= scale[..., None]
    joins = problem.joins[..., :size] @ follow + problem.joins[..., size:-1]
    joins = (joins - problem.join_weights @ np.roll(follow, -1, axis=0)) @ inverse
    priors = problem.priors[:, :-1] @ inverse
    residuals, defects = values.residuals * scale, problem.joins[..., -1]
    residuals = residuals * weights.loss.weight(residuals)

    # A robust loss answers to a residual by its bend, not by its weight.
    z = (values.residuals / weights.channels[shooting.run])[shooting.seen]
    robust = weights.loss.weight(z)
    gain = (robust.mean() / max(np.mean(weights.loss.bend(z)), 0.1)) ** 2
    spare = max(1, len(z) - size * len(shooting.recordings) - len(inverse))
    variance = gain * (np.sum((robust * z) ** 2) / robust.mean() + np.sum(defects**2)) / spare
    variance = max(variance, _LEAST_VARIANCE)
    from_priors = priors.T @ priors
    plain = variance * (inverse - from_priors) + from_priors

    rows = np.delete(np.arange(len(data)), shooting.ends[shooting.joined])
    by_spectrum = _by_spectrum(data[rows], residuals[rows]) + _by_spectrum(joins, defects)
    moves = np.add.reduceat(np.einsum("rcp,rc->rp", data, residuals), shooting.edges[:-1])
    moves += np.einsum("kip,ki->kp", joins, defects)
    stretches = [x.sum(axis=0) for x in np.array_split(moves, min(_STRETCHES, len(moves)))]
    by_scatter = np.var(stretches, axis=0) * len(stretches) ** 2 / max(1, len(stretches) - 1)
    wider = gain * np.maximum(by_spectrum, by_scatter) + np.diag(from_priors)
    widening = np.sqrt(wider / np.where(np.diag(plain) > 0, np.diag(plain), np.inf))
    # The fit itself takes up some of the residuals at just those frequencies.
    left = 1 - min(size + len(inverse), _BINS) / (2 * _BINS)
    widening = np.where(widening > _CLEARLY_LARGER, widening / np.sqrt(left), 1.0)
    covariance = plain * np.outer(widening, widening)
    if not joined.least_squares:  # its distance from the least squares is an error too
        distance = inverse @ reduced.R[:, :-1].T @ reduced.R[:, -1]
        covariance += np.outer(distance, distance)
    return FitUncertainty(covariance, null, widening)


def _by_spectrum(influence: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return each number's variance if the residuals, (N, C), are stationary noise."""
    length = next_fast_len(len(residuals), real=True)
    spectrum = np.asarray(rfft(residuals, length, axis=0))
    cross = np.multiply(spectrum[:, :, None], spectrum[:, None].conj(), order="C") / len(residuals)
    cross = uniform_filter1d(cross.view(float), _BINS, axis=0).view(complex)
    response = np.asarray(rfft(influence, length, axis=0))
    power = np.sum(response.conj() * (cross @ response), axis=1).real
    return np.maximum(2 * power.sum(axis=0) - power[0], 0) / length
