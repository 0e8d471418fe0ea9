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
from jaxpend.simulation.diffrax_engine.batches import cast, cast_settings
from jaxpend.simulation.diffrax_engine.placement import CPU_GROUP, Placement, row_bytes
from jaxpend.simulation.inputs import NO_PIECES
from jaxpend.simulation.structure import MOST_CACHED, Structure
from jaxpend.simulation.trajectory import Settings

# For each device. That many fill a GPU, and more would only hold up progress and Ctrl-C.
TILE_PIXELS = 2**16


@functools.lru_cache(MOST_CACHED)
def programs(
    structure: Structure, dtype: np.dtype, placement: Placement
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return two functions of (numbers, settings) and pixels (x, y): to screen, and to solve."""

    def screen(shared: Any, pixel: Any) -> Any:
        plane: Plane = structure.combine(cast(shared[0], dtype))
        trajectory = plane.trajectory(*pixel)
        start = (trajectory.t0, trajectory.start())
        energy, rate = trajectory.energy(*start), trajectory.rate(*start, jnp.zeros(0, dtype))
        _, figures = tally.pixel(Status.DONE.value, 0, 0, trajectory.t0, energy, energy, 0)
        return plane.cannot_flip(energy, rate), figures

    def solve(shared: Any, pixel: Any) -> Any:
        trajectory = structure.combine(cast(shared[0], dtype)).trajectory(*pixel)
        no_times, settings = jnp.zeros(0, dtype), cast_settings(shared[1], dtype)
        s = single.solve(
            trajectory, cast(NO_PIECES, dtype), no_times, settings, 1, placement.platform
        )
        ending = (s.t_end, s.energy_start, s.energy_end, s.y_end[-1])
        return tally.pixel(s.status, s.steps, s.rejected, *ending)

    def over_pixels(function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(lambda shared, xy: placement.map(function, shared, xy, len(xy[0])))

    return over_pixels(screen), over_pixels(solve)


def fill(
    values: np.ndarray,
    structure: Structure,
    numbers: list[Any],
    x: np.ndarray,
    y: np.ndarray,
    settings: Settings,
    platform: str,
    progress: Callable[[int], None],
) -> np.ndarray:
    """Write every pixel of `values`, a tile at a time, and return the tally."""
    placement, pixels = Placement.on(platform, values.size), values.reshape(-1)
    screen, solve = programs(structure, values.dtype, placement)
    n, count = len(structure.combine(numbers).system.coords), len(placement.devices)
    fitting = placement.most_rows(row_bytes(n, 4 * n * (2 * n + 3), values.dtype))
    tile = int(min(TILE_PIXELS * count, fitting, values.size))
    group = CPU_GROUP * count if platform == "cpu" else tile

    def over(program: Callable[..., Any], indices: np.ndarray, size: int) -> list[np.ndarray]:
        """Run on some pixels, repeated up to a fixed `size` so that the program compiles once."""
        rows, columns = np.divmod(np.resize(indices, size), len(x))
        starts = x[columns].astype(values.dtype), y[rows].astype(values.dtype)
        return [
            part[: len(indices)] for part in placement.call(program, (numbers, settings), starts)
        ]

    total = tally.combine([])
    for first in range(0, values.size, tile):
        indices = np.arange(first, min(first + tile, values.size))
        skipped, figures = over(screen, indices, tile)
        pixels[indices[skipped]] = np.inf
        total = tally.combine([total, tally.combine(figures[skipped])])
        pending = indices[~skipped]
        for k in range(0, len(pending), group):
            some = pending[k : k + group]
            pixels[some], figures = over(solve, some, group)
            total = tally.combine([total, tally.combine(figures)])
            progress(int(some[-1]) + 1)
    progress(values.size)
    return total
