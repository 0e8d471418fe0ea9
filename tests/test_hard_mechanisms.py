"""Constraints, stiction and impacts in every job."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxpend as jp
from tests.mechanics.mechanisms import BALL, CARTESIAN

STICKY = jp.systems.pendulum(c=0.3, dry_friction="stick")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "true", "guess", "q0"),
    [
        (CARTESIAN, {"l": 0.7, "b": 0.2}, {"l": 1, "b": 0}, [1, -1]),
        (STICKY, {"c": 0.6, "l": 1}, {"c": 0, "l": 0.6}, 1),
        (BALL, {"e": 0.9, "g": 9.81}, {"e": 0.6, "g": 7}, 1),
    ],
)
def test_a_fit_recovers_the_parameters(system, true, guess, q0):
    run = jp.simulate(system.with_params(**true), q0, t=np.linspace(0, 6, 400), project=True)
    data = jp.Data(run.t, run.q + 0.002 * np.random.default_rng(0).normal(size=run.q.shape))
    fit = jp.fit(system.with_params(**guess), data, list(true))
    assert fit.ok and fit.joined and fit.engine == "kernel"
    for name, value in true.items():
        assert abs(fit.params[name] - value) < 4 * fit.stderr[name] < 0.02 * value


def test_a_cartesian_pendulum_is_swung_up_at_the_cost_of_the_angle_form():
    plan = jp.swing_up(CARTESIAN, 3, 8, starts=8)
    assert plan.ok and plan.interval_error < 1e-8
    assert plan.cost == pytest.approx(jp.swing_up(jp.systems.pendulum(), 3, 8, starts=8).cost, 1e-3)


def test_a_plan_against_stiction_replays_to_the_top():
    plan = jp.swing_up(STICKY, 3, 8, starts=8)
    run = jp.simulate(STICKY, 0, t=plan.t, u=jp.interpolate(plan.t, plan.u), tol=1e-12)
    assert plan.ok
    assert_allclose([abs(run.q[-1]), run.v[-1]], [[np.pi], [0]], atol=1e-5)


def stopped(at):
    stop = jp.Event(lambda q, v, t, p: q[0] - at, -1, jump=lambda q, v, t, p: (q, -v))
    return jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2 + 9.81 * jnp.cos(q[0]),
        "theta",
        angles="theta",
        inputs="tau",
        force=lambda q, v, t, p, u: u,
        events=[stop],
    )


@pytest.mark.slow
def test_a_plan_stays_clear_of_a_stop():
    plan = jp.swing_up(stopped(-0.2), 2, starts=8)
    assert plan.ok and plan.binding == ("staying clear of event 0",)
    assert -0.2 <= plan.q.min() < -0.199


def test_a_map_counts_the_bounces_and_the_friction():
    axes = ("theta", 0, 1), ("theta_dot", -9, -7)
    chaos = jp.chaos_map(stopped(-0.5), *axes, shape=2)
    top = jp.Event(lambda q, v, t, p: q[0] - np.pi, terminal=True)
    run = jp.simulate(stopped(-0.5), chaos.x[1], chaos.y[0], t=[0, 10], events=[top])
    assert run.event_counts.tolist() == [1, 1]
    assert_allclose(chaos.values[0, 1], run.t_end, rtol=1e-7)
    least = np.sqrt(2 * (2 * 9.81 + 0.3 * np.pi))
    chaos = jp.chaos_map(
        STICKY, ("theta", -1e-9, 1e-9), ("theta_dot", least - 0.01, least + 0.01), (2, 1)
    )
    assert np.isfinite(chaos.values[:, 0]).tolist() == [False, True]


def test_a_map_moves_the_other_coordinates_onto_the_constraints():
    geared = jp.System(
        lambda q, v, t, p: jnp.sum(v**2) / 2,
        ("a", "b"),
        angles="b",
        constraint=lambda q, t, p: q[1] - 2 * q[0],
    )
    chaos = jp.chaos_map(geared, ("a", 0, 1), ("a_dot", 1, 2), 3)
    assert_allclose(chaos.values, (np.pi / 2 - chaos.x) / chaos.y[:, None], rtol=1e-9)
