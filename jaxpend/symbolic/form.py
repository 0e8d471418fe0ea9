"""The equations of motion as matrices of SymPy expressions."""

from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr, Symbol

from jaxpend.mechanics.state import state_layout

Matrix = sympy.ImmutableMatrix


@dataclass(frozen=True, repr=False)
class MatrixForm:
    """What the languages write out. `Equations` describes the fields."""

    name: str
    q: Matrix
    v: Matrix
    a: Matrix
    z: Matrix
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
    G: Matrix
    rates: Matrix
    Az: Matrix
    Bz: Matrix
    cz: Matrix

    @cached_property
    def C(self) -> Matrix:
        """`coriolis` plus `damping`."""
        return self.coriolis + self.damping

    @cached_property
    def A(self) -> sympy.MatrixExpr:
        """The state-dependent matrix of x, in blocks that hold M⁻¹ unevaluated."""
        n, k = len(self.q), len(self.z)
        places = state_layout(n, k).slices
        blocks = [
            [Matrix(x) for x in (sympy.zeros(n), sympy.eye(n), sympy.zeros(n, k))],
            [self._over_M(x) for x in (-self.K, -self.C, self.G)],
            [self.Az[:, place] for place in places],
        ]
        return sympy.BlockMatrix(blocks if k else [row[:2] for row in blocks[:2]])

    @cached_property
    def B(self) -> sympy.MatrixExpr:
        """The state-dependent matrix of u, likewise."""
        return self._column(self.input_matrix, self.Bz)

    @cached_property
    def c(self) -> sympy.MatrixExpr:
        """The rest of dx/dt, likewise."""
        return self._column(-self.remainder, self.cz)

    def _over_M(self, matrix: Matrix) -> sympy.MatrixExpr:
        return sympy.MatMul(sympy.Inverse(self.M), matrix)  # pyright: ignore[reportReturnType]

    def _column(self, force: Matrix, rates: Matrix) -> sympy.MatrixExpr:
        """Return the share of dx/dt that a force and some rates of z make up."""
        if not force.todok():
            return Matrix(sympy.zeros(2 * force.rows, force.cols).col_join(rates))
        return sympy.BlockMatrix(
            [[0 * force], [self._over_M(force)], *[[rates]] * bool(rates.rows)]
        )
