"""The GPU path from `simulate` down to the driver's entry points, on an emulated driver."""

import ctypes.util
import gc
import json
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpend as jp
from experiments import gpu as gpu_script
from experiments.gpu_checks import KERNEL_CHECKS
from experiments.kernels import last_kernel
from jaxpend.chaos.tally import FIGURES
from jaxpend.cli import main
from jaxpend.engines import choice as engines
from jaxpend.engines import devices
from jaxpend.engines.kernel import equations
from jaxpend.kernel import cuda, ptx
from tests.gpu.emulator import Driver

pytest.importorskip("cuda.bindings")
pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="the emulated driver needs a C compiler"),
    pytest.mark.skipif(
        bool(ctypes.util.find_library("cuda")), reason="a real driver is installed: run make gpu"
    ),
]

PENDULUM, TIMES = jp.systems.pendulum(), np.linspace(0, 2, 5)
STARTS = np.linspace(0, 3, 700)[:, None]


def simulate(**options):
    return jp.simulate(PENDULUM, STARTS, t=TIMES, method="dop853", **options)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    # The bindings keep the library's addresses, so there can be only one in a process.
    Driver.loaded = Driver(tmp_path_factory.mktemp("driver"))
    return Driver.loaded


@pytest.fixture
def driver(library, monkeypatch):
    def recording(function, capability, assembly=ptx.assembly):
        text = assembly(function, capability)
        library.sources[text] = str(function.module)
        return text

    monkeypatch.setattr(ptx, "assembly", recording)
    library.reset()
    cuda.gpus.cache_clear()
    yield library
    equations.kernel_for.cache_clear()
    gc.collect()
    assert (
        not library.violations and not library.memory and not library.streams and not library.pushed
    )
    library.count = 0
    cuda.gpus.cache_clear()


@pytest.fixture
def jax_on_gpu(monkeypatch):
    """Have JAX report a GPU, for which its CPU stands in."""
    monkeypatch.setattr(devices, "default_platform", lambda: "gpu")
    monkeypatch.setattr(
        devices, "jax_devices", lambda platform: tuple(jax.local_devices(backend="cpu"))
    )
    monkeypatch.setattr(engines, "BATCH_FOR_A_GPU", 100)


@pytest.mark.slow
@pytest.mark.parametrize("check", KERNEL_CHECKS, ids=lambda check: check.__name__)
def test_the_checks_of_make_gpu_pass(driver, check):
    check()
    assert {launch["gpu"] for launch in driver.launches} == {0, 1}


def test_threads_refill_over_short_launches_and_a_map_moves_only_its_pixels(driver):
    driver.count, options = 1, {"shape": (120, 150), "horizon": 1.5, "verify": False}
    jp.chaos_map(jp.systems.double_pendulum(), shape=2, device="gpu")
    driver.launches, driver.downloaded = [], 0
    chaos = jp.chaos_map(jp.systems.double_pendulum(), device="gpu", **options)
    on_cpu = jp.chaos_map(jp.systems.double_pendulum(), method="dop853", device="cpu", **options)
    assert_array_equal(chaos.values, on_cpu.values)
    assert len(driver.launches) > 2 and {launch["all_lanes"] for launch in driver.launches} == {256}
    bookkeeping = 256 * 8 * (2 * len(driver.launches) + 3 + len(FIGURES))
    assert driver.downloaded == chaos.values.nbytes + bookkeeping


def test_a_batch_is_cut_to_the_free_memory(driver):
    driver.count, driver.free = 1, 150_000
    assert_array_equal(simulate(device="gpu").q, simulate(device="cpu").q)
    assert max(launch["size"] for launch in driver.launches) < len(STARTS) / 2


def test_ctrl_c_frees_the_gpu(driver):
    def interrupt(ended):
        raise KeyboardInterrupt

    kernel = last_kernel(lambda: simulate(device="gpu"))
    run = kernel.run
    kernel.run = lambda batch, threads: run(batch, progress=interrupt)
    with pytest.raises(KeyboardInterrupt):
        jp.simulate(PENDULUM, STARTS, t=[0, 1e9], method="dop853", device="gpu")


