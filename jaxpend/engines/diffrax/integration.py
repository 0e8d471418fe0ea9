"""The call to Diffrax."""

from typing import Any

import diffrax
import jax.numpy as jnp
import numpy as np

from jaxpend.engines.diffrax.adjoint import Adjoint
from jaxpend.engines.diffrax.controller import Controller
from jaxpend.engines.diffrax.explicit import Dop853
from jaxpend.engines.diffrax.locating import locate_events
from jaxpend.engines.diffrax.solver import Solver
from jaxpend.engines.diffrax.task import Task
from jaxpend.kernel import dop853

# The probe is held to ten times the tolerance.
_PROBE_WEIGHT = 0.1**2


def integrate(task: Task, reverse: bool, probe_from: int | None) -> Any:
    """Return a solve's values and its counts. Components from `probe_from` on are a probe."""
    held = (probe_from or len(task.y0)) - 1
    weights = (1 / held,) * held + (0.0,)
    positions = tuple(k < task.n for k in range(len(weights)))
    if probe_from:
        positions *= 2
        weights += tuple(_PROBE_WEIGHT * weight for weight in weights)
    scheme, guards = task.scheme, task.watch.guards
    if isinstance(scheme, Dop853) and task.times is None and not any(guards):
        scheme = Dop853(dop853.STAGES + bool(guards))  # no step needs its dense output
    # Under a transform unordered times cannot be refused; the run then fails at its start.
    ordered = (task.span > 0) & jnp.all(jnp.diff(task.pieces.breaks) >= 0)
    subs = [diffrax.SubSaveAt(t1=True)]
    if task.times is not None:
        ordered &= jnp.all(jnp.diff(task.times, prepend=0, append=task.span) >= 0)
        subs.append(diffrax.SubSaveAt(ts=jnp.where(ordered, task.times, 0)))
    controller = Controller(
        task.settings, task.span, task.watch, scheme, task.n, positions, weights, task.interruptible
    )
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, pieces: task.field(t, y, pieces.at(t))[: len(y)]),
        Solver(scheme, task.field, task.jump, task.project, task.settings.tol),
        t0=np.zeros((), task.y0.dtype),
        # The controller ends the solve. Diffrax would stretch a step that ends near its own t1.
        t1=np.finfo(task.y0.dtype).max / 2,
        dt0=None,
        y0=jnp.where(ordered, task.y0, jnp.nan),
        args=task.pieces,
        saveat=diffrax.SaveAt(subs=subs, controller_state=True),
        stepsize_controller=controller,
        made_jump=controller.first_orders(task.y0),  # pyright: ignore[reportArgumentType]
        adjoint=Adjoint(reverse, subs[-1].ts),
        max_steps=None,
        throw=False,
    )
    ts, ys, progress = solution.ts, solution.ys, solution.controller_state
    assert ts is not None and ys is not None and progress is not None
    between = ys[1] if task.times is not None else jnp.zeros((0, len(task.y0)), task.y0.dtype)
    t_end, y_end, event_times, counts = locate_events(task, progress, ts[0][0], ys[0][0])
    rejected = solution.stats["num_rejected_steps"]
    sizes = progress.tolerance.peaks.at[-1].set(progress.tolerance.travels[-1])
    outcome = (progress.status, progress.steps, rejected, counts, sizes)
    return [between, t_end, y_end, event_times], outcome
