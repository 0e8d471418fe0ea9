"""Videos as recordings. The films are rendered from SciPy's motion, not from jaxpend's."""

import importlib.util
import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest

import jaxpend as jp
from jaxpend.cli import main

av = pytest.importorskip("av")
pytest.importorskip("cv2")

from experiments.fit_video import ALL, DOUBLE, errors, fitted  # noqa: E402
from experiments.rendering import Film  # noqa: E402
from jaxpend.io.video import decoding  # noqa: E402

PENDULUM = jp.systems.pendulum()
TINY = Film(size=(128, 96), seconds=2.6, rate=20, radius=0.035)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return TINY.save(tmp_path_factory.mktemp("films") / "swing.MP4")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["fit", *shlex.split(line)])
        return (stop.value.code, *capsys.readouterr())

    return run


def true_places(film):
    joints = film.motion()
    return np.array([film.seen(joints(t)) for t in film.times()])


def copied(source, target, **metadata):
    """Put the same frames in another container."""
    options = {"movflags": "use_metadata_tags"} if metadata else {}
    with av.open(str(source)) as old, av.open(str(target), "w", options=options) as new:
        new.metadata.update(metadata)
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    return target


@pytest.mark.slow
def test_the_command_fits_a_film_with_every_fault_and_draws_the_model_over_it(cli, tmp_path):
    film = Film(**ALL | {"hand": 1.0}, seconds=5, size=(256, 192))
    film.save(tmp_path / "swing.mp4")
    status, out, _ = cli("pendulum swing.mp4 --save-track track.csv -o over.mp4 -o fit.nc --json")
    found = json.loads(out)
    assert status == 0
    assert found["params"]["l"] == pytest.approx(0.5, rel=0.005)
    assert found["params"]["b"] == pytest.approx(0.03, rel=0.05)
    assert jp.load("fit.nc").params["l"] == found["params"]["l"]

    track, places = jp.read("track.csv", PENDULUM, quiet=True), true_places(film)[:, 1]
    frames = np.abs(track.t[:, None] - film.times()).argmin(axis=1)
    assert track.t == pytest.approx(film.times()[frames], abs=1e-4)
    assert np.median(np.abs(track.markers[:, 0] @ [1, 1j] - places[frames])) < 0.5

    with av.open("over.mp4") as over:
        drawn = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in over.decode(video=0)]
    assert [t for t, _ in drawn] == pytest.approx(film.times(), abs=1e-3)
    # The track is dotted in cyan, on the bob as the shaking camera saw it.
    for (_, picture), z in zip(drawn[-40::10], places[-40::10], strict=True):
        near = picture[round(z.imag) - 8 :, round(z.real) - 8 :][:17, :17].astype(int)
        assert (near[..., 1:].min(axis=-1) - near[..., 0]).max() > 100


@pytest.mark.slow
def test_a_double_pendulum_with_like_bobs_is_fitted_from_a_phone_on_its_side(tmp_path):
    faults = {"blur": 0.4, "noise": 6, "clutter": True, "roll": 7, "uneven": True}
    film = Film(
        **DOUBLE, **faults, seconds=4, turned=3, says_so=False, colours=((200, 40, 40),) * 2
    )
    result = fitted(film, film.save(tmp_path / "swing.mp4"))
    assert result.ok and (errors(film, result) < [0.005, 0.05]).all()


def test_markers_seen_at_a_slant_give_the_length_and_others_get_no_slant():
    noise = np.random.default_rng(0).normal(0, 0.1, (180, 2))
    for film in (Film(yaw=25, pitch=-20, roll=5), Film(roll=5)):
        z = true_places(film)[:, 1]
        result = jp.fit(
            PENDULUM, jp.Data(film.times(), markers=np.c_[z.real, z.imag] + noise), [*"lb"]
        )
        assert result.ok and (errors(film, result) < [0.002, 0.02]).all()
        assert ("shear" in result.sensor) == bool(film.yaw)


def test_a_large_frame_is_tracked_in_its_own_pixels_within_the_times_asked_for(tiny, monkeypatch):
    monkeypatch.setattr(decoding, "_LONGEST_SIDE", 96)
    data = jp.read(
        copied(tiny, tiny.with_suffix(".mkv")), PENDULUM, between=(0.12, None), quiet=True
    )
    assert data.t == pytest.approx(TINY.times()[3:])
    assert np.abs(data.markers[:, 0] @ [1, 1j] - true_places(TINY)[3:, 1]).max() < 0.6


def test_slow_motion_is_timed_by_the_rate_that_is_given_or_that_the_phone_noted(tiny):
    noted = copied(tiny, tiny.with_name("slow.mp4"), **{"com.android.capture.fps": "160.0"})
    assert jp.read(noted, PENDULUM, quiet=True).t == pytest.approx(TINY.times() / 8)
    assert jp.read(tiny, PENDULUM, rate=80, quiet=True).t == pytest.approx(TINY.times() / 4)


