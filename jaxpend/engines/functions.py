"""A system's functions at many points at once, with their derivatives.

They are compiled through the kernel's graph, which takes a fraction of XLA's time, and by XLA
where the graph lacks a primitive. Parameters are one flat vector here, and all is in float64.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.engines.kernel.equations import simplified
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.kernel.derivative import tangents
from jaxpend.kernel.graph import Graph
from jaxpend.kernel.pointwise import Pointwise
from jaxpend.kernel.trace import trace
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.dynamics import equations_of_motion
from jaxpend.mechanics.system import System

FLOAT64 = np.dtype(np.float64)
_CHUNK = 128  # XLA compiles for one number of points


def count(structure: Structure) -> int:
    """Return the length of a structure's flat vector."""
    return sum(map(math.prod, structure.shapes))


def unflatten(structure: Structure, vector: Any) -> Any:
    """Return the pytree that holds the numbers of a flat vector."""
    ends = np.cumsum([0, *map(math.prod, structure.shapes)])
    parts = zip(ends, ends[1:], structure.shapes, strict=False)
    return structure.combine([vector[a:b].reshape(shape)[()] for a, b, shape in parts])


class Function:
    """A vector function f(p, x) of shared numbers p and of a point x.

    With `solves`, f returns M and f, and the value is the solution of M a = f.
    """

    def __init__(self, f: Callable[..., Any], shared: int, own: int, solves: bool = False) -> None:
        try:
            graph = Graph()
            p, dp = (graph.inputs(shared, varies=False) for _ in range(2))
            x, dx = (graph.inputs(own, varies=True) for _ in range(2))
            y = trace(graph, f, p, x)
            y = list(trace(graph, solve_definite, *simplified(y[0], y[1:])) if solves else y)
            dy = tangents(y, dict(zip([*p, *x], [*dp, *dx], strict=True)))
            self._jvp = Pointwise([*p, *dp], [*x, *dx], y + dy)
        except UnsupportedError:
            self._jvp = _by_xla((lambda p, x: solve_definite(*f(p, x))) if solves else f)

    def __call__(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the values at the points x, (N, outputs)."""
        return self.jvp(p, x, np.zeros((1, len(p))), np.zeros((1, 1, 1)))[0]

    def jvp(
        self, p: np.ndarray, x: np.ndarray, dp: np.ndarray, dx: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, and their derivatives along D directions, (D, N, outputs).

        `dp` has shape (D, shared), and `dx` broadcasts to (D, N, own).
        """
        points, dx = np.hstack([x, x]), np.broadcast_to(dx, (len(dp), *x.shape))
        both = []
        for shared, own in zip(dp, dx, strict=True):
            points[:, x.shape[1] :] = own
            both.append(np.hsplit(self._jvp(np.concatenate([p, shared]), points), 2))
        return both[0][0], np.stack([derivative for _, derivative in both])


def _by_xla(f: Callable[..., Any]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    def jvp(shared: Any, own: Any) -> Any:
        (p, dp), (x, dx) = jnp.split(shared, 2), jnp.split(own, 2)
        return jnp.concatenate(jax.jvp(f, (p, x), (dp, dx)))

    return in_chunks(jvp)


def in_chunks(f: Callable[..., Any]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return f(p, x) for any number of points x, compiled once by XLA."""
    chunk = jax.jit(jax.vmap(f, (None, 0)))

    def at_points(p: np.ndarray, points: np.ndarray) -> np.ndarray:
        padded = np.pad(points, [(0, -len(points) % _CHUNK), (0, 0)], "edge")
        with jax.enable_x64(True):
            parts = [np.asarray(chunk(p, x)) for x in np.split(padded, len(padded) // _CHUNK)]
        return np.concatenate(parts)[: len(points)]

    return at_points


@functools.lru_cache(MOST_CACHED)
def acceleration(structure: Structure) -> Function:
    """Return a system's acceleration at the points (q, v, u, t)."""
    example: System = unflatten(structure, np.zeros(count(structure)))
    n = len(example.coords)

    def terms(p: Any, x: Any) -> Any:
        system = unflatten(structure, p)
        return equations_of_motion(system, x[:n], x[n : 2 * n], x[-1], x[2 * n : -1])

    return Function(terms, count(structure), 2 * n + len(example.inputs) + 1, solves=True)
