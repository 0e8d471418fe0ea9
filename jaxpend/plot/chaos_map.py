"""The picture of a chaos map."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from jaxpend.chaos.result import ChaosMap
from jaxpend.plot.axes import literal, new_axes, ticks_in_pi

FIGURE_SIZE = (7.2, 6.4)
MOST_DRAWN = 2048  # pixels along a side; a larger map is thinned, which bounds the memory
_NO_FLIP, _FAILED = "#000000", "#00c8ff"
_DARKEST = 0.2  # where in the colour map to begin, so that early flips stand apart from none


def plot_map(chaos: ChaosMap, ax: Any = None) -> Any:
    ax = ax or new_axes(FIGURE_SIZE)
    origin, x, y = chaos._origin, chaos.x_axis, chaos.y_axis
    down, across = (math.ceil(side / MOST_DRAWN) for side in chaos.values.shape)
    values = chaos.values[down // 2 :: down, across // 2 :: across].astype(np.float32)
    times = values[np.isfinite(values) & (values > 0)]
    # The few starts that sit right at the top flip at once, and would use up the colours.
    early = min(np.percentile(times, 5), chaos.horizon / 2) if times.size else chaos.horizon / 10
    colours = matplotlib.colormaps["magma"](np.linspace(_DARKEST, 1, 256))
    scale = ScalarMappable(LogNorm(float(early), chaos.horizon, clip=True), ListedColormap(colours))
    picture = scale.to_rgba(np.clip(values, early, chaos.horizon), bytes=True)
    kinds = [(np.isinf(values), _NO_FLIP, f"no flip in {chaos.horizon:g} s")]
    kinds += [(np.isnan(values), _FAILED, "failed")]
    for mask, colour, _ in kinds:
        picture[mask] = np.multiply(to_rgba(colour), 255)

    same_unit = origin.unit(x.name) and origin.unit(x.name) == origin.unit(y.name)
    square = same_unit and 1 / 3 < (x.high - x.low) / (y.high - y.low) < 3
    extent = (x.low, x.high, y.low, y.high)
    ax.imshow(picture, origin="lower", extent=extent, aspect="equal" if square else "auto")
    for axis, drawn in ((x, ax.xaxis), (y, ax.yaxis)):
        drawn.set_label_text(literal(origin.label(axis.name)))
        if axis.name in origin.angles:
            ticks_in_pi(drawn, axis.low, axis.high)
    ax.set_title(literal(origin.name), loc="left")

    bar = ax.figure.colorbar(scale, ax=ax, label="flip time (s)", shrink=0.85, extend="min")
    bar.ax.yaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if chaos.horizon < 1e3 * early else (1,))
    )
    bar.ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    keys = [Patch(color=colour, label=label) for mask, colour, label in kinds if mask.any()]
    if keys:
        ax.legend(
            handles=keys,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=2,
            frameon=False,
            borderpad=0,
            fontsize="small",
        )
    return ax
