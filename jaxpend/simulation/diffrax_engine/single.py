"""Solve one trajectory with Diffrax, differentiably."""

import jax
import jax.numpy as jnp

from jaxpend.kernel.status import Status
from jaxpend.simulation.diffrax_engine.controller import Watch
from jaxpend.simulation.diffrax_engine.derivatives import differentiable
from jaxpend.simulation.diffrax_engine.task import Closed, Task
from jaxpend.simulation.diffrax_engine.trigonometry import with_shared_sines
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.trajectory import Settings, Solution, Trajectory


def solve(
    trajectory: Trajectory,
    pieces: Pieces,
    times: jax.Array,
    settings: Settings,
    max_events: int,
    platform: str,
) -> Solution:
    """Integrate one trajectory. `times` runs from 0 to its span, or is empty."""
    y0, zero, events = trajectory.start(), jnp.zeros_like(trajectory.span), trajectory.events
    # Under jit, JAX batches and differentiates the rate once, not once for each enclosing loop.
    rate = jax.jit(with_shared_sines(lambda *at: trajectory.rate(*at), platform))
    rate = Closed.of(rate, zero, y0, pieces.table[0])
    g = Closed.of(lambda *at: trajectory.event_values(*at), zero, y0)
    directions = tuple(event.direction for event in events)
    terminal = tuple(event.terminal for event in events)
    watch = Watch(g, directions, terminal, max_events)
    inner = times[1:-1] if len(times) > 2 else None
    jump = None
    if trajectory.drive.memory:
        jump = Closed.of(lambda *at: trajectory.jump(*at), zero, y0, pieces.table[0])
    task = Task(rate, jump, watch, y0, pieces, inner, trajectory.span, settings)
    (between, t_end, y_end, event_times), (status, steps, rejected, counts) = differentiable(task)

    saved = jnp.concatenate([y0[None], between, y_end[None]])[: len(times), : trajectory.saved]
    # Past a failure the derivatives are NaN too. Past a terminal event they are zero.
    reached, failed = (times <= t_end)[:, None], status > Status.EVENT.value
    saved = jnp.where(reached | failed, saved * jnp.where(failed & ~reached, jnp.nan, 1), jnp.nan)
    energies = trajectory.energy(zero, y0), trajectory.energy(t_end, y_end)
    return Solution(saved, t_end, y_end, event_times, *energies, status, steps, rejected, counts)
