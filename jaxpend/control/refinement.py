"""From a rough solution to one that the true motion follows."""

from typing import NamedTuple

import numpy as np

from jaxpend.control.collocation import Collocation
from jaxpend.control.newton import Penalties, Solver
from jaxpend.control.proof import MOST_EXCESS, MOST_MISS, Proof, Prover
from jaxpend.control.search import penalties

_CANDIDATES, _MOST_CANDIDATES = 3, 8  # that are polished; more while none is feasible
_WORTH_POLISHING = 1.25  # times the best merit
_FEASIBLE = 1e-4
_MOST_DOUBLINGS, _FINE = 3, 2e-3  # the force that the discretisation may amount to, in natural sizes
_CORRECTIONS, _EXACT = 12, 1e-10
_PROJECTION = Penalties(1e9, 1e9, 1e-22)
_LEAST_MARGIN = 1e-8


class Refined(NamedTuple):
    z: np.ndarray
    proof: Proof
    target: np.ndarray  # the last knot as it should be
    pressures: np.ndarray  # how hard each limit binds: upper, lower, then the other inequalities
    others: tuple[float, ...]  # the costs of other basins that were polished

    def holds(self, problem: Collocation) -> bool:
        return self.proof.miss <= MOST_MISS and self.proof.excess(problem) <= MOST_EXCESS


def polish(solver: Solver, first: float = 1e3) -> Solver:
    """Solve to the end. The soft stages move fast along the valleys that stiff ones creep in."""
    for rho, steps in ((first, 80), (first, 40), (1e4, 40), (1e5, 25), (1e6, 15), (1e7, 15), (1e7, 10)):
        if rho >= first:
            solver.minimize(penalties(rho, min(1e-7, 1e-3 / rho)), 1e-7 if rho < 1e6 else 1e-10, steps)
            solver.update_multipliers()
    return solver


def refine(rough: list[Solver], intervals: int, may_double: bool, prover: Prover) -> Refined:
    """Return the best plan that holds, or failing that the nearest miss."""
    problem, polished = prover.problem, []

    def rank(solver: Solver) -> tuple[bool, float]:
        feasible = solver.violation < _FEASIBLE
        return not feasible, problem.cost(solver.z) if feasible else solver.violation

    for k, solver in enumerate(rough[:_MOST_CANDIDATES]):
        behind = solver.merit - rough[0].merit > (_WORTH_POLISHING - 1) * abs(rough[0].merit)
        if polished and not rank(polished[0])[0] and (k >= _CANDIDATES or behind):
            break
        polished = sorted([*polished, polish(Solver(problem, problem.resampled(solver.z, intervals)))], key=rank)
    feasible = [solver for solver in polished if not rank(solver)[0]]
    for solver in feasible:
        others = tuple(problem.cost(other.z) for other in feasible if other is not solver)
        for doubling in range(1 + _MOST_DOUBLINGS * may_double):
            if doubling:
                solver = polish(Solver(problem, problem.resampled(solver.z, 2 * len(solver.z) - 2)), 1e4)
            last = not may_double or doubling == _MOST_DOUBLINGS
            if last or _discretisation(solver, prover) < _FINE:
                if (refined := _made_exact(solver, prover, others)).holds(problem):
                    return refined
    misses = [_released(Solver(problem, problem.resampled(x.z, intervals))) for x in rough[:_CANDIDATES]]
    return _made_exact(min(misses, key=lambda solver: solver.merit), prover, ())


def _released(solver: Solver) -> Solver:
    """Let the end go, and bring it as near to the goal as the limits allow."""
    wanted = solver.fixed[-1].copy()
    if wanted.any():
        solver.fixed[-1], solver.pull, solver.cost_weight = False, wanted / solver.problem.sizes**2, 1e-5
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


def _made_exact(solver: Solver, prover: Prover, others: tuple[float, ...]) -> Refined:
    """Move the knots, as little as will do, onto the true motion and inside the limits.

    The equations are shifted by what the true motion leaves of them, and a limit is drawn in where
    that motion passes it between the knots.
    """
    problem, n, first = solver.problem, solver.problem.form.n, 1 + solver.problem.form.equalities
    pressures = np.r_[np.zeros(2 * problem.form.width), solver.multipliers[..., first:].mean(axis=(0, 1))]
    pressures[solver.limit_numbers] = solver.box_multipliers.mean(axis=0)
    exact = Solver(problem, solver.z)
    exact.fixed, exact.cost_weight = solver.fixed, 0.0
    exact.margins += _LEAST_MARGIN
    exact.shifts[..., first:] -= _LEAST_MARGIN * problem.units[first:]
    best = None
    for _ in range(_CORRECTIONS):
        z = exact.z.copy()
        z[:, 2 * n :] = np.clip(z, problem.lower, problem.upper)[:, 2 * n :]
        proof = prover.prove(z)
        error = max(proof.miss, proof.excess(problem) * MOST_MISS / MOST_EXCESS)
        if best is None or error < best[0]:
            best = error, Refined(z, proof, solver.target, pressures, others)
        if error < _EXACT or not np.isfinite(error):
            break
        exact.shifts[..., 1 : 1 + n] = _leftover(exact, proof)
        free = np.zeros((len(proof.above), int(problem.form.free_duration)))
        passed = np.hstack([proof.above, free, proof.below, free])[:, solver.limit_numbers]
        passed = np.pad(np.maximum(passed * np.abs(exact.box).sum(axis=0), 0), [(1, 1), (0, 0)])
        # From where the knots are, which may be inside the limit already.
        passed = np.maximum(passed[1:], passed[:-1])
        exact.margins += np.where(passed > 0, 1.2 * passed + np.minimum(-exact.beyond(z), 2 * passed).clip(0), 0)
        exact.shifts[..., first:] -= 1.5 * np.maximum(proof.beyond, 0)[:, None] * problem.units[first:]
        exact.damping = 1.0
        exact.minimize(_PROJECTION, 1e-9, 12)
    assert best
    return best[1]
