"""A problem of optimal control, in checked numbers."""

from dataclasses import dataclass

import numpy as np

from jaxpend.analysis.plant import Plant
from jaxpend.control.functions import Functions
from jaxpend.control.scales import Scales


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
    functions: Functions
    scales: Scales

    @property
    def free_duration(self) -> bool:
        return self.durations[0] < self.durations[1]

    def miss(self, x: np.ndarray) -> np.ndarray:
        """Return a state less the goal's nearest turn; NaN where the end is free."""
        off, turns = x - self.goal, np.r_[self.turns, np.zeros_like(self.turns)]
        return off - np.where(turns, 2 * np.pi * np.round(off / (2 * np.pi)), 0)

    @property
    def names(self) -> tuple[str, ...]:
        system = self.plant.system
        return (*system.coords, *system.rates, *system.inputs)
