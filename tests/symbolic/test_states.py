"""First-order states in the equations, and in each language that can be run here."""

import ctypes
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from sympy import Matrix, sin, sinc

import jaxpend as jp
from tests.symbolic import cases
from tests.symbolic.test_exports import assert_close, needs

q, v, z, u, t = (
    np.array([0.3, -0.8]),
    np.array([0.5, 1.1]),
    np.array([0.7, -0.2, 0.4]),
    np.r_[1.3],
    0.6,
)


def rates(q, v, t, p, u, z):
    return jnp.array([u[0] * z[1] - jnp.sin(z[0]), q[1] * v[0] + jnp.cos(t), 1 - z[2] ** 3 + q[0]])


@pytest.fixture(scope="module")
def case():
    """The equations of a system that is nonlinear in z, and its dx/dt."""
    system = jp.System(
        lambda q, v, t, p: v @ v + v[0] * v[1] * jnp.cos(q[1]) + p["k"] * jnp.cos(q[0]),
        ("a", "b"),
        {"k": 2.0},
        inputs="f",
        states=("int", "*/ heat", "w"),
        force=lambda q, v, t, p, u, z: jnp.array([z[0] * z[1] * q[1] + u[0], jnp.exp(z[2]) * v[0]]),
        rates=rates,
    )
    a = system.acceleration(q, v, u, t=t, z=z)
    return jp.equations(system), np.r_[v, a, rates(q, v, t, {}, u, z)]


def test_a_dc_motor_has_the_equations_derived_by_hand():
    eq = jp.equations(cases.dc_motor())
    (theta,), (omega,), (alpha,), (i,), (volts,) = eq.q, eq.v, eq.a, eq.z, eq.u
    J, w, K, R, L = eq.params.values()
    (equation,) = eq.euler_lagrange
    assert sympy.expand(equation.lhs - equation.rhs) == J * alpha + w * sin(theta) - K * i
    assert sympy.expand(eq.rates[0] - (volts - R * i - K * omega) / L) == 0
    A = Matrix([[0, 1, 0], [-w * sinc(theta) / J, 0, K / J], [0, -K / L, -R / L]])
    assert eq.A.doit().as_explicit() == A
    assert eq.B.doit().as_explicit() == Matrix([0, 0, 1 / L])
    assert eq.c.doit().as_explicit() == sympy.zeros(3, 1)
    assert "K q = G z" in str(eq) and "G[1,1] = K" in str(eq) and "d(current)/dt = " in str(eq)
    assert r"\dot{\mathrm{current}} &=" in eq.export("latex")


def test_the_state_space_form_gives_the_rate_of_the_whole_state(case):
    eq, expected = case
    at = dict(zip([*eq.q, *eq.v, *eq.z, eq.t, eq.params["k"]], [*q, *v, *z, t, 2.0], strict=True))
    A, B, c = (np.array(x.subs(at).doit().as_explicit(), float) for x in (eq.A, eq.B, eq.c))
    assert_close(A @ np.r_[q, v, z] + B @ u + c[:, 0], expected)


def test_numpy(case):
    (eq, expected), module = case, {}
    exec(eq.export("numpy"), module)
    A, B, c = module["sdc"](q, v, z, t)
    assert_close(A @ np.r_[q, v, z] + B @ u + c, expected)
    found = [module[name](q, v, z, u, t) for name in ("acceleration", "rates")]
    assert_close(np.hstack([v, *found]), expected)


@needs("cc")
def test_c(case, tmp_path):
    eq, expected = case
    eq.save(tmp_path / "a.c")
    flags = "-std=c99 -pedantic -Wall -Wextra -Werror -shared -fPIC a.c -o a.so -lm"
    subprocess.run(["cc", *flags.split()], cwd=tmp_path, check=True)
    library, state = ctypes.CDLL(str(tmp_path / "a.so")), (q.ctypes, v.ctypes, z.ctypes)
    rest = ctypes.c_double(t), ctypes.byref(ctypes.c_double.in_dll(library, "jp_params"))
    a, dz, A, B, c, q0 = (np.full(shape, np.nan) for shape in (2, 3, (7, 7), (7, 1), 7, 2))
    library.jp_acceleration(*state, u.ctypes, *rest, a.ctypes, dz.ctypes)
    library.jp_sdc(*state, *rest, A.ctypes, B.ctypes, c.ctypes, q0.ctypes)
    assert_close([np.r_[v, a, dz], A @ np.r_[q, v, z] + B @ u + c], [expected] * 2)


@needs("octave-cli")
def test_matlab(case, tmp_path):
    eq, expected = case
    eq.save(tmp_path / "rig.m")
    call = (
        f"q = {q.tolist()}'; v = {v.tolist()}'; z = {z.tolist()}'; u = {u[0]};"
        f"[a, dz, ~, ~, ~, ~, ~, A, B, c] = rig(q, v, z, u, {t});"
        "printf('%.17g ', v, a, dz, A*[q; v; z] + B*u + c);"
    )
    out = subprocess.check_output(["octave-cli", "-qf", "--eval", call], cwd=tmp_path)
    assert_close(np.array(out.split(), float), np.r_[expected, expected])


def test_a_rate_that_is_not_linear_in_the_input_is_refused():
    system = jp.System(
        lambda q, v, t, p: v[0] ** 2, "x", inputs="f", states="heat", rates=lambda *x: x[4] ** 2
    )
    with pytest.raises(jp.Error, match="rate of heat is not linear in the input"):
        jp.equations(system)
