"""A function at many points at once, with its Jacobian and the Hessian of a weighted sum."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.engines.functions import in_chunks
from jaxpend.kernel.derivative import gradient, tangents
from jaxpend.kernel.graph import Graph, substitute
from jaxpend.kernel.pointwise import Pointwise
from jaxpend.kernel.simplify import simplify
from jaxpend.kernel.trace import trace


class SecondOrder:
    """The values of `f(p, y)` at each row y of `inner(p, x)`, side by side.

    A point x has `variables` entries that are differentiated, and `data` that are not. Keeping f
    apart lets it be simplified once, on plain arguments.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        inner: Callable[..., Any],
        shared: int,
        variables: int,
        data: int,
    ) -> None:
        self.variables, self.lower = variables, np.tril_indices(variables)
        try:
            self._values, self._derivatives = self._on_the_graph(f, inner, shared, data)
        except UnsupportedError:
            self._values, self._derivatives = self._by_xla(f, inner, data)

    def __call__(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._values(p, x)

    def derivatives(
        self, p: np.ndarray, x: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Jacobians, (N, outputs, variables), and the Hessians' `lower` entries."""
        both = self._derivatives(p, np.concatenate([x, weights], axis=1))
        first = weights.shape[1] * self.variables
        return both[:, :first].reshape(len(x), -1, self.variables), both[:, first:]

    def _on_the_graph(self, f: Any, inner: Any, shared: int, data: int) -> tuple[Any, Any]:
        graph = Graph()
        p, x = graph.inputs(shared, varies=False), graph.inputs(self.variables + data, varies=True)
        rows = trace(graph, inner, p, x)
        y = graph.inputs(rows.shape[1], varies=True)
        simple = simplify(list(trace(graph, f, p, y)))
        outputs = [
            node for row in rows for node in substitute(simple, dict(zip(y, row, strict=True)))
        ]
        weights, free = graph.inputs(len(outputs), varies=True), list(x[: self.variables])
        slope = gradient(sum(weights * outputs, graph.constant(0)), free)
        columns = [
            tangents([*outputs, *slope[k:]], {node: graph.constant(1)})
            for k, node in enumerate(free)
        ]
        jacobian = [column[i] for i in range(len(outputs)) for column in columns]
        hessian = [columns[j][len(outputs) + i - j] for i, j in zip(*self.lower, strict=True)]
        return Pointwise(list(p), list(x), outputs), Pointwise(
            list(p), [*x, *weights], jacobian + hessian
        )

    def _by_xla(self, f: Any, inner: Any, data: int) -> tuple[Any, Any]:
        def values(p: Any, x: Any) -> Any:
            return jax.vmap(functools.partial(f, p))(inner(p, x)).ravel()

        def derivatives(p: Any, given: Any) -> Any:
            free, fixed, weights = jnp.split(given, [self.variables, self.variables + data])

            def of(free: Any) -> Any:
                return values(p, jnp.concatenate([free, fixed]))

            hessian = jax.hessian(lambda free: weights @ of(free))(free)
            return jnp.concatenate([jax.jacfwd(of)(free).ravel(), hessian[self.lower]])

        return in_chunks(values), in_chunks(derivatives)
