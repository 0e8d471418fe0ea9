"""The call to Diffrax."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import Matrix, Scalar, Vector
from jaxpend.engines.diffrax.adjoint import UncheckedForwardMode
from jaxpend.engines.diffrax.controller import ControlState, StepController
from jaxpend.engines.diffrax.explicit import Explicit
from jaxpend.engines.diffrax.ivp import Ivp
from jaxpend.engines.diffrax.locating import locate_events
from jaxpend.engines.diffrax.solver import SchemeSolver
from jaxpend.engines.diffrax.tolerance import first_step
from jaxpend.kernel.status import PROBE_SLACK

# The probe is held to ten times the tolerance. Its rate jumps at a kink that no guard locates, and
# then it is held to the tolerance's root.
_PROBE_WEIGHT = PROBE_SLACK**-2
# The solver holds the rate. With one term for all solves, Diffrax traces the same solve only once.
_UNREAD_TERM = diffrax.ODETerm(lambda t, y, pieces: y)


class DiffraxArguments(NamedTuple):
    """What Diffrax is given."""

    solver: SchemeSolver
    controller: StepController
    y0: Vector
    times: jax.Array | None


class Steps(NamedTuple):
    """What the loop over the steps leaves."""

    between: Matrix  # the state at the `times`
    t: Scalar
    y: Vector
    progress: ControlState
    rejected: Any


def first_dt(ivp: Ivp) -> Scalar:
    """Guess a step from how fast the state changes; NaN unless both are finite."""
    arrays, rest = eqx.partition(ivp, eqx.is_inexact_array)
    ivp = eqx.combine(jax.lax.stop_gradient(arrays), rest)
    t, y = jnp.zeros_like(ivp.span), ivp.y0
    slope = ivp.field(t, y, row := ivp.pieces.at(t))[: len(y)]
    dt = first_step(y, slope, ivp.n, ivp.span, ivp.settings.tol ** (1 / ivp.scheme.order))
    if ivp.watch.paces:
        dt = jnp.minimum(dt, ivp.watch.longest_steps(t, y, row, slope, ivp.span)[0])
    return jnp.where(jnp.isfinite(slope + y)[:-1].all(), dt, jnp.nan)


def set_up(ivp: Ivp) -> DiffraxArguments:
    held = len(ivp.y0) // (1 + ivp.probed) - 1
    weights = (1 / held,) * held + (0.0,)
    positions = tuple(k < ivp.n for k in range(len(weights)))
    if ivp.probed:
        positions *= 2
        weights += tuple(_PROBE_WEIGHT * weight for weight in weights)
    scheme, guards, times = ivp.scheme, ivp.watch.guards, ivp.times
    if isinstance(scheme, Explicit):
        dense, watched = times is not None or any(guards), bool(guards or ivp.watch.paces)
        scheme = dataclasses.replace(scheme, dense=dense, watched=watched)
    # Under a transform unordered times cannot be refused; the run then fails at its start.
    ordered = (ivp.span > 0) & jnp.all(jnp.diff(ivp.pieces.breaks) >= 0)
    if times is not None:
        ordered &= jnp.all(jnp.diff(times, prepend=0, append=ivp.span) >= 0)
        times = jnp.where(ordered, times, 0)
    loose = tuple(ivp.kinked and k > held for k in range(len(weights)))
    components = (ivp.n, positions, weights, loose)
    assert ivp.first_dt is not None
    limits = (ivp.settings, ivp.span, ivp.first_dt, ivp.noise)
    return DiffraxArguments(
        SchemeSolver(scheme, ivp.field, ivp.jump, ivp.project, ivp.settings.tol),
        StepController(*limits, ivp.watch, scheme, ivp.field, *components, ivp.interruptible),
        jnp.where(ordered, ivp.y0, jnp.nan),
        times,
    )


def take_steps(ivp: Ivp) -> Steps:
    """Run Diffrax's loop, which has derivatives in forward mode only."""
    solver, controller, y0, times = set_up(ivp)
    subs = [diffrax.SubSaveAt(t1=True), *([] if times is None else [diffrax.SubSaveAt(ts=times)])]
    solution = diffrax.diffeqsolve(
        _UNREAD_TERM,
        solver,
        t0=np.zeros((), y0.dtype),
        # The controller ends the solve. Diffrax would stretch a step that ends near its own t1.
        t1=np.finfo(y0.dtype).max / 2,
        dt0=None,
        y0=y0,
        args=ivp.pieces,
        saveat=diffrax.SaveAt(subs=subs, controller_state=True),
        stepsize_controller=controller,
        made_jump=controller.first_orders(y0),  # pyright: ignore[reportArgumentType]
        adjoint=UncheckedForwardMode(times),
        max_steps=None,
        throw=False,
    )
    ts, ys, progress = solution.ts, solution.ys, solution.controller_state
    assert ts is not None and ys is not None and progress is not None
    between = jnp.zeros((0, len(y0)), y0.dtype) if times is None else ys[1]
    return Steps(between, ts[0][0], ys[0][0], progress, solution.stats["num_rejected_steps"])


def integrate(ivp: Ivp, loop: Callable[[Ivp], Steps] = take_steps) -> Any:
    """Return a solve's values and its counts."""
    between, t, y, progress, rejected = loop(ivp)
    t_end, y_end, event_times, counts = locate_events(ivp, progress, t, y)
    if ivp.rescale:  # or else they would depend on the steps, and a derivative takes other steps
        between = jax.vmap(ivp.rescale)(jnp.where(jnp.isfinite(between), between, ivp.y0))
    sizes = progress.tolerance.peaks.at[-1].set(progress.tolerance.travels[-1])
    outcome = (progress.status, progress.steps, rejected, counts, sizes)
    return [between, t_end, y_end, event_times], outcome
