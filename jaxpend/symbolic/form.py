"""The equations of motion as matrices of SymPy expressions."""

from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr, Symbol

Matrix = sympy.ImmutableMatrix


@dataclass(frozen=True, repr=False)
class MatrixForm:
    """What the languages write out. `Equations` describes the fields."""

    name: str
    q: Matrix
    v: Matrix
    a: Matrix
    u: Matrix
    t: Symbol
    params: dict[str, Symbol]
    values: dict[str, float]
    about: Matrix
    L: Expr
    euler_lagrange: tuple[sympy.Basic, ...]
    M: Matrix
    coriolis: Matrix
    damping: Matrix
    K: Matrix
    gravity: Matrix
    remainder: Matrix
    input_matrix: Matrix

    @cached_property
    def C(self) -> Matrix:
        """`coriolis` plus `damping`."""
        return self.coriolis + self.damping

    @cached_property
    def A(self) -> sympy.MatrixExpr:
        """The state-dependent (2n, 2n) matrix, in blocks that hold M⁻¹ unevaluated."""
        n = len(self.q)
        top = [Matrix(x) for x in (sympy.zeros(n), sympy.eye(n))]
        return sympy.BlockMatrix([top, [self._over_M(-self.K), self._over_M(-self.C)]])

    @cached_property
    def B(self) -> sympy.MatrixExpr:
        """The state-dependent (2n, inputs) matrix, likewise."""
        return self._below_zeros(self.input_matrix)

    @cached_property
    def c(self) -> sympy.MatrixExpr:
        """The rest of dx/dt, likewise."""
        return self._below_zeros(-self.remainder)

    def _over_M(self, matrix: Matrix) -> sympy.MatrixExpr:
        return sympy.MatMul(sympy.Inverse(self.M), matrix)  # pyright: ignore[reportReturnType]

    def _below_zeros(self, matrix: Matrix) -> sympy.MatrixExpr:
        if not matrix.todok():
            return Matrix(sympy.zeros(2 * matrix.rows, matrix.cols))
        return sympy.BlockMatrix([[0 * matrix], [self._over_M(matrix)]])
