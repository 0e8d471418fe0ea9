"""The result of `equations`."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy

from jaxpend._text import printable


@dataclass(frozen=True, repr=False)
class Equations:
    """M a + C v + K (q − about) + remainder = input_matrix u, in SymPy.

    With x = (q, v) and x₀ = (about, 0), that is dx/dt = A (x − x₀) + B u + c.

    Attributes:
        name: The system's.
        q: The symbols of the coordinates, as a column.
        v: Those of their rates.
        a: Those of their accelerations.
        u: Those of the inputs.
        t: That of the time.
        params: Those of the parameters, by name. The entries of an array `k` are `k_0`, `k_1`, ….
        values: The parameters' numbers in the system; NaN for a symbol that a formula brought in.
        about: The position about which K is taken.
        L: The Lagrangian.
        euler_lagrange: One equation for each coordinate.
        M: The mass matrix.
        coriolis: The Christoffel matrix; dM/dt less twice it is skew-symmetric.
        damping: Times v, every other force that vanishes at rest, a gyroscopic one too.
        K: Times q − about, the change in the forces at rest. It is finite at `about`.
        gravity: The gradient of the potential, springs included.
        remainder: The forces at rest at `about`; zero if that is an equilibrium.
        input_matrix: The generalized force for each input, (n, inputs).
    """

    name: str
    q: Any
    v: Any
    a: Any
    u: Any
    t: Any
    params: dict[str, Any]
    values: dict[str, float]
    about: Any
    L: Any
    euler_lagrange: tuple[Any, ...]
    M: Any
    coriolis: Any
    damping: Any
    K: Any
    gravity: Any
    remainder: Any
    input_matrix: Any

    @cached_property
    def C(self) -> Any:
        """`coriolis` plus `damping`."""
        return self.coriolis + self.damping

    @cached_property
    def A(self) -> Any:
        """The state-dependent (2n, 2n) matrix, in blocks that hold M⁻¹ unevaluated."""
        n = len(self.q)
        top = [sympy.ImmutableMatrix(x) for x in (sympy.zeros(n), sympy.eye(n))]
        return sympy.BlockMatrix([top, [self._over_M(-self.K), self._over_M(-self.C)]])

    @cached_property
    def B(self) -> Any:
        """The state-dependent (2n, inputs) matrix, likewise."""
        return self._below_zeros(self.input_matrix)

    @cached_property
    def c(self) -> Any:
        """The rest of dx/dt, likewise."""
        return self._below_zeros(-self.remainder)

    def _over_M(self, matrix: Any) -> Any:
        return sympy.MatMul(sympy.Inverse(self.M), matrix)

    def _below_zeros(self, matrix: Any) -> Any:
        if not any(matrix):
            return sympy.ImmutableMatrix(sympy.zeros(2 * matrix.rows, matrix.cols))
        return sympy.BlockMatrix([[0 * matrix], [self._over_M(matrix)]])

    def export(self, language: str) -> str:
        """Return the equations as "latex", "c", "matlab" (or "octave"), "wolfram" or "numpy"."""
        from jaxpend.io.languages import export

        return export(self, language)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Export to a .tex document, or to a .c, .m, .wl or .py file."""
        from jaxpend.io.languages import save

        save(self, path)

    def summary(self) -> str:
        return self.export("text")

    def __repr__(self) -> str:
        return printable(self.summary())

    def _repr_latex_(self) -> str:
        from jaxpend.io.languages import for_a_notebook

        return for_a_notebook(self)
