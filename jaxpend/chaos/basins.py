"""Attractors, and which of them a motion has reached."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import real_array
from jaxpend._errors import InputError
from jaxpend.analysis.equilibria import equilibria
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System

UNSETTLED = -1
MOST_POINTS = 256
_REACH = 0.25  # of the least distance between two attractors, or of 1 if that is more


class Attractors(eqx.Module):
    points: Any  # states, (k, 2n)
    reach: Any
    owners: tuple[int, ...] = eqx.field(static=True)  # the attractor of each point
    wrapped: tuple[bool, ...] = eqx.field(static=True)  # the components that count modulo 2π

    def nearest(self, x: Any) -> Any:
        """Return the number of the attractor that is within reach of a state, or UNSETTLED."""
        away = x - self.points
        squares = jnp.sum(jnp.where(np.array(self.wrapped), wrap(away), away) ** 2, axis=1)
        least, owner = self.reach**2, jnp.asarray(UNSETTLED, x.dtype)
        for square, number in zip(squares, self.owners, strict=True):
            least, owner = jnp.minimum(least, square), jnp.where(square < least, number, owner)
        return owner


def check_attractors(given: Any, system: System) -> Attractors:
    """Each attractor is a position, a state, or rows of states. By default: the stable rests."""
    n = len(system.coords)
    if given is None:
        rests = [] if system._time_dependent else equilibria(system)
        # Rounded, so that a stored map has the same attractors on every processor.
        given = [np.round(x.q, 10) + 0.0 for x in rests if x.stable]
        if not given:
            raise InputError(
                f"{system.name} has no stable rest to serve as an attractor. Give attractors=, "
                "each as the states that it may be in when the horizon is reached."
            )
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
    away = (points[:, None] - points)[owners[:, None] != owners]
    # Attractors that differ only by whole turns ask for the turns to be counted.
    for wrapped in (np.isin(system.coords + system.rates, system.angles), np.zeros(2 * n, bool)):
        least = np.linalg.norm(np.where(wrapped, wrap(away), away), axis=1).min(initial=1)
        if least > 1e-3:
            return Attractors(
                points, _REACH * least, tuple(owners.tolist()), tuple(wrapped.tolist())
            )
    raise InputError("Two of the attractors share a point. Leave one out.")
