"""From a rough solution to one that the true motion follows."""

from typing import NamedTuple

import numpy as np

from jaxpend.control.collocation import Collocation
from jaxpend.control.newton import Penalties, Solver
from jaxpend.control.proof import MOST_EXCESS, MOST_MISS, Proof, Prover
from jaxpend.control.search import further, penalties

_MOST_CANDIDATES, _WORTH_TRYING = 8, 0.25  # the share by which a merit may be above the best
_FEASIBLE = 1e-4
_MOST_DOUBLINGS, _FINE = (
    3,
    1e-2,
)  # the force that the discretisation may amount to, in natural sizes
_MOST_LOSS = 2e-3  # of the cost, in making a plan exact
_CORRECTIONS, _EXACT = 12, 1e-10
_PROJECTION = Penalties(1e9, 1e9, 1e-22)
_LEAST_MARGIN = 1e-8


class Refined(NamedTuple):
    z: np.ndarray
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


def refine(rough: list[Solver], intervals: int, may_double: bool, prover: Prover) -> Refined:
    """Return the best plan that holds, or failing that the nearest miss."""
    problem, least = prover.problem, rough[0].merit + _WORTH_TRYING * abs(rough[0].merit)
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
                solver = polish(_on(solver, 2 * len(solver.z) - 2), 1e4)
            if solver.violation > _FEASIBLE:
                break
            last = not may_double or doubling == _MOST_DOUBLINGS
            if last or _discretisation(solver, prover) < _FINE:
                refined, cost = _made_exact(solver, prover), problem.cost(solver.z)
                if refined.holds(problem) and (
                    last or problem.cost(refined.z) <= cost + _MOST_LOSS * abs(cost)
                ):
                    return refined
    misses = [_released(_on(solver, intervals)) for solver in finer[:3]]
    return _made_exact(min(misses, key=lambda solver: solver.merit), prover)


def _on(solver: Solver, intervals: int) -> Solver:
    return Solver(solver.problem, solver.problem.resampled(solver.z, intervals))


def _released(solver: Solver) -> Solver:
    """Let the end go, and bring it as near to the goal as the limits allow."""
    wanted = solver.fixed[-1].copy()
    if wanted.any():
        solver.fixed[-1], solver.pull, solver.cost_weight = (
            False,
            wanted / solver.problem.sizes**2,
            1e-5,
        )
    return polish(solver)


def _leftover(solver: Solver, proof: Proof) -> np.ndarray:
    """Return what the true motion leaves of the collocation equations, (intervals, 2, n)."""
    problem, z = solver.problem, solver.z
    points = np.c_[z[:-1], proof.ends, z[1:, proof.ends.shape[1] :], np.arange(len(z) - 1)]
    values = problem.along(problem.shared(len(points)), points).reshape(len(points), 2, -1)
    return values[..., 1 : 1 + problem.form.n]


def _discretisation(solver: Solver, prover: Prover) -> float:
    forces = _leftover(solver, prover.prove(solver.z)) / solver.problem.task.scales.force
    return float(np.sqrt(np.mean(forces**2)))


def _made_exact(solver: Solver, prover: Prover) -> Refined:
    """Move the knots, as little as will do, onto the true motion and inside the limits.

    The equations are shifted by what the true motion leaves of them, and a limit is drawn in where
    that motion passes it between the knots.
    """
    problem, n, first = solver.problem, solver.problem.form.n, 1 + solver.problem.form.equalities
    pressures = np.r_[
        np.zeros(2 * problem.form.width), solver.multipliers[..., first:].mean(axis=(0, 1))
    ]
    pressures[solver.limit_numbers] = solver.box_multipliers.mean(axis=0)
    exact = Solver(problem, solver.z)
    exact.fixed, exact.cost_weight = solver.fixed, 0.0
    exact.margins += _LEAST_MARGIN
    exact.shifts[..., first:] -= _LEAST_MARGIN * problem.units[first:]
    best = None
    for _ in range(_CORRECTIONS):
        t = np.linspace(0, problem.duration(exact.z), len(exact.z))
        exact.z = np.c_[problem.task.plant.projected(exact.z[:, : 2 * n], t), exact.z[:, 2 * n :]]
        z = exact.z.copy()
        z[:, 2 * n :] = np.clip(z, problem.lower, problem.upper)[:, 2 * n :]
        proof = prover.prove(z)
        error = max(proof.miss, proof.excess(problem) * MOST_MISS / MOST_EXCESS)
        if best is None or error < best[0]:
            best = error, Refined(z, proof, solver.target, pressures)
        if error < _EXACT or not np.isfinite(error):
            break
        exact.shifts[..., 1 : 1 + n] = _leftover(exact, proof)
        free = np.zeros((len(proof.above), int(problem.form.free_duration)))
        passed = np.hstack([proof.above, free, proof.below, free])[:, solver.limit_numbers]
        passed = np.pad(np.maximum(passed * np.abs(exact.box).sum(axis=0), 0), [(1, 1), (0, 0)])
        # From where the knots are, which may be inside the limit already.
        passed = np.maximum(passed[1:], passed[:-1])
        exact.margins += np.where(
            passed > 0, 1.2 * passed + np.minimum(-exact.beyond(z), 2 * passed).clip(0), 0
        )
        exact.shifts[..., first:] -= (
            1.5 * np.maximum(proof.beyond, 0)[:, None] * problem.units[first:]
        )
        exact.damping = 1.0
        exact.minimize(_PROJECTION, 1e-9, 12)
    assert best
    return best[1]
