"""Equations in the Wolfram Language, with exact numbers."""

import math
from typing import Any

from sympy import Expr
from sympy.printing.mathematica import MCodePrinter

from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages.program import filled, legend, program

_TEMPLATE = """\
(* {legend} *)

jpParams = {{{values}}};

(* Returns {{M, C, K, F, r, q0«, G, Az, Bz, cz»}}. The arguments may be symbols. *)
jpMatrices[q_, v_, «z_, »t_, p_] := Module[{{{names}}},
{body}
];

jpAcceleration[q_, v_, «z_, »u_, t_, p_] := Module[{{m, c, k, f, r, q0«, g, az, bz, cz»}},
  {{m, c, k, f, r, q0«, g, az, bz, cz»}} = jpMatrices[q, v, «z, »t, p];
  LinearSolve[m, {applied}-c . v - k . (q - q0) - r« + g . z»]
];«

jpRates[q_, v_, z_, u_, t_, p_] := Module[{{m, c, k, f, r, q0, g, az, bz, cz}},
  {{m, c, k, f, r, q0, g, az, bz, cz}} = jpMatrices[q, v, z, t, p];
  az . Join[q - q0, v, z] + cz{driven}
];»

(* Returns {{A, B, c}}. *)
jpSdc[q_, v_, «z_, »t_, p_] := Module[{{m, c, k, f, r, q0«, g, az, bz, cz», w}},
  {{m, c, k, f, r, q0«, g, az, bz, cz»}} = jpMatrices[q, v, «z, »t, p];
  w = Inverse[m];
  {{Join[Join[0 m, IdentityMatrix[{n}], «0 g, »2], Join[-w . k, -w . c, «w . g, »2]«, az»],
   {B}, Join[0 r, -w . r«, cz»]}}
];
"""


class _WolframPrinter(MCodePrinter):
    def _print_Piecewise(self, expr: Any) -> str:
        cases = ", ".join(
            f"{{{self._print(x)}, {self._print(when)}}}" for x, when in expr.args[:-1]
        )
        return f"Piecewise[{{{cases}}}, {self._print(expr.args[-1].expr)}]"


def write(equations: MatrixForm) -> str:
    found, printer = program(equations, joiner=""), _WolframPrinter()

    def code(expression: Expr) -> str:
        return str(printer.doprint(expression))

    lines = [f"{symbol} = {argument}[[{k + 1}]];" for symbol, argument, k in found.unpacked]
    lines += [f"{symbol} = {code(value)};" for symbol, value in found.steps]

    def listed(name: str) -> str:
        (rows, columns), entries = found.shapes[name], found.entries[name]
        texts = [
            ", ".join(code(entries[i, j]) if (i, j) in entries else "0" for j in range(columns))
            for i in range(rows)
        ]
        return (
            "{"
            + ", ".join(texts if name in ("r", "q0", "cz") else (f"{{{x}}}" for x in texts))
            + "}"
        )

    lines.append("{" + ",\n   ".join(map(listed, found.entries)) + "}")
    values = (
        repr(x).replace("e", "*^") if math.isfinite(x) else "Indeterminate"
        for x in equations.values.values()
    )
    return filled(
        _TEMPLATE,
        equations,
        legend="\n   ".join(legend(equations)),
        values=", ".join(values).replace("*^+", "*^"),
        names=", ".join(str(x[0]) for x in (*found.unpacked, *found.steps)),
        body="\n".join("  " + line for line in lines),
        applied="f . u " * bool(len(equations.u)),
        driven=" + bz . u" * bool(len(equations.u)),
        B=f"Join[0 f, w . f{', bz' * bool(equations.z)}]" if len(equations.u) else "{}",
    )
