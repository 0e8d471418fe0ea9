"""Fit a system's parameters to recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from jaxpend._arguments import check_fits_in_memory, flag, positive_integer, positive_number
from jaxpend._errors import InputError, check_choice
from jaxpend._platform import one_blas_thread
from jaxpend._precision import FLOAT64, check_tolerance, in_float64
from jaxpend._types import UserFunction
from jaxpend.engines.devices import DEVICES
from jaxpend.fitting import automatic, delay, descent, hints, joining, prediction, reporting
from jaxpend.fitting.accelerometer import Accelerometer
from jaxpend.fitting.data import Data, as_runs
from jaxpend.fitting.disturbances import free_stretches
from jaxpend.fitting.estimation import estimate, follow
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.losses import LOSSES
from jaxpend.fitting.markers import Markers
from jaxpend.fitting.observed import Observed
from jaxpend.fitting.prediction import Trial
from jaxpend.fitting.recordings import Survey, survey
from jaxpend.fitting.result import Fit
from jaxpend.fitting.sensors import Direct, Sensor
from jaxpend.fitting.shadow import Shadow
from jaxpend.fitting.shooting import Model
from jaxpend.fitting.tables import fit as tables
from jaxpend.fitting.tables.periods import Periods
from jaxpend.fitting.tables.table import TurningTable
from jaxpend.fitting.unknowns import Pairs, declare, is_network
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.structure import flat, flatten
from jaxpend.mechanics.system import System
from jaxpend.ode.drive import Samples
from jaxpend.results.result import also_on
from jaxpend.simulation.checks import check_single
from jaxpend.systems._catalogue import with_terms

if TYPE_CHECKING:
    from optax import GradientTransformation

Runs: TypeAlias = Data | Sequence[Data]
Offsets: TypeAlias = bool | str | Sequence[str]
Stage: TypeAlias = Literal["only", "first", "last"]  # free="auto" fits before and after it chooses
AUTO = "auto"
MOST_FREE = 300  # numbers for which the Jacobian is formed
_STEPS = 500
_SENSORS = {"markers": Markers, "x": Shadow, "acceleration": Accelerometer}


class FitOptions(NamedTuple):
    observe: UserFunction | None
    offsets: Offsets
    bounds: Pairs | None
    priors: Pairs | None
    loss: str | UserFunction
    optimizer: "GradientTransformation | None"
    steps: int | None
    validation: Runs | None
    tol: float
    device: str
    known: Sequence[str]


@in_float64
def fit(
    system: System,
    data: Runs | Periods | Sequence[Periods],
    free: Sequence[str] = "auto",
    *,
    known: Sequence[str] = (),
    observe: UserFunction | None = None,
    offsets: Offsets = "auto",
    bounds: Pairs | None = None,
    priors: Pairs | None = None,
    loss: str | UserFunction = "squared",
    optimizer: "GradientTransformation | None" = None,
    steps: int | None = None,
    validation: Runs | None = None,
    tol: float = 1e-10,
    device: str = "auto",
) -> Fit:
    """Fit parameters to recordings by multiple shooting, and give their standard errors.

    The system's values are the first guess, and may be a few times off, or zero. A model that does
    not explain the data raises nothing: the result's `ok` is false. The work is in float64.
    Coordinates and first-order states that were not measured are estimated along the way.

    Args:
        system: The model.
        data: One run or several, from `jp.read` or `jp.Data`, or a table of `jp.Periods`.
        free: The parameters to fit. "auto" frees those that the data determine, and keeps the
            further terms that improve predictions of held-out data. Naming a term's parameter,
            such as `c1`, `dry_theta` or `delay`, gives the system that term.
        known: The parameters that "auto" must leave as they are.
        observe: What the data's `y` measures, as `observe(q, v, p)` or `observe(q, v, p, z)`.
        offsets: The channels whose zero is fitted too: names, True for all or False for none.
            "auto" takes a gyroscope's, and angles that are plainly off.
        bounds: `(low, high)` by parameter, with None for no bound. Masses, lengths, inertias and
            parameters that only the dissipation reads stay at or above zero by default.
        priors: `(mean, standard deviation)` by parameter, for what is known beforehand.
        loss: "squared", or "huber" or "cauchy" against outliers. With an optimizer, also a
            function from the residuals, (samples, channels), to a scalar.
        optimizer: An Optax optimizer, for a custom loss or a network's weights. The default is
            Gauss–Newton, or L-BFGS for a network or for more than 300 free numbers.
        steps: How many steps it or L-BFGS takes; 500 by default.
        validation: Runs on which to measure the predictions. By default that is the last fifth of
            the data, with parameters fitted to the rest.
        tol: The tolerance of an integration step.
        device: Where the segments are integrated, as for `jp.simulate`.

    Returns:
        A `jp.Fit`, with the values, their errors, the states along the data and a verdict.

    Raises:
        jp.Error: A name is unknown, the data show too little, or the guess cannot be integrated.

    Examples:
        >>> t = np.linspace(0, 5, 200)
        >>> data = jp.Data(t, jp.simulate(jp.systems.pendulum(l=0.9), [1.0], t=t).q)
        >>> print(f"{jp.fit(jp.systems.pendulum(), data, free=['l']).params['l']:.3f}")
        0.900
    """
    how = (loss, optimizer, steps, validation, tol, device, known)
    options = FitOptions(observe, offsets, bounds, priors, *how)
    check_single(system, "fit")
    if observe is None and (table := tables.as_table(system, data)):
        return _fit_table(system, table, _names("free", free), _checked(options))
    result = run(system, as_runs("data", data), free, options)[0]
    doubts = () if observe else tables.doubts(system, data, result)
    return replaced(result, problems=(*doubts, *result.problems))


def _fit_table(system: System, table: TurningTable, free: list[str], options: FitOptions) -> Fit:
    for name in ("optimizer", "steps", "validation"):
        if getattr(options, name) is not None:
            raise InputError(f"{name}= is for recordings, not for peaks or periods. Leave it out.")
    sensor = Direct(flatten(system)[0], table.channels[-1:], (0,))
    offset = None if options.offsets == AUTO else bool(_offsets(sensor, options.offsets)[0])
    loss = LOSSES[str(options.loss)]  # one of a user's own needs an optimizer
    how = tables.TableOptions(options.bounds, options.priors, loss, offset, options.tol)
    if _is_automatic(system, free, options):
        known = _names("known", options.known) if options.known else []
        return tables.fit_automatic(system, table, known, how)
    return tables.fit_named(system, table, free, how)


def _is_automatic(system: System, free: Sequence[str], options: FitOptions) -> bool:
    if _names("free", free) == [AUTO] and AUTO not in system.params:
        return True
    if options.known:
        raise InputError("known is for free='auto'. With a list, all that it leaves out is held.")
    return False


def run(system: System, data: Runs, free: Sequence[str], options: FitOptions) -> tuple[Fit, Trial]:
    if _is_automatic(system, free, options):
        return _run_automatic(system, data, options)
    return _run_named(system, data, free, options, "only")


def _run_automatic(system: System, data: Runs, options: FitOptions) -> tuple[Fit, Trial]:
    """Fit the system's own parameters, choose from there, and fit what was chosen."""
    if options.optimizer is not None:
        raise InputError("An optimizer fits the parameters that you name. List them in free.")
    known = _names("known", options.known) if options.known else []
    limits = [x for x in (options.bounds, options.priors) if isinstance(x, Mapping)]
    named = [name for pairs in limits for name in pairs]
    system = with_terms(system, [*known, *named], shifted=True)
    for name in known:
        check_choice("parameter in known:", name, system.params)
    first = automatic.first_free(system, known, named)
    trial = _run_named(system, data, first, options._replace(validation=None), "first")[1]
    assert trial.fitted
    doubtful = _offsets(trial.model.sensor, options.offsets)[1]
    with one_blas_thread():
        chosen = automatic.select(system, trial.fitted, trial.survey, known, named, doubtful)
    bounds = {**chosen.bounds, **(options.bounds or {})}
    options = options._replace(offsets=chosen.offsets, bounds=bounds)
    result, trial = _run_named(chosen.system, trial.survey.runs, chosen.free, options, "last")
    return replaced(result, kept=tuple(chosen.kept), notes=(*result.notes, *chosen.notes)), trial


