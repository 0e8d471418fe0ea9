"""Attractors, and which of them a motion has reached."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import real_array
from jaxpend._errors import InputError
from jaxpend._types import Params, Scalar, Vector
from jaxpend.analysis.equilibria import equilibria
from jaxpend.analysis.plant import Plant
from jaxpend.analysis.search import generic_direction
from jaxpend.chaos.scales import scales_of
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System

UNSETTLED = -1
MOST_POINTS = 256
REACH = 0.25  # of the least distance between two attractors, or of a radian if that is less
SHARED = 1e-3  # of their size: two points this near are one
_TURN_BEGINS = -2.8  # rad from hanging, for ordering angles; no symmetry puts a rest there


class Attractors(eqx.Module):
    """The attractors at each node of a grid over the parameters that are axes, if any are."""

    points: Any  # states, (k, 2n), at the system's own parameters or else where first seen
    table: Any  # those at each node, and last 1 where the attractor exists, (*nodes, k, 2n + 1)
    reach: Any  # (*nodes,)
    metric: Any  # the weights of q and v in a distance
    owners: tuple[int, ...] = eqx.field(static=True)  # the attractor of each point
    wrapped: tuple[bool, ...] = eqx.field(static=True)  # the components that count modulo 2π
    grid: Any = ()  # each parameter's first node, and the step to the next
    names: tuple[str, ...] = eqx.field(static=True, default=())
    smooth: bool = eqx.field(static=True, default=True)  # whether to interpolate between nodes

    def nearest(self, x: Vector, params: Params) -> Scalar:
        """Return the number of the attractor that is within reach of a state, or UNSETTLED."""
        table, reach = self.table, self.reach
        for name, (first, step) in zip(self.names, self.grid, strict=True):
            place = (params[name] - first) / step
            place = place if self.smooth else jnp.rint(place)
            shares = jnp.maximum(0, 1 - jnp.abs(place - np.arange(len(table), dtype=x.dtype)))
            table, reach = (jnp.sum(y.T * shares, axis=-1).T for y in (table, reach))
        present = table[:, -1] > SHARED
        away = x - table[:, :-1] / jnp.where(present, table[:, -1], 1)[:, None]
        away = jnp.where(np.array(self.wrapped), wrap(away), away) * (self.metric / reach)
        least, owner = 1.0, jnp.asarray(UNSETTLED, x.dtype)
        squares = jnp.where(present, jnp.sum(away**2, axis=1), 1)
        for square, number in zip(squares, self.owners, strict=True):
            least, owner = jnp.minimum(least, square), jnp.where(square < least, number, owner)
        return owner

    def distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        away = np.where(self.wrapped, wrap(a - b), a - b)
        return np.linalg.norm(away * self.metric, axis=-1)

    def least_distance(self, points: np.ndarray, owners: np.ndarray) -> float:
        """Return the least distance between points of two attractors, where NaN is no point."""
        apart = self.distances(points[:, None], points)[owners[:, None] != owners]
        return float(np.nanmin(apart, initial=np.inf))


def check_attractors(
    given: Any, system: System, horizon: float = 1.0, extent: Any = 0.0
) -> Attractors:
    """Each attractor is a position, a state, or rows of states. By default: the stable rests.

    `extent` is how far the starts go from zero, in q and v.
    """
    n, plant = len(system.coords), Plant(system)
    lengths, counted = plant.lengths(system.hanging), np.ones(2 * n)
    if given is None:
        rests = [] if system._time_dependent else [x for x in equilibria(system) if x.stable]
        if not rests:
            raise InputError(
                f"{system.name} has no stable rest to serve as an attractor. Give attractors=, "
                "each as its states" + " at whole periods of the drive" * bool(system.period) + "."
            )
        given = in_order(plant, rounded(np.array([x.q for x in rests]), lengths))
        counted[:n] = ~np.isin(system.coords, rests[0].neutral)
    listed = isinstance(given, list | tuple) or np.ndim(given) > 0
    groups = [np.atleast_2d(real_array("An attractor", x)) for x in given] if listed else []
    if not groups or any(x.ndim > 2 or not x.size or x.shape[1] not in (n, 2 * n) for x in groups):
        raise InputError(
            f"attractors must list positions of {n} values, states of {2 * n}, or tables of those."
        )
    points = np.vstack([np.pad(x, [(0, 0), (0, 2 * n - x.shape[1])]) for x in groups])
    if len(points) > MOST_POINTS:
        raise InputError(f"The attractors may hold {MOST_POINTS} points, not {len(points):,}.")
    owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    metric = counted * scales_of(system, points[0, :n], points[0, n:]).metric(horizon)
    angles = np.isin(system.coords + system.rates, system.angles)
    radian = metric[angles & (metric > 0)].min(initial=np.inf)
    table = np.c_[points, np.ones(len(points))]
    # Attractors that differ only by whole turns ask for the turns to be counted.
    for wrapped in (angles, np.zeros(2 * n, bool)):
        layout = tuple(owners.tolist()), tuple(wrapped.tolist())
        found = Attractors(points, table, 1.0, metric, *layout)
        least = min(found.least_distance(points, owners), radian)
        if least == np.inf:  # one attractor, and no angle
            least = (metric[:n] * lengths).max() or (metric * extent).max() or 1.0
        if least > SHARED * min(radian, np.ptp(points * metric, axis=0).max()):
            return Attractors(points, table, float(f"{REACH * least:.3g}"), metric, *layout)
    raise InputError("Two of the attractors share a point. Leave one out.")


def in_order(plant: Plant, q: np.ndarray) -> np.ndarray:
    """Sort positions in a way that a small change of a parameter leaves alone."""
    away = q - plant.system.hanging
    away = np.where(plant.periodic(), (away - _TURN_BEGINS) % math.tau, away)
    weights = plant.weights(q[0]) if not plant.angles.all() and plant.angles.any() else 1.0
    return q[np.argsort(away @ (weights * generic_direction(plant.n)), kind="stable")]


def rounded(q: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Keep ten digits, so that a stored map has the same attractors on every processor."""
    units = 10 ** np.floor(np.log10(np.where(lengths > 0, lengths, 1)))
    return np.round(q / units, 10) * units + 0.0
