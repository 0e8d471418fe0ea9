import subprocess
import sys

import numpy as np
from matplotlib.figure import Figure

import jaxpend as jp


def test_a_run_is_drawn_on_the_given_axes_with_units():
    run, ax = jp.simulate(jp.systems.pendulum(), 1, t=np.linspace(0, 1, 5)), Figure().add_subplot()
    assert run.plot(ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time (s)", "theta (rad)")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), run.q[:, 0])


def test_a_map_is_drawn_the_right_way_up_with_no_flip_in_black():
    chaos = jp.chaos_map(
        jp.systems.pendulum(), ("theta", -np.pi, np.pi), ("theta_dot", 0, 9), (5, 7)
    )
    ax = chaos.plot(Figure().add_subplot())
    (image,) = ax.images
    assert image.origin == "lower" and list(image.get_extent()) == [-np.pi, np.pi, 0, 9]
    np.testing.assert_array_equal(
        image.get_array()[..., :3].sum(axis=-1) == 0, np.isinf(chaos.values)
    )
    assert ax.get_ylabel() == "theta_dot (rad/s)"
    assert ax.xaxis.get_major_formatter()(-np.pi / 2) == "−π/2"


def test_angles_lengths_and_inputs_each_have_a_panel():
    run = jp.simulate(jp.systems.cart_pole(), [0, 1], t=np.linspace(0, 1, 5), u=[2.0])
    angle, cart, force = run.plot(Figure().add_subplot()).figure.axes
    for panel, values in ((angle, run.q[:, 1]), (cart, run.q[:, 0]), (force, [2] * 5)):
        np.testing.assert_array_equal(panel.lines[0].get_ydata(), values)
    assert (angle.get_ylabel(), force.get_xlabel()) == ("theta1 (rad)", "time (s)")


def test_results_load_neither_matplotlib_nor_xarray_before_use():
    code = "import sys, jaxpend.io.loading; print({'matplotlib', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