def _run_named(
    system: System, data: Runs, free: Sequence[str], options: FitOptions, stage: Stage
) -> tuple[Fit, Trial]:
    runs, free = as_runs("data", data), _names("free", free)
    others = [] if options.validation is None else as_runs("validation", options.validation)
    system = with_terms(system, free, shifted=True)
    for name in free:
        check_choice("parameter in free:", name, system.params)
    options = _checked(options)
    kinds = {kind: x.source for x in runs + others for kind in x._kinds}
    if len(kinds) > 1 and options.observe is None:
        raise InputError(
            f"{' with '.join(dict.fromkeys(kinds.values()))} holds {' and '.join(kinds)}, but one "
            "fit takes one kind of measurement. Leave one out, or give all as y, with observe=."
        )
    sensor = _sensor(system, runs, options.observe)
    own = sensor.first_guess([sensor.measured(data) for data in runs])
    w = np.concatenate([flat(flatten(system)[1]), own, np.zeros(len(sensor.channels))])
    offsets, doubtful = _offsets(sensor, options.offsets)
    bounds = delay.bounded(system, free, runs, options.bounds)
    unknowns = declare(system, sensor, w, free, offsets, bounds, options.priors)
    # Gauss–Newton crawls among a network's weights, most of which the data barely hold.
    has_network = any(is_network(system.params[name]) for name in free)
    descends = options.optimizer is not None or has_network or len(unknowns.free) > MOST_FREE
    if options.steps is not None and not descends:
        raise InputError("steps counts an optimizer's steps. Pass optimizer=, or leave steps out.")
    # The matrices are small, and BLAS's idle threads would hold the cores that the kernel needs.
    with one_blas_thread():
        surveyed = survey(system, sensor, unknowns.guess, runs)
        model = Model(system, sensor, unknowns, options.tol, surveyed.scales, options.device)
        _check_size(model, surveyed, descends)

        loss = LOSSES["squared" if callable(options.loss) else options.loss]
        may_hold = not any(isinstance(data.u, Samples) for data in runs)
        arrays = [k for k in unknowns.free if unknowns.names[k].endswith("]")]
        found = estimate(
            model.fixing(arrays) if descends else model,
            surveyed,
            loss,
            doubtful,
            may_hold,
            stage == "last",
        )
        if not descends and (cut := free_stretches(found.joined, surveyed, runs)):
            return _run_named(system, cut, free, options, stage)
        model = found.joined.shooting.model.freeing(arrays)
        used = {found.joined.shooting.flow.choice.device}
        if descends:
            joined, device = _descended(model, found.joined, surveyed, options)
            found, used = found._replace(joined=joined), used | {device}
        if not others:
            trial = prediction.by_holding_out(found.joined, surveyed, not descends)
        else:
            there = survey(system, sensor, found.joined.w, others)
            there = replace(there, half_period=surveyed.half_period)
            followed = follow(found, there)
            if cut := free_stretches(followed, there, others):
                return _run_named(system, runs, free, options._replace(validation=cut), stage)
            trial = prediction.on_own_runs(followed, surveyed)
            runs = runs + [data for data in others if data._disturbed]  # for their notes
        result = reporting.as_fit(found, runs, surveyed, trial, free, model.unknowns.free)
        notes = [*result.notes, *trial.notes]
        if stage == "only" and not descends:
            notes += hints.explanations(found.joined, surveyed, free, doubtful)
    result = replaced(result, notes=tuple(notes))
    result = delay.with_states(result, found.joined.shooting.recordings)
    return also_on(result, used), trial


