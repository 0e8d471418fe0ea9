"""One step of a Taylor method in every lane, and when that beats DOP853.

The last two terms of the series set the step. They can mislead, as when they happen to vanish, so
the step is then judged by its defect: how far the series' slope at the end is from the rate there.
"""

import functools
import math
from typing import Any

from jaxpend.kernel import dop853
from jaxpend.kernel.elementary import rough_power
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import Value
from jaxpend.kernel.problem import Problem
from jaxpend.kernel.series import Expansion, Series, added
from jaxpend.kernel.step import Interpolant, Step
from jaxpend.kernel.tolerance import Tolerance

ORDER = 16  # within a fifth of the best order at every tolerance where the method wins
# The size that each of the last terms may have, in tolerances. With these the error at a given
# tolerance is about that of DOP853, and one step in a hundred is rejected.
_LAST_TERMS = {ORDER - 1: 0.8, ORDER: 0.15}
_GROWTH, _CUT = 3.0, 0.5  # of the limit, after a step that is accepted and one that is not

# The time of a step, in multiplications, fitted to small mechanisms on AVX2 and AVX-512. A term of
# a series costs more than one, since its factors come from memory, and more yet in long code.
_PER_TERM, _AT_TERMS, _CROWDING = 1.6, 500, 0.15
_PER_COMPONENT_OF_DOP853 = 140
# At tol = 1e-9 the series takes this share of DOP853's steps, on every system measured.
_SHARE_OF_STEPS, _AT_TOL, _TOL_EXPONENT = 0.44, 1e-9, 0.055
_MOST_COST = 400  # of a rate; a longer series would take seconds to compile


class TaylorStep(Step):
    """One step of a Taylor method, which goes as far toward `t_limit` as its series allows."""

    FIRST_REACH = 16.0

    def __init__(
        self,
        functions: Functions,
        t: Value,
        y: list[Value],
        slope: list[Value],
        t_limit: Value,
        tolerance: Tolerance,
    ) -> None:
        self.functions, self.t, self.y = functions, t, y
        problem, reach = functions.problem, t_limit - t
        now = functools.partial(functions.with_waves, t, y)
        self._series = _expanded(problem, now, slope, reach)
        # A component that is still zero has no say here. The defect judges it.
        weights = {
            i: (tolerance.peak(i) > 0).where(x, 0.0) for i, x in tolerance.weights(y, reach).items()
        }
        share, per_time = t.like(1.0), 1 / reach
        for k, allowed in _LAST_TERMS.items():
            size = t.like(0.0)
            for i, weight in weights.items():
                if self._series[i][k] is not None:
                    size = size.at_least(abs(self._series[i][k]) * weight)
            size = (size * per_time).at_least(allowed)
            share = share.at_most(rough_power(size * (1 / allowed), -1 / k))
        self.t_new = (share < 1).where(reach.fma(share, t).at_most(t_limit), t_limit)
        self.dt = self.t_new - t
        self._x = self.dt * per_time
        ends = [_with_slope(series, self._x) for series in self._series]
        self._arrive([value for value, _ in ends])

        total = t.like(0.0)
        for k, weight in tolerance.weights(self.y_new, self.dt).items():
            total = self.y_new[k].fma(0.0, total)  # NaN unless it is finite
            # Where a rate is itself in the state, the defect is that one's last term.
            if (
                ends[k][1] is not None
                and problem.rate[k] not in problem.state[: problem.controlled]
            ):
                defect = ends[k][1].fma(-per_time, self.slope_new[k]) * weight
                total = defect.fma(defect, total)
        self.error = total * (1 / (ORDER + 1) ** 2)
        self.growth = (self.error <= 1).where(_GROWTH, _CUT)

    def interpolant(self) -> Interpolant:
        def at(fraction: Value) -> list[Value]:
            x = fraction * self._x
            return [_with_slope(series, x)[0] for series in self._series]

        return at


def _expansion(problem: Problem) -> Expansion:
    return Expansion(problem.time, dict(zip(problem.state, problem.rate, strict=True)))


def _expanded(problem: Problem, now: Any, slope: Any, reach: Any) -> list[Series]:
    """Return the state's series, made order by order."""
    state = _expansion(problem).solution(now, slope, reach)
    for k in range(ORDER + 1):
        for series in state:
            series[k]
    return state


def _with_slope(series: Series, x: Any) -> tuple[Any, Any]:
    """Return a polynomial's value and its slope, which is None for a constant."""
    value = slope = None
    for k in reversed(range(ORDER + 1)):
        slope, value = added(value, slope, x), added(series[k], value, x)
    return value, slope


class _Counted:
    """Stands in for every value, and counts the multiplications."""

    count = 0

    def _same(self, *others: Any) -> "_Counted":
        return self

    def fma(self, *others: Any) -> "_Counted":
        self.count += 1
        return self

    like = __neg__ = _same
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = fma


def relative_cost(problem: Problem) -> float:
    """Estimate the time of a step over one of DOP853; infinite where the rate has no series."""
    if problem.cost > _MOST_COST or not _expansion(problem).is_smooth:
        return math.inf
    x, size = _Counted(), len(problem.state)
    state = _expanded(problem, lambda a, b: ([x] * len(a), [(x, x)] * len(b)), [x] * size, x)
    for series in state:
        _with_slope(series, x)
    moving = sum(not rate.is_constant(0) for rate in problem.rate)
    classic = dop853.STAGES * problem.cost + _PER_COMPONENT_OF_DOP853 * moving
    terms = _PER_TERM * x.count * (x.count / _AT_TERMS) ** _CROWDING
    return (terms + 2 * problem.cost) / max(classic, 1)


def share_of_steps(tol: float) -> float:
    """Estimate its steps over those of DOP853, where the tolerance alone sets both."""
    return _SHARE_OF_STEPS * (tol / _AT_TOL) ** _TOL_EXPONENT
