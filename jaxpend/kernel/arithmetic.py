"""JAX primitives that compute, as operations on object arrays of nodes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from jaxpend._errors import UnsupportedError
from jaxpend.kernel.blocks import as_matrix
from jaxpend.kernel.graph import Graph, Node, Operand

Rule = Callable[..., Any]  # (graph, equation, *arrays of nodes) to an array, or a list of them
RULES: dict[str, Rule] = {}

_LONGEST_POWER = 64  # constant exponents up to here become products


def dtype_of(variable: Any) -> np.dtype:
    return variable.aval.dtype


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def elementwise(function: Callable[..., Node], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    return condition.graph.apply("select", condition, if_true, if_false)


def _op(name: str) -> Callable[..., Node]:
    return lambda x, *rest: x.graph.apply(name, x, *rest)


less, equal, floor, sqrt, absolute = map(_op, ("lt", "eq", "floor", "sqrt", "abs"))
stop_gradient = _op("stop_gradient")


def _truncate(x: Node) -> Node:
    return select(less(x, 0), -floor(-x), floor(x))


def _sign(x: Node) -> Node:
    return select(less(-x, 0), 1, select(less(x, 0), -1, x))


def _logistic(x: Node) -> Node:
    small = x.graph.apply("exp", select(less(x, 0), x, -x))  # an overflow would have no derivative
    return select(less(x, 0), small, 1) / (1 + small)


def _integer_power(x: Node, exponent: int) -> Node:
    if exponent < 0:
        return _integer_power(1 / x, -exponent)
    if exponent < 2:
        return x if exponent else x.graph.constant(1)
    half = _integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _power(x: Node, y: Node) -> Node:
    if y.is_constant() and abs(y.value) <= _LONGEST_POWER:
        if y.value.is_integer():
            return _integer_power(x, int(y.value))
        if (2 * y.value).is_integer():
            product = _integer_power(x, int(abs(y.value))) * sqrt(x)
            return product if y.value > 0 else 1 / product
    return x.graph.apply("pow", x, y)


def _select_n(which: Node, *cases: Node) -> Node:
    if len(cases) == 2:
        return select(which, cases[1], cases[0])
    chosen = cases[0]
    for k, case in enumerate(cases[1:], start=1):
        chosen = select(equal(which, k), case, chosen)
    return chosen


_SAME_NAME = (
    "add sub mul neg abs min max floor rem lt le eq sqrt cbrt exp expm1 log log1p sin cos tan "
    "asin acos atan2 sinh cosh tanh asinh acosh atanh"
)
_SCALAR: dict[str, Callable[..., Node]] = {name: _op(name) for name in _SAME_NAME.split()} | {
    "add_any": _op("add"),
    "atan": lambda x: x.graph.apply("atan2", x, 1),
    "ceil": lambda x: -floor(-x),
    "clamp": lambda low, x, high: x.graph.apply("min", x.graph.apply("max", x, low), high),
    "eq_to": equal,
    "exp2": lambda x: x.graph.apply("exp", x * math.log(2)),
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "ge": lambda a, b: a.graph.apply("le", b, a),
    "gt": lambda a, b: less(b, a),
    "is_finite": lambda x: less(absolute(x), math.inf),
    "le_to": _op("le"),
    "log2": lambda x: x.graph.apply("log", x) / math.log(2),
    "log10": lambda x: x.graph.apply("log", x) / math.log(10),
    "logistic": _logistic,
    "lt_to": less,
    "ne": lambda a, b: select(equal(a, b), 0, 1),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": lambda x, *rising: functools.reduce(lambda a, b: a * x + b, rising[::-1]),
    "pow": _power,
    "rsqrt": lambda x: 1 / sqrt(x),
    "select_n": _select_n,
    "sign": _sign,
    "square": lambda x: x * x,
    "stop_gradient": stop_gradient,
}
_LOGIC: dict[str, Callable[..., Node]] = {
    "and": lambda a, b: select(a, b, 0),
    "or": lambda a, b: select(a, 1, b),
    "xor": _SCALAR["ne"],
    "not": lambda a: select(a, 0, 1),
}
_FOLDS: dict[str, tuple[Callable[..., Node], float]] = {
    "sum": (_op("add"), 0),
    "prod": (_op("mul"), 1),
    "max": (_op("max"), -math.inf),
    "min": (_op("min"), math.inf),
    "and": (_LOGIC["and"], 1),
    "or": (_LOGIC["or"], 0),
}


def _scalar_rule(_: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> np.ndarray:
    return elementwise(_SCALAR[eqn.primitive.name], *arrays)


def _logic_rule(_: Graph, eqn: JaxprEqn, *arrays: np.ndarray) -> np.ndarray:
    if dtype_of(eqn.outvars[0]) != np.bool_:
        raise UnsupportedError(f"it has no rule for the JAX primitive '{eqn.primitive}' on bits")
    return elementwise(_LOGIC[eqn.primitive.name], *arrays)


def _divide(_: Graph, eqn: JaxprEqn, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if dtype_of(eqn.outvars[0]).kind in "iu":
        # The half keeps the result right when the simplifier multiplies by a rounded 1 / b.
        return elementwise(lambda a, b: _truncate((a + _sign(a) / 2) / b), a, b)
    return a / b


def _round(_: Graph, eqn: JaxprEqn, x: np.ndarray) -> np.ndarray:
    if eqn.params["rounding_method"].name == "TO_NEAREST_EVEN":
        return elementwise(_op("rint"), x)
    return elementwise(lambda x: _sign(x) * floor(absolute(x) + 0.5), x)


def _convert(_: Graph, eqn: JaxprEqn, x: np.ndarray) -> np.ndarray:
    source, target = dtype_of(eqn.invars[0]).kind, dtype_of(eqn.outvars[0]).kind
    if target == "b" and source != "b":
        return elementwise(lambda x: select(equal(x, 0), 0, 1), x)
    return elementwise(_truncate, x) if target in "iu" and source == "f" else x


def _reduce(graph: Graph, eqn: JaxprEqn, x: np.ndarray) -> np.ndarray:
    combine, empty = _FOLDS[eqn.primitive.name.removeprefix("reduce_")]
    shape, axes = shape_of(eqn.outvars[0]), eqn.params["axes"]
    if x.size == 0:
        return graph.constants(np.full(shape, empty))
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(-1, *shape)
    return functools.reduce(functools.partial(elementwise, combine), rows)


def _accumulate(_: Graph, eqn: JaxprEqn, x: np.ndarray) -> np.ndarray:
    combine = np.frompyfunc(_FOLDS[eqn.primitive.name.removeprefix("cum")][0], 2, 1)
    axis = eqn.params["axis"]
    if eqn.params["reverse"]:
        return np.flip(combine.accumulate(np.flip(x, axis), axis), axis)
    return combine.accumulate(x, axis)


def _extreme_index(graph: Graph, eqn: JaxprEqn, x: np.ndarray) -> np.ndarray:
    rows = np.moveaxis(x if eqn.primitive.name == "argmin" else -x, eqn.params["axes"][0], 0)
    best, index = rows[0], graph.constants(np.zeros(rows.shape[1:]))
    for k in range(1, len(rows)):
        better = elementwise(less, rows[k], best)
        best = elementwise(select, better, rows[k], best)
        index = elementwise(select, better, k, index)
    return index


def _dot(graph: Graph, eqn: JaxprEqn, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    contracted, batched = eqn.params["dimension_numbers"]

    def as_matrices(x: np.ndarray, side: int) -> np.ndarray:
        free = [k for k in range(x.ndim) if k not in (*contracted[side], *batched[side])]
        groups = (batched[side], free, contracted[side])
        sizes = [math.prod(x.shape[k] for k in group) for group in groups]
        return x.transpose([k for group in groups for k in group]).reshape(sizes)

    shape = shape_of(eqn.outvars[0])
    if a.size == 0 or b.size == 0:
        return graph.constants(np.zeros(shape))
    return np.array([*map(_products, as_matrices(a, 0), as_matrices(b, 1))]).reshape(shape)


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return a bᵀ, by loops if either is a large matrix that does not vary."""
    if a.size >= b.size and (matrix := as_matrix(a)):
        return np.array([matrix.times(list(row)) for row in b]).T
    if matrix := as_matrix(b):
        return np.array([matrix.times(list(row)) for row in a])
    return _products(b, a).T if a.size < b.size else a @ b.T


RULES |= dict.fromkeys(_SCALAR, _scalar_rule) | dict.fromkeys(_LOGIC, _logic_rule)
RULES |= {f"reduce_{name}": _reduce for name in _FOLDS}
RULES |= dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin"), _accumulate)
RULES |= {
    "argmax": _extreme_index,
    "argmin": _extreme_index,
    "convert_element_type": _convert,
    "div": _divide,
    "dot_general": _dot,
    "integer_pow": lambda _, eqn, x: elementwise(_integer_power, x, eqn.params["y"]),
    "round": _round,
    "threefry": lambda _, eqn, *digits: elementwise(_op("threefry"), *digits, eqn.params["word"]),
}
