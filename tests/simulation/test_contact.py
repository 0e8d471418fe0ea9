"""Lasting contact and static friction, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxpend as jp
from tests.mechanics.mechanisms import falling

G = 9.81
BALLS = jp.System(
    lambda q, v, t, p: jnp.sum(v**2 / 2 - p["g"] * q),
    ("a", "b"),
    {"g": G, "e": 0.5},
    contact=lambda q, t, p: q,
    restitution="e",
)
STRING = jp.System(falling, ("x", "y"), {"g": G}, contact=lambda q, t, p: 1 - jnp.sum(q**2))


def height(t, h, e, g=G):
    """A ball that is dropped from h."""
    end, speed = np.sqrt(2 * h / g), np.sqrt(2 * g * h)
    y = np.where(t < end, h - g * t**2 / 2, 0)
    for _ in range(200):
        speed *= e
        y += np.maximum((t - end) * (speed - g * (t - end) / 2), 0)
        end += 2 * speed / g
    return y


@pytest.mark.slow
def test_balls_bounce_and_then_lie_on_the_floor(engine):
    t, e = np.linspace(0, 10, 201), [0.0, 0.5, 0.9, 1.0]
    run = jp.simulate(BALLS.with_params(e=e), [1.0, 0.3], t=t, engine=engine)
    assert run.ok.all()
    assert_allclose(run.q, [np.c_[height(t, 1, x), height(t, 0.3, x)] for x in e], atol=1e-8)
    assert not run.q[:3, -1].any() and not run.v[:3, -1].any()
    assert_allclose(run.multipliers[:3, -1], G)


@pytest.mark.exhaustive("diffrax")
@pytest.mark.slow
def test_balls_that_land_together_have_their_own_derivatives(engine):
    t, h = np.array([0, 0.7, 1.0, 3.0]), 1e-6

    def heights(x):
        return jp.simulate(BALLS.with_params(e=x[2]), x[:2], t=t, engine=engine).q

    J = jax.jit(jax.jacfwd(heights))(jnp.array([1.0, 1.0, 0.5]))
    by_height = (height(t, 1 + h, 0.5) - height(t, 1 - h, 0.5)) / (2 * h)
    by_e = (height(t, 1, 0.5 + h) - height(t, 1, 0.5 - h)) / (2 * h)
    assert_allclose(J[:, 0], np.c_[by_height, 0 * t, by_e], atol=1e-6)
    assert_allclose(J[:, 1], np.c_[0 * t, by_height, by_e], atol=1e-6)


@pytest.mark.exhaustive("diffrax")
@pytest.mark.slow
def test_a_ball_leaves_the_floor_when_the_force_changes_sign(engine):
    ball = jp.System(
        falling,
        "y",
        {"g": G, "k": 5.0},
        force=lambda q, v, t, p, u: p["k"] * t,
        contact=lambda q, t, p: q,
        restitution=0.5,
    )

    def end(k):
        return jp.simulate(ball.with_params(k=k), 0.1, t=[0, 3], engine=engine).q[-1, 0]

    flight, (y, slope) = 3 - G / 5, jax.value_and_grad(end)(5.0)
    assert_allclose([y, slope], [5 * flight**3 / 6, flight**3 / 6 + flight**2 * G / 10], rtol=1e-7)


def test_a_string_goes_slack_and_then_taut():
    # From cos θ = −1/2 the bob flies through the air to the very bottom of its circle.
    speed, t = np.sqrt(3.5 * G), np.linspace(0, 2, 401)
    middle = jp.Event(lambda q, v, t, p: q[0], -1, terminal=True)
    run = jp.simulate(STRING, [0, -1], [speed, 0], t=t, events=[middle])
    assert_allclose(run.q_end, [0, -1], atol=1e-8)
    taut = run.multipliers[:, 0] > 0
    assert_allclose(2 * run.multipliers[taut, 0], G * (1.5 - 3 * run.q[taut, 1]), atol=1e-7)
    run = jp.simulate(STRING, [0, -1], [speed, 0], t=t)
    assert run.ok
    assert_allclose(run.energy_end, G / 16 - G, rtol=1e-7)


@pytest.mark.slow
def test_a_bead_leaves_a_hoop_at_two_thirds_of_its_height():
    hoop = jp.System(falling, ("x", "y"), {"g": G}, contact=lambda q, t, p: jnp.hypot(*q) - 1)
    run = jp.simulate(hoop, [np.sin(0.1), np.cos(0.1)], t=[0, 2])
    c = 2 / 3 * np.cos(0.1)
    assert_allclose(run.v_end[0], c * np.sqrt(G * c), rtol=1e-8)


@pytest.mark.slow
def test_a_rod_dropped_flat_bounces_flat_and_a_stack_comes_to_rest():
    rod = jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2 + v[1] ** 2 / 6 - G * q[0],
        ("y", "tilt"),
        contact=lambda q, t, p: q[0] + jnp.array([-1, 0, 1]) * jnp.sin(q[1]),
        restitution=0.5,
    )
    t = np.linspace(0, 6, 61)
    run = jp.simulate(rod, [[1, 0], [1, 0.4]], t=t)
    assert run.ok.all()
    assert_allclose(run.q[0], np.c_[height(t, 1, 0.5), 0 * t], atol=1e-8)
    assert_allclose([run.q_end[1], run.constraint_force[1, -1]], [[0, 0], [G, 0]], atol=1e-12)
    stack = jp.System(
        BALLS.lagrangian,
        ("a", "b"),
        {"g": G},
        contact=lambda q, t, p: [q[0], q[1] - q[0] - 1],
        restitution=[0.3, 0.6],
    )
    run = jp.simulate(stack, [0.5, 2], t=t)
    assert_allclose([run.q_end, run.multipliers[-1]], [[0, 1], [2 * G, G]], atol=1e-12)


def test_bad_contacts_are_refused():
    def ball(**options):
        return jp.System(falling, "y", {"g": G}, **{"contact": lambda q, t, p: q} | options)

    for call, message in [
        (lambda: ball(restitution=1.5), "from 0 to 1"),
        (lambda: ball(restitution=[0.1, 0.2]), "2 values for 1 gap"),
        (lambda: ball(restitution="e"), "parameter in restitution"),
        (lambda: ball(contact=None, restitution=0.5), "Give both"),
        (lambda: jp.simulate(STRING, [0, -2], t=[0, 1]), "Gap 0 is -3 at the start.*project"),
        (lambda: jp.simulate(STRING, [0, 0], t=[1, 0]), "cannot run backward"),
        (lambda: jp.linearize(STRING, [0, -1]), "no linear form"),
        (lambda: jp.equilibria(STRING), "rest against a contact"),
        (lambda: jp.equations(STRING), "contact="),
    ]:
        with pytest.raises(jp.Error, match=message):
            call()


@pytest.mark.exhaustive("diffrax")
@pytest.mark.slow
def test_static_friction_holds_longer_than_kinetic(engine):
    block = jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2 + t * q[0],
        "x",
        {"static": 2.0},
        friction=lambda q, v, t, p: (v, 1.0, p["static"]),
    )

    def speed(static):
        return jp.simulate(block.with_params(static=static), 0, t=[0, 3], engine=engine).v[-1, 0]

    # It breaks free at t = static, and then gains the integral of t − 1.
    assert_allclose(jax.value_and_grad(speed)(2.0), [1.5, -1], rtol=1e-8)


def test_a_model_file_has_gaps_rolling_and_static_friction(tmp_path):
    (tmp_path / "wheel.toml").write_text("""
        coordinates = ["x", "phi", "y"]
        lagrangian = "(x_dot^2 + phi_dot^2 + y_dot^2) / 2 + t*x - 9.81*y"
        velocity_constraints = ["x_dot - phi_dot"]
        contacts = ["y"]
        restitution = "e"
        parameters = { e = 0.5 }
        friction = [{ rate = "x_dot", limit = 1, static = 2 }]
    """)
    t = np.linspace(0, 3, 31)
    run = jp.simulate(jp.load_model(tmp_path / "wheel.toml"), [0, 0, 1], t=t)
    assert_allclose(run.q[:, 2], height(t, 1, 0.5), atol=1e-8)
    assert_allclose(run.v[:, 1], np.maximum(t * (t - 2), 0) / 4, atol=1e-9)


@pytest.mark.slow
def test_a_fit_finds_the_restitution_and_a_plan_keeps_the_gaps_open():
    stopped = jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2 + G * jnp.cos(q[0]),
        "theta",
        {"e": 0.7},
        angles="theta",
        inputs="tau",
        force=lambda q, v, t, p, u: u,
        contact=lambda q, t, p: [q[0] + 0.3, 3.3 - q[0]],
        restitution="e",
    )
    run = jp.simulate(stopped, 1.5, t=np.linspace(0, 4, 201))
    noisy = run.q + 1e-3 * np.random.default_rng(0).normal(size=run.q.shape)
    fit = jp.fit(stopped.with_params(e=0.6), jp.Data(run.t, noisy), free=["e"])
    assert_allclose(fit.params["e"], 0.7, atol=1e-3)
    plan = jp.swing_up(stopped, duration=3, max_input=12)
    assert plan.ok and -0.3 <= plan.q.min() < -0.29


def test_a_contact_that_closes_erases_every_small_change():
    found = jp.lyapunov(BALLS, [1.0, 0.3], horizon=10)
    assert found.verdict == "regular" and found.exponents[0] == -np.inf
