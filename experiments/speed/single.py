"""One trajectory of two rods: a long one beside scalar heyoka, and the cost of a short call.

The long motion is chaotic, so its error is the change in its energy.
"""

import time

import numpy as np

import jaxpend as jp
from experiments.plain_diffrax import two_rods
from experiments.speed.heyoka_client import heyoka
from experiments.speed.timing import Sweep, shown, table, timed

START, HORIZON, ERRORS = np.array([2.0, 2.0, 0.0, 0.0]), 10_000.0, (1e-4, 1e-7, 1e-10)
TOLS = tuple(10.0**-k for k in range(6, 16))


def _energy(y: np.ndarray) -> float:
    return float(two_rods(y[:2], y[2:]) - 2 * two_rods(y[:2], 0 * y[2:]))  # pyright: ignore[reportArgumentType]


def _drift(end: np.ndarray) -> float:
    return abs(_energy(end.ravel()) - _energy(START))


def run(small: bool) -> None:
    system, horizon = jp.systems.double_pendulum(), 10.0 if small else HORIZON

    def end(tol: float) -> np.ndarray:
        run = jp.simulate(system, START[:2], t=[0, horizon], tol=tol, engine="kernel")
        return np.r_[run.q_end, run.v_end]

    with heyoka(install=not small) as peer:
        if peer:
            theirs = Sweep(lambda x: peer.solve(START[None], horizon=horizon, width=1, tol=x), TOLS)
            ours = Sweep(timed(end), TOLS)
            for sweep in [theirs, ours] * (1 if small else 5):
                sweep.measure()
            a, b = theirs.at(ERRORS, _drift), ours.at(ERRORS, _drift)
            rows = {"heyoka": shown(a, " s"), "kernel": shown(b, " s"), "ratio": shown(a / b)}
            table([f"{horizon:,g} s, to an energy error of", *(f"{x:.0e} J" for x in ERRORS)], rows)

    seconds, q0, t = [], START[:2], np.array([0, 1e-3])
    for _ in range(10 if small else 5000):
        began = time.perf_counter()
        jp.simulate(system, q0, t=t)
        seconds.append(time.perf_counter() - began)
    print(f"\nA repeated small call: {1000 * np.median(seconds):.2f} ms at the median")
