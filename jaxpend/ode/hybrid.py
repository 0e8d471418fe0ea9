"""One trajectory as a first-order problem: all that the two engines share."""

from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpend.kernel.status import Status
from jaxpend.mechanics import constraints, dynamics, euler_lagrange, events, reactions
from jaxpend.mechanics.euler_lagrange import Scalar, Vector
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.reactions import Terms
from jaxpend.mechanics.records import record, static
from jaxpend.mechanics.rounding import magnitude
from jaxpend.mechanics.system import System
from jaxpend.ode.methods import Method
from jaxpend.ode.observer import At, Notes, Observer, gram_schmidt, joined
from jaxpend.simulation.inputs import Drive

State = Float[Array, " size"]
NEVER = -1e20  # the time of a rebound that has not happened
# The energy must balance to _PER_STEP tolerances a step, but to no less and no more than these
# shares of all that has changed hands. Rounding excuses some roundings of the energy's terms.
_BALANCE, _PER_STEP, _ROUNDINGS = (1e-4, 1e-2), 1000, 256
_CREEP = 8  # roundings of the acceleration that the limits of friction give


class Parts(NamedTuple):
    """The state's components, in order."""

    q: Any
    v: Any
    memory: Any  # of a sampled controller
    modes: Any  # of the contacts
    sides: Any  # for each event that jumps, the sign that its function has until the next crossing
    rebounds: Any  # and the time at which it last turned the motion back
    notes: Any  # of the observer
    integrals: Any  # of watched functions, so that step control follows those that change fast
    work: Any  # not held to the tolerance; it checks the energy

    def joined(self) -> State:
        return jnp.concatenate(self)


class Motion(NamedTuple):
    rate: State
    watched: Vector
    reactions: Vector  # the constraints' multipliers, and then their generalized force


