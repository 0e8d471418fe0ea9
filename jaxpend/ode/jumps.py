"""What happens to the state between two steps: at the start, at a break, or where a guard fails."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.mechanics import constraints, events, reactions
from jaxpend.mechanics.euler_lagrange import Scalar, Vector
from jaxpend.ode.hybrid import NEVER, State, Trajectory, with_rates

_ROUNDINGS = 64  # of the terms in a contact's rate, within which it is at rest


def switched(
    trajectory: Trajectory, t: Scalar, y: State, row: Any, fired: Any, near: Vector
) -> tuple[State, Any]:
    """Return the state from which the motion goes on, and whether rebounds have piled up.

    `fired` is 1 for each guard that has just reached zero, and within `near` of zero it counts as
    zero. What a jump adds to the energy counts as work.
    """
    y, observer = trajectory.sampled(t, y, row), trajectory.observer
    own, noted = jnp.split(fired, [len(fired) - observer.guards])
    near = jnp.broadcast_to(near, fired.shape)
    near, near_noted = near[: len(own)], near[len(own) :][: observer.sizes(0).sides]
    new, piled_up = y, jnp.zeros((), bool)
    if len(own):
        new, piled_up = _moved(trajectory, t, y, row, own, near)
        if observer.vectors:
            new = _with_vectors(trajectory, t, y, new, row, own, near)
    if len(noted):
        a = trajectory.parts(trajectory.at(t, new, row).rate).v
        states = (trajectory.seen(t, y), trajectory.seen(t, new))
        notes = observer.switched(trajectory.notes(new), *states, a, t, noted > 0, near_noted)
        new = trajectory.with_notes(new, notes)
    return new, piled_up


def _with_vectors(
    trajectory: Trajectory, t: Scalar, y: State, new: State, row: Any, fired: Any, near: Vector
) -> State:
    """Carry the observer's vectors across the jump, whose time they shift."""
    notes, guards = trajectory.notes(y), np.flatnonzero(trajectory.guards)[: len(fired)]
    before, after = (trajectory.at(t, x, row).rate for x in (y, new))

    def g(t: Scalar, y: State) -> Any:
        return trajectory.at(t, y, row).watched[guards]

    pace = with_rates(g, t, y, before)[1]
    used = (fired > 0) & (jnp.cumsum(fired) == 1) & (pace != 0)

    def carried(w: Any) -> Any:
        change = jnp.pad(w, (0, len(y) - len(w)))
        shift = jax.jvp(lambda y: g(t, y), (y,), (change,))[1]
        delay = -jnp.sum(jnp.where(used, shift / jnp.where(used, pace, 1), 0))
        along = (delay, change + before * delay)
        moved = jax.jvp(lambda t, y: _moved(trajectory, t, y, row, fired, near)[0], (t, y), along)[
            1
        ]
        return (moved - after * delay)[: len(w)]

    vectors = jax.vmap(carried)(notes.vectors)
    dot = trajectory.observer.metric.dot
    growth = jnp.log(dot(vectors[0], vectors[0]) / dot(notes.vectors[0], notes.vectors[0])) / 2
    megno = notes.megno + trajectory.observer.since(t) * growth * (np.arange(len(notes.megno)) == 0)
    return trajectory.with_notes(new, notes._replace(vectors=vectors, megno=megno))


def _moved(
    trajectory: Trajectory, t: Scalar, y: State, row: Any, fired: Any, near: Vector
) -> tuple[State, Any]:
    jumps = len(trajectory.jumping)
    new, piled_up = y, jnp.zeros((), bool)
    fired, at_contacts = fired[:jumps] > 0, fired[jumps:].reshape(-1, 3) > 0
    if jumps:
        new = _jumped(trajectory, t, y, row, fired & trajectory.counted(y))
    if len(at_contacts):
        new = _settled(trajectory, t, y, new, row, at_contacts, near[jumps::3])
    if jumps:
        new, piled_up = _with_sides(trajectory, t, y, new, row, fired, near[:jumps])
    gain = trajectory.energy(t, new) - trajectory.energy(t, y)
    return jnp.append(new[:-1], new[-1] + gain), piled_up


