"""Solve one trajectory with Diffrax, differentiably."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxpend.kernel.status import Status
from jaxpend.simulation.diffrax_engine.derivatives import differentiable
from jaxpend.simulation.diffrax_engine.explicit import ALL_STAGES, Dop853
from jaxpend.simulation.diffrax_engine.scheme import Scheme
from jaxpend.simulation.diffrax_engine.stiff import Radau
from jaxpend.simulation.diffrax_engine.symplectic import Gauss, canonical
from jaxpend.simulation.diffrax_engine.task import Closed, Task
from jaxpend.simulation.diffrax_engine.trigonometry import with_shared_sines
from jaxpend.simulation.diffrax_engine.watching import Watch
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.switching import switched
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
    at, none_fired = (zero, y0, pieces.at(zero)), jnp.zeros(sum(trajectory.guards), y0.dtype)
    scheme, field = _scheme(trajectory)
    # Under jit, JAX batches and differentiates the rate once, not once for each enclosing loop.
    field = Closed.of(jax.jit(with_shared_sines(field, platform)), *at)

    def watched(t: Any, y: Any, row: Any) -> jax.Array:
        if any(trajectory.guards):
            return trajectory.at(t, y, row).watched
        return trajectory.event_values(t, y, events)  # which saves tracing the equations again

    watch = Watch(
        Closed.of(watched, *at),
        Closed.of(lambda y: trajectory.counted(y), y0),
        tuple(event.direction for event in events),
        tuple(event.terminal for event in events),
        trajectory.guards,
        max_events,
        2 * trajectory.n * trajectory.records_states,
    )
    jump = project = None
    if trajectory.switches:
        switch = jax.jit(lambda *at: jnp.append(*switched(trajectory, *at)))
        jump = Closed.of(switch, *at, none_fired, settings.tol)
    if trajectory.system.constraint is not None or trajectory.observer.vectors:
        project = Closed.of(
            lambda t, y: trajectory.rescaled(trajectory.projected(t, y), y)[0], zero, y0
        )
    inner = times[1:-1] if len(times) > 2 else None
    task = Task(scheme, field, jump, project, watch, y0, pieces, inner, trajectory.span, settings)
    (between, t_end, y_end, event_times), (status, steps, rejected, counts) = differentiable(task)

    first = trajectory.sampled(*at)
    if trajectory.system.constraint and jump:  # the reactions depend on the contacts' modes
        first = jump(*at, none_fired, settings.tol)[:-1]
    states = jnp.concatenate([first[None], between, y_end[None]])[: len(times)]
    reached, failed = (times <= t_end)[:, None], status > Status.EVENT.value
    saved = states[:, : trajectory.saved]
    if project:
        saved = _outputs(trajectory, pieces, times, jnp.where(reached, states, first))
        y_end = project(t_end, y_end)
    # Past a failure the derivatives are NaN too. Past a terminal event they are zero.
    saved = jnp.where(reached | failed, saved * jnp.where(failed & ~reached, jnp.nan, 1), jnp.nan)
    energies = trajectory.energy(zero, y0), trajectory.energy(t_end, y_end)
    return Solution(saved, t_end, y_end, event_times, *energies, status, steps, rejected, counts)


def _scheme(trajectory: Trajectory) -> tuple[Scheme, Callable[..., jax.Array]]:
    name, order, _ = trajectory.method
    if name == "symplectic":
        return Gauss(order // 2, trajectory.n), functools.partial(canonical, trajectory)
    return Radau() if name == "stiff" else Dop853(ALL_STAGES), lambda *at: trajectory.rate(*at)


def _outputs(trajectory: Trajectory, pieces: Pieces, times: jax.Array, states: jax.Array) -> Any:
    def output(t: Any, y: Any) -> Any:
        # Like the kernel, which writes an output at a break before it goes on.
        row = pieces.table[jnp.where(t > 0, jnp.searchsorted(pieces.breaks, t), pieces.index(t))]
        return trajectory.output(t, y, trajectory.at(t, y, row).reactions)

    return jax.vmap(output)(times, states)
