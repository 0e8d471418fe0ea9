"""Sums of terms, each a rational number, powers of atoms, and at most one sine or cosine.

Products of waves become waves of sums, so equal expressions have equal terms and what cancels does
so at once. That is all the simplification that a mechanism needs, and it takes no search.
"""

# SymPy types the parts of an expression as Basic, and its fast is_Pow flags narrow no type.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false

from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import Any

import sympy
from sympy import Expr

from jaxpend._errors import InputError

Powers = tuple[tuple[int, Fraction | int], ...]  # sorted pairs of an atom's number and its exponent
Angle = tuple[tuple[Powers, Fraction | int], ...]  # a sum of products; the first is positive
Wave = tuple[str, Angle]  # the cosine of nothing is 1
Series = dict[tuple[Powers, Wave], Fraction]

ONE: Wave = ("cos", ())
MOST_PRODUCTS = 3_000_000  # of two terms; about a minute
_HIGHEST_EXPANDED = 8  # power of a sum
_HALF = Fraction(1, 2)


def constant(number: Fraction | int) -> Series:
    return {((), ONE): Fraction(number)} if number else {}


def scaled(series: Series, factor: Fraction | int) -> Series:
    return {term: number * factor for term, number in series.items()} if factor else {}


def total(parts: Iterable[Series]) -> Series:
    result: Series = {}
    for part in parts:
        for term, number in part.items():
            _add(result, term, number)
    return result


def _add(terms: dict[Any, Any], key: Hashable, number: Fraction | int) -> None:
    if number := terms.get(key, 0) + number:
        terms[key] = number
    else:
        terms.pop(key, None)


def _merged(a: tuple[Any, ...], b: tuple[Any, ...], sign: int = 1) -> Any:
    """Add two sorted tuples of pairs, key by key."""
    if not b:
        return a
    pairs = dict(a)
    for key, number in b:
        _add(pairs, key, sign * number)
    return tuple(sorted(pairs.items()))


def _signed(kind: str, angle: Angle) -> tuple[Wave, int]:
    """Return a wave with its angle's first factor positive, and the sign that this takes."""
    if not angle:
        return ONE, int(kind == "cos")
    if angle[0][1] > 0:
        return (kind, angle), 1
    return (kind, tuple((powers, -x) for powers, x in angle)), 1 if kind == "cos" else -1