def _jumped(trajectory: Trajectory, t: Scalar, y: State, row: Any, hit: Any) -> State:
    system, size = trajectory.system, 2 * trajectory.n
    for event, happens in zip(trajectory.jumping, hit, strict=True):
        after = events.jumped(event, *trajectory.unpack(t, y), system.params)
        y = jnp.concatenate([jnp.where(happens, after, y[:size]), y[size:]])
    if system.constraint is None:
        return y
    q, v, now = trajectory.unpack(t, y)
    slipping = jnp.ones(system._contacts, y.dtype)
    v = reactions.after_impulse(trajectory.terms(t, y, row), v, slipping, trajectory.precision)
    return jnp.concatenate(
        [*constraints.accepted(system, q, v, now, trajectory.precision), y[size:]]
    )


def _settled(
    trajectory: Trajectory, t: Scalar, old: State, y: State, row: Any, fired: Any, near: Vector
) -> State:
    """Choose each contact's mode. One whose load has reached its limit must slip."""
    parts, terms = trajectory.parts(y), trajectory.terms(t, y, row)
    w, before = (x.rates[x.constraints :] for x in (terms, trajectory.terms(t, old, row)))
    sizes = reactions.times(jnp.abs(terms.rows[terms.constraints :]), jnp.abs(parts.v))
    near += _ROUNDINGS * np.finfo(trajectory.precision).eps * jax.lax.stop_gradient(sizes)
    stuck, unmoved = (parts.modes == 0) & (t > 0), jnp.abs(w - before) <= near
    freed = stuck & unmoved & (fired[:, 1] | fired[:, 2])
    resting = ((jnp.abs(w) <= near) | (unmoved & (stuck | fired[:, 0]))) & ~freed
    modes = jnp.where(freed, jnp.where(fired[:, 1], -1, 1), jnp.sign(w))
    modes = reactions.settle(terms, modes, resting, trajectory.precision)
    v = reactions.after_impulse(terms, parts.v, modes, trajectory.precision)
    return parts._replace(v=v, modes=modes).joined()


def _with_sides(
    trajectory: Trajectory, t: Scalar, old: State, y: State, row: Any, fired: Any, near: Vector
) -> tuple[State, Any]:
    """Note on which side of each surface the motion is, which rounding cannot tell right on it."""

    def g(t: Scalar, y: State) -> Any:
        return trajectory.event_values(t, y, trajectory.jumping)

    (g0, rate0), (g1, rate1) = (
        with_rates(g, t, x, trajectory.at(t, x, row).rate) for x in (old, y)
    )
    parts, eps = trajectory.parts(y), np.finfo(trajectory.precision).eps
    through = parts.sides * rate1 < -(eps**0.5) * jnp.abs(rate0)
    away = (jnp.abs(g1 - g0) > near) & (jnp.abs(g1) > near)
    sides = jnp.where(away, jnp.sign(g1), jnp.where(fired & through, -parts.sides, parts.sides))
    # A start on the surface is on the side that it leaves to, or else on the side to come from.
    directions = np.array([event.direction or -1 for event in trajectory.jumping], y.dtype)
    first = jnp.sign(jnp.where(g1 != 0, g1, jnp.where(rate1 != 0, rate1, -directions)))
    sides = jnp.where(parts.sides == 0, first, sides)

    rebound = fired & ~through & ~away
    piled_up = rebound & ((t - parts.rebounds) * jnp.abs(rate0) <= near)
    rebounds = jnp.where(rebound, t, jnp.where(fired, NEVER, parts.rebounds))
    return parts._replace(sides=sides, rebounds=rebounds).joined(), jnp.any(piled_up)
