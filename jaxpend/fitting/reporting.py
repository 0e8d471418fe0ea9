"""Gather what a fit found into its result."""

from typing import Any

import jax
import numpy as np

from jaxpend.engines.structure import count, unflatten
from jaxpend.fitting import disturbances, identifiability, uncertainty, verdict
from jaxpend.fitting.data import Data
from jaxpend.fitting.estimation import Estimate
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.prediction import Trial
from jaxpend.fitting.recordings import Survey
from jaxpend.fitting.result import Fit
from jaxpend.fitting.sensors import Direct
from jaxpend.fitting.unknowns import places
from jaxpend.mechanics.definition import with_raw_params
from jaxpend.mechanics.parameters import is_number
from jaxpend.results.result import provenance


def _notes(runs: list[Data], joined: Joined, survey: Survey, held: bool) -> list[str]:
    found = [note for data in runs for note in data.notes] + survey.notes
    sensor = joined.shooting.model.sensor
    names = [channel.name for channel in sensor.channels]
    had_rates = isinstance(sensor, Direct) and any(data.v is not None for data in runs)
    if had_rates and not any(name.endswith("_dot") for name in names):
        found.append("The rates are left out: they add nothing to the coordinates.")
    if any(len(data._kinds) > 1 and data.y is not None for data in runs):
        found.append("Only y is fitted, since observe is given.")
    if any(r.u for r in survey.recordings) and all(
        isinstance(x.u, np.ndarray | dict) for x in runs
    ):
        found.append(
            f"The inputs fit best as {'held' if held else 'linear'} between their samples."
        )
    return list(dict.fromkeys(found))


def as_fit(
    estimate: Estimate, runs: list[Data], survey: Survey, trial: Trial, free: list[str]
) -> Fit:
    joined = estimate.joined
    shooting, w = joined.shooting, joined.w
    model, sensor = shooting.model, shooting.model.sensor
    unknowns, p = model.unknowns, count(sensor.structure)
    names, values = [unknowns.names[k] for k in unknowns.free], w[unknowns.free]
    problems: list[str] = []
    stderr, lost = np.full(len(w), np.nan), np.zeros(len(w), bool)
    covariance, widening, combinations = np.zeros((0, 0)), np.zeros(0), []
    if names:
        found = uncertainty.assess(joined)
        undetermined = identifiability.undetermined(joined, found)
        combinations = identifiability.combinations(
            names, values, unknowns.size[unknowns.free], found
        )
        covariance, widening = found.covariance.copy(), found.widening
        covariance[undetermined] = covariance[:, undetermined] = np.nan
        covariance[undetermined, undetermined] = np.inf
        stderr[unknowns.free] = np.sqrt(np.diag(covariance))
        # A mass or a length whose error is its own size is not determined either.
        lost = np.isinf(stderr) | (
            (unknowns.size > 0) & (stderr > np.maximum(unknowns.size, abs(w)))
        )
        problems = verdict.about_values(estimate, stderr, lost, bool(combinations))
        if estimate.rivals:  # the errors hold only within one alias
            lost |= np.any(
                np.abs(np.array(estimate.rivals) - w) > verdict.DECISIVE * stderr, axis=0
            )
            between = lost[unknowns.free]
            covariance[between] = covariance[:, between] = np.nan
            covariance[between, between] = stderr[lost] = np.inf
            combinations = []

    fitted = unflatten(sensor.structure, w[:p]).params
    system = with_raw_params(model.system, {name: fitted[name] for name in model.system.params})
    errors, where = unflatten(sensor.structure, stderr[:p]).params, places(sensor.structure)
    at_bound = (values <= unknowns.lower[unknowns.free]) | (values >= unknowns.upper[unknowns.free])
    predicted = trial.errors(trial.usual)
    touched = disturbances.notes(joined, runs)
    problems += verdict.problems(joined, survey, trial, predicted)
    problems += ["Part of the data was disturbed. Fit the stretch that the notes name."] * bool(
        touched
    )
    channels = [channel.name for channel in sensor.channels]

    def by_channel(numbers: np.ndarray) -> dict[str, float]:
        return dict(zip(channels, numbers.tolist(), strict=True))

    def by_sample(rows: np.ndarray) -> np.ndarray:
        return np.concatenate(shooting.per_sample(rows))

    measured = by_sample(np.where(shooting.seen, shooting.y, np.nan))
    return Fit(
        stderr={name: _plain(errors[name]) for name in free},
        sensor={
            unknowns.names[k]: (float(w[k]), float(stderr[k])) for k in unknowns.free if k >= p
        },
        names=tuple(names),
        covariance=covariance,
        widening=widening,
        unidentifiable=tuple(name for name in free if lost[where[name]].any()),
        combinations=tuple(map(tuple, combinations)),
        at_bound=tuple(name for name, at in zip(names, at_bound, strict=True) if at),
        problems=tuple(problems),
        joined=bool(joined.closed),
        units=dict(sensor.channels),
        noise=by_channel(survey.noise),
        rms_residual=by_channel(joined.spread),
        prediction_error=by_channel(predicted),
        horizon=float(trial.usual),
        notes=(*_notes(runs, joined, survey, estimate.held), *touched),
        t=by_sample(shooting.t),
        run=by_sample(shooting.run),
        measured=measured,
        residuals=np.where(np.isnan(measured), np.nan, -by_sample(joined.solved.values.residuals)),
        q=by_sample(joined.solved.values.x)[:, : len(system.coords)],
        v=by_sample(joined.solved.values.x)[:, len(system.coords) :],
        **provenance(system, shooting.flow.choice, model.tol),
    )


def _plain(errors: Any) -> Any:
    """Return a number's error as a float, and those of a pytree as one vector."""
    if is_number(errors):
        return float(errors) if np.ndim(errors) == 0 else errors
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(errors) if is_number(x)])
