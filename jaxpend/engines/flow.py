"""Many short trajectories, each at its own times, with their derivatives along given directions.

On the kernel a trajectory carries one tangent, and each direction is one more trajectory. So one
small kernel serves any choice of directions. The steps follow the motion alone, which makes the
tangents the exact derivatives of what was computed.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.engines.choice import Choice
from jaxpend.engines.functions import FLOAT64, count, unflatten
from jaxpend.engines.kernel.equations import Traced, compiled
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.kernel.derivative import tangents
from jaxpend.kernel.graph import Graph, Node
from jaxpend.kernel.problem import Batch, Problem
from jaxpend.kernel.variational import tangent
from jaxpend.mechanics import constraints
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Settings, Trajectory
from jaxpend.simulation import inputs
from jaxpend.simulation.inputs import Drive, Pieces, Samples

_PROJECTIONS = 8  # Newton's steps that bring a start onto the constraints
_CHUNK = 16  # XLA compiles for each shape, so segments come in few


class Segment(NamedTuple):
    t: np.ndarray  # its output times, at least two; it starts at the first
    u: Samples | None


class Flow:
    """The motion of a system over fixed segments, from any starts and with any parameters.

    States come as the rows of one array, segment after segment. They are NaN past a failure.
    """

    def __init__(
        self, structure: Structure, segments: Sequence[Segment], settings: Settings
    ) -> None:
        self.structure, self.settings = structure, settings
        system: System = unflatten(structure, np.zeros(count(structure)))
        self._t0 = np.array([segment.t[0] for segment in segments])
        self._times = [segment.t - segment.t[0] for segment in segments]
        none = Pieces(np.zeros(0), np.zeros((1, 2 * len(system.inputs) + 1)))  # pyright: ignore[reportArgumentType]
        self._pieces = [_pieces(x.t, x.u, system.inputs) if x.u else none for x in segments]
        problem = _problem(structure)
        if isinstance(problem, str):
            self.choice = Choice("diffrax", "cpu", f"the kernel cannot run this: {problem}")
            return
        self.choice, self._kernel = Choice("kernel", "cpu"), compiled(problem, FLOAT64, "cpu")
        times, first_output = _stretches(self._times)
        breaks, first_break = _stretches([pieces.breaks for pieces in self._pieces])
        spans = [times[-1] for times in self._times]
        self._rows = np.column_stack([self._t0, spans, first_output, first_break])
        table = np.concatenate([pieces.table for pieces in self._pieces])
        self._tables: dict[str, Any] = {"times": times, "breaks": breaks, "pieces": table[None]}
        self._outputs = np.flatnonzero(np.isfinite(times))

    def __call__(self, p: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return self.jvp(p, starts, np.zeros((1, len(p))), np.zeros((1, starts.shape[1])))[0]

    def jvp(
        self, p: np.ndarray, starts: np.ndarray, dp: np.ndarray, dstart: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the states, (N, 2n), and their derivatives, (D, N, 2n).

        Direction d moves the parameters along `dp[d]`, and every start along `dstart[d]`.
        """
        if self.choice.engine == "diffrax":
            both = [self._diffrax_jvp(p, starts, *seed) for seed in zip(dp, dstart, strict=True)]
            return np.asarray(both[0][0]), np.stack([derivative for _, derivative in both])
        rows, columns = np.hstack([starts, self._rows]), np.hstack([dstart, dp])
        batch = Batch(p, columns, rows=rows, **self._tables, **self.settings._asdict())
        saved, size = self._kernel.run(batch).saved, starts.shape[1]
        return saved[0, self._outputs, :size], saved[:, :, size:].take(self._outputs, axis=1)

    def _diffrax_jvp(self, p: Any, starts: Any, dp: Any, dstart: Any) -> Any:
        tables, kept = self._padded
        parts = []
        for first in range(0, len(starts), _CHUNK):
            rows = np.minimum(first + np.arange(_CHUNK), len(starts) - 1)
            some = jax.tree.map(lambda x, rows=rows: x[rows], tables)
            seeds = (dp, np.tile(dstart, (_CHUNK, 1)))
            parts.append(
                _diffrax_jvp(self.structure)((p, starts[rows]), seeds, some, self.settings)
            )
        return [np.concatenate(x)[: len(starts)][kept] for x in zip(*parts, strict=True)]

    def differentiable(self, p: Any, starts: Any) -> jax.Array:
        """Return the states from Diffrax, so that JAX can differentiate them in either mode."""
        tables, kept = self._padded
        return _by_diffrax(self.structure, p, starts, tables, self.settings)[kept]

    @functools.cached_property
    def _padded(self) -> tuple[Any, np.ndarray]:
        """Return the segments at one length, by repeating their ends, and which outputs count."""

        def stacked(arrays: Sequence[Any], least: int = 1) -> np.ndarray:
            longest = max(least, 2 ** math.ceil(math.log2(max(map(len, arrays)))))
            return np.stack([x[np.minimum(np.arange(longest), len(x) - 1)] for x in arrays])

        times = stacked(self._times, _CHUNK * 4)
        ends = zip(self._pieces, self._times, strict=True)
        breaks = stacked([np.append(pieces.breaks, 2 * t[-1]) for pieces, t in ends])[:, :-1]
        pieces = Pieces(breaks, stacked([pieces.table for pieces in self._pieces]))  # pyright: ignore[reportArgumentType]
        kept = np.arange(times.shape[1]) < np.array([len(t) for t in self._times])[:, None]
        return (self._t0, times, pieces), kept


