import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Matrix, Rational, cos, sin

import jaxpend as jp
from experiments.benchmark_equations import lagranges_method
from jaxpend.mechanics.formulas import Formula
from jaxpend.symbolic.conversion import exact
from tests.symbolic import cases


def is_zero(expression):
    return not any(sympy.expand(x.replace(sympy.sinc, lambda z: sin(z) / z)) for x in expression)


def evaluated(eq, expression, q, v, u, t):
    at = dict(zip([*eq.q, *eq.v, *eq.u, eq.t], [*q, *v, *u, t], strict=True))
    at |= {eq.params[name]: value for name, value in eq.values.items()}
    numbers = expression.xreplace({symbol: sympy.Float(x) for symbol, x in at.items()})
    return np.array(Matrix(numbers.doit()), float)


def assert_gives_the_acceleration(system, **options):
    eq, at = jp.equations(system, **options), cases.states(system)
    force = eq.input_matrix * eq.u - eq.C * eq.v - eq.K * (eq.q - eq.about) - eq.remainder
    for expected, *state in zip(cases.accelerations(system, *at), *at, strict=True):
        found = np.linalg.solve(evaluated(eq, eq.M, *state), evaluated(eq, force, *state))
        np.testing.assert_allclose(found[:, 0], expected, rtol=1e-10, atol=1e-10)
    return eq


def test_two_rods_have_the_textbook_equations():
    same = {"m1": "m", "m2": "m", "l1": "l", "l2": "l"} | {k + i: 0 for k in "bkd" for i in "12"}
    eq = jp.equations(jp.systems.double_pendulum(), replace=same)
    (a, b), (v, w), (g, m, l) = eq.q, eq.v, (eq.params[name] for name in "gml")
    L = (
        m * l**2 * (4 * v**2 + w**2 + 3 * v * w * cos(a - b)) / 6
        + m * g * l * (3 * cos(a) + cos(b)) / 2
    )
    first = Rational(4, 3) * l * eq.a[0] + l * (eq.a[1] * cos(a - b) + w**2 * sin(a - b)) / 2
    second = l * eq.a[1] / 3 + l * (eq.a[0] * cos(a - b) - v**2 * sin(a - b)) / 2
    known = m * l * Matrix([first + 3 * g * sin(a) / 2, second + g * sin(b) / 2])
    assert is_zero([eq.L - L]) and is_zero(Matrix([x.lhs for x in eq.euler_lagrange]) - known)
    assert is_zero(eq.M * eq.a + eq.C * eq.v + eq.K * eq.q - known)
    assert eq.M[0, 1] == m * l**2 * cos(a - b) / 2 and not eq.L.atoms(sympy.Float)


def test_two_links_on_a_cart_have_the_known_equations():
    replace = {"r1": "l1/2", "r2": "l2/2", "b1": 0, "b2": 0}
    eq = jp.equations(jp.systems.chain(2, "body", "up", cart=True), replace=replace)
    m0, b0, m1, l1, I1, k1, d1, m2, l2, I2, k2, d2, g = eq.params.values()
    (_, a, b), (s, v, w), (ds, dv, dw) = eq.q, eq.v, eq.a
    a1, a2, h = (m1 / 2 + m2) * l1, m2 * l2 / 2, m2 * l1 * l2 / 2
    J1, J2 = I1 + (m1 / 4 + m2) * l1**2, I2 + m2 * l2**2 / 4
    known = [
        (m0 + m1 + m2) * ds
        + a1 * (dv * cos(a) - v**2 * sin(a))
        + a2 * (dw * cos(b) - w**2 * sin(b))
        + b0 * s,
        a1 * ds * cos(a)
        + J1 * dv
        + h * dw * cos(a - b)
        + h * w**2 * sin(a - b)
        + d1 * v
        + k1 * a
        + k2 * (a - b)
        - a1 * g * sin(a),
        a2 * ds * cos(b)
        + J2 * dw
        + h * dv * cos(a - b)
        - h * v**2 * sin(a - b)
        + d2 * w
        - k2 * (a - b)
        - a2 * g * sin(b),
    ]
    assert is_zero(eq.M * eq.a + eq.C * eq.v + eq.K * eq.q - Matrix(known))
    assert eq.input_matrix == Matrix([1, 0, 0]) and eq.damping == sympy.diag(b0, d1, d2)
    assert is_zero(eq.K * eq.q - eq.gravity) and not any(eq.remainder)


@pytest.mark.parametrize(
    "system", [jp.systems.furuta(), cases.chain(3, relative=True)], ids=["furuta", "relative"]
)
def test_the_christoffel_part_is_skew_against_the_mass_matrix(system):
    eq = assert_gives_the_acceleration(system)
    N = sum((eq.M.diff(q) * v for q, v in zip(eq.q, eq.v, strict=True)), -2 * eq.coriolis)
    assert is_zero(N + N.T)


@pytest.mark.slow
@pytest.mark.parametrize("n", range(1, 7))
def test_chains_agree_with_the_acceleration(n):
    assert_gives_the_acceleration(cases.chain(n, zero=("up", "down")[n % 2]))


@pytest.mark.slow
@settings(max_examples=6)
@given(
    st.sets(st.integers(0, len(cases.TERMS) - 1), min_size=2, max_size=4),
    st.sampled_from([None, (0.5, -0.25)]),
)
def test_random_lagrangians_agree_with_the_acceleration(terms, about):
    assert_gives_the_acceleration(cases.user_system(sorted(terms)), about=about)


