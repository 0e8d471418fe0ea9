"""The page in real browsers, served by the real command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from tests.explorer.browsing import copied, drawn, ends, enter, finish, linked, middle, visit

pytestmark = pytest.mark.slow

NAME, ANGLE, GRAVITY = "<img src=x> & co", "<b>a:1</b>", "<i>g's</i>"
MODEL = f"""
import jax.numpy as jnp
import jaxpend as jp

system = jp.System(
    lambda q, v, t, p: v[0] ** 2 / 2 + p[{GRAVITY!r}] * jnp.cos(q[0]),
    coords=[{ANGLE!r}],
    angles=[{ANGLE!r}],
    params={{{GRAVITY!r}: 10.0}},
    points=lambda q, t, p: [[0, 0], [jnp.sin(q[0]), -jnp.cos(q[0])]],
    name={NAME!r},
)
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    model = tmp_path_factory.mktemp("explorer") / "my model.py"
    model.write_text(MODEL)
    command = [sys.executable, "-m", "jaxpend", "explore", f"{model}:system", "--size", "64"]
    command += ["--horizon", "3", "--port", "0", "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
        assert not server.communicate()[1]


@pytest.fixture
def page(tab, address):
    return visit(tab, address)


def test_after_a_zoom_a_slider_and_a_pan_the_saved_picture_is_the_commands(
    page, run_command, downloaded
):
    x, y = middle(page)
    page.mouse.move(x + 60, y - 80)
    page.mouse.wheel(0, -400)
    expect(page.locator("#status")).to_contain_text("Done · zoom 2.7×")
    zoomed = linked(page)
    assert ends(zoomed, "x").mean() > 0 and ends(zoomed, "y").mean() > 0

    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 50, y, steps=3)
    page.mouse.up()
    finish(page)
    panned = linked(page)
    shift = (ends(panned, "x") - ends(zoomed, "x")) / np.ptp(ends(zoomed, "x")) * 64
    assert shift[0] < -1 and panned["y"] == zoomed["y"]
    np.testing.assert_allclose(shift, round(shift[0]))

    page.get_by_role("slider", name=GRAVITY).fill("7.5")
    finish(page)
    page.click("#save")
    saved = downloaded()
    command = copied(page, "#copy-command")
    assert "=7.5" in command
    run_command(command, "64", "--bare")
    # The figure has the map at (152, 72), with 16 pixels for each of its own.
    picture = saved[72 + 8 :: 16, 152 + 8 :: 16][:64, :64, :3]
    expected = imread("map.png")[..., :3]
    assert len(np.unique(expected.reshape(-1, 3), axis=0)) > 50
    np.testing.assert_allclose(picture, expected, atol=3 / 255)  # one level of the palette


def test_a_click_plays_the_motion_and_a_link_restores_all(page):
    enter(page, "Horizon (s)", "2")
    page.click("#zoom-in")
    finish(page)
    x, y = middle(page)
    page.mouse.click(x + 70, y - 40)
    expect(page.locator("#balance")).to_contain_text("Energy is balanced")
    at_the_start = drawn(page, "#swing")
    page.click("#play")
    expect(page.locator("#clock")).not_to_have_text("0.00 s")
    page.locator("#time").fill("0.4")
    expect(page.locator("#clock")).to_have_text("0.80 s")
    assert drawn(page, "#swing") != at_the_start

    link, before = copied(page, "#copy-link"), (drawn(page, "#map"), page.inner_text("#picked"))
    visit(page, link)
    expect(page.locator("#balance")).to_contain_text("Energy is balanced")
    assert (drawn(page, "#map"), page.inner_text("#picked")) == before
    assert drawn(page, "#swing") == at_the_start

    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#picked")).to_contain_text(ANGLE)
    expect(page.locator("#parameters label")).to_have_text(GRAVITY)
    expect(page.locator("img, b, i")).to_have_count(0)


def test_the_page_tells_of_bad_values_bad_links_and_the_end_of_float64(page, address):
    enter(page, "Horizon (s)", "5000")
    expect(page.locator("#error")).to_contain_text("at most 1000 s")
    expect(page.locator("#copy-command")).to_be_disabled()

    page.goto(f"{address}#x=<u>nothing</u>:0:1")
    expect(page.locator("#error")).to_contain_text("Unknown axis '<u>nothing</u>'")
    finish(page)

    page.mouse.move(*middle(page))
    page.mouse.wheel(0, -100_000)
    expect(page.locator("#caution")).to_contain_text("float64 has run out")
    finish(page)
    expect(page.locator("#status")).to_contain_text("tol 1e−15")
    expect(page.locator("#error")).to_be_hidden()
