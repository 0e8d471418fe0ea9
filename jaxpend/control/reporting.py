"""Gather what was found and proved into a plan."""

import numpy as np

from jaxpend._errors import InputError
from jaxpend.control import proof
from jaxpend.control.collocation import Collocation
from jaxpend.control.plan import Plan
from jaxpend.control.proof import Prover
from jaxpend.control.refinement import Refined
from jaxpend.control.tracking import Tracker, usual_weights
from jaxpend.simulation.result import provenance
from jaxpend.simulation.simulate import simulate

_BINDS = 1e-4  # the change in the scaled cost when a limit is moved by its own size
_MOST_STEPS = 1000  # of a replay, for each interval


def as_plan(refined: Refined, prover: Prover, starts: int) -> Plan:
    problem, z = prover.problem, refined.z
    task, n = problem.task, problem.form.n
    t, (x, u) = (
        np.linspace(0, problem.duration(z), len(z)),
        np.hsplit(z[:, : len(task.names)], [2 * n]),
    )
    miss = np.where(np.isnan(task.goal), np.nan, x[-1] - refined.target[: 2 * n])
    binding = _binding(problem, refined.pressures)
    problems = _problems(problem, refined, miss, binding)
    max_input, sizes = (
        np.maximum(task.upper, -task.lower)[2 * n :],
        problem.sizes[: len(task.names)],
    )

    K, tracked = np.full((len(t), u.shape[1], 2 * n), np.nan), np.nan
    try:
        weights = usual_weights(sizes[: 2 * n], sizes[2 * n :])
        tracker = None if problems else Tracker(task.plant, t, x, u, weights, max_input)
    except InputError:  # an end that no LQR can hold is still an end
        tracker = None
    if tracker:
        options = {"tol": 1e-10, "max_steps": _MOST_STEPS * len(t), "max_dt": t[1]}
        run = simulate(task.plant.system, x[0, :n], x[0, n:], t[[0, -1]], tracker, **options)
        K, tracked = tracker.K, np.abs(np.r_[run.q[-1], run.v[-1]] - x[-1]).max()
    end, choice = prover.replay(z)
    return Plan(
        t=t,
        q=x[:, :n],
        v=x[:, n:],
        u=u,
        K=K,
        cost=problem.cost(z),
        problems=tuple(problems),
        miss=miss,
        binding=binding,
        max_input=max_input,
        sizes=sizes,
        interval_error=refined.proof.miss,
        replay_error=float(np.abs(end - x[-1]).max()),
        tracked_error=float(tracked),
        starts=starts,
        **provenance(task.plant.system, choice, proof.TOL),
    )


def _limits(problem: Collocation) -> list[str]:
    """Name the limits, in the order of the pressures."""
    task, form = problem.task, problem.form
    names = [*task.names, *["duration"] * form.free_duration]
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
    stops = len(task.plant.system.events)
    paths = [f"path[{k}] ≤ 0" for k in range(task.paths - stops)]
    paths += [f"staying clear of event {k}" for k in range(stops)]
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
    return found
