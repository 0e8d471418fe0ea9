"""Time batches of eight systems on the kernel and on heyoka, at three errors, on one core.

    python -m experiments.benchmark_systems [--output FILE] [SYSTEM ...]

The error is the median over the starts of the largest error in the end state, against heyoka at
full precision. Each solver runs at several tolerances, and its time at an error is read off that
curve. heyoka's curve is that of its best number of lanes. It needs what `benchmark` does.
"""

import argparse
import os
import tempfile
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxpend as jp
from experiments.benchmark import Heyoka, Solver, timed
from experiments.plain_diffrax import GRAVITY

ERRORS = (1e-6, 1e-9, 1e-12)
TOLS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13, 1e-15)
STARTS, ROUNDS, WIDTHS = 2048, 5, (8, 16)


class Work(NamedTuple):
    system: jp.System
    horizon: float
    spread: float  # of the starts about hanging, at rest
    compact: bool = False  # heyoka's mode for equations too large to unroll


def two_points(q: Any, v: Any, t: Any, p: Any) -> Any:
    vx, vy = jnp.cumsum(p["l"] * jnp.cos(q) * v), jnp.cumsum(p["l"] * jnp.sin(q) * v)
    return p["m"] @ ((vx**2 + vy**2) / 2 + p["g"] * jnp.cumsum(p["l"] * jnp.cos(q)))


def works() -> dict[str, Work]:
    points = jp.System(two_points, ["a", "b"], {"m": np.ones(2), "l": np.ones(2), "g": GRAVITY})
    cart = jp.systems.chain(2, cart=True, k1=2, k2=2, b1=0.05, b2=0.05)
    return {
        "two rods": Work(jp.systems.double_pendulum(), 5, 2),
        "two Cartesian point masses": Work(points, 5, 2),
        "three rods": Work(jp.systems.chain(3), 3, 1.5),
        "two links on a cart": Work(cart, 5, 1.5),
        "driven pendulum": Work(jp.systems.driven_pendulum(), 30, 3),
        "elastic pendulum": Work(jp.systems.elastic_pendulum(), 10, 0.4),
        "Hénon–Heiles": Work(jp.systems.henon_heiles(), 50, 0.3),
        "ten links": Work(jp.systems.chain(10), 0.5, 0.5, compact=True),
    }


def curves(name: str, work: Work, folder: str) -> dict[str, np.ndarray]:
    """Return rows of error and seconds, for the kernel and for heyoka."""
    shape = (STARTS, len(work.system.coords))
    q0 = work.system.hanging + np.random.default_rng(0).uniform(-1, 1, shape) * work.spread
    peer = Heyoka(np.c_[q0, 0 * q0], GRAVITY, folder)
    peer.request |= {"system": name, "horizon": work.horizon, "compact": work.compact}
    exact = peer.solve(WIDTHS[0], 1e-18)[1]

    def ends(tol: float) -> np.ndarray:
        options: Any = {"tol": tol, "engine": "kernel", "threads": 1, "max_dt": np.inf}
        run = jp.simulate(work.system, q0, t=[0, work.horizon], **options)
        return np.c_[run.q_end, run.v_end]

    solvers: dict[str, Solver] = {
        "kernel": timed(ends),
        "heyoka": lambda tol: min((peer.solve(k, tol) for k in WIDTHS), key=lambda x: x[0]),
    }
    found = {solver: np.full((len(TOLS), 2), np.inf) for solver in solvers}
    for _ in range(ROUNDS):
        for k, tol in enumerate(TOLS):
            for solver, solve in solvers.items():
                seconds, states = solve(tol)
                error = np.median(np.abs(states - exact).max(axis=1))
                found[solver][k] = error, min(seconds, found[solver][k, 1])
    peer.process.communicate()
    return found


def seconds_at(curve: np.ndarray) -> np.ndarray:
    """Return the time for each of ERRORS, or NaN where the curve does not reach it."""
    errors, seconds = np.log(curve[np.argsort(curve[:, 0])]).T
    return np.exp(np.interp(np.log(ERRORS), errors, seconds, left=np.nan, right=np.nan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*")
    parser.add_argument("--output", default="work_precision.png")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    jp.enable_x64()
    chosen = {name: works()[name] for name in arguments.systems or works()}
    figure, ratios = Figure(figsize=(11, 5), layout="constrained"), []
    print("| heyoka's time over the kernel's |", " | ".join(f"{x:.0e}" for x in ERRORS), "|")
    print("|---" * (1 + len(ERRORS)) + "|")

    def row(name: str, values: np.ndarray) -> None:
        print(f"| {name} |", " | ".join(f"{x:.2f}×" for x in values), "|", flush=True)

    for place, (name, work) in enumerate(chosen.items(), 1):
        with tempfile.TemporaryDirectory() as folder:
            found = curves(name, work, folder)
        ratios.append(seconds_at(found["heyoka"]) / seconds_at(found["kernel"]))
        row(name, ratios[-1])
        ax = figure.add_subplot(2, 4, place, title=name)
        for solver, curve in found.items():
            ax.loglog(curve[:, 0], 1000 * curve[:, 1], ".-", label=solver)
        ax.set_ylim(2, 3000)
        ax.grid(alpha=0.3)
    row("geometric mean", np.exp(np.mean(np.log(ratios), axis=0)))
    figure.axes[0].legend(frameon=False)
    figure.supxlabel("median error at the end")
    figure.supylabel(f"time for {STARTS:,} trajectories (ms)")
    figure.savefig(arguments.output, dpi=80)


if __name__ == "__main__":
    main()
