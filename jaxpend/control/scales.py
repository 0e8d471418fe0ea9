"""The natural sizes of a task or of a position that is held, against which errors are measured."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend.analysis.plant import Plant
from jaxpend.control.functions import Functions
from jaxpend.engines.functions import Function
from jaxpend.engines.structure import MOST_CACHED, Structure, count, unflatten

_LOOKS = 9  # times at which the forces and the costs are sampled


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


def natural_scales(
    plant: Plant, functions: Functions, ends: np.ndarray, duration: float, bounds: np.ndarray
) -> Scales:
    """Take the frequencies from the two ends, and let a swing by one radian set the rest.

    Without angles the swing is as large as the motion that the task calls for. `ends` are the
    first and the last state, and `bounds` the lower and the upper bounds of q, v and u.
    """
    n, ends = plant.n, np.where(np.isnan(ends), ends[0], ends)
    inertia, (slow, fast) = plant.weights(ends[0, :n]) ** 2, _frequencies(plant, ends, duration)

    def of_swing(swing: float) -> Scales:
        q, force = np.sqrt(swing / inertia), slow**2 * np.sqrt(swing * inertia)
        q = np.where(plant.angles, 1.0, q)
        return Scales(slow, fast, q, _input_sizes(plant, ends[0], q, force, bounds), force)

    travel = np.max(inertia * (ends[1, :n] - ends[0, :n]) ** 2) / np.pi**2
    if plant.angles.any():
        return of_swing(max(travel, inertia[plant.angles].max()))
    trial = travel or inertia.max()
    called_for = _called_for(plant, functions, ends, duration, bounds, of_swing(trial))
    return of_swing(max(travel, trial * called_for**2) or trial)  # any size suits staying at rest


def _frequencies(plant: Plant, ends: np.ndarray, duration: float) -> tuple[float, float]:
    found = plant.frequencies(ends[:, : plant.n])
    least, fast = 2 * np.pi / duration, found.max()
    return max(least, found[found >= 1e-3 * fast].min()), max(least, fast)


def _input_sizes(
    plant: Plant, start: np.ndarray, q: np.ndarray, force: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Return the inputs that exert `force`: at the start, or else a swing away; or their limits."""
    points = np.array([start, start + np.r_[q, 0 * q]])
    B = plant.linearized(points)[2][:, plant.n :]
    here, away = np.nan_to_num(np.abs(plant.mass_matrix(start) @ B / force[:, None]).max(axis=1))
    effect, limit = np.where(here > 1e-6 * away, here, away), np.abs(bounds[:, len(start) :]).max(0)
    return np.divide(1, effect, out=np.where(limit < np.inf, limit, 1.0), where=effect > 0)


def _called_for(
    plant: Plant,
    functions: Functions,
    ends: np.ndarray,
    duration: float,
    bounds: np.ndarray,
    trial: Scales,
) -> float:
    """Return how far the rates, the forces, the limits and the cost take a motion, in `trial`."""
    n, sizes, t = plant.n, np.r_[trial.x, trial.u], np.linspace(0, duration, _LOOKS)
    z = np.r_[ends[0], np.zeros(plant.m)]
    drift = plant.with_gain(0.0).rate(np.tile(ends[0], (_LOOKS, 1)), 0.0, t) / (
        trial.slow**2 * trial.q
    )
    past = (np.array([[1], [-1]]) * (bounds - z) / sizes).ravel()  # negative within a limit
    step, linear = np.zeros(1), False
    if functions.cost or functions.final_cost or functions.paths:
        structure, p = functions.flattened()
        points = np.c_[np.tile(z, (_LOOKS, 1)), t, np.full(_LOOKS, duration)]
        seeds = np.zeros((len(z), len(p))), np.eye(len(z), len(z) + 2)[:, None]
        values, slopes = map(np.nan_to_num, _slopes(structure, n, plant.m).jvp(p, points, *seeds))
        slope = np.abs(values[:, : len(z)]).max(axis=0) * sizes
        bend = np.abs(np.einsum("ktk->tk", slopes[..., : len(z)])).max(axis=0) * sizes**2
        # Newton's step toward the least cost, for each variable alone.
        linear = slope.any() and not bend.any()
        step = slope / np.where(bend > 0, bend, bend.max() or np.inf)
        steepest = np.abs(slopes[..., len(z) :] * sizes[:, None, None]).max(axis=0)
        past = np.r_[past, values[:, len(z) :][steepest > 0] / steepest[steepest > 0]]
    parts = (np.abs(ends[:, n:]) / sizes[n : 2 * n], np.abs(drift), past, step)
    size = max(float(np.max(x, initial=0, where=np.isfinite(x))) for x in parts)
    room = -past[(past < 0) & np.isfinite(past)]
    unsized = linear or not (size or np.ptp(ends[:, :n], axis=0).any())
    return max(size, float(np.median(room))) if unsized and room.size else size


@functools.lru_cache(MOST_CACHED)
def _slopes(structure: Structure, n: int, m: int) -> Function:
    """Return the cost's gradient, and the path constraints, at the points (q, v, u, t, T)."""

    def values(p: jax.Array, x: jax.Array) -> jax.Array:
        functions, t, T = unflatten(structure, p), x[-2], x[-1]

        def cost(z: jax.Array) -> jax.Array:
            q, v, u = jnp.split(z, [n, 2 * n])
            return T * functions.running(q, v, t, u) + functions.final(q, v, T)

        paths = functions.constraints(x[:n], x[n : 2 * n], t, x[2 * n : -2])
        return jnp.concatenate([jax.grad(cost)(x[:-2]), paths])

    return Function(values, count(structure), 2 * n + m + 2)


def sizes_near(
    plant: Plant, q: np.ndarray, u: np.ndarray, K: np.ndarray, max_input: np.ndarray
) -> np.ndarray:
    """Return the natural size of each coordinate near a position that u − K x holds.

    It has the inertia of a swing by one radian. Without angles it is the distance at which the
    forces stop being linear, or else that which the holding input or its limit stands for.
    """
    unit = 1 / plant.weights(q)
    if plant.angles.any():
        return np.where(plant.angles, 1.0, unit / unit[plant.angles].min())
    lengths, commands = plant.lengths(q, u) / unit, np.abs(K[:, : plant.n] * unit).max(axis=1)
    with np.errstate(all="ignore"):
        sizes = [lengths.max(), np.fmax.reduce(np.abs(u) / commands), np.min(max_input / commands)]
    return unit * next((x for x in sizes if 0 < x < np.inf), 1.0)  # all sizes act alike then
