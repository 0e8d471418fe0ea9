"""What a new user does first: typing, reloading, sharing, reading values and saving."""

import contextlib
import math
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from matplotlib.colors import to_hex
from playwright.sync_api import expect

import jaxpend as jp
from jaxpend.cli.explore import first_view, map_command
from jaxpend.explorer import tiles
from jaxpend.explorer.server import serving
from tests.explorer.browsing import (
    box,
    closed_dialog,
    copied,
    drawn,
    ends,
    enter,
    finish,
    linked,
    middle,
    next_frame,
    reload,
    type_in,
    visit,
    watch_canvases,
    written,
)

pytestmark = pytest.mark.slow

LONG = "the_stiffness_of_the_spring_that_holds_the_slider"
RUNAWAY = f"""
name = "a slider on a spring that softens until it lets go, as measured on the second rig"
coordinates = ["position_of_the_slider"]
lagrangian = "position_of_the_slider_dot^2 / 2 - V"
expressions.V = "{LONG} * position_of_the_slider^2 / 2 - position_of_the_slider^4 - tilt"
parameters = {{ {LONG} = 3, tilt = 1e-6 }}
"""


@contextlib.contextmanager
def exploring(name, port=0, **options):
    given = {"size": 64} | options
    with serving(first_view(name, given), lambda x: map_command(name, given, x), port) as address:
        yield address


@pytest.fixture(scope="module")
def rods():
    with exploring("double-pendulum", horizon=2.0) as address:
        yield address


@pytest.fixture
def page(tab, rods):
    return visit(tab, rods)


@pytest.fixture
def runaway(tmp_path):
    (tmp_path / "runaway.toml").write_text(RUNAWAY)
    return {"name": str(tmp_path / "runaway.toml"), "measure": "ftle", "horizon": 1.0}


def press(page, button):
    """Click as a hand does, without waiting for the button to be ready."""
    page.mouse.click(*middle(page, button), delay=30)


def pointed_at(page, right, up):
    """Return the value and the start that the page gives for a place off the map's middle."""
    x, y = middle(page)
    page.mouse.move(x + right, y - up)
    next_frame(page)
    found = re.match(r"(.+) at \w+ = (\S+), \w+ = (\S+)", page.inner_text("#readout"))
    return found[1], float(found[2]), float(found[3])


def pick(page, right, up):
    x, y = middle(page)
    page.mouse.click(x + right, y - up)
    shown(page)


def shown(page):
    expect(page.locator("#value")).to_contain_text(": ")


def mapped(x, y, measure, horizon, tol=1e-8):
    """Return the value that `chaos_map` gives for one start of the rods."""
    axes = [(name, a - math.ulp(a), a + math.ulp(a)) for name, a in (("theta1", x), ("theta2", y))]
    chaos = jp.chaos_map(jp.systems.double_pendulum(), *axes, 1, measure, horizon, tol=tol)
    assert (chaos.x[0], chaos.y[0]) == (x, y)
    return chaos.values.item()


def number(text):
    return float(text.replace("−", "-"))


def test_a_value_that_is_typed_and_not_entered_counts_for_the_next_drag_or_click(page, downloaded):
    type_in(page, "m2", "2.5")
    x, y = middle(page)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 40, y, steps=2)
    page.mouse.up()
    finish(page)
    link = linked(page)
    assert "m2:2.5" in link["set"] and ends(link, "x")[1] < 3
    expect(box(page, "m2")).to_have_value("2.5")

    type_in(page, "m2", "3.5")
    press(page, "#copy-command")
    assert "m2=3.5" in closed_dialog(page)

    enter(page, "l1", "0")
    expect(page.locator("#save")).to_be_disabled()
    watch_canvases(page)
    type_in(page, "l1", "0.5")
    press(page, "#save")
    downloaded()
    texts = written(page, "")
    assert "double-pendulum, l1 = 0.5, m2 = 3.5, tol 1e−8" in texts
    assert not any("unfinished" in text for text in texts)


