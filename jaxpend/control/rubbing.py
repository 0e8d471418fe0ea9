"""Find dry friction in a system's equations, however it is written.

Dry friction is a force that changes sign over a narrow range of some rate. Half a circle of
velocities reverses every rate once, so each contact shows there as a jump in the force. The jump is
twice its limit, along the row that gives its rate.
"""

from typing import NamedTuple

import numpy as np

from jaxpend.analysis.plant import Plant
from jaxpend.mechanics.dynamics import SLIP_SPEED
from jaxpend.mechanics.records import replaced

_LOOKS, _WINDOW = 1024, 26  # on the half circle, and to either side of a jump
_CIRCLES = 3  # since two contacts may reverse together on one
_NARROW = 4  # how many times steeper a jump is than the force beside it
_ROUNDING = 1e-8  # of the largest force
_SPEEDS = 10.0 ** np.array([0, -2, 2, -4, 4])  # to try, where no angle gives the motion a size
_ASIDE = np.array([0.3, 0.13])  # in natural rates, from a motion to where nothing sticks


class Contacts(NamedTuple):
    """The contacts of dry friction near a position. Contact k slips at the rate rows[k] · v."""

    rows: np.ndarray  # (contacts, n), such that the natural size of each rate is `pace`
    limits: np.ndarray  # of the force along each row
    slipping: np.ndarray  # a velocity of natural size at which all of them slip
    lengths: np.ndarray  # the natural sizes of q
    pace: float  # in 1/s
    free: np.ndarray  # the directions that the constraints leave, (n, freedoms)
    M: np.ndarray

    def without(
        self, plant: Plant, A: np.ndarray, x: np.ndarray, u: np.ndarray, t: np.ndarray | float
    ) -> np.ndarray:
        """Return the Jacobians A at rows of states, with the slopes by v of a motion that slips."""
        v, aside = plant.layout.slices.v, np.zeros(plant.layout.size)
        aside[v] = self.slipping
        slopes = np.array(
            [
                np.mean([plant.linearized(x + sign * s * aside, u, t)[1] for sign in (1, -1)], 0)
                for s in _ASIDE
            ]
        )[..., v]
        least_damped = np.trace(slopes[..., v, :], axis1=-2, axis2=-1).argmax(axis=0)
        A = A.copy()
        A[..., v] = slopes[least_damped, np.arange(len(A))]
        return A


def anywhere(plant: Plant, x: np.ndarray, sizes: np.ndarray) -> bool:
    """Tell whether a motion from the state x may meet dry friction, given the sizes of x and u.

    Friction may vanish at a dead centre or without a load, so a random state is tried too.
    """
    if plant.system.friction is not None or SLIP_SPEED in plant.system.params:
        return True
    away, u = np.split(sizes * np.random.default_rng(0).uniform(0.3, 0.7, len(sizes)), [len(x)])
    q, _, z = plant.layout.unpack(np.array([x, x + away]))
    return any(find(plant, y, u, moving=True) for y in plant.projected(plant.rest(q, z)))


def find(
    plant: Plant, x: np.ndarray, u: np.ndarray, t: float = 0.0, moving: bool = False
) -> Contacts | None:
    """Return the contacts at a state of rest, or None if there is no dry friction.

    With `moving`, those with a surface that moves, such as a belt, count too.
    """
    system, (q, _, z) = plant.system, plant.layout.unpack(x)
    if system.friction is None and system.dissipation is None and system.force is None:
        return None
    pace, lengths = float(plant.frequencies(q, u, t, z).max()) or 1.0, 1 / plant.weights(q, t)
    free = lengths[:, None] * plant.free_directions(q, lengths, t)
    lengths = lengths / (lengths[plant.angles].min() if plant.angles.any() else 1.0)
    lengths = np.where(plant.angles, 1.0, lengths)
    if system._contacts:  # which the plant leaves out
        sharp = system.params | {SLIP_SPEED: 1e-9 * pace}
        plant = Plant(replaced(system, params=sharp, dry_friction="smooth", _contacts=0))
    plant, M = plant.with_gain(0.0), plant.mass_matrix(x, t)
    for speed in _SPEEDS[:1] if plant.angles.any() else _SPEEDS:
        sizes, circles = speed * lengths, []
        for ends in np.random.default_rng(0).normal(size=(_CIRCLES, 2, free.shape[1])):
            angles = np.linspace(0, np.pi, _LOOKS + 1)[:, None]
            a, b = np.linalg.qr(ends.T)[0].T if len(ends.T) > 1 else (np.ones(1), np.zeros(1))
            circle = np.cos(angles) * a + np.sin(angles) * b
            ways = circle @ free.T
            ways /= np.abs(ways / sizes).max() / pace
            states = np.tile(x, (2, _LOOKS + 1, 1))
            states[..., plant.layout.slices.v] = ways, -ways
            forth, back = (plant.rate(y, u, t)[:, : plant.n] @ M @ free for y in states)
            circles.append((*_jumps(circle, *np.nan_to_num([forth, back]), moving=moving), ways))
        jumps, places, ways = max(circles, key=lambda circle: len(circle[0]))
        if len(jumps):
            forces = np.linalg.lstsq(free.T * (1 / sizes), jumps.T / 2)[0].T / sizes
            limits = np.abs(forces * sizes).max(axis=1)
            apart = np.abs(np.arange(_LOOKS)[:, None] - places)
            clear = np.minimum(apart, _LOOKS - apart).min(axis=1).argmax()
            return Contacts(forces / limits[:, None], limits, ways[clear], sizes, pace, free, M)
    return None


def _jumps(
    circle: np.ndarray, forth: np.ndarray, back: np.ndarray, moving: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the jumps in the forces' odd part that oppose a rate as it reverses, and where."""
    steps, least = np.diff(forth - back, axis=0) / 2, _ROUNDING * np.abs(forth).max()
    steps = np.r_[-steps[-_WINDOW:], steps, -steps[:_WINDOW]]  # the other half is the opposite
    heights, jumps, places = np.linalg.norm(steps, axis=1), [], []
    windows = np.lib.stride_tricks.sliding_window_view(heights, 2 * _WINDOW + 1)
    peaks, beside = windows[:, _WINDOW], np.maximum(windows[:, 0], windows[:, -1])
    narrow = (peaks == windows.max(axis=1)) & (peaks > np.maximum(_NARROW * beside, least))
    for k in np.flatnonzero(narrow):
        if all(_WINDOW < k - other < _LOOKS - _WINDOW for other in places):
            near = steps[k : k + 2 * _WINDOW + 1]
            jump = near.sum(axis=0) - len(near) * (near[0] + near[-1]) / 2
            turned = np.r_[-circle[-1 - _WINDOW : -1], circle, -circle[1 : 1 + _WINDOW]]
            before, after = turned[[k, k + 2 * _WINDOW + 1]] @ jump
            if before > after if moving else before > 0 > after:
                jumps.append(jump)
                places.append(k)
    return np.array(jumps), np.array(places)
