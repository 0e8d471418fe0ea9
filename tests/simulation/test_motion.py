"""Known motions, from closed forms or from SymPy with SciPy, on both engines."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ellipj

import jaxpend as jp
from jaxpend.systems import double_pendulum, pendulum

OSCILLATOR = jp.System(
    lambda q, v, t, p: v[0] ** 2 / 2 - p["k"] * q[0] ** 2 / 2,
    coords=("x",),
    params={"k": 1.0, "c": 0.0},
    dissipation=lambda q, v, t, p: p["c"] * v[0] ** 2 / 2,
    inputs=("u",),
    force=lambda q, v, t, p, u: u,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "state"),
    [
        ("rod", [-2.0754226125, 12.7334305389, -3.2982248668, -4.2137608238]),
        ("point", [-1.4107066889, -4.0417168789, -1.9841473060, -5.4295256254]),
    ],
)
def test_a_double_pendulum_reaches_the_known_state(engine, kind, state):
    run = jp.simulate(double_pendulum(kind), [2, 2], t=[0, 5], tol=1e-14, engine=engine)
    assert run.ok and run.engine == engine and run.q.shape == (2, 2)
    assert_allclose([*run.q[-1], *run.v[-1]], state, atol=2e-9, rtol=0)
    assert abs(run.energy_error) < 1e-11


@pytest.mark.slow
def test_the_period_grows_with_the_amplitude_as_known(engine):
    bottom = jp.Event(lambda q, v, t, p: q[0], terminal=True)
    q0 = np.radians([[90], [170], [179]])
    run = jp.simulate(pendulum(g=1), q0, t=[0, 10], tol=1e-13, engine=engine, events=[bottom])
    assert_allclose(4 * run.t_end / (2 * np.pi), [1.180340599, 2.439362720, 3.901065160], atol=1e-9)


def test_a_long_small_swing_keeps_its_phase(engine):
    run = jp.simulate(pendulum(g=1), 0.1, t=[0, 1000], tol=1e-14, engine=engine)
    assert run.q[-1, 0] == pytest.approx(0.0939885398, abs=1e-10)


def test_outputs_between_steps_follow_the_elliptic_function(engine):
    t, k = np.linspace(0, 20, 2001), np.sin(1.0)
    run = jp.simulate(pendulum(g=1), 0, 2 * k, t=t, tol=1e-13, engine=engine)
    assert run.steps < len(t) / 4
    assert_allclose(run.q[:, 0], 2 * np.arcsin(k * ellipj(t, k**2)[0]), atol=1e-11, rtol=0)


def test_a_held_input_gives_the_known_response(engine):
    u = jp.hold([0, 1, 2, 3], [1, 0.5, -0.5, 0.3])
    run = jp.simulate(OSCILLATOR.with_params(k=0, c=1), 0, t=np.arange(5), u=u, engine=engine)
    assert_allclose(
        run.v[1:, 0], [0.6321205588, 0.5486044373, -0.1142399856, 0.1476096256], atol=1e-10
    )
    assert run.u[:, 0].tolist() == [1, 0.5, -0.5, 0.3, 0.3]
    assert abs(run.energy_error) < 1e-9 and run.work == pytest.approx(run.v[-1, 0] ** 2 / 2)


@pytest.mark.parametrize(
    "samples", [([0, 5, 5.001, 7], [0, 100, 0, 0]), ([5, 5.001, 6, 7], [100, 0, 0, 0])]
)
def test_a_short_pulse_is_not_stepped_over(engine, samples):
    run = jp.simulate(OSCILLATOR, 0, t=[0, 1, 2, 5.001, 9], u=jp.hold(*samples), engine=engine)
    assert run.v[3, 0] == pytest.approx(0.0999999833, abs=1e-10)
    assert run.v[4, 0] == pytest.approx(100 * (np.sin(4) - np.sin(3.999)), abs=1e-9)
    assert run.rejected_steps < 5


@pytest.mark.slow
def test_a_batch_of_interpolated_inputs_is_integrated_exactly(engine):
    t, values = np.array([-1, 1, 2, 2.5]), np.array([[0, 2, 0, 1], [1, 1, 1, 1.0]])
    u = jp.interpolate(t, values[..., None])
    run = jp.simulate(OSCILLATOR.with_params(k=0), 0, t=[0, 1.5, 4], u=u, engine=engine)
    assert_allclose(run.v[..., 0], [[0, 2.25, 4.25], [0, 1.5, 4]], atol=1e-13)
    assert_allclose(run.u[..., 0], [[1, 1, 1], [1, 1, 1]])


def test_a_pulse_in_an_input_function_is_seen(engine):
    def u(t, q, v):
        return jnp.where((t > 5) & (t < 5.1), 1.0, 0.0)

    run = jp.simulate(OSCILLATOR.with_params(k=0), 0, t=np.linspace(0, 10, 101), u=u, engine=engine)
    assert run.v[-1, 0] == pytest.approx(0.1, abs=1e-7)


def test_a_lagrangian_that_reads_the_time_follows_its_closed_form(engine):
    """A charge in a magnetic field, with a mass that grows as exp(t): v spirals and decays."""

    def L(q, v, t, p):
        return jnp.exp(t) * (v @ v / 2) + jnp.exp(t) * q[0] * v[1] * p["B"]

    t = np.linspace(2, 5, 7)
    run = jp.simulate(jp.System(L, ("x", "y"), {"B": 2.0}), [0, 0], [1, 0], t=t, engine=engine)
    # exp(t) (ẏ + Bx) is conserved and zero, so ẍ + ẋ + B² x = 0.
    omega, s = np.sqrt(3.75), t - 2
    assert_allclose(run.q[:, 0], np.exp(-s / 2) * np.sin(omega * s) / omega, atol=1e-9)
    assert_allclose(run.v[:, 1], -2 * run.q[:, 0], atol=1e-9)
    assert abs(run.energy_error) < 1e-7 < abs(run.work)


@pytest.mark.slow
def test_starts_parameters_and_constant_inputs_batch_together(engine):
    k, u, t = np.linspace(1, 4, 70), np.linspace(-1, 1, 70), np.linspace(0, 3, 4)
    run = jp.simulate(
        OSCILLATOR.with_params(k=k), u[:, None] ** 2, t=t, u=u[:, None], engine=engine
    )
    rest = (u / k)[:, None]
    assert run.ok.shape == (70,) and run.ok.all()
    assert_allclose(
        run.q[..., 0], rest + (u[:, None] ** 2 - rest) * np.cos(np.outer(k**0.5, t)), atol=1e-9
    )


def test_float32_meets_its_tolerance_at_a_late_start(engine):
    t = 1e9 + np.linspace(0, 3, 4)
    run = jp.simulate(OSCILLATOR, 1, t=t, tol=1e-6, dtype="float32", engine=engine)
    assert run.q.dtype == np.float32
    assert_allclose(run.q[:, 0], np.cos(t - t[0]), atol=1e-5)
