import gc
import os
from contextlib import nullcontext
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxpend as jp
from jaxpend._platform import with_stack_room
from jaxpend.kernel.tiers import as_one_job

os.environ["JAX_PLATFORMS"] = "cpu"  # `make gpu` has the tests for a real GPU
gc.set_threshold(50_000)  # JAX keeps millions of objects, and walking them often is slow
jp.enable_x64()
matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the tests marked so")


def pytest_collection_modifyitems(config, items):
    def is_exhaustive(item):
        marker, case = (
            item.get_closest_marker("exhaustive"),
            item.name.removeprefix(item.originalname),
        )
        return marker and (not marker.args or any(part in case for part in marker.args))

    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=[*filter(is_exhaustive, items)])
        items[:] = [item for item in items if not is_exhaustive(item)]


def pytest_runtest_protocol(item, nextitem):
    """Outside its own tests, a kernel is optimised for long runs only, not for repeated ones."""
    runner = item.config.pluginmanager.get_plugin("runner")
    with nullcontext() if item.path.parent.name == "kernel" else as_one_job():
        return with_stack_room(lambda: runner.pytest_runtest_protocol(item, nextitem))


@pytest.fixture(scope="session", autouse=True)
def _hypothesis_started():
    """It checks its generator once, through the collector, which sees nothing that is frozen."""
    given(st.none())(lambda _: None)()


@pytest.fixture(scope="session", autouse=True)
def _own_kernel_cache(tmp_path_factory):
    """One for the whole run, which its workers and subprocesses share."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["JAXPEND_CACHE"] = str(
        folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    )


@pytest.fixture(autouse=True)
def _frozen_survivors():
    yield
    gc.freeze()


@pytest.fixture(params=["kernel", "diffrax"])
def engine(request):
    return request.param


@pytest.fixture
def data():
    folder = Path(os.environ.get("JAXPEND_DATA", ""))
    if not (folder / "multiarm").is_dir():
        pytest.skip("JAXPEND_DATA does not name a folder with the multiarm recordings")
    return folder
