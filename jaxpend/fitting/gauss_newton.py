"""Levenberg–Marquardt steps on a multiple shooting problem, within bounds."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from jaxpend.fitting.elimination import Linearized, Reduced, eliminate
from jaxpend.fitting.scales import floored
from jaxpend.fitting.shooting import Point, Shooting, Values, Weights

_LEAST_DAMPING, _MOST_DAMPING = 1e-10, 1e8
_CREEPING = 1e-4  # the share of χ² that a step must gain
_MOST_SHRINKING = 0.25  # of a positive parameter in one step
# A parameter whose whole size changes the model by less, relative to the starts, has no effect.
_NO_EFFECT = 1e-4


class Iterate(NamedTuple):
    """A point, with its residuals, its χ² and the problem linearized there."""

    point: Point
    values: Values
    cost: float
    problem: Linearized
    start_scales: np.ndarray  # how strongly the data hold each start, with a floor
    converged: bool = False

    def reduced(self) -> Reduced:
        return eliminate(self.problem, _LEAST_DAMPING * self.start_scales)


def at(
    shooting: Shooting, point: Point, weights: Weights, values: Values | None = None
) -> Iterate | None:
    """Return the problem as it stands at a point, or None if a segment fails there."""
    values = values or shooting.evaluate(point)
    with np.errstate(all="ignore"):
        cost = float(shooting.cost(point.w, values.residuals, values.defects, weights, np))
        if not np.isfinite(cost):
            return None
        problem = shooting.linearized(point.w, values, weights)
    if not (np.isfinite(problem.data).all() and np.isfinite(problem.joins).all()):
        return None
    scales = shooting.model.scales
    held = np.linalg.norm(problem.data[..., : len(scales)], axis=1)
    return Iterate(point, values, cost, problem, floored(held, 1 / scales, 1e-3))


def minimize(
    shooting: Shooting, start: Iterate, weights: Weights, enough: float, most_steps: int
) -> Iterate:
    """Step until χ² can fall by less than `enough`."""
    best, damping, slow = start, _LEAST_DAMPING, 0
    for _ in range(most_steps):
        point, gain = _step(shooting, best, damping)
        if gain < enough + 1e-7 * best.cost:
            return best._replace(converged=True)
        trial = at(shooting, point, weights)
        # A good step opens stiff joins by its square. A second step closes them again.
        if trial and trial.cost >= best.cost:
            trial = at(shooting, _step(shooting, trial, damping)[0], weights)
        if trial and trial.cost < best.cost:
            slow = slow + 1 if best.cost - trial.cost < _CREEPING * best.cost else 0
            best, damping = trial, damping / 10 if damping > 1e-7 else _LEAST_DAMPING
            if slow == 3:  # as on the kinks that dry friction makes
                return best._replace(converged=True)
        elif (damping := max(30 * damping, 1e-5)) > _MOST_DAMPING:
            break
    return best._replace(converged=False)


def parameter_scales(shooting: Shooting, solved: Iterate) -> np.ndarray:
    """Return how strongly the data hold each free number. A floor covers mere rounding."""
    unknowns, size = shooting.model.unknowns, solved.point.starts.shape[1]
    data, spread = solved.problem.data, solved.point.starts.std(axis=0)
    scales = np.linalg.norm(data[..., size:-1], axis=(0, 1))
    signal = np.linalg.norm(np.linalg.norm(data[..., :size], axis=1) * spread)
    sizes = np.where(unknowns.size > 0, np.maximum(unknowns.size, np.abs(solved.point.w)), np.inf)
    scales = np.maximum(scales, _NO_EFFECT * signal / sizes[unknowns.free])
    w = np.abs(solved.point.w[unknowns.free])
    return np.where(scales > 0, scales, 1 / np.where(w > 0, w, 1.0))


def _step(shooting: Shooting, solved: Iterate, damping: float) -> tuple[Point, float]:
    """Return the next point, and the fall in χ² that the linear problem promises."""
    unknowns, (w, starts) = shooting.model.unknowns, solved.point
    root, free = np.sqrt(damping), unknowns.free
    # The data barely see how a fast z began, and undamped it would run far off to fit their noise.
    held, first = root * solved.start_scales, np.roll(~shooting.joined, 1)
    z = shooting.model.layout.slices.z
    held[first, z] += 1 / shooting.model.scales[z]
    reduced = eliminate(solved.problem, held)
    scales = parameter_scales(shooting, solved)
    A = np.vstack([reduced.R[:, :-1] / scales, root * np.eye(len(free))])
    b = np.r_[-reduced.R[:, -1], np.zeros(len(free))]
    lower = np.maximum(unknowns.lower, np.where(unknowns.positive, _MOST_SHRINKING * w, -np.inf))
    room = ((lower - w)[free] * scales, (unknowns.upper - w)[free] * scales)
    step = lsq_linear(A, b, room, method="bvls", tol=1e-14).x if len(free) else np.zeros(0)
    now = sum(np.sum(rows[..., -1] ** 2) for rows in (*solved.problem[:2], solved.problem.priors))
    gain = now - np.sum((A @ step - b) ** 2)
    w = w.copy()
    w[free] += step / scales
    starts = starts + reduced.starts @ np.r_[step / scales, 1]
    return Point(np.clip(w, lower, unknowns.upper), starts), gain
