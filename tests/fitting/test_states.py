"""Fits of first-order states, to data that SciPy makes from equations written by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime

import jaxpend as jp

T = np.arange(0, 8, 0.02)
TRUTH = {"b": 0.02, "R": 2.0, "L": 0.1}
INERTIA, WEIGHT, K = 0.25, 4.905, 0.5


def volts(t):
    return 3 * np.sin(3 * t) + 4 * np.sin(11 * t + 1)


def motion(b, R, L, start=(0.5, 0.0, 0.3), emf=K):
    """Return the angle, its rate and the current of a pendulum on a DC motor."""

    def rate(t, x):
        theta, omega, current = x
        torque = K * current - b * omega - WEIGHT * np.sin(theta)
        return [omega, torque / INERTIA, (volts(t) - R * current - emf * omega) / L]

    return solve_ivp(rate, (T[0], T[-1]), start, "DOP853", T, rtol=1e-9, atol=1e-9).y


MOTOR = jp.System(
    lambda q, v, t, p: INERTIA * v[0] ** 2 / 2 + WEIGHT * jnp.cos(q[0]),
    "theta",
    {"b": 0.0, "R": 8.0, "L": 0.5, "ampere": 1.0},
    angles="theta",
    inputs="volts",
    states="current",
    dissipation=lambda q, v, t, p: p["b"] * v[0] ** 2 / 2,
    force=lambda q, v, t, p, u, z: K * z / p["ampere"],
    rates=lambda q, v, t, p, u, z: ((u - K * v) * p["ampere"] - p["R"] * z) / p["L"],
)
FINE = np.linspace(T[0], T[-1], 5 * len(T))
U = jp.interpolate(FINE, volts(FINE))
NOISE = np.random.default_rng(0).normal(size=(2, len(T))) * [[0.002], [0.02]]
EXACT = motion(**TRUTH)
THETA, CURRENT = EXACT[::2] + NOISE


def assert_finds(result, **truth):
    assert result.ok, result
    for name, value in truth.items():
        assert abs(result.params[name] - value) < 3 * result.stderr[name] < 0.3 * value, result


@pytest.fixture(scope="module")
def hidden():
    return jp.fit(MOTOR, jp.Data(T, THETA, u=U), list(TRUTH))


def test_a_hidden_current_gives_the_values_and_errors_of_single_shooting_in_scipy(hidden):
    truth = np.array([*TRUTH.values(), *EXACT[:, 0]])
    inverse = np.linalg.pinv(approx_fprime(truth, lambda x: motion(*x[:3], x[3:])[0], 1e-6))[:3]
    values, errors = (
        truth[:3] + inverse @ NOISE[0],
        NOISE[0].std() * np.linalg.norm(inverse, axis=1),
    )
    assert_finds(hidden, **TRUTH)
    assert np.all(np.abs([hidden.params[name] for name in TRUTH] - values) < 0.3 * errors)
    assert list(hidden.stderr.values()) / hidden.widening == pytest.approx(errors, rel=0.05)
    np.testing.assert_allclose(hidden.z[20:, 0], EXACT[2, 20:], atol=0.03)


@pytest.mark.parametrize("ampere", [1e3, 1e-6])
def test_a_hidden_state_may_have_any_unit(hidden, ampere):
    result = jp.fit(MOTOR.with_params(ampere=ampere), jp.Data(T, THETA, u=U), list(TRUTH))
    assert result.ok and result.stderr == pytest.approx(hidden.stderr, rel=0.01)
    np.testing.assert_allclose(result.z / ampere, hidden.z, atol=1e-3)


def test_a_measured_current_is_read_by_its_name_and_narrows_the_errors(hidden, tmp_path):
    header = "t (s),theta (rad),volts (V),current (mA)"
    table = np.c_[T, THETA, volts(T), 1e3 * CURRENT]
    np.savetxt(tmp_path / "motor.csv", table, delimiter=",", header=header, comments="")
    read = jp.read(tmp_path / "motor.csv", MOTOR, quiet=True)
    np.testing.assert_allclose(read.u[:, 0], volts(T))
    result = jp.fit(MOTOR, jp.Data(read.t, read.q, u=U, z=read.z), list(TRUTH))
    assert_finds(result, **TRUTH)
    assert result.stderr["L"] < hidden.stderr["L"] / 2
    assert result.rms_residual["current"] == pytest.approx(0.02, rel=0.1)


def test_observe_may_read_the_states():
    data = jp.Data(T, u=U, y=np.c_[np.sin(THETA), K * CURRENT])
    result = jp.fit(MOTOR, data, list(TRUTH), observe=lambda q, v, p, z: jnp.r_[jnp.sin(q), K * z])
    assert_finds(result, **TRUTH)


def test_compare_finds_an_actuators_lag():
    theta = motion(0.02, R=K, L=0.05 * K, emf=0.0)[0] + NOISE[0]
    plain = jp.systems.pendulum(l=0.5)
    models = {"plain": plain, "lagging": plain.with_actuator(lag=0.01)}
    ranked = jp.compare(models, jp.Data(T, theta, u=U), ["b", "lag"])
    assert ranked.best == "lagging" and ranked.errors["plain"] > 5 * ranked.errors["lagging"]
    assert_finds(ranked.fits["lagging"], b=0.02, lag=0.05)


def test_the_error_of_a_lag_allows_for_either_hold_until_one_is_named():
    system = jp.systems.pendulum(l=0.5, b=0.02).with_actuator(lag=0.002)
    u = np.repeat(np.random.default_rng(1).uniform(-1, 1, 20), 20) * (T > 1.6)
    theta = jp.simulate(system, [0.5], t=T, u=jp.hold(T, u)).q[:, 0] + NOISE[0]
    either, held = (
        jp.fit(system.with_params(lag=0.05), jp.Data(T, theta, u=x), ["b", "lag"])
        for x in (u, jp.hold(T, u))
    )
    assert either.stderr["lag"] == pytest.approx(0.01, rel=0.1) and "jp.hold" in either.summary()
    assert held.ok and abs(held.params["lag"] - 0.002) < 3 * held.stderr["lag"] < 0.001
    assert np.abs(held.z).max() < 1
