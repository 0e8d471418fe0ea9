"""The kernel engine: trace a trajectory to a graph, compile it, and run batches on it."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.engines.devices import kernel_gpus
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.kernel.cpu import CpuKernel
from jaxpend.kernel.derivative import tangents
from jaxpend.kernel.gpu import GpuKernel
from jaxpend.kernel.graph import Graph, Node, collector_paused, substitute
from jaxpend.kernel.problem import COUNTS, Batch, Crossing, Problem, Total
from jaxpend.kernel.simplify import simplify
from jaxpend.kernel.trace import trace
from jaxpend.mechanics.reactions import Terms
from jaxpend.ode.hybrid import Settings, Solution, Trajectory
from jaxpend.ode.jumps import switched
from jaxpend.ode.methods import EXPLICIT
from jaxpend.simulation.inputs import Pieces


def simplified(M: np.ndarray, others: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a symmetric matrix and other arrays of nodes, all simplified together.

    That is done before a solve, so that no pivot is multiplied into a sum.
    """
    lower = np.tril_indices(len(M))
    simple = np.array(simplify([*flat(others), *M[lower]]))
    *parts, entries = np.split(simple, np.cumsum([x.size for x in others]))
    M = np.empty(M.shape, dtype=object)
    M[lower] = M.T[lower] = entries
    return [M, *(new.reshape(old.shape) for new, old in zip(parts, others, strict=True))]


class Traced:
    """A trajectory's equations as graph nodes.

    `build` makes the trajectory from `arguments`, which are arrays of input nodes.
    """

    @collector_paused()
    def __init__(self, graph: Graph, build: Callable[..., Trajectory], arguments: Any) -> None:
        self.graph, self._build, self._arguments = graph, build, arguments
        self.example, start, span = self._outline()
        if (method := self.example.method.name) not in EXPLICIT:
            raise UnsupportedError(f"it has no method {method!r}")
        self.start, self.span = tuple(start), span.item()
        self.time: Node = graph.inputs((), varies=True).item()
        self.state, self.slope = (graph.inputs(len(start), varies=True) for _ in range(2))
        self.piece = graph.inputs(self.example.drive.piece_width, varies=True)
        self.outcome = graph.inputs(COUNTS + len(self.example.events), varies=True)

        M, *others = self.of(Trajectory.terms, self.time, self.state, self.piece)
        simple: list[Any] = simplified(M, others)
        self.mass_matrix: np.ndarray = simple[0]
        self.motion = self.of(Trajectory.motion, self.time, self.state, Terms(*simple))
        self.rate = tuple(self._observed(self.motion.rate))
        (self.energy,) = simplify([self.of(Trajectory.energy, self.time, self.state)[()]])

    def _observed(self, rate: np.ndarray) -> np.ndarray:
        """Add the observer's rates. Its vectors' come from the simplified graph."""
        size = 2 * self.example.n
        if not sum(self.example.observer.sizes(self.example.n)):
            return rate
        seeds = (
            dict(zip(self.state, w, strict=False))
            for w in self.of(Trajectory.notes, self.state).vectors
        )
        changes = np.array([tangents(list(rate[:size]), seed) for seed in seeds], object)
        return self.of(Trajectory.observed, self.time, self.state, rate, changes.reshape(-1, size))

    def of(self, function: Callable[..., Any], *nodes: Any) -> Any:
        """Trace `function(trajectory, *nodes)`."""

        def call(arguments: Any, *rest: Any) -> Any:
            return function(self._build(arguments), *rest)

        return trace(self.graph, call, self._arguments, *nodes)

    def _outline(self) -> tuple[Trajectory, np.ndarray, np.ndarray]:
        """Return the trajectory, good for its structure only, with its start and its span."""
        seen = []

        def outline(trajectory: Trajectory) -> Any:
            seen.append(trajectory)
            return trajectory.start(), trajectory.span

        start, span = self.of(outline)
        return seen[0], start, span

    def at_start(self, nodes: Sequence[Node]) -> list[Node]:
        """Return `nodes` as functions of the arguments alone."""
        start = dict(zip(self.state, self.start, strict=True))
        return substitute(nodes, start | {self.time: self.graph.constant(0)})

    def problem(self, **fields: Any) -> Problem:
        """Return the problem, given the fields that say what it reads and what it reports."""
        equations = {
            "time": self.time,
            "state": tuple(self.state),
            "slope": tuple(self.slope),
            "piece": tuple(self.piece),
            "outcome": tuple(self.outcome),
            "start": self.start,
            "span": self.span,
            "rate": self.rate,
            "crossings": self._crossings(),
            "controlled": self.example.controlled,
            "only_dop853": self.example.method.name == "dop853",
        }
        if self.example.system.constraint is not None:
            equations["project"] = tuple(self.of(Trajectory.projected, self.time, self.state))
        if self.example.observer.vectors:
            equations["rescale"] = tuple(flat(self.of(Trajectory.rescaled, self.state, self.slope)))
        if self.example.switches:
            fired, near = self.graph.inputs((2, sum(self.example.guards)), varies=True)
            jump, piled_up = self.of(switched, self.time, self.state, self.piece, fired, near)
            equations |= {"jump": tuple(jump), "piled_up": (piled_up[()],)}
            equations |= {"fired": tuple(fired), "near": tuple(near)}
        if "report" in fields:
            equations, fields = equations | fields, {}
            equations |= self._judged(equations["report"], equations.get("totals", ()))
        return Problem(**(equations | fields))

    def _judged(self, report: Sequence[Node], totals: Sequence[Total]) -> dict[str, Any]:
        """Return the fields that read the status, with the trajectory's verdict in its place."""
        tol, *sizes = self.graph.inputs(1 + len(self.state), varies=True)
        status, steps = self.outcome[:2]
        at = (status, tol * steps, self.time, self.state, np.array(sizes))
        verdict = {status: simplify([self.of(Trajectory.judged, *at)[()]])[0]}
        nodes = substitute([total.node for total in totals], verdict)
        return {
            "report": tuple(substitute(report, verdict)),
            "totals": tuple(Total(x.combine, node) for x, node in zip(totals, nodes, strict=True)),
            "tol": tol,
            "sizes": tuple(zip(sizes, self.state, strict=True)),
        }

    def _crossings(self) -> tuple[Crossing, ...]:
        example, g = self.example, list(self.motion.watched)
        along = dict(
            zip([self.time, *self.state], [self.graph.constant(1), *self.slope], strict=True)
        )
        counted = iter(self.of(Trajectory.counted, self.state) if example.jumping else ())
        kinds: list[Any] = [
            (-1, False, True, next(counted)) if x.jump else (x.direction, x.terminal)
            for x in example.events
        ]
        kinds += [(-1, False, True)] * (len(g) - len(kinds))
        watched = zip(g, tangents(g, along), kinds, strict=True)
        return tuple(Crossing(g, g_rate, *kind) for g, g_rate, kind in watched)


