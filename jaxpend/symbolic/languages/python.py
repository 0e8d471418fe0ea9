"""Equations as a Python module that needs only NumPy."""

import math
from typing import Any

from sympy.printing.numpy import NumPyPrinter

from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages.program import filled, in_floats, legend, program

_TEMPLATE = '''\
"""{legend}
"""

import numpy

PARAMS = ({values})


def sinc_(x):
    return 1.0 if x == 0 else numpy.sin(x) / x


@numpy.errstate(divide="ignore", invalid="ignore")  # a case that is not taken may be 0/0
def matrices(q, v, «z, »t=0.0, p=PARAMS):
    """Return M, C, K, F, r and q0«, and then G, Az, Bz and cz»."""
    q, v, «z, »p = (numpy.ravel(x).astype(float) for x in (q, v, «z, »p))
{body}
    return M, C, K, F, r[:, 0], q0[:, 0]«, G, Az, Bz, cz[:, 0]»


def acceleration(q, v, «z, »u=None, t=0.0, p=PARAMS):
    M, C, K, F, r, q0«, G, _, _, _» = matrices(q, v, «z, »t, p)
    u = numpy.zeros({m}) if u is None else numpy.ravel(u)
    return numpy.linalg.solve(M, F @ u« + G @ z» - C @ v - K @ (q - q0) - r)«


def rates(q, v, z, u=None, t=0.0, p=PARAMS):
    """Return dz/dt."""
    *_, q0, _, Az, Bz, cz = matrices(q, v, z, t, p)
    u = numpy.zeros({m}) if u is None else numpy.ravel(u)
    return Az @ numpy.hstack([q - q0, v, z]) + Bz @ u + cz»


def sdc(q, v, «z, »t=0.0, p=PARAMS):
    """Return A, B and c."""
    M, C, K, F, r, _«, G, Az, Bz, cz» = matrices(q, v, «z, »t, p)
    forces = numpy.linalg.solve(M, numpy.column_stack([-K, -C, «G, »F, -r]))
    whole = numpy.vstack([numpy.eye(*forces.shape, {n}), forces«, numpy.c_[Az, Bz, cz]»])
    return whole[:, : len(whole)], whole[:, len(whole) : -1], whole[:, -1]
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
    return filled(
        _TEMPLATE,
        equations,
        legend="\n".join(legend(equations)),
        values=", ".join(values) + "," * (len(values) == 1),
        body="\n".join("    " + line for line in lines),
    )
