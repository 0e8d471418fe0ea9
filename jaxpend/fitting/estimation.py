"""From a first guess to the estimate, with the choices that the data settle on the way."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxpend.fitting import aliases, hidden, joining
from jaxpend.fitting.first_guess import first_guess
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.losses import Loss
from jaxpend.fitting.recordings import Recording, Survey
from jaxpend.fitting.sensors import at_rest
from jaxpend.fitting.shooting import Model, Point, Shooting
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.structure import count
from jaxpend.ode.drive import Samples

_PLAIN_OFFSET = 0.02  # of the motion; a smaller one is left alone unless it is asked for
_GROSS = 5  # times that, to be believed of the first guess, which a flaw in the model also shifts
_ZEROED_ELSEWHERE = 0.3  # rad; more than friction or a biased input would hold a link aside
_AT_REST = 0.1  # of the rates' amplitudes
_CLEARLY_BETTER = 0.9
_USUAL = 3.0  # standard deviations
_DECISIVE = 25.0  # a difference in χ² of five standard deviations


class FitEstimate(NamedTuple):
    joined: Joined
    zero_order_hold: bool  # of the inputs, which are otherwise linear
    doubt: np.ndarray | None  # how w changes with the other hold or side, if the data allow either
    rivals: list[np.ndarray]  # aliases: other w that explain the data as well


def estimate(
    model: Model, survey: Survey, loss: Loss, doubtful: list[int], may_hold: bool, near: bool
) -> FitEstimate:
    """Fit. The `doubtful` channels get an offset if they plainly need one.

    `near` says that the system's values come from another fit of these data.
    """
    offsets = model.sensor.first_offset + np.array(doubtful, int)
    least = _PLAIN_OFFSET * survey.sizes
    guess, hinted = first_guess(model, survey), bool(doubtful)
    if doubtful and np.isfinite(guess.misfit):
        other = first_guess(model.freeing(offsets), survey)
        size = np.max(np.abs(other.w[offsets]) / least[doubtful])
        hinted, gross = size > 1 / _GROSS, size > _GROSS
        if is_zeroed(model, survey):
            gross, doubtful, hinted = np.abs(other.w[offsets]).max() > _ZEROED_ELSEWHERE, [], False
        if other.misfit < _CLEARLY_BETTER * guess.misfit and gross:
            model, guess, doubtful, hinted = model.freeing(offsets), other, [], False
    recordings = guess.recordings
    w, rough = guess.w.copy(), near and not hidden.any_hidden(recordings)
    if near:
        w[: count(model.structure)] = model.unknowns.guess[: count(model.structure)]
    joined = joining.join(model, w, recordings, survey, loss, rough)
    joined = _with_optional(joined, survey)
    model = joined.shooting.model

    held, doubt = _choose_hold(joined) if may_hold else (False, None)
    recordings = _zero_order_hold(recordings) if held else recordings
    seen = np.maximum(joined.shooting.seen.sum(axis=0), 1)
    mean = np.abs(joined.values.residuals.sum(axis=0) / seen)
    plain = np.maximum(least, joined.spread * np.maximum(0.2, 5 / np.sqrt(seen)))
    off = (mean > plain)[doubtful].any()
    if held or off:
        model = model.freeing(offsets) if off else model
        joined = joining.join(model, joined.w, recordings, survey, loss, rough)
    # Joins that stay open hide an offset from the residuals.
    if hinted and not off and not joined.closed and not hidden.any_hidden(recordings):
        other = joining.join(model.freeing(offsets), joined.w, recordings, survey, loss)
        joined = other if other.closed else joined
    if (w := model.sensor.mirrored(joined.w)) is not None:
        joined, doubt = _choose_side(joined, w)
    joined, rivals = aliases.resolve(joining.with_all_samples(joined, survey), survey)
    return FitEstimate(joined, held, doubt, rivals)


def _with_optional(joined: Joined, survey: Survey) -> Joined:
    """Free the sensor's optional unknowns, such as a camera's slant, if they plainly help."""
    shooting = joined.shooting
    if not (optional := list(shooting.model.sensor.optional)):
        return joined
    model, recordings = shooting.model.freeing(optional), shooting.recordings
    freed = Shooting(model, recordings, shooting.bounds, joining.THINNED)
    other = joining.again(joined, freed, joined.weights, freed.thinning)
    cost = joined.solved.cost
    if other is None or other.solved.cost > min(_CLEARLY_BETTER**2 * cost, cost - 2 * _DECISIVE):
        return joined
    other = joining.join(model, other.w, recordings, survey, joined.weights.loss)
    # Values far past their usual sizes stand in for some other flaw.
    strain = np.abs(other.w * model.unknowns.prior_weight)[optional]
    return other if other.solved.converged and strain.max() < _USUAL else joined


def is_zeroed(model: Model, survey: Survey) -> bool:
    """Tell whether a driven run starts at rest, with the reading of the hanging position.

    That measures the sensors' zeros, which a flaw in the model or a biased input only imitates.
    """
    system, scales = model.system, model.layout.unpack(survey.scales)
    q, v, _ = model.layout.unpack(np.array([r.x[0] for r in survey.recordings]))
    hanging = np.abs(wrap(q - system.hanging)) < _PLAIN_OFFSET * scales.q
    hanging |= ~np.isin(system.coords, system.angles)
    still = (hanging & (np.abs(v) < _AT_REST * scales.v)).all(axis=1)
    return any(r.u and x for r, x in zip(survey.recordings, still, strict=True))


def follow(estimate: FitEstimate, survey: Survey) -> Joined:
    """Find the states along other runs, with the estimate's parameters held."""
    model, w = estimate.joined.shooting.model.fixing(), estimate.joined.w
    model = replace(model, unknowns=replace(model.unknowns, guess=w), scales=survey.scales)
    recordings = first_guess(model, survey).recordings
    recordings = _zero_order_hold(recordings) if estimate.zero_order_hold else recordings
    joined = joining.join(model, w, recordings, survey, estimate.joined.weights.loss)
    return aliases.resolve(joining.with_all_samples(joined, survey), survey)[0]


