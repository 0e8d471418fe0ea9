"""From a first guess to the estimate, with the choices that the data settle on the way."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxpend.fitting import aliases, hidden, joining
from jaxpend.fitting.first_guess import first_guess
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.losses import Loss
from jaxpend.fitting.recordings import Recording, Survey
from jaxpend.fitting.shooting import Model, Shooting
from jaxpend.ode.drive import Samples

_PLAIN_OFFSET = 0.02  # of the motion; a smaller one is left alone unless it is asked for
_GROSS = 5  # times that, to be believed of the first guess, which a flaw in the model also shifts
_CLEARLY_BETTER = 0.9


class Estimate(NamedTuple):
    joined: Joined
    held: bool  # the inputs are held between their samples
    rivals: list[np.ndarray]  # aliases: other w that explain the data as well


def estimate(
    model: Model, survey: Survey, loss: Loss, doubtful: list[int], may_hold: bool
) -> Estimate:
    """Fit. The `doubtful` channels get an offset if they plainly need one."""
    system, sensor = model.system, model.sensor
    offsets, least = sensor.first_offset + np.array(doubtful, int), _PLAIN_OFFSET * survey.sizes
    guess, hinted = first_guess(system, sensor, model.unknowns, survey), bool(doubtful)
    if doubtful and np.isfinite(guess.misfit):
        other = first_guess(system, sensor, model.unknowns.freeing(offsets), survey)
        size = np.max(np.abs(other.w[offsets]) / least[doubtful])
        hinted = size > 1 / _GROSS
        if other.misfit < _CLEARLY_BETTER * guess.misfit and size > _GROSS:
            model, guess, doubtful, hinted = model.freeing(offsets), other, [], False
    recordings = guess.recordings
    joined = joining.join(model, guess.w, recordings, survey, loss)

    held = may_hold and _holding_is_better(joined)
    recordings = holding(recordings) if held else recordings
    seen = np.maximum(joined.shooting.seen.sum(axis=0), 1)
    mean = np.abs(joined.solved.values.residuals.sum(axis=0) / seen)
    off = (mean > np.maximum(least, joined.spread * np.maximum(0.2, 5 / np.sqrt(seen))))[
        doubtful
    ].any()
    if held or off:
        model = model.freeing(offsets) if off else model
        joined = joining.join(model, joined.w, recordings, survey, loss)
    # Joins that stay open hide an offset from the residuals.
    if hinted and not off and not joined.closed and not hidden.any_hidden(recordings):
        other = joining.join(model.freeing(offsets), joined.w, recordings, survey, loss)
        joined = other if other.closed else joined
    joined, rivals = aliases.resolve(joining.with_all_samples(joined, survey), survey)
    return Estimate(joined, held, rivals)


def follow(estimate: Estimate, survey: Survey) -> Joined:
    """Find the states along other runs, with the estimate's parameters held."""
    model, w = estimate.joined.shooting.model.fixing(), estimate.joined.w
    model = replace(model, unknowns=replace(model.unknowns, guess=w), scales=survey.scales)
    recordings = first_guess(model.system, model.sensor, model.unknowns, survey).recordings
    recordings = holding(recordings) if estimate.held else recordings
    joined = joining.join(model, w, recordings, survey, estimate.joined.weights.loss)
    return aliases.resolve(joining.with_all_samples(joined, survey), survey).joined


def holding(recordings: list[Recording]) -> list[Recording]:
    return [replace(r, u=r.u and Samples(r.u.t, r.u.values, linear=False)) for r in recordings]


def _holding_is_better(joined: Joined) -> bool:
    shooting = joined.shooting
    if not any(r.u for r in shooting.recordings):
        return False
    other = Shooting(shooting.model, holding(shooting.recordings), shooting.bounds, joining.THINNED)
    held = joining.again(joined, other, joined.weights, 0.1 * other.thinning)
    margin = max(4 * other.thinning, 0.02 * joined.solved.cost * (not joined.closed))
    return held is not None and held.solved.cost < joined.solved.cost - margin
