"""The picture of a fit."""

from typing import Any

import numpy as np

from jaxpend.fitting.result import Fit
from jaxpend.plot.axes import literal, new_axes, stacked

FIGURE_SIZE = (8.5, 5.5)
_MOST_DOTS = 4000  # of a channel


def plot_fit(fit: Fit, ax: Any = None) -> Any:
    ax, below = stacked(ax or new_axes(FIGURE_SIZE), (2, 1))
    # The runs follow each other, with a break in the lines between them.
    firsts = np.flatnonzero(np.diff(fit.run)) + 1
    t = fit.t.copy()
    for first in firsts:
        t[first:] += t[first - 1] - t[first]
        for axes in (ax, below):
            axes.axvline(t[first], color="0.8", linewidth=0.6, zorder=0)
    broken = np.union1d(firsts, np.flatnonzero(np.diff(t) > 20 * np.median(np.diff(t))) + 1)
    dots = slice(None, None, 1 + len(t) // _MOST_DOTS)
    shown = {
        name: "°" + unit[3:] if unit.startswith("rad") else "" for name, unit in fit.units.items()
    }
    for k, (name, unit) in enumerate(shown.items()):
        measured, residuals = (
            x[:, k] * (180 / np.pi if unit else 1) for x in (fit.measured, fit.residuals)
        )
        style = {
            "color": f"C{k}",
            "linestyle": "",
            "marker": ".",
            "markersize": 3,
            "rasterized": True,
        }
        ax.plot(t[dots], measured[dots], label=literal(name) + f" ({unit})" * bool(unit), **style)
        below.plot(t[dots], residuals[dots], **style | {"markersize": 2})
        model = np.insert(measured - residuals, broken, np.inf)
        seen = ~np.isnan(model)
        label = "model" if k == len(shown) - 1 else None
        ax.plot(np.insert(t, broken, t[broken])[seen], model[seen], "k", linewidth=0.6, label=label)
    common = set(shown.values())
    unit = f" ({min(common)})" if len(common) == 1 and min(common) else ""
    ax.legend(
        loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False, markerscale=3
    )
    ax.set(
        ylabel="measured" + unit,
        title=f"Fit of {literal(fit._origin.name)}" + ": NOT OK" * (not fit.ok),
    )
    below.axhline(0, color="k", linewidth=0.6)
    below.set(xlabel="time (s)" + ", run after run" * bool(len(firsts)), ylabel="residual" + unit)
    below.set_xlim(t[0], t[-1])
    return ax
