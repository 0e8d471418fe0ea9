"""Which flights did what their controller was meant to do."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpend.control import functions
from jaxpend.control.proof import peak
from jaxpend.control.robust.flights import Draws, Flights, Flown
from jaxpend.control.robust.mission import Mission, stretches
from jaxpend.control.tracking import Tracker
from jaxpend.engines.base import Choice
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.state import pack
from jaxpend.simulation.bounds import StateBounds
from jaxpend.simulation.controller import Controller

TOL, _GRAZING = 1e-7, 1e-5  # a run is not known better than the second, in natural sizes
_ENDING = 0.1  # the share of the hold in which every coordinate must be near
_LOOKS, _LOOKS_PER_RADIAN = (250, 2000), 5  # the fewest and the most, on the way and in the hold
_MOST_LOOKS_AT_LIMITS = 100_000  # in place of that most, lest a long hold hide a passed limit
_MOST_NUMBERS = 2**25  # that the outputs of one batch hold
_OTHER_OUTPUTS = 8  # at each time for each input: the commands on their way to the rig, and so on


class Verdicts(NamedTuple):
    """Those of a batch of runs. See `Robustness`."""

    stayed: np.ndarray
    worst: np.ndarray
    out_of_bounds: np.ndarray
    status: np.ndarray
    cost: np.ndarray  # zero unless it was asked for


def judge(
    controller: Controller,
    mission: Mission,
    rate: float,
    draws: Draws,
    device: str,
    cost: Callable[[np.ndarray, Flown], np.ndarray] | None = None,
) -> tuple[Verdicts, Choice]:
    """Fly the runs, in as few batches as the memory allows, and judge each."""
    watch, path = _watch(controller), _path(controller)
    looks = (_LOOKS[0], _MOST_LOOKS_AT_LIMITS) if watch or path else _LOOKS
    parts = stretches(mission, looks, _LOOKS_PER_RADIAN)
    t = np.unique(np.concatenate(parts))
    flights, runs = Flights.of(mission, rate, draws, t, TOL, device), len(draws.q0)
    width = sum(map(np.size, jax.tree.leaves((mission.start, controller._memory))))
    width += len(mission.u) * (flights.queue + math.ceil(controller.delay * rate) + _OTHER_OUTPUTS)
    found, chosen = [], Choice("", "")
    if isinstance(controller, Tracker) and controller._path and not path:
        message = "A stored plan has lost its path constraints, so no run is checked against them."
        warnings.warn(f"{message} Plan again, with guess=plan.", RuntimeWarning, stacklevel=4)
    batches = min(runs, math.ceil(runs * len(t) * width / _MOST_NUMBERS))
    for rows in np.array_split(np.arange(runs), batches):
        some = jax.tree.map(lambda x, rows=rows: x[rows], draws)
        flown, left = flights(controller, some, watch), np.zeros(len(rows), bool)
        if watch or path:
            left = _out_of_bounds(controller, watch, t, flown, [np.isin(t, x) for x in parts])
        off = _distances(mission, flown.x.q[:, t >= mission.end], some)
        stayed, chosen = (off <= mission.within).all(axis=1) & ~left, flown.choice
        worst, spent = (off / mission.sizes.x.q).max(axis=1), cost(t, flown) if cost else 0 * rows
        found.append((stayed, worst, left, flown.status, spent))
    return Verdicts(*map(np.concatenate, zip(*found, strict=True))), chosen


def _distances(mission: Mission, q: np.ndarray, draws: Draws) -> np.ndarray:
    """Return how far each coordinate strays in the hold. A run that is pushed may stray a while."""
    off = np.abs(np.where(mission.periodic, wrap(q - mission.goal), q - mission.goal))
    ending, held = off[:, -math.ceil(_ENDING * off.shape[1]) :], mission.held
    if draws.conditions and draws.conditions.pushes is not None:
        held = held & ~draws.conditions.pushes.any(axis=(1, 2))[:, None]
    return np.where(held, off.max(axis=1), ending.max(axis=1))


def _watch(controller: Any) -> StateBounds | None:
    bounded = hasattr(controller, "_bounds")
    return StateBounds.of(controller._bounds, controller._sizes) if bounded else None


def _path(controller: Controller) -> Any:
    return getattr(getattr(controller, "_path", None), "function", None)


def _out_of_bounds(
    tracker: Any,
    watch: StateBounds | None,
    t: np.ndarray,
    flown: Flown,
    stretches: list[np.ndarray],
) -> np.ndarray:
    """Tell which runs pass a limit of the plan or the MPC. A stretch picks evenly spaced times."""
    x, excess, passed = pack(flown.x)[..., : len(tracker._sizes)], [], []
    if watch:
        excess += [watch.beyond(flown.x)]
        passed += [watch.worst(flown.memory, t, flown.x).amount] if flown.u is not None else []
    if path := _path(tracker):
        structure, p = functions.traced(tracker.system, path=path).flattened()
        g, u = functions.compiled_constraints(structure), flown.u
        if u is None:
            u = jax.jit(jax.vmap(jax.vmap(lambda *at: tracker(*at)), (None, 0, 0, 0)))(t, *flown.x)
        times = np.minimum(t, tracker.t[-1])
        values = np.stack([g(p, np.c_[a, b, times]) for a, b in zip(x, np.asarray(u), strict=True)])
        excess += [values[..., : len(tracker._path)] / tracker._path]  # gaps come last
    excess = np.concatenate(excess, axis=-1)
    passed += [np.fmax(excess, 0).max(axis=1), *(peak(excess[:, k]) for k in stretches)]
    return np.nanmax(np.hstack(passed), axis=1) > _GRAZING
