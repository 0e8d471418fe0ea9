"""Print the nodes of a graph as statements, in any `Syntax`.

A value that is used once stands inside its user's expression, as long as the line has room. Blocks
become tables, and `scan` and `iterate` become functions that hold a loop.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from jaxpend.export.runs import rolled
from jaxpend.export.syntax import Expression, LoopFunction, Rank, Syntax
from jaxpend.kernel.blocks import operands
from jaxpend.kernel.elimination import system_of
from jaxpend.kernel.graph import Node, depth_first, reachable
from jaxpend.kernel.iteration import LoopBody

_LONGEST = 72  # characters of an expression
_ALIASES = ("custom", "stop_gradient")  # which are their first argument
_NO_LIMIT = {"min": math.inf, "max": -math.inf}


class Printer:
    """Prints the functions of one file, which share its tables and its loops."""

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self._tables: dict[Node, str] = {}
        self._loops: dict[Node, str] = {}

    def statements(
        self, inputs: Mapping[Node, Expression], outputs: Mapping[str, Sequence[Node]]
    ) -> list[str]:
        """Return the code that fills the arrays named in `outputs`, which no input may be in."""
        roots = _without_aliases([x for nodes in outputs.values() for x in nodes])
        function, found = _Function(self, inputs, roots), iter(roots)
        for name, nodes in outputs.items():
            function.fill(name, [next(found) for _ in nodes])
        return function.lines

    def table(self, block: Node) -> str:
        if block not in self._tables:
            values = [x.value for x in block.args]
            self._tables[block] = self.syntax.table(f"table{len(self._tables)}", values)
        return self._tables[block]

    def loop(self, key: Node) -> str:
        """Return the name of the function that runs a body."""
        if key not in self._loops:
            body = key.graph.bodies[key]
            arrays, settles = _arrays_of(key), isinstance(body, LoopBody)
            inputs = {x: y for name, nodes in arrays.items() for x, y in entries(name, nodes)}
            inputs |= {body.turn: self.syntax.real("turn")} if settles else {}
            carried = len(arrays["carry"])
            outputs = {"output": body.results[carried:], "next": body.results[:carried]}
            lines = self.statements(inputs, outputs)
            sizes = {name: len(x) for name, x in (arrays | {"output": outputs["output"]}).items()}
            turns = LoopFunction(f"loop{len(self._loops)}", body.turns, sizes, lines, settles)
            self._loops[key] = self.syntax.loop(turns)
        return self._loops[key]


def entries(name: str, nodes: Sequence[Node]) -> list[tuple[Node, Expression]]:
    """Return each input with its place in an array."""
    return [(x, Expression(f"{name}[{k}]")) for k, x in enumerate(nodes)]


def _arrays_of(key: Node) -> dict[str, Sequence[Node]]:
    body = key.graph.bodies[key]
    if isinstance(body, LoopBody):
        size = len(body.results)
        return {"carry": body.inputs[:size], "fixed": body.inputs[size:], "item": ()}
    return {"carry": body.carry, "fixed": body.fixed, "item": body.item}


def _without_aliases(roots: Sequence[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in reachable(roots):
        args = [new[x] for x in node.args]
        if node.op in _ALIASES:
            new[node] = args[0]
        elif node.op in _NO_LIMIT and any(x.is_constant(_NO_LIMIT[node.op]) for x in args):
            new[node] = args[args[0].is_constant(_NO_LIMIT[node.op])]
        else:
            new[node] = node.graph.apply(node.op, *args) if args else node
    return [new[x] for x in roots]


class _Function:
    """The statements of one function, which start with all that its `roots` need."""

    def __init__(
        self, printer: Printer, inputs: Mapping[Node, Expression], roots: Sequence[Node]
    ) -> None:
        self.lines: list[str] = []
        self._printer, self._syntax, self._names = printer, printer.syntax, Counter[str]()
        self._values, self._rows = dict(inputs), dict[Node, list[str]]()
        nodes = list(depth_first(roots, inputs))
        uses = Counter([*roots, *(x for node in nodes for x in node.args)])
        for node in nodes:
            if node.op in ("matmul", "solve", "iterate", "scan"):
                self._rows[node] = self._filled(node)
                continue
            self._values[node] = self._expression(node)
            while len(self._values[node].code) > _LONGEST and self._name_longest(node.args):
                self._values[node] = self._expression(node)
            if uses[node] > 1 and node.op not in ("const", "block", "row"):
                self._name(node)

    def fill(self, array: str, nodes: Sequence[Node]) -> None:
        values = (self._syntax.number(self._values[x]).code for x in nodes)
        statements = [f"{array}[{k}] = {x}{self._syntax.END}" for k, x in enumerate(values)]
        for count, statement in rolled(statements):
            self.lines += self._syntax.repeated(count, statement) if count > 1 else [statement]

    def _fresh(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}{self._names[stem]}"

    def _name(self, node: Node) -> None:
        name, value = self._fresh("s"), self._values[node]
        self.lines.append(self._syntax.scalar(name, value))
        self._values[node] = Expression(name, Rank.ATOM, value.is_truth)

    def _name_longest(self, nodes: Sequence[Node]) -> bool:
        """Give the longest of these expressions a line of its own, unless all are plain."""
        compound = [x for x in nodes if x.op not in ("const", "block", "row", "input")]
        compound = [x for x in compound if not self._values[x].code.isidentifier()]
        if compound:
            self._name(max(compound, key=lambda x: len(self._values[x].code)))
        return bool(compound)

    def _array(self, stem: str, size: int, nodes: Sequence[Node] = ()) -> str:
        self.lines.append(self._syntax.array(name := self._fresh(stem), size))
        self.fill(name, nodes)
        return name

    def _expression(self, node: Node) -> Expression:
        syntax, args = self._syntax, node.args
        if node.op == "const":
            return syntax.constant(node.value)
        if node.op == "row":
            return Expression(self._rows[args[0]][int(args[1].value)])
        if node.op == "block":
            fixed = all(x.is_constant() for x in args)
            return Expression(
                self._printer.table(node) if fixed else self._array("a", len(args), args)
            )
        if node.op == "select":
            return self._selection(*args)
        return syntax.operation(node.op, [self._values[x] for x in args])

    def _selection(self, *nodes: Node) -> Expression:
        """Return a choice, or the `and`, `or` or `not` that it stands for."""
        syntax, (test, yes, no) = self._syntax, (self._values[x] for x in nodes)
        if_true, if_false = (x.value if x.is_constant() else None for x in nodes[1:])
        if {if_true, if_false} == {0, 1}:
            return syntax.truth(test) if if_true else syntax.negation(test)
        if yes.is_truth and if_false == 0:
            return syntax.logic(syntax.AND, test, yes)
        if no.is_truth and if_true == 1:
            return syntax.logic(syntax.OR, test, no)
        return syntax.choice(test, yes, no)

    def _filled(self, node: Node) -> list[str]:
        """Call the function of a node that has rows, and return where those are."""
        if node.op == "matmul":
            matrix, x = operands(node)
            given, found = self._array("x", len(x), x), self._array("y", matrix.rows)
            call = self._syntax.call(
                "matmul", found, self._values[matrix.block].code, *matrix[1:], given
            )
            code, results = call.code, {found: matrix.rows}
        elif node.op == "solve":
            matrix, b = system_of(node)
            lower, found = (
                self._array("a", len(matrix.lower), matrix.lower),
                self._array("y", len(b), b),
            )
            call = self._syntax.call("solve", found, lower, len(b), self._values[matrix.least].code)
            code, results = call.code, {found: len(b)}
        else:
            code, results = self._looped(*node.args)
        self.lines.append(code + self._syntax.END)
        return [f"{name}[{k}]" for name, size in results.items() for k in range(size)]

    def _looped(self, key: Node, *given: Node) -> tuple[str, dict[str, int]]:
        body, (carried, fixed, _) = key.graph.bodies[key], map(len, _arrays_of(key).values())
        parts = {
            "carry": given[:carried],
            "fixed": given[carried : carried + fixed],
            "items": given[carried + fixed :],
        }
        names = [self._array(stem, len(x), x) for stem, x in parts.items() if x]
        results = {names[0]: carried} if carried else {}
        if outputs := body.turns * (len(body.results) - carried):
            names.append(self._array("outputs", outputs))
            results[names[-1]] = outputs
        return f"{self._printer.loop(key)}({', '.join(names)})", results
