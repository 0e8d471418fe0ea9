"""Fly a predictive controller on its own model from starts all over, before it is trusted."""

import contextlib
import math
import warnings
from typing import NamedTuple

import numpy as np

from jaxpend._errors import InputError
from jaxpend.control.predictive.sizes import Setting
from jaxpend.kernel.tiers import as_one_job
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.state import State
from jaxpend.simulation.controller import Controller
from jaxpend.simulation.run import Run
from jaxpend.simulation.simulate import simulate

_WITHIN = 0.2  # of a natural size, as for `robustness`
_ROOM, _SPEED = 0.5, 0.5  # the shares of the bounds and of a natural rate over which starts spread
_SPARE, _RADIANS = 2.5, 15.0  # a flight lasts so many times a swing-up's estimate, and so much more
_HELD = 0.15  # the last share of a flight, which it must spend at the goal
_MOST_SAMPLES, _LOOKS, _STEPS_PER_SAMPLE, _TOL = 50_000, 400, 100, 1e-6
GRAZING = 1e-6  # of a natural size, by which a bound may be passed


class Rehearsal(NamedTuple):
    """How a predictive controller did on its own model, from hanging and from random starts.

    Attributes:
        q0: The starts' coordinates, (starts, n).
        v0: Their rates.
        arrival: For each, the time from which it stayed at the goal, in s; NaN if it did not.
        excess: How far it passed the bounds at most, in natural sizes; 0 if it kept them.
        duration: That of each flight, in s.
    """

    q0: np.ndarray
    v0: np.ndarray
    arrival: np.ndarray
    excess: np.ndarray
    duration: float

    @property
    def passed(self) -> np.ndarray:
        """Which flights reached the goal and kept the bounds."""
        return np.isfinite(self.arrival) & (self.excess <= GRAZING)

    @property
    def merit(self) -> tuple[int, int, float]:
        """A key that is larger for a better controller."""
        arrived = np.isfinite(self.arrival)
        return self.passed.sum(), arrived.sum(), -float(self.arrival[arrived].sum())


def rehearse(controller: Controller, setting: Setting, starts: int) -> Rehearsal:
    plant, rate = setting.plant, controller.rate or 0.0
    duration = min((_SPARE * setting.radians + _RADIANS) / setting.pace, _MOST_SAMPLES / rate)
    t, (q0, v0, z0) = np.linspace(0, duration, _LOOKS + 1), _starts(setting, starts)
    system = plant.system.without_noise()
    steps = math.ceil(_STEPS_PER_SAMPLE * (rate * duration + _LOOKS))

    def fly(q0: np.ndarray, v0: np.ndarray) -> Run:
        options = {"z0": z0 if z0.size else None, "max_steps": steps, "device": "cpu"}
        with warnings.catch_warnings(), as_one_job():
            warnings.simplefilter("ignore", RuntimeWarning)  # the result says it all
            return simulate(system, q0, v0, t, controller, _TOL, project=True, **options)

    run = None
    with contextlib.suppress(InputError):  # a random start may be singular or off the constraints
        run = fly(q0, v0)
    run = run or fly(q0[:1], v0[:1])
    off = run.q - setting.x[: plant.n]
    off = np.abs(np.where(setting.periodic, wrap(off), off))
    there = (off <= _WITHIN * setting.free_sizes[: plant.n]).all(axis=-1)
    stays = np.logical_and.accumulate(there[:, ::-1], axis=1).sum(axis=1)
    arrival = np.where(stays > _HELD * _LOOKS, t[-np.maximum(stays, 1)], np.nan)
    past = run._excess.amount.max(axis=1) if run._excess else np.zeros(len(arrival))
    return Rehearsal(run.q[:, 0], run.v[:, 0], arrival, past, duration)


def _starts(setting: Setting, count: int) -> State:
    """Return hanging at rest, and then states with any angles, all well within the bounds."""
    plant, goal, size = setting.plant, setting.x, len(setting.x)
    (q, v, z), (lower, upper) = plant.layout.slices, setting.bounds[:, :size]
    goal, spread = goal + math.tau * np.clip(0, *setting.turns), setting.x_sizes.copy()
    room = np.minimum(goal - lower, upper - goal)[q]
    spread[v] = _SPEED * np.minimum(spread[v], _ROOM * room * setting.pace)
    spread[q] = np.where(plant.angles, np.pi, spread[q])
    low = np.maximum(goal - spread, goal + _ROOM * (lower - goal))
    high = np.minimum(goal + spread, goal + _ROOM * (upper - goal))
    x = np.random.default_rng(0).uniform(low, high, (count, size))
    hanging = plant.rest(plant.system.hanging, goal[z])
    if ((lower <= hanging) & (hanging <= upper)).all():
        x[0] = hanging
    return State(x[:, q], x[:, v], goal[z])
