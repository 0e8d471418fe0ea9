"""What the stepper asks of a method: one trial step in every lane."""

import abc
from collections.abc import Callable, Sequence

from jaxpend.kernel.elementary import rough_power
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import Value
from jaxpend.kernel.status import FIRST_STEP_SHARE

Interpolant = Callable[[Value], list[Value]]  # from a fraction of the step to the state there


class Step(abc.ABC):
    """A trial step from (t, y), where dy/dt is `slope`, that ends at `t_limit` or before."""

    FIRST_REACH = 1.0  # the first limit, in units of `first_step`

    functions: Functions
    t: Value
    y: list[Value]
    dt: Value
    t_new: Value
    y_new: list[Value]
    slope_new: list[Value]
    error: Value  # the square of its estimate over the tolerance, or NaN past a blow-up
    growth: Value  # the next limit is this many times `dt` ahead

    @abc.abstractmethod
    def __init__(
        self,
        functions: Functions,
        t: Value,
        y: list[Value],
        slope: list[Value],
        t_limit: Value,
        tol: Value,
    ) -> None: ...

    @abc.abstractmethod
    def interpolant(self) -> Interpolant:
        """Return the dense output."""

    def _arrive(self, y: list[Value]) -> None:
        self.y_new = self.functions.at(self.functions.problem.project, self.t_new, y) or y
        self.slope_new = self.functions.rate(self.t_new, self.y_new, hot=True)


def first_step(y: Sequence[Value], slope: Sequence[Value], span: Value, tol: Value) -> Value:
    """Guess a first step from how fast the state changes. Step control soon corrects it."""
    pace = 1 / span
    for value, rate in zip(y, slope, strict=True):
        pace = pace.at_least(abs(rate) / (abs(value) + 1))
    return FIRST_STEP_SHARE * rough_power(tol, 1 / 8) / pace
