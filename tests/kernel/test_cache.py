import os
import subprocess
import sys

import numpy as np
import pytest

from jaxpend.kernel import cache, cpu
from tests.kernel.test_cpu import FLOAT64, riccati, solve


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def builds(monkeypatch):
    made, build = [], cpu.build
    monkeypatch.setattr(cpu, "build", lambda *job: made.append(job) or build(*job))
    return made


def test_a_second_kernel_is_loaded_and_not_compiled(folder, builds):
    job = ([0.3, 0.5], np.linspace(0, 3, 4))
    first, second = (solve(cpu.CpuKernel(riccati(), FLOAT64), *job, tol=1e-9) for _ in range(2))
    assert len(builds) == 1
    np.testing.assert_array_equal(first, second)


def test_another_precision_width_or_processor_has_its_own_entry(folder, builds):
    other = cpu.host()._replace(name="generic")
    for dtype, processor, starts in [
        (FLOAT64, None, [0.3, 0.5]),
        (FLOAT64, None, [0.3]),
        (np.dtype("float32"), None, [0.3, 0.5]),
        (FLOAT64, other, [0.3, 0.5]),
    ]:
        ends = solve(cpu.CpuKernel(riccati(), dtype, processor), starts, np.r_[0, 1.0], tol=1e-5)
        assert ends[0, 1] == pytest.approx(1 / (1 / 0.3 - np.sin(1)), rel=1e-4)
    assert len(builds) == len(list(folder.iterdir())) == 4


def test_another_version_does_not_read_an_entry(folder, monkeypatch):
    cache.cached("key", lambda: b"old")
    monkeypatch.setattr(cache, "_versions", lambda: ("edited", "0.0"))
    assert cache.cached("key", lambda: b"new") == b"new"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-1] + b"?",
        lambda data: data + b"more",
        lambda data: cache._sealed("another name", b"foreign"),
    ],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached("key", lambda: b"code")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("key", lambda: b"again") == b"again"
    assert cache.cached("key", lambda: b"a third time") == b"again"


def test_two_processes_at_once_read_only_whole_entries(folder):
    # Loaded by its path, so that neither process waits for JAX. Each prunes what the other writes.
    script = f"""
import runpy
cached = runpy.run_path({cache.__file__!r})["cached"]
cached.__globals__["MOST_BYTES"] = 350_000
for k in range(600):
    content = bytes([k % 5]) * 100_000
    assert cached(k % 5, lambda: content) == content
"""
    both = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert list(folder.glob("*.kernel"))


def test_the_longest_unused_entries_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for key in "ab":
        cache.cached(key, lambda: b"x" * 1000)
    for entry in folder.iterdir():
        os.utime(entry, (1, 1))
    cache.cached("a", lambda: b"")
    cache.cached("c", lambda: b"x" * 1000)
    assert [bool(cache.cached(key, lambda: b"")) for key in "abc"] == [True, False, True]


@pytest.mark.parametrize("trouble", ["off", "a file in the way", "open to others"])
def test_without_a_usable_folder_nothing_is_kept(folder, monkeypatch, trouble):
    monkeypatch.chdir(folder.parent)
    if trouble == "off":
        monkeypatch.setenv(cache.FOLDER_VARIABLE, "off")
    elif trouble == "a file in the way":
        folder.touch()
    else:
        folder.mkdir()
        folder.chmod(0o777)
    assert [cache.cached("key", lambda x=x: x) for x in (b"1", b"2")] == [b"1", b"2"]
    assert not list(folder.parent.rglob("*.kernel"))
