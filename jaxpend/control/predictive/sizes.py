"""What a predictive controller is to do, and the natural sizes of that task."""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxpend._errors import InputError
from jaxpend._types import Vector
from jaxpend.analysis.plant import Plant
from jaxpend.control import rubbing
from jaxpend.control.functions import traced
from jaxpend.control.pair import Pair
from jaxpend.control.predictive.prediction import Prediction
from jaxpend.control.regulator import trim_within
from jaxpend.control.scales import natural_scales
from jaxpend.engines.functions import Function
from jaxpend.mechanics.definition import without_gaps
from jaxpend.mechanics.dynamics import solved
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.structure import MOST_CACHED, Structure, count, flat, flatten, unflatten

MOST_SUBSTEPS = 100
HORIZON = 3.0  # radians of the slowest swing, by default
_SLOWEST = 1e-3  # of the highest natural frequency, below which a motion is free
_UNFELT = 1e-9  # of the climb: a smaller change of the potential is rounding
_POSITIONS = 64  # at which the lowest energy is looked for
_LEAST_RADIANS, _RADIANS_PER_WEAKNESS = 5.0, 3.0  # of time, that a swing-up takes
# RK4's longest step, in radians of the fastest swing and in time constants of the fastest decay.
_STEP_OF_A_SWING, _STEP_OF_A_DECAY = 0.6, 2.0
_SLIDING = 0.1  # of a natural rate, at which dry friction is taken to have its full size


class Setting(NamedTuple):
    """A plant, with the state of rest x that the input u is to hold within the bounds."""

    plant: Plant
    x: np.ndarray
    u: np.ndarray
    bounds: np.ndarray  # the lower and the upper ones of x and u
    periodic: np.ndarray  # of the coordinates
    turns: np.ndarray  # (2, x): the fewest and the most by which the goal may be moved
    pace: float  # the lowest natural frequency, in rad/s
    free_sizes: np.ndarray  # of x
    x_sizes: np.ndarray  # those, or half the range of the bounds if that is less
    u_sizes: np.ndarray
    energy: float  # the goal's
    climb: float  # how far that is above the lowest; 0 if there is nothing to swing up
    cyclic: tuple[int, ...]  # the coordinates on which the potential does not depend
    prediction: Prediction  # before it is fitted to a stage's length

    @property
    def goal(self) -> State:
        return self.plant.layout.unpack(self.x)

    @property
    def radians(self) -> float:
        """About how long a swing-up takes, which is longer the weaker the motors are."""
        reach = np.abs(self.bounds[:, len(self.x) :]).max(axis=0)
        return _LEAST_RADIANS + _RADIANS_PER_WEAKNESS * float(np.min(self.u_sizes / reach))

    def predicted(self, stage: float) -> tuple[Prediction, Pair]:
        """Return the model for stages of this length, and its linear form at the goal."""
        plant, prediction = self.plant, self.prediction
        if prediction.slip is not None:  # as wide as the speed that friction takes in one stage
            sliding = _SLIDING * np.diag(self.x_sizes)[plant.layout.slices.v]
            points = self.x + np.vstack([sliding, -sliding])
            ahead, back = np.split(_linearized(prediction, points, self.u)[0][:, : plant.n], 2)
            slip = stage * np.abs(ahead - back).max() / 2
            prediction = replaced(prediction, slip=max(float(slip), prediction.slip))
        hanging = plant.rest(plant.system.hanging, self.goal.z)
        _, A, B = _linearized(prediction, np.array([self.x, hanging]), self.u)
        rates = np.linalg.eigvals(np.nan_to_num(A))
        fastest = max(abs(rates.imag).max() / _STEP_OF_A_SWING, abs(rates).max() / _STEP_OF_A_DECAY)
        if stage * fastest > MOST_SUBSTEPS:
            raise InputError(
                f"The system moves at up to {abs(rates).max():.3g} rad/s, so a stage may last at "
                f"most {MOST_SUBSTEPS / fastest:.3g} s. Shorten the horizon, add stages, or leave "
                "the fastest part out of the model."
            )
        substeps = max(math.ceil(stage * fastest), 1)
        prediction = replaced(prediction, substeps=substeps, cyclic=self.cyclic)
        return prediction, Pair(A[0], B[0], plant.weights(self.goal.q) ** 2)


