"""The kernel under transforms, against finite differences of eager runs and closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxpend as jp
from jaxpend.kernel import xla

PENDULUM = jp.systems.pendulum(b=0.1)
BALL = jp.System(lambda q, v, t, p: v[0] ** 2 / 2 - p["g"] * q[0], "h", {"g": 9.81, "e": 0.8})
BOUNCE = jp.Event(lambda q, v, t, p: q[0], direction=-1, jump=lambda q, v, t, p: (q, -p["e"] * v))
LANDING = jp.Event(lambda q, v, t, p: q[0], terminal=True)
PASSAGES = [jp.Event(lambda q, v, t, p: q[0] - p["l"] / 9), jp.Event(lambda q, v, t, p: v[0] - t)]
ON_A_ROD = jp.System(
    lambda q, v, t, p: v @ v / 2 - 9.81 * q[1],
    ["x", "y"],
    {"l": 1.0},
    constraint=lambda q, t, p: q @ q - p["l"] ** 2,
)
TIMES = np.linspace(0, 3, 7)
simulate = functools.partial(jp.simulate, t=TIMES, tol=1e-13)


def everything(run):
    times = [x[..., :2] for x in run.event_times]
    parts = (run.q, run.v, run.u, run.t_end, run.q_end, run.energy_start, run.energy_end, run.work)
    return jnp.concatenate([jnp.ravel(x) for x in (*parts, *times)])


def sampled_input(z):
    u = jp.hold(np.array([-1, -0.5, 0.7, 1.9]), jnp.stack([z[0], z[2], -z[2], z[2] * z[1]]))
    system = PENDULUM.with_params(l=z[0])
    return everything(simulate(system, z[1:2], u=u, events=PASSAGES, max_events=9))


def batch(z):
    system = PENDULUM.with_params(l=z[0] * jnp.array([1, 2.0]), b=z[2])
    return everything(simulate(system, z[1:2], u=z[2]))


def bouncing(z):
    return everything(simulate(BALL.with_params(g=8 * z[0], e=z[1]), 9 * z[2:], events=[BOUNCE]))


def sticking(z):
    system = jp.systems.pendulum(dry_friction="stick").with_params(l=z[0], c=3 * z[2])
    return everything(simulate(system, z[1:2]))


def constrained(z):
    q0 = z[0] * jnp.stack([jnp.sin(z[1]), -jnp.cos(z[1])])
    run = simulate(ON_A_ROD.with_params(l=z[0]), q0)
    return jnp.append(everything(run), run.constraint_force)


def sampled_controller(z):
    def law(t, q, v, integral):
        return -z[1] * q - z[2] * v - integral, integral + 0.1 * z[0] * q

    controller = jp.Controller(law, rate=4, delay=0.3, state=np.zeros(1), max_input=0.7)
    return everything(simulate(PENDULUM, z[:1], u=controller))


def piecewise(z):
    def force(q, v, t, p, u):
        return jnp.where(t < z[0], 1.0, 0.0) - z[2] * jnp.sign(v)

    system = jp.System(lambda q, v, t, p: v @ v / 2 - z[1] * jnp.abs(q[0]), "x", force=force)
    return everything(simulate(system, 0.1))


def differences(function, z, step=1e-6):
    steps = step * np.eye(len(z))
    return np.moveaxis([function(z + e) - function(z - e) for e in steps], 0, -1) / step / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [sampled_input, batch, bouncing, sticking, constrained, sampled_controller, piecewise],
)
def test_jacobians_in_both_modes_agree_with_finite_differences(function):
    z = np.array([1.2, 0.8, 0.3])
    expected = differences(jax.jit(function), z)
    assert np.isfinite(expected).all()
    forward, backward = jax.jit(lambda z: (jax.jacfwd(function)(z), jax.jacrev(function)(z)))(z)
    assert_allclose(forward, expected, rtol=1e-5, atol=1e-5)
    assert_allclose(backward, forward, rtol=1e-9, atol=1e-9)


@pytest.mark.slow
def test_second_derivatives_pass_through_impacts_in_every_order_of_the_modes():
    def loss(z):
        return jnp.sum(jnp.sin(bouncing(z)))

    z, way = np.array([1.2, 0.8, 0.3]), np.array([1.0, -2, 0.5])
    expected = differences(jax.jit(jax.grad(loss)), z, 1e-7) @ way
    for product in (
        lambda z: jax.jvp(jax.grad(loss), (z,), (way,))[1],
        jax.grad(lambda z: jax.grad(loss)(z) @ way),
        jax.grad(lambda z: jax.jvp(loss, (z,), (way,))[1]),
    ):
        assert_allclose(jax.jit(product)(z), expected, rtol=1e-5)


def test_a_third_derivative_is_that_of_the_closed_form():
    spring = jp.System(lambda q, v, t, p: (v[0] ** 2 - (p["w"] * q[0]) ** 2) / 2, "x", {"w": 1})
    third = jax.grad(jax.grad(jax.grad(lambda w: simulate(spring.with_params(w=w), 1.0).q[-1, 0])))
    assert third(0.7) == pytest.approx(27 * np.sin(2.1), rel=1e-9)


@pytest.mark.parametrize("max_dt", [None, 0.003, 0.0003])  # for two to four digits of stretches
def test_a_gradient_is_the_same_from_checkpoints_as_from_one_tape(monkeypatch, max_dt):
    def loss(z):
        system, u = PENDULUM.with_params(l=z[0]), jp.hold(np.linspace(0, 3, 5), z[2] * np.arange(5))
        return jnp.sum(simulate(system, z[1] * np.c_[1:7], u=u, max_dt=max_dt).q ** 2)

    def gradient(tape_bytes):
        monkeypatch.setattr(xla, "TAPE_BYTES", tape_bytes)
        return jax.jit(jax.grad(loss))(np.array([1.2, 0.4, 0.3]))

    assert_array_equal(gradient(1), gradient(2**26))


@pytest.mark.parametrize(
    ("options", "error"),
    [({"dtype": "float32", "tol": 1e-6}, 1e-4), ({"method": "rk4", "dt": 0.01}, 1e-6)],
)
def test_gradients_in_float32_and_by_fixed_steps(options, error):
    def loss(z, **options):
        return jnp.sum(simulate(PENDULUM.with_params(l=z[0], b=z[2]), z[1:2], **options).q ** 2)

    z = np.array([1.2, 0.8, 0.3])
    assert_allclose(jax.grad(loss)(z, **options), differences(loss, z), atol=error)


def test_a_loop_over_the_stepper_has_the_motion_and_the_gradient_of_one_run():
    step, torques = jp.stepper(PENDULUM, 0.1, tol=1e-13), np.cos(np.arange(30.0))

    def looped(us):
        start = jnp.ones(1), jnp.zeros(1)
        return jax.lax.scan(lambda x, u: (step(*x, u), None), start, us)[0][0][0]

    def whole(us):
        return simulate(PENDULUM, 1.0, u=jp.hold(np.arange(30) / 10, us)).q[-1, 0]

    for found, expected in zip(
        *(jax.value_and_grad(f)(torques) for f in (looped, whole)), strict=True
    ):
        assert_allclose(found, expected, atol=1e-10)
    assert np.isnan(jax.jit(step)(np.nan, 0.0)).all()


def test_a_gradient_goes_through_shard_map_and_disable_jit():
    def loss(length, q0):
        return simulate(PENDULUM.with_params(l=length), q0).q[..., -1, 0]

    mesh, starts = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,)), np.c_[0.5:1:2j]
    sharded = jax.shard_map(
        loss, mesh=mesh, in_specs=(jax.P(), jax.P("rows")), out_specs=jax.P("rows")
    )
    with jax.disable_jit():
        expected = jax.grad(lambda x: loss(x, starts).sum())(1.2)
    assert_allclose(jax.jit(jax.grad(lambda x: sharded(x, starts).sum()))(1.2), expected)


@pytest.mark.exhaustive
@pytest.mark.slow
@settings(max_examples=2, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_random_systems_have_the_derivatives_of_differences_and_of_diffrax(seed):
    rng = np.random.default_rng(seed)
    f, g, h = rng.choice([jnp.sin, jnp.tanh, jnp.square, jnp.arctan, lambda x: jnp.exp(-x * x)], 3)
    A, (z, way) = rng.normal(size=(2, 2)), rng.uniform(0.3, 1, (2, 6))

    def loss(z, engine="kernel"):
        def L(q, v, t, p):
            return (1 + f(z[0] * q[0]) ** 2) * (v @ v) / 2 - q @ q - z[1] * g(A @ q).sum() / 4

        system = jp.System(L, ("x", "y"), force=lambda q, v, t, p, u: z[2] * (h(t * A[0]) - v))
        return jnp.sum(simulate(system, z[3:5], z[4:], engine=engine, tol=1e-12).q ** 2)

    gradient = jax.jit(jax.grad(loss))
    assert_allclose(gradient(z), differences(jax.jit(loss), z), rtol=1e-5, atol=1e-6)
    for engine in ("kernel", "diffrax"):
        slope = jax.jit(lambda z, e=engine: jax.jvp(lambda z: loss(z, e), (z,), (way,))[1])(z)
        assert_allclose(slope, gradient(z) @ way, rtol=1e-8)
    product = jax.jit(jax.grad(lambda z: gradient(z) @ way))(z)
    assert_allclose(product, differences(gradient, z) @ way, rtol=1e-5, atol=1e-5)


def network(weights, x):
    W1, W2, W3 = weights
    return W3 @ jnp.tanh(W2.T @ jnp.tanh(W1 @ x))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["policy", "lagrangian"])
def test_the_gradient_by_a_network_agrees_with_finite_differences(place):
    rng, shapes = np.random.default_rng(0), [(35, 2), (35, 19), (19,)]
    weights, way = ([rng.normal(size=x) / x[0] ** 0.5 for x in shapes] for _ in range(2))

    def loss(weights):
        def L(q, v, t, p):
            return v @ v / 2 - q @ q / 2 + 0.3 * network(weights, jnp.append(q, v))

        def policy(t, q, v):
            return network(weights, jnp.append(q, v))

        system, u = (PENDULUM, policy) if place == "policy" else (jp.System(L, "x"), None)
        run = simulate(system, np.c_[0.2:1:5j], u=u)
        assert run.engine == "kernel"
        return jnp.sum(run.q**2)

    moved = jax.jit(lambda s: loss([w + s[0] * x for w, x in zip(weights, way, strict=True)]))
    found = sum(np.sum(a * b) for a, b in zip(jax.jit(jax.grad(loss))(weights), way, strict=True))
    assert found == pytest.approx(differences(moved, np.zeros(1))[0], rel=1e-6)


@pytest.mark.slow
def test_a_long_table_is_read_and_differentiated_in_place():
    knots = np.linspace(0, 3, 5001)

    def speed(values):
        def u(t, q, v):
            return jnp.interp(t, knots, values)

        return simulate(jp.systems.pendulum(g=0), 0.0, u=u, engine="kernel").v[-1, 0]

    value, slopes = jax.value_and_grad(speed)(np.cos(knots))
    assert value == pytest.approx(np.trapezoid(np.cos(knots), knots), abs=1e-11)
    assert_allclose(slopes, np.r_[0.5, np.ones(4999), 0.5] * 3 / 5000, rtol=1e-7)


@jax.custom_jvp
def doubled_forward(x):
    return x


@jax.custom_vjp
def tripled_backward(x):
    return x


doubled_forward.defjvp(lambda x, dx: (doubled_forward(*x), 2 * dx[0]))
tripled_backward.defvjp(lambda x: (x, None), lambda _, g: (3 * g,))


def test_stop_gradient_and_custom_rules_count():
    def force(q, v, t, p, u):
        a, b, c = p["k"]
        return jax.lax.stop_gradient(a) + doubled_forward(b) + tripled_backward(c)

    system = jp.System(lambda q, v, t, p: v[0] ** 2 / 2, "x", {"k": np.ones(3)}, force=force)
    slopes = jax.grad(lambda k: simulate(system.with_params(k=k), 0.0).v[-1, 0])(np.ones(3))
    assert_allclose(slopes, [0, 6, 9], atol=1e-12)


@pytest.mark.slow
def test_a_large_batch_of_oscillators_has_the_derivatives_of_the_closed_form():
    def lagrangian(q, v, t, p):
        return (p["m"] * v[0] ** 2 - p["k"] * (q[0] - p["rest"]) ** 2) / 2

    spring, scales = jp.System(lagrangian, "x", dict(m=1, k=1, rest=0)), np.linspace(1, 2, 70)

    def simulated(m, k, rest, x0, v0):
        system = spring.with_params(m=m, k=k * scales, rest=rest)
        return simulate(system, x0[None], v0[None]).q[..., 0]

    def exact(m, k, rest, x0, v0):
        pace = jnp.sqrt(k * scales / m)[:, None]
        return rest + (x0 - rest) * jnp.cos(pace * TIMES) + v0 / pace * jnp.sin(pace * TIMES)

    at = jnp.array([0.7, 3.0, 0.2, 1.1, -0.4])
    found, expected = (jax.jit(jax.jacfwd(f, range(5)))(*at) for f in (simulated, exact))
    assert_allclose(found, expected, atol=1e-10)


@pytest.mark.slow
def test_the_time_and_speed_of_a_landing_have_their_derivatives():
    def landing(h):
        run = simulate(BALL, h, events=[LANDING])
        return jnp.stack([run.t_end, run.event_times[0][0], run.v_end[0], run.q_end[0]])

    speed = np.sqrt(2 * 9.81 * 2)
    assert_allclose(jax.jacrev(landing)(2.0), [1 / speed, 1 / speed, -9.81 / speed, 0], atol=1e-11)


def test_nested_vmaps_over_parameters_inputs_and_times_give_the_eager_runs():
    def end(length, torque, span):
        u = jp.hold(np.array([0, 0.5]), jnp.stack([torque, -torque]))
        return simulate(PENDULUM.with_params(l=length), [[0.5], [1]], t=span * TIMES, u=u).q

    grids = np.array([0.5, 1, 2]), np.array([0.1, 0.4]), np.array([1.0, 2])
    mapped = end
    for axes in [(None, None, 0), (None, 0, None), (0, None, None)]:
        mapped = jax.vmap(mapped, axes)
    found = jax.jit(mapped)(*grids)
    for index in np.ndindex(3, 2, 2):
        expected = end(*(grid[k] for grid, k in zip(grids, index, strict=True)))
        assert_allclose(found[index], expected, atol=1e-11)


def test_a_run_from_jit_is_the_eager_one():
    run, eager = jax.jit(lambda q: simulate(PENDULUM, q))(1.0), simulate(PENDULUM, 1.0)
    assert (run.engine, run.device, run.steps) == ("kernel", "cpu", eager.steps)
    assert_array_equal(run.q, eager.q)


def test_the_gradient_at_rest_is_right_although_the_motion_needs_no_steps():
    def end(torque):
        return simulate(jp.systems.pendulum(g=1), 0, t=[0, 20], u=torque, tol=1e-10).q[1, 0]

    assert jax.grad(end)(0.0) == pytest.approx(1 - np.cos(20), abs=1e-8)


def test_bad_values_fail_and_give_no_numbers():
    def end(q0, t):
        run = simulate(PENDULUM, q0, t=t, max_steps=100)
        return run.q[-1, 0], run.status

    both = jax.jit(lambda q0, t: jax.jvp(lambda q0: end(q0, t), (q0,), (1.0,), has_aux=True))
    for q0, t, status in [
        (np.nan, [0, 1, 2.0], jp.Status.BAD_START),
        (1.0, [0, 2, 1.0], jp.Status.BAD_START),
        (1.0, [0, 1, 500.0], jp.Status.MAX_STEPS),
    ]:
        value, slope, ending = both(q0, np.array(t))
        assert np.isnan(value) and np.isnan(slope) and ending == status


def test_a_derivative_that_fails_by_itself_is_nan():
    def end(torque):
        return simulate(PENDULUM, 0, t=[0, 500], u=torque, max_steps=50).q[1, 0]

    value, slope = jax.value_and_grad(end)(0.0)
    assert value == 0 and np.isnan(slope)


@pytest.mark.slow
def test_a_derivative_by_an_output_time_is_the_rate():
    slope = jax.grad(lambda t: simulate(PENDULUM, 1.0, t=jnp.stack([0, t])).q[1, 0])(2.0)
    assert slope == pytest.approx(simulate(PENDULUM, 1.0, t=[0, 2]).v[1, 0], rel=1e-8)
