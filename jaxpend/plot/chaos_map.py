"""The picture of a chaos map."""

from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from jaxpend._arguments import flag
from jaxpend.chaos.result import ChaosMap, overview
from jaxpend.plot import colours
from jaxpend.plot.axes import literal, new_axes, ticks_in_pi

FIGURE_SIZE = (7.2, 6.4)
_BOUNDARY: dict[str, Any] = {"color": "#6fe0a0", "linewidth": 0.9, "linestyle": "--"}
_NAMES = {"flip_time": "flip time (s)", "flips": "number of flips", "megno": "mean MEGNO"}
_NAMES |= {"lyapunov": "largest Lyapunov exponent (1/s)", "sali": "SALI", "basin": "attractor"}


def plot_map(chaos: ChaosMap, ax: Any, measure: str | None, grey: bool) -> Any:
    name, origin, x, y = measure or chaos.measure, chaos._origin, chaos.x_axis, chaos.y_axis
    values = overview(chaos[name])
    ax, scale = ax or new_axes(FIGURE_SIZE), colours.colours_of(chaos, name, values)
    masks = (
        None if mask is None else overview(mask) for mask in chaos._masks(name, flag("grey", grey))
    )
    indices = scale.indices(values, *masks)

    same_unit = origin.unit(x.name) == origin.unit(y.name)
    same_unit &= (x.name in origin.coords) and (y.name in origin.coords)
    square = same_unit and 1 / 3 < (x.high - x.low) / (y.high - y.low) < 3
    extent = (x.low, x.high, y.low, y.high)
    ax.imshow(
        scale.palette[indices], origin="lower", extent=extent, aspect="equal" if square else "auto"
    )
    for axis, drawn in ((x, ax.xaxis), (y, ax.yaxis)):
        drawn.set_label_text(literal(origin.label(axis.name)))
        if axis.name in origin.angles:
            ticks_in_pi(drawn, axis.low, axis.high)
    ax.set_title(literal(origin.name), loc="left")
    _colour_bar(ax, scale, literal(_NAMES.get(name) or chaos._label(name)))

    never = (
        "no flip"
        if name in ("flip_time", "flips")
        else "unsettled"
        if scale.kind == "basin"
        else "not"
    )
    labels = {colours.NEVER: f"{never} in {chaos.horizon:g} s", colours.FAILED: "failed"}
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


def _boundary(ax: Any, chaos: ChaosMap, excluded: np.ndarray) -> bool:
    """Outline the starts, and draw where the energy first allows a flip; tell if that shows."""

    def contour(values: np.ndarray, **style: Any) -> bool:
        if min(values.shape) < 2 or not (values < 0).any() or not (values > 0).any():
            return False
        x, y = (
            np.linspace(c[0], c[-1], n)
            for c, n in zip((chaos.x, chaos.y), values.T.shape, strict=True)
        )
        return bool(ax.contour(x, y, values, [0], **{f"{key}s": [x] for key, x in style.items()}))

    contour(excluded - np.float32(0.5), color="black", linewidth=0.7)
    return chaos.headroom is not None and contour(chaos.headroom, **_BOUNDARY)


def _colour_bar(ax: Any, scale: colours.Colours, label: str) -> None:
    mappable = ScalarMappable(scale.norm, scale.cmap)
    axis = ax.figure.colorbar(
        mappable, ax=ax, label=label, shrink=0.85, extend=scale.extend
    ).ax.yaxis
    if scale.kind in ("time", "count"):
        narrow = float(scale.norm.vmax or 1) < 1e3 * float(scale.norm.vmin or 1)
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    elif scale.kind == "angle":
        ticks_in_pi(axis, -np.pi, np.pi)
    elif scale.kind == "basin":
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
