"""A parallelogram swings as a pendulum does, so a run that is ok must agree with one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ellipj, ellipk

import jaxpend as jp

T = np.linspace(0, 4, 41)
PARALLELOGRAM = jp.System(
    lambda q, v, t, p: v @ v / 2 - 2 * 9.81 * jnp.sin(q[0]),
    ("a", "b", "c"),
    constraint=lambda q, t, p: [
        jnp.cos(q[0]) + 2 * jnp.cos(q[1]) - jnp.cos(q[2]) - 2,
        jnp.sin(q[0]) + 2 * jnp.sin(q[1]) - jnp.sin(q[2]),
    ],
)


def released(heights, **options):
    """Let it go from rest, at these angles above its dead point."""
    return jp.simulate(PARALLELOGRAM, heights[:, None] * np.array([1, 0, 1]), t=T, **options)


def errors(run, heights):
    k = np.sin(heights / 2 + np.pi / 4)[:, None]
    angle = 2 * np.arcsin(k * ellipj(ellipk(k**2) - np.sqrt(9.81) * T, k**2)[0]) - np.pi / 2
    return np.abs(run.q - angle[..., None] * [1, 0, 1]).max(axis=(1, 2))


@pytest.mark.exhaustive("diffrax")
@pytest.mark.slow
def test_in_float32_a_run_that_changes_its_branch_is_not_ok(engine):
    heights = np.geomspace(0.02, 1.2, 400)
    with jax.enable_x64(False):
        run = jax.jit(lambda x: released(x, engine=engine))(heights)
    ok, error = np.asarray(run.ok), errors(run, heights)
    assert run.q.dtype == np.float32 and (error > 1).any()
    assert error[ok].max() < 0.05 and ok[heights > 0.4].mean() > 0.8


@pytest.mark.slow
@pytest.mark.exhaustive
def test_in_float64_only_a_very_slow_pass_fails():
    heights = np.geomspace(1e-4, 1.2, 400)
    run = released(heights)
    error = errors(run, heights)
    assert (error > 1).any() and error[run.ok].max() < 1e-3 and run.ok[heights > 0.01].all()
    assert "dead point" in str(run)


@pytest.mark.exhaustive
def test_a_start_at_rest_too_near_a_dead_point_is_called_so():
    with pytest.raises(jp.Error, match="rests on a dead point at start 0"):
        released(np.array([1e-5, 1.0]))