def _descended(
    model: Model, start: Joined, surveyed: Survey, options: FitOptions
) -> tuple[Joined, str]:
    """Descend on the data that are not held out, and follow all the data with what is found."""
    recordings, custom = start.shooting.recordings, options.loss if callable(options.loss) else None
    bounds = start.shooting.bounds if options.validation else prediction.seen_bounds(start.shooting)
    steps = options.steps or _STEPS
    w, device = descent.descend(model, start, bounds, surveyed, options.optimizer, steps, custom)
    followed = joining.join(model.fixing(), w, recordings, surveyed, start.weights.loss)
    followed = joining.with_all_samples(followed, surveyed)
    has_errors = len(model.unknowns.free) <= MOST_FREE
    return joining.relinearized(followed, model) if has_errors else followed, device


def _names(argument: str, names: object) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple | set) or not listed:
        raise InputError(f"{argument} must list names, as in {argument}=['l', 'b'], not {names!r}.")
    return sorted(listed) if isinstance(listed, set) else list(dict.fromkeys(listed))


def _checked(options: FitOptions) -> FitOptions:
    if options.observe is not None and not callable(options.observe):
        raise InputError("observe must be a function observe(q, v, p).")
    if not callable(options.loss):
        check_choice("loss", options.loss, LOSSES)
    elif options.optimizer is None:
        raise InputError("A loss of your own needs an optimizer, as in optimizer=optax.adam(1e-2).")
    if options.optimizer is not None and not hasattr(options.optimizer, "update"):
        raise InputError("optimizer must be one of Optax, as in optimizer=optax.adam(1e-2).")
    check_choice("device", options.device, DEVICES)
    tol = positive_number("tol", options.tol)
    check_tolerance(tol, FLOAT64)
    steps = None if options.steps is None else positive_integer("steps", options.steps)
    return options._replace(tol=tol, steps=steps)


