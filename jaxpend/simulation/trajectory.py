"""One trajectory as a first-order problem: all that the two engines share."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpend.mechanics import euler_lagrange
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.euler_lagrange import Matrix, Scalar, Vector
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.system import System, bound_lagrangian, equations_of_motion
from jaxpend.simulation.events import Event
from jaxpend.simulation.inputs import Drive

State = Float[Array, " size"]


class Trajectory(eqx.Module):
    """A system with its start, its input and its events. Time is counted from `t0`.

    The state is q, v, the memory of a sampled controller, the integral of each event function that
    `resolves_events`, and the work
    done on the system. Those integrals make step control follow an event function that changes
    faster than the motion does. The work is not held to the tolerance; it checks the energy.
    """

    system: System
    q0: Vector
    v0: Vector
    t0: Scalar
    span: Scalar
    drive: Drive
    events: tuple[Event, ...] = ()
    resolves_events: bool = eqx.field(static=True, default=True)

    @property
    def n(self) -> int:
        return len(self.system.coords)

    @property
    def saved(self) -> int:
        """The number of components that are written at each output time."""
        return 2 * self.n + self.drive.memory

    @property
    def controlled(self) -> int:
        """The number of components that are held to the tolerance: all but the last."""
        return self.saved + self.resolves_events * len(self.events)

    def start(self) -> State:
        integrals = jnp.zeros(self.controlled + 1 - self.saved, self.q0.dtype)
        memory = [self.drive.feedback.first_memory(self.q0.dtype)] if self.drive.feedback else []
        return jnp.concatenate([self.q0, self.v0, *memory, integrals])

    def input(self, elapsed: Scalar, y: State, row: Any) -> Vector:
        q, v, _ = self._unpack(elapsed, y)
        return self.drive(self.t0, elapsed, q, v, row, y[2 * self.n : self.saved])

    def jump(self, elapsed: Scalar, y: State, row: Any) -> State:
        """Return the state once a sampled controller has acted, if this is its instant."""
        assert self.drive.feedback
        q, v, memory, rest = jnp.split(y, [self.n, 2 * self.n, self.saved])
        memory = self.drive.feedback.updated(self.t0, elapsed, q, v, row, memory)
        return jnp.concatenate([q, v, memory, rest])

    def terms(self, elapsed: Scalar, y: State, row: Any) -> tuple[Matrix, Vector, Vector]:
        """Return M and f of M a = f, and the rates of the components after v."""
        q, v, t = self._unpack(elapsed, y)
        M, f, power = equations_of_motion(self.system, q, v, t, self.input(elapsed, y, row))
        watched = [self.event_values(elapsed, y)] if self.resolves_events and self.events else []
        return M, f, jnp.concatenate([jnp.zeros(self.drive.memory, y.dtype), *watched, power[None]])

    def rate(self, elapsed: Scalar, y: State, row: Any) -> State:
        M, f, integrands = self.terms(elapsed, y, row)
        return jnp.concatenate([y[self.n : 2 * self.n], solve_definite(M, f), integrands])

    def event_values(self, elapsed: Scalar, y: State) -> Vector:
        state, p = self._unpack(elapsed, y), as_jax(self.system.params)
        values = [jnp.asarray(event.g(*state, p), y.dtype).reshape(()) for event in self.events]
        return jnp.array(values, y.dtype)

    def energy(self, elapsed: Scalar, y: State) -> Scalar:
        return euler_lagrange.energy(bound_lagrangian(self.system), *self._unpack(elapsed, y))

    def _unpack(self, elapsed: Scalar, y: State) -> tuple[Vector, Vector, Scalar]:
        return y[: self.n], y[self.n : 2 * self.n], self.t0 + elapsed


def with_rates(g: Any, t: Scalar, y: State, slope: State) -> tuple[Vector, Vector]:
    """Return `g(t, y)` and its derivative along the motion."""
    return jax.jvp(g, (t, y), (jnp.ones_like(t), slope))


class Settings(NamedTuple):
    """Step control. A `max_steps` of 0 sets no limit."""

    tol: Any
    max_dt: Any
    max_steps: Any


class Solution(NamedTuple):
    """What either engine returns for a trajectory. Times are counted from its start."""

    saved: Any  # the saved components at each output time, NaN past the end
    t_end: Any
    y_end: Any
    event_times: Any  # (events, max_events), padded with NaN
    energy_start: Any
    energy_end: Any
    status: Any
    steps: Any
    rejected: Any
    event_counts: Any
