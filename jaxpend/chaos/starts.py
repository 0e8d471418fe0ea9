"""Starts at a given energy: moved there, or spread over a section."""

from typing import Any

import jax
import numpy as np

from jaxpend._errors import InputError
from jaxpend.chaos.crossings import Cut
from jaxpend.chaos.surface import Surface
from jaxpend.mechanics.system import System

_REACHES = 10 ** np.linspace(-36, 36, 3601)  # at which the allowed region's edge is looked for
_FINER, _REFINEMENTS = np.linspace(0, 1, 1001), 3
_CHUNK = 2**15  # XLA compiles for one number of points
_CANDIDATES, _ON_THE_WAY = 2048, 8


def at_the_energy(system: System, surface: Surface, q0: np.ndarray, v0: np.ndarray) -> np.ndarray:
    def solved(q: Any, v: Any) -> Any:
        return surface.rates(system, q, v), surface.parabola(system, q, v)[0]

    rates, room = jax.device_get(jax.jit(jax.vmap(solved))(q0, v0))
    if not (valid := np.isfinite(rates).all(axis=1)).all():
        k = int(valid.argmin())
        which = f"Start {k}" if len(q0) > 1 else "The start"
        raise InputError(
            f"{which} cannot have the energy {surface.energy:g}: it needs at least "
            f"{surface.energy - room[k]:.6g}. Raise the energy, or move the start."
        )
    return rates


def spread(system: System, cut: Cut, surface: Surface, count: int) -> list[np.ndarray]:
    """Return starts far apart on the section, within the region about hanging that it allows."""
    n, rng = len(system.coords), np.random.default_rng(0)
    centre, free = np.r_[system.hanging, np.zeros(n)], np.arange(2 * n) != n + surface.index
    if cut.level:
        centre[cut.level.index], free[cut.level.index] = cut.level.value, False
    left = jax.jit(jax.vmap(lambda x: surface.parabola(system, x[:n], x[n:])[0]))

    def room(steps: np.ndarray) -> np.ndarray:
        rows = centre + steps.reshape(-1, 2 * n)
        parts = [left(np.resize(rows[k:], (_CHUNK, 2 * n))) for k in range(0, len(rows), _CHUNK)]
        return np.concatenate(parts)[: len(rows)].reshape(steps.shape[:-1])

    if not (at_centre := room(np.zeros((1, 2 * n)))[0]) > 0:
        raise InputError(
            f"No start has the energy {surface.energy:g}: at rest on the section the system has "
            f"{surface.energy - at_centre:.6g}. Raise the energy, or give q0."
        )
    ways = np.array([-1, 1])[:, None, None] * np.diag(free)
    angles = np.isin(system.coords + system.rates, system.angles)
    beyond = ~(room(ways[..., None, :] * _REACHES[:, None]) > 0)
    reach = _REACHES[beyond.argmax(axis=-1)]
    width = reach * (1 - _REACHES[0] / _REACHES[1])
    for _ in range(_REFINEMENTS):  # so that the starts do not depend on the units
        tried = reach[..., None] - width[..., None] * _FINER
        outside = ~(room(ways[..., None, :] * tried[..., None]) > 0)
        reach, width = np.where(outside, tried, reach[..., None]).min(axis=-1), width * _FINER[1]
    reach = np.where(beyond.any(axis=-1), reach, np.inf)
    reach = np.where(angles, np.minimum(1.5 * reach, np.pi), 1.5 * reach)[:, free]
    if np.isinf(reach).any():
        raise InputError(f"At the energy {surface.energy:g} the motion is not bounded. Give q0.")
    steps = np.zeros((max(_CANDIDATES, 20 * count), 2 * n))
    steps[:, free] = rng.uniform(-reach[0], reach[1], (len(steps), free.sum()))
    steps = steps[(room(steps * np.linspace(0, 1.02, _ON_THE_WAY)[:, None, None]) > 0).all(axis=0)]
    steps = np.vstack([np.zeros(2 * n), steps])
    scaled, chosen = steps[:, free] / reach.sum(axis=0), [0]
    nearest = np.full(len(steps), np.inf)
    while len(chosen) < count and nearest.max() > 0:
        nearest = np.minimum(nearest, np.linalg.norm(scaled - scaled[chosen[-1]], axis=1))
        chosen += [int(nearest.argmax())] * bool(nearest.max())
    return np.hsplit(centre + steps[chosen], 2)
