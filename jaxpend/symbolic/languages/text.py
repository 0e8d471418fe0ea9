"""Equations for reading, entry by entry, with long sums of parameters named."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import sympy

from jaxpend.symbolic.form import Matrix, MatrixForm

_WORTH_A_NAME = 3  # operations


class Listing(NamedTuple):
    matrices: dict[str, Matrix]  # by letter; the remainder only if there is one
    named: list[tuple[sympy.Symbol, sympy.Expr]]
    shifted: bool  # K is taken about another position than zero

    @property
    def right_side(self) -> str:
        return " + ".join(x for x in ("F u", "G z") if x[0] in self.matrices) or "0"


def listing(equations: MatrixForm) -> Listing:
    """Name each long sum of parameters that stands twice, so that the text grows as n²."""
    matrices = {"M": equations.M, "C": equations.C, "K": equations.K, "F": equations.input_matrix}
    matrices |= {"r": equations.remainder, "q_0": equations.about, "G": equations.G}
    matrices |= {"A_z": equations.Az, "B_z": equations.Bz, "c_z": equations.cz}
    matrices = {key: x for key, x in matrices.items() if key in "MCK" or x.todok()}
    constants, counts = set(equations.params.values()), Counter[Any]()
    for key, matrix in matrices.items():
        for entry in (x for (i, j), x in sorted(matrix.todok().items()) if key != "M" or i <= j):
            walk = sympy.preorder_traversal(entry)
            for part in walk:
                if part.is_Add and part.free_symbols <= constants:
                    counts[part] += 1
                    walk.skip()
    long = [x for x, count in counts.items() if count > 1 and sympy.count_ops(x) >= _WORTH_A_NAME]
    taken = {
        str(x)
        for x in (*equations.params, *equations.q.flat(), *equations.z.flat(), *equations.u.flat())
    }
    free = (name for k in itertools.count(1) if (name := f"mu{k}") not in taken)
    names = {x: sympy.Symbol(name) for x, name in zip(long, free, strict=False)}
    matrices = {key: x.xreplace(names) for key, x in matrices.items()}
    return Listing(matrices, [(name, x) for x, name in names.items()], "q_0" in matrices)


def entries(key: str, matrix: Matrix) -> list[tuple[str, sympy.Expr]]:
    """Return the entries that are not zero, each with its indices from 1; of M, the upper ones."""
    places = sorted(matrix.todok().items())
    vector = key in ("r", "q_0", "c_z")
    return [
        (f"{i + 1}" + f",{j + 1}" * (not vector), x) for (i, j), x in places if key != "M" or i <= j
    ]


def write(equations: MatrixForm) -> str:
    found = listing(equations)
    form = (
        "M q̈ + C q̇ + K "
        + ("(q − q_0)" if found.shifted else "q")
        + " + r" * ("r" in found.matrices)
    )
    lines = [f"Equations of {equations.name}: {form} = {found.right_side}"]
    lines += [
        f"  {key} = ({', '.join(map(str, x.flat()))})"
        for key, x in (("q", equations.q), ("z", equations.z), ("u", equations.u))
        if len(x)
    ]
    for key, matrix in found.matrices.items():
        lines += [f"  {key}[{at}] = {x}" for at, x in entries(key, matrix)]
    rates = zip(equations.z.flat(), equations.rates.flat(), strict=True)
    lines += [f"  d({state})/dt = {rate}" for state, rate in rates]
    lines += ["where"] * bool(found.named) + [f"  {name} = {x}" for name, x in found.named]
    lines.append("M is symmetric, entries that are not listed are zero, and sinc(x) is sin(x)/x.")
    if equations.z:
        lines.append("With x = (q, q̇, z), dz/dt is A_z (x − x_0) + B_z u + c_z.")
    if "r" in found.matrices:
        lines.append("r is what remains where K is taken about a position that is no equilibrium.")
    return "\n".join(lines) + "\n"
