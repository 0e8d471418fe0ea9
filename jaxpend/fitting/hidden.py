"""First guesses of the coordinates that were not measured."""

import numpy as np

from jaxpend.fitting import gauss_newton
from jaxpend.fitting.gauss_newton import Solved
from jaxpend.fitting.losses import LOSSES
from jaxpend.fitting.recordings import Recording, Survey
from jaxpend.fitting.shooting import Model, Point, Shooting, Weights, cuts

_TURNS, _ROUNDS, _REPAIRS = 4, 200, 10
_WIDE_GAP = 0.05  # of the state's range
_SAMPLES = 16  # of a stretch


def any_hidden(recordings: list[Recording]) -> bool:
    return any(np.isnan(r.x).all(axis=0).any() for r in recordings)


def following(model: Model, recording: Recording, share: float) -> np.ndarray:
    """Return the states with their gaps bridged, and hidden ones as a share of a measured one."""
    x, t, n = recording.x.copy(), recording.t, len(model.system.coords)
    for column in x.T:
        if (known := np.isfinite(column)).any():
            column[:] = np.interp(t, t[known], column[known])
    rest = np.r_[model.system.hanging, np.zeros(n)]
    away = ((x - rest) / model.scales).reshape(len(t), 2, n)
    measured = np.flatnonzero(np.isfinite(away[0]).all(axis=0))
    for k in np.flatnonzero(np.isnan(away[0, 0])) if len(measured) else ():
        followed = share * away[..., measured[np.abs(measured - k).argmin()]]
        away[..., k] = np.where(np.isnan(away[..., k]), followed, away[..., k])
    return rest + model.scales * np.nan_to_num(away.reshape(x.shape), nan=0.1)


def searched(
    model: Model,
    w: np.ndarray,
    recordings: list[Recording],
    survey: Survey,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return w and the states that best explain each half period on its own.

    A random search for each stretch's start takes turns with a fit, whose robust loss passes over
    the stretches where the search has not yet succeeded.
    """
    bounds = [cuts(r.t, survey.half_period) for r in recordings]
    stretches = Shooting(model, recordings, bounds, _SAMPLES)
    plain = [following(model, r, 0.0) for r in recordings]
    point = Point(w, stretches.starts_from(plain))
    hidden = stretches.starts_from([np.isnan(r.x) for r in recordings])
    q, v = np.hsplit(point.starts / model.scales, 2)
    sizes = model.scales * np.repeat(
        [max(np.ptp(q, axis=0).max(), 1), 2 * np.abs(v).max()], len(q.T)
    )
    turning = np.tile(stretches.angles[: len(q.T)], 2)
    sizes = np.maximum(sizes, turning * np.pi / survey.half_period * ~stretches.angles)
    sizes = np.where(stretches.angles, np.pi, sizes)
    noise = np.tile(np.maximum(survey.noise, 1e-3 * survey.sizes), (recordings[-1].run + 1, 1))
    weights = Weights(noise, np.diag(1 / sizes), LOSSES["cauchy"])
    for _ in range(_TURNS):
        known = np.where(hidden, point.starts, stretches.starts_from(plain))
        point = _search(stretches, point, known, hidden * sizes, noise[0], rng)
        if solved := gauss_newton.at(stretches, point, weights):
            point = gauss_newton.minimize(stretches, solved, weights, 1.0, 15).point
    for _ in range(_REPAIRS):
        point = _repaired(stretches, point, weights, sizes)
    whole = Shooting(model, recordings, bounds)
    found = whole.per_sample(whole.evaluate(point, slopes=False).x)
    return point.w, [np.where(np.isnan(x), y, x) for x, y in zip(found, plain, strict=True)]


def _repaired(stretches: Shooting, point: Point, weights: Weights, sizes: np.ndarray) -> Point:
    """Restart a stretch from the end of the one before, if that one is well joined."""

    def misfit(solved: Solved) -> np.ndarray:
        squares = (solved.values.residuals / weights.channels[0]) ** 2
        return np.add.reduceat(squares.sum(axis=1), stretches.edges[:-1])

    if not (old := gauss_newton.at(stretches, point, weights)):
        return point
    wide = np.abs(old.values.defects / sizes).max(axis=1) > _WIDE_GAP
    restarted = np.roll(wide & ~np.roll(wide, 1), 1)[:, None]
    starts = point.starts + restarted * np.roll(old.values.defects, 1, axis=0)
    if not restarted.any() or not (
        new := gauss_newton.at(stretches, Point(point.w, starts), weights)
    ):
        return point
    new = gauss_newton.minimize(stretches, new, weights, 1.0, 15)
    kept = misfit(new) < 2 * np.maximum(misfit(old), np.median(misfit(old)))
    return Point(new.point.w, np.where(kept[:, None], new.point.starts, point.starts))


def _search(
    stretches: Shooting,
    point: Point,
    known: np.ndarray,
    reach: np.ndarray,
    scale: np.ndarray,
    rng: np.random.Generator,
) -> Point:
    """Try starts for all stretches at once: anywhere, then ever nearer to the best so far."""
    best, least = point.starts.copy(), np.full(len(known), np.inf)
    ends, starts = best.copy(), best
    for k in range(_ROUNDS):
        values = stretches.evaluate(Point(point.w, starts), slopes=False)
        misfit = np.add.reduceat(
            ((values.residuals / scale) ** 2).sum(axis=1), stretches.edges[:-1]
        )
        better = misfit < least
        best[better], least[better] = starts[better], misfit[better]
        ends[better] = values.x[stretches.edges[1:] - 1][better]
        near, step = min(1, 2 - 2 * k / _ROUNDS) ** 2, reach * rng.uniform(-1, 1, best.shape)
        starts = known + step if k < _ROUNDS / 3 else best + near * step
        if k % 10 == 0:  # where the stretch before has led
            starts = np.where(reach > 0, np.roll(ends, 1, axis=0), known)
    return Point(point.w, best)
