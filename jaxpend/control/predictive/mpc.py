"""Nonlinear model predictive control: the public function, which checks and designs."""

import math
from collections.abc import Mapping

from jaxpend._arguments import positive_integer, positive_number
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike
from jaxpend.analysis.plant import Plant
from jaxpend.control.arguments import Bounds, check_bounds
from jaxpend.control.predictive import design
from jaxpend.control.predictive.controller import PredictiveController
from jaxpend.control.predictive.rehearsal import Rehearsal, rehearse
from jaxpend.control.predictive.sizes import HORIZON, Setting, setting_of
from jaxpend.control.regulator import check_has_inputs
from jaxpend.control.weights import Weight, by_name
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import position
from jaxpend.simulation.controller import check_timing
from jaxpend.simulation.sample import Estimator

MOST_NUMBERS = 2000  # in a plan, which the time to compile grows with
MOST_ITERATIONS, MOST_STARTS = 100, 10_000
_STAGES, _SAMPLES = 20, 5  # by default: in the horizon, and in a stage
_FINEST = 64  # a stage lasts a whole number of such parts of a sample, so that its count is exact


@in_float64
def mpc(
    system: System,
    horizon: float | None = None,
    rate: float | None = None,
    max_input: ArrayLike | None = None,
    bounds: Bounds = None,
    *,
    goal: ArrayLike | Mapping[str, float] | None = None,
    Q: Weight = None,
    R: Weight = None,
    stages: int | None = None,
    iterations: int = 1,
    delay: float = 0.0,
    estimator: Estimator | None = None,
    starts: int = 16,
) -> PredictiveController:
    """Return a nonlinear model predictive controller, which swings up and holds a goal.

    At each sample it improves a plan for the least ∫ xᵀQx + uᵀRu dt over the horizon, plus an
    estimate of the cost from there on, and applies the plan's first input.

    Args:
        system: The model, which needs inputs.
        horizon: How far it looks ahead, in s; by default about half a period of the slowest swing.
        rate: Samples a second; by default five in a stage.
        max_input: The largest size of each input; by default the system's own.
        bounds: `(low, high)` for coordinates, rates, states and inputs by name; None is no bound.
        goal: The position to hold, or some of its coordinates by name; upright by default.
        Q: The weight of q, v and z, as for `jp.lqr`; by default from their natural sizes.
        R: That of the inputs, likewise.
        stages: The parts of the horizon, in each of which the planned input is constant. By
            default 20, or as many as there are samples if those are fewer.
        iterations: Of the solver, at each sample.
        delay: The time from a sample until its command acts, in s. An estimator predicts across it.
        estimator: One from `jp.kalman`.
        starts: From how many starts the controller is rehearsed on its model. That chooses among a
            few estimates of the cost past the horizon, and sets `ok`. With 0 it takes the first.

    Returns:
        A controller to pass to `jp.simulate` as `u`, which warns if a bound could not be kept.

    Raises:
        jp.Error: No controller could hold the goal within the limits, or the plan is too large.

    Examples:
        >>> weak = jp.mpc(jp.systems.pendulum(), horizon=0.5, rate=100, max_input=3, starts=0)
        >>> all(weak.poles.real < 0)
        True
    """
    check_has_inputs(system, "mpc")
    horizon = None if horizon is None else positive_number("horizon", horizon)
    iterations = _count("iterations", iterations, MOST_ITERATIONS)
    starts = 0 if starts == 0 and starts is not False else _count("starts", starts, MOST_STARTS)
    plant, limits = Plant(system), check_bounds(system, bounds, max_input)
    if isinstance(goal, Mapping):
        goal = by_name("goal", goal, system.coords, system.upright)
    setting = setting_of(plant, position("goal", goal, system, system.upright), limits, horizon)
    timing = _timing(setting, horizon, rate, stages, iterations)
    delay = check_timing(timing.rate, delay, estimator)[1]
    regulator, laws = design.laws(setting, timing, *design.weights(setting, Q, R))

    tried: list[tuple[Rehearsal, PredictiveController]] = []
    for law in laws:
        controller = PredictiveController(law, setting, timing, regulator, delay, estimator)
        if not starts:
            return controller
        tried.append((rehearse(controller, setting, starts), controller))
        if tried[-1][0].passed.all():
            break
    rehearsal, controller = max(tried, key=lambda pair: pair[0].merit)
    return replaced(controller, rehearsal=rehearsal)


def _count(name: str, value: int, most: int, least: int = 1) -> int:
    if not least <= (count := positive_integer(name, value)) <= most:
        raise InputError(f"{name} must be from {least} to {most:,}, not {count:,}.")
    return count


def _timing(
    setting: Setting, horizon: float | None, rate: float | None, stages: int | None, iterations: int
) -> design.Timing:
    most = MOST_NUMBERS // (len(setting.x) + len(setting.u))
    stages = None if stages is None else _count("stages", stages, most, least=2)
    horizon = horizon or HORIZON / setting.pace
    if rate is None:
        rate = float(f"{_SAMPLES * (stages or _STAGES) / horizon:.2g}")
    samples = horizon * (rate := positive_number("rate", rate)) * (1 + 1e-9)
    stages = stages or max(min(_STAGES, most, math.floor(min(samples, most))), 2)
    if samples < stages:
        raise InputError(
            f"A horizon of {horizon:g} s holds {samples:.3g} samples, too few for {stages} stages. "
            "Lengthen it, or raise the rate."
        )
    return design.Timing(rate, stages, round(_FINEST * samples / stages) / _FINEST, iterations)
