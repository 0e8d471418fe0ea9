"""Solve a batch of trajectories under `vmap`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.simulation.diffrax_engine import single
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.structure import MOST_CACHED, Structure
from jaxpend.simulation.trajectory import Settings, Solution

# Under vmap all wait for the slowest. On a CPU, small groups wait less and stay in the cache.
CPU_GROUP = 64


def in_groups(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """Map `function` over the leading axis of `rows`, with `vmap` inside each group."""
    groups = math.ceil(size / CPU_GROUP) if jax.default_backend() == "cpu" else 1
    if groups == 1:
        return jax.vmap(function, axis_size=size)(rows)
    # The last row is repeated to fill the last group, so that the solve compiles only once.
    indices = np.minimum(np.arange(groups * math.ceil(size / groups)), size - 1).reshape(groups, -1)
    results = jax.lax.map(jax.vmap(function), jax.tree.map(lambda x: x[indices], rows))
    return jax.tree.map(lambda x: x.reshape(indices.size, *x.shape[2:])[:size], results)


def cast(tree: Any, dtype: np.dtype) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), tree)


def cast_settings(settings: Settings, dtype: np.dtype) -> Settings:
    return settings._replace(tol=cast(settings.tol, dtype), max_dt=cast(settings.max_dt, dtype))


@functools.lru_cache(MOST_CACHED)
def solver_for(
    structure: Structure, size: int | None, max_events: int, dtype: np.dtype
) -> Callable[[list[Any], Pieces, Any, Settings], Solution]:
    """Return the compiled solve for a batch of `size`, or for one trajectory with no batch axis."""

    @jax.jit
    def solve(numbers: list[Any], pieces: Pieces, times: Any, settings: Settings) -> Solution:
        numbers, pieces, times = cast((numbers, pieces, times), dtype)
        settings = cast_settings(settings, dtype)

        def one(row: Any) -> Solution:
            own, table = row
            values = [shared if x is None else x for x, shared in zip(own, numbers, strict=True)]
            inputs = pieces if table is None else Pieces(pieces.breaks, table)
            return single.solve(structure.combine(values), inputs, times, settings, max_events)

        own = [
            x if batched else None for x, batched in zip(numbers, structure.batched, strict=True)
        ]
        rows = (own, pieces.table if pieces.table.ndim == 3 else None)
        return one(rows) if size is None else in_groups(one, rows, size)

    return solve