class Algebra:
    """Numbers the atoms: symbols, and expressions that are not polynomials or waves."""

    def __init__(self, symbols: Iterable[sympy.Symbol]) -> None:
        self.atoms: list[Any] = []
        self._numbers: dict[Expr, int] = {}
        self._atom_derivatives: dict[tuple[int, sympy.Symbol], Series] = {}
        self._waves: dict[tuple[Wave, Wave], list[tuple[Wave, Fraction]]] = {}
        self._work = 0
        for symbol in symbols:
            self.atom(symbol)

    def atom(self, expression: Expr, power: Fraction | int = 1) -> Series:
        if expression not in self._numbers:
            self._numbers[expression] = len(self.atoms)
            self.atoms.append(expression)
        return {(((self._numbers[expression], power),), ONE): Fraction(1)}

    def product(self, a: Series, b: Series) -> Series:
        self._work += len(a) * len(b)
        if self._work > MOST_PRODUCTS:
            raise InputError(
                f"The equations have more than {MOST_PRODUCTS:,} terms when multiplied out. Use "
                "absolute angles, or replace parameters by numbers."
            )
        result: Series = {}
        for (powers, wave), x in a.items():
            for (other_powers, other_wave), y in b.items():
                both = _merged(powers, other_powers)
                if wave is ONE or other_wave is ONE:
                    _add(result, (both, other_wave if wave is ONE else wave), x * y)
                    continue
                for new, share in self._wave_product(wave, other_wave):
                    _add(result, (both, new), x * y * share)
        return result

    def _wave_product(self, a: Wave, b: Wave) -> list[tuple[Wave, Fraction]]:
        if (a, b) not in self._waves:
            kind = "cos" if a[0] == b[0] else "sin"
            shares = {
                1: -1 if a[0] == b[0] == "sin" else 1,
                -1: -1 if (a[0], b[0]) == ("cos", "sin") else 1,
            }
            waves = [(_signed(kind, _merged(a[1], b[1], side)), x) for side, x in shares.items()]
            self._waves[a, b] = [(wave, sign * x * _HALF) for (wave, sign), x in waves if sign]
        return self._waves[a, b]

    def wave(self, kind: str, angle: Series) -> Series | None:
        """Return the sine or cosine of a polynomial, or None for another angle."""
        if any(wave != ONE for _, wave in angle):
            return None
        # A constant phase, such as π/2, is taken out.
        terms = {powers: x for (powers, _), x in angle.items()}
        fixed = {k: x for k, x in terms.items() if all(self.atoms[i].is_number for i, _ in k)}
        # Waves are keys, and an int hashes many times faster than the equal Fraction.
        whole = {k: x.numerator for k, x in terms.items() if x.denominator == 1}
        moving = tuple(sorted((k, whole.get(k, x)) for k, x in terms.items() if k not in fixed))
        phase = sympy.Add(*(sympy.Rational(x) * self.monomial(k) for k, x in fixed.items()))
        other = "sin" if kind == "cos" else "cos"
        parts = []
        for name, size in (
            (kind, sympy.cos(phase)),
            (other, sympy.sin(phase) * (1 if kind == "sin" else -1)),
        ):
            wave, sign = _signed(name, moving)
            if sign and size != 0:
                number, rest = size.as_coeff_Mul()
                factor = constant(1) if rest == 1 else self.atom(rest)
                parts.append(self.product(factor, {((), wave): sign * Fraction(str(number))}))
        return total(parts)

    def monomial(self, powers: Powers) -> Expr:
        return sympy.Mul(*(self.atoms[k] ** sympy.Rational(power) for k, power in powers))

    def of(self, expression: Expr) -> Series:
        """Return a SymPy expression as a series."""
        if expression.is_Rational:
            return constant(Fraction(expression.p, expression.q))
        if expression.is_Add:
            return total(map(self.of, expression.args))
        if expression.is_Mul:
            result = constant(1)
            for factor in expression.args:
                result = self.product(result, self.of(factor))
            return result
        if expression.is_Pow and expression.exp.is_Rational and not expression.base.is_Rational:
            base, power = expression.base, Fraction(expression.exp.p, expression.exp.q)
            is_wave = isinstance(base, sympy.sin | sympy.cos)
            if (
                (base.is_Add or is_wave)
                and power.denominator == 1
                and 0 < power <= _HIGHEST_EXPANDED
            ):
                return self.product(self.of(base), self.of(base ** (power.numerator - 1)))
            return self.atom(base, power.numerator if power.denominator == 1 else power)
        if isinstance(expression, sympy.sin | sympy.cos):
            wave = self.wave(type(expression).__name__, self.of(expression.args[0]))
            if wave is not None:
                return wave
        return self.atom(expression)

    def reads(self, term: tuple[Powers, Wave], symbols: set[sympy.Symbol]) -> bool:
        powers = [term[0], *(powers for powers, _ in term[1][1])]
        return any(not symbols.isdisjoint(self.atoms[k].free_symbols) for x in powers for k, _ in x)

    def derivative(self, series: Series, symbol: sympy.Symbol) -> Series:
        parts = []
        for (powers, wave), number in series.items():
            for k, power in powers:
                if partial := self._atom_derivative(k, symbol):
                    lower, atom = ((k, 1),), self.atoms[k]
                    if (
                        isinstance(atom, sympy.Abs) and power >= 2
                    ):  # |x|³ gives 3 x |x|, with no sign
                        partial, lower = (
                            self.derivative(self.of(atom.args[0] ** 2 / 2), symbol),
                            ((k, 2),),
                        )
                    parts.append(
                        self.product({(_merged(powers, lower, -1), wave): number * power}, partial)
                    )
            kind, angle = wave
            if any(self._atom_derivative(k, symbol) for x, _ in angle for k, _ in x):
                inner = self.derivative({(x, ONE): Fraction(k) for x, k in angle}, symbol)
                outer = (("cos", angle), number) if kind == "sin" else (("sin", angle), -number)
                parts.append(self.product({(powers, outer[0]): outer[1]}, inner))
        return total(parts)

    def _atom_derivative(self, k: int, symbol: sympy.Symbol) -> Series:
        if (k, symbol) not in self._atom_derivatives:
            atom, partial = self.atoms[k], {}
            if atom == symbol:
                partial = constant(1)
            elif symbol in atom.free_symbols:
                # A step has no slope, as in JAX.
                steps = {x: sympy.Dummy(real=True) for x in atom.atoms(sympy.floor, sympy.sign)}
                partial = self.of(
                    atom.xreplace(steps).diff(symbol).xreplace({y: x for x, y in steps.items()})
                )
            self._atom_derivatives[k, symbol] = partial
        return self._atom_derivatives[k, symbol]
