"""The derivative of a solve."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from jaxpend.engines.diffrax import both_modes
from jaxpend.engines.diffrax.integration import integrate
from jaxpend.engines.diffrax.task import Task
from jaxpend.kernel.status import Status
from jaxpend.mechanics.euler_lagrange import Scalar
from jaxpend.ode.hybrid import State
from jaxpend.simulation.inputs import Pieces


@eqx.filter_custom_jvp
def differentiable(task: Task) -> Any:
    values, counts = integrate(task, reverse=False, probe_from=None)
    # Under vmap, JAX needs a value to be batched whenever its derivative is. Adding an empty sum
    # over every input sees to that.
    arrays = [leaf for leaf in jax.tree.leaves(task) if eqx.is_array(leaf)]
    keys = [jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in arrays]
    arrays = [jax.random.key_data(x) if key else x for x, key in zip(arrays, keys, strict=True)]
    zero = jnp.concatenate([jnp.ravel(x)[:0].astype(task.y0.dtype) for x in arrays]).sum()
    return [value + zero for value in values], counts


@differentiable.def_jvp
def _(primals: tuple[Task], tangents: tuple[Any]) -> Any:
    leaves, treedef = jax.tree.flatten(primals[0], is_leaf=lambda x: x is None)
    vectors = treedef.flatten_up_to(tangents[0])
    moved = [k for k, x in enumerate(vectors) if x is not None and eqx.is_inexact_array(leaves[k])]
    fixed = [k for k, leaf in enumerate(leaves) if eqx.is_array(leaf) and k not in moved]
    rest = [None if eqx.is_array(leaf) else leaf for leaf in leaves]

    def solver(reverse: bool) -> Any:
        def f(fixed_values: Any, moved_values: Any) -> list[jax.Array]:
            *fixed_values, end = fixed_values
            given = dict(zip(fixed + moved, [*fixed_values, *moved_values], strict=True))
            values = [given.get(k, leaf) for k, leaf in enumerate(rest)]
            direction = [_some_change(x, k) if k in moved else None for k, x in enumerate(values)]
            task = _cut_short(treedef.unflatten(values), end)
            return _with_probe(task, treedef.unflatten(direction), reverse)

        return f

    values, counts = differentiable(*primals)
    # The outputs before a failure have derivatives, so those come from a solve up to the last one.
    times = jnp.zeros(0, values[1].dtype) if primals[0].times is None else primals[0].times
    reached = stop_gradient(jnp.max(times, where=times <= values[1], initial=0))
    end = jnp.where(counts[0] <= Status.EVENT.value, jnp.inf, reached)
    changes = both_modes.derivative(
        solver(reverse=False),
        solver(reverse=True),
        [*(leaves[k] for k in fixed), end],
        [leaves[k] for k in moved],
        [vectors[k] for k in moved],
        values,
    )
    return (values, counts), (list(changes), (None,) * 5)


def _cut_short(task: Task, end: Scalar) -> Task:
    times = None if task.times is None else jnp.where(task.times > end, end, task.times)
    return dataclasses.replace(task, times=times, span=jnp.where(task.span > end, end, task.span))


def _some_change(x: Any, seed: int) -> Any:
    """Return a fixed, generic direction in which to move `x`, of about its own size."""
    direction = np.random.default_rng(seed).uniform(0.5, 1, jnp.shape(x)).astype(x.dtype)
    size = stop_gradient(jnp.abs(x))
    return direction * jnp.where(size > 0, size, 1)


def _with_probe(task: Task, direction: Task, reverse: bool) -> list[jax.Array]:
    """Integrate with steps that suit the derivatives too.

    Steps chosen for the motion alone can be far too long for its derivatives: at rest they grow
    without bound. So one sensitivity, the probe, is integrated along and held to the tolerance.
    """
    size = len(task.y0)
    if task.scheme.fixed:
        values, (status, *_) = integrate(task, reverse, None)
    else:
        values, (status, *_) = integrate(_probed(task, direction), reverse, size)
    (between, t_end, y_end, event_times) = values
    valid = jnp.where(status <= Status.EVENT.value, 1, jnp.nan).astype(task.y0.dtype)
    return [valid * x for x in (between[:, :size], t_end, y_end[:size], event_times)]


def _probed(task: Task, direction: Task) -> Task:
    size, width = len(task.y0), task.pieces.table.shape[-1]
    table, change = task.pieces.table, direction.pieces.table
    change = jnp.zeros_like(table) if change is None else change
    frozen, watch = stop_gradient(task.field), task.watch

    def field(t: Scalar, y: State, row: jax.Array) -> State:
        at, probe = stop_gradient((t, y[:size], row[:width])), stop_gradient(y[size:])
        _, probe_rate = eqx.filter_jvp(
            lambda f, *at: f(*at), (frozen, *at), (direction.field, None, probe, row[width:])
        )
        probe_rate = stop_gradient(jnp.where(jnp.isfinite(probe_rate), probe_rate, 0))
        return jnp.concatenate([task.field(t, y[:size], row[:width]), probe_rate])

    def jump(t: Scalar, y: State, row: jax.Array, *rest: Any) -> jax.Array:
        assert task.jump
        new = task.jump(t, y[:size], row[:width], *rest)
        return jnp.concatenate([new[:size], y[size:], new[size:]])

    def project(t: Scalar, y: State) -> State:
        assert task.project
        return jnp.concatenate([task.project(t, y[:size]), y[size:]])

    return dataclasses.replace(
        task,
        field=field,
        jump=task.jump and jump,
        project=task.project and project,
        watch=dataclasses.replace(
            watch,
            g=lambda t, y, row: watch.g(t, y[:size], row[:width]),
            counted=lambda y: watch.counted(y[:size]),
        ),
        y0=jnp.concatenate([task.y0, _some_change(jnp.zeros_like(task.y0), 0)]),
        pieces=Pieces(task.pieces.breaks, jnp.concatenate([table, change], axis=-1)),
    )
