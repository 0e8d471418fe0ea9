"""Split f(z) into f(z₀) + Σ cⱼ(z) (zⱼ − z₀ⱼ), exactly, with each cⱼ finite at z₀."""

# SymPy types the parts of an expression as Basic, and its fast is_Pow flags narrow no type.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false

from collections.abc import Mapping

import sympy
from sympy import Expr, Symbol

Secants = dict[Expr, Expr]  # cⱼ by its symbol


def split(f: Expr, about: Mapping[Symbol, Expr]) -> tuple[Expr, Secants]:
    """Return f(z₀) and the cⱼ. `about` gives z₀ by symbol."""
    if about.keys().isdisjoint(f.free_symbols):
        return f, {}
    if f.is_Symbol:
        return about[f], {f: sympy.S.One}
    if f.is_Add:
        parts = [split(term, about) for term in f.args]
        return sympy.Add(*(value for value, _ in parts)), _sum(
            [(1, secants) for _, secants in parts]
        )
    if f.is_Mul:
        return _product(f.args, about)
    moving = [x for x in f.args if not about.keys().isdisjoint(x.free_symbols)]
    if len(moving) == 1 and not isinstance(f, sympy.Piecewise):
        x, (x0, secants) = moving[0], split(moving[0], about)
        dummy = sympy.Dummy(real=True)
        outer = f.func(*(dummy if arg is x else arg for arg in f.args))
        return outer.subs(dummy, x0), _sum([(_secant(outer, dummy, x, x0), secants)])
    secants = {}
    for symbol in [z for z in about if z in f.free_symbols]:  # one variable after the other
        secants[symbol] = _any_secant(f, symbol, symbol, about[symbol])
        f = f.subs(symbol, about[symbol])
    return f, secants


def _sum(weighted: list[tuple[Expr, Secants]]) -> Secants:
    symbols = dict.fromkeys(z for _, secants in weighted for z in secants)
    return {
        z: sympy.Add(*(weight * secants[z] for weight, secants in weighted if z in secants))
        for z in symbols
    }


def _product(factors: tuple[Expr, ...], about: Mapping[Symbol, Expr]) -> tuple[Expr, Secants]:
    """Change one factor after the other. With one that vanishes first, the rest stay whole."""
    parts = [(factor, *split(factor, about)) for factor in factors]
    parts.sort(key=lambda part: (part[1] != 0, sympy.count_ops(part[0])))
    weighted, before = [], sympy.S.One
    for k, (_, value, secants) in enumerate(parts):
        weighted.append((sympy.Mul(before, *(part[0] for part in parts[k + 1 :])), secants))
        before *= value
        if before == 0:
            break
    return before, _sum(weighted)


def _secant(f: Expr, symbol: Symbol, x: Expr, x0: Expr) -> Expr:
    """Return (f(x) − f(x₀)) / (x − x₀) in a form that has no 0/0, where one is known."""
    change = x - x0
    if f.func in (sympy.sin, sympy.cos) and f.args[0] is symbol:
        derivative = f.diff(symbol)
        if f.subs(symbol, x0) == 0:
            return derivative.subs(symbol, x0) * sympy.sinc(change)
        return derivative.subs(symbol, (x + x0) / 2) * sympy.sinc(change / 2)
    if f.is_Pow and f.base is symbol and f.exp.is_Rational and (x0 != 0 or f.exp.is_Integer):
        p, q = abs(f.exp.p), f.exp.q
        a, b = sympy.root(x, q), sympy.root(x0, q)
        above, below = (
            sympy.Add(*(a**k * b ** (count - 1 - k) for k in range(count))) for count in (p, q)
        )
        return above / below * (1 if f.exp > 0 else -1 / (a * b) ** p)
    if f.is_Pow and f.base is symbol and f.exp.is_Rational and f.exp > 1:
        return x ** (f.exp - 1)
    return _any_secant(f, symbol, x, x0)


def _any_secant(f: Expr, symbol: Symbol, x: Expr, x0: Expr) -> Expr:
    tangent = f.diff(symbol).subs(symbol, x0)
    smooth = not tangent.has(sympy.DiracDelta, sympy.Derivative, sympy.Subs)
    quotient = (f.subs(symbol, x) - f.subs(symbol, x0)) / (x - x0)
    return sympy.Piecewise((tangent if smooth else 0, sympy.Eq(x, x0)), (quotient, True))
