"""Newton's method on an augmented Lagrangian, with a banded Hessian.

Each interval couples two knots, so a step costs one banded Cholesky factorisation, linear in the
knots. An inequality has a slack with a logarithmic barrier, eliminated in closed form. Iterates
need not be feasible, and a task that is not ends at a least violation.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpbtrs  # pyright: ignore[reportAttributeAccessIssue]

from jaxpend.control.collocation import Collocation

_FIXED = 1e40  # on the diagonal, in natural sizes, for a variable that may not move
_LEAST_DAMPING, _MOST_DAMPING = 1e-9, 1e9
_SHARES = (1.0, 0.5, 0.25, 0.1, 0.03)  # of a step
_SUFFICIENT = 0.05  # of the decrease that the gradient promises


class Penalties(NamedTuple):
    equalities: float  # how much dearer a missing force is than an input of its size
    inequalities: float
    barrier: float


class _Point(NamedTuple):
    w: np.ndarray
    values: np.ndarray  # scaled, (intervals, 2, values)
    merit: float
    gradients: np.ndarray  # of the merit by the values, and its curvature
    curvatures: np.ndarray
    box_gradients: np.ndarray  # the same for the bounds, (knots, bounds)
    box_curvatures: np.ndarray


def _one_sided(
    g: np.ndarray, multipliers: np.ndarray, rho: float, mu: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the penalty on g ≤ 0, summed, and its two derivatives."""
    w = multipliers + rho * g
    root = np.sqrt(w * w + 4 * rho * mu)
    larger = (np.abs(w) + root) / 2
    y = np.where(w > 0, larger, rho * mu / larger)
    value = mu * np.log(y / mu).sum() + ((y - multipliers) * (y + multipliers)).sum() / (2 * rho)
    return value, y, rho * y / root


