"""Fit a table of peaks or of periods, and choose what to free."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxpend._errors import InputError, check_choice
from jaxpend.fitting import candidates, identifiability, reporting, verdict
from jaxpend.fitting.data import Data, as_runs
from jaxpend.fitting.derived import SmallSwings, derived
from jaxpend.fitting.losses import Loss
from jaxpend.fitting.result import Fit
from jaxpend.fitting.sensors import Direct
from jaxpend.fitting.tables import peaks
from jaxpend.fitting.tables.periods import Periods, PeriodTable
from jaxpend.fitting.tables.regression import Regression, TableSolution
from jaxpend.fitting.tables.table import TurningTable
from jaxpend.fitting.tables.turning import TurningPoints
from jaxpend.fitting.unknowns import Pairs, declare, friction_numbers, places
from jaxpend.mechanics.structure import count, flat, flatten, unflatten
from jaxpend.mechanics.system import System
from jaxpend.results.result import provenance
from jaxpend.systems import _catalogue

_SLOWER = 6  # how many times the guess's period may be that of peaks which are not called so
_FAR = 30  # times its guess, which a length or a mass reaches when peaks are taken for a creep
_INDEPENDENT = 1e-3  # the share of a parameter's effect that the others must not have
_DECISIVE = 12.0  # in χ², by which a further law of friction must be better


class TableOptions(NamedTuple):
    bounds: Pairs | None
    priors: Pairs | None
    loss: Loss
    offset: bool | None  # None leaves it to the table
    tol: float


def as_table(system: System, data: object) -> TurningTable | None:
    """Return the table that the data are, or None for recordings."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    if periods := [item for item in items if isinstance(item, Periods)]:
        if len(periods) < len(items):
            raise InputError("One fit takes tables of periods or recordings. Fit each on its own.")
        return PeriodTable(_swinging(system), periods)
    runs = as_runs("data", data)
    taken = [x for run in runs if (x := peaks.as_peaks(run, system))]
    named = any(run.peaks is not None for run in runs)
    if named and (
        len(taken) < len(runs) or any(x._kinds != ["peaks"] or x.u is not None for x in taken)
    ):
        raise InputError("One fit takes peaks alone, or recordings. Fit each on its own.")
    if not named and not (len(taken) == len(runs) and _far_apart(system, taken)):
        return None
    return peaks.Peaks(_swinging(system), taken)


def _far_apart(system: System, runs: list[Data]) -> bool:
    """Tell peaks from a motion that creeps back to rest, which would be sampled more often."""
    if all(peaks.alternate(data.peaks[:, 0] - system.hanging) for data in runs):
        return True
    structure, numbers = flatten(system)
    swings = SmallSwings(structure, np.ones(system._layout.size), np.zeros((0, 1)))
    poles, step = swings.poles(flat(numbers)), min(np.median(np.diff(data.t)) for data in runs)
    return bool(len(poles) and _SLOWER * step > 2 * np.pi / poles[0].imag)


def doubts(guess: System, data: object, result: Fit) -> tuple[str, ...]:
    """Doubt a fit that has taken what may be peaks for a creep back to rest."""
    runs = as_runs("data", data)
    if not all(peaks.as_peaks(run, guess) for run in runs):
        return ()
    pairs = [(guess.params.get(name, 0), result.params[name]) for name in result.stderr]
    ratios = [abs(new / old) for old, new in pairs if np.isscalar(old) and old]
    if not result.unidentifiable and all(1 / _FAR < ratio < _FAR for ratio in ratios):
        return ()
    return (
        f"{runs[0].source} shows no swing, and may hold only its peaks. If so, give them the role "
        "peaks. If it does creep back to rest, free fewer parameters or give a nearer guess.",
    )


def _swinging(system: System) -> System:
    if len(system.coords) != 1 or system._time_dependent:
        raise InputError(
            f"Peaks and periods are fitted to free swings of one coordinate, which {system.name} "
            "does not make. Record its motion instead."
        )
    return system


def fit_named(system: System, table: TurningTable, free: list[str], options: TableOptions) -> Fit:
    return _as_fit(
        _regression(_catalogue.with_terms(system, free), table, free, options).solve(), free
    )


def fit_automatic(
    system: System, table: TurningTable, known: Collection[str], options: TableOptions
) -> Fit:
    """Free what the table determines, and keep the laws of friction that it clearly calls for."""
    named = [*(options.bounds or ()), *(options.priors or ())]
    system = _catalogue.with_terms(system, [*known, *named])
    for name in known:
        check_choice("parameter in known:", name, system.params)
    free = list(dict.fromkeys([*_determined(system, table, known, options), *named]))
    best, kept, rows = _regression(system, table, free, options).solve(), [], len(table.measured)
    terms = [x for x in _catalogue.optional_terms(system) if x not in (*known, *free)]
    while table.shows_friction and terms and rows > 2 * (len(free) + 1):
        trials = {
            x: _regression(
                _catalogue.with_terms(best.system, [x]), table, [*free, x], options
            ).solve()
            for x in terms
        }
        name = min(trials, key=lambda name: trials[name].deviations.prod())
        if 2 * rows * np.log(best.deviations.prod() / trials[name].deviations.prod()) < _DECISIVE:
            break
        best, free, kept = trials[name], [*free, name], [*kept, name]
        terms.remove(name)
    return _as_fit(best, free, tuple(kept))


