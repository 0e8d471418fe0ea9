"""Compute a map on the kernel. Starts, flip times and the tally are all made inside it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxpend.chaos import tally
from jaxpend.chaos.plane import Plane
from jaxpend.kernel.arithmetic import select
from jaxpend.kernel.graph import Graph, Node
from jaxpend.kernel.problem import Batch, Problem, Total
from jaxpend.kernel.trace import trace
from jaxpend.simulation.kernel_engine import Traced, compiled, flat
from jaxpend.simulation.structure import MOST_CACHED, Structure
from jaxpend.simulation.trajectory import Settings

# A GPU holds tens of thousands of pixels at once, and idles as a tile's last ones end.
TILE_PIXELS = {"cpu": 2**18, "gpu": 2**24}


class TracedPlane(NamedTuple):
    traced: Traced
    problem: Problem

    @property
    def axes(self) -> tuple[Node, Node]:
        return self.problem.per_column[0], self.problem.per_row[0]


@functools.lru_cache(MOST_CACHED)
def prepare(structure: Structure, dtype: np.dtype) -> TracedPlane:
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

    def cannot_flip(shared: Any, energy: Any, rate: Any) -> Any:
        return Plane.cannot_flip(structure.combine(shared), energy, rate)

    skip = trace(graph, cannot_flip, shared, energy, np.array(rate))[()]
    ending = (*traced.outcome[:3], traced.time, energy, traced.energy, traced.state[-1])
    value, figures = trace(graph, tally.pixel, *ending)
    problem = traced.problem(
        shared=tuple(flat(shared)),
        per_column=(x,),
        per_row=(y,),
        span=select(skip, 0, traced.span),
        report=(value[()],),
        totals=tuple(map(Total, tally.FIGURES.values(), figures)),  # pyright: ignore[reportArgumentType]
    )
    return TracedPlane(traced, problem)


def fill(
    values: np.ndarray,
    structure: Structure,
    numbers: list[Any],
    x: np.ndarray,
    y: np.ndarray,
    settings: Settings,
    device: str,
    threads: int | None,
    progress: Callable[[int], None],
) -> np.ndarray:
    """Write every pixel of `values`, a band of rows at a time, and return the tally."""
    kernel = compiled(prepare(structure, values.dtype).problem, values.dtype, device)
    shared, figures, height = flat(numbers), [], max(1, TILE_PIXELS[device] // len(x))
    for top in range(0, len(y), height):
        rows = slice(top, top + height)
        batch = Batch(shared, x[:, None], rows=y[rows, None], **settings._asdict())
        outputs = kernel.run(batch, threads, lambda ended, top=top: progress(top * len(x) + ended))
        values[rows] = outputs.reports.reshape(-1, len(x))
        figures.append(outputs.totals)
    return tally.combine(figures)
