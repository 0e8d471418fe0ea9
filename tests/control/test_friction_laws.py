"""Dry friction counts the same, however it is written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import erf, expit

import jaxpend as jp
from jaxpend._precision import in_float64
from jaxpend.analysis.plant import Plant
from jaxpend.control import arguments, proof, rubbing
from jaxpend.control.collocation import Collocation
from jaxpend.control.spreading import spread

EPS, WIDTH, ROWS = 1e-9, 0.3, np.array([[1.0, 0], [0, 1], [0.5, -2]])
LAWS = {
    "tanh": lambda w, eps: jnp.tanh(w / eps),
    "sqrt": lambda w, eps: w / jnp.sqrt(w**2 + eps**2),
    "abs": lambda w, eps: w / (jnp.abs(w) + eps),
    "clip": lambda w, eps: jnp.clip(w / eps, -1, 1),
    "where": lambda w, eps: jnp.where(w > 0, 1.0, -1.0),
    "erf": lambda w, eps: jax.scipy.special.erf(w / eps),
    "relu": lambda w, eps: (jax.nn.relu(w / eps + 1) - jax.nn.relu(w / eps - 1)) - 1,
}


def rod(friction, **options):
    """Return θ'' = −sin θ + u − friction(q, v, u)."""
    return jp.System(
        lambda q, v, t, p: v @ v / 2 + jnp.cos(q[0]),
        "theta",
        angles=("theta",),
        upright=(np.pi,),
        inputs="u",
        force=lambda q, v, t, p, u: u - friction(q, v, u),
        **options,
    )


@pytest.mark.parametrize("name", LAWS)
@in_float64
def test_every_sharp_law_is_spread_into_one_smooth_law(name):
    def force(v):
        return ROWS.T @ LAWS[name](ROWS @ v, EPS) + 0.7 * v

    v = np.array([0.2, -0.1])
    w = ROWS @ v
    smooth = w / np.sqrt(w**2 + WIDTH**2 * np.sum(ROWS**2, axis=1))
    found = jax.jit(lambda v: spread(force, v, WIDTH))(v)
    np.testing.assert_allclose(found, ROWS.T @ smooth + 0.7 * v, atol=1e-6)


@jax.jit
def piecewise(v, width):
    def force(v):
        inner = jnp.where(v[0] - v[1] < -EPS, -1.0, (v[0] - v[1]) / EPS)
        joint = jnp.where(v[0] - v[1] > EPS, 1.0, inner)
        belt = jax.lax.cond(v[1] - 0.5 > 0, lambda: 1.0, lambda: -1.0)
        return jnp.array([joint, belt, v[0] * v[1], jax.scipy.special.erf(v[0])])

    return spread(force, v, width)


@settings(max_examples=30, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(1e-3, 1))
def test_rates_are_followed_through_branches_and_smooth_terms_barely_change(a, b, width):
    with jax.enable_x64(True):
        found = np.array(piecewise(np.array([a, b]), width))
    signs = (a - b) / np.hypot(a - b, 2**0.5 * width), (b - 0.5) / np.hypot(b - 0.5, width)
    np.testing.assert_allclose(found[:3], [*signs, a * b], atol=1e-9)
    assert abs(found[3] - erf(a)) <= width**2


@pytest.mark.parametrize(
    ("friction", "expected"),
    [
        (lambda q, v, u: 0.1 * jnp.sin(q) ** 2 * jnp.abs(u) * LAWS["clip"](v, 0.01), True),
        (lambda q, v, u: 0.1 * LAWS["abs"](v - 0.4, 0.001), True),
        (lambda q, v, u: 0.1 * v * jnp.abs(v) + jnp.tanh(u), False),
    ],
    ids=["loaded", "belt", "drag"],
)
def test_a_plan_looks_for_friction_in_the_equations(friction, expected):
    assert rubbing.anywhere(Plant(rod(friction)), np.zeros(2), np.ones(3)) == expected


def test_a_steep_sigmoid_has_its_slope_far_from_its_step():
    plant, v = Plant(rod(lambda q, v, u: jax.nn.sigmoid(v / 0.01))), np.array([-9, -0.02, 0, 9])
    slopes = plant.linearized(np.c_[0 * v, v])[1][:, 1, 1]
    np.testing.assert_allclose(slopes, -100 * expit(100 * v) * expit(-100 * v), atol=1e-12)


def test_friction_that_takes_a_side_at_rest_moves_no_equilibrium():
    system = rod(lambda q, v, u: jnp.where(v > 0, 0.1, -0.1))
    rests = [abs(x.q[0]) for x in jp.equilibria(system)]
    np.testing.assert_allclose(rests, [0, np.pi], atol=1e-9)
    regulator = jp.lqr(system, Q=1, R=1)  # for x'' = x + u both gains are 1 + √2
    np.testing.assert_allclose(np.r_[regulator.u, regulator.K[0] - 1], [0, 2**0.5, 2**0.5], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["abs", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("sqrt", "clip", "where"))],
)
def test_an_acrobot_is_swung_up_as_cheaply_as_with_the_built_in_law(name):
    sizes = {"m1": 0.6, "m2": 0.6, "l1": 0.2, "l2": 0.3, "r1": 0.15, "r2": 0.26, "I1": 0.02}
    arm = jp.systems.chain(2, "body", relative=True, actuated=(2,), I2=0.011, **sizes)

    def force(q, v, t, p, u):
        return jnp.array([0, u[0]]) - jnp.array([0.28, 0.16]) * LAWS[name](v, 0.01)

    options = {"angles": arm.angles, "upright": arm.upright, "inputs": "u", "force": force}
    system = jp.System(arm.lagrangian, arm.coords, arm.params, **options)
    plan = jp.swing_up(system, 3.0, max_input=5, starts=24, knots=100)
    assert plan.ok and plan.cost < 1.0 and plan.replay_error < 1e-3


@in_float64
def test_a_tracked_flight_is_under_the_whole_law():
    system = rod(lambda q, v, u: 0.2 * LAWS["sqrt"](v, 0.01))
    plan = jp.optimize_trajectory(system, 1.0, goal=[0.3], starts=1, knots=21)
    tracker, ends = jp.track(plan), (np.zeros(2), np.array([0.3, 0]))
    task = arguments.as_task(Plant(system), 1.0, *ends, None, None, None, (None, None, None))
    w = np.c_[plan.q, plan.v, plan.u]
    w[0, 1] = -0.5  # against the plan's motion, so that the friction must be made up for
    law = jax.jit(tracker._law.__call__)

    def rate(t, x):
        u, _ = law(t, system._layout.unpack(x), tracker._row_at(t), x[:0])
        return x[1], float(u[0]) - np.sin(x[0]) - 0.2 * x[1] / np.hypot(x[1], 0.01)

    end = solve_ivp(rate, (0, 1), w[0, :2], rtol=1e-7, atol=1e-9).y[:, -1]
    np.testing.assert_allclose(proof.flown(Collocation(task), w, tracker), end, atol=1e-5)