def _pieces(t: np.ndarray, u: Samples, names: tuple[str, ...]) -> Pieces:
    """Return the input within a segment as rows of values, slopes and the time they refer to."""
    size = len(names)
    first, last = np.searchsorted(u.t, t[0], side="right"), np.searchsorted(u.t, t[-1])
    near = slice(max(first - 1, 0), last + 1)
    _, pieces = inputs.prepare(Samples(u.t[near], u.values[near], u.linear), names, t)
    table = pieces.table if u.linear else np.pad(pieces.table, [(0, 0), (0, size + 1)])
    begun, ended = first - near.start, last - near.start
    return Pieces(pieces.breaks[begun:ended], table[begun : ended + 1])  # pyright: ignore[reportArgumentType]


def _stretches(parts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Join vectors, each closed by infinity, and return where each begins."""
    joined = np.concatenate([np.append(part, np.inf) for part in parts])
    return joined, np.cumsum([0, *(len(part) + 1 for part in parts[:-1])])


def _trajectory(structure: Structure, p: Any, start: Any, t0: Any, span: Any) -> Trajectory:
    system = unflatten(structure, p)
    q0, v0 = jnp.split(start, 2)
    q0, v0 = constraints.project(system, q0, v0, t0, _PROJECTIONS)
    return Trajectory(system, q0, v0, t0, span, Drive("linear", len(system.inputs)))


@functools.lru_cache(MOST_CACHED)
def _problem(structure: Structure) -> Problem | str:
    """Return the kernel's problem, or why there is none."""
    size = 2 * len(unflatten(structure, np.zeros(count(structure))).coords)
    graph = Graph()
    p, dp = (graph.inputs(count(structure), varies=False) for _ in range(2))
    start, dstart = (graph.inputs(size, varies=False) for _ in range(2))
    t0, span, *stretches = graph.inputs(4, varies=False)
    try:
        traced = Traced(graph, lambda x: _trajectory(structure, *x), (p, start, t0, span))
        plain = traced.problem(shared=tuple(p), per_column=(), per_row=())
    except UnsupportedError as error:
        return str(error)
    dx, seeds = graph.inputs(size, varies=True), dict(zip(p, dp, strict=True))
    moved = tangent(plain, list(dx), seeds)
    begun = tangents(plain.start[:size], seeds | dict(zip(start, dstart, strict=True)))

    def with_tangent(nodes: Sequence[Node], tangent: Any) -> tuple[Node, ...]:
        return (*nodes[: plain.controlled], *tangent)

    return dataclasses.replace(
        plain,
        per_column=(*dstart, *dp),
        per_row=(*start, t0, span, *stretches),
        state=with_tangent(plain.state, dx),
        slope=with_tangent(plain.slope, graph.inputs(size, varies=True)),
        start=with_tangent(plain.start, begun),
        rate=with_tangent(plain.rate, moved.rate),
        project=with_tangent(plain.project, moved.project),
        jump=with_tangent(plain.jump, moved.jump),
        output=(*plain.state[:size], *dx),
        stretches=tuple(stretches),
    )


def _by_diffrax(structure: Structure, p: Any, starts: Any, tables: Any, settings: Any) -> jax.Array:
    from jaxpend.engines.diffrax import batches, single

    def one(start: Any, t0: Any, times: Any, pieces: Pieces) -> jax.Array:
        trajectory = _trajectory(structure, p, start, t0, times[-1])
        limits = batches.cast_settings(settings, FLOAT64)
        return single.solve(trajectory, pieces, times, limits, 1, "cpu").saved[:, : len(start)]

    return jax.vmap(one)(starts, *tables)


@functools.lru_cache(MOST_CACHED)
def _diffrax_jvp(structure: Structure) -> Callable[..., Any]:
    @jax.jit
    def jvp(at: Any, seeds: Any, *rest: Any) -> Any:
        return jax.jvp(lambda *at: _by_diffrax(structure, *at, *rest), at, seeds)

    return jvp
