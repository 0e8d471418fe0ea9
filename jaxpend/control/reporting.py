"""Gather what was found and proved into a plan."""

import dataclasses

import numpy as np

from jaxpend._errors import InputError
from jaxpend._types import UserFunction
from jaxpend.control import proof
from jaxpend.control.collocation import Collocation
from jaxpend.control.plan import PathSizes, Plan
from jaxpend.control.refinement import Refined
from jaxpend.control.tracking import track
from jaxpend.results.result import provenance

_BINDS = 1e-4  # the change in the scaled cost when a limit is moved by its own size


def as_plan(problem: Collocation, refined: Refined, starts: int, path: UserFunction | None) -> Plan:
    task, w, t = problem.task, refined.w, problem.times(refined.w)
    (x, u, *_), (q, v, z) = problem.form.knot.unpack(w), problem.form.state.unpack(w)
    miss = np.where(np.isnan(task.goal), np.nan, x[-1] - refined.target[: len(task.goal)])
    binding = _binding(problem, refined.pressures)
    problems = _problems(problem, refined, miss, binding)
    own_paths = task.functions.paths - len(task.functions.sides) - task.plant.system._gaps
    paths = PathSizes(problem.units[problem.form.first_inequality :][:own_paths].tolist())
    paths.function = path
    bounds = {
        name: (float(low) if low > -np.inf else None, float(high) if high < np.inf else None)
        for name, low, high in zip(task.names, task.lower, task.upper, strict=True)
        if low > -np.inf or high < np.inf
    }

    def error(end: np.ndarray) -> float:
        return float(np.abs((end - x[-1]) / task.scales.x).max())

    plan = Plan(
        t=t,
        q=q,
        v=v,
        z=z if z.size else None,
        u=u,
        K=np.full((len(t), u.shape[1], x.shape[1]), np.nan),
        cost=problem.cost(w),
        problems=tuple(problems),
        miss=miss,
        binding=binding,
        max_input=np.maximum(task.upper, -task.lower)[x.shape[1] :],
        sizes=problem.sizes[: len(task.names)],
        interval_error=refined.proof.miss,
        replay_error=error(proof.flown(problem, w)),
        tracked_error=np.nan,
        starts=starts,
        bounds=bounds,
        _path=paths,
        **provenance(task.plant.system, refined.proof.choice, proof.TOL),
    )
    try:
        tracker = track(plan)
    except InputError:  # a miss has no gains, and an end that no LQR can hold is still an end
        return plan
    tracked = error(proof.flown(problem, w, tracker))
    return dataclasses.replace(plan, K=tracker.K, tracked_error=tracked)


def _limits(problem: Collocation) -> list[str]:
    """Name the limits, in the order of the pressures."""
    task, form = problem.task, problem.form
    names = [*task.names, *task.plant.system.states, *["duration"] * form.free_duration]
    sides = []
    for sign, own, other in (
        ("≤", problem.upper, problem.lower),
        ("≥", problem.lower, problem.upper),
    ):
        sides += [
            f"|{name}| ≤ {abs(x):g}" if x == -y else f"{name} {sign} {x:g}"
            for name, x, y in zip(names, own, other, strict=True)
        ]
    inputs = task.plant.system.inputs
    rates = [f"|d{inputs[k]}/dt| ≤ {task.max_input_rate[k]:g}" for k in form.limited_rates]
    stops, gaps = len(task.plant.system.events), task.plant.system._gaps
    paths = [f"path[{k}] ≤ 0" for k in range(task.functions.paths - stops - gaps)]
    paths += [f"staying clear of event {k}" for k in range(stops)]
    paths += [f"keeping gap {k} open" for k in range(gaps)]
    return [*sides, *paths, *rates, *rates]


def _binding(problem: Collocation, pressures: np.ndarray) -> tuple[str, ...]:
    names, least = _limits(problem), max(_BINDS, 0.02 * pressures.max())
    return tuple(dict.fromkeys(names[k] for k in np.argsort(-pressures) if pressures[k] > least))


def _problems(
    problem: Collocation, refined: Refined, miss: np.ndarray, binding: tuple[str, ...]
) -> list[str]:
    found, names = [], problem.task.names
    off = np.nan_to_num(np.abs(miss)) / problem.sizes[: len(miss)]
    limits = (
        f"The limit that binds is {' and '.join(binding[:2])}: relax it"
        if binding
        else "No limit binds: try more starts"
    )
    if off.max() > proof.MOST_MISS:
        worst = [k for k in np.argsort(-off)[:3] if off[k] > 0.1 * off.max()]
        by = ", ".join(f"{abs(miss[k]):.3g} in {names[k]}" for k in worst)
        found.append(
            f"No way to the goal was found. The nearest misses it by {by}.\n{limits}, or allow "
            "more time."
        )
    if refined.proof.miss > proof.MOST_MISS:
        cure = "" if found else f"\n{limits}, or use more knots."
        found.append(
            f"The true motion leaves the plan by {refined.proof.miss:.1e} within an interval.{cure}"
        )
    if (excess := refined.proof.excess(problem)) > proof.MOST_EXCESS:
        found.append(f"The motion passes a limit by {excess:.1e} of its natural size.")
    if not np.isfinite(cost := problem.cost(refined.w)):
        found.append(f"The cost is {cost} on this motion. Make it finite wherever the plan may go.")
    return found
