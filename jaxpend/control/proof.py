"""Integrate each interval of a plan again, by another method, and look between its knots."""

from typing import NamedTuple

import numpy as np

from jaxpend.control.collocation import Collocation
from jaxpend.control.following import fly, open_loop, rows
from jaxpend.control.functions import compiled_constraints
from jaxpend.engines.base import Choice
from jaxpend.mechanics.definition import without_gaps
from jaxpend.ode.drive import Feedback, Pieces
from jaxpend.ode.solution import Settings
from jaxpend.simulation.controller import Controller
from jaxpend.simulation.schedule import scheduled

TOL, _TRACKED_TOL = 1e-12, 1e-10
MOST_MISS = 1e-6  # of an interval's end, in natural sizes
MOST_EXCESS = 1e-9  # likewise, of a limit
_LOOKS = 12  # into each interval
_NUDGE = 1e-7  # in natural sizes
_MOST_STEPS = 2000  # for each interval


class Proof(NamedTuple):
    ends: np.ndarray  # where each interval really leads, (intervals, x)
    miss: float  # the largest distance from the next knot, in natural sizes
    above: np.ndarray  # the most by which each interval passes the upper bounds of x and u
    below: np.ndarray
    beyond: np.ndarray  # and the path constraints and the limits on the rates, in their sizes
    choice: Choice  # the engine that integrated it

    def excess(self, problem: Collocation) -> float:
        sizes = problem.sizes[: self.above.shape[1]]
        parts = (self.above / sizes, self.below / sizes, self.beyond)
        return float(np.nan_to_num(np.max([x.max(initial=0) for x in parts]), nan=np.inf))


def _inputs_alone(problem: Collocation, w: np.ndarray) -> tuple[Feedback, np.ndarray]:
    """Return the law that follows a plan, and the rows under which it has no feedback."""
    task, (x, u, *_) = problem.task, problem.form.knot.unpack(w)
    no_gains = np.zeros((*u.shape, x.shape[1]))
    table = rows(problem.times(w), np.zeros((4, *x[1:].shape)), u, no_gains)
    return open_loop(task.plant.system, task.periodic, table.shape[1]), table


def flown(problem: Collocation, w: np.ndarray, tracker: Controller | None = None) -> np.ndarray:
    """Return the state at the end of a whole flight, under a tracker or the inputs alone."""
    t, system = problem.times(w), problem.task.plant.system
    if tracker:
        (law, breaks, table), tol = scheduled(tracker, system, t), _TRACKED_TOL
    else:
        (law, table), breaks, tol = _inputs_alone(problem, w), t[1:-1], TOL
        system = without_gaps(system)
    start, settings = problem.form.knot.unpack(w).x[:1], Settings(tol, t[1], _MOST_STEPS * len(t))
    return fly(system, law, Pieces(breaks, table), t[:1], start, t[[0, -1]], settings)[0][0, -1]


def _intervals(problem: Collocation, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, Choice]:
    """Return each interval's times and true states. A gap is a limit like any other, no wall."""
    plant, times, (law, table) = problem.task.plant, problem.times(w), _inputs_alone(problem, w)
    t = np.linspace(times[:-1], times[1:], _LOOKS + 1, axis=1)
    system, pieces = without_gaps(plant.system), Pieces(np.zeros(0), table[:, None])
    starts = plant.projected(problem.form.knot.unpack(w).x[:-1], times[:-1])
    settings = Settings(TOL, times[1], _MOST_STEPS)
    return t, *fly(system, law, pieces, times[:-1], starts, t[0], settings)


def sensitivities(problem: Collocation, w: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the derivatives of the true `ends` by each interval's two knots, (intervals, x, 2 w).

    They are differences, which reuse the proof's compiled code. Every second knot moves at once.
    """
    found, knots = np.zeros((*ends.shape, 2, w.shape[1])), np.arange(len(w))
    for k, step in enumerate(_NUDGE * problem.sizes):
        for parity in (0, 1):
            moved = w.copy()
            moved[parity::2, k] += step
            change = _intervals(problem, moved)[1][:, -1] - ends
            found[knots[:-1], :, (knots[:-1] + parity) % 2, k] = change / step
    return np.nan_to_num(found).reshape(*ends.shape, -1)


def prove(problem: Collocation, w: np.ndarray) -> Proof:
    """Integrate each interval from its knot."""
    task, form, times = problem.task, problem.form, problem.times(w)
    (knots, u, *_), (t, x, choice) = form.knot.unpack(w), _intervals(problem, w)
    whole = np.concatenate([x, np.linspace(u[:-1], u[1:], _LOOKS + 1, axis=1)], axis=-1)
    rates = (np.diff(u, axis=0) / times[1])[:, list(form.limited_rates)]
    beyond, first = [rates, -rates], form.first_inequality
    if task.functions.paths:
        points = np.concatenate([whole, t[..., None]], axis=-1).reshape(t.size, -1)
        path = compiled_constraints(form.structure)(problem.p, points)
        beyond.insert(0, peak(path.reshape(*t.shape, -1)))
    miss = np.abs(x[:, -1] - knots[1:]) / task.scales.x
    return Proof(
        x[:, -1],
        float(np.nan_to_num(miss.max(), nan=np.inf)),
        peak(whole) - task.upper,
        task.lower + peak(-whole),
        np.hstack(beyond) / problem.units[first:] - problem.limits[first:],
        choice,
    )


def peak(values: np.ndarray) -> np.ndarray:
    """Return the largest of (motions, even looks, k), with that of a parabola between the looks."""
    before, middle, after = values[:, :-2], values[:, 1:-1], values[:, 2:]
    slope, bend = (after - before) / 2, before + after - 2 * middle
    inside = np.abs(slope) < -bend
    top = middle - np.divide(slope**2, 2 * bend, out=np.zeros_like(bend), where=inside)
    return np.maximum(values.max(axis=1), top.max(axis=1))
