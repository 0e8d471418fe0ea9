"""Time jaxpend against heyoka and plain Diffrax, at equal measured error, in one run.

The work is 4,096 starts at rest on a 64 × 64 grid over (−π, π)², two unit rods, 5 s, float64. The
error is the median over the starts of the largest error in the end state, against heyoka at full
precision. Each solver's tolerance is tuned until its error matches heyoka's at tol = 1e-9.

Needs Linux, and micromamba, mamba or conda on PATH to install heyoka from conda-forge.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxpend as jp

HORIZON, SIDE = 5.0, 64
HEYOKA_TOL, HEYOKA_WIDTHS = 1e-9, (4, 8, 16)
ORDER = 8  # of both Runge–Kutta methods: time goes as error^(−1/8)
ROUNDS = 15  # the fast solvers take turns, and each keeps its best time
PEER_ENVIRONMENT = Path(__file__).parents[1] / ".peers" / "heyoka"

Solver = Callable[[float], tuple[float, np.ndarray]]  # a tolerance to seconds and end states

_COMPILE = """
import time, jax, jaxpend as jp
jp.enable_x64(); simulate, systems = jp.simulate, jp.systems; jax.devices()
began = time.perf_counter()
simulate(systems.double_pendulum(), [2, 2], t=[0, 1e-3], engine="kernel")
print(time.perf_counter() - began)
"""
# Memory does not depend on the horizon, so a short one keeps this quick.
_MEMORY = """
import sys, jaxpend as jp
jp.enable_x64()
chaos = jp.chaos_map(jp.systems.double_pendulum(), shape=4096, horizon=0.5)
chaos.summary(); chaos.save(sys.argv[1] + "/map.png"); chaos.save(sys.argv[1] + "/map.nc")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def heyoka_python() -> Path:
    python = PEER_ENVIRONMENT / "bin" / "python"
    if not python.exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            sys.exit("The benchmark installs heyoka from conda-forge. Put micromamba on PATH.")
        channel = ["--override-channels", "-c", "conda-forge"]
        command = [conda, "create", "-qy", "-p", str(PEER_ENVIRONMENT), *channel, "heyoka.py>=7.8"]
        subprocess.run(command, check=True)
    return python


class Heyoka:
    """heyoka in a process of its own, which times itself."""

    def __init__(
        self, starts: np.ndarray, gravity: float, folder: str, form: str = "plain"
    ) -> None:
        self.version = ""
        self.files = {name: f"{folder}/{form}-{name}.npy" for name in ("starts", "ends")}
        self.request = self.files | {"g": gravity, "horizon": HORIZON, "form": form}
        np.save(self.files["starts"], starts)
        command = [heyoka_python(), Path(__file__).with_name("heyoka_peer.py")]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def solve(self, width: int, tol: float) -> tuple[float, np.ndarray]:
        assert self.process.stdin and self.process.stdout
        print(
            json.dumps(self.request | {"width": width, "tol": tol}),
            file=self.process.stdin,
            flush=True,
        )
        answer = json.loads(self.process.stdout.readline())
        self.version = answer["version"]
        return answer["seconds"], np.load(self.files["ends"])


def timed(function: Callable[[float], object]) -> Solver:
    def solver(tol: float) -> tuple[float, np.ndarray]:
        began = time.perf_counter()
        ends = np.asarray(function(tol))
        return time.perf_counter() - began, ends

    return solver


def in_new_process(code: str, *arguments: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", code, *arguments]))


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:1])  # before JAX starts its threads, which inherit this
    os.environ["JAX_PLATFORMS"] = "cpu"
    jp.enable_x64()
    from experiments import plain_diffrax
    from jaxpend.kernel.cpu import host

    starts = plain_diffrax.grid_of_starts(SIDE)
    q0 = starts[:, :2]
    system = jp.systems.double_pendulum(g=plain_diffrax.GRAVITY)

    def ours(engine: str, threads: int) -> Solver:
        def ends(tol: float) -> np.ndarray:
            os.sched_setaffinity(0, cores[:threads])
            run = jp.simulate(system, q0, t=[0, HORIZON], tol=tol, engine=engine, threads=threads)
            os.sched_setaffinity(0, cores[:1])
            return np.hstack([run.q_end, run.v_end])

        return timed(ends)

    with tempfile.TemporaryDirectory() as folder:
        heyoka = Heyoka(starts, plain_diffrax.GRAVITY, folder)
        reference = heyoka.solve(HEYOKA_WIDTHS[0], float(np.finfo(float).eps))[1]

        def error(ends: np.ndarray) -> float:
            return float(np.median(np.abs(ends - reference).max(axis=1)))

        target = error(heyoka.solve(HEYOKA_WIDTHS[0], HEYOKA_TOL)[1])
        plain = plain_diffrax.end_states(HORIZON)
        fast = {"kernel": ours("kernel", 1), "kernel, two cores": ours("kernel", 2)}
        slow = {
            "plain Diffrax": timed(lambda tol: plain(starts, tol)),
            "diffrax engine": ours("diffrax", 1),
        }
        tols = {"heyoka": HEYOKA_TOL}
        for name, solver in (fast | slow).items():
            tols[name] = 1e-10
            for _ in range(3 if name in fast else 1):  # the first also compiles
                tols[name] *= target / error(solver(tols[name])[1])
        fast["heyoka"] = lambda tol: min(
            (heyoka.solve(width, tol) for width in HEYOKA_WIDTHS), key=lambda result: result[0]
        )

        seconds: dict[str, float] = {}
        errors: dict[str, float] = {}
        for solvers in [fast] * (ROUNDS // 2) + [slow] * 2 + [fast] * (ROUNDS - ROUNDS // 2):
            for name, solver in solvers.items():
                took, ends = solver(tols[name])
                errors[name] = error(ends)
                took *= (errors[name] / target) ** (1 / ORDER)
                seconds[name] = min(took, seconds.get(name, np.inf))
        heyoka.process.communicate()
        os.sched_setaffinity(0, cores)
        compiling = min(in_new_process(_COMPILE) for _ in range(3))
        peak = in_new_process(_MEMORY, folder) * 1024

    print(f"{host().name}, {8 * host().vector_bytes}-bit vectors, {len(cores)} cores;", end=" ")
    print(f"heyoka {heyoka.version}\n")
    print("| solver | tol | error | seconds |\n|---|---|---|---|")
    for name, took in seconds.items():
        print(f"| {name} | {tols[name]:.1e} | {errors[name]:.1e} | {took:.3g} |")
    print("\n| | measured | target |\n|---|---|---|")
    for ours_name, peer, goal in [
        ("kernel", "heyoka", 1),
        ("kernel", "plain Diffrax", 80),
        ("kernel, two cores", "kernel", 1.7),
        ("diffrax engine", "plain Diffrax", 2),
    ]:
        print(
            f"| {ours_name} against {peer} | {seconds[peer] / seconds[ours_name]:.3g}× | {goal}× |"
        )
    print(f"| tracing and compiling the double pendulum | {compiling:.2f} s | 3 s |")
    print(f"| peak memory of a 4096 × 4096 map, saved and drawn | {peak / 1e9:.2f} GB | 1 GB |")


if __name__ == "__main__":
    main()