def test_a_reload_follows_an_edited_model_and_keeps_what_was_changed_on_the_page(tab, runaway):
    with exploring(**runaway) as address:
        enter(visit(tab, address), "tilt", "2")
        expect(tab).to_have_url(re.compile("tilt:2"))
        finish(tab)
        link = copied(tab, "#copy-link")
    assert runaway["name"] not in link and "runaway.toml" in link
    with open(runaway["name"], "w") as file:
        file.write(RUNAWAY.replace("= 3,", "= 5,"))
    with exploring(**runaway | {"horizon": 0.5}, port=urlsplit(address).port):
        reload(tab, "tilt")
        for name, value in {LONG: "5", "tilt": "2", "Horizon (s)": "0.5"}.items():
            expect(box(tab, name)).to_have_value(value)
        visit(tab, link)
        expect(tab.locator("#doubt")).to_contain_text("The model has changed")
        expect(box(tab, "Horizon (s)")).to_have_value("1")


def test_a_link_says_if_it_was_made_for_another_system_and_carries_its_settings(page, rods):
    own = urlsplit(copied(page, "#copy-link")).fragment
    with exploring("double-pendulum", kind="point", horizon=0.1) as address:
        points = urlsplit(copied(visit(page, address), "#copy-link")).fragment
    with exploring("double-pendulum", sets=["m2=3"], horizon=0.1) as address:
        heavy = urlsplit(copied(visit(page, address), "#copy-link")).fragment
        expect(visit(page, f"{address}#{own}").locator("#doubt")).to_be_visible()
    visit(page, f"{rods}#{points}")
    expect(page.locator("#doubt")).to_contain_text("made for “double-pendulum --kind point”")
    visit(page, f"{rods}#{heavy}")
    expect(box(page, "m2")).to_have_value("3")
    expect(page.locator("#doubt")).to_be_hidden()


def test_the_film_keeps_the_links_rigid_at_the_longest_horizon(tab, rods):
    # Where no pixel flips the map costs nothing, and the pick may lie anywhere.
    visit(tab, f"{rods}#x=theta1:0:0.1&y=theta2:0:0.1&horizon=1000&pick=2:2.5")
    shown(tab)
    watch_canvases(tab)
    for share in (0, 0.12345, 0.50033, 0.77777, 0.99991):
        tab.locator("#time").fill(str(share))
    chains = [path for canvas, width, path in tab.evaluate("strokes") if width == 3]
    lengths = np.linalg.norm(np.diff(chains, axis=1), axis=-1)
    assert lengths.size >= 16 and np.ptp(np.array(chains)[:, -1], axis=0).min() > 30
    np.testing.assert_allclose(lengths, lengths[0, 0], rtol=1e-5)


def test_a_view_that_meets_the_limit_of_time_still_gives_values(tab, rods, monkeypatch):
    monkeypatch.setattr(tiles, "MOST_SECONDS", 0)
    visit(tab, f"{rods}#size=256&measure=final_theta1")
    expect(tab.locator("#note")).to_contain_text("Refining stopped")
    value, x, y = pointed_at(tab, 90, 70)
    assert "coarse" in tab.inner_text("#readout")
    assert number(value) == pytest.approx(mapped(x, y, "final_theta1", 2), rel=1e-5)


def test_the_start_that_is_shown_gives_the_same_value_in_chaos(tab, rods, run_command, capsys):
    visit(tab, f"{rods}#x=theta1:2.1:2.8&y=theta2:2.2:2.9&horizon=30&measure=final_theta1")
    tab.focus("#map")
    tab.keyboard.press("ArrowLeft")  # the pixels that are kept have the starts of the old view
    finish(tab)
    value, x, y = pointed_at(tab, 40, 30)
    expected = mapped(x, y, "final_theta1", 30)
    assert number(value) == pytest.approx(expected, rel=1e-5)
    assert abs(mapped(round(x, 6), y, "final_theta1", 30) - expected) > 0.1

    pick(tab, 40, 30)
    assert tab.inner_text("#picked") == f"theta1 = {x}, theta2 = {y}"
    assert tab.inner_text("#value").startswith(f"final theta1 (rad): {expected:.6g}")
    run_command(copied(tab, "#copy-pixel"), "1")
    assert f"median {expected:.4g}" in capsys.readouterr().out


def test_a_pick_plays_the_same_motion_after_a_deep_zoom_and_a_reload(tab, rods):
    def played():
        shown(tab)
        tab.locator("#time").fill("1")
        return tab.inner_text("#motion"), drawn(tab, "#swing"), drawn(tab, "#apart")

    visit(tab, f"{rods}#x=theta1:2.1:2.8&y=theta2:2.2:2.9&horizon=40")
    pick(tab, 0, 0)
    before = played()
    tab.mouse.wheel(0, -4000)
    expect(tab.locator("#status")).to_contain_text("tol 1e−13")
    reload(tab, "theta1:2.[^1].*pick")
    assert played() == before


