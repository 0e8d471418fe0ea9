"""Equations as a function of MATLAB and Octave."""

import math
import re
from typing import Any

from sympy import Unequality
from sympy.printing.octave import OctaveCodePrinter

from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages.program import filled, in_floats, legend, program

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
_TEMPLATE = """\
function [a, «dz, »M, C, K, F, r, A, B, c«, G»] = {name}(q, v, «z, »u, t, p)
{legend}
q = q(:); v = v(:);« z = z(:);»
if ~exist('u', 'var') || isempty(u), u = zeros({m}, 1); end
if ~exist('t', 'var'), t = 0; end
if ~exist('p', 'var'), p = [{values}]; end
{body}
a = M \\ (F*u(:)« + G*z» - C*v - K*(q - q0) - r);«
dz = Az*[q - q0; v; z] + Bz*u(:) + cz;»
if nargout > 6
    A = [zeros({n}), eye({n})«, zeros({n}, {k})»; -M \\ K, -M \\ C«, M \\ G; Az»];
    B = [zeros({n}, {m}); M \\ F«; Bz»];
    c = [zeros({n}, 1); -M \\ r«; cz»];
end
end

function y = sinc_(x)
if x == 0, y = 1; else, y = sin(x) / x; end
end

function y = pick_(condition, a, b)
if condition, y = a; else, y = b; end
end
"""


class _MatlabPrinter(OctaveCodePrinter):
    def _print_Piecewise(self, expr: Any) -> str:
        """SymPy's own multiplies the cases by 0 and 1, which lets a NaN through."""
        text = self._print(expr.args[-1].expr)
        for value, condition in reversed(expr.args[:-1]):
            text = f"pick_({self._print(condition)}, {self._print(value)}, {text})"
        return text

    def _print_Unequality(self, expr: Unequality) -> str:
        return f"({self._print(expr.lhs)} ~= {self._print(expr.rhs)})"


def write(equations: MatrixForm, name: str = "equations") -> str:
    found, code = (
        program(equations),
        in_floats(_MatlabPrinter({"user_functions": {"sinc_": "sinc_"}})),
    )
    lines = [f"{symbol} = {argument}({k + 1});" for symbol, argument, k in found.unpacked]
    lines += [f"{symbol} = {code(value)};" for symbol, value in found.steps]
    for key, entries in found.entries.items():
        lines.append(f"{key} = zeros{found.shapes[key]};")
        lines += [f"{key}({i + 1}, {j + 1}) = {code(x)};" for (i, j), x in entries.items()]
    return filled(
        _TEMPLATE,
        equations,
        name=name,
        legend="\n".join("% " + line for line in legend(equations)),
        values=", ".join(repr(x) if math.isfinite(x) else "NaN" for x in equations.values.values()),
        body="\n".join(lines),
    )
