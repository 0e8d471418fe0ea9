"""Locate the events that step control has noted, after the solve."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.kernel import dop853
from jaxpend.mechanics.euler_lagrange import Scalar
from jaxpend.simulation.diffrax_engine.controller import Progress
from jaxpend.simulation.diffrax_engine.solver import ALL_STAGES, take_step
from jaxpend.simulation.diffrax_engine.task import Task
from jaxpend.simulation.trajectory import State


def locate_events(task: Task, progress: Progress, t_end: Scalar, y_end: State) -> Any:
    """Find each noted event on its step's dense output, and end at the first terminal one."""
    watch, counts = task.watch, progress.counts
    noted = jnp.arange(watch.capacity) < counts[:, None]
    if not watch.directions:
        return t_end, y_end, jnp.zeros(noted.shape, y_end.dtype), counts

    def locate(event: jax.Array, bracket: jax.Array, used: jax.Array) -> tuple[Scalar, State]:
        t0, t1, y0 = bracket[0], bracket[1], bracket[2:]
        row = task.pieces.at(t0)
        y0 = y0 if task.jump is None else task.jump(t0, y0, row)
        _, _, terms = take_step(lambda t, y: task.rate(t, y, row), t0, t1, y0, ALL_STAGES)

        def g(x: Scalar) -> Scalar:
            value = watch.g(t0 + x * (t1 - t0), dop853.interpolate(y0, terms, x))[event]
            return jnp.where(used, value, x - 0.5)

        x = jax.lax.custom_root(g, jnp.zeros_like(t0), _bisect, _divide_by_slope)
        return t0 + x * (t1 - t0), dop853.interpolate(y0, terms, x)

    events = jnp.arange(len(watch.directions))
    times, states = jax.vmap(jax.vmap(locate, (None, 0, 0)))(events, progress.brackets, noted)
    stops = noted[:, 0] & np.array(watch.terminal)
    first = jnp.argmin(jnp.where(stops, times[:, 0], jnp.inf))
    t_end = jnp.where(stops.any(), times[first, 0], t_end)
    y_end = jnp.where(stops.any(), states[first, 0], y_end)
    too_late = noted & (times > t_end)
    return t_end, y_end, jnp.where(noted & ~too_late, times, jnp.nan), counts - too_late.sum(axis=1)


def _divide_by_slope(linear: Callable[[Scalar], Scalar], y: Scalar) -> Scalar:
    return y / linear(jnp.ones_like(y))


def _bisect(g: Callable[[Scalar], Scalar], zero: Scalar) -> Scalar:
    """Return the zero of `g` in (0, 1], to rounding."""
    side = jnp.sign(g(zero))

    def halve(_: Any, bounds: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle = (bounds[0] + bounds[1]) / 2
        before = jnp.sign(g(middle)) == side
        return jnp.where(before, middle, bounds[0]), jnp.where(before, bounds[1], middle)

    return jax.lax.fori_loop(0, jnp.finfo(zero.dtype).nmant + 1, halve, (zero, zero + 1))[1]
