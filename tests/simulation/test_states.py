"""First-order states, against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxpend as jp

T = np.linspace(0, 3, 31)


def motor(amperes=1.0, **params):
    """A DC motor on a pendulum, with its current counted in this unit."""
    return jp.System(
        lambda q, v, t, p: 0.02 * v[0] ** 2 / 2 + 0.5 * jnp.cos(q[0]),
        "theta",
        {"K": 0.3, "R": 2.0, "L": 0.1} | params,
        inputs="volts",
        states="current",
        force=lambda q, v, t, p, u, z: p["K"] * amperes * z,
        rates=lambda q, v, t, p, u, z: (u - p["R"] * amperes * z - p["K"] * v) / p["L"] / amperes,
    )


def by_scipy(volts=lambda t, current: np.sin(3 * t), inductance=0.1):
    def rate(t, x):
        theta, omega, current = x
        torque = 0.3 * current - 0.5 * np.sin(theta)
        return omega, torque / 0.02, (volts(t, current) - 2 * current - 0.3 * omega) / inductance

    return solve_ivp(rate, T[[0, -1]], [1, 0, 0.2], "DOP853", T, rtol=1e-12, atol=1e-14).y.T


def simulate(system, u=lambda t, q, v: jnp.sin(3 * t), z0=0.2, **options):
    return jp.simulate(system, 1.0, t=T, u=u, z0=z0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"engine": "diffrax"}, {"method": "stiff"}], ids=str)
def test_a_motor_on_a_pendulum_moves_as_scipy_finds(options):
    run = simulate(motor(), **options)
    assert run.ok and abs(run.energy_error) < 1e-8
    assert_allclose(np.c_[run.q, run.v, run.z], by_scipy(), atol=1e-8)


@pytest.mark.parametrize("amperes", [1e-12, 1e12])
def test_the_unit_of_a_state_does_not_matter(amperes):
    run = simulate(motor(amperes), z0=0.2 / amperes)
    assert_allclose(np.c_[run.q, run.v, run.z * amperes], by_scipy(), atol=1e-8)


def test_a_law_that_names_z_gets_the_states():
    run = simulate(motor(), u=lambda t, q, v, z: 1 - 4 * z)
    assert_allclose(run.z[:, 0], by_scipy(lambda t, current: 1 - 4 * current)[:, 2], atol=1e-8)
    assert_allclose(run.u, 1 - 4 * run.z)


@pytest.mark.slow
def test_the_derivative_by_the_inductance_matches_finite_differences(engine):
    slope = jax.jacfwd(lambda L: simulate(motor().with_params(L=L), engine=engine).z_end[0])(0.1)
    above, below = (by_scipy(inductance=0.1 + h)[-1, 2] for h in (1e-5, -1e-5))
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-5)


def test_a_lagging_force_follows_its_closed_form_from_each_start():
    mass = jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2, "x", inputs="F", force=lambda q, v, t, p, u: u
    )
    run = jp.simulate(mass.with_actuator(lag=0.5), 0, t=T, u=1.0, z0=[[0], [1]])
    rise = 1 - np.exp(-2 * T)
    assert_allclose(run.z[..., 0], [rise, 1 + 0 * T], atol=1e-9)
    assert_allclose(run.v[..., 0], [T - rise / 2, T], atol=1e-9)


def test_a_run_keeps_its_states_in_a_file(tmp_path):
    (run := simulate(motor())).save(tmp_path / "run.nc")
    assert (jp.load(tmp_path / "run.nc").z == run.z).all()


def test_chaos_in_the_states_alone_is_not_believed():
    def lorenz(q, v, t, p, u, z):
        return jnp.stack(
            [10 * (z[1] - z[0]), z[0] * (28 - z[2]) - z[1], z[0] * z[1] - 8 * z[2] / 3]
        )

    system = jp.System(
        lambda q, v, t, p: (v[0] ** 2 - q[0] ** 2) / 2, "q", states=("x", "y", "w"), rates=lorenz
    )
    trust = jp.simulate(system, 1, t=np.arange(80), z0=[1, 1, 1]).check()
    assert not trust.ok and 10 < trust.believed_until < 50


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: simulate(jp.systems.pendulum()), "no first-order states"),
        (lambda: simulate(motor(), z0=[1, 2]), r"1 state \(current\)"),
        (lambda: simulate(motor(), method="symplectic", dt=0.1), "states"),
        (lambda: jp.System(lambda q, v, t, p: v @ v, "x", states="i"), "rates"),
        (lambda: jp.System(lambda q, v, t, p: v @ v, "x", states="x", rates=lambda *a: a[5]), "x"),
        (lambda: jp.systems.pendulum().with_actuator(lag=0), "lag"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(jp.Error, match=words):
        call()
