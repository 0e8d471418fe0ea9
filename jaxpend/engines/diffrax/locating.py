"""Locate the events that step control has noted, after the solve."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import Scalar, Vector
from jaxpend.engines.diffrax.controller import ControlState
from jaxpend.engines.diffrax.ivp import Ivp
from jaxpend.engines.diffrax.solver import allowed_error
from jaxpend.engines.diffrax.watching import bisect, divide_by_slope
from jaxpend.kernel.status import LEAST_RATE


def locate_events(ivp: Ivp, progress: ControlState, t_end: Scalar, y_end: Vector) -> Any:
    """Find each noted event on its step's dense output, and end at the first terminal one."""
    watch, counts = ivp.watch, progress.counts
    noted = jnp.arange(watch.capacity) < counts[:, None]
    if not watch.directions:
        return t_end, y_end, jnp.zeros((*noted.shape, 1), y_end.dtype), counts

    tol = ivp.settings.tol
    allowed = allowed_error(tol * progress.tolerance.peaks + LEAST_RATE[y_end.dtype.name], tol)

    def locate(event: jax.Array, bracket: jax.Array, used: jax.Array) -> tuple[Scalar, Vector]:
        t0, t1, y0 = bracket[0], bracket[1], bracket[2:]
        row = ivp.pieces.at(t0)

        def field(t: Scalar, y: Vector) -> jax.Array:
            return ivp.field(t, y, row)

        dense = ivp.scheme.step(field, t0, t1, y0, allowed).dense
        state = functools.partial(ivp.scheme.between, field, t0, t1, y0, dense)

        def g(x: Scalar) -> Scalar:
            return jnp.where(used, watch.g(t0 + x * (t1 - t0), state(x), row)[event], x - 1)

        x = jax.lax.custom_root(g, jnp.zeros_like(t0), _zero_of, divide_by_slope)
        return t0 + x * (t1 - t0), state(x)

    if watch.jumping.all() and not watch.recorded:  # each has ended its step
        return (
            t_end,
            y_end,
            jnp.where(noted[..., None], progress.brackets[..., 1:2], jnp.nan),
            counts,
        )
    events, inside = jnp.arange(len(watch.directions)), noted & ~watch.jumping[:, None]
    times, states = jax.vmap(jax.vmap(locate, (None, 0, 0)))(events, progress.brackets, inside)
    stops = noted[:, 0] & np.array(watch.terminal)
    first = jnp.argmin(jnp.where(stops, times[:, 0], jnp.inf))
    t_end = jnp.where(stops.any(), times[first, 0], t_end)
    y_end = jnp.where(stops.any(), states[first, 0], y_end)
    too_late = noted & (times > t_end)
    records = jnp.concatenate([times[..., None], states[..., : watch.recorded]], axis=-1)
    records = jnp.where((noted & ~too_late)[..., None], records, jnp.nan)
    return t_end, y_end, records, counts - too_late.sum(axis=1)


def _zero_of(g: Callable[[Scalar], Scalar], zero: Scalar) -> Scalar:
    side = jnp.sign(g(zero))
    return bisect(lambda x: jnp.sign(g(x)) == side, zero)[1]
