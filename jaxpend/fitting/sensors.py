"""What was measured, as a function of the state.

A fit works on one vector w: the system's numbers, then the sensor's own, then an offset for each
channel.
"""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpend._errors import InputError
from jaxpend.engines.functions import Function
from jaxpend.engines.structure import MOST_CACHED, Structure, count
from jaxpend.fitting.data import Data, columns_of
from jaxpend.mechanics.system import System

_ROUGHER = 4.0
_FASTER = 3.0  # rates that far outrun the coordinates' slopes show motion between the samples
_SMOOTH = 0.02  # the roughness of noise that is a thousandth of the motion


class Channel(NamedTuple):
    name: str
    unit: str  # a residual in "rad" counts modulo 2π


class Sensor(abc.ABC):
    structure: Structure
    channels: tuple[Channel, ...]
    own_names: tuple[str, ...]  # its own unknowns, which are always fitted

    @abc.abstractmethod
    def measured(self, data: Data) -> np.ndarray:
        """Return the channels of a run, (T, C)."""

    @abc.abstractmethod
    def ideal(self, p: Any, own: Any, x: Any) -> Any:
        """Return the channels at the state x, without offsets, in JAX."""

    @abc.abstractmethod
    def states(self, w: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the state that each row of y suggests, with NaN for what it leaves open."""

    def first_guess(self, ys: list[np.ndarray]) -> np.ndarray:
        """Return its own unknowns."""
        return np.zeros(0)

    @abc.abstractmethod
    def channel_scales(self, scales: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return amounts of the channels that are alike, given such amounts of the state."""

    def reach(self, w: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return how far each component of the state must move to make y vary; 0 if unknown."""
        return np.zeros(self.states(w, y[:1]).shape[1])

    def shifts(self) -> dict[int, np.ndarray]:
        """Return the entries of w that shift `states`, each with its shift of the coordinates."""
        return {}

    def likely_offsets(self) -> list[int]:
        """Return the channels whose zero is often wrong."""
        return []

    @property
    def first_offset(self) -> int:
        return count(self.structure) + len(self.own_names)

    @property
    def wrapped(self) -> np.ndarray:
        return np.array([channel.unit == "rad" for channel in self.channels])

    def predict(self, w: Any, x: Any) -> Any:
        p, own, offsets = jnp.split(w, [count(self.structure), self.first_offset])
        return self.ideal(p, own, x) + offsets

    def compile(self, size: int) -> Function:
        return Function(self.predict, self.first_offset + len(self.channels), size)

    def function(self, size: int) -> Function:
        """Return `predict` for states of this size, compiled once."""
        return _compiled(self, size)


_compiled: Callable[[Sensor, int], Function] = functools.lru_cache(MOST_CACHED)(Sensor.compile)


@dataclass(frozen=True)
class Direct(Sensor):
    """Some of the coordinates and rates themselves."""

    structure: Structure
    channels: tuple[Channel, ...]
    coords: tuple[str, ...]
    components: tuple[int, ...]
    own_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, system: System, structure: Structure, runs: list[Data]) -> "Direct":
        seen = np.any(
            [np.isfinite(_state_table(run, system.coords)).any(axis=0) for run in runs], 0
        )
        n = len(system.coords)
        useless = np.mean([_adds_nothing(run, system) for run in runs], axis=0) > 0.5
        useless &= np.all(
            [np.isfinite(columns_of(run, "q", system.coords)).any(axis=0) for run in runs], axis=0
        )
        seen[n:] &= ~useless
        angular = [name in system.angles for name in system.coords]
        units = ["rad" * a for a in angular] + ["rad/s" * a for a in angular]
        channels = list(map(Channel, system.coords + system.rates, units))
        if not seen.any():
            raise InputError(f"{runs[0].source} has too few samples: all its values are missing.")
        components = tuple(np.flatnonzero(seen).tolist())
        return cls(structure, tuple(channels[k] for k in components), system.coords, components)

    def measured(self, data: Data) -> np.ndarray:
        if data.q is None and data.v is None:
            raise InputError(
                f"{data.source} holds no coordinate or rate, as the other runs do. One fit takes "
                "one kind of measurement: fit it apart."
            )
        return _state_table(data, self.coords)[:, self.components]

    def ideal(self, p: Any, own: Any, x: Any) -> Any:
        return jnp.stack([x[k] for k in self.components])

    def states(self, w: np.ndarray, y: np.ndarray) -> np.ndarray:
        states = np.full((len(y), 2 * len(self.coords)), np.nan)
        states[:, self.components] = y - w[self.first_offset :]
        return states

    def channel_scales(self, scales: np.ndarray, y: np.ndarray) -> np.ndarray:
        return scales[list(self.components)]

    def shifts(self) -> dict[int, np.ndarray]:
        n, pairs = len(self.coords), enumerate(self.components, self.first_offset)
        return {index: -np.eye(n)[k] for index, k in pairs if k < n}

    def likely_offsets(self) -> list[int]:
        """Return the angles, and the rates that stand alone, as a gyroscope's do."""
        n = len(self.coords)
        lone = [k >= n and k - n not in self.components for k in self.components]
        return np.flatnonzero(self.wrapped | lone).tolist()


def _adds_nothing(data: Data, system: System) -> np.ndarray:
    """Tell which rates add nothing, and may lag: those of precise coordinates, and differences."""
    coords, useless = system.coords, np.zeros(len(system.coords), bool)
    for k, (q, v) in enumerate(zip(*(columns_of(data, x, coords).T for x in "qv"), strict=True)):
        t, q, v = data.t[np.isfinite(q)], q[np.isfinite(q)], v[np.isfinite(v)]
        q = np.unwrap(q) if coords[k] in system.angles else q
        if len(q) >= max(10, 0.8 * len(v)):
            # Sixth differences pass noise and stop the motion.
            roughness = [
                np.abs(np.diff(x, 6)).mean() / (x.std() or 1) for x in (q, v) if len(x) > 6
            ]
            useless[k] = (
                len(roughness) < 2
                or roughness[1] > _ROUGHER * roughness[0]
                or (roughness[0] < _SMOOTH and v.std() < _FASTER * np.std(np.diff(q) / np.diff(t)))
            )
    return useless


def _state_table(data: Data, coords: tuple[str, ...]) -> np.ndarray:
    return np.hstack([columns_of(data, field, coords) for field in "qv"])