def test_of_two_pendulums_each_hint_leads_to_one(cli, tmp_path):
    replace(TINY, start=(0.4,), neighbour=0.3, size=(160, 96)).save(tmp_path / "two.mp4")
    status, _, error = cli("pendulum two.mp4")
    assert status == 2 and "More than one thing swings" in error
    hints = re.findall(r"--track \d+:\d+", error)
    fits = [json.loads(cli(f"pendulum two.mp4 --free l,b --json {x}")[1]) for x in hints]
    assert sorted(fit["params"]["l"] for fit in fits) == pytest.approx([0.3, 0.5], rel=0.02)


@pytest.mark.parametrize(
    "changes",
    [
        {"start": (0.0,), "noise": 10, "clutter": True, "shake": 0.02, "flicker": 0.2},
        {"seconds": 0.05, "hand": 2.5},  # it is only lifted
        {"post": 0.5, "start": (0.5,)},  # and here mostly hidden
    ],
)
def test_a_film_without_a_plain_swing_is_refused(changes, tmp_path):
    with pytest.raises(jp.Error, match=r"seen to swing|track is lost"):
        jp.read(replace(TINY, **changes).save(tmp_path / "a.mp4"), PENDULUM)


def test_a_rod_and_a_shadow_do_not_pass_for_a_second_link(tmp_path):
    path = replace(TINY, rod=0.02, shadow=True).save(tmp_path / "a.mp4")
    with pytest.raises(jp.Error, match="shows 1 swinging bob, but the system has 2 links"):
        jp.read(path, jp.systems.double_pendulum())


def test_a_fit_is_not_drawn_over_its_own_video(tiny):
    result, before = fitted(TINY, tiny), tiny.read_bytes()
    with pytest.raises(jp.Error, match="is the video that was fitted"):
        result.save(tiny)
    assert tiny.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--track 5", "x:y for each point"),
        ("--track 1:1,2:2,3:3", "for 1 bob"),
        ("--track 500:20", "outside .* 128 × 96"),
        ("--track 5:5", "swings through the points"),
        ("--between 9:10", "runs from 0 to 2.55 s"),
        ("--between 0:0.3", "too few frames"),
        ("--units deg", "is a video. Leave out"),
        ("-o over.gif", r"is an \.mp4"),
        ("--save-track track.txt", r"as a \.csv"),
        ("--save-track a.csv -o a.csv", "both name"),
    ],
)
def test_options_that_do_not_suit_a_video_are_refused(cli, tiny, options, message):
    status, _, error = cli(f"pendulum {tiny} {options}")
    assert status == 2 and re.search(message, error)


def test_a_playlist_does_not_open_the_file_that_it_names(tiny, monkeypatch):
    monkeypatch.chdir(tiny.parent)
    copied(tiny, tiny.with_name("part.ts"))
    listing = tiny.with_name("list.mp4")
    listing.write_text("ffconcat version 1.0\nfile part.ts\n")
    with av.open(listing.name) as unguarded:
        assert next(unguarded.decode(video=0)).width == 128
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\npart.ts\n#EXT-X-ENDLIST\n"
    for text in (listing.read_text(), hls):
        listing.write_text(text)
        with pytest.raises(jp.Error, match="no video of a usual kind"):
            jp.read(listing.name, PENDULUM)


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
def test_a_file_that_is_cut_off_is_one_error(tiny, tmp_path, capfd, share):
    content = tiny.read_bytes()
    (tmp_path / "cut.mov").write_bytes(content[: int(share * len(content))])
    with pytest.raises(jp.Error, match="cut off"):
        jp.read(tmp_path / "cut.mov", PENDULUM)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_PIXELS", "MOST_FRAMES"])
def test_a_video_past_a_limit_is_refused(tiny, monkeypatch, limit):
    monkeypatch.setattr(decoding, limit, 40)
    with pytest.raises(jp.Error, match="past the limit of 40"):
        jp.read(tiny, PENDULUM)


def test_a_missing_extra_and_a_system_without_a_pivot_are_named(tiny, monkeypatch):
    with pytest.raises(jp.Error, match="angles of links on a fixed pivot"):
        jp.read(tiny, jp.systems.cart_pole())
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(jp.Error, match="needs the video extra: pip install"):
        jp.read(tiny, PENDULUM)


def test_a_tag_that_is_not_utf_8_does_not_stop_the_reading(tiny, tmp_path):
    content = tiny.read_bytes()
    assert content.count(b"VideoHandler") == 1
    (tmp_path / "old.mp4").write_bytes(content.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    old, clean = (jp.read(x, PENDULUM, quiet=True) for x in (tmp_path / "old.mp4", tiny))
    np.testing.assert_array_equal(old.markers, clean.markers)
