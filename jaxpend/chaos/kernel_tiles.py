"""Compute a map on the kernel. Starts, measures and the tally are all made inside it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpend.chaos import tally
from jaxpend.engines.kernel.equations import Traced, compiled, flat
from jaxpend.engines.structure import MOST_CACHED, Structure
from jaxpend.kernel.arithmetic import select
from jaxpend.kernel.graph import Graph, Node
from jaxpend.kernel.problem import COUNTS, Batch, Problem, Total
from jaxpend.kernel.trace import trace
from jaxpend.ode.hybrid import Settings


class TracedPlane(NamedTuple):
    traced: Traced
    problem: Problem

    @property
    def axes(self) -> tuple[Node, Node]:
        return self.problem.per_column[0], self.problem.per_row[0]


@functools.lru_cache(MOST_CACHED)
def prepare(structure: Structure) -> TracedPlane:
    """Trace the plane that has this structure.

    Raises:
        UnsupportedError: The kernel cannot run it.
    """
    graph = Graph()
    shared = [graph.inputs(shape, varies=False) for shape in structure.shapes]
    x, y = graph.inputs(2, varies=False)
    traced = Traced(
        graph,
        lambda given: structure.combine(given[0]).trajectory(*given[1:]),
        (shared, x, y),
    )
    energy, *rate = traced.at_start([traced.energy, *traced.rate])

    def screen(shared: Any, *at: Any) -> Any:
        return structure.combine(shared).screen(*at)

    def ending(shared: Any, x: Any, y: Any, outcome: Any, t: Any, state: Any, *rest: Any) -> Any:
        plane, (excluded, start, end) = structure.combine(shared), rest
        values = plane.measures.values(plane.trajectory(x, y), outcome[0], t, state)
        figures = tally.pixel(*outcome[:COUNTS], excluded > 0, start, end - start - state[-1])  # pyright: ignore[reportCallIssue]
        return jnp.where(excluded > 0, jnp.nan, values), figures

    start = np.array(traced.start[: 2 * traced.example.n])
    excluded, low = (x[()] for x in trace(graph, screen, shared, start, energy, np.array(rate)))
    at_the_end = (traced.outcome, traced.time, traced.state, excluded, energy, traced.energy)
    values, figures = trace(graph, ending, shared, x, y, *at_the_end)
    problem = traced.problem(
        shared=tuple(flat(shared)),
        per_column=(x,),
        per_row=(y,),
        span=select(excluded, 0, select(low, 0, traced.span)),
        report=(*values, *[excluded] * structure.combine(shared).may_exclude),
        totals=tuple(map(Total, tally.FIGURES.values(), figures)),  # pyright: ignore[reportArgumentType]
    )
    return TracedPlane(traced, problem)


def solve(
    structure: Structure,
    numbers: list[Any],
    x: np.ndarray,
    y: np.ndarray,
    settings: Settings,
    device: str,
    threads: int | None,
    progress: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's values, then perhaps whether it has no start; and the tally."""
    dtype = np.dtype(structure.combine(numbers).precision)
    batch = Batch(flat(numbers), x[:, None], rows=y[:, None], **settings._asdict())
    outputs = compiled(prepare(structure).problem, dtype, device).run(batch, threads, progress)
    return outputs.reports, outputs.totals
