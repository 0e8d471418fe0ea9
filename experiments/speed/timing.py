"""Time solvers, read their times at equal error, and print tables."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from experiments import command

if not hasattr(os, "sched_getaffinity"):
    command.unavailable("The benchmark pins itself to cores, which needs Linux.")

CORES = sorted(os.sched_getaffinity(0))
ORDER = 8  # what is left of a difference in error is scaled out as time ∝ error^(−1/8)

Solver = Callable[[float], tuple[float, np.ndarray]]  # a tolerance to seconds and answers


@contextlib.contextmanager
def on_cores(count: int | None = None) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def timed(function: Callable[[float], object]) -> Solver:
    def solver(tol: float) -> tuple[float, np.ndarray]:
        began = time.perf_counter()
        answers = np.asarray(function(tol))
        return time.perf_counter() - began, answers

    return solver


def best_of(turns: int, *jobs: Callable[[], object]) -> np.ndarray:
    """Return each job's least time. They take turns."""

    def seconds(job: Callable[[], object]) -> float:
        began = time.perf_counter()
        job()
        return time.perf_counter() - began

    return np.min([[seconds(job) for job in jobs] for _ in range(turns)], axis=0)


def in_new_process(code: str, *arguments: str) -> list[float]:
    """Return the numbers that a program prints."""
    with on_cores():
        printed = subprocess.check_output([sys.executable, "-c", code, *arguments])
    return [float(x) for x in printed.split()]


class Sweep:
    """A solver's answers and least times at several tolerances."""

    def __init__(self, solver: Solver, tols: Sequence[float]) -> None:
        self.solver, self.tols = solver, tols
        self.seconds, self.answers = np.full(len(tols), np.inf), [np.zeros(0)] * len(tols)

    def measure(self) -> None:
        for k, tol in enumerate(self.tols):
            seconds, self.answers[k] = self.solver(tol)
            self.seconds[k] = min(seconds, self.seconds[k])

    def curve(self, error: Callable[[np.ndarray], float]) -> tuple[np.ndarray, np.ndarray]:
        """Return errors and times, up to where rounding stops the error from falling."""
        errors = np.array([error(x) for x in self.answers])
        falling = errors < np.fmin.accumulate(np.r_[np.inf, errors[:-1]])
        return errors[falling][::-1], self.seconds[falling][::-1]

    def at(self, targets: Sequence[float], error: Callable[[np.ndarray], float]) -> np.ndarray:
        """Return the time for each error; NaN where the curve does not reach it."""
        errors, seconds = self.curve(error)
        logs = np.log(np.maximum(errors, 1e-300)), np.log(seconds)
        return np.exp(np.interp(np.log(targets), *logs, left=np.nan, right=np.nan))


def shown(values: Any, unit: str = "×") -> list[str]:
    """Return numbers to three figures, with a dash for NaN."""
    return ["–" if np.isnan(x) else f"{float(f'{x:.3g}'):,g}{unit}" for x in np.ravel(values)]


def table(heading: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    lines = [heading, ["---"] * len(heading), *([name, *row] for name, row in rows.items())]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