def _choose_side(joined: Joined, w: np.ndarray) -> tuple[Joined, np.ndarray | None]:
    """Return the better of a fit and that of its mirror image, and the `doubt` that remains."""
    shooting = joined.shooting
    mirror = Point(w, 2 * at_rest(shooting.model.system) - joined.point.starts)
    start = joined._replace(solved=joined.solved._replace(point=mirror))
    if not (other := joining.again(start, shooting, joined.weights, 0.1 * shooting.thinning)):
        return joined, None
    better, worse = sorted((joined, other), key=lambda x: x.solved.cost)
    is_open = worse.solved.cost - better.solved.cost < _DECISIVE * shooting.thinning
    return better, worse.w - better.w if is_open else None


def _zero_order_hold(recordings: list[Recording]) -> list[Recording]:
    return [replace(r, u=r.u and Samples(r.u.t, r.u.values, linear=False)) for r in recordings]


def _choose_hold(joined: Joined) -> tuple[bool, np.ndarray | None]:
    """Tell whether the inputs are held rather than linear, and the `doubt` that remains.

    A held input comes half a sample later, for which a delay or the lag of a state can make up.
    """
    shooting = joined.shooting
    if not any(r.u for r in shooting.recordings):
        return False, None
    recordings = _zero_order_hold(shooting.recordings)
    other = Shooting(shooting.model, recordings, shooting.bounds, joining.THINNED)
    held = joining.again(joined, other, joined.weights, 0.1 * other.thinning)
    if held is None:
        return False, None
    cost = joined.solved.cost
    gain, flaw = cost - held.solved.cost, 0.02 * cost * (not joined.closed)
    may_lag = shooting.model.system.states or shooting.model.delay in shooting.model.unknowns.free
    is_open = may_lag and abs(gain) < max(_DECISIVE * other.thinning, flaw)
    return gain > max(4 * other.thinning, flaw), held.w - joined.w if is_open else None
