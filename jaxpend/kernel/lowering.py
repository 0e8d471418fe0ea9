"""Turn graph nodes into code over lanes."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from jaxpend.kernel import elementary
from jaxpend.kernel.graph import Node, depth_first, reachable
from jaxpend.kernel.lanes import Lanes, Value, Variable
from jaxpend.kernel.simplify import sums_of_angles


def _keeping_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: b.equals(b).where(choose(a, b), b)


_OPERATIONS: dict[str, Callable[..., Value]] = elementary.FUNCTIONS | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "min": _keeping_nan(Value.at_most),
    "max": _keeping_nan(Value.at_least),
    "floor": lambda x: x.lanes.intrinsic("floor", x),
    "rint": lambda x: x.lanes.intrinsic("rint", x),
    # LLVM turns these zeros and ones back into masks.
    "lt": lambda a, b: (a < b).where(1.0, 0.0),
    "le": lambda a, b: (a <= b).where(1.0, 0.0),
    "eq": lambda a, b: a.equals(b).where(1.0, 0.0),
    "select": lambda condition, a, b: condition.equals(0).where(b, a),
}


Known = Mapping[Node, Value | Variable]
Waves = tuple[Value, Value]  # the sine and the cosine of an angle


class Lowering:
    """Emits parts of one graph.

    A product with one use is fused into the sum that uses it, and where `hot` takes the sines of
    a, b and a ± b, the last comes from the others. Those choices are made here, once, and not by
    LLVM, so that an expression is rounded the same way wherever it is emitted.
    """

    def __init__(self, roots: Iterable[Node], hot: Iterable[Node]) -> None:
        roots = list(roots)
        uses = Counter([*roots, *(x for node in reachable(roots) for x in node.args)])
        self._fusible = {node for node, count in uses.items() if node.op == "mul" and count == 1}
        self._sums = sums_of_angles(reachable(hot))

    def emit(self, lanes: Lanes, roots: Sequence[Node], known: Known) -> list[Value]:
        """Return the values of `roots`, given those of the nodes in `known`."""
        return self.with_waves(lanes, roots, [], known)[0]

    def with_waves(
        self, lanes: Lanes, roots: Sequence[Node], angles: Sequence[Node], known: Known
    ) -> tuple[list[Value], list[Waves]]:
        """Return the values of `roots`, and the sines and cosines of `angles`."""
        values: dict[Node, Value] = {}

        def value_of(node: Node) -> Value:
            if node not in values:
                held = known[node]
                values[node] = held.value if isinstance(held, Variable) else held
            return values[node]

        @functools.cache
        def waves(angle: Node) -> Waves:
            if angle not in self._sums:
                return elementary.sincos(value_of(angle))
            (sin_a, cos_a), (sin_b, cos_b) = map(waves, angle.args)
            sin_b = sin_b if angle.op == "add" else -sin_b
            return cos_a.fma(sin_b, sin_a * cos_b), sin_a.fma(-sin_b, cos_a * cos_b)

        for node in depth_first([*roots, *angles], known):
            if node.op == "const":
                values[node] = lanes.constant(node.value)
            elif node.op in ("sin", "cos"):
                values[node] = waves(node.args[0])[node.op == "cos"]
            elif (side := self._fused_side(node)) is not None:
                a, b = map(value_of, node.args[side].args)
                term = value_of(node.args[1 - side])
                if node.op == "sub":
                    a, term = (-a, term) if side else (a, -term)
                values[node] = a.fma(b, term)
            else:
                values[node] = _OPERATIONS[node.op](*map(value_of, node.args))
        return list(map(value_of, roots)), list(map(waves, angles))

    def _fused_side(self, node: Node) -> int | None:
        """Return which argument of a varying sum is the product to fuse."""
        if node.op not in ("add", "sub"):
            return None
        fused = (k for k in (1, 0) if node.args[k] in self._fusible and node.args[k].varies)
        return next(fused, None)
