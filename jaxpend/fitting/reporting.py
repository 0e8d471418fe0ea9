"""Gather what a fit found into its result."""

import jax
import numpy as np

from jaxpend._types import PyTree
from jaxpend.fitting import identifiability, linearity, uncertainty, verdict
from jaxpend.fitting.data import Data, stretch
from jaxpend.fitting.derived import SmallSwings, derived
from jaxpend.fitting.estimation import FitEstimate
from jaxpend.fitting.prediction import Trial
from jaxpend.fitting.recordings import Survey
from jaxpend.fitting.result import Fit
from jaxpend.fitting.sensors import Direct
from jaxpend.fitting.unknowns import is_network, places
from jaxpend.mechanics.definition import with_raw_params
from jaxpend.mechanics.parameters import is_number
from jaxpend.mechanics.structure import count, unflatten
from jaxpend.ode.drive import Samples
from jaxpend.results.result import provenance


def _notes(runs: list[Data], estimate: FitEstimate, survey: Survey) -> list[str]:
    found = [note for data in runs for note in data.notes] + survey.notes
    found += [
        f"A force that the model lacks acts on part of {data.source}, as a hand would.\n"
        f"Only the free swing, {stretch(data.t[0], data.t[-1])}, is used."
        for data in runs
        if data._disturbed
    ]
    sensor = estimate.joined.shooting.model.sensor
    if np.isin([*sensor.optional], estimate.joined.shooting.model.unknowns.free).any():
        found.append("The camera sees the swing at a slant, which is fitted too.")
    had_rates = isinstance(sensor, Direct) and any(data.v is not None for data in runs)
    if had_rates and not set(sensor.names) & set(sensor.system.rates):
        found.append("The rates are left out: they add nothing to the coordinates.")
    if any(len(data._kinds) > 1 and data.y is not None for data in runs):
        found.append("Only y is fitted, since observe is given.")
    if estimate.doubt is not None and any(r.u for r in survey.recordings):
        found.append("The inputs may be held or linear between samples; the errors allow for both.")
        found.append("Say which, with u=jp.hold(t, u) or u=jp.interpolate(t, u).")
    elif any(r.u for r in survey.recordings) and not any(isinstance(x.u, Samples) for x in runs):
        between = "held" if estimate.zero_order_hold else "linear"
        found.append(f"The inputs fit best as {between} between their samples.")
    return list(dict.fromkeys(found))


def as_fit(
    estimate: FitEstimate,
    runs: list[Data],
    survey: Survey,
    trial: Trial,
    free: list[str],
    moved: np.ndarray,
) -> Fit:
    """`moved` has the places of all fitted numbers. Those free in the estimate get errors."""
    joined = estimate.joined
    shooting, w = joined.shooting, joined.w
    model, sensor = shooting.model, shooting.model.sensor
    unknowns, p = model.unknowns, count(sensor.structure)
    names, values = [unknowns.names[k] for k in unknowns.free], w[unknowns.free]
    where = places(sensor.structure)
    networks = [name for name in free if is_network(model.system.params[name])]
    problems: list[str] = []
    stderr, lost = np.full(len(w), np.nan), np.zeros(len(w), bool)
    covariance, widening, combinations = np.zeros((0, 0)), np.zeros(0), []
    if found := uncertainty.assess(joined) if names else None:
        undetermined = identifiability.undetermined(joined, found)
        sizes = unknowns.size[unknowns.free]
        weights = np.isin(unknowns.free, [k for name in networks for k in where[name]])
        combinations = identifiability.combinations(names, values, sizes, found, weights)
        combined = bool(combinations) or (weights.any() and found.null.shape[1] < len(names))
        doubt = 0.0 if estimate.doubt is None else estimate.doubt[unknowns.free]
        covariance = without(found.covariance + np.outer(doubt, doubt), undetermined)
        widening = found.widening
        stderr[unknowns.free] = np.sqrt(np.diag(covariance))
        # A mass or a length whose error is its own size is not determined either.
        vague = (unknowns.size > 0) & (stderr > np.maximum(unknowns.size, abs(w)))
        lost = np.isinf(stderr) | vague
        problems = verdict.about_values(estimate, stderr, lost, bool(combined))
        if estimate.rivals:  # the errors hold only within one alias
            lost |= (np.abs(estimate.rivals - w) > verdict.DECISIVE * stderr).any(axis=0)
            covariance, combinations = without(covariance, lost[unknowns.free]), []
            stderr[lost] = np.inf

    fitted = unflatten(sensor.structure, w[:p]).params
    system = with_raw_params(model.system, {name: fitted[name] for name in model.system.params})
    errors = unflatten(sensor.structure, stderr[:p]).params
    at_bound = moved[((w <= unknowns.lower) | (w >= unknowns.upper))[moved]]
    predicted = trial.errors(trial.usual)
    swings = SmallSwings(sensor.structure, model.scales, model.layout.unpack(joined.values.x).v)
    problems += linearity.problems(joined, survey, swings)
    problems += verdict.problems(joined, survey, trial, predicted)
    quantities = derived(swings, w, unknowns.free, found, estimate.doubt)
    if estimate.rivals:
        quantities = {name: (value, np.inf) for name, (value, _) in quantities.items()}

    def by_channel(numbers: np.ndarray) -> dict[str, float]:
        return dict(zip(sensor.names, numbers.tolist(), strict=True))

    def by_sample(rows: np.ndarray) -> np.ndarray:
        return np.concatenate(shooting.per_sample(rows))

    measured = by_sample(np.where(shooting.seen, shooting.y, np.nan))
    x = model.layout.unpack(by_sample(joined.values.x))
    return Fit(
        stderr={name: plain_errors(errors[name]) for name in free},
        sensor={unknowns.names[k]: (float(w[k]), float(stderr[k])) for k in moved[moved >= p]},
        names=tuple(names),
        covariance=covariance,
        widening=widening,
        unidentifiable=tuple(x for x in free if x not in networks and lost[where[x]].any()),
        combinations=tuple(map(tuple, combinations)),
        at_bound=tuple(unknowns.names[k] for k in at_bound),
        problems=tuple(problems),
        joined=bool(joined.closed),
        units=dict(sensor.channels),
        noise=by_channel(survey.noise),
        rms_residual=by_channel(joined.spread),
        prediction_error=by_channel(predicted),
        horizon=float(trial.usual),
        notes=tuple(_notes(runs, estimate, survey)),
        t=by_sample(shooting.t),
        run=by_sample(shooting.run),
        measured=measured,
        residuals=np.where(np.isnan(measured), np.nan, -by_sample(joined.values.residuals)),
        q=x.q,
        v=x.v,
        z=x.z if system.states else None,
        derived=quantities,
        _backdrop=runs[0]._backdrop,
        **provenance(system, shooting.flow.choice, model.tol),
    )


def without(covariance: np.ndarray, undetermined: np.ndarray) -> np.ndarray:
    """Return the covariance with infinite variances for the undetermined numbers."""
    covariance = np.where(undetermined | undetermined[:, None], np.nan, covariance)
    covariance[undetermined, undetermined] = np.inf
    return covariance


def plain_errors(errors: PyTree) -> float | np.ndarray:
    """Return a number's error as a float, and those of a pytree as one vector."""
    if is_number(errors):
        return float(errors) if np.ndim(errors) == 0 else errors
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(errors) if is_number(x)])