def _determined(
    system: System, table: TurningTable, known: Collection[str], options: TableOptions
) -> list[str]:
    """Return parameters whose effects differ. Gravity and the masses come last."""
    structure = flatten(system)[0]
    where, frictions = places(structure), friction_numbers(structure)
    own = [*candidates.own_parameters(system)[::-1], *{candidates.GRAVITY} & {*system.params}]
    own = [x for x in own if x not in (*known, *table.given) and len(where[x]) == 1]
    own = [x for x in own if table.shows_friction or not frictions[where[x]].all()]
    own.sort(key=lambda name: (candidates.is_mass(name), not frictions[where[name]].all()))
    regression = _regression(system, table, own, options._replace(bounds=None, priors=None))
    unknowns, chosen = regression.unknowns, []
    J = regression.first_slopes() if own else np.zeros((0, 0))
    sizes = np.where(unknowns.size > 0, unknowns.size, np.inf)[unknowns.free]
    least = _INDEPENDENT * np.maximum(np.linalg.norm(J, axis=1), 1 / sizes) if own else sizes
    for name in own:
        (k,) = np.flatnonzero(unknowns.free == where[name][0])
        if (norm := np.linalg.norm(J[k])) > least[k]:
            J, chosen = J - np.outer(J @ J[k], J[k]) / norm**2, [*chosen, name]
    if not chosen:
        raise InputError(f"{table.source} determines no parameter that is left. Know fewer.")
    return [x.name for x in system._declarations if x.name in chosen]


def _regression(
    system: System, table: TurningTable, free: list[str], options: TableOptions
) -> Regression:
    for name in free:
        check_choice("parameter in free:", name, system.params)
        if name in table.given:
            raise InputError(f"{table.source} gives {name} in each row. Free another, such as g.")
    structure, numbers = flatten(system)
    sensor = Direct(structure, table.channels, (), tuple(table.own))
    w = np.r_[flat(numbers), [*table.own.values()], np.zeros(len(table.channels))]
    has_offset = table.shows_offset if options.offset is None else options.offset
    offsets = [len(table.channels) - 1] * (has_offset and table.shows_friction)
    unknowns = declare(system, sensor, w, free, offsets, options.bounds, options.priors)
    return Regression(system, table, TurningPoints(structure, options.tol), unknowns, options.loss)


def _as_fit(solution: TableSolution, free: list[str], kept: tuple[str, ...] = ()) -> Fit:
    regression, system = solution.regression, solution.system
    table, turns, unknowns = regression.table, regression.turns, regression.unknowns
    w, found, size = solution.w, solution.uncertainty, count(turns.structure)
    at, stderr = unknowns.free, np.full(len(w), np.nan)
    names, errors = [unknowns.names[k] for k in at], np.sqrt(np.diag(found.covariance))
    moving = identifiability.moving_along(found.null, w[at], errors)
    covariance = reporting.without(found.covariance, moving)
    stderr[at] = np.sqrt(np.diag(covariance))
    lost = np.isinf(stderr) | ((unknowns.size > 0) & (stderr > np.maximum(unknowns.size, abs(w))))
    fixed = identifiability.combinations(names, w[at], unknowns.size[at], found, at >= size)

    problems = table.problems(solution.residuals)
    if not solution.converged:
        problems.append(verdict.NOT_CONVERGED)
    problems += verdict.about_priors(unknowns, w)
    if lost[at[at < size]].all() and not fixed:
        problems.append(verdict.NOTHING_DETERMINED)
    samples, where = table.samples(solution.residuals), places(turns.structure)
    half_period, height = turns.half_period(w[:size]), np.abs(samples["q"] - system.hanging).max()
    scales = np.r_[height, height * np.pi / half_period, np.ones(len(system.states))]
    swings = SmallSwings(turns.structure, scales, table.rates(half_period))
    quantities = {} if table.given else derived(swings, w, at, found)

    spread = np.sqrt(np.nanmean(samples["residuals"] ** 2, axis=0))
    unknown, shown = dict.fromkeys(samples["units"], np.nan), (at < size) | (at == len(w) - 1)
    by_name = unflatten(turns.structure, stderr).params
    said = ", ".join(candidates.described(system, name) for name in kept)
    notes = [f"Kept, since the peaks call for them: {said}."] * bool(kept)
    return Fit(
        stderr={name: reporting.plain_errors(by_name[name]) for name in free},
        sensor={unknowns.names[k]: (float(w[k]), float(stderr[k])) for k in at[at == len(w) - 1]},
        names=tuple(np.compress(shown, names).tolist()),
        covariance=covariance[shown][:, shown],
        widening=found.widening[shown],
        unidentifiable=tuple(name for name in free if lost[where[name]].any()),
        combinations=tuple(map(tuple, fixed)),
        at_bound=tuple(
            unknowns.names[k] for k in at if w[k] in (unknowns.lower[k], unknowns.upper[k])
        ),
        problems=tuple(problems),
        joined=True,
        noise=unknown,
        rms_residual=dict(zip(unknown, spread.tolist(), strict=True)),
        prediction_error=unknown,
        horizon=np.nan,
        notes=tuple(dict.fromkeys([*table.notes, *notes])),
        v=0 * samples["q"],
        derived={k: x for k, x in quantities.items() if table.shows_friction or k == "period"},
        kept=kept,
        **samples,
        **provenance(system, turns.choice, turns.tol),
    )
