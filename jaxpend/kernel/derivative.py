"""Derivatives of graph nodes. On a simplified graph they are far smaller than JAX's own."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from jaxpend.kernel.graph import Node, Operand, reachable


def _f(op: str, x: Node, *more: Operand) -> Node:
    return x.graph.apply(op, x, *more)


def _power(y: Node, a: Node, b: Node) -> tuple[Operand, Operand]:
    return b * _f("pow", a, b - 1), _f("select", _f("eq", a, 0), 0, y * _f("log", a))


def _atan2(y: Node, a: Node, b: Node) -> tuple[Operand, Operand]:
    inverse = 1 / (a * a + b * b)
    return b * inverse, -a * inverse


# The partial derivatives of y = op(a, …), given y and the arguments.
_PARTIALS: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1 / b, -y * (y if a.is_constant(1) else 1 / b)),
    "neg": lambda y, a: (-1,),
    "abs": lambda y, a: (_f("select", _f("lt", a, 0), -1, 1),),
    "floor": lambda y, a: (0,),
    "rint": lambda y, a: (0,),
    "rem": lambda y, a, b: (1, _f("rint", (y - a) / b)),
    "lt": lambda y, a, b: (0, 0),
    "le": lambda y, a, b: (0, 0),
    "eq": lambda y, a, b: (0, 0),
    "sqrt": lambda y, a: (0.5 / y,),
    "cbrt": lambda y, a: (1 / (3 * y * y),),
    "pow": _power,
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log1p": lambda y, a: (1 / (a + 1),),
    "sin": lambda y, a: (_f("cos", a),),
    "cos": lambda y, a: (-_f("sin", a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (1 / _f("sqrt", (1 - a) * (1 + a)),),
    "acos": lambda y, a: (-1 / _f("sqrt", (1 - a) * (1 + a)),),
    "atan2": _atan2,
    "sinh": lambda y, a: (_f("cosh", a),),
    "cosh": lambda y, a: (_f("sinh", a),),
    "tanh": lambda y, a: ((1 - y) * (1 + y),),
    "asinh": lambda y, a: (1 / _f("sqrt", a * a + 1),),
    "acosh": lambda y, a: (1 / _f("sqrt", (a - 1) * (a + 1)),),
    "atanh": lambda y, a: (1 / ((1 - a) * (1 + a)),),
}


def _as_choice(node: Node) -> tuple[Node, Node, Node] | None:
    """Return the condition and the two cases of a node that picks one of its arguments."""
    if node.op in ("min", "max"):
        a, b = node.args
        return _f("le", a, b) if node.op == "min" else _f("le", b, a), a, b
    return (node.args[0], node.args[1], node.args[2]) if node.op == "select" else None


def tangents(roots: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
    """Return the derivative of each root along `seeds`, which gives those of the inputs."""
    if not roots:
        return []
    zero = roots[0].graph.constant(0)
    found: dict[Node, Node] = defaultdict(lambda: zero, seeds)
    for node in reachable(roots, seeds):
        if all(found[x] is zero for x in node.args):
            continue
        if choice := _as_choice(node):  # the case that is not taken may be NaN
            condition, a, b = choice
            a = found[a]
            found[node] = (
                a
                if b.is_constant() and math.isnan(b.value)
                else (_f("select", condition, a, found[b]))
            )
            continue
        for x, partial in zip(node.args, _PARTIALS[node.op](node, *node.args), strict=True):
            found[node] += found[x] * partial
    return [found[root] for root in roots]


def gradient(root: Node, inputs: Sequence[Node]) -> list[Node]:
    """Return the derivative of `root` by each of the inputs, in one backward pass."""
    zero, nodes, active = root.graph.constant(0), reachable([root]), set(inputs)
    active.update(node for node in nodes if not active.isdisjoint(node.args))
    found: dict[Node, Node] = defaultdict(lambda: zero, {root: root.graph.constant(1)})
    for node in reversed(nodes):
        weight = found[node]
        if weight is zero or not node.args or node not in active:
            continue
        if choice := _as_choice(node):
            condition, a, b = choice
            found[a] += _f("select", condition, weight, 0)
            found[b] += _f("select", condition, 0, weight)
            continue
        for x, partial in zip(node.args, _PARTIALS[node.op](node, *node.args), strict=True):
            if x in active:
                found[x] += weight * partial
    return [found[x] for x in inputs]
