"""A problem's functions inside a kernel, with all that does not vary computed ahead."""

from collections.abc import Mapping, Sequence

from llvmlite import ir

from jaxpend.kernel.frame import Frame
from jaxpend.kernel.graph import Node, reachable
from jaxpend.kernel.lanes import POINTER, Lanes, Value, Variable
from jaxpend.kernel.lowering import Known, Lowering, Waves
from jaxpend.kernel.problem import Problem


class Functions:
    """Evaluates the problem's nodes for the trajectories that the lanes now hold.

    The nodes that do not vary, but feed ones that do, are the coefficients. They are computed
    once a launch if they read only shared arguments and every step needs them, and otherwise once
    a trajectory.
    """

    def __init__(self, problem: Problem, frame: Frame, hot_cost: float, cold_cost: float) -> None:
        self.problem, self.frame, self.lanes = problem, frame, frame.lanes
        self._lowering = Lowering(problem.roots(), problem.rate)
        self._inlined = {
            True: problem.cost <= hot_cost,
            False: problem.cost <= cold_cost,
        }

        coefficients = _coefficients(problem.at_every_step())
        own = {*problem.per_column, *problem.per_row}
        for node in reachable(coefficients):
            if not own.isdisjoint(node.args):
                own.add(node)

        self._held_nodes = [*problem.piece, *coefficients]
        variables = self.lanes.variables(len(self._held_nodes) + 1)
        self._base = variables[0].pointer
        self._held = dict(zip(self._held_nodes, variables, strict=False))
        self.piece = frame.keep(variables[: len(problem.piece)])
        self._own = [node for node in coefficients if node in own]
        frame.keep([self._held[node] for node in self._own])
        common = [node for node in coefficients if node not in own]
        for node, value in zip(common, self._of_arguments(common, {}), strict=True):
            self._held[node].set(value)
        for node in _coefficients(problem.at_the_end()):
            if node not in self._held:
                self._held[node] = frame.new_slot()
                self._own.append(node)
        self._rate_function = self._define_rate()

    def begin(self, row: Value, column: Value, mask: Value) -> list[Value]:
        """Load the coefficients of new trajectories; return their spans, stretches and starts."""
        known = {}
        for name, nodes, index in [
            ("columns", self.problem.per_column, column),
            ("rows", self.problem.per_row, row),
        ]:
            first = index * len(nodes)
            for k, node in enumerate(nodes):
                known[node] = self.lanes.gather(self.frame.parameters[name], first + k, mask)
        first = [self.problem.span, *self.problem.stretches, *self.problem.start]
        values = self._of_arguments([*self._own, *first], known)
        for node, value in zip(self._own, values, strict=False):
            self._held[node].set(value, mask)
        return values[len(self._own) :]

    def rate(self, t: Value, y: Sequence[Value], hot: bool = False) -> list[Value]:
        """Return dy/dt. `hot` marks the evaluations that every step makes."""
        if self._inlined[hot]:
            return self.at(self.problem.rate, t, y)
        slots = self.lanes.variables(len(y) + 1)
        for slot, value in zip(slots, [*y, t], strict=True):
            slot.set(value)
        self.lanes.builder.call(self._rate_function, [slots[0].pointer, self._base])
        return [slot.value for slot in slots[:-1]]

    def at(
        self,
        nodes: Sequence[Node],
        t: Value,
        y: Sequence[Value],
        more: Mapping[Node, Value] | None = None,
    ) -> list[Value]:
        """Return the values of `nodes` at the time t and the state y."""
        return self._lowering.emit(self.lanes, nodes, {**self._known(t, y), **(more or {})})

    def with_waves(
        self, t: Value, y: Sequence[Value], nodes: Sequence[Node], angles: Sequence[Node]
    ) -> tuple[list[Value], list[Waves]]:
        """Return the values of `nodes`, and the sines and cosines of `angles`."""
        return self._lowering.with_waves(self.lanes, nodes, angles, self._known(t, y))

    def _known(self, t: Value, y: Sequence[Value]) -> Known:
        return {**self._held, **dict(zip(self.problem.state, y, strict=True)), self.problem.time: t}

    def _of_arguments(self, nodes: list[Node], own: Mapping[Node, Value]) -> list[Value]:
        needed, pointer = set(reachable(nodes)), self.frame.afresh("shared")
        shared = {
            node: self.lanes.load_uniform(pointer, k)
            for k, node in enumerate(self.problem.shared)
            if node in needed
        }
        return self._lowering.emit(self.lanes, nodes, {**shared, **own})

    def _define_rate(self) -> ir.Function:
        """Define a function that replaces (y, t) in memory by dy/dt."""
        signature = ir.FunctionType(ir.VoidType(), [POINTER, POINTER])
        function = ir.Function(self.lanes.function.module, signature, "rate")
        function.linkage = "internal"
        function.attributes.add("noinline")
        for argument in function.args:
            argument.add_attribute("noalias")
        lanes = Lanes(function, self.lanes.width, self.lanes.dtype)
        slots = lanes.variables_at(function.args[0], len(self.problem.state) + 1)
        held = lanes.variables_at(function.args[1], len(self._held_nodes))
        nodes = [*self.problem.state, self.problem.time, *self._held_nodes]
        known: dict[Node, Variable] = dict(zip(nodes, slots + held, strict=True))
        rates = self._lowering.emit(lanes, self.problem.rate, known)
        for slot, value in zip(slots, rates, strict=False):
            slot.set(value)
        lanes.builder.ret_void()
        return function


def _coefficients(roots: list[Node]) -> list[Node]:
    used = [*roots, *(x for node in reachable(roots) if node.varies for x in node.args)]
    return [x for x in dict.fromkeys(used) if not x.varies and not x.is_constant()]
