"""One step of a Taylor method in every lane, and when that beats Runge–Kutta.

The last two terms of the series set the step. They can mislead, as when they happen to vanish, so
the step is then judged by its defect: how far the series' slope at the end is from the rate there.
"""

import functools
import math
from typing import Any

from jaxpend.kernel import dop853
from jaxpend.kernel.elementary import rough_power
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.graph import Node
from jaxpend.kernel.lanes import Value
from jaxpend.kernel.lifting import lifted
from jaxpend.kernel.problem import Problem
from jaxpend.kernel.runge_kutta import runge_kutta
from jaxpend.kernel.series import Expansion, Series, Term, added
from jaxpend.kernel.step import Interpolant, KernelStep
from jaxpend.kernel.tolerance import Tolerance

ORDER = 16  # within a fifth of the best order at every tolerance where the method wins
# The size that each of the last terms may have, in tolerances. With these the error at a given
# tolerance is about that of DOP853, and one step in a hundred is rejected.
_LAST_TERMS = {ORDER - 1: 0.8, ORDER: 0.15}
_GROWTH, _CUT = 3.0, 0.5  # of the limit, after a step that is accepted and one that is not

# The time of a step, in multiplications, fitted to small mechanisms. A term of a series costs more
# than one, since its factors come from memory.
_PER_TERM, _PER_COMPONENT_IN_STAGES, _PER_STEP = 1.8, 70, 280
# At tol = 1e-9 and equal error, the series takes about this share of the Runge–Kutta steps.
_SHARE_OF_STEPS, _AT_TOL, _TOL_EXPONENT = 0.45, 1e-9, 0.058
_DEAREST = 2.8  # in Runge–Kutta steps; on chaotic motion no tolerance makes up for more
_MOST_COST = 400  # of a rate, past which the terms are not even counted


class TaylorStep(KernelStep):
    """One step of a Taylor method, which goes as far toward `t_limit` as its series allows."""

    FIRST_REACH = 16.0

    @staticmethod
    def prepared(problem: Problem) -> Problem:
        return problem if problem.fired else lifted(problem, by_sums=False)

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
        # A component that is still zero has no say here. The defect judges it.
        per_time = 1 / reach
        weights = {
            i: (tolerance.peak(i) > 0).where(x * per_time, 0.0)
            for i, x in tolerance.weights(y, reach).items()
        }
        series = _expansion(problem).solution(now, slope, reach, functions.zeros)
        self._terms = _terms(series, self._size)
        share = t.like(1.0)
        for k, allowed in _LAST_TERMS.items():
            size = t.like(allowed)
            for i, weight in weights.items():
                if series[i][k] is not None:
                    size = size.at_least(abs(series[i][k]) * weight)
            share = share.at_most(rough_power(size * (1 / allowed), -1 / k))
        self.t_new = (share < 1).where(reach.fma(share, t).at_most(t_limit), t_limit)
        self.dt = self.t_new - t
        self._x = self.dt * per_time
        self._arrive([_polynomial(terms, self._x) for terms in self._terms])

        total = t.like(0.0)
        for k, weight in tolerance.weights(self.y_new, self.dt).items():
            total = self.y_new[k].fma(0.0, total)  # NaN unless it is finite
            # Where a rate is itself in the state, the defect is that one's last term.
            if problem.rate[k] not in problem.state[: problem.controlled]:
                change = _polynomial(self._terms[k], self._x, slope=True)
                defect = added(self.slope_new[k], change, -per_time) * weight
                total = defect.fma(defect, total)
        self.error = total * (1 / (ORDER + 1) ** 2)
        self.accepted_growth = t.like(_GROWTH)
        self.growth = (self.error <= 1).where(_GROWTH, _CUT)

    def interpolant(self) -> Interpolant:
        def at(fraction: Value) -> list[Value]:
            x = fraction * self._x
            return self._completed([_polynomial(terms, x) for terms in self._terms])

        return at


def _expansion(problem: Problem) -> Expansion:
    return Expansion(problem.time, dict(zip(problem.state, problem.rate, strict=True)))


def _terms(state: list[Series], count: int) -> list[list[Term]]:
    """Return the terms of the first so many components, made order by order."""
    by_order = [[series[k] for series in state[:count]] for k in range(ORDER + 1)]
    return [list(terms) for terms in zip(*by_order, strict=True)]


def _polynomial(terms: list[Term], x: Any, slope: bool = False) -> Term:
    """Return a polynomial's value, or its slope, which is None for a constant.

    Its even and its odd terms are summed apart, so that neither waits for the other.
    """
    square, sums, slopes = x * x, [None, None], [None, None]
    for k in reversed(range(1, len(terms))):
        slopes[k % 2] = added(sums[k % 2], slopes[k % 2], square) if slope else None
        sums[k % 2] = added(terms[k], sums[k % 2], square)
    rest = added(sums[1], sums[0], x)  # the polynomial is terms[0] + x · rest
    if not slope:
        return added(terms[0], rest, x)
    return added(added(rest, sums[0], x), added(slopes[1], slopes[0], x), square * 2.0)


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
    """Estimate the time of a step over one of Runge–Kutta; infinite where it can never pay."""
    if problem.cost > _MOST_COST or not _expansion(problem).is_smooth:
        return math.inf
    x, size = _Counted(), len(problem.state)

    def now(nodes: list[Node], angles: list[Node]) -> tuple[list[Any], list[Any]]:
        return [x] * len(nodes), [(x, x)] * len(angles)

    for terms in _terms(_expansion(problem).solution(now, [x] * size, x), size):
        _polynomial(terms, x)
    rival = runge_kutta(problem).prepared(problem)
    moving = sum(not rate.is_constant(0) for rate in rival.rate)
    stages = dop853.STAGES * rival.cost + _PER_COMPONENT_IN_STAGES * moving + _PER_STEP
    ratio = _PER_TERM * x.count / stages
    return ratio if ratio < _DEAREST else math.inf


def share_of_steps(tol: float) -> float:
    """Estimate its steps over those of Runge–Kutta, where the tolerance alone sets both."""
    return _SHARE_OF_STEPS * (tol / _AT_TOL) ** _TOL_EXPONENT
