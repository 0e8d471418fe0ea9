import csv
import dataclasses
import functools
import shutil
import subprocess
import sys

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from PIL import Image

import jaxpend as jp

ODD = jp.System(
    lambda q, v, t, p: p["M"] * v @ v / 2 + p["m"] * jnp.cos(q) @ p["a/b"]["weights"],
    coords=("=cmd()", "$\\θ,x$"),
    params={"M": 2.0, "m": 3.0, "a/b": {"weights": np.ones(2), "spare": 1.0}},
    angles=("=cmd()",),
)


@functools.cache
def example(name):
    cart = jp.systems.chain(1, "body", "up", cart=True, l1=[0.5, 1, 2])
    events = [jp.Event(lambda q, v, t, p: v[1]), jp.Event(lambda q, v, t, p: q[0] - 1e3)]
    t = np.linspace(0, 4, 9)
    return {
        "run": lambda: jp.simulate(
            cart.with_params(l1=1, r1=0.5, I1=0.1), [0, 1], t=t, events=events
        ),
        "batch": lambda: jp.simulate(cart, [0, 1], t=t, u=jp.hold([1], [2]), events=events),
        "odd": lambda: jp.simulate(ODD.with_params(m=5), [1, 2], t=t),
        "map": lambda: jp.chaos_map(jp.systems.double_pendulum(m2=2), shape=(6, 8), max_steps=60),
    }[name]()


def assert_same(a, b):
    assert type(a) is type(b) and a.summary() == b.summary()
    for field in dataclasses.fields(a):
        x, y = (jax.tree.leaves(getattr(result, field.name)) for result in (a, b))
        assert len(x) == len(y), field.name
        for mine, theirs in zip(x, y, strict=True):
            np.testing.assert_array_equal(mine, theirs, err_msg=field.name)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("name", ["run", "batch", "map"])
def test_a_result_comes_back_whole_with_its_built_in_system(name, suffix, tmp_path):
    result, path = example(name), tmp_path / f"résultat 1{suffix}"
    example("odd").save(path)
    result.save(path)
    loaded = jp.load(path)
    assert_same(loaded, result)
    assert loaded.system.lagrangian == result.system.lagrangian
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_python_system_is_handed_back_in(suffix, tmp_path):
    path, again = tmp_path / f"odd{suffix}", tmp_path / "again.nc"
    example("odd").save(path)
    bare = jp.load(path)
    assert bare.system is None and bare.params["m"] == 5 and bare.coords == ODD.coords
    bare.save(again)
    assert_same(jp.load(again, system=ODD), example("odd"))
    with pytest.raises(jp.Error, match="does not match"):
        jp.load(path, system=jp.systems.double_pendulum())


def test_the_dataset_is_labelled():
    dataset = example("batch").to_xarray()
    assert dataset.q.dims == ("trajectory", "t", "coord") and dataset.attrs["jaxpend_format"] == 1
    np.testing.assert_array_equal(dataset.q.sel(coord="theta1"), example("batch").q[..., 1])


def test_a_csv_holds_every_digit_and_no_formula(tmp_path):
    for name in ("odd", "batch", "map"):
        example(name).save(tmp_path / f"{name}.csv")
    header, *rows = csv.reader((tmp_path / "odd.csv").read_text("utf-8").splitlines())
    assert header[:3] == ["t (s)", "'=cmd() (rad)", "$\\θ,x$"]
    np.testing.assert_array_equal(np.array(rows, float)[:, 1:3], example("odd").q)
    batch, pixels = (
        np.loadtxt(tmp_path / f"{n}.csv", delimiter=",", skiprows=1) for n in ("batch", "map")
    )
    np.testing.assert_array_equal(batch[batch[:, 0] == 2, 2:4], example("batch").q[2])
    np.testing.assert_array_equal(pixels[:, 2].reshape(6, 8), example("map").values)


def picture_of(name, folder):
    example(name).save(folder / "picture.png")
    with Image.open(folder / "picture.png") as picture:
        return np.asarray(picture.convert("RGB")).astype(int)


