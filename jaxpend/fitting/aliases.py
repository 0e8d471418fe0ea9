"""Motions faster than the samples, which pass through them as a slow one does.

Samples Δ apart cannot tell a sine of frequency ω from one of ω + 2πk/Δ. Where such an alias is
within reach of the guess, it is fitted too. Nonlinearity, rates or uneven times may then decide.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from jaxpend._errors import InputError
from jaxpend.engines.model import rates
from jaxpend.engines.structure import count
from jaxpend.fitting import gauss_newton, hidden, joining, prediction
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.recordings import Survey
from jaxpend.fitting.shooting import Model, Point, Shooting, Weights

_REACH = 4.0  # how many times faster than guessed, or than fitted, the truth may be
_SPARSE = 8  # samples to a period, below which aliases are tried; twice that after a poor fit
_MOST_SWINGS = 2e4  # an alias of more takes too long to fit, and so is not ruled out
_AS_NOISE = 1.1
_STATES = 16  # at which the frequencies are taken
_DECISIVE = 25.0  # a difference in χ² of five standard deviations
_CLEARLY_WORSE = 1.5  # of predictions, which scatter more than residuals


class Choice(NamedTuple):
    joined: Joined
    rivals: list[np.ndarray]  # other w that explain the data as well


def resolve(joined: Joined, survey: Survey) -> Choice:
    """Return the best of a fit and its aliases; of equal ones, the nearest to the guess."""
    model, recordings = joined.shooting.model, joined.shooting.recordings
    survey, frequencies = replace(survey, recordings=recordings), _Frequencies(model, survey)
    sampling = 2 * np.pi / np.median(np.concatenate([np.diff(r.t) for r in recordings]))
    seen, guessed = np.pi / survey.half_period, frequencies(model.unknowns.guess)[-1]
    fastest = max(guessed, fitted := frequencies(joined.w)[-1])
    explained = joined.closed and (joined.spread <= _AS_NOISE * survey.noise).all()
    if sampling - seen > _REACH * fastest and sampling > seen * (
        _SPARSE if explained else 2 * _SPARSE
    ):
        return Choice(joined, [])
    swings = guessed * sum(np.ptp(r.t) for r in recordings) / (2 * np.pi)
    if guessed > _REACH * max(sampling, fitted) and swings > _MOST_SWINGS:
        return Choice(joined, [model.unknowns.guess])

    fits = [joined]
    for w, frequency in _starts(model, joined.w, frequencies, seen, sampling):
        with contextlib.suppress(InputError):  # it cannot be integrated
            fits.append(_fit_from(joined, w, frequency, survey))
    chosen, *others = sorted(
        _distinct(_as_good_as_the_best(fits, survey), frequencies, sampling),
        key=lambda fit: abs(frequencies(fit.w)[-1] - guessed),
    )
    fastest = _REACH * max(guessed, frequencies(chosen.w)[-1])
    return Choice(chosen, [fit.w for fit in others if frequencies(fit.w)[-1] < fastest])


class _Frequencies:
    """The model's frequencies of small motion about states along the recording, in rising order."""

    def __init__(self, model: Model, survey: Survey) -> None:
        recording, system = survey.recordings[0], model.system
        rows = np.linspace(0, len(recording.t) - 1, _STATES).astype(int)
        self.n, self.structure = len(system.coords), model.sensor.structure
        q = hidden.following(model, recording, 0.0)[rows, : self.n]
        self.points = np.c_[q, np.zeros((_STATES, self.n + len(system.inputs))), recording.t[rows]]

    def __call__(self, w: np.ndarray) -> np.ndarray:
        p, dq = w[: count(self.structure)], np.eye(self.n, self.points.shape[1])[:, None]
        acceleration = rates(self.structure)
        slopes = acceleration.jvp(p, self.points, np.zeros((self.n, len(p))), dq)[1]
        squares = np.linalg.eigvals(np.where(np.isfinite(slopes), -slopes, 0).transpose(1, 2, 0))
        return np.median(np.sort(np.sqrt(np.abs(squares))), axis=0)


