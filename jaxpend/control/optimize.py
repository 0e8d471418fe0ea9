"""Plan a motion: the general problem, and the swing-up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline
from threadpoolctl import threadpool_limits

from jaxpend._arguments import generator, increasing_times, positive_integer, real_array
from jaxpend._errors import InputError, check_choice
from jaxpend._precision import in_float64
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control import arguments, guesses, refinement, reporting, search
from jaxpend.control.collocation import Collocation
from jaxpend.control.functions import UserFunction
from jaxpend.control.newton import Solver
from jaxpend.control.pair import check_stabilisable
from jaxpend.control.plan import Plan
from jaxpend.control.proof import Prover
from jaxpend.control.regulator import check_has_inputs, holding_within, linear_pair
from jaxpend.control.task import Task
from jaxpend.mechanics.system import System

MOST_KNOTS = 100_000
_LEAST_KNOTS, _USUAL_INTERVALS = 5, 200
_OPTIONS = ("cost", "final_cost", "max_input_rate", "path", "guess", "knots", "starts", "seed")


@in_float64
def optimize_trajectory(
    system: System,
    duration: float | tuple[float, float],
    *,
    start: Any = None,
    goal: Any = None,
    cost: UserFunction | None = None,
    final_cost: UserFunction | None = None,
    max_input: Any = None,
    max_input_rate: Any = None,
    bounds: Mapping[str, Any] | None = None,
    path: UserFunction | None = None,
    guess: Any = None,
    knots: int | None = None,
    starts: int | None = None,
    seed: int = 0,
) -> Plan:
    """Return the input of least cost that takes the system from `start` to `goal`.

    No guess is needed. A task that cannot be done raises nothing: the plan's `ok` is false, and it
    holds the nearest miss.

    Args:
        system: A system with inputs.
        duration: In s, or `(shortest, longest)` to leave it free.
        start: A position, at rest, or a dict of coordinates and rates by name. What it leaves out
            is as when hanging at rest.
        goal: Likewise, but what it leaves out is free. An angle counts modulo 2π, unless a spring
            tells its turns apart.
        cost: `cost(q, v, t, p, u)`, which is integrated; the sum of the squared inputs by default.
        final_cost: `final_cost(q, v, t, p)`, which is added at the end.
        max_input: The largest size of each input.
        max_input_rate: That of its change per second.
        bounds: `(low, high)` for coordinates, rates and inputs by name, with None for no bound.
        path: `path(q, v, t, p, u)`, a number or a vector that must stay at or below zero.
        guess: A plan or a run to start from, in place of the search.
        knots: The number of times in the plan; by default as many as its accuracy needs.
        starts: How many guesses to try; by default up to 264, and none besides a `guess`.
        seed: Of the random guesses.
    """
    check_has_inputs(system, "optimize_trajectory")
    n = len(system.coords)
    start = arguments.state("start", start, system, np.r_[system.hanging, np.zeros(n)])
    goal = arguments.state("goal", goal, system, np.full(2 * n, np.nan))
    limits, functions = (max_input, max_input_rate, bounds), (cost, final_cost, path)
    task = arguments.as_task(Plant(system), duration, start, goal, *limits, functions)
    return _solve(task, guess, knots, starts, seed, path)


@in_float64
def swing_up(
    system: System,
    duration: float | tuple[float, float],
    max_input: Any = None,
    bounds: Mapping[str, Any] | None = None,
    start: Any = None,
    goal: Any = None,
    **options: Any,
) -> Plan:
    """Return the input of least ∫u² dt that takes the system from hanging to upright, at rest.

    Args:
        system: A system with inputs.
        duration: In s, or `(shortest, longest)` to leave it free.
        max_input: The largest size of each input.
        bounds: `(low, high)` for coordinates, rates and inputs by name.
        start: Another position to start from, or a dict of the coordinates that differ.
        goal: Another position to end at, likewise. A controller must be able to hold it.
        **options: The other arguments of `jp.optimize_trajectory`, such as `seed`.
    """
    check_has_inputs(system, "swing_up")
    for option in options:
        check_choice("option", option, _OPTIONS)
    plant, n = Plant(system), len(system.coords)
    end = arguments.state("goal", goal, system, np.r_[system.upright, np.zeros(n)])
    q = np.where(np.isnan(end[:n]), system.upright, end[:n])
    lower, upper = arguments.input_bounds(system, bounds, max_input)
    u = holding_within(plant, q, "The goal", lower, upper)
    check_stabilisable(linear_pair(plant, q, u), system.coords, f"at the goal {listed(q)}")
    goal = {
        name: None if np.isnan(x) else x
        for name, x in zip(system.coords + system.rates, end, strict=True)
    }
    return optimize_trajectory(
        system, duration, start=start, goal=goal, max_input=max_input, bounds=bounds, **options
    )


def _solve(
    task: Task, guess: Any, knots: Any, starts: Any, seed: Any, path: UserFunction | None
) -> Plan:
    knots = None if knots is None else positive_integer("knots", knots)
    if knots is not None and not _LEAST_KNOTS <= knots <= MOST_KNOTS:
        raise InputError(f"knots must be from {_LEAST_KNOTS} to {MOST_KNOTS:,}, not {knots:,}.")
    starts = None if starts is None else positive_integer("starts", starts)
    rng = generator(seed)
    with threadpool_limits(1):
        problem = Collocation(task)
        rough = search.intervals_for(problem)
        fine = knots - 1 if knots else max(2 * rough, _USUAL_INTERVALS)
        found = search.Found([], 0)
        if guess is None or starts:
            found = search.search(problem, min(rough, fine), starts, rng)
        if guess is not None:
            warm = Solver(problem, _as_knots(problem, guess, fine))
            found = search.with_warm_start(found, warm)
        prover = Prover(problem)
        refined = refinement.refine(found.best, fine, knots is None, prover)
        return reporting.as_plan(refined, prover, found.starts, path)


def _as_knots(problem: Collocation, guess: Any, intervals: int) -> np.ndarray:
    """Stretch a motion to the task's duration, and bend it to the task's ends."""
    task, n = problem.task, problem.form.n
    if not all(hasattr(guess, name) for name in "tqu"):
        raise InputError(f"guess must be a plan or a run, not a {type(guess).__name__}.")
    t = increasing_times("guess.t", guess.t, at_least=2)
    q, u = real_array("guess.q", guess.q), real_array("guess.u", guess.u)
    if (q.shape, u.shape) != ((len(t), n), (len(t), problem.form.m)):
        raise InputError(
            f"guess has q of shape {q.shape} and u of shape {u.shape}: it is not one motion of "
            "this system."
        )
    at, share = np.linspace(t[0], t[-1], intervals + 1), np.linspace(0, 1, intervals + 1)[:, None]
    q, u = CubicSpline(t, q)(at), make_interp_spline(t, u, k=1)(at)
    end = -np.nan_to_num(task.miss(np.r_[q[-1], 0 * q[-1]])[:n])
    q += (1 - share) * (task.start[:n] - q[0]) + share * end
    return guesses.as_knots(problem, q, float(np.clip(t[-1] - t[0], *task.durations)), u)
