import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxpend as jp
from tests.mechanics.mechanisms import BALL, CARTESIAN

DOUBLE = jp.systems.double_pendulum()


@pytest.mark.slow
@pytest.mark.parametrize(("order", "dt"), [(2, 0.01), (4, 0.02), (6, 0.04), (8, 0.04)])
def test_each_symplectic_order_is_what_it_says(order, dt):
    kapitza, t = jp.systems.kapitza(Omega=20, b=0.2), [0, 2]
    exact = jp.simulate(kapitza, 2, t=t, tol=1e-15).q[1, 0]
    errors = [
        jp.simulate(kapitza, 2, t=t, method="symplectic", dt=h, order=order).q[1, 0] - exact
        for h in (dt, dt / 2)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.25)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_symplectic_steps_do_not_let_the_energy_drift_and_name_a_step_that_fails():
    def simulate(t, dt):
        return jp.simulate(DOUBLE, [2, 2], t=t, method="symplectic", dt=dt, order=4)

    run = simulate(np.linspace(0, 500, 3001), 0.005)
    errors = np.abs(jax.jit(jax.vmap(DOUBLE.energy))(run.q, run.v) - run.energy_start)
    assert 1e-6 < errors[-1000:].max() < 1.5 * errors[:1000].max() < 1e-4
    assert "symplectic of order 4, dt 0.005" in run.summary()
    early = simulate(np.linspace(0, 1, 3001), 0.002)
    assert_allclose(early.q, jp.simulate(DOUBLE, [2, 2], t=early.t).q, atol=1e-8)
    failed = simulate(run.t, 2.0)
    assert failed.status == jp.Status.NOT_CONVERGED and np.isnan(failed.q[-1]).all()
    assert "did not converge. Shorten dt" in failed.summary()


@pytest.mark.slow
def test_a_symplectic_step_keeps_areas():
    def flow(x):
        run = jp.simulate(
            jp.systems.pendulum(), x[0], x[1], [0, 3], method="symplectic", dt=0.2, order=2
        )
        return jnp.concatenate([run.q[1], run.v[1]])

    slopes = jax.jit(jax.jacfwd(flow))(jnp.array([2.0, 0.5]))
    assert np.abs(slopes).max() > 2 and np.linalg.det(slopes) == pytest.approx(1, abs=1e-12)


@pytest.mark.slow
def test_a_stiff_spring_is_noticed_and_takes_few_implicit_steps():
    spring, t = jp.systems.elastic_pendulum(k=1e8, c=1e4), np.linspace(0, 20, 41)

    def rate(_, y):
        r, theta, dr, omega = y
        pull = r * omega**2 + 9.81 * np.cos(theta) - 1e8 * (r - 1) - 1e4 * dr
        return [dr, omega, pull, -(2 * dr * omega + 9.81 * np.sin(theta)) / r]

    with pytest.warns(RuntimeWarning, match="stiff: a rate of 1e.04/s.*method='stiff'"):
        explicit = jp.simulate(spring, [1, 1], t=t, tol=1e-8)
    run = jp.simulate(spring, [1, 1], t=t, tol=1e-8, method="stiff")
    expected = solve_ivp(rate, (0, 2), [1, 1, 0, 0], "Radau", t[:5], rtol=1e-9, atol=1e-10)
    assert_allclose(run.q[:5], expected.y[:2].T, atol=1e-7)
    assert_allclose(run.q, explicit.q, atol=1e-7)
    assert run.steps * 30 < explicit.steps


def test_the_trust_report_finds_how_long_chaos_can_be_believed():
    t = np.linspace(0, 60, 601)
    run = jp.simulate(DOUBLE, [[2, 2], [0.3, 0.3]], t=t, tol=1e-8)
    trust = run.check()
    wrong = np.abs(run.q - jp.simulate(DOUBLE, run.q[:, 0], t=t, tol=1e-14).q).max(axis=2) > 1e-3
    assert trust.ok.tolist() == [False, True] and trust.believed_until[1] == 60
    assert trust.believed_until[0] == pytest.approx(t[wrong[0].argmax()], abs=0.3)
    assert "1 of 2 are believed only until" in repr(trust)
    at_the_limit = jp.simulate(DOUBLE, [2, 2], t=t, tol=1e-15).check()
    assert trust.believed_until[0] < at_the_limit.believed_until < 60


def test_a_failed_run_is_believed_only_as_far_as_it_got():
    trust = jp.simulate(BALL, 1, t=np.arange(10)).check()
    assert not trust.ok and trust.believed_until == 4


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (DOUBLE, {"method": "symplectic"}, "dt=0.01"),
        (DOUBLE, {"method": "symplectic", "dt": 0.1, "order": 3}, "2, 4, 6 or 8"),
        (DOUBLE, {"method": "rk4"}, "dt=0.01"),
        (DOUBLE, {"method": "rk4", "dt": 0.1, "order": 4}, "not to 'rk4'"),
        (DOUBLE, {"dt": 0.1}, "belong to method='symplectic'"),
        (DOUBLE, {"method": "stiff", "engine": "kernel"}, "no method 'stiff'"),
        (CARTESIAN, {"method": "symplectic", "dt": 0.1}, "with constraints"),
    ],
)
def test_a_method_that_does_not_fit_is_refused(system, options, message):
    with pytest.raises(jp.Error, match=message):
        jp.simulate(system, [0, 1], t=[0, 1], **options)
