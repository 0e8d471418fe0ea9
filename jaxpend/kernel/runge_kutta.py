"""One Runge–Kutta step in every lane: its stages, its error and its dense output."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

from jaxpend.kernel import dop853, rk4, stochastic, tp86
from jaxpend.kernel.elementary import rough_power
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import Value
from jaxpend.kernel.lifting import lifted
from jaxpend.kernel.problem import Problem
from jaxpend.kernel.slopes import StageSlopes, StoredSlopes, Weights
from jaxpend.kernel.status import CREDIBLE, LEAST_FACTOR, MOST_FACTOR, SAFETY
from jaxpend.kernel.step import Interpolant, KernelStep
from jaxpend.kernel.tolerance import Tolerance

_UNLIMITED = 1e20  # a factor on the step, which leaves it to `max_dt`
# The pair estimates the error of a method of order 6, which exceeds its own by a power of the step.
# So the estimate is held to _PAIR_SLACK · tol^(7/8). The error is then about DOP853's or
# less. Past _LOOSEST the steps are too long for that law to hold.
_PAIR_SLACK, _LOOSEST, _PAIR_SAFETY = 4.0, 1e-4, 0.64
_WIDEST_GAP = 0.5  # between `tp86.TWINS`, times the step, over the component's size


class RungeKuttaStep(KernelStep):
    """One step of DOP853, which ends at `t_limit`."""

    TABLE: ClassVar[Any] = dop853
    ERROR_POWER, SAFETY = dop853.ORDER, SAFETY

    def __init__(
        self,
        functions: Functions,
        t: Value,
        y: list[Value],
        slope: list[Value],
        t_limit: Value,
        tolerance: Tolerance,
    ) -> None:
        self.functions, self.t, self.y, self.t_new = functions, t, y, t_limit
        self.dt = t_limit - t
        slopes = StageSlopes if functions.inlined[True] else StoredSlopes
        self.slopes = slopes(functions, t, y, self.dt)
        self.slopes.append(slope)
        self._take_stages(self.TABLE.STAGES, hot=True)
        mean = self.slopes.sum(self.TABLE.WEIGHTS[self.TABLE.STAGES], self._size)
        self._arrive([self.dt.fma(k, y0) for k, y0 in zip(mean, y, strict=False)])
        self.slopes.append(self.slope_new)
        self._judge(tolerance)

    def _take_stages(self, count: int, hot: bool) -> None:
        for stage in range(len(self.slopes), count):
            self.slopes.take(self.TABLE.NODES[stage], self.TABLE.WEIGHTS[stage], hot)

    def _judge(self, tolerance: Tolerance) -> None:
        """Set the error and the growth."""
        self.error = self._squared_error(tolerance)
        growth = self.SAFETY / rough_power(self.error, 1 / (2 * self.ERROR_POWER))
        self.accepted_growth = growth = growth.at_most(MOST_FACTOR)
        self.growth = (self.error >= 0).where(growth.at_least(LEAST_FACTOR), LEAST_FACTOR)

    def errors(self) -> dict[int, Value]:
        share = math.sqrt(dop853.THIRD_SHARE)
        return {k: abs(e3).fma(share, abs(e5)) * self.dt for k, (e5, e3) in self._errors.items()}

    def _squared_error(self, tolerance: Tolerance) -> Value:
        count, sum5, sum3 = self.functions.problem.controlled, *[self.dt.like(0.0)] * 2
        fifth, third = (self.slopes.sum(x, count) for x in (dop853.ERROR_5, dop853.ERROR_3))
        self._errors = {k: (fifth[k], third[k]) for k in tolerance.components}
        for k, weight in tolerance.weights(self.y_new, self.dt).items():
            e5, e3 = fifth[k] * weight, third[k] * weight
            sum5, sum3 = e5.fma(e5, sum5), e3.fma(e3, sum3)
        both = sum3.fma(dop853.THIRD_SHARE, sum5)
        error = both.equals(0).where(0.0, sum5 / both) * sum5 * (1 / max(count, 1))
        return (both < math.inf).where(error, math.nan)

    def interpolant(self) -> Interpolant:
        """Take the further stages, and return the dense output."""
        self._take_stages(len(self.TABLE.NODES), hot=False)
        sums = functools.partial(self.slopes.sum, count=self._size)
        at = dense_output(self.TABLE, self.y[: self._size], self.dt, sums)
        return lambda x: self._completed(at(x))


class PairStep(RungeKuttaStep):
    """One step of the pair by Tsitouras and Papakostas."""

    TABLE, ERROR_POWER, SAFETY = tp86, tp86.ERROR_POWER, _PAIR_SAFETY
    TIMED_SHARE = 0.8  # its stages are up to 0.41 of a step apart, and must be a third of `max_dt`

    @staticmethod
    def prepared(problem: Problem) -> Problem:
        is_done = problem.method == "tp86"
        return problem if is_done else dataclasses.replace(lifted(problem), method="tp86")

    def errors(self) -> dict[int, Value]:
        return {
            k: abs(gap).fma(CREDIBLE, abs(x)) * self.dt for k, (x, gap) in self._estimates.items()
        }

    def _squared_error(self, tolerance: Tolerance) -> Value:
        count, tol = self.functions.problem.controlled, tolerance.frame["tol"]
        estimates = self.slopes.sum(tp86.ERROR, count)
        last, twin = (self.slopes[stage] for stage in tp86.TWINS)
        self._estimates = {k: (estimates[k], last[k] - twin[k]) for k in tolerance.components}
        sums = [self.dt.like(0.0)] * 2
        for k, weight in tolerance.weights(self.y_new, self.dt).items():
            shares = (x * weight for x in self._estimates[k])
            sums = [x.fma(x, total) for x, total in zip(shares, sums, strict=True)]
        strictness = rough_power(tol, 1 / 8) * (1 / _PAIR_SLACK)
        strictness = strictness.at_least(tol * (1 / _LOOSEST)).at_most(1.0)
        error = sums[0] * (strictness * strictness * (1 / max(count, 1)))
        error = sums[1].fma(tol * tol * _WIDEST_GAP**-2, error)
        return (error < math.inf).where(error, math.nan)


class FixedStep(RungeKuttaStep):
    """One step of the classic method, as long as it may be. It fails only if it is not finite."""

    TABLE, FIRST_REACH, STRETCH = rk4, _UNLIMITED, rk4.STRETCH

    def _judge(self, tolerance: Tolerance) -> None:
        self.error = self.dt.like(0.0)
        for k in tolerance.components:
            self.error = self._to_be_finite(k).fma(0.0, self.error)
        self.accepted_growth = self.dt.like(_UNLIMITED)
        self.growth = self.error.equals(0).where(_UNLIMITED, 0.0)

    def errors(self) -> dict[int, Value]:
        return {}

    def _to_be_finite(self, k: int) -> Value:
        return self.y_new[k] + self.slope_new[k]


class StochasticStep(FixedStep):
    """One fixed step of the method for noise."""

    TABLE = stochastic

    def _to_be_finite(self, k: int) -> Value:
        return self.y_new[k]  # most steps end at a tick, and have no use for the slope before it


def runge_kutta(problem: Problem) -> type[RungeKuttaStep]:
    """Return the problem's method, where that must have stages.

    The pair's longer steps pay on smooth motion. Near switches and narrow features, DOP853's
    estimate is the more wary.
    """
    is_smooth = not (problem.fired or problem.paces) and problem.loose is None
    if problem.method == "tp86" or (problem.method == "auto" and is_smooth):
        return PairStep
    return {"rk4": FixedStep, "stochastic": StochasticStep}.get(problem.method, RungeKuttaStep)


def dense_output(
    table: Any, y: list[Value], dt: Value, sums: Callable[[Weights], list[Value]]
) -> Interpolant:
    """Return the state within a step, given how to take weighted sums of its slopes."""
    rows = (table.WEIGHTS[table.STAGES], {0: 1.0}, {table.STAGES: 1.0}, *table.DENSE)
    terms = [
        dop853.dense_terms(dt * change, dt * first, dt * last, [dt * x for x in rest])
        for change, first, last, *rest in zip(*map(sums, rows), strict=True)
    ]
    return lambda x: [dop853.interpolate(*pair, x) for pair in zip(y, terms, strict=True)]
