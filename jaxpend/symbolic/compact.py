"""Write a series as a textbook would: like terms gathered, and common factors taken out."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy
from sympy import Expr, Symbol
from sympy.simplify.fu import TR10i

from jaxpend.symbolic.series import ONE, Algebra, Powers, Series, Wave

_MOST_WAVES, _MOST_ANGLES = 12, 4  # past these a form in products is not tried


class Writer:
    """A writer of compact expressions. All but the `moving` symbols make up coefficients."""

    def __init__(self, algebra: Algebra, moving: set[Symbol]) -> None:
        self.algebra, self.moving = algebra, moving
        self._sums: dict[frozenset[tuple[Powers, Fraction]], Expr] = {}

    def __call__(self, series: Series) -> Expr:
        by_motion: dict[Powers, dict[Wave, dict[Powers, Fraction]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for (powers, wave), number in series.items():
            moves = tuple(
                x
                for x in powers
                if not self.moving.isdisjoint(self.algebra.atoms[x[0]].free_symbols)
            )
            by_motion[moves][wave][tuple(x for x in powers if x not in moves)] = number
        parts = []
        for moves, waves in by_motion.items():
            motion = self.algebra.monomial(moves)
            forms = [{self._wave(wave): numbers for wave, numbers in waves.items()}]
            if _came_from_products(list(waves)):
                forms.append(self._in_products(waves))
            written = [
                [self._times(x, shape * motion) for shape, x in form.items()] for form in forms
            ]
            parts += (
                min(written, key=lambda terms: sum(map(_length, terms)))
                if forms[1:]
                else written[0]
            )
        return sympy.Add(*parts)

    def _wave(self, wave: Wave) -> Expr:
        angle = sympy.Add(
            *(sympy.Rational(x) * self.algebra.monomial(powers) for powers, x in wave[1])
        )
        return sympy.S.One if wave == ONE else getattr(sympy, wave[0])(angle)

    def _times(self, terms: dict[Powers, Fraction], factor: Expr) -> Expr:
        """Multiply. With its sign and size outside, a sum is the same wherever it stands."""
        numbers = terms.values()
        size = Fraction(
            math.gcd(*(x.numerator for x in numbers)), math.lcm(*(x.denominator for x in numbers))
        )
        size *= -1 if all(x < 0 for x in numbers) else 1
        return sympy.Mul(
            sympy.Rational(size) * factor,
            self._sum({powers: x / size for powers, x in terms.items()}),
        )

    def _sum(self, terms: dict[Powers, Fraction]) -> Expr:
        key = frozenset(terms.items())
        if key not in self._sums:
            self._sums[key] = self._factored(terms)
        return self._sums[key]

    def _factored(self, terms: dict[Powers, Fraction]) -> Expr:
        """Take out the commonest factor first, as in Horner's rule."""
        terms, parts = dict(terms), []
        while terms:
            counts = Counter(factor for powers in terms for factor in powers)
            common = max(sorted(counts), key=counts.__getitem__, default=None)
            if common is None or counts[common] < 2:
                break
            inner = {
                tuple(x for x in k if x != common): terms.pop(k) for k in list(terms) if common in k
            }
            parts.append(self._times(inner, self.algebra.monomial((common,))))
        return sympy.Add(
            *parts, *(sympy.Rational(x) * self.algebra.monomial(k) for k, x in terms.items())
        )

    def _in_products(
        self, waves: dict[Wave, dict[Powers, Fraction]]
    ) -> dict[Expr, dict[Powers, Fraction]]:
        """Return the terms with sin²θ in place of (1 − cos 2θ)/2, and the like."""
        by_coefficient: dict[Powers, Any] = defaultdict(int)
        for wave, numbers in waves.items():
            for powers, number in numbers.items():
                by_coefficient[powers] += sympy.Rational(number) * sympy.expand_trig(
                    self._wave(wave)
                )
        shapes: dict[Expr, dict[Powers, Fraction]] = defaultdict(dict)
        for powers, expression in by_coefficient.items():
            forms = [_squares_as(expression, kind) for kind in (sympy.sin, sympy.cos)]
            for term in sympy.Add.make_args(min(map(TR10i, forms), key=_length)):
                number, shape = term.as_coeff_Mul()
                shapes[shape][powers] = Fraction(str(number))
        return shapes


def _came_from_products(waves: list[Wave]) -> bool:
    """Tell whether a double angle stands there, or a sum of angles beside their difference."""
    angles = [angle for _, angle in waves if angle]
    if len(angles) > _MOST_WAVES or any(len(angle) > _MOST_ANGLES for angle in angles):
        return False
    if any(abs(x) not in (1, 2) for angle in angles for _, x in angle):
        return False
    parts = {tuple(powers for powers, _ in angle) for angle in angles}
    return len(parts) < len(set(angles)) or any(abs(x) == 2 for angle in angles for _, x in angle)


def _squares_as(expression: Expr, kind: Callable[[Expr], Expr]) -> Expr:
    other = sympy.cos if kind is sympy.sin else sympy.sin
    return sympy.expand(
        sympy.expand(expression).replace(
            lambda x: x.is_Pow and isinstance(x.base, other) and x.exp == 2,
            lambda x: 1 - kind(x.base.args[0]) ** 2,
        )
    )


def _length(expression: Expr) -> int:
    """Count what a reader sees, with a multiple angle counted as the square that it stands for."""
    waves = expression.atoms(sympy.sin, sympy.cos)
    return sympy.count_ops(expression) + sum(wave.args[0].is_Mul for wave in waves)
