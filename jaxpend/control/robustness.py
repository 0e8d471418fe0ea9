"""Fly a controller on many plants and from many starts that differ a little from its design."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxpend._arguments import generator, positive_integer, positive_number, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend.analysis.plant import Plant
from jaxpend.control.regulator import Regulator
from jaxpend.control.tracking import Tracker
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import check_single
from jaxpend.simulation.simulate import simulate
from jaxpend.simulation.summary import Summarised, Table

_MASS = re.compile(r"m\d*|mass.*|m_.*", re.I)
_LOOKS_PER_SECOND, _MOST_LOOKS = 50, 500
_MOST_STEPS = 20_000  # a second, besides the samples; a run that spins away is lost anyway
_Z = 1.96


@dataclass(frozen=True, eq=False, repr=False)
class Robustness(Summarised):
    """Which perturbed runs stayed up.

    Attributes:
        stayed: For each run, whether it did.
        q0: Its start, (runs, n).
        params: Its value of each parameter that was varied.
        worst: The largest distance from the goal while it was to hold it; NaN if it blew up.
    """

    stayed: np.ndarray
    q0: np.ndarray
    params: dict[str, np.ndarray]
    worst: np.ndarray

    @property
    def share(self) -> float:
        """The share of the runs that stayed up, from 0 to 1."""
        return float(self.stayed.mean())

    def _table(self) -> Table:
        n, p = len(self.stayed), self.share
        half = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))  # Wilson's interval
        low, high = ((p + _Z**2 / (2 * n) + x) / (1 + _Z**2 / n) for x in (-half, half))
        varied = ", ".join(
            [*self.params, "the start"] if np.ptp(self.q0, axis=0).any() else self.params
        )
        share = f"{p:.1%} of {n:,} runs (95% interval {low:.1%} to {high:.1%})"
        return Table("Robustness", {"stay up": share, "varied": varied or "nothing"})


def robustness(
    controller: Any,
    system: System | None = None,
    *,
    params: float | Mapping[str, float] = 0.02,
    start: float = 0.01,
    hold: float = 5.0,
    within: float = 0.2,
    runs: int = 1000,
    seed: int = 0,
) -> Robustness:
    """Return how many runs, with random errors in the plant and the start, reach the goal and stay.

    Args:
        controller: From `jp.track` or `jp.lqr`.
        system: The plant; by default the one that the controller was designed for.
        params: The relative standard deviation of each parameter by name, or one for all masses,
            which are those named `m`, `m1`, `mass` and so on. They are log-normal.
        start: The standard deviation of each starting coordinate.
        hold: How long a run must stay up after the plan's end, in s.
        within: How far it may be from the goal then: in radians for the angles. Every coordinate
            must be that near when the time is over.
        runs: How many to fly, in one batch.
        seed: Of the errors.
    """
    if not isinstance(controller, Regulator | Tracker):
        raise InputError("robustness takes a controller from jp.track(plan) or jp.lqr(system).")
    system = controller.system if system is None else system
    check_single(system, "robustness")
    runs, hold = positive_integer("runs", runs), positive_number("hold", hold)
    rng, n = generator(seed), len(controller.q)
    if not isinstance(params, Mapping):
        spread, params = params, {name: params for name in system.params if _MASS.fullmatch(name)}
        if spread and not params:
            raise InputError(
                f"{system.name} has no parameter that is named as a mass. Say which vary, as in "
                f"params={{'k': 0.02}}."
            )
    varied = {}
    for name, spread in params.items():
        check_choice("parameter", name, [k for k, x in system.params.items() if np.isscalar(x)])
        if spread := _spread(f"The error of {name}", spread):
            # Log-normal, so that no sign changes.
            varied[name] = system.params[name] * np.exp(spread * rng.normal(size=runs))

    x0, end = np.r_[controller.q, np.zeros(n)], 0.0
    if isinstance(controller, Tracker):
        x0, end = controller.start, controller.t[-1]
    q0 = x0[:n] + _spread("start", start) * rng.normal(size=(runs, n))
    t = np.union1d(
        0.0, end + np.linspace(0, hold, min(_MOST_LOOKS, math.ceil(hold * _LOOKS_PER_SECOND)) + 1)
    )
    steps = math.ceil(t[-1] * (_MOST_STEPS + 2 * (controller.rate or 0)))
    with jax.enable_x64(True):
        run = simulate(
            system.with_params(**varied),
            q0,
            x0[n:],
            t,
            controller,
            1e-7,
            project=True,
            max_steps=steps,
            max_dt=math.inf,
        )
    plant, off = Plant(system), run.q[:, t >= end] - controller.q
    off = np.abs(np.where(plant.periodic(), wrap(off), off))
    upright = plant.angles & (system.upright != system.hanging)
    worst = np.maximum(off[..., upright].max(axis=(1, 2), initial=0), off[:, -1].max(axis=1))
    return Robustness(worst <= positive_number("within", within), q0, varied, worst)


def _spread(name: str, value: Any) -> float:
    if (spread := real_number(name, value)) < 0:
        raise InputError(f"{name} is a standard deviation and cannot be negative.")
    return spread
