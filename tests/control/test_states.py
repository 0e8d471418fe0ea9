"""Control of systems with first-order states, against python-control and SciPy."""

import control
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxpend as jp
from experiments.swing_up_problems import problems

LAG = 0.05
CART_POLE = problems()["cart-pole"].system  # of 1 kg, and 0.3 kg at 0.5 m
LAGGING = CART_POLE.with_actuator(lag=LAG)
# A pendulum on a motor of 0.5 N m/A and 2 Ω. Its current is in `unit`s.
MOTOR = jp.System(
    lambda q, v, t, p: v[0] ** 2 / 2 + 9 * jnp.cos(q[0]),
    "theta",
    {"unit": 1.0, "henry": 0.02},
    angles="theta",
    inputs="volts",
    states="current",
    force=lambda q, v, t, p, u, z: 0.5 * p["unit"] * z,
    rates=lambda q, v, t, p, u, z: (u - 2 * p["unit"] * z - 0.5 * v) / (p["henry"] * p["unit"]),
    upright=[np.pi],
)


def replayed(rate, plan):
    def driven(t, x):
        return rate(x, np.interp(t, plan.t, plan.u[:, 0]))

    x = np.c_[plan.q, plan.v, plan.z]
    return solve_ivp(driven, plan.t[[0, -1]], x[0], "LSODA", plan.t, rtol=1e-11, atol=1e-11).y.T - x


def test_the_regulator_of_a_cart_pole_with_a_lagging_force_is_python_controls():
    A, B, Q = np.eye(5, k=2), np.eye(5)[:, 4:] / LAG, np.diag([1, 10, 1, 1, 0.1])
    A[2:] = [[0, 0.3 * 9.81, 0, 0, 1], [0, 1.3 * 9.81 / 0.5, 0, 0, 1 / 0.5], [0, 0, 0, 0, -1 / LAG]]
    K, P, _ = control.lqr(A, B, Q, 1)
    weights = {LAGGING.coords[1]: 10, "force_applied": 0.1}
    for law in (jp.lqr(LAGGING, Q=weights), jp.sdre(LAGGING, Q=weights)):
        assert_allclose(law.K, K, rtol=1e-9)
        assert_allclose(law.P, P, rtol=1e-9)
        assert_allclose(law(0, [0, np.pi], [0, 0], [1e-6]), -1e-6 * K[:, 4], rtol=1e-5)
    assert law.margin([0, np.pi], z=[0]) == pytest.approx(1)
    with pytest.raises(jp.Error, match="2 coordinates and 1 first-order"):
        law(0, [0, np.pi], [0, 0])


@pytest.mark.slow
def test_a_cart_pole_with_a_lagging_force_swings_up_and_is_tracked():
    def rate(x, u):
        sin, cos = np.sin(x[1]), np.cos(x[1])
        a = (x[4] + 0.3 * sin * (0.5 * x[3] ** 2 + 9.81 * cos)) / (1 + 0.3 * sin**2)
        return [x[2], x[3], a, -(a * cos + 9.81 * sin) / 0.5, (u - x[4]) / LAG]

    plan = jp.swing_up(LAGGING, 2, bounds={"force_applied": (-9, 9)}, starts=6)
    assert plan.ok and plan.binding == ("|force_applied| ≤ 9",) and not plan.z[[0, -1]].any()
    assert np.abs(replayed(rate, plan)).max() < 1e-5 and plan.tracked_error < 1e-5
    run = jp.simulate(LAGGING, [0.05, 0.05], t=[0, 15], u=jp.track(plan), z0=[1])
    assert_allclose(run.q[-1], plan.q[-1], atol=1e-5)


@pytest.mark.slow
def test_a_motor_is_planned_and_held_alike_in_any_unit_and_however_fast_its_current():
    def planned(**params):
        unit, motor = params.get("unit", 1), MOTOR.with_params(**params)

        def heat(q, v, t, p, u, z):
            return (p["unit"] * z[0]) ** 2 + 0.01 * u[0] ** 2

        plan = jp.swing_up(motor, 2, goal=[2.5], cost=heat, z0=[1 / unit], starts=4)
        assert plan.ok and plan.tracked_error < 1e-3
        assert_allclose(plan.z[[0, -1], 0] * unit, [1, 18 * np.sin(2.5)])
        return plan

    plan = planned()
    error = replayed(
        lambda x, u: [x[1], x[2] / 2 - 9 * np.sin(x[0]), 50 * (u - 2 * x[2] - x[1] / 2)], plan
    )
    assert np.abs(error).max() < 1e-5
    assert planned(unit=1e-9).cost == pytest.approx(plan.cost, rel=1e-4)
    assert planned(henry=2e-4).cost < plan.cost
    amps, nano = (jp.lqr(MOTOR.with_params(unit=x), [2.5], {"current": x**2}) for x in (1.0, 1e-9))
    assert_allclose(nano.K / [1, 1, 1e-9], amps.K, rtol=1e-8)
    assert_allclose(np.r_[amps.z, amps.u], np.array([18, 36]) * np.sin(2.5))
    for law in (amps, jp.track(plan)):
        assert jp.robustness(law, params={"henry": 0.1}, runs=4).share == 1
