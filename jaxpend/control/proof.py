"""Integrate each interval of a plan again, by another method, and look between its knots."""

from typing import NamedTuple

import numpy as np

from jaxpend.control.collocation import Collocation
from jaxpend.control.functions import compiled_constraints
from jaxpend.engines.base import Choice
from jaxpend.engines.flow import Flow, Segment
from jaxpend.ode.drive import Samples
from jaxpend.ode.solution import Settings

TOL = 1e-12
MOST_MISS = 1e-6  # of an interval's end, in natural sizes
MOST_EXCESS = 1e-9  # likewise, of a limit
_LOOKS = 12  # into each interval
_MOST_STEPS = 2000  # for each interval


class Proof(NamedTuple):
    ends: np.ndarray  # where each interval really leads, (intervals, 2n)
    miss: float  # the largest distance from the next knot, in natural sizes
    above: np.ndarray  # the most by which each interval passes the upper bounds of q, v and u
    below: np.ndarray
    beyond: np.ndarray  # and the path constraints and the limits on the rates, in their sizes

    def excess(self, problem: Collocation) -> float:
        sizes = problem.sizes[: self.above.shape[1]]
        parts = (self.above / sizes, self.below / sizes, self.beyond)
        return float(np.nan_to_num(np.max([x.max(initial=0) for x in parts]), nan=np.inf))


class Prover:
    def __init__(self, problem: Collocation) -> None:
        self.problem = problem

    def _flow(self, z: np.ndarray, times: list[np.ndarray]) -> Flow:
        form, t = self.problem.form, np.linspace(0, self.problem.duration(z), len(z))
        u = Samples(t, z[:, 2 * form.n : 2 * form.n + form.m], linear=True)  # pyright: ignore[reportArgumentType]
        settings = Settings(TOL, t[1], _MOST_STEPS * (len(z) // len(times)))
        return Flow(self.problem.task.plant.structure, [Segment(x, u) for x in times], settings)

    def replay(self, z: np.ndarray) -> tuple[np.ndarray, Choice]:
        """Return the state to which the inputs alone lead from the start, and the engine used."""
        flow = self._flow(z, [np.array([0, self.problem.duration(z)])])
        return flow(self.problem.task.plant.p, z[:1, : 2 * self.problem.form.n])[-1], flow.choice

    def prove(self, z: np.ndarray) -> Proof:
        problem, task, size = self.problem, self.problem.task, 2 * self.problem.form.n
        knots = np.linspace(0, problem.duration(z), len(z))
        t, u = np.linspace(knots[:-1], knots[1:], _LOOKS + 1, axis=1), z[:, size : len(task.names)]
        x = self._flow(z, list(t))(task.plant.p, z[:-1, :size]).reshape(*t.shape, size)
        whole = np.concatenate([x, np.linspace(u[:-1], u[1:], _LOOKS + 1, axis=1)], axis=-1)
        rates = (np.diff(u, axis=0) / knots[1])[:, list(problem.form.limited_rates)]
        beyond = [rates, -rates]
        if task.functions.paths:
            path = compiled_constraints(problem.form.structure, problem.form.n, problem.form.m)
            points = np.concatenate([whole, t[..., None]], axis=-1).reshape(t.size, -1)
            beyond.insert(0, peak(path(problem.p, points).reshape(*t.shape, -1)))
        first = 1 + problem.form.equalities
        miss = np.abs(x[:, -1] - z[1:, :size]) / problem.sizes[:size]
        return Proof(
            x[:, -1],
            float(np.nan_to_num(miss.max(), nan=np.inf)),
            peak(whole) - task.upper,
            task.lower + peak(-whole),
            np.hstack(beyond) / problem.units[first:] - problem.limits[first:],
        )


def peak(values: np.ndarray) -> np.ndarray:
    """Return the largest of (motions, even looks, k), with that of a parabola between the looks."""
    before, middle, after = values[:, :-2], values[:, 1:-1], values[:, 2:]
    slope, bend = (after - before) / 2, before + after - 2 * middle
    inside = np.abs(slope) < -bend
    top = middle - np.divide(slope**2, 2 * bend, out=np.zeros_like(bend), where=inside)
    return np.maximum(values.max(axis=1), top.max(axis=1))
