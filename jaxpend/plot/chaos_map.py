"""The picture of a chaos map."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import (
    FormatStrFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
)

from jaxpend.plot import colours
from jaxpend.plot.axes import literal, ticks_in_pi
from jaxpend.results.maps import Map, attractors_in, overview

_BOUNDARY: dict[str, Any] = {"color": "#6fe0a0", "linewidth": 0.9, "linestyle": "--"}
_NAMES = {"flip_time": "flip time (s)", "flips": "number of flips", "megno": "mean MEGNO"}
_NAMES |= {"lyapunov": "largest Lyapunov exponent (1/s)", "sali": "SALI", "basin": "attractor"}
_NAMES |= {"ftle": "finite-time Lyapunov exponent (1/s)", "floquet": "largest Floquet multiplier"}
_NAMES |= {"descriptor": "Lagrangian descriptor", "arc_length": "length of the path"}


def plot_map(chaos: Map, ax: Axes, name: str, grey: bool) -> Axes:
    origin, values = chaos._origin, overview(chaos[name])
    scale = colours.colours_of(chaos, name, values)
    masks = (None if mask is None else overview(mask) for mask in chaos._masks(name, grey))
    indices = scale.indices(values, *masks)

    (x, left, right), (y, bottom, top) = chaos.x_axis, chaos.y_axis
    same_unit = origin.unit(x) == origin.unit(y) and {x, y} <= set(origin.coords)
    square = same_unit and 1 / 3 < (right - left) / (top - bottom) < 3
    extent = (left, right, bottom, top)
    ax.imshow(
        scale.palette[indices], origin="lower", extent=extent, aspect="equal" if square else "auto"
    )
    for (along, low, high), drawn in ((chaos.x_axis, ax.xaxis), (chaos.y_axis, ax.yaxis)):
        drawn.set_label_text(literal(origin.label(along)))
        if along in origin.angles:
            ticks_in_pi(drawn, low, high)
    ax.set_title(literal(origin.name), loc="left")
    _colour_bar(ax, scale, literal(_NAMES.get(name) or chaos._label(name)))
    if scale.kind == "basin":
        _number_attractors(ax, chaos)

    never = (
        "no flip"
        if name in ("flip_time", "flips")
        else "unsettled"
        if scale.kind == "basin"
        else "not"
    )
    labels = {colours.NEVER: f"{never} in {abs(chaos.horizon):g} s", colours.FAILED: "failed"}
    if scale.kind == "multiplier":
        labels = {colours.NEVER: "stable", colours.FAILED: "failed, or not periodic"}
    labels |= {colours.EXCLUDED: "no start", colours.CHANGED: "changes with tol"}
    keys: list[Any] = [
        Patch(facecolor=scale.palette[index] / 255, edgecolor="0.3", linewidth=0.5, label=label)
        for index, label in labels.items()
        if (indices == index).any()
    ]
    if _boundary(ax, chaos, indices == colours.EXCLUDED):
        keys.append(Line2D([], [], label="energy boundary", **_BOUNDARY))
    if keys:
        layout = {"ncols": 2, "frameon": False, "borderpad": 0, "fontsize": "small"}
        ax.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), **layout)
    return ax


def _number_attractors(ax: Axes, chaos: Map) -> None:
    """Write its number on each attractor that is one point of the plane."""
    disc = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.6}
    axes = chaos.x_axis, chaos.y_axis

    def places(state: dict[str, float], name: str, low: float, high: float) -> list[float]:
        turns = 2 * np.pi * np.arange(-2, 3) if name in chaos._origin.angles else np.zeros(1)
        return [place for place in state[name] + turns if low <= place <= high]

    for number, (_, state) in enumerate(attractors_in(chaos)):
        if state and all(axis[0] in state for axis in axes):
            for x, y in itertools.product(*(places(state, *axis) for axis in axes)):
                ax.text(x, y, str(number), ha="center", va="center", size="small", bbox=disc)


def _boundary(ax: Axes, chaos: Map, excluded: np.ndarray) -> bool:
    """Outline the starts, and draw where the energy first allows a flip; tell if that shows."""

    def contour(values: np.ndarray, **style: Any) -> bool:
        if min(values.shape) < 2 or not (values < 0).any() or not (values > 0).any():
            return False
        x, y = (
            np.linspace(c[0], c[-1], n)
            for c, n in zip((chaos.x, chaos.y), values.T.shape, strict=True)
        )
        plural: dict[str, Any] = {f"{key}s": [x] for key, x in style.items()}
        return bool(ax.contour(x, y, values, [0], **plural))

    contour(excluded - np.float32(0.5), color="black", linewidth=0.7)
    return chaos.headroom is not None and contour(chaos.headroom, **_BOUNDARY)


def _colour_bar(ax: Axes, scale: colours.Colours, label: str) -> None:
    mappable = ScalarMappable(scale.norm, scale.cmap)
    axis = ax.figure.colorbar(
        mappable, ax=ax, label=label, shrink=0.85, extend=scale.extend
    ).ax.yaxis
    if scale.kind == "multiplier" and float(scale.norm.vmax or 1) < 5:
        axis.set_major_locator(MaxNLocator(6))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_locator(NullLocator())
    elif scale.kind in ("time", "count", "multiplier"):
        narrow = float(scale.norm.vmax or 1) < 1e3 * float(scale.norm.vmin or 1)
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    elif scale.kind == "angle":
        ticks_in_pi(axis, -np.pi, np.pi)
    elif scale.kind == "basin":
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
