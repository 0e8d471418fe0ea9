"""Functions at many points at once, with their derivatives, in float64.

The kernel's graph compiles them in a fraction of XLA's time. Parameters are one flat vector here.
"""

from collections.abc import Callable

import numpy as np

from jaxpend._types import ArrayLike, PyTree, Vector
from jaxpend.engines.choice import compile_on_cpu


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
        points, both = np.hstack([x, x]), []
        for shared, own in zip(dp, np.broadcast_to(dx, (len(dp), *x.shape)), strict=True):
            points[:, x.shape[1] :] = own
            both.append(np.hsplit(self._jvp(np.concatenate([p, shared]), points), 2))
        return both[0][0], np.stack([derivative for _, derivative in both])


class SecondOrder:
    """The values of `f(p, y)` at each row y of `inner(p, x)`, side by side.

    A point x has `variables` entries that are differentiated, and `data` that are not. Keeping f
    apart lets it be simplified once, on plain arguments.
    """

    def __init__(
        self,
        f: Callable[..., Vector],
        inner: Callable[..., PyTree],
        shared: int,
        variables: int,
        data: int,
    ) -> None:
        self.variables, self.lower = variables, np.tril_indices(variables)
        (self._values, self._derivatives), _ = compile_on_cpu(
            lambda engine: engine.second_order(f, inner, (shared, variables, data))
        )

    def __call__(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._values(p, x)

    def derivatives(
        self, p: np.ndarray, x: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Jacobians, (N, outputs, variables), and the `lower` entries of the Hessians
        of the outputs' weighted sum.
        """
        both = self._derivatives(p, np.concatenate([x, weights], axis=1))
        first = weights.shape[1] * self.variables
        return both[:, :first].reshape(len(x), -1, self.variables), both[:, first:]
