"""What the stepper asks of a method: one trial step in every lane."""

import abc
from collections.abc import Callable

from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import Value
from jaxpend.kernel.problem import Problem
from jaxpend.kernel.tolerance import Tolerance

Interpolant = Callable[[Value], list[Value]]  # from a fraction of the step to the state there


class KernelStep(abc.ABC):
    """A trial step from (t, y), where dy/dt is `slope`, that ends at `t_limit` or before."""

    FIRST_REACH = 1.0  # the first limit, in units of `first_step`
    STRETCH = 0.0  # the share by which a step is lengthened to reach a stop
    TIMED_SHARE = 1.0  # of `max_dt` that a step may take if the rate reads the time

    functions: Functions
    t: Value
    y: list[Value]
    dt: Value
    t_new: Value
    y_new: list[Value]
    slope_new: list[Value]
    error: Value  # the square of its estimate over the tolerance, or NaN past a blow-up
    growth: Value  # the next limit is this many times `dt` ahead
    accepted_growth: Value  # that, if the step is accepted

    @abc.abstractmethod
    def __init__(
        self,
        functions: Functions,
        t: Value,
        y: list[Value],
        slope: list[Value],
        t_limit: Value,
        tolerance: Tolerance,
    ) -> None: ...

    @staticmethod
    def prepared(problem: Problem) -> Problem:
        """Return the problem in the form that this method steps."""
        return problem

    @abc.abstractmethod
    def interpolant(self) -> Interpolant:
        """Return the dense output."""

    def errors(self) -> dict[int, Value]:
        """Return a rough bound on the error of each component for which the method has one."""
        return {}

    @property
    def _size(self) -> int:
        """The number of components that a step ends with. The lifted ones follow from them."""
        return len(self.y) - self.functions.problem.lifted

    def _completed(self, y: list[Value]) -> list[Value]:
        return y + self.y[self._size :]

    def _arrive(self, y: list[Value]) -> None:
        y = self._completed(y)
        self.y_new = self.functions.at(self.functions.problem.project, self.t_new, y) or y
        self.slope_new = self.functions.rate(self.t_new, self.y_new, hot=True)
