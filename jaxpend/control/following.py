"""The law that follows a plan, and flights under it.

With no gains it gives the plan's inputs alone. So the proof, the replay and the flight of a plain
tracker all run on one kernel, which is compiled once.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._precision import FLOAT64
from jaxpend._types import Numbers, Scalar, Vector
from jaxpend.control.distance import distance
from jaxpend.engines import choice
from jaxpend.engines.base import Choice, Ensemble
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import flatten
from jaxpend.ode.drive import Drive, Feedback, Pieces
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.solution import Settings

_TRAJECTORIES = 1000  # about as many as one plan integrates in all, which chooses the engine


class Following(eqx.Module):
    """A row holds its time, a cubic for the state, and a line each for the input and the gain."""

    turns: tuple[bool, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)  # of the state
    inputs: int = eqx.field(static=True)
    lead: float  # a command acts this much later, on average
    bounds: Numbers | None  # the inputs' lower and upper, where `max_input` cannot express them

    def __call__(self, t: Scalar, x: State, row: Vector, state: Vector) -> tuple[Vector, Vector]:
        size, s = self.size, t - row[0]
        c, u, K = jnp.split(row[1:], [4 * size, 4 * size + 2 * self.inputs])
        c, u, K = c.reshape(4, size), u.reshape(2, -1), K.reshape(2, -1, size)
        error = distance(x, cubic(c, s), self.turns)
        u = u[1] + (s + self.lead) * u[0] - (K[1] + s * K[0]) @ error
        return self.bounded(u), state

    def bounded(self, u: Vector) -> Vector:
        return u if self.bounds is None else jnp.clip(u, self.bounds[0], self.bounds[1])

    def velocity(self, t: Scalar, row: Vector) -> Vector:
        """Return the plan's v."""
        n = len(self.turns)
        return cubic(row[1 : 1 + 4 * self.size].reshape(4, -1)[:, n : 2 * n], t - row[0])


def cubic(c: Numbers, s: Numbers) -> Any:
    """Return the cubic with these coefficients, the highest first."""
    return c[3] + s * (c[2] + s * (c[1] + s * c[0]))


def rows(t: np.ndarray, cubics: np.ndarray, u: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Return the law's row for each interval, given the inputs and the gains at the times t."""
    h, K = np.diff(t)[:, None], K.reshape(len(t), -1)
    return np.c_[t[:-1], *cubics, np.diff(u, axis=0) / h, u[:-1], np.diff(K, axis=0) / h, K[:-1]]


def open_loop(system: Definition, turns: np.ndarray, width: int) -> Feedback:
    """Return the law for rows without gains, in the form that a plain tracker has."""
    size, m = system._layout.size, len(system.inputs)
    law = Following(tuple(turns.tolist()), size, m, 0.0, None)
    return Feedback(law, np.full(m, np.inf), np.zeros(0), m, width, plain=True)


def fly(
    system: Definition,
    feedback: Feedback,
    pieces: Pieces,
    t0: np.ndarray,
    x0: np.ndarray,
    times: np.ndarray,
    settings: Settings,
) -> tuple[np.ndarray, Choice]:
    """Return the states of a batch at some times since each one's start, NaN past a failure."""
    count, layout = len(t0), system._layout
    if count == 1:  # which would be compiled anew, without lanes
        t0, x0 = np.repeat(t0, 2), np.repeat(x0, 2, axis=0)
    start, drive = layout.unpack(x0), Drive("feedback", feedback.size, feedback)
    trajectory = Trajectory(system, start, t0, times[-1], drive)
    work = Ensemble(
        *flatten(trajectory, [*start, t0]), len(t0), pieces, times, settings, 1, FLOAT64
    )
    solution, chosen = choice.run(
        lambda engine: engine.solve(work), choice.Where(device="cpu"), _TRAJECTORIES
    )
    return np.asarray(solution.saved[:count, :, : layout.size]), chosen
