"""Many short trajectories, each at its own times, with their derivatives along given directions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxpend._platform import default_platform
from jaxpend._types import Matrix, Scalar, Vector
from jaxpend.engines import choice, devices
from jaxpend.engines.base import Choice, Engine, Segments
from jaxpend.engines.model import PROJECTIONS, z_jacobian
from jaxpend.engines.segments import Padded, solve
from jaxpend.mechanics import constraints
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import Structure, example
from jaxpend.mechanics.system import System
from jaxpend.ode.drive import Drive, Pieces, Samples
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.solution import Settings

_TIME_CONSTANTS = 3.0  # the longest step beside a first-order state; DOP853 is stable up to 6

T = TypeVar("T")


class Segment(NamedTuple):
    t: np.ndarray  # its output times, at least two; it starts at the first
    u: Samples | None


class Flow:
    """The motion of a system over fixed segments, from any starts and with any parameters.

    States come as the rows of one array, segment after segment. They are NaN past a failure.
    `held` lists those of the structure's arrays that no direction of `jvp` will move.

    If it is `stretched`, the segments have no input, and their times count in a unit such as a
    period. That is one more number at the end of p, which a direction may move too. The derivatives
    are then held to the tolerance, so that they are right even where the motion rests.
    """

    def __init__(
        self,
        structure: Structure,
        segments: Sequence[Segment],
        settings: Settings,
        held: tuple[int, ...] = (),
        device: str = "cpu",
        stretched: bool = False,
    ) -> None:
        system, self._settings = example(structure), settings
        inputs, self._states = len(system.inputs), len(system.states) * (not stretched)
        t0, times = np.array([x.t[0] for x in segments]), [x.t - x.t[0] for x in segments]
        pieces = [_pieces(segment, inputs) for segment in segments]
        self._work = (structure, Segments(t0, times, pieces, _trajectory, held, stretched))
        self._first = np.c_[[x.table[0, :inputs] for x in pieces], t0]  # u and t
        self._flowing, compiled = choice.compile_on_cpu(lambda engine: engine.flow(*self._work))
        self._series = choice.JobSeries(compiled, device)

    @property
    def choice(self) -> Choice:
        """Where the last call ran."""
        return self._series.choice

    def _jvp(
        self,
        p: np.ndarray,
        starts: np.ndarray,
        dp: np.ndarray,
        dstart: np.ndarray,
        settings: Settings,
    ) -> tuple[np.ndarray, np.ndarray]:
        def on(engine: Engine) -> tuple[np.ndarray, np.ndarray]:
            device = engine.place(self._flowing.cost)
            return self._flowing.jvp(device, p, starts, dp, dstart, settings)

        return self._series.run(on, len(starts) * len(dp))

    def __call__(self, p: np.ndarray, starts: np.ndarray) -> np.ndarray:
        still = (np.zeros((1, len(p))), np.zeros((1, starts.shape[1])))
        return self._jvp(p, starts, *still, self._settings)[0]

    def jvp(
        self, p: np.ndarray, starts: np.ndarray, dp: np.ndarray, dstart: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the packed states, (N, size), and their derivatives, (D, N, size).

        Direction d moves the parameters along `dp[d]`, and every start along `dstart[d]`.
        """
        return self._jvp(p, starts, dp, dstart, self.stable(p, starts))

    def stable(self, p: np.ndarray, starts: np.ndarray) -> Settings:
        """Return settings for derivatives, which error control alone leaves unstable if z rests."""
        if not self._states:
            return self._settings
        J = z_jacobian(self._work[0], p, np.c_[starts, self._first])[1][:, -self._states :]
        limit = _TIME_CONSTANTS / max(np.abs(np.linalg.eigvals(J)).max(), 1e-300)
        return self._settings._replace(max_dt=min(self._settings.max_dt, limit))

    def states(self, system: System, starts: Matrix, settings: Settings, calls: int) -> jax.Array:
        """Return the states under JAX's transforms, for a program that runs `calls` times.

        The system has the flow's structure, and the program is run by `placed`.
        """
        tables, real = Padded.of(self._work[1])

        def on(engine: Engine) -> jax.Array:
            return solve(engine, _trajectory, system, starts, tables, settings)

        return choice.run(on, choice.Where(), calls * len(real))[0][real]

    def placed(self, job: Callable[[], T]) -> tuple[T, str]:
        """Do a job that transforms `states`, with JAX on the device that suits the segments.

        Return its result, and that device.
        """

        def on(engine: Engine) -> tuple[T, str]:
            with devices.computing_on(engine.place(self._flowing.cost)):
                return job(), default_platform()

        return choice.run(on, self._series.where, len(self._first))[0]


def _pieces(segment: Segment, inputs: int) -> Pieces:
    """Return the input within a segment, as the rows of a linear one."""
    t, u = segment
    if u is None:
        return Pieces(np.zeros(0), np.zeros((1, 2 * inputs + 1)))
    first, last = int(np.searchsorted(u.t, t[0], side="right")), int(np.searchsorted(u.t, t[-1]))
    near = slice(max(first - 1, 0), last + 1)
    pieces = Samples(u.t[near], u.values[near], u.linear).pieces(t[0])
    table = pieces.table if u.linear else np.pad(pieces.table, [(0, 0), (0, inputs + 1)])
    begun, ended = first - near.start, last - near.start
    return Pieces(pieces.breaks[begun:ended], table[begun : ended + 1])


def _trajectory(system: System, x: Vector, t0: Scalar, span: Scalar) -> Trajectory:
    q, v, z = system._layout.unpack(x)
    x0 = State(*constraints.project(system, q, v, t0, PROJECTIONS), z)
    return Trajectory(system, x0, t0, span, Drive("linear", len(system.inputs)))
