"""Equations as LaTeX, which needs amsmath."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter, greek_letters_set, tex_greek_dictionary

from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages import text

_GREEK = {
    name[1:] for name in tex_greek_dictionary.values() if name[1:].istitle() and name[1:].isalpha()
}
_GREEK |= greek_letters_set - {"omicron"}
_WIDEST = 110  # characters of SymPy's plain text that fit a line
_DOCUMENT = """\
\\documentclass{article}
\\usepackage[margin=2cm]{geometry}
\\usepackage{amsmath}
\\allowdisplaybreaks
\\begin{document}
%s\\end{document}
"""


def _letter(name: str) -> str:
    """Return a name in math mode. What is not a plain letter or digit is spelled out."""
    if len(name) == 1 and (
        greek := re.fullmatch(r"GREEK (\w+) LETTER (\w+)", unicodedata.name(name, ""))
    ):
        name = greek[2].lower().replace("lamda", "lambda")
        name = name.title() if greek[1] == "CAPITAL" else name
    if name in _GREEK:
        return "\\" + name
    if re.fullmatch(r"[A-Za-z]|[0-9]+", name):
        return name
    plain = {" ": "\\ ", "_": "\\_", "-": "\\text{-}", ".": "."}
    parts = (
        x if x.isascii() and x.isalnum() else plain.get(x, f"\\langle{{}}{ord(x):X}\\rangle{{}}")
        for x in name
    )
    return f"\\mathrm{{{''.join(parts)}}}"


def _symbol(name: str, accent: str = "") -> str:
    match = re.fullmatch(r"([^\W\d_]+)(?:([0-9]+)|_([^\W_]+))?", name)
    base, index = (match[1], match[2] or match[3]) if match else (name, None)
    base = f"{accent}{{{_letter(base)}}}" if accent else _letter(base)
    return base + (f"_{{{_letter(index)}}}" if index else "")


class _LatexPrinter(LatexPrinter):
    def __init__(self, equations: MatrixForm) -> None:
        super().__init__()
        self._dotted = {
            derivative: _symbol(q.name, accent)
            for accent, column in (("\\dot", equations.v), ("\\ddot", equations.a))
            for derivative, q in zip(column.flat(), equations.q.flat(), strict=True)
        }

    def _print_Symbol(self, expr: sympy.Symbol, style: str = "plain") -> str:
        return self._dotted.get(expr) or _symbol(expr.name)


class Typeset(str):
    """LaTeX for math mode, which a notebook shows as a formula."""

    def _repr_latex_(self) -> str:
        return f"$${self}$$"


def _aligned(lines: list[str]) -> Typeset:
    return Typeset("\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}")


def _array(matrix: sympy.MatrixBase, write: Callable[..., str]) -> str:
    rows = r" \\ ".join(" & ".join(map(write, row)) for row in matrix.tolist())
    return rf"\left[\begin{{array}}{{{'c' * matrix.cols}}} {rows} \end{{array}}\right]"


def _lines(equations: MatrixForm) -> list[str]:
    found, write = text.listing(equations), _LatexPrinter(equations).doprint
    place = "(q - q_0)" if found.shifted else "q"
    rest, side = " + r" * ("r" in found.matrices), found.right_side
    lines = [rf"&M \ddot q + C \dot q + K {place}{rest} = {side}"]
    lines += [
        f"{key} &= ({', '.join(map(write, x.flat()))})"
        for key, x in (("q", equations.q), ("z", equations.z), ("u", equations.u))
        if len(x)
    ]
    for key, matrix in found.matrices.items():
        width = sum(
            3
            + max(
                len(str(x).replace("theta", "θ").replace("_dot", "")) for x in matrix.col(j).flat()
            )
            for j in range(matrix.cols)
        )
        if width <= _WIDEST:
            lines.append(f"{key} &= {_array(matrix, write)}")
            continue
        for at, entry in text.entries(key, matrix):
            mirrored = ",".join(at.split(",")[::-1])
            lines.append(
                f"{{{key}}}_{{{at}}}"
                + f" = M_{{{mirrored}}}" * (key == "M" and at != mirrored)
                + f" &= {_broken(entry, write)}"
            )
    rates = zip(equations.z.flat(), equations.rates.flat(), strict=True)
    lines += [_symbol(z.name, "\\dot") + f" &= {_broken(x, write)}" for z, x in rates]
    lines += [f"{write(name)} &= {_broken(x, write)}" for name, x in found.named]
    if any(x.has(sympy.sinc) for x in found.matrices.values()):
        lines.append(r"\operatorname{sinc} s &= \sin(s) / s")
    return [*lines, _state_space(found, place.strip("()"), bool(equations.z))]


def _state_space(found: text.Listing, place: str, has_states: bool) -> str:
    """Return dx/dt in blocks. A letter whose matrix is zero, and so not listed, is written 0."""

    def block(*rows: str) -> str:
        return r"\begin{bmatrix} " + r" \\ ".join(rows[: 2 + has_states]) + r" \end{bmatrix}"

    def term(key: str, factor: str = "") -> str:
        return factor + key if key in found.matrices else "0"

    top = "0 & I" + " & 0" * has_states
    middle = "-M^{-1} K & -M^{-1} C" + f" & {term('G', 'M^{-1} ')}" * has_states
    bottom = f"& {term('A_z')} &"  # which spans the row
    line = rf"\dot x &= {block(top, middle, bottom)} " + block(place, r"\dot q", "z")
    for force, sign, rate, after in (("F", "", "B_z", " u"), ("r", "-", "c_z", "")):
        if {force, rate} & found.matrices.keys():
            line += f" + {block('0', term(force, sign + 'M^{-1} '), term(rate))}{after}"
    return line


def _broken(expression: sympy.Expr, write: Callable[..., str]) -> str:
    """Break a long sum into lines."""
    lines, length = [""], 0
    for term in expression.as_ordered_terms():
        length += len(str(term))
        if length > _WIDEST and lines[-1]:
            lines, length = [*lines, ""], len(str(term))
        written = write(term)
        lines[-1] += written if written.startswith("-") or lines == [""] else f" + {written}"
    return " \\\\\n&\\quad ".join(lines)


def write(equations: MatrixForm) -> str:
    return "\\begin{align*}\n" + " \\\\\n".join(_lines(equations)) + "\n\\end{align*}\n"


def for_a_notebook(equations: MatrixForm) -> str:
    return _aligned(_lines(equations))._repr_latex_()


def typeset(equations: MatrixForm, named: list[tuple[str, Any]]) -> Typeset:
    """Write each expression or matrix after its name, and each equation as it is."""
    write, lines = _LatexPrinter(equations).doprint, []
    for name, x in named:
        if isinstance(x, sympy.Equality):
            left: Any = x.lhs
            lines.append(f"{write(x.rhs)} &= {_broken(left, write)}")
        elif isinstance(x, sympy.MatrixBase):
            lines.append(f"{_symbol(name)} &= {_array(x, write)}")
        else:
            plain = isinstance(x, sympy.Expr) and not x.is_Matrix
            lines.append(f"{_symbol(name)} &= {_broken(x, write) if plain else write(x)}")
    return _aligned(lines)


def as_document(body: str) -> str:
    return _DOCUMENT % body
