"""A fixed-point iteration as one node, which compiles to a loop.

An `iterate` has as its arguments the key of its body in `Graph.bodies`, the first value, and what
the body reads besides. Each `row` is one component of the last value, and has no derivative.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.kernel.graph import Graph, Node, reachable, substitute
from jaxpend.kernel.lanes import MASK, Lanes, Value
from jaxpend.kernel.problem import fingerprint


class LoopBody(NamedTuple):
    """The next value, as nodes of inputs that are its own."""

    turns: int  # at most
    turn: Node
    inputs: tuple[Node, ...]  # the value, and then what does not change from turn to turn
    results: tuple[Node, ...]


def iterate(
    step: Callable[[Node, Sequence[Node]], Sequence[Node]], first: Sequence[Node], turns: int
) -> list[Node]:
    """Return x once `step(turn, x)` leaves it as it is, or after so many turns."""
    graph = first[0].graph
    turn, *x = graph.inputs(1 + len(first), varies=True)
    results, fixed = closed_over(step(turn, x), [turn, *x])
    body = LoopBody(turns, turn, (*x, *fixed.values()), results)
    last = graph.apply("iterate", registered(graph, body), *first, *fixed)
    return [graph.apply("row", last, k) for k in range(len(first))]


def repeated(
    test: Callable[..., Node],
    body: Callable[..., Sequence[np.ndarray]],
    first: Sequence[np.ndarray],
    turns: int,
) -> list[np.ndarray]:
    """Return the arrays of `lax.while_loop`, or NaN if it has not ended after so many turns."""

    def shaped(nodes: Sequence[Node]) -> list[np.ndarray]:
        parts = np.split(np.array(nodes, object), np.cumsum([x.size for x in first]))
        return [part.reshape(x.shape) for part, x in zip(parts, first, strict=False)]

    def step(_: Node, old: Sequence[Node]) -> list[Node]:
        going, new = test(*shaped(old)), (x for array in body(*shaped(old)) for x in array.flat)
        return [graph.apply("select", going, *pair) for pair in zip(new, old, strict=True)]

    def no_derivative(*_: Node) -> Sequence[Node]:
        raise UnsupportedError("it has no derivative of a 'while' loop of no fixed count")

    start = [x for array in first for x in array.flat]
    graph, rule = start[0].graph, len(start[0].graph.rules)
    graph.rules.append(no_derivative)
    last = iterate(step, start, turns)
    going, read = test(*shaped(last)), last[0].args[0].args
    found = (graph.apply("select", going, math.nan, x) for x in last)
    return shaped([graph.apply("custom", x, rule, *read) for x in found])


def closed_over(
    results: Sequence[Node], own: Sequence[Node]
) -> tuple[tuple[Node, ...], dict[Node, Node]]:
    """Return a loop's results on inputs alone, and the input for each scalar that does not change.

    Only what follows from the loop's `own` inputs is left to be computed in each turn.
    """
    nodes, changing = reachable(results), set(own)
    changing.update(node for node in nodes if not changing.isdisjoint(node.args))
    read = [*results, *(y for node in nodes if node in changing for y in node.args)]
    scalars = dict.fromkeys(y for x in read for y in (x.args if x.op == "block" else [x]))
    fixed = {
        y: y.graph.inputs((), varies=True).item()
        for y in scalars
        if y not in changing and not y.is_constant()
    }
    return tuple(substitute(results, fixed)), fixed


def registered(graph: Graph, body: Any) -> Node:
    """Keep a loop's body in the graph, and return its key, which equal bodies share."""
    key = graph.constant(int(fingerprint(body.results, body)[:13], 16))  # a float's bits
    graph.bodies[key] = body
    return key


def iterated(
    lanes: Lanes,
    body: LoopBody,
    operands: Sequence[Value],
    emit: Callable[[Lanes, Sequence[Node], Mapping[Node, Value]], list[Value]],
) -> list[Value]:
    """Emit the loop. A lane that has settled keeps its value while the others go on."""
    x = [lanes.variable(first=value) for value in operands[: len(body.results)]]
    turn, moving = lanes.variable(first=0.0), lanes.variable(MASK, 1)
    with lanes.loop() as go_on_if_any:
        go_on_if_any(moving.value & (turn.value < body.turns))
        old = [variable.value for variable in x]
        known = dict(zip(body.inputs, [*old, *operands[len(x) :]], strict=True))
        new = emit(lanes, body.results, known | {body.turn: turn.value})
        changed = lanes.constant(0, MASK)
        for variable, before, after in zip(x, old, new, strict=True):
            variable.set(after, moving.value)
            changed |= ~before.equals(after)
        moving.set(moving.value & changed)
        turn.set(turn.value + 1)
    return [variable.value for variable in x]
