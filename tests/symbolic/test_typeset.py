import pytest
import sympy

import jaxpend as jp


@pytest.fixture(scope="module")
def eq():
    return jp.equations(jp.systems.mass_spring_damper())


def test_rates_and_accelerations_get_their_dots(eq):
    lines = eq.typeset("euler_lagrange", "M", p_x=eq.L.diff(eq.v[0])).splitlines()
    assert lines[1:-1] == [
        r"\mathrm{force} &= c \dot{x} + k x + m \ddot{x} \\",
        r"M &= \left[\begin{array}{c} m \end{array}\right] \\",
        r"p_{x} &= m \dot{x}",
    ]
    assert eq.typeset("A")._repr_latex_().startswith(r"$$\begin{aligned}")


def test_a_name_stays_text(eq):
    written = eq.typeset(**{r"\input{x}": sympy.Symbol("$a")})
    assert r"\input" not in written and "$" not in written


def test_what_cannot_be_typeset_is_refused(eq):
    with pytest.raises(jp.Error, match="Unknown field 'mass'"):
        eq.typeset("mass")
    with pytest.raises(jp.Error, match="x must be a SymPy expression"):
        eq.typeset(x="m * 2")
