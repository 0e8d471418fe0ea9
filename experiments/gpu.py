"""Run the GPU tests and the GPU benchmark, and write one report.

    python3 experiments/gpu.py [--small] [REPORT]

This runs from the checkout with no install step, and needs only JAX with CUDA, Diffrax, llvmlite,
cuda-bindings, lazy-loader and psutil. The report is rewritten after each finding, so a run cut
short keeps them.
"""

import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import jax  # noqa: E402
import numpy as np  # noqa: E402

import jaxpend as jp  # noqa: E402
from experiments import command, gpu_checks, plain_diffrax, registers  # noqa: E402
from jaxpend.engines import devices  # noqa: E402
from jaxpend.kernel.cuda import Gpu  # noqa: E402

SIDE, HORIZON, TOL = 4096, 10.0, 1e-9
# The CPU and plain Diffrax would need many minutes for the whole map. They get a coarser one over
# the same plane; the peer's still fills a GPU several times over, and its time is scaled up.
CPU_SIDE, PEER_SIDE, ERROR_SIDE = 1024, 512, 128
ORDER = 8  # of both methods: time goes as error^(−1/8)
SECONDS_ALLOWED = 400  # nothing new is begun after this

# Fused multiply-adds per cycle and multiprocessor, in float64 and float32, by compute capability.
_UNITS = {(6, 0): (32, 64), (6, 1): (4, 128), (7, 0): (32, 64), (7, 5): (2, 64), (8, 0): (32, 64)}
_UNITS |= {(9, 0): (64, 128), (10, 0): (64, 128)}
_UNITS_OF_OTHERS = (2, 128)


def peak_rate(gpu: Gpu, dtype: str) -> float:
    """Return the floating-point operations a second, without tensor cores."""
    units = _UNITS.get(gpu.capability, _UNITS_OF_OTHERS)[dtype == "float32"]
    return 2 * units * gpu.multiprocessors * gpu.clock


def operations_per_step(system: jp.System, dtype: str) -> int:
    """Count the arithmetic in the kernel's longest straight run, which is the step."""
    blocks = re.split(
        r"\bbra\b|^\$L", registers.kernel_ptx(system, "map", np.dtype(dtype)), flags=re.M
    )
    return max(
        len(re.findall(r"\b(?:add|sub|mul|div|rcp|fma)\.rn", x)) + x.count("fma.rn") for x in blocks
    )


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - began, result


def benchmark(side: int = SIDE) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each figure."""
    system, gpus = jp.systems.double_pendulum(g=plain_diffrax.GRAVITY), devices.kernel_gpus()

    def flips(most: int, device: str, **options: Any) -> jp.ChaosMap:
        options |= {"horizon": HORIZON, "engine": "kernel", "device": device, "progress": False}
        return jp.chaos_map(system, shape=min(side, most), verify=False, **options)

    seconds = {}
    for dtype, tol in (("float64", TOL), ("float32", 1e-5)):
        same = {"dtype": dtype, "tol": tol, "method": "dop853"}
        ours, theirs = (flips(CPU_SIDE, x, **same).values for x in ("gpu", "cpu"))
        differ = np.count_nonzero((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
        yield f"{dtype}, pixels that differ from the CPU's", f"{differ:,} of {ours.size:,}"
        seconds[dtype], chaos = timed(
            lambda dtype=dtype, tol=tol: flips(side, "gpu", dtype=dtype, tol=tol)
        )
        yield f"{dtype}, {side} × {side} map at tol {tol:g}", f"{seconds[dtype]:.3g} s"
        rate = chaos.stats["steps"] * operations_per_step(system, dtype) / seconds[dtype]
        share = rate / sum(peak_rate(gpu, dtype) for gpu in gpus)
        yield f"{dtype}, share of the peak rate", f"{share:.0%} ({rate / 1e12:.3g} TFLOP/s)"

    reference, peer = flips(ERROR_SIDE, "cpu", tol=1e-14), plain_diffrax.flip_times(HORIZON)
    flipped = np.isfinite(reference.values).ravel()

    def error(values: Any) -> float:
        return float(
            np.median(np.abs(np.ravel(values)[flipped] - reference.values.ravel()[flipped]))
        )

    target, tol = error(flips(ERROR_SIDE, "gpu", tol=TOL).values), TOL
    few, many = (plain_diffrax.grid_of_starts(min(side, most)) for most in (ERROR_SIDE, PEER_SIDE))
    for _ in range(2):
        tol = max(tol * target / error(peer(few, tol)), 1e-14)
    reached = error(peer(few, tol))
    yield (
        "median error of a flip time: ours; plain Diffrax",
        f"{target:.1e}; {reached:.1e} at tol {tol:.1e}",
    )
    compiled = peer.lower(many, tol).compile()
    took = (
        timed(lambda: compiled(many, tol))[0]
        * side**2
        / len(many)
        * (reached / target) ** (1 / ORDER)
    )
    yield f"plain Diffrax on one GPU, scaled from {len(many):,} pixels", f"{took:.3g} s"
    yield (
        "speed against plain Diffrax (target 30×)",
        f"{took / seconds['float64'] / len(gpus):.3g}×",
    )


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("report", nargs="?", type=Path, default=Path("out", "gpu-report.md"))
    options = parser.parse_args()
    jp.enable_x64()
    try:
        gpus = devices.kernel_gpus()
        jax.device_put(0.0, devices.jax_devices("gpu")[0])  # JAX now holds its share of the memory
    except jp.Error as error:
        command.unavailable(f"make gpu needs a GPU. {error}")
    path = options.report
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [
        "# GPU report",
        "",
        f"{', '.join(gpu.name for gpu in gpus)}; JAX {jax.__version__}",
        "",
    ]
    lines += ["| | result |", "|---|---|"]
    began, failures = time.perf_counter(), 0

    def note(name: str, value: str) -> None:
        print(f"{name}: {value}", flush=True)
        lines.append(f"| {name} | {value} |")
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def the_benchmark_runs() -> None:
        for figure in benchmark(ERROR_SIDE if options.small else SIDE):
            note(*figure)

    for check in (*gpu_checks.KERNEL_CHECKS, the_benchmark_runs, *gpu_checks.DIFFRAX_CHECKS):
        name = check.__name__.replace("_", " ")
        try:
            if time.perf_counter() - began > SECONDS_ALLOWED:
                raise TimeoutError("not begun, for lack of time")
            note(name, f"passed in {timed(check)[0]:.0f} s")
        except Exception as error:
            traceback.print_exc()
            note(name, f"FAILED: {' '.join(str(error).split())[:300]}")
            failures += 1
    note("total", f"{failures} failed, in {time.perf_counter() - began:.0f} s")
    print(f"Saved {path}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
