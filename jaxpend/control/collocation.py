"""A task as a nonlinear program, by Gauss collocation of order 4.

A knot holds q, v and u, and the duration if that is free. Between knots q is the cubic that fits
them and u is linear. The equations of motion hold at each interval's two Gauss points, as
M a − f = 0: that needs no solve, and a miss is a force that can be penalised like an input.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpend.control.task import Task
from jaxpend.engines.functions import SecondOrder
from jaxpend.engines.structure import MOST_CACHED, Structure, count, unflatten
from jaxpend.mechanics.dynamics import equations_of_motion
from jaxpend.mechanics.state import State

GAUSS = 0.5 + np.array([-1, 1]) / 12**0.5


def hermite(q0: Any, v0: Any, q1: Any, v1: Any, h: Any, s: Any) -> tuple[Any, Any, Any]:
    """Return the cubic through two knots, and its two derivatives, at the share s of the way."""
    mean = (q1 - q0) / h
    second, third = 3 * mean - 2 * v0 - v1, v0 + v1 - 2 * mean
    return (
        q0 + h * s * (v0 + s * (second + s * third)),
        v0 + s * (2 * second + 3 * s * third),
        (2 * second + 6 * s * third) / h,
    )


@dataclass(frozen=True)
class Form:
    """What the compiled functions depend on.

    At a Gauss point they give the cost's integrand times the duration, then the equalities, then
    the inequalities: the path constraints, and the limited rates upward and downward.
    """

    structure: Structure  # of the task's `Functions`
    n: int
    m: int
    free_duration: bool
    limited_rates: tuple[int, ...]
    has_final_cost: bool

    @property
    def width(self) -> int:
        return 2 * self.n + self.m + self.free_duration

    @property
    def equalities(self) -> int:
        return self.n + self.free_duration

    def _at_gauss_points(self, p: Any, x: Any) -> Any:
        n, (a, b), k = self.n, jnp.split(x[:-1], 2), x[-1]
        intervals, T = p[-2], a[-1] if self.free_duration else p[-1]
        h, u0, u1 = T / intervals, a[2 * n : 2 * n + self.m], b[2 * n : 2 * n + self.m]
        rows = []
        for s in GAUSS.tolist():
            motion = hermite(a[:n], a[n : 2 * n], b[:n], b[n : 2 * n], h, s)
            times = jnp.stack([(k + s) * h, T, (b[-1] - a[-1]) * intervals])
            rows.append(jnp.concatenate([*motion, u0 + s * (u1 - u0), (u1 - u0) / h, times]))
        return jnp.stack(rows)

    def _values(self, p: Any, y: Any) -> Any:
        functions = unflatten(self.structure, p)
        q, v, a, u, rates, (t, T, drift) = jnp.split(y, np.cumsum([self.n] * 3 + [self.m] * 2))
        M, f, _ = equations_of_motion(functions.system, State(q, v, q[:0]), t, u)
        parts = [functions.running(q, v, t, u) * T, M @ a - f, *[drift] * self.free_duration]
        parts += [functions.constraints(q, v, t, u)]
        parts += [sign * rates[k] for sign in (1, -1) for k in self.limited_rates]
        return jnp.concatenate([jnp.ravel(jnp.asarray(part, y.dtype)) for part in parts])

    def _final(self, p: Any, z: Any) -> Any:
        T = z[-1] if self.free_duration else p[-1]
        return unflatten(self.structure, p).final(z[: self.n], z[self.n : 2 * self.n], T)[None]


@functools.lru_cache(MOST_CACHED)
def _compiled(form: Form) -> tuple[SecondOrder, SecondOrder | None]:
    shared = count(form.structure) + 2
    along = SecondOrder(form._values, form._at_gauss_points, shared, 2 * form.width, 1)
    if not form.has_final_cost:
        return along, None
    return along, SecondOrder(form._final, lambda p, z: z[None], shared, form.width, 0)


def _typical(values: np.ndarray) -> np.ndarray:
    """Return each column's median size, of its values that are finite and not zero."""
    sizes = (np.abs(x[np.isfinite(x) & (x != 0)]) for x in values.T)
    return np.array([np.median(x) if x.size else 0.0 for x in sizes])


class Collocation:
    """A task's functions, with the sizes that make their values of order one."""

    def __init__(self, task: Task) -> None:
        plant, scales, self.task = task.plant, task.scales, task
        limited = np.flatnonzero(np.isfinite(task.max_input_rate))
        (structure, self.p), final = task.functions.flattened(), bool(task.functions.final_cost)
        self.form = Form(
            structure, plant.n, plant.m, task.free_duration, tuple(limited.tolist()), final
        )
        self.along, self.final = _compiled(self.form)
        (shortest, longest), free = task.durations, int(task.free_duration)
        self.lower, self.upper = (
            np.r_[task.lower, [shortest] * free],
            np.r_[task.upper, [longest] * free],
        )
        self.sizes = np.r_[scales.x, scales.u, [longest] * free]

        # The cost and the path constraints are measured on random motions of the natural size.
        z = np.random.default_rng(0).normal(size=(65, self.form.width)) * self.sizes
        z[:, : 2 * plant.n] += task.start
        z[:, self.form.width - free :] = longest
        z[:, plant.n : 2 * plant.n] /= 4
        values = self._sampled(z)
        spread = _typical(values)
        if self.final is not None:
            spread[0] += _typical(self.final(self.shared(1), z))[0]
        spread = np.where(spread > 0, spread, 1.0)
        rates = np.tile(task.max_input_rate[limited], 2)
        paths = spread[1 + self.form.equalities :][: task.functions.paths]
        self.units = np.r_[spread[0], scales.force, [longest] * free, paths, rates]
        self.limits = np.r_[np.zeros(len(self.units) - len(rates)), np.ones(len(rates))]

    def _sampled(self, z: np.ndarray) -> np.ndarray:
        """Return the values on short intervals that begin at each of the knots z."""
        n, many = self.form.n, 1000
        following = z.copy()
        following[:, :n] += z[:, n : 2 * n] * self.task.durations[1] / many
        points = np.c_[z, following, np.linspace(0, many - 1, len(z))]
        return self.along(self.shared(many), points).reshape(2 * len(z), -1)

    def shared(self, intervals: int) -> np.ndarray:
        return np.r_[self.p, intervals, self.task.durations[1]]

    def duration(self, z: np.ndarray) -> float:
        return float(z[0, -1]) if self.form.free_duration else self.task.durations[1]

    def values(self, z: np.ndarray) -> np.ndarray:
        """Return the raw values, (intervals, 2, values)."""
        points = np.c_[z[:-1], z[1:], np.arange(len(z) - 1)]
        return self.along(self.shared(len(points)), points).reshape(len(points), 2, -1)

    def cost(self, z: np.ndarray) -> float:
        final = 0.0 if self.final is None else self.final(self.shared(1), z[-1:])[0, 0]
        return float(self.values(z)[..., 0].mean() + final)

    def resampled(self, z: np.ndarray, intervals: int) -> np.ndarray:
        """Return the same motion on other knots."""
        n, place = self.form.n, np.linspace(0, len(z) - 1, intervals + 1)
        k = np.minimum(place.astype(int), len(z) - 2)
        a, b, s = z[k], z[k + 1], (place - k)[:, None]
        new, h = a + s * (b - a), self.duration(z) / (len(z) - 1)
        new[:, :n], new[:, n : 2 * n], _ = hermite(
            a[:, :n], a[:, n : 2 * n], b[:, :n], b[:, n : 2 * n], h, s
        )
        new[[0, -1]] = z[[0, -1]]
        return new