class Solver:
    """One candidate: its knots w and its multipliers, which are densities in time.

    Attributes:
        fixed: The variables that keep their values.
        shifts: What the raw values are measured from: corrections and margins.
        margins: How far each bound is drawn in at each knot, in its variable's size.
        end_weights: A weight on each variable's distance from `target` at the last knot.
    """

    def __init__(self, problem: Collocation, w: np.ndarray) -> None:
        self.problem, self.w, task = problem, w, problem.task
        intervals, width, size = len(w) - 1, w.shape[1], len(task.start)
        self.fixed = np.zeros(w.shape, bool)
        self.fixed[0, :size], self.fixed[-1, :size] = True, np.isfinite(task.goal)
        problem.form.knot.unpack(self.fixed).jump[-1] = True  # no interval follows
        self.cost_weight, self.end_weights, self.target = 1.0, np.zeros(width), w[-1].copy()

        limits = np.r_[problem.upper, -problem.lower]
        finite = np.flatnonzero(np.isfinite(limits))
        self.limit_numbers, self.bounded = finite, finite % width
        reach = np.minimum(problem.sizes, (problem.upper - problem.lower) / 2)[self.bounded]
        self.box = np.eye(width)[:, self.bounded] * np.where(finite < width, 1, -1) / reach
        self.box_limits, self.margins = limits[finite] / reach, np.zeros((len(w), len(finite)))
        self.shifts = np.zeros((intervals, 2, len(problem.units)))
        self.multipliers, self.box_multipliers = self.shifts.copy(), self.margins.copy()
        self.damping = 1.0

        self._first_inequality = problem.form.first_inequality
        self._shared, self._points = problem.shared(intervals), np.empty((intervals, 2 * width + 1))
        self._points[:, -1] = np.arange(intervals)
        # Row c of an interval's band holds the entries (c, c), (c + 1, c), … of its Hessian.
        column, offset = np.indices((2 * width, 2 * width))
        self._inside = (column + offset < 2 * width).ravel()
        row = np.minimum(column + offset, 2 * width - 1)
        self._from_square = (row * 2 * width + column).ravel()
        self._from_lower = (row * (row + 1) // 2 + column).ravel()

    def minimize(self, penalties: Penalties, tolerance: float, most_steps: int) -> None:
        """Take Newton steps until the merit can fall by less than `tolerance` of itself."""
        with np.errstate(all="ignore"):
            self.point = self._at(self.w, self._values(self.w), penalties)
            # Right after the penalty grows, the gradients overstate the multipliers.
            estimate = self.multipliers if self.multipliers.any() else self.point.gradients
            for _ in range(most_steps):
                if not np.isfinite(self.point.merit) or self.damping > _MOST_DAMPING:
                    break
                estimate, gain = self._step(estimate, penalties)
                if gain < tolerance * (abs(self.point.merit) + 1e-6):
                    break

    def update_multipliers(self) -> None:
        self.multipliers, self.box_multipliers = self.point.gradients, self.point.box_gradients

    @property
    def merit(self) -> float:
        return self.point.merit if np.isfinite(self.point.merit) else np.inf

    @property
    def violation(self) -> float:
        """Return the largest miss of any constraint, in natural sizes."""
        values, first = self.point.values, self._first_inequality
        misses = (np.abs(values[..., 1:first]), values[..., first:], self.beyond(self.w))
        return float(np.nan_to_num(max(x.max(initial=0) for x in misses), nan=np.inf))

    def _values(self, w: np.ndarray) -> np.ndarray:
        problem, width = self.problem, w.shape[1]
        self._points[:, :width], self._points[:, width:-1] = w[:-1], w[1:]
        raw = problem.along(self._shared, self._points).reshape(self.shifts.shape)
        return (raw - self.shifts) / problem.units - problem.limits

    def beyond(self, w: np.ndarray) -> np.ndarray:
        return np.where(
            self.fixed[:, self.bounded], -1.0, w @ self.box - self.box_limits + self.margins
        )

    def _at(self, w: np.ndarray, values: np.ndarray, penalties: Penalties) -> _Point:
        rho, first = penalties.equalities, self._first_inequality
        gradients, curvatures = self.multipliers + rho * values, np.full(values.shape, rho)
        merit = ((self.multipliers + gradients) * values)[..., 1:first].sum() / 2
        gradients[..., 0], curvatures[..., 0] = self.cost_weight, 0
        merit += self.cost_weight * values[..., 0].sum()
        if first < values.shape[-1]:
            part, gradients[..., first:], curvatures[..., first:] = _one_sided(
                values[..., first:], self.multipliers[..., first:], *penalties[1:]
            )
            merit += part
        part, *box = _one_sided(self.beyond(w), self.box_multipliers, *penalties[1:])
        merit = (merit / 2 + part) / len(values) + self.end_weights @ (w[-1] - self.target) ** 2 / 2
        if self.problem.final is not None:
            merit += (
                self.cost_weight
                * self.problem.final(self._shared, w[-1:])[0, 0]
                / self.problem.units[0]
            )
        return _Point(w, values, float(merit), gradients, curvatures, *box)

    def _step(self, estimate: np.ndarray, penalties: Penalties) -> tuple[np.ndarray, float]:
        """Move, and return the new estimate of the multipliers and the promised decrease."""
        point, first = self.point, self._first_inequality
        estimate = np.concatenate(
            [point.gradients[..., :1], estimate[..., 1:first], point.gradients[..., first:]],
            axis=-1,
        )
        J, slope, band = self._quadratic(estimate)
        diagonal, sizes = band[..., 0].copy(), self.problem.sizes
        while self.damping <= _MOST_DAMPING:
            band[..., 0] = diagonal + self.damping / sizes**2
            factor, failed = dpbtrf(band.reshape(-1, band.shape[-1]).T, lower=1)
            if not failed and np.isfinite(factor[0, -1]):
                break
            self.damping *= 4
        else:
            return estimate, np.inf

        def solve(slope: np.ndarray) -> np.ndarray:
            step = dpbtrs(factor, slope.ravel(), lower=1)[0].reshape(slope.shape)
            return np.where(self.fixed, 0.0, -step)

        step = solve(slope)
        gain = -float(np.vdot(slope, step)) / len(J)
        linear = (J @ np.concatenate([step[:-1], step[1:]], axis=1)[..., None]).reshape(
            point.values.shape
        )
        # The step follows a parabola along which the constraints hold to second order.
        bent = self._values(point.w + step) - point.values - linear
        correction = solve(_to_knots(J, point.curvatures * bent / 2))
        if not np.isfinite(correction).all():
            correction[:] = 0
        for share in _SHARES:
            w = point.w + share * (step + share * correction)
            trial = self._at(w, self._values(w), penalties)
            if trial.merit <= point.merit - _SUFFICIENT * share * gain + 1e-15 * abs(point.merit):
                self.w, self.point = w, trial
                gain *= 1 + 100 * self.damping  # a damped step understates what is left
                self.damping = max(
                    _LEAST_DAMPING, self.damping * (0.25 if share == 1 else 0.7 / share)
                )
                return estimate + share * (
                    point.gradients + point.curvatures * linear - estimate
                ), gain
        self.damping = max(30 * self.damping, 1e-4)
        return point.gradients, gain * (1 + 100 * self.damping)

    def _quadratic(self, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values' Jacobian, and the merit's gradient and Hessian times the intervals."""
        problem, point, (knots, width) = self.problem, self.point, self.w.shape
        intervals, units = knots - 1, np.tile(problem.units, 2)
        self._points[:, :width], self._points[:, width:-1] = self.w[:-1], self.w[1:]
        J, lower = problem.along.derivatives(
            self._shared, self._points, estimate.reshape(intervals, -1) / (2 * units)
        )
        J = J / units[:, None]
        square = (J.mT * (point.curvatures.reshape(intervals, 1, -1) / 2)) @ J
        rows = square.reshape(intervals, -1).take(self._from_square, axis=1)
        rows += lower.take(self._from_lower, axis=1)
        rows = (rows * self._inside).reshape(intervals, 2 * width, 2 * width)
        band = np.zeros((knots, width, 2 * width))
        band[:-1] = rows[:, :width]
        band[1:] += rows[:, width:]
        band[..., 0] += (
            point.box_curvatures @ (self.box.T**2) + _FIXED * self.fixed / problem.sizes**2
        )
        slope = _to_knots(J, point.gradients / 2) + point.box_gradients @ self.box.T
        slope[-1] += intervals * self.end_weights * (self.w[-1] - self.target)
        band[-1, :, 0] += intervals * self.end_weights
        if problem.final is not None:
            weight = np.array([[intervals * self.cost_weight / problem.units[0]]])
            gradient, lower = problem.final.derivatives(self._shared, self.w[-1:], weight)
            row, column = problem.final.lower
            slope[-1] += weight[0, 0] * gradient[0, 0]
            band[-1, column, row - column] += lower[0]
        return J, slope, band


def _to_knots(J: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Jᵀ times a weight for each value, summed at each knot."""
    by_interval, width = (weights.reshape(len(J), 1, -1) @ J)[:, 0], J.shape[-1] // 2
    total = np.zeros((len(J) + 1, width))
    total[:-1] = by_interval[:, :width]
    total[1:] += by_interval[:, width:]
    return total
