"""Solve one trajectory or a batch on Diffrax."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.engines.choice import under_transform
from jaxpend.engines.diffrax import single
from jaxpend.engines.diffrax.placement import Placement, row_bytes
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.ode.hybrid import Settings, Solution
from jaxpend.simulation.inputs import Pieces


def cast(tree: Any, dtype: np.dtype) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), tree)


def cast_settings(settings: Settings, dtype: np.dtype) -> Settings:
    return settings._replace(tol=cast(settings.tol, dtype), max_dt=cast(settings.max_dt, dtype))


def solve(
    structure: Structure,
    numbers: list[Any],
    size: int | None,
    pieces: Pieces,
    times: Any,
    settings: Settings,
    max_events: int,
    dtype: np.dtype,
    platform: str,
) -> Solution:
    """Integrate a batch of `size` trajectories, or for None one with no batch axis."""
    pairs = list(zip(numbers, structure.batched, strict=True))
    own_table = pieces.table.ndim == 3
    rows = ([x if batched else None for x, batched in pairs], pieces.table if own_table else None)
    common = [None if batched else x for x, batched in pairs]
    shared = (common, pieces.breaks, None if own_table else pieces.table, times, settings)
    shapes = (np.shape(times), np.shape(pieces.table))
    program = functools.partial(_program, structure, shapes, max_events, dtype)
    if under_transform():
        return program(Placement(platform), size)(shared, rows)
    placement = Placement.on(platform, size or 1)
    trajectory = structure.combine(numbers)
    outputs = (len(times) + max_events * len(trajectory.events)) * (trajectory.controlled + 3)
    outputs += sum(x[0].size for x in jax.tree.leaves(rows))
    most = placement.most_rows(row_bytes(trajectory.n, outputs, dtype))
    if size is None or size <= most:
        return placement.call(program(placement, size), shared, rows)

    tile, parts = int(most), []
    for first in range(0, size, tile):
        indices = np.minimum(np.arange(first, first + tile), size - 1)
        some = jax.tree.map(lambda x, indices=indices: x[indices], rows)
        parts.append(placement.call(program(placement, tile), shared, some))
    return jax.tree.map(lambda *tiles: np.concatenate(tiles)[:size], *parts)


@functools.lru_cache(MOST_CACHED)
def _program(
    structure: Structure,
    shapes: Hashable,
    max_events: int,
    dtype: np.dtype,
    placement: Placement,
    size: int | None,
) -> Callable[[Any, Any], Solution]:
    """`shapes` only make the cache hold one compiled program an entry, and so bound it."""

    def one(shared: Any, row: Any) -> Solution:
        common, breaks, table, times = cast(shared[:-1], dtype)
        own, own_table = cast(row, dtype)
        trajectory = structure.combine(
            [a if b is None else b for a, b in zip(common, own, strict=True)]
        )
        pieces = Pieces(breaks, own_table if table is None else table)
        settings = cast_settings(shared[-1], dtype)
        return single.solve(
            trajectory,
            pieces,
            times,
            settings,
            max_events,
            placement.platform,
            bool(placement.devices),
        )

    return jax.jit(one if size is None else functools.partial(placement.map, one, size=size))
