"""Compute a map on Diffrax."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.chaos import tally
from jaxpend.chaos.plane import Plane
from jaxpend.kernel.status import Status
from jaxpend.simulation.diffrax_engine import single
from jaxpend.simulation.diffrax_engine.batches import CPU_GROUP, cast, cast_settings
from jaxpend.simulation.inputs import NO_PIECES
from jaxpend.simulation.structure import MOST_CACHED, Structure
from jaxpend.simulation.trajectory import Settings

TILE_PIXELS = 2**16


@functools.lru_cache(MOST_CACHED)
def _programs(structure: Structure, dtype: np.dtype) -> tuple[Callable[..., Any], ...]:
    """Return two functions of a row of pixels: one that screens them, and one that solves them."""

    def screen(numbers: list[Any], x: Any, y: Any) -> Any:
        plane: Plane = structure.combine(cast(numbers, dtype))
        trajectory = plane.trajectory(x, y)
        start = (trajectory.t0, trajectory.start())
        energy, rate = trajectory.energy(*start), trajectory.rate(*start, jnp.zeros(0, dtype))
        _, figures = tally.pixel(Status.DONE.value, 0, 0, trajectory.t0, energy, energy, 0)
        return plane.cannot_flip(energy, rate), figures

    def solve(numbers: list[Any], settings: Settings, x: Any, y: Any) -> Any:
        trajectory = structure.combine(cast(numbers, dtype)).trajectory(x, y)
        no_times, settings = jnp.zeros(0, dtype), cast_settings(settings, dtype)
        s = single.solve(trajectory, cast(NO_PIECES, dtype), no_times, settings, max_events=1)
        ending = (s.t_end, s.energy_start, s.energy_end, s.y_end[-1])
        return tally.pixel(s.status, s.steps, s.rejected, *ending)

    return jax.jit(jax.vmap(screen, (None, 0, 0))), jax.jit(jax.vmap(solve, (None, None, 0, 0)))


def fill(
    values: np.ndarray,
    structure: Structure,
    numbers: list[Any],
    x: np.ndarray,
    y: np.ndarray,
    settings: Settings,
    progress: Callable[[int], None],
) -> np.ndarray:
    """Write every pixel of `values`, a tile at a time, and return the tally."""
    screen, solve = _programs(structure, values.dtype)
    pixels, tile = values.reshape(-1), min(TILE_PIXELS, values.size)
    group = CPU_GROUP if jax.default_backend() == "cpu" else tile

    def over(program: Callable[..., Any], indices: np.ndarray, size: int) -> list[np.ndarray]:
        """Run on some pixels, repeated up to a fixed `size` so that the program compiles once."""
        rows, columns = np.divmod(np.resize(indices, size), len(x))
        results = program(x[columns].astype(values.dtype), y[rows].astype(values.dtype))
        return [np.asarray(result)[: len(indices)] for result in jax.block_until_ready(results)]

    total = tally.combine([])
    for first in range(0, values.size, tile):
        indices = np.arange(first, min(first + tile, values.size))
        skipped, figures = over(functools.partial(screen, numbers), indices, tile)
        pixels[indices[skipped]] = np.inf
        total = tally.combine([total, tally.combine(figures[skipped])])
        pending = indices[~skipped]
        for k in range(0, len(pending), group):
            some = pending[k : k + group]
            pixels[some], figures = over(functools.partial(solve, numbers, settings), some, group)
            total = tally.combine([total, *figures])
            progress(int(some[-1]) + 1)
    progress(values.size)
    return total
