"""How a small change of the state moves under a problem's equations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxpend.kernel.arithmetic import equal, select
from jaxpend.kernel.derivative import tangents
from jaxpend.kernel.graph import Node, substitute
from jaxpend.kernel.problem import Problem


class Tangent(NamedTuple):
    """The derivatives of a problem's fields of these names; empty where the field is."""

    rate: list[Node]
    project: list[Node]
    jump: list[Node]


def delays(problem: Problem, change: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
    """Return how much later each crossing comes, were it now, for a `change` as in `tangent`."""
    moved = {**seeds, **dict(zip(problem.state, change, strict=False))}
    shifts = tangents([x.g for x in problem.crossings], moved)
    slopes = dict(zip(problem.slope, problem.rate, strict=True))
    paces = substitute([x.g_rate for x in problem.crossings], slopes)
    return [select(equal(pace, 0), 0, -x / pace) for x, pace in zip(shifts, paces, strict=True)]


def tangent(problem: Problem, change: Sequence[Node], seeds: Mapping[Node, Node]) -> Tangent:
    """Return the equations of a `change` in the first components, as `seeds` move the arguments.

    Across a jump it counts the shift of the jump's time.
    """
    size, graph = len(change), problem.time.graph

    def along(
        nodes: Sequence[Node], change: Sequence[Node], delay: Node | None = None
    ) -> list[Node]:
        moved = dict(zip(problem.state, change, strict=False))
        return tangents(nodes, {**seeds, **moved, problem.time: delay or graph.constant(0)})

    shifts = zip(problem.crossings, delays(problem, change, seeds), strict=True)
    delay = graph.constant(0)
    for fired, shift in zip(problem.fired, (x for c, x in shifts if c.guard), strict=True):
        delay = select(fired, shift, delay)
    jump = []
    if problem.jump:
        before = [x + f * delay for x, f in zip(change, problem.rate, strict=False)]
        after = substitute(problem.rate[:size], dict(zip(problem.state, problem.jump, strict=True)))
        moved = along(problem.jump[:size], before, delay)
        jump = [x - f * delay for x, f in zip(moved, after, strict=True)]
    return Tangent(along(problem.rate[:size], change), along(problem.project[:size], change), jump)
