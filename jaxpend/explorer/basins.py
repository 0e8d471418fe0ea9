"""The attractors of a view of basins, and the time that motions take to reach them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxpend.chaos.basins import check_attractors, stable_rests
from jaxpend.chaos.horizons import time_to_rest
from jaxpend.chaos.map import chaos_map
from jaxpend.chaos.plane import Axis
from jaxpend.chaos.result import ChaosMap
from jaxpend.explorer.menu import Menu
from jaxpend.explorer.view import LONGEST_HORIZON, MOST_STEPS, View

_SEARCHED = 32  # pixels a side


class Destinations(NamedTuple):
    attractors: np.ndarray | ChaosMap  # as `chaos_map` takes them
    horizon: float


def destinations(view: View) -> Destinations:
    """Return the stable rests, or else the attractors of the axes' whole ranges.

    So a pan or a zoom keeps their numbers, unless it is along a parameter.
    """
    menu, (_, q0, v0) = view.menu, view.start()
    params = tuple((name, x) for name, x in view.values.items() if name in menu.system.params)
    if found := _rests(menu, params):
        return found
    axes = (x if x.name in menu.system.params else menu.whole(x.name) for x in (view.x, view.y))
    return _searched(menu, params, *axes, tuple(q0), tuple(v0))


def settled(view: View) -> View:
    """Return the view with a horizon that suits its basins, unless one was chosen."""
    if view.measure != "basin" or view.horizon_chosen:
        return view
    return view._replace(horizon=min(destinations(view).horizon, LONGEST_HORIZON))


@functools.lru_cache(8)
def _rests(menu: Menu, params: tuple[tuple[str, float], ...]) -> Destinations | None:
    system = menu.system.with_params(**dict(params))
    if not (rests := stable_rests(system)):
        return None
    return Destinations(check_attractors(None, system, rests=rests).points, time_to_rest(rests))


@functools.lru_cache(8)
def _searched(
    menu: Menu,
    params: tuple[tuple[str, float], ...],
    x: Axis,
    y: Axis,
    q0: tuple[float, ...],
    v0: tuple[float, ...],
) -> Destinations:
    system = menu.system.with_params(**dict(params))
    how: Any = {"max_steps": MOST_STEPS, "verify": False, "progress": False, "device": "cpu"}
    chaos = chaos_map(system, x, y, _SEARCHED, "basin", None, np.array(q0), np.array(v0), **how)
    return Destinations(chaos, chaos.horizon)
