"""Solve one trajectory with Diffrax, differentiably."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.lax import stop_gradient

from jaxpend.kernel import dop853
from jaxpend.kernel.status import Status
from jaxpend.mechanics.euler_lagrange import Scalar
from jaxpend.simulation.diffrax_engine import both_modes
from jaxpend.simulation.diffrax_engine.adjoint import Adjoint
from jaxpend.simulation.diffrax_engine.controller import Controller, Progress, Watch
from jaxpend.simulation.diffrax_engine.solver import ALL_STAGES, Dop853, take_step
from jaxpend.simulation.diffrax_engine.trigonometry import with_shared_sines
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.trajectory import Settings, Solution, State, Trajectory

# The probe is held to ten times the tolerance.
_PROBE_WEIGHT = 0.1**2


class _Closed(eqx.Module):
    """A function of arrays whose leaves are the values that it closes over.

    Equinox's closure conversion also compares shardings, which differ inside `shard_map`'s loops.
    """

    consts: list[Any]
    jaxpr: Any = eqx.field(static=True)

    @classmethod
    def of(cls, function: Callable[..., jax.Array], *examples: Any) -> "_Closed":
        closed = jax.make_jaxpr(function)(*examples)
        return cls(list(closed.consts), closed.jaxpr)

    def __call__(self, *arguments: Any) -> jax.Array:
        return eval_jaxpr(self.jaxpr, self.consts, *arguments)[0]


class _Task(eqx.Module):
    """A solve with everything that it depends on as a leaf, closed-over values too."""

    rate: Callable[[Any, State, jax.Array], State]
    watch: Watch
    y0: State
    pieces: Pieces
    times: jax.Array | None  # the outputs between the two ends
    span: Scalar
    settings: Settings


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
    rate = _Closed.of(rate, zero, y0, pieces.table[0])
    g = _Closed.of(lambda *at: trajectory.event_values(*at), zero, y0)
    directions = tuple(event.direction for event in events)
    terminal = tuple(event.terminal for event in events)
    watch = Watch(g, directions, terminal, max_events)
    inner = times[1:-1] if len(times) > 2 else None
    task = _Task(rate, watch, y0, pieces, inner, trajectory.span, settings)
    (between, t_end, y_end, event_times), (status, steps, rejected, counts) = _differentiable(task)

    saved = jnp.concatenate([y0[None], between, y_end[None]])[: len(times), : 2 * trajectory.n]
    # Past a failure the derivatives are NaN too. Past a terminal event they are zero.
    reached, failed = (times <= t_end)[:, None], status > Status.EVENT.value
    saved = jnp.where(reached | failed, saved * jnp.where(failed & ~reached, jnp.nan, 1), jnp.nan)
    energies = trajectory.energy(zero, y0), trajectory.energy(t_end, y_end)
    return Solution(saved, t_end, y_end, event_times, *energies, status, steps, rejected, counts)


@eqx.filter_custom_jvp
def _differentiable(task: _Task) -> Any:
    values, counts = _integrate(task, reverse=False, probe_from=None)
    # Under vmap, JAX needs a value to be batched whenever its derivative is. Adding an empty sum
    # over every input sees to that.
    arrays = [leaf for leaf in jax.tree.leaves(task) if eqx.is_array(leaf)]
    zero = jnp.concatenate([jnp.ravel(x)[:0].astype(task.y0.dtype) for x in arrays]).sum()
    return [value + zero for value in values], counts


@_differentiable.def_jvp
def _(primals: tuple[_Task], tangents: tuple[Any]) -> Any:
    leaves, treedef = jax.tree.flatten(primals[0], is_leaf=lambda x: x is None)
    vectors = treedef.flatten_up_to(tangents[0])
    moved = [k for k, x in enumerate(vectors) if x is not None and eqx.is_inexact_array(leaves[k])]
    fixed = [k for k, leaf in enumerate(leaves) if eqx.is_array(leaf) and k not in moved]
    rest = [None if eqx.is_array(leaf) else leaf for leaf in leaves]

    def solver(reverse: bool) -> Any:
        def f(fixed_values: Any, moved_values: Any) -> list[jax.Array]:
            given = dict(zip(fixed + moved, [*fixed_values, *moved_values], strict=True))
            values = [given.get(k, leaf) for k, leaf in enumerate(rest)]
            direction = [_some_change(x, k) if k in moved else None for k, x in enumerate(values)]
            return _with_probe(treedef.unflatten(values), treedef.unflatten(direction), reverse)

        return f

    changes = both_modes.derivative(
        solver(reverse=False),
        solver(reverse=True),
        [leaves[k] for k in fixed],
        [leaves[k] for k in moved],
        [vectors[k] for k in moved],
    )
    return _differentiable(*primals), (list(changes), (None,) * 4)


def _some_change(x: Any, seed: int) -> Any:
    """Return a fixed, generic direction in which to move `x`, of about its own size."""
    direction = np.random.default_rng(seed).uniform(0.5, 1, jnp.shape(x)).astype(x.dtype)
    size = stop_gradient(jnp.abs(x))
    return direction * jnp.where(size > 0, size, 1)


def _with_probe(task: _Task, direction: _Task, reverse: bool) -> list[jax.Array]:
    """Integrate with steps that suit the derivatives too.

    Steps chosen for the motion alone can be far too long for its derivatives: at rest they grow
    without bound. So one sensitivity, the probe, is integrated along and held to the tolerance.
    """
    size, width = len(task.y0), task.pieces.table.shape[-1]
    table, change = task.pieces.table, direction.pieces.table
    change = jnp.zeros_like(table) if change is None else change
    frozen = stop_gradient(task.rate)

    def rate(t: Scalar, y: State, row: jax.Array) -> State:
        at, probe = stop_gradient((t, y[:size], row[:width])), stop_gradient(y[size:])
        _, probe_rate = eqx.filter_jvp(
            lambda f, *at: f(*at), (frozen, *at), (direction.rate, None, probe, row[width:])
        )
        probe_rate = stop_gradient(jnp.where(jnp.isfinite(probe_rate), probe_rate, 0))
        return jnp.concatenate([task.rate(t, y[:size], row[:width]), probe_rate])

    watch = eqx.tree_at(lambda w: w.g, task.watch, lambda t, y: task.watch.g(t, y[:size]))
    y0 = jnp.concatenate([task.y0, _some_change(jnp.zeros_like(task.y0), 0)])
    pieces = Pieces(task.pieces.breaks, jnp.concatenate([table, change], axis=-1))
    probed = _Task(rate, watch, y0, pieces, task.times, task.span, task.settings)
    (between, t_end, y_end, event_times), (status, *_) = _integrate(probed, reverse, size)
    valid = jnp.where(status <= Status.EVENT.value, 1, jnp.nan).astype(y0.dtype)
    return [valid * x for x in (between[:, :size], t_end, y_end[:size], event_times)]


def _integrate(task: _Task, reverse: bool, probe_from: int | None) -> Any:
    held = (probe_from or len(task.y0)) - 1
    weights = (1 / held,) * held + (0.0,)
    if probe_from:
        weights += tuple(_PROBE_WEIGHT * weight for weight in weights)
    stages = ALL_STAGES if task.times is not None else dop853.STAGES + bool(task.watch.directions)
    # Under a transform unordered times cannot be refused; the run then fails at its start.
    ordered = (task.span > 0) & jnp.all(jnp.diff(task.pieces.breaks) >= 0)
    subs = [diffrax.SubSaveAt(t1=True)]
    if task.times is not None:
        ordered &= jnp.all(jnp.diff(task.times, prepend=0, append=task.span) >= 0)
        subs.append(diffrax.SubSaveAt(ts=jnp.where(ordered, task.times, 0)))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, pieces: task.rate(t, y, pieces.at(t))),
        Dop853(stages),
        t0=np.zeros((), task.y0.dtype),
        # The controller ends the solve. Diffrax would stretch a step that ends near its own t1.
        t1=np.finfo(task.y0.dtype).max / 2,
        dt0=None,
        y0=jnp.where(ordered, task.y0, jnp.nan),
        args=task.pieces,
        saveat=diffrax.SaveAt(subs=subs, controller_state=True),
        stepsize_controller=Controller(task.settings, task.span, task.watch, weights),
        adjoint=Adjoint(reverse, subs[-1].ts),
        max_steps=None,
        throw=False,
    )
    ts, ys, progress = solution.ts, solution.ys, solution.controller_state
    assert ts is not None and ys is not None and progress is not None
    between = ys[1] if task.times is not None else jnp.zeros((0, len(task.y0)), task.y0.dtype)
    t_end, y_end, event_times, counts = _locate_events(task, progress, ts[0][0], ys[0][0])
    rejected = solution.stats["num_rejected_steps"]
    return [between, t_end, y_end, event_times], (progress.status, progress.steps, rejected, counts)


def _locate_events(task: _Task, progress: Progress, t_end: Scalar, y_end: State) -> Any:
    """Find each noted event on its step's dense output, and end at the first terminal one."""
    watch, counts = task.watch, progress.counts
    noted = jnp.arange(watch.capacity) < counts[:, None]
    if not watch.directions:
        return t_end, y_end, jnp.zeros(noted.shape, y_end.dtype), counts

    def locate(event: jax.Array, bracket: jax.Array, used: jax.Array) -> tuple[Scalar, State]:
        t0, t1, y0 = bracket[0], bracket[1], bracket[2:]
        row = task.pieces.at(t0)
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
