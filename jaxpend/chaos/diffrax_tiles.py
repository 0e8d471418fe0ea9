"""Compute a map on Diffrax."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.chaos import tally
from jaxpend.chaos.plane import Plane
from jaxpend.engines.diffrax import single
from jaxpend.engines.diffrax.batches import cast, cast_settings
from jaxpend.engines.diffrax.placement import CPU_GROUP, Placement, row_bytes
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.kernel.status import Status
from jaxpend.ode.hybrid import Settings
from jaxpend.simulation.inputs import NO_PIECES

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
        t, y = trajectory.t0, trajectory.start()
        energy, rate = trajectory.energy(t, y), trajectory.at(t, y, jnp.zeros(0, dtype)).rate
        excluded, low = plane.screen(y[: 2 * trajectory.n], energy, rate)
        return excluded, low, tally.pixel(Status.DONE.value, 0, 0, excluded, energy, 0 * energy)

    def solve(shared: Any, pixel: Any) -> Any:
        plane: Plane = structure.combine(cast(shared[0], dtype))
        trajectory = plane.trajectory(*pixel)
        no_times, settings = jnp.zeros(0, dtype), cast_settings(shared[1], dtype)
        s = single.solve(
            trajectory,
            cast(NO_PIECES, dtype),
            no_times,
            settings,
            1,
            placement.platform,
            bool(placement.devices),
        )
        energies = s.energy_start, s.energy_end - s.energy_start - s.y_end[-1]
        figures = tally.pixel(s.status, s.steps, s.rejected, np.False_, *energies)
        return plane.measures.values(trajectory, s.status, s.t_end, s.y_end), figures

    def over_pixels(function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(lambda shared, xy: placement.map(function, shared, xy, len(xy[0])))

    return over_pixels(screen), over_pixels(solve)


def solve(
    structure: Structure,
    numbers: list[Any],
    x: np.ndarray,
    y: np.ndarray,
    settings: Settings,
    platform: str,
    pixels: int,
    progress: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `kernel_tiles.solve` does. `pixels` is the size of the whole map."""
    plane: Plane = structure.combine(numbers)
    placement, dtype = Placement.on(platform, pixels), np.dtype(plane.precision)
    screen, integrate = programs(structure, dtype, placement)
    n, count, size = len(plane.system.coords), len(placement.devices), len(x) * len(y)
    fitting = placement.most_rows(row_bytes(n, 4 * n * (2 * n + 3), dtype))
    tile = int(min(TILE_PIXELS * count, fitting, pixels))
    group = CPU_GROUP * count if platform == "cpu" else tile

    def over(program: Callable[..., Any], indices: np.ndarray, size: int) -> list[np.ndarray]:
        """Run on some pixels, repeated up to a fixed `size` so that the program compiles once."""
        rows, columns = np.divmod(np.resize(indices, size), len(x))
        starts = x[columns].astype(dtype), y[rows].astype(dtype)
        return [
            part[: len(indices)] for part in placement.call(program, (numbers, settings), starts)
        ]

    total, layers = tally.combine([]), len(plane.measures.layers)
    unflipped = [np.inf if layer.kind == "time" else 0 for layer in plane.measures.layers]
    reports = np.zeros((size, layers + 1), dtype)
    for first in range(0, size, tile):
        indices = np.arange(first, min(first + tile, size))
        excluded, low, figures = over(screen, indices, tile)
        reports[indices] = np.c_[np.where(excluded[:, None], np.nan, unflipped), excluded]
        total = tally.combine([total, tally.combine(figures[excluded | low])])
        pending = indices[~(excluded | low)]
        for k in range(0, len(pending), group):
            some = pending[k : k + group]
            reports[some, :layers], figures = over(integrate, some, group)
            total = tally.combine([total, tally.combine(figures)])
            progress(int(some[-1]) + 1)
    return reports, total
