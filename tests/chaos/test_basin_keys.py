"""A map of basins says which attractor is which, and runs long enough for them by default."""

import numpy as np
import pytest

import jaxpend as jp


def test_the_default_horizon_settles_a_magnetic_pendulum_and_each_magnet_is_named():
    system = jp.systems.magnetic_pendulum()
    chaos = jp.chaos_map(system, ("x", -3, 3), ("y", -3, 3), 12, "basin", verify=False)
    assert chaos.horizon == 60 and (chaos.values >= 0).all()  # six times 2 / b
    magnets = np.exp(2j * np.pi * np.arange(3) / 3)
    marks = {int(text.get_text()): text.get_position() for text in chaos.plot().texts}
    assert sorted(np.abs(magnets - complex(*at)).argmin() for at in marks.values()) == [0, 1, 2]
    for number, (x, y) in marks.items():
        assert chaos.values[np.abs(chaos.y - y).argmin(), np.abs(chaos.x - x).argmin()] == number
        assert f"{number}: at x = {x:.3g}, y = {y:.3g}" in chaos.summary()
    drawn = np.asarray(system.points(np.zeros(2), 0.0, system.params))
    np.testing.assert_allclose(drawn[drawn[:, 2] == -0.25, :2] @ [1, 1j], magnets, atol=1e-12)


@pytest.mark.parametrize(("b", "horizon"), [(0.0, 10), (0.05, 200), (4.0, 10)])
def test_the_default_horizon_follows_the_damping(b, horizon):
    axes = ("theta", -4, 4), ("theta_dot", -3, 3)
    chaos = jp.chaos_map(jp.systems.pendulum(b=b), *axes, 4, "basin", verify=False)
    assert chaos.horizon == horizon and (not b or not chaos.values.any())
