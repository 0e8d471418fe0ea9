"""A picture does not depend on the units, or on JAX's 64-bit mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxpend as jp
from jaxpend.plot.animation import _places, frames


def slider(size):
    return jp.System(
        lambda q, v, t, p: (v[0] ** 2 - q[0] ** 2) / 2,
        "x",
        {"size": size},
        points=lambda q, t, p: jnp.array([[0, 0], [q[0], -p["size"]]]),
    )


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_a_mode_is_drawn_in_proportion_to_the_mechanism(size):
    ax = jp.normal_modes(slider(size), [0]).plot(Figure().add_subplot())
    assert np.ptp(ax.lines[-1].get_xdata()) / size == pytest.approx(0.35)


def test_a_small_mechanism_fills_its_film():
    def height(size):
        picture = next(frames(jp.simulate(slider(size), [0], t=[0, 1])))
        return (picture == (31, 119, 180)).all(axis=-1).any(axis=1).sum()

    assert height(1e-12) == pytest.approx(height(1), rel=0.1)


def test_a_fast_motion_is_slowed_down_and_drawn_in_float64():
    t = np.linspace(0, 1e-6, 400)
    run = jp.simulate(jp.systems.pendulum(g=1e14), [1e-3], t=t)
    with jax.enable_x64(False):
        times, places, _, speed = _places(run)
    assert speed == pytest.approx(1e-6 / 5) and places.dtype == np.float64
    np.testing.assert_allclose(places[:, 1, 0], 1e-3 * np.cos(1e7 * times), atol=1e-8)
