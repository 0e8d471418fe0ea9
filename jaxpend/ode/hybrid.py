"""One trajectory as a hybrid ODE: a flow, and guards at which the state jumps."""

import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import Matrix, Numbers, Scalar, Vector
from jaxpend.mechanics import constraints, deferred, dynamics, euler_lagrange, events, reactions
from jaxpend.mechanics.dead_points import is_astray
from jaxpend.mechanics.definition import Definition, without_noise
from jaxpend.mechanics.events import Event, Level
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.reactions import Terms
from jaxpend.mechanics.records import record, static
from jaxpend.mechanics.state import Layout, State, pack
from jaxpend.ode import noise, sliding
from jaxpend.ode.drive import Drive
from jaxpend.ode.laws import Instant, Laws
from jaxpend.ode.methods import Method
from jaxpend.ode.noise import Noise
from jaxpend.ode.observer import At, Notes, Observer, gram_schmidt, unless_erased
from jaxpend.ode.switching import Switches, switches_of
from jaxpend.ode.variational import JaxVariational

NEVER = -1e20  # the time of a rebound that has not happened
_WHOLE_NUMBERS = ("modes", "branches", "slides", "sides")
_CREEP = 8  # roundings of the acceleration that the limits of friction give


class Parts(NamedTuple):
    """The components of the ODE's state y, in order."""

    x: Any  # the system's state
    memory: Any  # of a sampled controller
    modes: Any  # of the gaps, and of the contacts of friction
    branches: Any  # of the switches in the system's functions and in its input
    slides: Any  # 1 for each switch along which the motion slides
    sides: Any  # for each event that jumps, the sign that its function has until the next crossing
    rebounds: Any  # and the time at which it last turned the motion back
    noise: Any  # the value of each source, and then its slope
    notes: Any  # of the observer
    integrals: Any  # of watched functions, so that step control follows those that change fast
    work: Any  # not held to the tolerance; it checks the energy


class Output(NamedTuple):
    """The components of what is saved at each output time."""

    x: Any
    memory: Any
    growth: Any  # the logarithm of each tangent's
    multipliers: Any
    constraint_force: Any


class Field(NamedTuple):
    """The ODE at one time and state."""

    rate: Vector
    watched: Vector
    multipliers: Vector
    constraint_force: Vector  # empty without constraints


