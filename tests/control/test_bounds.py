"""A passed bound is noticed, whatever the output times."""

import jax
import numpy as np
import pytest

import jaxpend as jp
from jaxpend.control.predictive import rehearsal
from jaxpend.control.robust import verdict

MASS = jp.System(lambda q, v, t, p: v @ v / 2, "x", inputs="f", force=lambda q, v, t, p, u: u)


@pytest.fixture(scope="module")
def braking():
    return jp.mpc(MASS, 1.0, 20, 1, {"x": (-9, 1)}, stages=4, starts=0)


@pytest.mark.parametrize("t", [[0, 20], [0, 1, 20], np.linspace(0, 20, 81)])
def test_a_run_warns_of_the_same_excess_with_any_outputs(braking, t):
    # At full force it stops from v = 2 after 2 s, at x = 2.
    with pytest.warns(RuntimeWarning, match="1 of 2 runs: x is 1 past its own at t = 2 s of run 1"):
        run = jp.simulate(MASS, [[0], [0]], [[0.2], [2]], t, braking)
    assert np.abs(run.q[:, -1]).max() < 0.1


def test_a_controller_with_bounds_can_be_an_argument_of_a_transform(braking):
    run = jax.eval_shape(lambda u: jp.simulate(MASS, 0, 2, np.arange(3.0), u), braking)
    assert run.q.shape == (3, 1)


def test_a_rehearsal_sees_between_its_looks(braking, monkeypatch):
    starts = rehearsal.State(np.zeros((2, 1)), np.array([[0.2], [2]]), np.zeros(0))
    monkeypatch.setattr(rehearsal, "_starts", lambda *_: starts)
    monkeypatch.setattr(rehearsal, "_LOOKS", 1)
    controller = jp.mpc(MASS, 1.0, 20, 1, {"x": (-9, 1)}, stages=4)
    np.testing.assert_allclose(controller.rehearsal.excess * controller._sizes[0], [0, 1], 1e-6)
    assert not controller.ok


def test_robustness_sees_between_its_looks(braking, monkeypatch):
    monkeypatch.setattr(verdict, "_LOOKS_PER_RADIAN", 0)
    monkeypatch.setattr(verdict, "_LOOKS", (2, 2))
    heavy = jp.System(lambda q, v, t, p: v @ v, "x", inputs="f", force=MASS.force)
    found = jp.robustness(braking, heavy, q0=[-4], start=2, params=0, arrive=60, runs=12)
    with pytest.warns(RuntimeWarning, match="could not be kept"):
        x = jp.simulate(heavy, found.q0, t=np.linspace(0, 60, 1201), u=braking).q[..., 0]
    left = (x.max(axis=1) > 1) | (x.min(axis=1) < -9)
    assert 0 < left.sum() < 12 and found.out_of_bounds.tolist() == left.tolist()