def test_three_links_agree_with_lagranges_method():
    system = cases.chain(3, zero="up")
    eq, (M, forces, coords, names) = jp.equations(system), lagranges_method(3)
    q, v, u, t = (x[-1] for x in cases.states(system))
    rates = {x.diff(names["t"]): value for x, value in zip(coords, v, strict=True)}
    at = dict(zip(coords, q, strict=True)) | {names[k]: x for k, x in system.params.items()}
    theirs = np.array(M.row_join(forces).xreplace(rates).subs(at | {names["u"]: u[0]}), float)
    ours = eq.M.row_join(eq.input_matrix[:, 0] * eq.u[0] - eq.C * eq.v - eq.K * eq.q)
    np.testing.assert_allclose(evaluated(eq, ours, q, v, u, t), theirs, rtol=1e-10)


def test_the_symbolic_state_dependent_form_equals_the_numeric_one():
    system = cases.chain(2)
    eq, (q, v, u, t) = jp.equations(system), (x[-1] for x in cases.states(system))
    for symbolic, numeric in zip((eq.A, eq.B, eq.c), jp.sdc(system, q, v), strict=True):
        found = evaluated(eq, symbolic, q, v, u, t)
        np.testing.assert_allclose(found, numeric.reshape(found.shape), atol=1e-10)


def test_a_remainder_is_open_and_vanishes_about_an_equilibrium():
    def lagrangian(q, v, t, p):
        return (
            (v[0] ** 2 + (q[0] * v[1]) ** 2) / 2
            + p["g"] * q[0] * jnp.cos(q[1])
            - p["k"] * (q[0] - 1) ** 2 / 2
        )

    system = jp.System(lagrangian, ("r", "theta"), {"g": 9.81, "k": 40.0})
    eq = jp.equations(system)
    assert eq.remainder == Matrix([-eq.params["g"] - eq.params["k"], 0]) and "+ r" in eq.summary()
    assert not any(jp.equations(system, about=["1 + g/k", 0]).remainder)


def test_floats_become_the_numbers_that_were_meant():
    floats = (1 / 3, 9.81, np.pi / 2, 1e-7, 0.5**0.5, 4 * np.pi**2)
    meant = (
        Rational(1, 3),
        Rational(981, 100),
        sympy.pi / 2,
        Rational(1, 10**7),
        sympy.sqrt(2) / 2,
        4 * sympy.pi**2,
    )
    assert tuple(map(exact, floats)) == meant


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_an_exact_number_is_its_float_to_rounding(x):
    assert float(exact(x)) == pytest.approx(x, rel=1e-15, abs=1e-320)


def test_the_output_grows_as_the_square_of_the_links():
    small, large = (jp.equations(jp.systems.chain(n, "body", cart=True)) for n in (5, 11))
    assert all(len(large.export(x)) < 4.3 * len(small.export(x)) for x in ("c", "text"))


@settings(max_examples=200)
@given(st.text("lm12.e+-*/^(), _'\"[]:=#\\\nsinlambda", max_size=14))
def test_junk_is_refused_or_is_a_formula(text):
    try:
        formula = Formula(text)
    except jp.Error:
        return
    names = {name: sympy.Symbol(name) for name in formula.names}
    assert isinstance(
        formula.evaluate(names, Rational, lambda name: getattr(sympy, name)), sympy.Expr
    )


def one(lagrangian, coords=("x",), **options):
    return jp.System(lambda q, v, t, p: v[0] ** 2 + lagrangian(q[0]), coords, **options)


SATURATED = one(jnp.cos, inputs=("u",), force=lambda q, v, t, p, u: jnp.tanh(u))
PENDULUM = jp.systems.pendulum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: jp.equations(one(jax.lax.lgamma)),
            "no symbolic form of the JAX primitive 'lgamma'",
        ),
        (lambda: jp.equations(SATURATED), "force on x is not linear in the input"),
        (lambda: jp.sdc(SATURATED, [0], [0]), "not linear in the input"),
        (lambda: jp.equations(one(jnp.cos, ("x", "y"))), "singular everywhere: moving y"),
        (lambda: jp.equations(PENDULUM, replace={"m": 0}), "singular"),
        (lambda: jp.equations(one(lambda x: 1 / x)), "not finite at q = .*about="),
        (lambda: jp.equations(PENDULUM, replace={"mass": 1}), "Unknown parameter"),
        (lambda: jp.equations(PENDULUM, replace={"m": "l", "l": "2*m"}), "circle"),
        (lambda: jp.equations(PENDULUM, replace={"m": "theta"}), "must be a constant"),
        (lambda: jp.equations(PENDULUM, replace={"m": "1/0"}), "not a finite"),
        (lambda: jp.equations(PENDULUM, replace={"m": "9^9^9"}), "powers"),
        (lambda: jp.equations(PENDULUM, replace={"m": "exit(1)"}), "Unknown function"),
        (lambda: jp.equations(PENDULUM, replace={"m": "l.real"}), "may hold only"),
        (lambda: jp.equations(PENDULUM).export("fortran"), "Unknown language"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(jp.Error, match=message):
        call()


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_equations_hold_at_any_scale(scale):
    def L(q, v, t, p):
        return (v[0] ** 2 + scale**2 * v[1] ** 2) / 2 - 0.37 * scale**2 * q[1] ** 2 / 2

    module = {}
    with jax.enable_x64(False):
        exec(jp.equations(jp.System(L, ("x", "theta"))).export("numpy"), module)
    assert module["acceleration"]([0, 1], [0, 0]) == pytest.approx([0, -0.37], rel=1e-14)


@pytest.mark.slow
def test_too_long_equations_are_refused():
    with pytest.raises(jp.Error, match="over 13,000 terms"):
        jp.equations(jp.systems.chain(40, relative=True))