@record
class Trajectory:
    """A system with its start, its input and its events. Time is counted from `t0`.

    The engines watch one function for each event, the system's own last, then the switches' guards,
    two for each gap, three for each contact of friction, and the observer's. All but the plain
    events' are guards: positive until the state jumps.
    """

    system: Definition
    x0: State
    t0: Any
    span: Any
    drive: Drive
    given_events: tuple[Event, ...] = ()
    observer: Observer = field(default_factory=Observer)
    noise: Noise | None = None  # without it, that of the system is switched off
    resolves_events: bool = static(True)
    records_states: bool = static(False)  # at the events, with their times
    precision: str = static("float64")
    method: Method = static(Method())

    @property
    def events(self) -> tuple[Event, ...]:
        return self.given_events + self.system.events

    @property
    def jumping(self) -> tuple[Event, ...]:
        return tuple(event for event in self.events if event.jump)

    @property
    def laws(self) -> Laws:
        watched = [event.g for event in (*self.events, *self.observer.marks)]
        watched += [*self.observer.integrands, *self.observer.peaking]
        system = self.system if self.noise else without_noise(self.system)
        return Laws(system, self.drive, tuple(g for g in watched if not isinstance(g, Level)))

    @functools.cached_property
    def switching(self) -> Switches:
        return switches_of(self.laws, slides=not self.method.is_symplectic)

    @property
    def guards(self) -> tuple[bool, ...]:
        """Which of the watched functions are guards."""
        contacts = 2 * self.system._gaps + 3 * self.system._contacts
        others = self.switching.guards.size + contacts + self.observer.guards
        return tuple(bool(event.jump) for event in self.events) + (True,) * others

    @property
    def in_turn(self) -> tuple[bool, ...]:
        """Which guards take turns if they fire together, so that each has its own saltation."""
        count = len(self.events) + self.switching.guards.size
        gaps = range(count, count + 2 * self.system._gaps, 2)
        return tuple(guard and (k < count or k in gaps) for k, guard in enumerate(self.guards))

    @property
    def exact(self) -> tuple[bool, ...]:
        """Which watched functions read the time alone, and so have no error but rounding."""
        return self._of_switches(self.switching.timed)

    def _of_switches(self, flags: np.ndarray) -> tuple[bool, ...]:
        """Give the watched functions that are a switch's lower or upper guard its flag."""
        flags = np.r_[np.zeros(len(self.events), bool), flags, flags[self.switching.stairs]]
        return tuple(np.pad(flags, (0, len(self.guards) - len(flags))).tolist())

    @property
    def switches(self) -> bool:
        """Whether the state can jump."""
        return any(self.guards) or bool(self.drive.memory or self.noise)

    @property
    def _integrated(self) -> list[int]:
        followed = self.guards[: len(self.guards) - self.observer.guards + self.observer.resolved]
        affine = self._of_switches(self.switching.affine)  # and so followed as the state is
        return [k for k, x in enumerate(followed) if (x or self.resolves_events) and not affine[k]]

    @property
    def integrals(self) -> tuple[int, ...]:
        """The place in y of each watched function's integral, or −1 if it has none."""
        places = {k: i for i, k in enumerate(self._integrated, self.layout.slices.integrals.start)}
        return tuple(places.get(k, -1) for k in range(len(self.guards)))

    @functools.cached_property
    def layout(self) -> Layout[Parts]:
        size, jumps = self.system._layout.size, len(self.jumping)
        sources = self.system._sources * bool(self.noise)
        rest = (
            2 * sources,
            self.observer.layout(size, self.drive.memory).size,
            len(self._integrated),
            1,
        )
        modes = (self.system._modes, self.switching.count, len(self.switching.sliding))
        return Layout(Parts(size, self.drive.memory, *modes, jumps, jumps, *rest))

    @functools.cached_property
    def output_layout(self) -> Layout[Output]:
        system, k = self.system, self.system._constraints + self.system._gaps
        sizes = (self.drive.memory, self.observer.tangents, k, len(system.coords) * bool(k))
        return Layout(Output(system._layout.size, *sizes))

    @property
    def controlled(self) -> int:
        """The number of components that are held to the tolerance."""
        return self.layout.slices.work.start

    @property
    def turns(self) -> tuple[float, ...]:
        """For each coordinate, a size below which its rounding does not fall.

        A linkage's constraints add its angles to fixed ones, so each is rounded as a radian is.
        """
        system = self.system
        return tuple(float(bool(system._constraints) and x in system.angles) for x in system.coords)

    def parts(self, y: Vector) -> Parts:
        parts = self.layout.unpack(y)
        # An implicit step leaves rounding on what does not change.
        whole = (name for name in _WHOLE_NUMBERS if getattr(parts, name).size)
        return parts._replace(**{name: jnp.rint(getattr(parts, name)) for name in whole})

    def state(self, y: Numbers) -> State:
        """Return the system's state, with which y and the outputs begin."""
        return self.system._layout.unpack(y)

    def notes(self, y: Vector) -> Notes:
        sizes = self.system._layout.size, self.drive.memory
        return self.observer.unpack(self.layout.unpack(y).notes, *sizes)

    def with_parts(self, y: Vector, **parts: Vector) -> Vector:
        return pack(self.layout.unpack(y)._replace(**parts))

    def with_state(self, y: Vector, q: Vector, v: Vector) -> Vector:
        return self.with_parts(y, x=pack(State(q, v, self.state(y).z)))

    def with_notes(self, y: Vector, notes: Notes) -> Vector:
        return self.with_parts(y, notes=pack(part.ravel() for part in notes))

    def arguments(self, elapsed: Scalar, y: Vector) -> tuple[Vector, Vector, Scalar]:
        """Return q, v and t, as the Lagrangian and the events take them."""
        q, v, _ = self.state(y)
        return q, v, self.t0 + elapsed

    def point(self, elapsed: Scalar, y: Vector, row: Vector) -> Instant:
        return Instant(self.t0, elapsed, self.state(y), row, self.layout.unpack(y).memory)

    def system_at(self, y: Vector) -> Definition:
        """Return the system on the branches that y holds, where its functions are smooth."""
        if not self.switching.count:
            return self.system
        return self.switching.system(self.laws, self.parts(y).branches)

    def seen(self, elapsed: Scalar, y: Vector) -> At:
        return At(self.state(y), self.t0 + elapsed, as_jax(self.system.params))

    def start(self) -> Vector:
        """Return y before it first jumps; NaN if it is not valid."""
        q, v = constraints.accepted(self.system, self.x0.q, self.x0.v, self.t0, self.precision)
        for least in dynamics.ranges(self.system, q, v, self.t0).values():
            v = jnp.where(least < 0, jnp.nan, v)
        if self.noise:
            v = jnp.where(self.noise.resolves(self.span), v, jnp.nan)
        x, parts = State(q, v, self.x0.z), self.layout.zeros(q)
        parts = parts._replace(x=pack(x), rebounds=parts.rebounds + NEVER)
        if self.system._gaps:
            parts = parts._replace(modes=parts.modes.at[: self.system._gaps].set(1))
        if self.drive.feedback:
            parts = parts._replace(memory=self.drive.feedback.first_memory(q.dtype))
        y = self.with_notes(pack(parts), self.observer.start(x, self.drive.memory))
        if self.switching.count:
            at = self.point(0 * self.t0, y, jnp.zeros(self.drive.piece_width, y.dtype))
            branches = self.switching.decided(self.laws, at, parts.branches, parts.branches)
            y = self.with_parts(y, branches=branches)
        if not self.system._constraints or not self.observer.tangents:
            return y
        notes = self.observer.rescaled(self.notes(self.projected(0 * self.t0, y)))
        return self.with_notes(y, notes._replace(logs=0 * notes.logs))

    def input(self, elapsed: Scalar, y: Vector, row: Vector) -> Vector:
        return self.switching.input(self.laws, self.point(elapsed, y, row), self.parts(y).branches)

    def sampled(self, elapsed: Scalar, y: Vector, row: Vector) -> Vector:
        """Return y once a sampled controller has acted, if this is its instant."""
        if not ((feedback := self.drive.feedback) and self.drive.memory):
            return y

        def act(_: None, t: Scalar, y: Vector) -> Vector:
            return self.with_parts(y, memory=feedback.updated(*self.point(t, y, row)))

        return self._mapped(act, elapsed, y)

    def _mapped(self, move: Callable[..., Vector], elapsed: Scalar, y: Vector) -> Vector:
        """Return `move(None, elapsed, y)`, with the observer's tangents carried along."""
        new = move(None, elapsed, y)
        if not self.observer.tangents:
            return new
        ode, notes = JaxVariational({"projection": move}, elapsed, y), self.notes(y)
        return self.with_notes(
            new, notes._replace(tangents=jax.vmap(ode.projection)(notes.tangents))
        )

    def drawn(self, elapsed: Scalar, y: Vector) -> Vector:
        """Return y with the noise that holds from now on."""
        if not self.noise:
            return y
        return self.with_parts(y, noise=self.noise.drawn(elapsed, self.system._sources))

    @property
    def _origin(self) -> tuple[Vector, Scalar]:
        q = jnp.asarray(self.x0.q)
        return q, jnp.asarray(self.t0, q.dtype)

    def terms(self, elapsed: Scalar, y: Vector, row: Vector) -> Terms:
        u = self.input(elapsed, y, row)
        white = noise.white(self.layout.unpack(y).noise) if self.noise else None
        return dynamics.terms(
            self.system_at(y), self.state(y), self.t0 + elapsed, u, start=self._origin, white=white
        )

    def all_terms(self, elapsed: Scalar, y: Vector, row: Vector) -> Terms:
        """Return the `terms`. If the motion can slide, a first axis runs over `sliding.sides`."""
        if not self.switching.slots:
            return self.terms(elapsed, y, row)
        parts, at = self.parts(y), self.point(elapsed, y, row)
        sides = sliding.sides(self.switching, self.laws, at, parts.branches, parts.slides)
        return deferred.vmap(
            lambda x: self.terms(elapsed, self.with_parts(y, branches=x), row), sides
        )

    def on_both_sides(
        self, elapsed: Scalar, y: Vector, row: Vector, terms: Terms
    ) -> tuple[Field, sliding.Sliding]:
        """Solve `all_terms` on each side, and find how the sides act on the switches that slide."""
        fields, parts = jax.vmap(lambda x: self._solved(elapsed, y, x))(terms), self.parts(y)
        at = (self.laws, self.point(elapsed, y, row), parts.branches, parts.slides)
        return fields, sliding.Sliding.of(self.switching, *at, self.layout.unpack(fields.rate).x)

    def solved(self, elapsed: Scalar, y: Vector, row: Vector, terms: Terms) -> Field:
        """Solve `all_terms`. The observer's notes do not move here."""
        switches, parts, guards = self.switching, self.parts(y), []
        if switches.count:
            at = self.point(elapsed, y, row)
            guards.append(switches.watched(self.laws, at, parts.branches, parts.slides))
        if switches.slots:
            fields, found = self.on_both_sides(elapsed, y, row, terms)
            weights, holding = found.weights()
            field = Field(*(x[0] + reactions.times((x[1:] - x[0]).T, weights) for x in fields))
            rate = found.without_creep(self.layout.unpack(field.rate).x, found.bias, found.active)
            field = field._replace(rate=self.with_parts(field.rate, x=rate))
            guards.append(reactions.times(sliding.slots(switches, parts.slides).T, holding))
        else:
            field = self._solved(elapsed, y, terms)
        of_events, others = jnp.split(field.watched, [len(self.events)])
        watched = pack([of_events, *guards, others])
        integrals = jnp.array([watched[k] for k in self._integrated], y.dtype)
        return field._replace(
            rate=self.with_parts(field.rate, integrals=integrals), watched=watched
        )

    def _solved(self, elapsed: Scalar, y: Vector, terms: Terms) -> Field:
        """Solve the equations on one set of branches, without the switches' guards."""
        parts, v, k = self.parts(y), self.state(y).v, terms.constraints
        a, forces = reactions.accelerate(terms, parts.modes, self.precision)
        sides, g = iter(parts.sides), self.event_values(elapsed, y, self.events)
        watched = [x * next(sides) if e.jump else x for x, e in zip(g, self.events, strict=True)]
        for mode, gap, load in zip(parts.modes, terms.gaps, forces[k:], strict=False):
            watched += [jnp.where(mode, gap, 0), jnp.where(mode, 0, load)]
        if self.system._contacts:
            watched += self._contact_guards(elapsed, parts.modes, terms, forces[k:])
        if self.observer.guards:
            watched += self.observer.watched(self.notes(y), self.seen(elapsed, y), a, elapsed)
        power = terms.power + jnp.sum(forces * reactions.times(terms.rows, v))
        if k:  # a constraint that gives way does no true work, so the balance is to show it
            power -= jnp.sum(forces[:k] * terms.rates[:k])
        rate = self.layout.zeros(y)._replace(x=pack(State(v, a, terms.z_dot)), work=power[None])
        rate = rate._replace(noise=noise.rate(parts.noise)) if self.noise else rate
        k += len(terms.gaps)
        force = reactions.times(terms.rows[:k].T, forces[:k]) if k else forces[:0]
        return Field(pack(rate), jnp.array(watched, y.dtype), forces[:k], force)

    def paces(self, elapsed: Scalar, y: Vector, row: Vector, slope: Vector) -> Vector:
        """Return one over the longest step that may start here, and that may end here."""
        at = (self.laws, self.point(elapsed, y, row), self.parts(y).branches)
        return self.switching.paces(*at, self.state(slope))

    def _contact_guards(
        self, elapsed: Scalar, modes: Vector, terms: Terms, loads: Vector
    ) -> list[Scalar]:
        """Return for each contact its slip, and how far its load is from either limit."""
        k, guards = terms.constraints, []
        # A contact that another holds still may slip either way at a rate that is mere rounding.
        reach = terms.reach
        pull = jax.lax.stop_gradient(reach * reactions.times(terms.limits, reach))
        creep = _CREEP * np.finfo(self.precision).eps * elapsed * pull
        contacts = zip(modes, terms.rates[k:], loads, terms.static_limits, creep, strict=True)
        for mode, w, load, limit, margin in list(contacts)[len(terms.gaps) :]:
            guards += [jnp.where(mode, mode * w + margin, 0)]
            guards += [jnp.where(mode, 0, limit + sign * load) for sign in (-1, 1)]
        return guards

    def at(self, elapsed: Scalar, y: Vector, row: Vector) -> Field:
        return self.solved(elapsed, y, row, self.all_terms(elapsed, y, row))

    def rate(self, elapsed: Scalar, y: Vector, row: Vector) -> Vector:
        """Return dy/dt, with the rates of the observer's notes."""
        rate = self.at(elapsed, y, row).rate
        if not self.layout.sizes.notes:
            return rate
        tangents = self.notes(y).tangents
        if len(tangents):
            ode = JaxVariational({"rate": lambda _, t, y: self.at(t, y, row).rate}, elapsed, y)
            tangents = jax.vmap(ode.rate)(tangents)
        return self.observed(elapsed, y, rate, tangents)

    def observed(self, elapsed: Scalar, y: Vector, rate: Vector, changes: Matrix) -> Vector:
        """Add the observer's rates to the motion's, given those of its tangents."""
        at, x_dot = self.seen(elapsed, y), self.layout.unpack(rate).x
        notes = self.observer.rate(self.notes(y), at, elapsed, x_dot, changes)
        return self.with_notes(rate, notes)

    def rescaled(self, y: Vector, slope: Vector) -> tuple[Vector, Vector]:
        """Return y with its tangents brought back to length 1, and the slope to match."""
        if not self.observer.tangents:
            return y, slope
        notes, rates = self.notes(y), self.notes(slope)
        both = jnp.hstack([notes.tangents, rates.tangents])
        scaled, _ = gram_schmidt(both, self.observer.metric)
        tangents, changes = jnp.hsplit(scaled, 2)
        notes = self.observer.rescaled(notes)._replace(tangents=tangents)
        return self.with_notes(y, notes), self.with_notes(slope, rates._replace(tangents=changes))

    def counted(self, y: Vector) -> Vector:
        """Tell for each jumping event whether its next crossing has the event's direction."""
        return self.parts(y).sides * np.array([event.direction for event in self.jumping]) <= 0

    def projected(self, elapsed: Scalar, y: Vector) -> Vector:
        """Return y with a step's drift from the constraints and the closed gaps taken out.

        If the branch is in doubt at a dead point, the work becomes NaN, and so the run UNBALANCED.
        """
        if not self.system._restricted:
            return y

        def project(_: None, t: Scalar, y: Vector) -> Vector:
            at, closed = self.arguments(t, y), self.parts(y).modes[: self.system._gaps] == 0
            moved = constraints.project(self.system_at(y), *at, 1, self.precision, closed=closed)
            return self.with_state(y, *moved)

        y = self._mapped(project, elapsed, y)
        if self.system.constraint is None:
            return y
        q, _, t = self.arguments(elapsed, y)
        astray = is_astray(self.system_at(y), q, t, self._origin, self.precision)
        return self.with_parts(y, work=jnp.where(astray, jnp.nan, self.parts(y).work))

    def output(self, elapsed: Scalar, y: Vector, at: Field) -> Vector:
        y = self.projected(elapsed, y)
        parts, notes = self.layout.unpack(y), self.observer.rescaled(self.notes(y))
        erases = self.system._gaps or self.switching.slots
        growth = unless_erased(notes, notes.logs) if erases else notes.logs
        return pack(Output(parts.x, parts.memory, growth, at.multipliers, at.constraint_force))

    def event_values(self, elapsed: Scalar, y: Vector, chosen: tuple[Event, ...]) -> Vector:
        at = (*self.arguments(elapsed, y), self.system.params)
        values = [e.g(y) if isinstance(e.g, Level) else events.value(e, *at) for e in chosen]
        return jnp.array(values, y.dtype)

    def energy(self, elapsed: Scalar, y: Vector) -> Scalar:
        L = dynamics.bound_lagrangian(self.system_at(y))
        return euler_lagrange.energy(L, *self.arguments(elapsed, y))
