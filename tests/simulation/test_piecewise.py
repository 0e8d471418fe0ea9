"""Switches in users' functions, narrow features, and roots of zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import beta, i0e

import jaxpend as jp

KERNEL_AND_DIFFRAX = ["kernel", pytest.param("diffrax", marks=pytest.mark.slow)]


def particle(potential=None, force=None, params=None, coords="x", **options):
    def L(q, v, t, p):
        return jnp.sum(v**2) / 2 - (potential(q, t, p) if potential else 0)

    Q = force and (lambda q, v, t, p, u: force(q, v, t, p))
    return jp.System(L, coords, params, force=Q, **options)


@pytest.mark.slow
@pytest.mark.exhaustive("diffrax")
@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_the_gradient_through_a_v_shaped_well_is_the_closed_form(engine):
    well = particle(lambda q, t, p: jnp.abs(q[0]))

    def exact(x):
        fall = jnp.sqrt(2 * x)
        return (3 - 2 * fall) ** 2 / 2 - x

    found = jax.value_and_grad(lambda x: jp.simulate(well, x, t=[0, 3], engine=engine).q[-1, 0])
    np.testing.assert_allclose(found(1.0), jax.value_and_grad(exact)(1.0), rtol=1e-9)


def test_a_particle_rests_at_the_bottom_of_a_v_and_a_damped_one_comes_to_rest_there():
    well = particle(lambda q, t, p: jnp.abs(q[0]), lambda q, v, t, p: -2 * v)
    run = jp.simulate(well, [[0.0], [1.0]], t=[0, 100], tol=1e-6)
    assert run.ok.all() and not run.v_end.any()
    np.testing.assert_allclose(run.q_end, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("law", "engine"),
    [
        (jnp.sign, "kernel"),
        (lambda v: jnp.where(v > 0, 1.0, jnp.where(v < 0, -1.0, 0.0)), "kernel"),
        (lambda v: 1.0 * (v > 0) - (2 * v <= 0), "kernel"),
        pytest.param(jnp.sign, "diffrax", marks=pytest.mark.slow),
    ],
)
def test_coulomb_friction_written_with_a_switch_sticks_where_it_should(law, engine):
    block = particle(lambda q, t, p: q[0] ** 2 / 2, lambda q, v, t, p: -p["c"] * law(v), {"c": 0.1})
    run = jp.simulate(block, [[0.65], [0.05], [0.25]], t=[0, 30], engine=engine)
    assert run.ok.all() and not run.v_end.any()
    np.testing.assert_allclose(run.q_end[:, 0], [-0.05, 0.05, -0.05], atol=1e-9)


@pytest.mark.exhaustive("diffrax")
@pytest.mark.slow
@pytest.mark.parametrize("engine", ["kernel", "diffrax"])
def test_sliding_by_filippovs_rule_agrees_with_sticking_friction(engine):
    def potential(q, t, p):
        return (q[0] ** 2 + (q[1] - q[0]) ** 2) / 2 - q[1] * 0.4 * jnp.sin(t)

    limits = {"c": np.array([0.3, 0.2])}
    signs = particle(potential, lambda q, v, t, p: -p["c"] * jnp.sign(v), limits, ("a", "b"))
    sticks = particle(potential, None, limits, ("a", "b"), friction=lambda q, v, t, p: p["c"])

    def motion(system, engine):
        def q(c):
            t = np.linspace(0, 12, 13)
            return (jp.simulate(system.with_params(c=c), [1, 0.5], t=t, engine=engine).q,) * 2

        return jax.jacfwd(q, has_aux=True)(limits["c"])

    for found, expected in zip(motion(signs, engine), motion(sticks, "kernel"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_a_relay_controller_slides_along_its_line():
    mass = jp.System(lambda q, v, t, p: v[0] ** 2 / 2, "x", inputs="f", force=lambda *x: x[-1])
    run = jp.simulate(mass, 1.0, t=[0, 5], u=lambda t, q, v: -jnp.sign(q + v))
    arrival = np.sqrt(3) - 1
    np.testing.assert_allclose(run.q_end, arrival * np.exp(arrival - 5), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.exhaustive("diffrax")
@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_switch_times_have_their_own_derivatives_even_where_they_coincide(engine):
    puck = particle(
        force=lambda q, v, t, p: (t < p["a"]) + 2.0 * (t < p["b"]), params={"a": 1, "b": 1}
    )

    def speed(a, b):
        return jp.simulate(puck.with_params(a=a, b=b), 0.0, t=[0, 3], engine=engine).v[-1, 0]

    np.testing.assert_allclose(jax.jit(jax.jacfwd(speed, (0, 1)))(1.0, 1.0), [1, 2], rtol=1e-9)


@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_a_short_tap_is_felt_whatever_the_outputs_and_the_tolerance(engine):
    free = jp.systems.pendulum(g=0)

    def tap(t, q, v):
        return jnp.where((t > 812.0123) & (t < 812.0133), 1000.0, 0.0)

    run = jp.simulate(free, 0.0, t=[0, 1000], u=tap, tol=1e-5, engine=engine)
    np.testing.assert_allclose(run.v_end, 1, rtol=1e-6)


@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_every_one_of_a_train_of_smooth_pulses_is_felt(engine):
    def potential(q, t, p):
        pulse = jnp.exp((jnp.cos(2 * np.pi * t) - 1) * 1e4) / i0e(1e4)
        return -pulse * (p["push"] * q[0] + 1)

    for push in (1, 0):  # without one, only the work changes
        run = jp.simulate(
            particle(potential, params={"push": push}), 0, t=[0.3, 40.3], engine=engine
        )
        assert run.ok
        np.testing.assert_allclose(run.v_end, 40 * push, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("potential", "force"),
    [
        (lambda q: jax.nn.relu(q[0]) + jax.nn.relu(-q[0]), None),
        (lambda q: jax.checkpoint(jnp.sort)(jnp.append(q, -q))[1], None),
        (None, lambda q: -2 * q[0] / jnp.abs(q[0]) * jnp.full(1, 0.5)),
        (None, lambda q: -q / jnp.linalg.norm(q)),
    ],
)
def test_other_ways_to_write_a_v_shaped_well_have_its_gradient(potential, force):
    well = particle(potential and (lambda q, *_: potential(q)), force and (lambda q, *_: force(q)))
    slope = jax.jacfwd(lambda x: jp.simulate(well, x, t=[0, 3], engine="kernel").q[-1, 0])
    np.testing.assert_allclose(jax.jit(slope)(1.0), 3 - 3 * np.sqrt(2), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.exhaustive("diffrax")
@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_a_motion_can_start_from_rest_on_a_switch(engine):
    system = particle(force=lambda q, v, t, p: jnp.where(q + 500 > 501, -1.0, -2.0))
    run = jp.simulate(system, 1 + np.arange(-2, 3)[:, None] * 2e-16, t=[0, 1], engine=engine)
    np.testing.assert_allclose(run.v_end, -2, rtol=1e-5)


def test_a_sign_that_is_smoothed_below_the_tolerance_is_passed():
    block = particle(lambda q, t, p: q[0] ** 2 / 2, lambda q, v, t, p: -0.05 * v / (abs(v) + 1e-12))
    run = jp.simulate(block, 1.0, t=[0, 2.5 * np.pi])
    np.testing.assert_allclose([*run.q_end, *run.v_end], [0.05, -0.75], atol=1e-8)


@pytest.mark.slow
def test_one_sample_of_a_long_table_is_felt():
    times, samples = np.linspace(0, 10, 1000), np.eye(1000)[700]
    system = particle(force=lambda q, v, t, p: jnp.interp(t, times, samples))
    np.testing.assert_allclose(jp.simulate(system, 0.0, t=[0, 10]).v_end, times[1], rtol=1e-8)


WALLS = {
    "gaussian": lambda x: 10 * jnp.exp(-((x / 0.01) ** 2)),
    "bumper": lambda x: 5e3 * jnp.maximum(0.1 - jnp.abs(x), 0) ** 2,
    "square": lambda x: jnp.where(jnp.abs(x) < 0.01, 10.0, 0.0),
    "two steps": lambda x: 5 * (jnp.tanh((x + 0.01) / 0.002) - jnp.tanh((x - 0.01) / 0.002)),
    "butterworth": lambda x: 10 / (1 + (x / 0.01) ** 8),
    "pole": lambda x: (0.01 / x) ** 12,
    "table": lambda x: jnp.interp(x, jnp.array([-1, -0.01, 0, 0.01]), jnp.array([0.0, 0, 10, 0])),
    "power": lambda x: 10 * jnp.cos(x / 20) ** 2_000_000,
}


@pytest.mark.exhaustive("square-diffrax")
@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((name, "kernel") for name in WALLS),
        *(pytest.param(x, "diffrax", marks=pytest.mark.slow) for x in ("gaussian", "square")),
    ],
)
def test_a_particle_comes_back_from_a_narrow_wall(name, engine):
    system, starts = particle(lambda q, t, p: WALLS[name](q[0])), -np.arange(2.0, 18)[:, None]
    run = jp.simulate(system, starts, np.ones_like(starts), t=[0, 25], engine=engine)
    assert run.ok.all()
    np.testing.assert_allclose(run.v_end, -1, rtol=1e-6)


@pytest.mark.exhaustive("diffrax")
@pytest.mark.slow
@pytest.mark.parametrize("engine", ["kernel", "diffrax"])
def test_a_step_in_the_potential_refracts_by_snells_law(engine):
    def step(q, t, p):
        return jnp.where(q[0] > 0, p["h"], 0) + jnp.where(q[0] <= 0, 0, p["h"])

    system = particle(step, params={"h": 0.1}, coords=("x", "y"))

    def end(h):
        run = jp.simulate(system.with_params(h=h), [-1, 0], [1, 0.5], t=[0, 3], engine=engine)
        return run.q[-1]

    def exact(h):
        return jnp.array([2 * jnp.sqrt(1 - 4 * h) if h < 0.25 else -2, 1.5])

    for h in (0.1, 0.0, -1.0, 0.3):
        found, expected = (jax.jvp(f, (h,), (1.0,)) for f in (end, exact))
        np.testing.assert_allclose(found, expected, atol=1e-8)


def test_momentum_is_kept_where_the_mass_changes_at_a_time():
    cart = jp.System(lambda q, v, t, p: jnp.where(t < 1, 1, 4) * v[0] ** 2 / 2, "x")
    run = jp.simulate(cart, 0.0, 1.0, t=[0, 2])
    assert run.ok
    np.testing.assert_allclose([*run.q_end, *run.v_end, run.work], [1.25, 0.25, -0.375])


def test_a_sign_of_what_stays_zero_is_zero():
    def force(q, v, t, p):
        inside = jnp.maximum(-q, 0)
        return jnp.sign(p["a"] * jnp.sin(t)) + jnp.where(inside > 0, 1.0, 0.0)

    run = jp.simulate(particle(force=force, params={"a": 0.0}), 1.0, -1.0, t=[0, 5])
    np.testing.assert_allclose([*run.q_end, *run.v_end], [2, 1], rtol=1e-9)


@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_every_zero_within_a_step_is_found_in_order(engine):
    gates = jp.Event(lambda q, v, t, p: jnp.prod(q[0] - jnp.array([0, 2.5, 5, 5.1, 7])))
    run = jp.simulate(particle(), -10.0, 1.0, t=[0, 300], events=[gates], engine=engine)
    np.testing.assert_allclose(run.event_times[0], [10, 12.5, 15, 15.1, 17], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.exhaustive("diffrax")
@pytest.mark.parametrize("engine", KERNEL_AND_DIFFRAX)
def test_balls_that_land_together_stay_uncoupled(engine):
    def floor(k):
        return jp.Event(
            lambda q, v, t, p: q[k], -1, jump=lambda q, v, *_: (q, v.at[k].multiply(-1))
        )

    balls = particle(lambda q, t, p: 9.8 * q.sum(), coords=("a", "b"), events=[floor(0), floor(1)])

    def exact(h):
        fall = jnp.sqrt(2 * h / 9.8)
        return h - 4.9 * ((10 + fall) % (2 * fall) - fall) ** 2

    slope = jax.jit(jax.jacfwd(lambda h: jp.simulate(balls, h, t=[0, 10], engine=engine).q[-1]))
    for gap in (0, 1e-15, 1e-12, 1e-9):
        h = jnp.array([1.0, 1 + gap])
        np.testing.assert_allclose(slope(h), jax.jacfwd(exact)(h), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "depth",
    [lambda x: jnp.maximum(-x, 0) ** 2.5, lambda x: jnp.where(x < 0, (-x) ** 2.5, 0)],
)
def test_a_hertz_wall_has_the_derivative_of_its_contact_time(depth):
    ball = particle(lambda q, t, p: p["k"] * depth(q[0]) / 2.5, params={"k": 1e4})

    def end(k):
        return jp.simulate(ball.with_params(k=k), 1.0, -1.0, t=[0, 2], engine="kernel").q[-1, 0]

    exact = jax.grad(lambda k: 1 - 0.8 * (1.25 / k) ** 0.4 * beta(0.4, 0.5))(1e4)
    np.testing.assert_allclose(jax.jit(jax.grad(end))(1e4), exact, rtol=1e-6)


def test_a_norm_of_zero_has_the_derivatives_that_exist():
    bob = particle(
        lambda q, t, p: 2 * jnp.linalg.norm(q) ** 2,
        lambda q, v, t, p: -jnp.linalg.norm(v) * v,
        coords=("x", "y"),
    )
    np.testing.assert_allclose(jp.normal_modes(bob, [0, 0]).omega_squared, 4)
    np.testing.assert_allclose(bob.acceleration([0, 0], [0, 0]), 0)


def test_a_model_file_takes_roots_of_zero_too(tmp_path):
    (path := tmp_path / "drag.toml").write_text(
        'coordinates = ["x", "y"]\nlagrangian = "(x_dot^2 + y_dot^2) / 2 - 2 * (x^2 + y^2)"\n'
        '[forces]\nx = "-sqrt(x_dot^2 + y_dot^2) * x_dot"'
    )
    np.testing.assert_allclose(jp.normal_modes(jp.load_model(path), [0, 0]).omega_squared, 4)


def test_a_run_whose_energy_ends_as_nan_is_not_ok():
    assert not jp.simulate(particle(lambda q, t, p: jnp.log(1 - t)), 0.0, t=[0, 2]).ok


@pytest.mark.slow
def test_sliding_erases_one_exponent_and_leaves_that_of_sticking_friction():
    def potential(q, t, p):
        return q[0] ** 2 / 2 - q[0] * jnp.cos(0.3 * t) / 2

    slides = jp.lyapunov(particle(potential, lambda q, v, t, p: -0.3 * jnp.sign(v)), 1, horizon=500)
    sticks = jp.lyapunov(particle(potential, friction=lambda *_: jnp.full(1, 0.3)), 1, horizon=500)
    np.testing.assert_allclose(slides.exponents, [*sticks.exponents, -np.inf], rtol=1e-6)


def test_a_root_of_a_negative_number_still_fails_beside_a_switch():
    system = particle(lambda q, t, p: jnp.sqrt(1 - q[0]) + jnp.abs(q[0]))
    assert not jp.simulate(system, -1.0, 3.0, t=[0, 5]).ok


@pytest.mark.slow
def test_a_kicked_rotor_has_the_exponent_of_the_standard_map():
    rotor = particle(
        lambda q, t, p: -10 * jnp.cos(q[0]) * jnp.where(t % 1 > 0.999, 1000.0, 0.0),
        angles="x",
        period=lambda p: 1.0,
    )
    spectrum = jp.lyapunov(rotor, q0=1.0, horizon=3000)
    assert spectrum.verdict == "chaotic"
    assert spectrum.exponents[0] == pytest.approx(np.log(10 / 2), abs=0.1)


@pytest.mark.slow
def test_a_fit_finds_the_time_of_a_switch():
    def force(q, v, t, p):
        return jnp.where(t < p["off"], 1.0, 0.0) - 0.2 * v

    system = particle(lambda q, t, p: 2 * q[0] ** 2, force, {"off": 1.3})
    t, noise = np.linspace(0, 6, 301), np.random.default_rng(0).normal(0, 1e-3, (301, 1))
    data = jp.Data(t, jp.simulate(system, 0.0, t=t).q + noise)
    result = jp.fit(system.with_params(off=1.0), data, free=["off"])
    assert result.ok and result.system.params["off"] == pytest.approx(1.3, abs=2e-3)


POTENTIALS = [
    lambda x, t, a: jnp.abs(x - a),
    lambda x, t, a: 4 * jnp.maximum(x - a, 0) ** 2,
    lambda x, t, a: jnp.where(x > a, 2 * (x - a), (x - a) ** 2),
    lambda x, t, a: jnp.clip(x, -0.3, a + 0.2) ** 2,
    lambda x, t, a: jnp.abs((x + a) % 0.7 - 0.35),
    lambda x, t, a: x * jnp.sign(jnp.sin(3 * t + a)),
    lambda x, t, a: (y := jnp.stack([x**2, (x - a - 0.5) ** 2, 0.3 + 0.1 * x]))[jnp.argmin(y)],
]
FORCES = [
    lambda x, v, t, a: -(0.2 + a / 2) * jnp.sign(v),
    lambda x, v, t, a: -jnp.where(v > a, 0.5, -0.2 * x),
    lambda x, v, t, a: jnp.floor(2 * x + a) * -0.3,
    lambda x, v, t, a: jnp.where(t % 0.9 < a + 0.2, 0.7, 0.0),
    lambda x, v, t, a: -v * jnp.abs(v) * (x > a),
    lambda x, v, t, a: -jnp.clip(3 * jnp.sign(x + v - a) + x, -0.6, 0.4),
    lambda x, v, t, a: jax.lax.cond(x > a, lambda: -jnp.abs(v), lambda: jnp.round(v) / -4),
    lambda x, v, t, a: -0.2 * jnp.arctan2(jnp.sin(4 * x + a), jnp.cos(4 * x + a)),
]


@pytest.mark.slow
@settings(max_examples=3, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_random_piecewise_systems_match_fine_fixed_steps_and_differences(seed):
    rng, steps = np.random.default_rng(seed), 200_000
    Vs, Qs = rng.choice(POTENTIALS, 2), rng.choice(FORCES, 2)
    mixing, a, x0 = (
        rng.normal(size=(2, 2)) * 0.3 + np.eye(2),
        rng.uniform(0, 0.5, 4),
        rng.normal(size=4),
    )

    def potential(q, t, p):
        return q @ q / 2 + sum(V(x, t, a) for V, x, a in zip(Vs, mixing @ q, p["a"], strict=False))

    def force(q, v, t, p):
        return jnp.stack([Q(q[k], v[k], t, p["a"][2 + k]) for k, Q in enumerate(Qs)])

    def euler(k, x):
        t, p = 3 * k / steps, {"a": a}
        v = x[2:] + 3 / steps * (force(x[:2], x[2:], t, p) - jax.grad(potential)(x[:2], t, p))
        return jnp.append(x[:2] + 3 / steps * v, v)

    system, way = particle(potential, force, {"a": a}, ("x", "y")), rng.normal(size=8)

    def end(s, tol=1e-10):
        at, changed = x0 + s * way[:4], system.with_params(a=a + s * way[4:])
        return jp.simulate(changed, at[:2], at[2:], t=[0, 3], tol=tol).q[-1]

    q, slope = jax.jvp(end, (0.0,), (1.0,))
    size = 1 + np.abs(slope).max()
    np.testing.assert_allclose(q, jax.lax.fori_loop(0, steps, euler, x0)[:2], atol=3e-4 * size)
    differences = (end(1e-6, 1e-13) - end(-1e-6, 1e-13)) / 2e-6
    np.testing.assert_allclose(slope, differences, atol=1e-5 * size)
