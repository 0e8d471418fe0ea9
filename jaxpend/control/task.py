"""A problem of optimal control, in checked numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxpend.analysis.plant import Plant


class Scales(NamedTuple):
    """The natural sizes of a task. The solver works in these units, so it needs no settings."""

    slow: float  # the lowest and the highest natural frequency, in rad/s
    fast: float
    q: np.ndarray
    u: np.ndarray
    force: np.ndarray  # on each coordinate, as large as the inputs' in its effect

    @property
    def x(self) -> np.ndarray:
        return np.r_[self.q, self.slow * self.q]


@dataclass(frozen=True)
class Task:
    plant: Plant
    start: np.ndarray  # q and v
    goal: np.ndarray  # likewise; NaN where the end is free
    turns: np.ndarray  # the coordinates whose goal counts modulo 2π
    durations: tuple[float, float]  # the shortest and the longest
    lower: np.ndarray  # of q, v and u
    upper: np.ndarray
    max_input_rate: np.ndarray
    cost: Callable[..., Any] | None  # None for the sum of the squared inputs
    final_cost: Callable[..., Any] | None
    path: Callable[..., Any] | None
    paths: int  # how many values `path` gives
    scales: Scales

    @property
    def free_duration(self) -> bool:
        return self.durations[0] < self.durations[1]

    @property
    def names(self) -> tuple[str, ...]:
        system = self.plant.system
        return (*system.coords, *system.rates, *system.inputs)


def natural_scales(plant: Plant, start: np.ndarray, goal: np.ndarray, duration: float) -> Scales:
    """Take the frequencies from the two ends, and let a swing by one radian set the rest."""
    n, ends = plant.n, np.array([start, np.where(np.isnan(goal), start, goal)])
    _, A, B = plant.linearized(ends)
    ways = np.array([plant.tangents(q) for q in ends[:, :n]])
    stiffness = ways.mT @ np.nan_to_num(A[:, n:, :n]) @ ways
    frequencies = np.sqrt(np.abs(np.linalg.eigvals(stiffness))).ravel()
    frequencies = frequencies[frequencies > 1e-3 * frequencies.max()]
    least = 2 * np.pi / duration
    slow, fast = (max(least, f(frequencies, initial=x)) for f, x in ((np.min, 1e300), (np.max, 0)))
    slow = min(slow, fast)
    M = plant.mass_matrix(start)
    inertia = np.diag(M)
    swing = inertia[plant.angles].max() if plant.angles.any() else 0.0
    swing = (
        max(swing, np.max(inertia * (ends[1, :n] - ends[0, :n]) ** 2) / np.pi**2) or inertia.max()
    )
    force = slow**2 * np.sqrt(swing * inertia)
    effect = np.abs(M @ B[0, n:] / force[:, None]).max(axis=0)
    u = 1 / np.where(effect > 0, effect, 1.0)
    return Scales(slow, fast, np.where(plant.angles, 1.0, np.sqrt(swing / inertia)), u, force)