def test_a_bad_value_or_another_axis_loses_nothing_else(page):
    page.click("#zoom-in")
    enter(page, "m2", "2")
    zoomed = linked(page)
    page.select_option("#x", "g")
    page.select_option("#x", "theta1")
    assert linked(page) == zoomed and ends(zoomed, "x")[1] == pytest.approx(np.pi / 2)

    enter(page, "l1", "0")
    reload(page, "l1:0")
    expect(page.locator("#error")).to_contain_text("l1 must be positive")
    assert linked(page) == zoomed


def test_the_keyboard_gets_the_value_and_the_charts_mark_the_flip(tab, rods):
    visit(tab, f"{rods}#x=theta1:2.5:3&y=theta2:0:0.5&horizon=5")
    watch_canvases(tab)
    tab.focus("#map")
    tab.keyboard.press("Enter")
    shown(tab)
    x, y = map(float, re.findall(r"= ([^,]+)", tab.inner_text("#picked")))
    flip = mapped(x, y, "flip_time", 5)
    assert 0.5 < flip < 5 and tab.inner_text("#value") == f"flip time (s): {flip:.6g}"
    lines = [path for _, width, path in tab.evaluate("strokes") if width == 1.5]
    width = tab.locator("#angles").bounding_box()["width"]
    assert len(lines) == 3 and (lines[0][0][0] - 42) / (width - 52) == pytest.approx(flip / 5, 0.01)
    assert "flipped" not in written(tab, "swing")
    tab.locator("#time").fill("1")
    assert "flipped" in written(tab, "swing")


def test_a_failed_pixel_gives_its_cause(tab, runaway):
    with exploring(**runaway) as address:
        visit(tab, address)
        assert pointed_at(tab, 130, 150)[0].startswith("failed")
        pick(tab, 130, 150)
        expect(tab.locator("#value")).to_contain_text("the motion blew up or met a singularity")


def test_basins_settle_by_default_and_each_colour_is_tied_to_its_magnet(tab, downloaded):
    with exploring("magnetic-pendulum", x="x:-2:2", y="y:-2:2", measure="basin") as address:
        visit(tab, address)
        expect(box(tab, "Horizon (s)")).to_have_value("60")
        watch_canvases(tab)
        pick(tab, 80, 0)
        key = tab.locator("#key li").all()
        words = [entry.inner_text() for entry in key]
        nearest = next(text for text in words if text.endswith("y = 0"))  # the magnet at +x
        expect(tab.locator("#value")).to_have_text(f"attractor: {nearest.replace(':', ',', 1)}")
        assert {"0", "1", "2"} <= set(written(tab, "swing"))
        tab.click("#save")
        saved = downloaded()
        assert len(words) == 3 and set(words) <= set(written(tab, ""))

        picture = saved[72 + 8 :: 16, 152 + 8 :: 16][:64, :64, :3]
        assert np.mean(picture.sum(axis=-1) == 0) < 0.005  # black is unsettled, or a number
        for entry, text in zip(key, words, strict=True):
            x, y = map(float, re.findall(r"= ([^,]+)", text))
            beside = picture[round(31.5 - 16 * y), round(31.5 + 16 * x) + 2]
            assert to_hex(beside) == entry.evaluate("x => x.style.getPropertyValue('--colour')")


def test_nothing_is_cut_in_a_narrow_window_or_in_a_saved_picture(tab, runaway, downloaded):
    tab.set_viewport_size({"width": 360, "height": 700})
    with exploring(**runaway, sets=[f"{LONG}=4"]) as address:
        visit(tab, address)
        expect(box(tab, "tilt")).to_have_value("1e-6")
        enter(tab, LONG, "4.123456789")
        finish(tab)
        tab.locator("#map").scroll_into_view_if_needed()
        pick(tab, 0, 0)
        assert pointed_at(tab, 5, 5)
        cut = tab.evaluate("""() => [...document.querySelectorAll("html, h1, label, p, li, input")]
            .filter((x) => x.scrollWidth > x.clientWidth + 1 && x.type !== "range"
                || x.getBoundingClientRect().right > innerWidth)
            .map((x) => x.outerHTML.slice(0, 80))""")
        assert not cut
        watch_canvases(tab)
        tab.click("#save")
        downloaded()
        text = "".join(written(tab, ""))
        assert "as measured on the second rig, 1 s" in text and f"{LONG} = 4.123456789" in text
        assert "tilt" not in text