def setting_of(plant: Plant, q: np.ndarray, bounds: np.ndarray, horizon: float | None) -> Setting:
    """Return the task of holding the position q, or raise if the bounds rule that out."""
    system, size, periodic = plant.system, plant.layout.size, plant.periodic()
    x, u = trim_within(plant, q, "The goal", *bounds[:, size:])
    turns = (bounds[:, :size] - x) / math.tau
    turns = np.array([np.ceil(turns[0]), np.floor(turns[1])])
    turns = np.where(np.pad(periodic, (0, size - plant.n)) & (turns[0] <= turns[1]), turns, 0)
    nearest = x + math.tau * np.clip(0, *turns)
    for name, value, low, high in zip(system.variables, nearest, *bounds, strict=False):
        if not low <= value <= high:
            raise InputError(
                f"The goal is outside the bounds: {name} = {value:g}, but must be from {low:g} to "
                f"{high:g}. Move it, or widen them."
            )
    ends = np.array([plant.rest(system.hanging, plant.layout.unpack(x).z), x])
    found = plant.frequencies(plant.layout.unpack(ends).q)
    pace = float(found[found >= _SLOWEST * found.max()].min()) or HORIZON / (horizon or 1.0)
    scales = natural_scales(plant, traced(system), ends, math.tau / pace, bounds)
    x_sizes = np.minimum(scales.x, np.ptp(bounds[:, :size], axis=0) / 2)

    rough = rubbing.anywhere(plant, x, np.r_[scales.x, scales.u])
    prediction = Prediction(without_gaps(system), pace, _SLOWEST * pace if rough else None)
    energy, lowest, felt = _energies(plant, prediction, ends, scales.q)
    swing = pace**2 * np.max(plant.weights(system.hanging) ** 2 * scales.q**2 * plant.angles)
    climb = energy - lowest if energy - lowest > _SLOWEST * swing > 0 else 0.0
    if climb:  # a pendulum's is the torque that holds it level
        u_sizes = scales.u * max(climb / 2 / swing, 1)
    else:
        u_sizes = np.minimum(scales.u, np.abs(bounds[:, size:] - u).max(axis=0))
    # With constraints, the potential may depend on a coordinate through the others.
    cyclic = () if system._constraints else tuple(np.flatnonzero(felt < _UNFELT * climb).tolist())
    sizes = (pace, scales.x, x_sizes, u_sizes)
    return Setting(plant, x, u, bounds, periodic, turns, *sizes, energy, climb, cyclic, prediction)


def _energies(
    plant: Plant, prediction: Prediction, ends: np.ndarray, sizes: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the goal's energy, the least with its angles turned, and each coordinate's effect."""
    structure, numbers = flatten(prediction)
    energy = functools.partial(_energy(structure, plant.layout.size), flat(numbers))
    turned = np.random.default_rng(0).uniform(0, math.tau, (_POSITIONS, plant.n)) * plant.angles
    hanging = np.where(plant.rest(plant.angles) > 0, ends[0], ends[1])
    points = plant.projected(np.vstack([ends[1], hanging, ends[1] + plant.rest(turned)]))
    found = energy(points)
    felt = [np.nanmax(np.abs(energy(points + step) - found)) for step in plant.rest(np.diag(sizes))]
    return float(found[0, 0]), float(np.nanmin(found)), np.array(felt)


@functools.lru_cache(MOST_CACHED)
def _energy(structure: Structure, size: int) -> Function:
    return Function(lambda p, x: unflatten(structure, p).energy(x)[None], count(structure), size)


def _linearized(prediction: Prediction, x: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the acceleration and dz/dt at rows of states, and the Jacobians A and B of dx/dt."""
    (structure, numbers), size = flatten(prediction), x.shape[1]
    points = np.c_[x, np.tile(u, (len(x), 1)), np.zeros(len(x))]
    seeds, p = np.eye(size + len(u), points.shape[1])[:, None], flat(numbers)
    rate, columns = _rates(structure, points.shape[1]).jvp(
        p, points, np.zeros((len(seeds), len(p))), seeds
    )
    jacobian = pack([prediction.system._layout.unpack(seeds).v, columns]).transpose(1, 2, 0)
    return rate, jacobian[..., :size], jacobian[..., size:]


@functools.lru_cache(MOST_CACHED)
def _rates(structure: Structure, size: int) -> Function:
    def equations(p: Vector, point: Vector) -> object:
        return unflatten(structure, p).equations(point)

    return Function(equations, count(structure), size, solved)
