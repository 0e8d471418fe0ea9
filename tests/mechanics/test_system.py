import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sympy.physics.mechanics import LagrangesMethod, dynamicsymbols

import jaxpend as jp
from jaxpend.mechanics.cholesky import solve_definite


def spring(q, v, t, p):
    return p["m"] * v[0] ** 2 / 2 - p["k"] * q[0] ** 2 / 2


def test_a_damped_driven_mass_obeys_its_equation():
    system = jp.System(
        spring,
        ("x",),
        {"m": 2, "k": 3, "c": 0.5},
        dissipation=lambda q, v, t, p: p["c"] * v[0] ** 2 / 2,
        inputs=("F",),
        force=lambda q, v, t, p, u: u,
    )
    a = system.acceleration([0.7], [-1.1], [4.0])
    assert_allclose(2 * a + 0.5 * -1.1 + 3 * 0.7, 4.0)
    assert_allclose(system.inverse_dynamics([0.7], [-1.1], a), 4.0)
    assert_allclose(system.momentum([0.7], [-1.1]), -2.2)
    assert_allclose(system.energy([0.7], [-1.1]), 1.1**2 + 1.5 * 0.7**2)


def test_time_dependence_and_terms_linear_in_v_agree_with_sympy():
    def L(q, v, t, lib):
        kinetic = (2 + lib.sin(t * q[1])) * v[0] ** 2 + v[1] ** 2 + lib.cos(q[0]) * v[0] * v[1] / 2
        return kinetic + lib.exp(t) * q[0] * v[1] - q[1] ** 2 * v[0] - t * q[0] ** 2 + v[1] ** 4

    q, t = dynamicsymbols("a b"), dynamicsymbols._t
    v = [x.diff(t) for x in q]
    method = LagrangesMethod(L(q, v, t, sp), q)
    method.form_lagranges_equations()
    M, f = sp.lambdify([t, q, v], [method.mass_matrix, method.forcing])(
        0.4, [0.3, -0.8], [1.2, 0.5]
    )
    system = jp.System(lambda q, v, t, p: L(q, v, t, jnp), ("a", "b"))
    assert_allclose(system.mass_matrix([0.3, -0.8], [1.2, 0.5], t=0.4), M, rtol=1e-13)
    assert_allclose(
        system.acceleration([0.3, -0.8], [1.2, 0.5], t=0.4), np.linalg.solve(M, f).ravel()
    )


def test_coriolis_gives_the_velocity_terms_and_is_skew_against_the_mass_matrix():
    system = jp.systems.chain(3, g=0)
    q, v = jnp.array([0.3, -1.0, 2.0]), jnp.array([1.0, -2.0, 0.5])
    C, M_dot = system.coriolis(q, v), jax.jvp(system.mass_matrix, (q,), (v,))[1]
    assert_allclose(C @ v, system.inverse_dynamics(q, v, np.zeros(3)), atol=1e-13)
    assert_allclose(M_dot - 2 * C, -(M_dot - 2 * C).T, atol=1e-13)


@given(st.integers(1, 4), st.integers(0, 1000))
def test_the_unrolled_solve_equals_lapack(n, seed):
    rng = np.random.default_rng(seed)
    A, f = rng.normal(size=(n, n)), rng.normal(size=n)
    M = A @ A.T + np.eye(n)
    assert_allclose(jax.jit(solve_definite)(M, f), np.linalg.solve(M, f), atol=1e-13)


def test_the_leaves_are_the_parameters_and_with_params_takes_tracers():
    system = jp.System(spring, "x", {"m": 2, "k": 3})
    assert sorted(jax.tree.leaves(system)) == [2.0, 3.0]
    slope = jax.grad(lambda k: system.with_params(k=k).acceleration([1.0], [0.0])[0])(3.0)
    assert slope == pytest.approx(-0.5)
    assert jax.grad(lambda s: s.energy([2.0], [0.0]))(system).params["k"] == 2.0
    assert system.params == {"m": 2.0, "k": 3.0}


def test_a_network_can_be_a_parameter():
    net = eqx.nn.MLP(1, "scalar", 4, 1, jnp.tanh, key=jax.random.key(0))
    system = jp.System(lambda q, v, t, p: v[0] ** 2 / 2 - p["net"](q), "x", {"net": net})
    assert_allclose(system.acceleration([0.3], [0.0]), -jax.grad(net)(jnp.array([0.3])))


def test_hanging_and_upright_default_by_the_angles():
    system = jp.System(lambda q, v, t, p: v @ v, ("x", "theta"), angles=("theta",))
    assert system.hanging.tolist() == [0, 0] and system.upright.tolist() == [0, math.pi]


@pytest.mark.parametrize(
    ("lagrangian", "options", "message"),
    [
        (lambda q, v, t, p: v**2, {}, r"must return a scalar, but returns shape \(1,\)"),
        (lambda q, v, t, p: None, {}, "returns nothing"),
        (lambda q, v: v[0], {}, r"lagrangian\(q, v, t, p\) fails with TypeError"),
        (lambda q, v, t, p: np.cos(q[0]), {}, "Use jax.numpy"),
        (lambda q, v, t, p: math.cos(q[0]), {}, "Use jax.numpy"),
        (lambda q, v, t, p: v[0] if q[0] > 0 else 0.0, {}, "jnp.where"),
        (lambda q, v, t, p: v[1] ** 2, {}, "index 1 of a vector of length 1"),
        (lambda q, v, t, p: p["mas"], {"params": {"mass": 1}}, "Did you mean 'mass'"),
        (spring, {"params": {"m": math.nan, "k": 1}}, "Parameter m is NaN"),
        (spring, {"params": {"m": "one", "k": 1}}, "must be real numbers"),
        (spring, {"params": {"x": 1}}, "'x' stands twice"),
        (spring, {"angles": ("X",)}, "Did you mean 'x'"),
        (spring, {"inputs": ("F",)}, "inputs but no force"),
        (lambda q, v, t, p: v[0], {"force": lambda q, v, t, p, u: jnp.ones(2)}, r"shape \(1,\)"),
        (lambda q, v, t, p: v[0], {"hanging": [0, 1]}, r"hanging must have shape \(1,\)"),
    ],
)
def test_a_bad_system_is_refused_with_the_cause(lagrangian, options, message):
    with pytest.raises(jp.Error, match=message):
        jp.System(lagrangian, ("x",), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.with_params(kk=1), "Unknown parameter 'kk'. Did you mean 'k'"),
        (lambda s: s.with_params(k=np.ones((2, 2))), "at most one leading axis"),
        (lambda s: s.with_params(k=[1, 2], m=[1, 2, 3]), "batch sizes differ"),
        (lambda s: s.with_params(k=[1, 2]).energy([0], [0]), "holds a batch"),
        (lambda s: s.energy([0, 1], [0]), r"q must have shape \(1,\)"),
        (lambda s: s.with_params(m=0).acceleration([1], [0]), "singular"),
        (lambda s: s.with_params(m=-1).acceleration([1], [0]), "not positive definite"),
    ],
)
def test_a_bad_call_is_refused_with_the_cause(call, message):
    with pytest.raises(jp.Error, match=message):
        call(jp.System(spring, "x", {"m": 2, "k": 3}))
