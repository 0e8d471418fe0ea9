"""From a rough solution to one that the true motion follows."""

from typing import NamedTuple

import numpy as np

from jaxpend.control.collocation import Collocation
from jaxpend.control.newton import Penalties, Solver
from jaxpend.control.proof import MOST_EXCESS, MOST_MISS, Proof, prove
from jaxpend.control.search import further, penalties

_MOST_CANDIDATES, _WORTH_TRYING = 8, 0.25  # the share by which a merit may be above the best
_FEASIBLE = 1e-4
_MOST_DOUBLINGS = 3
_FINE = 1e-2  # the force that the discretisation may amount to, in natural sizes
_MOST_LOSS = 2e-3  # of the cost, in making a plan exact
_CORRECTIONS, _EXACT = 12, 1e-10
_PROJECTION = Penalties(1e9, 1e9, 1e-22)
_LEAST_MARGIN = 1e-8


class Refined(NamedTuple):
    w: np.ndarray
    proof: Proof
    target: np.ndarray  # the last knot as it should be
    pressures: np.ndarray  # how hard each limit binds: upper, lower, then the other inequalities

    def holds(self, problem: Collocation) -> bool:
        return self.proof.miss <= MOST_MISS and self.proof.excess(problem) <= MOST_EXCESS


def polish(solver: Solver, first: float = 1e3) -> Solver:
    """Solve to the end. The soft stages move fast along the valleys that stiff ones creep in."""
    for rho, steps in ((1e3, 80), (1e4, 60), (1e4, 40), (1e5, 25), (1e6, 15), (1e7, 15), (1e7, 10)):
        if rho >= first:
            solver.minimize(
                penalties(rho, min(1e-7, 1e-3 / rho)), 1e-7 if rho < 1e6 else 1e-10, steps
            )
            solver.update_multipliers()
    return solver


def refine(rough: list[Solver], intervals: int, may_double: bool) -> Refined:
    """Return the best plan that holds, or failing that the nearest miss."""
    problem, least = rough[0].problem, rough[0].merit + _WORTH_TRYING * abs(rough[0].merit)
    # The order can change on finer knots, where the discretisation gives less away.
    finer = [
        _on(x, intervals)
        for k, x in enumerate(rough[:_MOST_CANDIDATES])
        if k < 3 or x.merit <= least
    ]
    finer = sorted(map(further, finer), key=lambda solver: solver.merit)
    for solver in finer:
        polish(solver, 1e4)
        for doubling in range(1 + _MOST_DOUBLINGS * may_double):
            if doubling:
                solver = polish(_on(solver, 2 * len(solver.w) - 2), 1e4)
            if solver.violation > _FEASIBLE:
                break
            last = not may_double or doubling == _MOST_DOUBLINGS
            if last or _discretisation(solver) < _FINE:
                refined, cost = _made_exact(solver), problem.cost(solver.w)
                if refined.holds(problem) and (
                    last or problem.cost(refined.w) <= cost + _MOST_LOSS * abs(cost)
                ):
                    return refined
    misses = [_released(_on(solver, intervals)) for solver in finer[:3]]
    return _made_exact(min(misses, key=lambda solver: solver.merit))


def _on(solver: Solver, intervals: int) -> Solver:
    return Solver(solver.problem, solver.problem.resampled(solver.w, intervals))


def _released(solver: Solver) -> Solver:
    """Let the end go, and bring it as near to the goal as the limits allow."""
    end = solver.problem.form.knot.unpack(solver.fixed[-1]).x
    if end.any():
        solver.end_weights[: len(end)] = end / solver.problem.task.scales.x**2
        end[:], solver.cost_weight = False, 1e-5
    return polish(solver)


def _residuals(solver: Solver, proof: Proof) -> np.ndarray:
    """Return the true motion's residuals in the collocation equations, (intervals, 2, n + z)."""
    problem, w = solver.problem, solver.w
    ends = np.c_[proof.ends, w[1:, proof.ends.shape[1] :]]
    return problem.values(w[:-1], ends)[..., problem.form.residuals]


def _discretisation(solver: Solver) -> float:
    residuals = _residuals(solver, prove(solver.problem, solver.w))
    return float(np.sqrt(np.mean((residuals / solver.problem.task.scales.residuals) ** 2)))


def _made_exact(solver: Solver) -> Refined:
    """Move the knots, as little as will do, onto the true motion and inside the limits.

    The equations are shifted by what the true motion leaves of them, and a limit is drawn in where
    that motion passes it between the knots.
    """
    problem, form = solver.problem, solver.problem.form
    x, first = form.knot.slices.x, form.first_inequality
    pressures = np.r_[
        np.zeros(2 * form.knot.size), solver.multipliers[..., first:].mean(axis=(0, 1))
    ]
    pressures[solver.limit_numbers] = solver.box_multipliers.mean(axis=0)
    exact = Solver(problem, solver.w)
    exact.fixed, exact.cost_weight = solver.fixed, 0.0
    exact.margins += _LEAST_MARGIN
    exact.shifts[..., first:] -= _LEAST_MARGIN * problem.units[first:]
    best = None
    for _ in range(_CORRECTIONS):
        exact.w = exact.w.copy()
        exact.w[:, x] = problem.task.plant.projected(exact.w[:, x], problem.times(exact.w))
        w = np.clip(exact.w, problem.lower, problem.upper)
        w[:, x] = exact.w[:, x]
        proof = prove(problem, w)
        error = max(proof.miss, proof.excess(problem) * MOST_MISS / MOST_EXCESS)
        if best is None or error < best[0]:
            best = error, Refined(w, proof, solver.target, pressures)
        if error < _EXACT or not np.isfinite(error):
            break
        exact.shifts[..., form.residuals] = _residuals(exact, proof)
        free = np.zeros((len(proof.above), form.knot.size - len(problem.task.names)))
        passed = np.hstack([proof.above, free, proof.below, free])[:, solver.limit_numbers]
        passed = np.pad(np.maximum(passed * np.abs(exact.box).sum(axis=0), 0), [(1, 1), (0, 0)])
        # From where the knots are, which may be inside the limit already.
        passed = np.maximum(passed[1:], passed[:-1])
        exact.margins += np.where(
            passed > 0, 1.2 * passed + np.minimum(-exact.beyond(w), 2 * passed).clip(0), 0
        )
        exact.shifts[..., first:] -= (
            1.5 * np.maximum(proof.beyond, 0)[:, None] * problem.units[first:]
        )
        exact.damping = 1.0
        exact.minimize(_PROJECTION, 1e-9, 12)
    assert best
    return best[1]