def _sensor(system: System, runs: list[Data], observe: UserFunction | None) -> Sensor:
    structure = flatten(system)[0]
    if observe is not None:
        return Observed(observe, system, structure, runs)
    if "y" in runs[0]._kinds:
        raise InputError("The data hold only y. Say what it measures with observe=.")
    return _SENSORS.get(runs[0]._kinds[0], Direct).of(system, structure, runs)


def _offsets(sensor: Sensor, offsets: Offsets) -> tuple[list[int], list[int]]:
    """Return the channels that get an offset, and those that may."""
    if isinstance(offsets, str) and offsets == "auto":
        likely, wrapped = sensor.likely_offsets(), sensor.wrapped
        return [k for k in likely if not wrapped[k]], [k for k in likely if wrapped[k]]
    if not isinstance(offsets, str | list | tuple | set):
        return list(range(len(sensor.names) * flag("offsets, if it lists no names,", offsets))), []
    chosen = _names("offsets", offsets) if offsets or offsets == "" else []
    for name in chosen:
        check_choice("measured channel in offsets:", name, sensor.names)
    return list(map(sensor.names.index, chosen)), []


def _check_size(model: Model, surveyed: Survey, descends: bool) -> None:
    size, free = model.layout.size, len(model.unknowns.free)
    values = sum(np.isfinite(r.y).sum() for r in surveyed.recordings)
    least = 2 * (free + size * len(surveyed.recordings))
    if not descends and values < least:
        raise InputError(
            f"There are too few samples: {values} values, where {free} free numbers and the start "
            f"need at least {least}. Record for longer, or free fewer parameters."
        )
    samples, channels = sum(len(r.t) for r in surveyed.recordings), len(model.sensor.channels)
    check_fits_in_memory(
        f"A fit to {samples:,} samples",
        8 * samples * (size + min(free, MOST_FREE)) * (3 * size + 5 * channels),
        "Use every tenth sample, or fewer runs.",
    )
