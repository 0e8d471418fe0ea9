"""Find the best basin: many rough solves, the best of them carried further, then varied."""

import numpy as np

from jaxpend.control import guesses
from jaxpend.control.collocation import Collocation
from jaxpend.control.newton import Penalties, Solver

# Intervals for each radian of the fastest natural motion. On fewer, the solver learns to live off
# the error of the discretisation.
_INTERVALS_PER_RADIAN, _LEAST_INTERVALS = 3, 40
_USUAL_STARTS, _USUAL_WORK = 264, 310  # fewer once the intervals times the coordinates are more
_ROUND, _ENOUGH_HITS, _WINDINGS = 24, 6, 4
_SAME = 3e-3  # merits this close belong to one basin
_FIRST_PENALTIES = (30.0, 30.0, 300.0, 3000.0)  # a soft start roams further, a stiff one stays put
_BARRIER, _VARIED = 1e-6, 0.5


def intervals_for(problem: Collocation) -> int:
    radians = problem.task.scales.fast * problem.task.durations[1]
    return max(_LEAST_INTERVALS, round(_INTERVALS_PER_RADIAN * radians))


def penalties(rho: float, barrier: float = _BARRIER) -> Penalties:
    return Penalties(rho, max(10.0, rho / 10), barrier)


def search(
    problem: Collocation, intervals: int, starts: int | None, rng: np.random.Generator
) -> tuple[list[Solver], int]:
    """Return one solver for each basin, the best first, and the number of starts.

    The first starts are fresh guesses. Of the later ones, half are variations of the best.
    """
    usual = round(_USUAL_STARTS * min(1, _USUAL_WORK / (intervals * problem.task.plant.n)))
    total, done, kept = starts or max(_ROUND, usual), 0, []
    while done < total:
        rough = []
        for k in range(min(_ROUND, total - done)):
            if kept and done >= total / 2 and rng.random() < _VARIED:
                parents = _parents(kept)
                w = guesses.varied(problem, parents[rng.integers(len(parents))].w, rng)
            else:
                w = guesses.swinging(problem, intervals, rng)
            rough.append(_rough(Solver(problem, w), _FIRST_PENALTIES[k % len(_FIRST_PENALTIES)]))
        rough.sort(key=lambda solver: solver.merit)
        kept += [further(solver) for solver in rough[: 1 + len(rough) // 3]]
        kept.sort(key=lambda solver: solver.merit)
        done += len(rough)
        if starts is None and sum(_same(x, kept[0]) for x in kept) >= _ENOUGH_HITS * done / _ROUND:
            break
    return distinct(kept), done


def _parents(kept: list[Solver]) -> list[Solver]:
    """Return the best of all, and the best of each good way to wind, mirror images aside."""
    by_winding: dict[bytes, Solver] = {}
    for solver in kept:
        way = (solver.w[-1] - solver.w[0])[np.flatnonzero(solver.problem.task.turns)].round(3)
        by_winding.setdefault((way * np.sign(way[:1]) + 0.0).tobytes(), solver)
    return distinct(kept)[:2] + list(by_winding.values())[:_WINDINGS]


def _rough(solver: Solver, first: float) -> Solver:
    solver.minimize(penalties(first), 1e-3, 25)
    solver.minimize(penalties(max(first, 300.0)), 1e-3, 25)
    solver.minimize(penalties(1000.0), 1e-3, 8)
    return solver


def further(solver: Solver) -> Solver:
    solver.minimize(penalties(1000.0), 1e-5, 60)
    solver.minimize(penalties(3e4), 1e-5, 25)
    return solver


def _same(a: Solver, b: Solver) -> bool:
    return abs(a.merit - b.merit) <= _SAME * abs(b.merit)


def distinct(solvers: list[Solver]) -> list[Solver]:
    return [x for k, x in enumerate(solvers) if k == 0 or not _same(x, solvers[k - 1])]
