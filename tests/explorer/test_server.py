import base64
import contextlib
import http.client
import json
import socket
import threading
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpend as jp
from jaxpend.cli import main
from jaxpend.cli.explore import map_command
from jaxpend.cli.naming import find_system
from jaxpend.explorer import tiles
from jaxpend.explorer.menu import Menu
from jaxpend.explorer.motion import one_pixel
from jaxpend.explorer.server import serving
from jaxpend.explorer.view import check_view, salvaged
from jaxpend.plot import colours

# With kind="body", r1 and I1 follow from l1 when the command line builds the system.
GIVEN = {"links": 1, "kind": "body", "sets": ["g=9"]}
SMALL = {"size": 64, "horizon": 2}


def menu_of(system):
    return Menu(system, system.hanging.tolist(), [0.0] * len(system.coords))


@pytest.fixture(scope="module")
def menu():
    return menu_of(find_system("chain", {"links": 1, "kind": "body"}, GIVEN["sets"]))


@pytest.fixture(scope="module")
def port(menu):
    with serving(check_view(menu, {}), lambda view: map_command("chain", GIVEN, view)) as address:
        yield urlsplit(address).port


@contextlib.contextmanager
def request(port, route, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as link:
        text = body if isinstance(body, str | None) else json.dumps(body)
        headers = {"Content-Type": "application/json"} | headers
        link.request("GET" if body is None else "POST", route, text, headers)
        with link.getresponse() as response:
            yield response


def messages(port, route, **body):
    with request(port, f"/api/{route}", body) as response:
        assert response.status == 200, response.read()
        return [json.loads(line) for line in response]


def unpacked(text, dtype="<f4"):
    return np.frombuffer(base64.b64decode(text), dtype)


def tiles_in(stream):
    return [message for message in stream if message["type"] == "tile"]


def assembled(stream, size, key="values", dtype="<f8"):
    whole = np.full((size, size), -1.0)
    for tile in tiles_in(stream):
        if tile["across"] == size:
            side = tile["side"]
            part = whole[tile["row"] :, tile["column"] :][:side, :side]
            part[:] = unpacked(tile[key], dtype).reshape(side, side)
    return whole


def test_the_copied_command_makes_the_values_of_the_tiles(port, run_command):
    view = {"x": ["theta1", 2.6, 2.9], "y": ["theta1_dot", -3, 4], "size": 256, "horizon": 0.7}
    stream = messages(port, "tiles", view=view | {"values": [["l1", 1.5], ["b1", 0.2]]})
    resolutions = [tile["across"] for tile in tiles_in(stream)]
    assert resolutions == sorted(resolutions) and resolutions[0] <= 64
    assert stream[-1] == {"type": "end", "complete": True, "note": ""}

    run_command(stream[0]["command"], "256", "-o", "map.nc")
    chaos = jp.load("map.nc")
    assert (chaos.params["l1"], chaos.params["r1"], chaos.params["g"]) == (1.5, 0.5, 9)
    assert chaos.tol == stream[0]["tol"] == 1e-9
    assert 0.1 < np.isfinite(chaos.values).mean() < 0.9
    np.testing.assert_allclose(assembled(stream, 256), chaos.values, rtol=1e-9)


def test_a_parameter_axis_and_a_start_reach_the_command_and_the_motion(port, run_command):
    view = SMALL | {"x": ["I1", 0.1, 1], "y": ["theta1_dot", 0, 1], "measure": "final_theta1"}
    view["values"] = [["theta1", 2]]
    stream = messages(port, "tiles", view=view)
    run_command(stream[0]["command"], "64", "-o", "map.nc")
    chaos = jp.load("map.nc")
    np.testing.assert_allclose(assembled(stream, 64), chaos.values, atol=1e-12)

    (motion,) = messages(port, "motion", view=view, at=[chaos.x[10], chaos.y[20]])
    ends = [unpacked(run["q"][0])[-1] for run in motion["runs"]]
    np.testing.assert_allclose(ends, chaos.values[20, 10:12], atol=1e-6)
    kinetic, potential, total = map(unpacked, motion["runs"][0]["energies"])
    angle, rate = (unpacked(motion["runs"][0][key][0]) for key in "qv")
    np.testing.assert_allclose(kinetic, (chaos.x[10] + 0.25) * rate**2 / 2, atol=1e-5)
    np.testing.assert_allclose(potential, -9 * 0.5 * np.cos(angle), atol=1e-5)
    np.testing.assert_allclose(total, total[0], atol=1e-5)


def test_a_system_with_states_has_tiles_a_motion_and_a_command():
    given = {"lag": "0.5"}
    home = check_view(menu_of(find_system("pendulum", given, [])), {})
    view = SMALL | {"measure": "final_theta"}
    with serving(home, lambda view: map_command("pendulum", given, view)) as address:
        stream = messages(urlsplit(address).port, "tiles", view=view)
        at = [home.x.centres(64)[10], home.y.centres(64)[30]]
        (motion,) = messages(urlsplit(address).port, "motion", view=view, at=at)
    assert " --lag 0.5 " in stream[0]["command"]
    end = unpacked(motion["runs"][0]["q"][0])[-1]
    assert end == pytest.approx(assembled(stream, 64)[30, 10], abs=1e-5)


def test_a_motion_from_the_very_top_has_no_flip_to_mark(port):
    view = SMALL | {"measure": "final_theta1"}
    flips = [messages(port, "motion", view=view, at=[x, 1])[0]["flip"] for x in (np.pi, 3.1)]
    assert flips[0] is None and flips[1] == pytest.approx(np.pi - 3.1, abs=0.003)


def test_a_pan_computes_only_what_is_new(port):
    stream = messages(port, "tiles", view=SMALL | {"size": 256}, known=[0, 0, 0.5, 1])
    computed = assembled(stream, 256) != -1
    assert computed[:, 128:].all() and not computed[:, :128].any()


def test_work_for_a_view_that_was_left_is_dropped(port, monkeypatch):
    refined, reached, left = [], threading.Event(), threading.Event()

    def held(system, x, y, side, **options):
        if x.high - x.low < 6:
            refined.append(x)
            reached.set()
            left.wait()
        return jp.chaos_map(system, x, y, side, **options)

    monkeypatch.setattr(tiles, "chaos_map", held)
    with request(port, "/api/tiles", {"view": SMALL | {"size": 1024}}):
        assert reached.wait(120)
    with request(port, "/api/menu"):  # by its answer, the server has seen the other close
        left.set()
    monkeypatch.setattr(tiles, "_TILE_SECONDS", 1e9)
    assert messages(port, "tiles", view=SMALL)[-1]["complete"]
    assert len(refined) == 1


def test_the_limits_on_time_and_steps_end_the_work_and_are_told(port, monkeypatch):
    monkeypatch.setattr(tiles, "MOST_SECONDS", 0)
    monkeypatch.setattr(tiles, "MOST_STEPS", 3)
    stream = messages(port, "tiles", view=SMALL | {"size": 1024})
    (tile,) = tiles_in(stream)
    assert colours.FAILED in unpacked(tile["marks"], "u1")
    assert not stream[-1]["complete"]
    assert "stopped after 0 s" in stream[-1]["note"] and "limit of 3 steps" in stream[-1]["note"]


def test_tiles_and_clicks_where_the_constraints_leave_no_start_are_no_failure():
    def lagrangian(q, v, t, p):
        return v @ v / 2 - q[1]

    bead = jp.System(lagrangian, ["x", "y"], constraint=lambda q, t, p: q @ q - 1, hanging=[0, -1])
    view = {"x": ["x", 0, 3], "y": ["x_dot", -1, 1], "measure": "final_y"}
    view |= {"size": 256, "horizon": 0.1}
    with serving(check_view(menu_of(bead), {}), str) as address:
        stream = messages(urlsplit(address).port, "tiles", view=view)
        (refusal,) = messages(urlsplit(address).port, "motion", view=view, at=[2, 0])
        (motion,) = messages(urlsplit(address).port, "motion", view=view, at=[0.6, 0])
    marks = assembled(stream, 256, "marks", "u1")
    assert (marks[:, 86:] == colours.EXCLUDED).all() and not marks[:, :80].any()
    assert "No start there" in refusal["error"]
    np.testing.assert_allclose([unpacked(x)[0] for x in motion["runs"][0]["q"]], [0.6, -0.8])


def test_the_tolerance_tightens_with_the_zoom_until_float64_runs_out(menu):
    def zoomed(width):
        return check_view(menu, {"x": ["theta1", 2, 2 + width]})

    assert [zoomed(x).tol for x in (60, 6, 6e-3, 6e-7, 6e-11)] == [1e-8, 1e-8, 1e-11, 1e-15, 1e-15]
    assert not zoomed(6e-3).caution
    assert "tightest" in zoomed(6e-7).caution
    assert "float64 has run out" in zoomed(6e-11).caution


@given(st.floats(-1e90, 1e90, allow_subnormal=False).filter(lambda x: not 0 < abs(x) < 1e-200))
def test_a_view_of_one_pixel_has_exactly_its_start(menu, x):
    for at in (x, np.nextafter(2.0, 0)):
        assert one_pixel(check_view(menu, {}), at, 0.0).x.centres(1) == at


@given(
    st.sets(st.sampled_from(["x", "measure", "horizon", "size", "l1", "tol"])),
    st.sampled_from([-1, "none", [1], {"a": 1}]),
)
def test_a_link_keeps_every_part_but_the_bad_ones(menu, bad, junk):
    home = check_view(menu, {})
    good = {"x": ["g", 1, 2], "measure": "megno", "horizon": 3, "size": 64}
    link = good | dict.fromkeys(bad - {"l1"}, junk)
    link["values"] = [["l1", junk if "l1" in bad else 2], ["b1", 0.5]]
    view, refusals = salvaged(home, link)
    kept = {key: x for key, x in good.items() if key not in bad}
    kept["values"] = [["b1", 0.5]] + [["l1", 2]] * ("l1" not in bad)
    assert view == check_view(menu, kept | {"y": home.y}) and len(refusals) == len(bad)


def test_a_system_with_one_coordinate_and_no_angle_opens_on_its_phase_plane():
    view = check_view(menu_of(find_system("mass-spring-damper", {}, ["k=100"])), {})
    assert (view.x, view.y, view.measure) == (("x", -1, 1), ("x_dot", -30, 30), "lyapunov")


@pytest.mark.parametrize(
    ("view", "told"),
    [
        (None, "must be a JSON object"),
        ({"size": 100_000}, "size must be one of"),
        ({"horizon": 1e9}, "at most 1000 s"),
        ({"horizon": float("nan")}, "is NaN"),
        ({"horizon": "long"}, "must be real numbers"),
        ({"tol": 1e-15}, "Unknown part of a view"),
        ({"measure": "flip"}, "Did you mean 'flips'"),
        ({"x": ["theta9", 0, 1]}, "Unknown axis"),
        ({"x": ["theta1", 1, 0]}, "is empty"),
        ({"x": ["theta1", 1, 1 + 1e-14]}, "float64 cannot tell"),
        ({"x": ["theta1", 0, 1e300]}, "must lie within"),
        ({"x": ["l1", -1, 1]}, "must be positive"),
        ({"x": ["g", 0, 1], "y": ["g", 0, 1]}, "Both axes"),
        ({"values": [["l1", -1]]}, "must be positive"),
        ({"values": [["l1", [1, 2]]]}, "one number"),
        ({"values": {"l1": 1}}, "list of pairs"),
    ],
)
def test_a_bad_view_is_refused_with_its_cause(port, view, told):
    with request(port, "/api/tiles", {"view": view}) as response:
        assert response.status == 400 and told in json.load(response)["error"]


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "told"),
    [
        ("/", None, {"Host": "example.test"}, 403, "only as 127.0.0.1"),
        ("/", None, {"Host": "localhost.example.test:80"}, 403, "only as 127.0.0.1"),
        ("/api/tiles", {"view": {}}, {"Origin": "http://example.test"}, 403, "its own page"),
        ("/api/tiles", {"view": {}}, {"Content-Type": "text/plain"}, 415, "Send JSON"),
        ("/api/tiles", "{", {}, 400, "not a JSON object"),
        pytest.param("/api/tiles", " " * (2**18 + 1), {}, 413, "Send less", id="large"),
        ("/api/motion", {"view": {}, "at": [1]}, {}, 400, "2 numbers"),
        ("/api/motion", {"view": {}, "at": [1, 1], "tol": 0.1}, {}, 400, "No view has"),
        ("/api/view", {"view": {"values": 1}}, {}, 400, "JSON object"),
        ("/../routes.py", None, {}, 404, "no such page"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(port, route, body, headers, status, told):
    with request(port, route, body, **headers) as response:
        assert response.status == status and told in json.load(response)["error"]


def test_the_server_listens_on_loopback_only_and_answers_through_a_tunnel(port):
    listening = [x.laddr for x in psutil.Process().net_connections() if x.status == "LISTEN"]
    assert [x.ip for x in listening if x.port == port] == ["127.0.0.1"]
    with request(port, "/", Host="localhost:9000") as response:
        assert response.status == 200 and b"<canvas" in response.read()


def test_a_busy_port_is_named_with_the_cure(capsys):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(SystemExit) as stop:
        main(["explore", "pendulum", "--port", str(busy := other.getsockname()[1])])
    assert stop.value.code == 2
    assert f"Port {busy} is in use. Choose another with --port" in capsys.readouterr().err
