"""Panels of coordinates, rates and inputs against time, for runs and plans."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpend.plot.axes import literal, stacked, ticks_in_pi
from jaxpend.results.origin import Origin

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMES_IN_A_COLUMN = 16


class Panel(NamedTuple):
    names: tuple[str, ...]
    values: np.ndarray  # (trajectories, T, names)
    kind: str  # the label, if there are several names
    height: float = 1.0


def coordinates(origin: Origin, q: np.ndarray) -> list[Panel]:
    """Keep angles and lengths apart, since a few turns would flatten a cart's travel."""
    panels, angular = [], np.isin(origin.coords, origin.angles)
    kinds = (angular, "angle (rad)", 1.4), (~angular, "coordinate (SI units)", 1.0)
    for chosen, kind, height in kinds:
        if chosen.any():
            names = tuple(name for name, x in zip(origin.coords, chosen, strict=True) if x)
            panels.append(Panel(names, q[..., chosen], kind, height))
    return panels


def states(origin: Origin, z: np.ndarray | None) -> list[Panel]:
    return [] if z is None else [Panel(origin.states, z, "state (SI units)")]


def inputs(origin: Origin, u: np.ndarray) -> Panel:
    return Panel(origin.inputs, u, "input (SI units)")


def draw(ax: "Axes", origin: Origin, t: np.ndarray, panels: list[Panel]) -> list["Axes"]:
    """Draw the panels in the place of `ax`, and return their axes. t is (trajectories, T)."""
    column = stacked(ax, tuple(panel.height for panel in panels))
    style: dict[str, Any] = {"linewidth": 1.3} if len(t) == 1 else {"linewidth": 0.7, "alpha": 0.6}
    for axes, (names, values, kind, _) in zip(column, panels, strict=True):
        labels = [literal(origin.label(name)) for name in names]
        lines = [
            axes.plot(t.T, values[..., k].T, color=_colour(origin, name), **style)[0]
            for k, name in enumerate(names)
        ]
        axes.set_ylabel(labels[0] if len(names) == 1 else kind)
        if len(names) > 1:
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
            columns = 1 + len(names) // _NAMES_IN_A_COLUMN
            axes.legend(lines, labels, ncols=columns, fontsize="small", **place)
        if set(names) <= set(origin.angles) and np.ptp(axes.get_ylim()) > np.pi:
            ticks_in_pi(axes.yaxis, *axes.get_ylim())
    column[-1].set(xlabel="time (s)", xlim=(t.min(), t.max()))
    return column


def _colour(origin: Origin, name: str) -> str:
    """Return a variable's colour. A rate has that of its coordinate."""
    group = next(
        x for x in (origin.coords, origin.rates, origin.states, origin.inputs) if name in x
    )
    return f"C{group.index(name)}"
