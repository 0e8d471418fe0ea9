"""A system's own measure of a state, and its own unit of time."""

from typing import NamedTuple

import numpy as np

from jaxpend.analysis.plant import Plant
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.system import System

_RIGID = 1e-4  # of the highest frequency; a mode below it has no stiffness
_RADIANS_A_UNIT = (0.5, 100.0)  # that the slowest mode turns through in a unit of a default horizon
_RADIANS_A_HORIZON = 100  # assumed where the system has no frequency


class NaturalUnits(NamedTuple):
    weights: np.ndarray  # the roots of the mass matrix's diagonal, the largest being 1
    frequency: float  # of the slowest mode that has one, or 0
    state_weights: np.ndarray  # that bring the first-order states to the unit of those

    @property
    def time(self) -> float:
        """The unit of default horizons: a second, unless the system is far slower or faster."""
        if not self.frequency:
            return 1.0
        return float(f"{np.clip(1.0, *np.divide(_RADIANS_A_UNIT, self.frequency)):.1g}")

    def metric(self, horizon: float) -> np.ndarray:
        """Return the weights of q, v and z in the length of a change of state.

        They have eight digits, which are the same on every processor, so that a stored map resumes.
        """
        frequency = self.frequency or _RADIANS_A_HORIZON / horizon
        weights = pack(State(self.weights, self.weights / frequency, self.state_weights))
        return np.array([float(f"{x:.8g}") for x in weights])


def natural_units(system: System, x0: State) -> NaturalUnits:
    """Return the scales at a start. Those of hanging count too, since it may be an inflection."""
    plant, rest, (q0, v0, z0) = Plant(system), system.hanging, x0
    weights, modes = plant.weights(q0), plant.frequencies(np.array([q0, rest]), z=z0)
    slowest = np.where(modes > _RIGID * modes.max(), modes, np.inf).min(axis=1)
    if not (frequency := np.where(np.isfinite(slowest), slowest, 0).max()):  # as for a ball
        a = plant.with_gain(0.0).rate(pack(x0))[0, : plant.n]
        height, speed, pull = (np.linalg.norm(weights * x) for x in (q0 - rest, v0, a))
        frequency = (pull / height) ** 0.5 if height else pull / speed if speed else 0.0
    weights, state_weights = weights / weights.max(), np.ones(0)
    if system.states:
        sizes = plant.layout.unpack(plant.sizes(pack(x0)))
        state_weights = (weights * sizes.q).max() / sizes.z
    return NaturalUnits(weights, float(np.nan_to_num(frequency)), state_weights)
