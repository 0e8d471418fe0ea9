"""A system with the costs and the path constraints of a task, as they compute at this call."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpend.engines.functions import Function
from jaxpend.engines.structure import MOST_CACHED, Structure, count, flat, flatten, unflatten
from jaxpend.mechanics import events
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.records import record, static
from jaxpend.mechanics.signatures import check_of_state
from jaxpend.mechanics.snapshot import example_state
from jaxpend.mechanics.system import System
from jaxpend.mechanics.tracing import Traced, trace

UserFunction = Callable[..., ArrayLike]

_MOST_PATHS = 200


@record
class Functions:
    """What a task minimises, and what it keeps at or below zero."""

    system: System
    cost: Traced | None = None  # None for the sum of the squared inputs
    final_cost: Traced | None = None
    path: Traced | None = None
    sides: tuple[float, ...] = static(())  # the sign that each of the system's events must keep

    @property
    def paths(self) -> int:
        """How many values `constraints` gives."""
        own = math.prod(self.path.program.result.shape) if self.path else 0
        return own + len(self.sides)

    def flattened(self) -> tuple[Structure, np.ndarray]:
        """Return the key to the compiled code, and the numbers that it takes."""
        structure, numbers = flatten(self)
        return structure, flat(numbers).astype(float)

    def running(self, q: jax.Array, v: jax.Array, t: jax.Array, u: jax.Array) -> jax.Array:
        if self.cost is None:
            return jnp.sum(u * u)
        return self.cost(q, v, t, self.system.params, u)[0]

    def final(self, q: jax.Array, v: jax.Array, t: jax.Array) -> jax.Array:
        if self.final_cost is None:
            return jnp.zeros(())
        return self.final_cost(q, v, t, self.system.params)[0]

    def constraints(self, q: jax.Array, v: jax.Array, t: jax.Array, u: jax.Array) -> jax.Array:
        """Return the path constraints, then those that keep a motion short of the events."""
        p = self.system.params
        own = () if self.path is None else self.path(q, v, t, p, u)
        gaps = (events.value(event, q, v, t, p) for event in self.system.events)
        return jnp.array([*own, *(-side * g for side, g in zip(self.sides, gaps, strict=False))])


def traced(
    system: System,
    cost: UserFunction | None = None,
    final_cost: UserFunction | None = None,
    path: UserFunction | None = None,
    sides: tuple[float, ...] = (),
) -> Functions:
    """Check and trace the user's functions."""
    (q, t, p), u = example_state(system), np.zeros(len(system.inputs))

    def one(name: str, function: UserFunction | None, most: int, *u: np.ndarray) -> Traced | None:
        if function is None:
            return None
        shapes = [(), *((k + 1,) for k in range(most))]
        check_of_state(name, function, (q, q, t, *u), as_jax(p), shapes)
        return trace(name, lambda *at: jnp.ravel(jnp.asarray(function(*at), float)), q, q, t, p, *u)

    costs = one("cost", cost, 1, u), one("final_cost", final_cost, 1)
    return Functions(system, *costs, one("path", path, _MOST_PATHS, u), sides)


@functools.lru_cache(MOST_CACHED)
def compiled_constraints(structure: Structure, n: int, m: int) -> Function:
    """Return `Functions.constraints` at the points (q, v, u, t)."""

    def values(p: jax.Array, x: jax.Array) -> jax.Array:
        return unflatten(structure, p).constraints(x[:n], x[n : 2 * n], x[-1], x[2 * n : -1])

    return Function(values, count(structure), 2 * n + m + 1)
