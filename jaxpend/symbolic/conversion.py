"""Graph nodes as series, with exact numbers in place of floats."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import sympy
from sympy import Expr

from jaxpend._errors import InputError
from jaxpend.kernel.graph import Node, reachable
from jaxpend.symbolic import series
from jaxpend.symbolic.compact import Writer
from jaxpend.symbolic.series import Series

_SIMPLE, _SHORT = 2000, 12  # a denominator, and a decimal's digits, that are taken as meant
_LIKE_TERMS = 4  # a product of sums seldom shrinks by more when its terms are gathered
_ROUNDING = 5e-16
_LONGEST_PLAIN = 60  # nodes of an argument that may be kept as it was written


def exact(value: float) -> Expr:
    """Return the number that a float stands for: 1/3, 981/100, π/2 or √2."""
    if not math.isfinite(value):
        return sympy.sympify(value)

    def simple(x: float) -> Expr | None:
        near = Fraction(x).limit_denominator(_SIMPLE)
        fits = abs(near.numerator) < 1e6 and abs(near - x) <= _ROUNDING * abs(x)
        return sympy.Rational(near) if fits else None

    if (found := simple(value)) is not None:
        return found
    if math.isclose(float(short := f"{value:.{_SHORT}g}"), value, rel_tol=_ROUNDING):
        return sympy.Rational(short)
    for unit in (sympy.pi, sympy.pi**2, 1 / sympy.pi, sympy.sqrt(2), sympy.sqrt(3)):
        if (found := simple(value / float(unit))) is not None:
            return found * unit
    return sympy.Rational(repr(value))


def _truth(x: sympy.Basic) -> Any:
    """Return the condition under which a value of the graph counts as true."""
    if isinstance(x, sympy.Piecewise):
        cases, passed = [], sympy.true
        for value, condition in x.args:  # pyright: ignore[reportGeneralTypeIssues]
            cases.append(passed & condition & _truth(value))
            passed &= ~condition
        return sympy.Or(*cases)
    return sympy.Ne(x, 0)


def _choice(condition: sympy.Basic, a: Expr | int, b: Expr | int) -> Expr:
    return sympy.Piecewise((a, condition), (b, True))


_SAME_NAME = "sqrt exp log sin cos tan asin acos atan2 sinh cosh tanh asinh acosh atanh floor"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(sympy, name) for name in _SAME_NAME.split()
} | {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: -a,
    "pow": lambda a, b: a**b,
    "abs": lambda a: sympy.Abs(a, evaluate=bool(a.is_real)),
    "min": lambda a, b: _choice(a <= b, a, b),
    "max": lambda a, b: _choice(a >= b, a, b),
    "rint": lambda a: sympy.floor(a + sympy.S.Half),
    "rem": lambda a, b: a - sympy.sign(a) * abs(b) * sympy.floor(abs(a / b)),
    "lt": lambda a, b: _choice(a < b, 1, 0),
    "le": lambda a, b: _choice(a <= b, 1, 0),
    "eq": lambda a, b: _choice(sympy.Eq(a, b), 1, 0),
    "select": lambda c, a, b: _choice(_truth(c), a, b),
    "cbrt": lambda a: sympy.sign(a) * abs(a) ** sympy.Rational(1, 3),
    "expm1": lambda a: sympy.exp(a) - 1,
    "log1p": lambda a: sympy.log(1 + a),
}


def as_series(
    roots: Sequence[Node], inputs: Mapping[Node, Expr], write: Writer, most_terms: int
) -> list[Series]:
    """Return the nodes as series, given a SymPy expression for each input."""
    algebra, found = write.algebra, dict[Node, Series]()

    @functools.cache
    def plain(node: Node) -> Expr:
        if not node.args:
            return inputs[node] if node in inputs else exact(node.value)
        return _FUNCTIONS[node.op](*map(plain, node.args))

    def argument(node: Node) -> Expr:
        """Return the shorter of the node multiplied out and as it was written."""
        written = [plain(node)] if len(reachable([node])) <= _LONGEST_PLAIN else []
        return min([write(found[node]), *written], key=sympy.count_ops)

    def check_size(terms: int) -> None:
        if terms > most_terms:
            raise InputError(
                f"Multiplied out, the system has over {most_terms:,} terms, the limit for its "
                "number of coordinates. Use absolute angles, fewer links, or numbers in place of "
                "parameters; or the numeric jp.sdc."
            )

    for node in reachable(roots):
        args = [found[x] for x in node.args]
        if not args:
            result = algebra.of(plain(node))
        elif node.op in ("add", "sub", "neg"):
            result = series.total(
                [*args[:-1], series.scaled(args[-1], 1 if node.op == "add" else -1)]
            )
        elif node.op == "mul":
            check_size(len(args[0]) * len(args[1]) // _LIKE_TERMS)
            result = algebra.product(*args)
        elif node.op == "div":
            if not args[1]:
                raise InputError(
                    "With these values the system divides by zero. Keep a symbol for the divisor."
                )
            result = algebra.product(args[0], algebra.of(1 / argument(node.args[1])))
        elif node.op not in ("sin", "cos") or (result := algebra.wave(node.op, args[0])) is None:
            result = algebra.of(_FUNCTIONS[node.op](*map(argument, node.args)))
        check_size(len(result))
        found[node] = result
    return [found[root] for root in roots]
