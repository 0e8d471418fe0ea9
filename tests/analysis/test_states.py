"""First-order states at rest, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxpend as jp


def _pendulum(q, v, t, p):
    return v[0] ** 2 / 2 + 4 * jnp.cos(q[0])


# A motor of 2 N m/A, 3 Ω and 0.1 H, and an integrator that steers it to 0.5 rad. z is in `unit`s.
SERVO = jp.System(
    _pendulum,
    "theta",
    {"unit": 1.0, "ki": 1.0},
    angles="theta",
    inputs="volts",
    states=("current", "integral"),
    force=lambda q, v, t, p, u, z: 2 * p["unit"] * z[:1],
    rates=lambda q, v, t, p, u, z: (
        jnp.r_[(u + p["unit"] * (p["ki"] * z[1] - 3 * z[0]) - 2 * v) / 0.1, 0.5 - q] / p["unit"]
    ),
)
STEADY = np.array([2, 6]) * np.sin(0.5)
A = np.array([[0, 1, 0, 0], [-4 * np.cos(0.5), 0, 2, 0], [0, -20, -30, 10], [-1, 0, 0, 0]])


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_a_servo_rests_at_its_set_point_in_any_unit(unit):
    servo, poles = SERVO.with_params(unit=unit), np.sort_complex(np.linalg.eigvals(A))
    (rest,) = jp.equilibria(servo)
    assert rest.stable and rest.isolated
    assert_allclose(np.r_[rest.q, rest.z * unit], np.r_[0.5, STEADY], rtol=1e-9)
    assert_allclose(np.sort_complex(rest.eigenvalues), poles, rtol=1e-9)
    units, linear = np.array([1, 1, unit, unit]), jp.linearize(servo, 0.5)
    assert_allclose(linear.A * units[:, None] / units, A, atol=1e-12)
    assert_allclose(linear.B[:, 0] * units, [0, 0, 10, 0])
    modes, swing = jp.normal_modes(servo, 0.5), poles[poles.imag.argmax()]
    assert_allclose(modes.z * unit, STEADY, rtol=1e-9)
    assert_allclose(modes.omega_squared, 4 * np.cos(0.5))
    assert_allclose(modes.damped_frequencies, swing.imag / (2 * np.pi))
    assert_allclose(modes.damping_ratios, -swing.real / abs(swing))
    with pytest.raises(jp.Error, match="integral changes by"):
        jp.linearize(servo, 0.4)
    with pytest.raises(jp.Error, match="theta accelerates"):
        jp.linearize(servo, 0.5, z=[0, 0])


@pytest.mark.parametrize("size", [1.0, 1e-12])
def test_a_lagging_force_displaces_a_spring_of_any_size(size):
    spring = jp.System(
        lambda q, v, t, p: (v[0] ** 2 - 4 * q[0] ** 2) / 2,
        "x",
        inputs="f",
        force=lambda q, v, t, p, u: u,
    ).with_actuator(lag=0.01)
    (rest,) = jp.equilibria(spring, size)
    assert_allclose(np.r_[rest.q, rest.z], [size / 4, size])
    with pytest.raises(jp.Error, match="no equilibrium"):
        jp.linearize(spring, 1.01 * rest.q, size)


def test_linear_forms_with_states_are_exact_and_can_be_traced():
    magnet = jp.System(
        _pendulum,
        "theta",
        inputs="volts",
        states="current",
        force=lambda q, v, t, p, u, z: z**2,
        rates=lambda q, v, t, p, u, z: u * jnp.cos(q) - z - v * z,
    )
    x, about, u = np.array([1.0, 2.0, 3.0]), np.array([0.3, 0.1, -1.0]), 0.7
    A, B, c = jp.sdc(magnet, x[0], x[1], about, z=x[2])
    assert_allclose(A @ (x - about) + B[:, 0] * u + c, [2, 9 - 4 * np.sin(1), u * np.cos(1) - 9])
    u = (4 * np.sin(0.5)) ** 0.5 / np.cos(0.5)
    with jax.enable_x64(True):
        traced = jax.jit(lambda u: jp.linearize(magnet, 0.5, u).A)(u)
    assert_allclose(traced, jp.linearize(magnet, 0.5, u).A, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1.0, 1e-12])
def test_modes_refuse_a_position_off_a_constraint_of_any_size(size):
    bead = jp.System(
        lambda q, v, t, p: v @ v / 2 - p["l"] * q[1],
        ("x", "y"),
        {"l": size},
        constraint=lambda q, t, p: q @ q - p["l"] ** 2,
        hanging=[0, -size],
    )
    assert_allclose(jp.normal_modes(bead, [0, -size]).omega_squared, [1])
    with pytest.raises(jp.Error, match="constraints are violated"):
        jp.normal_modes(bead, [0, -1.01 * size])
