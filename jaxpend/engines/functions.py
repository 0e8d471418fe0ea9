"""Functions at many points at once, with their derivatives, in float64.

The kernel's graph compiles them in a fraction of XLA's time. Parameters are one flat vector here.
"""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np

from jaxpend._platform import users_platform
from jaxpend._types import ArrayLike, PyTree, Vector
from jaxpend.engines.base import OnPoints
from jaxpend.engines.choice import JobSeries, compile_on_cpu


class Function:
    """A vector function f(p, x) of `shared` numbers p and of a point x of `own` numbers.

    With `then`, f returns a symmetric matrix and some vectors, and the value is `then` of those.
    That is for a solve, which is best kept from the simplifier.
    """

    def __init__(
        self,
        f: Callable[..., PyTree],
        shared: int,
        own: int,
        then: Callable[..., Vector] | None = None,
    ) -> None:
        self._jvp, self.choice = compile_on_cpu(
            lambda engine: engine.function(f, shared, own, then)
        )

    def __call__(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the values at the points x, (N, outputs)."""
        return self.jvp(p, x, np.zeros((1, len(p))), np.zeros((1, 1, 1)))[0]

    def jvp(
        self, p: np.ndarray, x: np.ndarray, dp: np.ndarray, dx: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, and their derivatives along D directions, (D, N, outputs).

        `dp` has shape (D, shared), and `dx` broadcasts to (D, N, own).
        """
        points, both = np.concatenate([x, x], axis=1), []
        for shared, own in zip(dp, np.broadcast_to(dx, (len(dp), *x.shape)), strict=True):
            points[:, x.shape[1] :] = own
            both.append(self._jvp(np.concatenate([p, shared]), points))
        size = both[0].shape[1] // 2
        return both[0][:, :size], np.stack([values[:, size:] for values in both])


class SecondOrder:
    """The values of `f(p, y)` at the rows y of `inner(p, x)`: the first at all rows, and so on.

    A point x has `variables` entries that are differentiated, and `data` that are not. Keeping f
    apart lets it be simplified once, on plain arguments.

    Points may have any leading axes, which the results keep. Column-major arrays are the fastest.
    """

    def __init__(
        self,
        f: Callable[..., Vector],
        inner: Callable[..., PyTree],
        shared: int,
        variables: int,
        data: int,
    ) -> None:
        self.variables = variables
        (self._values, self._derivatives), self._choice = compile_on_cpu(
            lambda engine: engine.second_order(f, inner, (shared, variables, data))
        )

    def on(self, device: str) -> tuple[Self, set[str]]:
        """Return these functions on a device, and a set that gathers the devices they use."""
        if device == "cpu" or (device == "auto" and users_platform() == "cpu"):
            return self, set()
        moved, series = copy.copy(self), JobSeries(self._choice, device)

        def placed(function: OnPoints) -> OnPoints:
            return lambda p, x: series.run(lambda engine: engine.placed(function)(p, x), len(x))

        moved._values, moved._derivatives = placed(self._values), placed(self._derivatives)
        return moved, series.devices

    def __call__(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _over_leading_axes(self._values, p, x)

    def derivatives(
        self, p: np.ndarray, x: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Jacobians, (..., outputs, variables), and the Hessians of a sum of functions
        of one output each, which have these first and second derivatives.

        A Hessian is its lower triangle, column after column.
        """
        given = np.concatenate([x, slopes, curvatures], axis=-1)
        both = _over_leading_axes(self._derivatives, p, given)
        first = slopes.shape[-1] * self.variables
        return both[..., :first].reshape(*slopes.shape, -1, order="F"), both[..., first:]


def _over_leading_axes(function: OnPoints, p: np.ndarray, x: np.ndarray) -> np.ndarray:
    rows = function(p, x.reshape(-1, x.shape[-1], order="F"))
    return np.asfortranarray(rows).reshape(*x.shape[:-1], -1, order="F")
