"""One trajectory as a first-order problem: all that the two engines share."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpend.mechanics import constraints, dynamics, euler_lagrange, events, reactions
from jaxpend.mechanics.euler_lagrange import Scalar, Vector
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.reactions import Terms
from jaxpend.mechanics.system import System
from jaxpend.simulation.inputs import Drive
from jaxpend.simulation.methods import Method

State = Float[Array, " size"]
NEVER = -1e20  # the time of a rebound that has not happened


class Parts(NamedTuple):
    """The state's components, in order."""

    q: Any
    v: Any
    memory: Any  # of a sampled controller
    modes: Any  # of the contacts
    sides: Any  # for each event that jumps, the sign that its function has until the next crossing
    rebounds: Any  # and the time at which it last turned the motion back
    integrals: Any  # of watched functions, so that step control follows those that change fast
    work: Any  # not held to the tolerance; it checks the energy

    def joined(self) -> State:
        return jnp.concatenate(self)


class Motion(NamedTuple):
    rate: State
    watched: Vector
    reactions: Vector  # the constraints' multipliers, and then their generalized force


class Trajectory(eqx.Module):
    """A system with its start, its input and its events. Time is counted from `t0`.

    The engines watch one function for each event, the system's own last, and two for each contact.
    Those of jumping events and of contacts are guards: they are positive until the state switches.
    """

    system: System
    q0: Vector
    v0: Vector
    t0: Scalar
    span: Scalar
    drive: Drive
    given_events: tuple[Event, ...] = ()
    resolves_events: bool = eqx.field(static=True, default=True)
    precision: str = eqx.field(static=True, default="float64")
    method: Method = eqx.field(static=True, default=Method())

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
        return (
            tuple(bool(event.jump) for event in self.events) + (True,) * 2 * self.system._contacts
        )

    @property
    def switches(self) -> bool:
        """Whether the state can jump."""
        return any(self.guards) or bool(self.drive.memory)

    @property
    def _integrated(self) -> np.ndarray:
        return np.flatnonzero(np.array(self.guards, bool) | self.resolves_events)

    @property
    def _sizes(self) -> Parts:
        n, jumps, contacts = self.n, len(self.jumping), self.system._contacts
        return Parts(n, n, self.drive.memory, contacts, jumps, jumps, len(self._integrated), 1)

    @property
    def controlled(self) -> int:
        """The number of components that are held to the tolerance."""
        return sum(self._sizes[:-1])

    @property
    def saved(self) -> int:
        """The length of an output."""
        k = self.system._constraints
        return 2 * self.n + self.drive.memory + k + self.n * bool(k)

    def parts(self, y: State) -> Parts:
        parts = Parts(*jnp.split(y, np.cumsum(self._sizes[:-1])))
        # An implicit step leaves rounding on what does not change.
        return parts._replace(modes=jnp.rint(parts.modes), sides=jnp.rint(parts.sides))

    def start(self) -> State:
        """Return the state before it first switches; NaN if it violates the constraints."""
        q, v = constraints.accepted(self.system, self.q0, self.v0, self.t0, self.precision)
        parts = Parts(*(jnp.zeros(size, q.dtype) for size in self._sizes))
        parts = parts._replace(q=q, v=v, rebounds=parts.rebounds + NEVER)
        if self.drive.feedback:
            parts = parts._replace(memory=self.drive.feedback.first_memory(q.dtype))
        return parts.joined()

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
        for mode, w, load, limit in zip(
            parts.modes, terms.rates[k:], forces[k:], terms.limits, strict=True
        ):
            watched += [jnp.where(mode, mode * w, limit - load), jnp.where(mode, 1, limit + load)]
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
        return self.at(elapsed, y, row).rate

    def counted(self, y: State) -> Any:
        """Tell for each jumping event whether its next crossing has the event's direction."""
        return self.parts(y).sides * np.array([event.direction for event in self.jumping]) <= 0

    def projected(self, elapsed: Scalar, y: State) -> State:
        """Return the state with a step's drift from the constraints taken out."""
        q, v = constraints.project(self.system, *self.unpack(elapsed, y), 1, self.precision)
        return jnp.concatenate([q, v, y[2 * self.n :]])

    def output(self, elapsed: Scalar, y: State, held: Vector) -> Vector:
        """Return q, v, the memory and the reactions."""
        return jnp.concatenate([self.projected(elapsed, y)[: sum(self._sizes[:3])], held])

    def event_values(self, elapsed: Scalar, y: State, chosen: tuple[Event, ...]) -> Vector:
        at = (*self.unpack(elapsed, y), self.system.params)
        return jnp.array([events.value(event, *at) for event in chosen], y.dtype)

    def energy(self, elapsed: Scalar, y: State) -> Scalar:
        L = dynamics.bound_lagrangian(self.system)
        return euler_lagrange.energy(L, *self.unpack(elapsed, y))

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
    event_times: Any  # (events, max_events), padded with NaN
    energy_start: Any
    energy_end: Any
    status: Any
    steps: Any
    rejected: Any
    event_counts: Any
