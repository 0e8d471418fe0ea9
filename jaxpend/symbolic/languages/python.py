"""Equations as a Python module that needs only NumPy."""

import math
from typing import Any

from sympy.printing.numpy import NumPyPrinter

from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages.program import in_floats, legend, program

_TEMPLATE = '''\
"""{legend}
"""

import numpy

PARAMS = ({values})


def sinc_(x):
    return 1.0 if x == 0 else numpy.sin(x) / x


@numpy.errstate(divide="ignore", invalid="ignore")  # a case that is not taken may be 0/0
def matrices(q, v, t=0.0, p=PARAMS):
    """Return M, C, K, F, r and q0."""
    q, v, p = (numpy.ravel(x).astype(float) for x in (q, v, p))
{body}
    return M, C, K, F, r[:, 0], q0[:, 0]


def acceleration(q, v, u=None, t=0.0, p=PARAMS):
    M, C, K, F, r, q0 = matrices(q, v, t, p)
    u = numpy.zeros({m}) if u is None else numpy.ravel(u)
    return numpy.linalg.solve(M, F @ u - C @ v - K @ (q - q0) - r)


def sdc(q, v, t=0.0, p=PARAMS):
    """Return A, B and c."""
    M, C, K, F, r, _ = matrices(q, v, t, p)
    top = numpy.eye({n}, 2 * {n} + {m} + 1, {n})
    whole = numpy.vstack([top, numpy.linalg.solve(M, numpy.column_stack([-K, -C, F, -r]))])
    return whole[:, : 2 * {n}], whole[:, 2 * {n} : -1], whole[:, -1]
'''


class _PythonPrinter(NumPyPrinter):
    def _print_Piecewise(self, expr: Any) -> str:
        """Evaluate only the case that holds."""
        cases = [f"{self._print(x)} if {self._print(when)} else " for x, when in expr.args[:-1]]
        return f"({''.join(cases)}{self._print(expr.args[-1].expr)})"


def write(equations: MatrixForm) -> str:
    found, code = (
        program(equations),
        in_floats(_PythonPrinter({"user_functions": {"sinc_": "sinc_"}})),
    )
    lines = [f"{symbol} = {argument}[{k}]" for symbol, argument, k in found.unpacked]
    lines += [f"{symbol} = {code(value)}" for symbol, value in found.steps]
    for name, entries in found.entries.items():
        lines.append(f"{name} = numpy.zeros({found.shapes[name]})")
        lines += [f"{name}[{i}, {j}] = {code(x)}" for (i, j), x in entries.items()]
    values = [repr(x) if math.isfinite(x) else "numpy.nan" for x in equations.values.values()]
    return _TEMPLATE.format(
        legend="\n".join(legend(equations)),
        n=len(equations.q),
        m=len(equations.u),
        values=", ".join(values) + "," * (len(values) == 1),
        body="\n".join("    " + line for line in lines),
    )