def test_auto_takes_the_gpu_only_where_jax_is_on_it_and_the_batch_is_large(driver, request):
    assert simulate().device == "cpu"
    request.getfixturevalue("jax_on_gpu")
    assert "kernel on the GPU" in simulate().summary()
    assert jp.simulate(PENDULUM, STARTS[:9], t=TIMES).device == "cpu"


def loosen_the_tolerance(driver):
    driver.tamper = lambda values: values.update(tol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        (loosen_the_tolerance, "disagrees with the CPU"),
        (lambda driver: driver.failing.update(cuLaunchKernel=700), "CUDA_ERROR_ILLEGAL_ADDRESS"),
        (lambda driver: driver.failing.update(cuModuleLoadData=218), "CUDA_ERROR_INVALID_PTX"),
    ],
)
def test_a_faulty_gpu_kernel_warns_under_auto_and_raises_on_request(
    driver, jax_on_gpu, sabotage, cause
):
    sabotage(driver)
    with pytest.warns(RuntimeWarning, match=cause):
        run = simulate()
    assert (run.engine, run.device) == ("diffrax", "gpu") and cause in run.summary()
    assert_allclose(run.q, simulate(device="cpu").q, atol=1e-7)
    for request in ({"device": "gpu"}, {"engine": "kernel"}):
        with pytest.raises(jp.Error, match=cause):
            simulate(**request)


def test_the_check_sees_wrong_motion_in_a_map_where_nothing_flips(driver):
    loosen_the_tolerance(driver)
    with pytest.raises(jp.Error, match="disagrees with the CPU"):
        jp.chaos_map(
            PENDULUM.with_params(b=0.1), ("theta", 1, 2), ("g", 9, 10), 8, horizon=1e3, device="gpu"
        )


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"count": 0}, "finds no GPU. Check nvidia-smi"),
        ({"failing": {"cuInit": 100}}, "finds no GPU"),
        ({"version": 11040}, "too old: it supports only CUDA 11.4. Update"),
        ({"failing": {"cuModuleLoadData": 222}}, "driver is too old"),
        ({"capability": (3, 5)}, "needs compute capability 6.0"),
        ({"free": 1000}, "too little free memory.*XLA_PYTHON_CLIENT_PREALLOCATE"),
        ({"failing": {"cuMemAlloc": 2}}, "too little free memory"),
    ],
)
def test_an_unusable_gpu_is_named_with_the_cure(driver, state, message):
    vars(driver).update(state)
    with pytest.raises(jp.Error, match=message):
        simulate(device="gpu")


def test_diffrax_on_a_gpu_that_jax_does_not_see_names_the_install(driver):
    with pytest.raises(jp.Error, match=r"JAX does not see the Emulated GPU.*cuda13"):
        simulate(device="gpu", engine="diffrax")


def test_devices_lists_the_gpus_and_what_is_missing(driver, capsys):
    for arguments in (["devices"], ["devices", "--json"]):
        with pytest.raises(SystemExit):
            main(arguments)
    text, _, as_json = capsys.readouterr().out.rstrip().rpartition("\n")
    assert text.count("Emulated GPU, 8 GB, compute capability 9.0") == 2 and "cuda13" in text
    assert json.loads(as_json)["kernel"] == "cpu" and json.loads(as_json)["cuda_driver"] == "13.0"


@pytest.mark.slow
def test_the_gpu_benchmark_runs_at_a_small_size(driver, jax_on_gpu):
    figures = dict(gpu_script.benchmark(side=16))
    assert figures["float64, pixels that differ from the CPU's"] == "0 of 256"
    assert float(figures["speed against plain Diffrax (target 30×)"].rstrip("×")) > 0


@pytest.mark.slow
def test_measures_that_switch_and_carry_vectors_equal_the_cpu(driver):
    axes, measures = (("theta", -3, 3), ("theta_dot", 0, 9)), ["flips", "lyapunov", "megno"]
    system = jp.systems.pendulum(c=0.3, dry_friction="stick")
    maps = [
        jp.chaos_map(system, *axes, 6, measures, 3, method="dop853", device=x, verify=False)
        for x in ("gpu", "cpu")
    ]
    assert maps[0].device == "gpu" and maps[0]["flips"].any()
    for name in measures:
        assert_array_equal(maps[0][name], maps[1][name])
