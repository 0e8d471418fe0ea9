"""The result of `equations`."""

import os
from typing import Any

import sympy

from jaxpend._errors import InputError, check_choice
from jaxpend._text import printable
from jaxpend.symbolic import languages
from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages import latex

_TYPESET = ("q", "v", "a", "z", "u", "L", "euler_lagrange", "M", "C", "K", "G", "A", "B", "c")
_TYPESET += (
    "coriolis",
    "damping",
    "gravity",
    "remainder",
    "input_matrix",
    "rates",
    "Az",
    "Bz",
    "cz",
)


class Equations(MatrixForm):
    """The equations of motion in SymPy, as `jp.equations` returns them.

    Their form is M a + C v + K (q − about) + remainder = input_matrix u + G z.
    With x = (q, v, z) and x₀ = (about, 0, 0), that is dx/dt = A (x − x₀) + B u + c.

    Attributes:
        name: The system's.
        q: The symbols of the coordinates, as a column.
        v: Those of their rates.
        a: Those of their accelerations.
        z: Those of the first-order states, if there are any.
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
        G: Times z, the change in the generalized force from z = 0, (n, states).
        rates: dz/dt, as a column. It equals Az (x − x₀) + Bz u + cz.
        Az: The rows of A for z.
        Bz: Those of B.
        cz: Those of c.

    Examples:
        >>> eq = jp.equations(jp.systems.mass_spring_damper())
        >>> eq.M, eq.C, eq.K
        (Matrix([[m]]), Matrix([[c]]), Matrix([[k]]))
    """

    def export(self, language: str) -> str:
        """Write the equations in another language.

        Args:
            language: "text", "latex", "c", "matlab" (or "octave"), "wolfram" or "numpy".

        Returns:
            The source text.

        Raises:
            Error: If the language is unknown.

        Examples:
            >>> module = {}
            >>> exec(jp.equations(jp.systems.mass_spring_damper(k=4)).export("numpy"), module)
            >>> module["acceleration"]([0.5], [0.0])
            array([-2.])
        """
        return languages.export(self, language)

    def typeset(self, *fields: str, **expressions: Any) -> str:
        """Write some of the fields, or expressions of your own in these symbols, as LaTeX.

        Args:
            *fields: Names of fields, such as "L", "euler_lagrange" or "M".
            **expressions: SymPy expressions or matrices, each under the name to give it.

        Returns:
            An `aligned` environment, with dots on the rates. A notebook shows it as a formula.

        Raises:
            Error: If a field is unknown, or a value is not SymPy's.

        Examples:
            >>> print(jp.equations(jp.systems.mass_spring_damper(), replace={"c": 0}).typeset("L"))
            \\begin{aligned}
            L &= - \\frac{k x^{2}}{2} + \\frac{m \\dot{x}^{2}}{2}
            \\end{aligned}
        """
        named: list[tuple[str, Any]] = []
        for field in fields:
            check_choice("field", field, _TYPESET)
            found = getattr(self, field)
            named += [(field, x) for x in (found if isinstance(found, tuple) else [found])]
        named += expressions.items()
        for name, x in named:
            if not isinstance(x, sympy.Basic | sympy.MatrixBase):
                raise InputError(f"{name} must be a SymPy expression or matrix, not {x!r}.")
        return latex.typeset(self, named)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the equations to a file.

        Args:
            path: Its suffix picks the language: .txt, .tex (a whole document), .c, .m, .wl or .py.

        Raises:
            Error: If the suffix is unknown, or the file cannot be written.

        Examples:
            >>> jp.equations(jp.systems.mass_spring_damper()).save("spring.c")
        """
        languages.save(self, path)

    def summary(self) -> str:
        """Return the matrices as text, entry by entry."""
        return self.export("text")

    def __repr__(self) -> str:
        return printable(self.summary())

    def _repr_latex_(self) -> str:
        return languages.for_a_notebook(self)