@record
class Trajectory:
    """A system with its start, its input and its events. Time is counted from `t0`.

    The engines watch one function for each event, the system's own last, three for each contact,
    and the observer's. All but the plain events' are guards: positive until the state switches.
    """

    system: System
    q0: Vector
    v0: Vector
    t0: Scalar
    span: Scalar
    drive: Drive
    given_events: tuple[Event, ...] = ()
    observer: Observer = field(default_factory=Observer)
    resolves_events: bool = static(True)
    records_states: bool = static(False)  # at the events, with their times
    precision: str = static("float64")
    method: Method = static(Method())

    @property
    def n(self) -> int:
        return len(self.system.coords)

    @property
    def events(self) -> tuple[Event, ...]:
        return self.given_events + self.system.events

    @property
    def jumping(self) -> tuple[Event, ...]:
        return tuple(event for event in self.events if event.jump)

    @property
    def guards(self) -> tuple[bool, ...]:
        """Which of the watched functions are guards."""
        others = 3 * self.system._contacts + self.observer.guards
        return tuple(bool(event.jump) for event in self.events) + (True,) * others

    @property
    def switches(self) -> bool:
        """Whether the state can jump."""
        return any(self.guards) or bool(self.drive.memory)

    @property
    def _integrated(self) -> np.ndarray:
        linear = self.observer.guards - self.observer.resolved
        followed = np.array(self.guards[: len(self.guards) - linear], bool) | self.resolves_events
        return np.flatnonzero(followed)

    @property
    def integrals(self) -> tuple[int, ...]:
        """The place in the state of each watched function's integral, or −1 if it has none."""
        places = {k: sum(self._sizes[:-2]) + i for i, k in enumerate(self._integrated)}
        return tuple(places.get(k, -1) for k in range(len(self.guards)))

    @property
    def _sizes(self) -> Parts:
        n, jumps, contacts = self.n, len(self.jumping), self.system._contacts
        rest = (sum(self.observer.sizes(n)), len(self._integrated), 1)
        return Parts(n, n, self.drive.memory, contacts, jumps, jumps, *rest)

    @property
    def controlled(self) -> int:
        """The number of components that are held to the tolerance."""
        return sum(self._sizes[:-1])

    @property
    def saved(self) -> int:
        """The length of an output."""
        k = self.system._constraints
        return 2 * self.n + self.drive.memory + self.observer.vectors + k + self.n * bool(k)

    def parts(self, y: State) -> Parts:
        parts = Parts(*jnp.split(y, np.cumsum(self._sizes[:-1])))
        # An implicit step leaves rounding on what does not change.
        return parts._replace(modes=jnp.rint(parts.modes), sides=jnp.rint(parts.sides))

    def start(self) -> State:
        """Return the state before it first switches; NaN if it is not valid."""
        q, v = constraints.accepted(self.system, self.q0, self.v0, self.t0, self.precision)
        if self.system.friction is not None:
            v = jnp.where(dynamics.least_limit(self.system, q, v, self.t0) < 0, jnp.nan, v)
        parts = Parts(*(jnp.zeros(size, q.dtype) for size in self._sizes))
        parts = parts._replace(q=q, v=v, rebounds=parts.rebounds + NEVER)
        if self.drive.feedback:
            parts = parts._replace(memory=self.drive.feedback.first_memory(q.dtype))
        y = parts._replace(notes=joined(self.observer.start(q))).joined()
        if self.system.constraint is None or not self.observer.vectors:
            return y
        notes = self.observer.rescaled(self.notes(self.projected(0 * self.t0, y)))
        return self.with_notes(y, notes._replace(logs=0 * notes.logs))

    def notes(self, y: State) -> Notes:
        return self.observer.split(self.parts(y).notes, self.n)

    def with_notes(self, y: State, notes: Notes) -> State:
        first, flat = sum(self._sizes[:-3]), joined(notes)
        return jnp.concatenate([y[:first], flat, y[first + len(flat) :]])

    def seen(self, elapsed: Scalar, y: State) -> At:
        return (*self.unpack(elapsed, y), as_jax(self.system.params))

    def input(self, elapsed: Scalar, y: State, row: Any) -> Vector:
        q, v, _ = self.unpack(elapsed, y)
        return self.drive(self.t0, elapsed, q, v, row, y[2 * self.n :][: self.drive.memory])

    def sampled(self, elapsed: Scalar, y: State, row: Any) -> State:
        """Return the state once a sampled controller has acted, if this is its instant."""
        if not (self.drive.feedback and self.drive.memory):
            return y
        q, v, memory, rest = jnp.split(y, np.cumsum(self._sizes[:3]))
        memory = self.drive.feedback.updated(self.t0, elapsed, q, v, row, memory)
        return jnp.concatenate([q, v, memory, rest])

    def terms(self, elapsed: Scalar, y: State, row: Any) -> Terms:
        return dynamics.terms(self.system, *self.unpack(elapsed, y), self.input(elapsed, y, row))

    def motion(self, elapsed: Scalar, y: State, terms: Terms) -> Motion:
        parts, k = self.parts(y), terms.constraints
        a, forces = reactions.accelerate(terms, parts.modes, self.precision)
        sides, g = iter(parts.sides), self.event_values(elapsed, y, self.events)
        watched = [x * next(sides) if e.jump else x for x, e in zip(g, self.events, strict=True)]
        # A contact that another holds still may slip either way at a rate that is mere rounding.
        reach = jnp.sqrt(reactions.times(terms.rows[k:] ** 2, 1 / jnp.diag(terms.M)))
        pull = jax.lax.stop_gradient(reach * reactions.times(terms.limits, reach))
        creep = _CREEP * np.finfo(self.precision).eps * elapsed * pull
        for mode, w, load, limit, margin in zip(
            parts.modes, terms.rates[k:], forces[k:], terms.limits, creep, strict=True
        ):
            watched += [jnp.where(mode, mode * w + margin, 0)]
            watched += [jnp.where(mode, 0, limit + sign * load) for sign in (-1, 1)]
        if self.observer.guards:
            watched += self.observer.watched(self.notes(y), self.seen(elapsed, y), a, elapsed)
        power = terms.power + jnp.sum(forces * reactions.times(terms.rows, parts.v))
        integrands = jnp.stack([*(watched[i] for i in self._integrated), power])
        constant = jnp.zeros(sum(self._sizes[2:-2]), y.dtype)
        held = [forces[:k], reactions.times(terms.rows[:k].T, forces[:k])]
        return Motion(
            jnp.concatenate([parts.v, a, constant, integrands]),
            jnp.array(watched, y.dtype),
            jnp.concatenate(held[: 1 + bool(k)]),
        )

    def at(self, elapsed: Scalar, y: State, row: Any) -> Motion:
        return self.motion(elapsed, y, self.terms(elapsed, y, row))

    def rate(self, elapsed: Scalar, y: State, row: Any) -> State:
        def own(x: Vector) -> State:
            return self.at(elapsed, jnp.concatenate([x, y[len(x) :]]), row).rate

        if not self._sizes.notes:
            return self.at(elapsed, y, row).rate
        rate, linear = jax.linearize(own, y[: 2 * self.n])
        return self.observed(
            elapsed, y, rate, jax.vmap(linear)(self.notes(y).vectors)[:, : 2 * self.n]
        )

    def observed(self, elapsed: Scalar, y: State, rate: State, changes: Any) -> State:
        """Add the observer's rates to the motion's, given those of its vectors."""
        notes = self.observer.rate(self.notes(y), self.seen(elapsed, y), elapsed, changes)
        return self.with_notes(rate, notes)

    def rescaled(self, y: State, slope: State) -> tuple[State, State]:
        """Return the state with its vectors brought back to length 1, and the slope to match."""
        notes, rates = self.notes(y), self.notes(slope)
        both = jnp.hstack([notes.vectors, rates.vectors])
        vectors, changes = jnp.hsplit(gram_schmidt(both, 2 * self.n, self.observer.metric)[0], 2)
        notes = self.observer.rescaled(notes)._replace(vectors=vectors)
        return self.with_notes(y, notes), self.with_notes(slope, rates._replace(vectors=changes))

    def counted(self, y: State) -> Any:
        """Tell for each jumping event whether its next crossing has the event's direction."""
        return self.parts(y).sides * np.array([event.direction for event in self.jumping]) <= 0

    def projected(self, elapsed: Scalar, y: State) -> State:
        """Return the state with a step's drift from the constraints taken out."""

        def project(x: Vector) -> Vector:
            moved = constraints.project(self.system, *self.unpack(elapsed, x), 1, self.precision)
            return jnp.concatenate(moved)

        x = y[: 2 * self.n]
        if self.observer.vectors:
            notes = self.notes(y)
            vectors = jax.vmap(lambda w: jax.jvp(project, (x,), (w,))[1])(notes.vectors)
            y = self.with_notes(y, notes._replace(vectors=vectors))
        return jnp.concatenate([project(x), y[len(x) :]])

    def output(self, elapsed: Scalar, y: State, held: Vector) -> Vector:
        """Return q, v, the memory, the logarithm of each vector's growth, and the reactions."""
        y = self.projected(elapsed, y)
        growth = self.observer.rescaled(self.notes(y)).logs
        return jnp.concatenate([y[: sum(self._sizes[:3])], growth, held])

    def event_values(self, elapsed: Scalar, y: State, chosen: tuple[Event, ...]) -> Vector:
        at = (*self.unpack(elapsed, y), self.system.params)
        return jnp.array([events.value(event, *at) for event in chosen], y.dtype)

    def energy(self, elapsed: Scalar, y: State) -> Scalar:
        L = dynamics.bound_lagrangian(self.system)
        return euler_lagrange.energy(L, *self.unpack(elapsed, y))

    def judged(self, status: Any, allowed: Scalar, elapsed: Scalar, y: State, sizes: State) -> Any:
        """Return the status at the end, which is UNBALANCED if the energy shows it to be wrong.

        `allowed` is the tolerance times the steps. `sizes` are the peaks of the components, and
        for the work the sum of its changes.
        """
        (q, v, t), (q0, v0, t0) = self.unpack(elapsed, y), self.unpack(0 * elapsed, self.start())
        L, peaks = dynamics.bound_lagrangian(self.system), self.parts(sizes)

        def slope(v: Vector) -> Scalar:
            return jax.jvp(lambda v: L(q, v, t), (v,), (peaks.v,))[1]

        kinetic = jax.jvp(slope, (v,), (peaks.v,))[1] / 2
        first, last = (euler_lagrange.energy(L, *x) for x in ((q0, v0, t0), (q, v, t)))
        rounding = magnitude(lambda q, t: L(q, 0 * q, t), q, t) + jnp.abs(first) + jnp.abs(last)
        share = _BALANCE[1] if self.method.order else jnp.clip(_PER_STEP * allowed, *_BALANCE)
        limit = (
            share * (kinetic + peaks.work[0]) + _ROUNDINGS * np.finfo(self.precision).eps * rounding
        )
        moves = peaks.v * elapsed > _ROUNDINGS * np.finfo(self.precision).eps * peaks.q
        unbalanced = moves.any() & (jnp.abs(last - first - self.parts(y).work[0]) > limit)
        return jnp.where(
            unbalanced & (status <= Status.EVENT.value), Status.UNBALANCED.value, status
        )

    def unpack(self, elapsed: Scalar, y: State) -> tuple[Vector, Vector, Scalar]:
        return y[: self.n], y[self.n : 2 * self.n], self.t0 + elapsed


def with_rates(g: Any, t: Scalar, y: State, slope: State) -> tuple[Vector, Vector]:
    """Return `g(t, y)` and its derivative along the motion."""
    return jax.jvp(g, (t, y), (jnp.ones_like(t), slope))


class Settings(NamedTuple):
    """Step control. A `max_steps` of 0 sets no limit, and a fixed step is `max_dt`."""

    tol: Any
    max_dt: Any
    max_steps: Any


class Solution(NamedTuple):
    """What either engine returns for a trajectory. Times are counted from its start."""

    saved: Any  # the output at each output time, NaN past the end
    t_end: Any
    y_end: Any
    event_times: Any  # (events, max_events, 1 + q and v if recorded), padded with NaN
    energy_start: Any
    energy_end: Any
    status: Any
    steps: Any
    rejected: Any
    event_counts: Any
