"""First guesses of the coordinates that were not measured."""

import numpy as np
from numpy.random import Generator

from jaxpend.fitting import gauss_newton
from jaxpend.fitting.losses import LOSSES
from jaxpend.fitting.recordings import Recording, Survey, bridged
from jaxpend.fitting.sensors import at_rest
from jaxpend.fitting.shooting import Model, Point, Shooting, Values, Weights, cuts
from jaxpend.mechanics.state import State, pack

_TURNS, _ROUNDS, _REPAIRS = 4, 200, 10
_WIDE_GAP = 0.05  # of the state's range
_SAMPLES = 16  # of a stretch


def any_hidden(recordings: list[Recording]) -> bool:
    return any(np.isnan(r.x).all(axis=0).any() for r in recordings)


def following(model: Model, recording: Recording, share: float) -> np.ndarray:
    """Return the states with their gaps bridged, and hidden ones as a share of a measured one."""
    rest = at_rest(model.system)
    q, v, z = model.layout.unpack((bridged(recording.t, recording.x) - rest) / model.scales)
    away = np.stack([q, v], axis=1)
    measured = np.flatnonzero(np.isfinite(away[0]).all(axis=0))
    for k in np.flatnonzero(np.isnan(q[0])) if len(measured) else ():
        followed = share * away[..., measured[np.abs(measured - k).argmin()]]
        away[..., k] = np.where(np.isnan(away[..., k]), followed, away[..., k])
    return rest + model.scales * np.nan_to_num(pack([away[:, 0], away[:, 1], z]), nan=0.1)


def searched(
    model: Model, w: np.ndarray, recordings: list[Recording], survey: Survey, rng: Generator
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
    (q, v, _), scales = map(model.layout.unpack, (point.starts / model.scales, model.scales))
    angles = model.layout.unpack(stretches.angles).q
    q = np.where(angles, np.pi, scales.q * max(np.ptp(q, axis=0).max(), 1))
    v = np.maximum(scales.v * (2 * np.abs(v).max()), angles * np.pi / survey.half_period)
    sizes = pack(State(q, v, scales.z))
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
    found = whole.per_sample(whole.evaluate(point, jacobian=False).x)
    return point.w, [np.where(np.isnan(x), y, x) for x, y in zip(found, plain, strict=True)]


def _repaired(stretches: Shooting, point: Point, weights: Weights, sizes: np.ndarray) -> Point:
    """Restart a stretch from the end of the one before, if that one is well joined."""
    if not (old := gauss_newton.at(stretches, point, weights)):
        return point
    wide = np.abs(old.values.defects / sizes).max(axis=1) > _WIDE_GAP
    restarted = np.roll(wide & ~np.roll(wide, 1), 1)[:, None]
    starts = point.starts + restarted * np.roll(old.values.defects, 1, axis=0)
    new = gauss_newton.at(stretches, Point(point.w, starts), weights) if restarted.any() else None
    if not new:
        return point
    new = gauss_newton.minimize(stretches, new, weights, 1.0, 15)
    before, after = (_misfits(stretches, x.values, weights.channels[0]) for x in (old, new))
    kept = after < 2 * np.maximum(before, np.median(before))
    return Point(new.point.w, np.where(kept[:, None], new.point.starts, point.starts))


def _misfits(stretches: Shooting, values: Values, noise: np.ndarray) -> np.ndarray:
    return np.add.reduceat(((values.residuals / noise) ** 2).sum(axis=1), stretches.edges[:-1])


def _search(
    stretches: Shooting,
    point: Point,
    known: np.ndarray,
    reach: np.ndarray,
    scale: np.ndarray,
    rng: Generator,
) -> Point:
    """Try starts for all stretches at once: anywhere, then ever nearer to the best so far."""
    best, least = point.starts.copy(), np.full(len(known), np.inf)
    ends, starts = best.copy(), best
    for k in range(_ROUNDS):
        values = stretches.evaluate(Point(point.w, starts), jacobian=False)
        misfit = _misfits(stretches, values, scale)
        better = misfit < least
        best[better], least[better] = starts[better], misfit[better]
        ends[better] = values.x[stretches.ends][better]
        near, step = min(1, 2 - 2 * k / _ROUNDS) ** 2, reach * rng.uniform(-1, 1, best.shape)
        starts = known + step if k < _ROUNDS / 3 else best + near * step
        if k % 10 == 0:  # where the stretch before has led
            starts = np.where(reach > 0, np.roll(ends, 1, axis=0), known)
    return Point(point.w, best)