def _starts(
    model: Model, fitted: np.ndarray, frequencies: _Frequencies, seen: float, sampling: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the guess, and the guess tuned to each likely alias, with the alias's frequency.

    A negative one runs through the samples backward.
    """
    unknowns, guess = model.unknowns, model.unknowns.guess
    guessed = frequencies(guess)[-1]
    near = max(1, round(guessed / sampling))
    turns = np.unique([1, max(1, near - 1), near, near + 1])
    aliases = seen + sampling * np.outer(turns, [-1, 1]).ravel()
    nearest = aliases[np.argsort(np.abs(np.abs(aliases) - guessed))]
    if guessed > sampling / 4:
        yield guess, nearest[0] if guessed > sampling / 2 else seen
    # Friction that suits the slow motion may smother a fast one.
    start = np.where(guess == 0, fitted, guess)
    friction = (unknowns.lower >= 0) & (unknowns.size == 0) & ~unknowns.positive
    friction = unknowns.free[friction[unknowns.free]]
    start[friction] = unknowns.lower[friction]
    tuned = np.setdiff1d(unknowns.free[start[unknowns.free] != 0], friction)

    def scaled(logs: np.ndarray) -> np.ndarray:
        w = start.copy()
        w[tuned] *= np.exp(np.clip(logs, -50, 50))
        return np.clip(w, unknowns.lower, unknowns.upper)

    def detuning(logs: np.ndarray, alias: float) -> np.ndarray:
        return np.r_[np.log(frequencies(scaled(logs))[-1] / abs(alias) + 1e-30), 1e-3 * logs]

    for alias in dict.fromkeys([*nearest[:2], *aliases[:2]]) if len(tuned) else ():
        found = least_squares(detuning, np.zeros(len(tuned)), args=(alias,), max_nfev=20)
        if abs(found.fun[0]) < 0.01:
            yield scaled(found.x), alias


def _fit_from(like: Joined, w: np.ndarray, frequency: float, survey: Survey) -> Joined:
    """Fit a motion of this frequency: find the rates that lead from sample to sample, then all."""
    model, n = like.shooting.model, len(survey.scales) // 2
    faster = np.repeat([1, frequency * survey.half_period / np.pi], n)
    fast = replace(
        survey, half_period=np.pi / abs(frequency), scales=survey.scales * np.abs(faster)
    )
    model = replace(model, scales=fast.scales)
    states = [hidden.following(model, r, 0.0) * faster for r in survey.recordings]
    bounds = [np.arange(len(r.t)) for r in survey.recordings]
    steps = Shooting(model.fixing(), survey.recordings, bounds)
    channels = np.tile(0.01 * survey.sizes, (len(like.weights.channels), 1))
    weights = Weights(channels, np.diag(np.repeat([10, 1], n) / fast.scales))
    if solved := gauss_newton.at(steps, Point(w, steps.starts_from(states)), weights):
        states = steps.per_sample(gauss_newton.minimize(steps, solved, weights, 0.1, 10).values.x)
    recordings = [replace(r, x=x) for r, x in zip(survey.recordings, states, strict=True)]
    joined = joining.join(model, w, recordings, fast, like.weights.loss)
    return joining.with_all_samples(joined, fast)


def _as_good_as_the_best(fits: list[Joined], survey: Survey) -> list[Joined]:
    """Return the fits that the data do not reject, in the order given."""

    def misfit(fit: Joined) -> float:
        errors = fit.spread
        if not fit.closed:  # its gaps flatter the residuals
            trial = prediction.on_own_runs(fit, survey)
            errors = np.fmax(errors, trial.errors(trial.usual))
        return np.exp(np.log(np.maximum(errors, 10 * joining.least_noise(survey))).mean())

    misfits = [misfit(fit) for fit in fits]
    best = fits[np.argmin(misfits)]
    margin = max(np.exp(_DECISIVE / 2 / best.shooting.seen.sum()), _AS_NOISE)
    return [
        fit
        for fit, x in zip(fits, misfits, strict=True)
        if x <= min(misfits) * (margin if fit.closed else max(margin, _CLEARLY_WORSE))
    ]


def _distinct(fits: list[Joined], frequencies: _Frequencies, sampling: float) -> list[Joined]:
    """Keep the first fit in each band between multiples of the Nyquist frequency."""
    bands: dict[tuple[float, ...], Joined] = {}
    for fit in fits:
        bands.setdefault(tuple(frequencies(fit.w) // (sampling / 2)), fit)
    return list(bands.values())
