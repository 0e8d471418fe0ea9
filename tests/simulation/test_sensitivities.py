"""The kernel under transforms, against finite differences of eager runs and closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpend as jp
from jaxpend.engines.kernel import directions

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
simulate = functools.partial(jp.simulate, t=TIMES, tol=1e-13, engine="kernel")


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


@pytest.mark.slow
@pytest.mark.parametrize("together", [1, 2], ids=["a tangent each", "several tangents"])
@pytest.mark.parametrize("function", [sampled_input, batch, bouncing, sticking, constrained])
def test_jacobians_in_both_modes_agree_with_finite_differences(function, together, monkeypatch):
    monkeypatch.setattr(directions, "_LARGE_BATCH", 1)
    monkeypatch.setattr(directions, "_MOST_COST", 10**6)
    monkeypatch.setattr(directions, "_MOST_TOGETHER", together)
    z, step = np.array([1.2, 0.8, 0.3]), 1e-6
    expected = np.array([function(z + e) - function(z - e) for e in step * np.eye(3)]).T / step / 2
    assert np.isfinite(expected).all()
    forward, backward = jax.jit(lambda z: (jax.jacfwd(function)(z), jax.jacrev(function)(z)))(z)
    assert_allclose(forward, expected, rtol=1e-5, atol=1e-5)
    assert_allclose(backward, forward, rtol=1e-12, atol=1e-12)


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
    found, expected = (jax.jacfwd(f, range(5))(*at) for f in (simulated, exact))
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


def test_what_the_kernel_cannot_differentiate_names_the_cure():
    def end(q0, t=1.0, **options):
        return simulate(PENDULUM, q0, t=jnp.stack([0, t]), **options).q[1, 0]

    for function, cause in [
        (jax.hessian(end), "second derivatives.*engine='diffrax'"),
        (jax.grad(lambda t: end(1.0, t)), "by the times.*engine='diffrax'"),
        (jax.jit(lambda q0: end(q0, device="gpu")), "runs on the CPU"),
    ]:
        with pytest.raises(jp.Error, match=cause):
            function(1.0)
