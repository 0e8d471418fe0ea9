"""Add tangents to a kernel's problem, by the variational equations on its simplified graph."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxpend.kernel.arithmetic import elementwise, select
from jaxpend.kernel.derivative import tangents
from jaxpend.kernel.graph import Node, substitute
from jaxpend.kernel.problem import Problem
from jaxpend.ode.variational import Part, Variational

Seeds = Mapping[Node, Node]  # the change of each argument that changes
_EQUATIONS = ("state", "slope", "start", "rate", "project", "jump")


class GraphVariational(Variational[np.ndarray]):
    """The variational equations on a graph. Each part is nodes of the time and the state."""

    def __init__(
        self, parts: Mapping[Part, Sequence[Node]], time: Node, state: Sequence[Node], seeds: Seeds
    ) -> None:
        self._parts, self._time, self._state, self.seeds = parts, time, state, seeds

    def jvp(
        self, part: Part, dt: np.ndarray | float, dy: np.ndarray, by_parameters: bool = True
    ) -> np.ndarray:
        seeds = dict(zip(self._state, dy, strict=False))
        seeds[self._time] = self._time.graph.constant(0) + np.asarray(dt).item()
        nodes = self._parts[part] if part == "watched" else self._parts[part][: len(dy)]
        return np.array(
            tangents(nodes, {**self.seeds, **seeds} if by_parameters else seeds), object
        )

    def slopes(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        rate, jump = self._parts["rate"], dict(zip(self._state, self._parts["jump"], strict=False))
        return np.array(rate, object), np.array(substitute(rate[:size], jump), object)

    def where(
        self, condition: np.ndarray, a: np.ndarray | float, b: np.ndarray | float
    ) -> np.ndarray:
        return elementwise(select, condition, a, b)


class Tangent(NamedTuple):
    """One tangent of a problem."""

    nodes: np.ndarray  # its components, which are inputs
    equations: GraphVariational


def with_tangents(
    problem: Problem, seeds: Sequence[Seeds], size: int, controlled: bool
) -> tuple[Problem, list[Tangent]]:
    """Return the problem with a tangent of its first `size` components for each set of seeds.

    With `controlled`, a tangent is held to the tolerance wherever the state is. Without, the steps
    follow the motion alone, which makes the tangents the exact derivatives of what was computed.
    """
    graph, held = problem.time.graph, problem.controlled
    parts: dict[Part, Sequence[Node]] = {
        "rate": problem.rate,
        "watched": [x.g for x in problem.crossings],
        "jump": problem.jump,
        "projection": problem.project,
    }
    guards = (k for k, crossing in enumerate(problem.crossings) if crossing.guard)
    fired = {k: np.array(flag) for k, flag in zip(guards, problem.fired, strict=True)}
    added, rows = [], []
    for own in seeds:
        equations = GraphVariational(parts, problem.time, problem.state, own)
        tangent, slope = graph.inputs((2, size), varies=True)
        added.append(Tangent(tangent, equations))
        jump = equations.saltation(tangent, fired) if problem.jump else ()
        start, rate = tangents(problem.start[:size], own), equations.rate(tangent)
        rows.append((tangent, slope, start, rate, equations.projection(tangent), jump))

    fields = {}  # what is held to the tolerance comes first
    for name, *extra in zip(_EQUATIONS, *rows, strict=True):
        own = getattr(problem, name)
        first, last = ([x for row in extra for x in row[part]] for part in np.s_[:held, held:])
        fields[name] = (*own[:held], *first, *last, *own[held:])
    count = held + controlled * len(seeds) * min(size, held)
    return dataclasses.replace(problem, controlled=count, **fields), added


def without_checks(problem: Problem) -> Problem:
    """Return the problem without the components that are not held to the tolerance."""
    fields = {name: getattr(problem, name)[: problem.controlled] for name in _EQUATIONS}
    return dataclasses.replace(problem, **fields)
