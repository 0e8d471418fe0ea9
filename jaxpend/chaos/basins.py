"""Attractors, and which of them a motion has reached."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxpend._arguments import real_array
from jaxpend._errors import InputError
from jaxpend._types import ArrayLike
from jaxpend.analysis.equilibria import Equilibrium, equilibria
from jaxpend.analysis.plant import Plant
from jaxpend.analysis.search import generic_direction
from jaxpend.chaos.scales import natural_units
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System

UNSETTLED = -1
MOST_POINTS = 256
REACH = 0.25  # of the least distance between two attractors, or of a radian if that is less
SHARED = 1e-3  # of their size: two points this near are one
_TURN_BEGINS = -2.8  # rad from hanging, for ordering angles; no symmetry puts a rest there


@dataclasses.dataclass(frozen=True, eq=False)
class Attractors:
    """The attractors at each node of a grid over the parameters that are axes, if any are."""

    points: np.ndarray  # packed states, (k, x): at the system's parameters, or where first seen
    table: np.ndarray  # those at each node, and last 1 where it exists, (*nodes, k, x + 1)
    reach: np.ndarray | float  # (*nodes,)
    metric: np.ndarray  # the weights of x in a distance
    owners: tuple[int, ...]  # the attractor of each point
    wrapped: tuple[bool, ...]  # the components that count modulo 2π
    grid: np.ndarray | tuple[()] = ()  # each parameter's first node, and the step to the next
    names: tuple[str, ...] = ()
    smooth: bool = True  # whether to interpolate between nodes

    @property
    def rows(self) -> np.ndarray:
        """The distinct points, each with the number of its attractor."""
        return np.array(list(dict.fromkeys(map(tuple, np.c_[self.points, self.owners]))))

    def nearest(self, x: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        """Return for each finite state the attractor that is within reach, or UNSETTLED."""
        corners = list(self._corners(params))
        reach = sum(share * np.asarray(self.reach)[node] for node, share in corners)
        least, numbers = reach + np.zeros(len(x)), np.full(len(x), float(UNSETTLED))
        for k, owner in enumerate(self.owners):
            row = sum(
                np.asarray(share)[..., None] * self.table[*node, k] for node, share in corners
            )
            point, present = np.split(row, [-1], axis=-1)
            distances = self.distances(x, point / np.maximum(present, SHARED))
            nearer = (distances < least) & (present[..., 0] > SHARED)
            least[nearer], numbers[nearer] = distances[nearer], owner
        return numbers

    def _corners(self, params: Mapping[str, Any]) -> Iterator[tuple[tuple[Any, ...], Any]]:
        """Yield the nodes around some parameters, and the share of each in the interpolation."""
        sides = []
        for name, (first, step), count in zip(
            self.names, self.grid, self.table.shape, strict=False
        ):
            place = np.clip((params[name] - first) / step, 0, count - 1)
            place = place if self.smooth else np.rint(place)
            below = np.minimum(place.astype(int), count - 2)
            sides.append([(below, below + 1 - place), (below + 1, place - below)])
        for corner in itertools.product(*sides):
            yield tuple(node for node, _ in corner), math.prod(share for _, share in corner)

    def distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        away = np.where(self.wrapped, wrap(a - b), a - b)
        return np.linalg.norm(away * self.metric, axis=-1)

    def least_distance(self, points: np.ndarray, owners: np.ndarray) -> float:
        """Return the least distance between points of two attractors, where NaN is no point."""
        apart = self.distances(points[:, None], points)[owners[:, None] != owners]
        return float(np.nanmin(apart, initial=np.inf))


def stable_rests(system: System) -> list[Equilibrium]:
    """Return the stable equilibria, where they can be known."""
    if system._time_dependent or system._gaps:
        return []
    return [x for x in equilibria(system) if x.stable]


def check_attractors(
    given: Sequence[ArrayLike] | np.ndarray | None,
    system: System,
    horizon: float = 1.0,
    extent: np.ndarray | float = 0.0,
    rests: Sequence[Equilibrium] = (),
) -> Attractors:
    """Return the attractors, from positions, states or rows of states; for None, the `rests`."""
    plant, counted = Plant(system), np.ones(system._layout.size)
    sizes = plant.sizes(plant.rest(system.hanging))
    if given is None:
        states = np.array([plant.rest(x.q, 0.0 if x.z is None else x.z) for x in rests])
        given = in_order(plant, rounded(states, sizes))
        counted = ~np.isin(system.variables, rests[0].neutral)
    listed = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0
    groups = [np.atleast_2d(real_array("An attractor", x)) for x in given] if listed else []
    n, size, u = plant.n, plant.layout.size, np.zeros(plant.m)
    if not groups or any(x.ndim > 2 or not x.size or x.shape[1] not in (n, size) for x in groups):
        raise InputError(
            f"attractors must list positions of {n} values, states of {size}, or tables of those."
        )

    def at_rest(q: np.ndarray) -> np.ndarray:
        return plant.rest(q, rounded(plant.steady(q, u), plant.layout.unpack(sizes).z))

    points = np.array([x if len(x) == size else at_rest(x) for group in groups for x in group])
    if len(points) > MOST_POINTS:
        raise InputError(f"The attractors may hold {MOST_POINTS} points, not {len(points):,}.")
    owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    metric = counted * natural_units(system, system._layout.unpack(points[0])).metric(horizon)
    angles = np.isin(system.variables, system.angles)
    radian = metric[angles & (metric > 0)].min(initial=np.inf)
    table = np.c_[points, np.ones(len(points))]
    # Attractors that differ only by whole turns ask for the turns to be counted.
    for wrapped in (angles, np.zeros(size, bool)):
        layout = tuple(owners.tolist()), tuple(wrapped.tolist())
        found = Attractors(points, table, 1.0, metric, *layout)
        least = min(found.least_distance(points, owners), radian)
        if least == np.inf:  # one attractor, and no angle
            lengths = plant.layout.unpack(metric).q * plant.lengths(system.hanging)
            least = lengths.max() or (metric * extent).max() or 1.0
        if least > SHARED * min(radian, np.ptp(points * metric, axis=0).max()):
            return Attractors(points, table, float(f"{REACH * least:.3g}"), metric, *layout)
    raise InputError("Two of the attractors share a point. Leave one out.")


def in_order(plant: Plant, x: np.ndarray) -> np.ndarray:
    """Sort rests in a way that a small change of a parameter leaves alone."""
    return x[ordering(plant, x)]


def ordering(plant: Plant, x: np.ndarray) -> np.ndarray:
    """Return the indices that put states `in_order`."""
    q, _, z = plant.layout.unpack(x)
    away = q - plant.system.hanging
    away = np.where(plant.periodic(), (away - _TURN_BEGINS) % math.tau, away)
    weights = plant.weights(q[0]) if not plant.angles.all() and plant.angles.any() else 1.0
    return np.lexsort([*z.T, away @ (weights * generic_direction(plant.n))])


def rounded(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Keep ten digits, so that a stored map has the same attractors on every processor."""
    units = 10 ** np.floor(np.log10(sizes))
    return np.round(x / units, 10) * units + 0.0