_kernels: OrderedDict[Any, CpuKernel | GpuKernel] = OrderedDict()


def compiled(problem: Problem, dtype: np.dtype, device: str) -> CpuKernel | GpuKernel:
    """Return the problem's kernel. A function written anew, to the same effect, shares it."""
    gpus = kernel_gpus() if device == "gpu" else ()
    key = (problem.fingerprint, dtype, gpus)
    kernel = _kernels.get(key)
    if kernel is None:
        kernel = GpuKernel(problem, dtype, gpus) if gpus else CpuKernel(problem, dtype)
    _kernels[key] = kernel
    _kernels.move_to_end(key)
    if len(_kernels) > MOST_CACHED:
        _kernels.popitem(last=False)
    return kernel


def flat(arrays: Sequence[Any], leading: tuple[int, ...] = ()) -> np.ndarray:
    """Join arrays along one last axis, keeping the `leading` axes."""
    kept = len(leading)
    if not kept and all(isinstance(x, float) for x in arrays):
        return np.array(arrays)
    parts = [x.reshape(*leading, math.prod(x.shape[kept:])) for x in map(np.asarray, arrays)]
    return np.concatenate(parts, axis=-1) if parts else np.zeros((*leading, 0))


def _by_role(structure: Structure, arrays: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Separate the shared arrays from those with a batch axis."""
    pairs = list(zip(arrays, structure.batched, strict=True))
    return [x for x, batched in pairs if not batched], [x for x, batched in pairs if batched]


@functools.lru_cache(MOST_CACHED)
def prepare(structure: Structure) -> Problem:
    """Trace a trajectory for `solve`.

    Raises:
        UnsupportedError: The kernel cannot run it.
    """
    graph = Graph()
    arguments = [graph.inputs(shape, varies=False) for shape in structure.shapes]
    traced = Traced(graph, structure.combine, arguments)
    shared, own = _by_role(structure, arguments)
    ending = (traced.time, *traced.at_start([traced.energy]), traced.energy)
    states = traced.of(Trajectory.projected, traced.time, traced.state)[: 2 * traced.example.n]
    return traced.problem(
        shared=tuple(flat(shared)),
        per_column=tuple(flat(own)),
        per_row=(),
        report=(*ending, *traced.outcome, *traced.state),
        output=tuple(
            traced.of(Trajectory.output, traced.time, traced.state, traced.motion.reactions)
        ),
        records_events=True,
        recorded=tuple(states) * traced.example.records_states,
    )


def solve(
    structure: Structure,
    numbers: list[Any],
    size: int,
    pieces: Pieces,
    times: np.ndarray,
    settings: Settings,
    max_events: int,
    dtype: np.dtype,
    device: str,
    threads: int | None,
) -> Solution:
    """Integrate a batch of `size` trajectories."""
    kernel = compiled(prepare(structure), dtype, device)
    shared, own = _by_role(structure, numbers)
    batch = as_batch(flat(shared), flat(own, (size,)), pieces, times, settings, max_events)
    return as_solution(kernel.problem, *kernel.run(batch, threads)[:3])


def as_batch(
    shared: Any, columns: Any, pieces: Pieces, times: Any, settings: Settings, max_events: int
) -> Batch:
    begun = int(np.searchsorted(pieces.breaks, 0.0, side="right"))
    table = np.asarray(pieces.table)[..., begun:, :]
    return Batch(
        shared=shared,
        columns=columns,
        times=times,
        breaks=np.asarray(pieces.breaks)[begun:],
        pieces=table if table.ndim == 3 else table[None],
        max_events=max_events,
        **settings._asdict(),
    )


def as_solution(problem: Problem, reports: Any, saved: Any, event_times: Any) -> Solution:
    t_end, energy_start, energy_end = (reports[..., k] for k in range(3))
    last_count = 3 + len(problem.outcome)
    counts = reports[..., 3:last_count].astype(int)
    status, steps, rejected = (counts[..., k] for k in range(COUNTS))
    ending = (t_end, reports[..., last_count:], event_times, energy_start, energy_end)
    return Solution(saved, *ending, status, steps, rejected, counts[..., COUNTS:])