def test_a_picture_traces_the_coordinate_against_time(tmp_path):
    run, blue = example("odd"), (picture_of("odd", tmp_path) == (31, 119, 180)).all(axis=-1)
    rows, columns = np.nonzero(blue)
    across = np.interp(columns, [columns.min(), columns.max()], run.t[[0, -1]])
    assert np.corrcoef(-rows, np.interp(across, run.t, run.q[:, 0]))[0, 1] > 0.999


def test_the_picture_of_a_batch_has_a_line_for_each_trajectory(tmp_path):
    pixels = picture_of("batch", tmp_path)
    top_panel = pixels[: len(pixels) * 2 // 5]
    orange = top_panel[..., 0] - top_panel[..., 2] > 40
    crossings = (np.diff(orange.astype(int), axis=0) > 0).sum(axis=0)
    assert np.median(crossings) == 3


def test_the_picture_of_a_map_gives_failed_pixels_their_share(tmp_path):
    values, pixels = example("map").values, picture_of("map", tmp_path)
    failed, never = ((pixels == x).all(axis=-1).sum() for x in ((0, 200, 255), (0, 0, 0)))
    assert failed / never == pytest.approx(np.isnan(values).sum() / np.isinf(values).sum(), 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv", ".png", ".pdf", ".gif", ".mp4"])
def test_a_full_disk_is_one_error_and_leaves_the_old_file(suffix, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    resource = pytest.importorskip("resource")

    def contents():
        return {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}

    path = tmp_path / f"run{suffix}"
    run = jp.simulate(jp.systems.pendulum(), [1], t=[0, 0.25])
    run.save(path)  # also fills the caches of bytecode and compiled code, which the limit would cut
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(jp.Error, match="could not be written, and is as it was"):
            run.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before and list(tmp_path.iterdir()) == [path]
    assert not capfd.readouterr().err


def test_a_store_has_one_writer_and_a_killed_one_leaves_no_lock(tmp_path):
    def draw(store):
        return jp.chaos_map(jp.systems.double_pendulum(m2=2), shape=(6, 8), store=store)

    store, link = tmp_path / "map.zarr", tmp_path / "link.zarr"
    link.symlink_to(store)
    code = (
        "import pathlib, sys; from jaxpend.io.atomic import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, store], **pipes) as writer:
        try:
            writer.stdout.readline()
            for write in (draw, example("run").save):
                for path in (store, link):
                    with pytest.raises(jp.Error, match="being written by another job"):
                        write(path)
        finally:
            writer.kill()
    assert not store.exists()
    np.testing.assert_array_equal(draw(store).values, jp.load(store).values)
    assert sorted(tmp_path.iterdir()) == [link, store]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("run.txt", "suffix picks the format"),
        ("no/run.nc", "does not exist"),
        ("mine.zarr", "holds no jaxpend"),
    ],
)
def test_a_bad_destination_is_refused(name, message, tmp_path):
    (tmp_path / "mine.zarr").mkdir()
    (tmp_path / "mine.zarr" / "thesis.tex").write_text("years of work")
    with pytest.raises(jp.Error, match=message):
        example("run").save(tmp_path / name)
    assert (tmp_path / "mine.zarr" / "thesis.tex").exists()


def test_files_that_cannot_be_loaded_say_why(tmp_path):
    for name in ("cut.nc", "newer.nc", "lost.zarr", "table.csv"):
        example("map").save(tmp_path / name)
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:3000])
    with h5py.File(tmp_path / "newer.nc", "r+") as file:
        file.attrs["jaxpend_format"] = 99
    shutil.rmtree(tmp_path / "lost.zarr" / "flip_time" / "c")
    xarray.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for name, message in {
        "cut.nc": "damaged",
        "newer.nc": "has format 99",
        "lost.zarr": "do not match their checksum",
        "table.csv": "is an export",
        "other.nc": "not a result that jaxpend stored",
        "missing.nc": "does not exist",
    }.items():
        with pytest.raises(jp.Error, match=f"{name}.*{message}"):
            jp.load(tmp_path / name)
