"""The picture of a fit."""

from typing import Any

import numpy as np

from jaxpend.fitting.result import Fit
from jaxpend.plot.axes import literal, new_axes, stacked

FIGURE_SIZE = (8.5, 5.5)
_MOST_PANELS = 4
_MOST_DOTS = 4000  # of a channel


def plot_fit(fit: Fit, ax: Any = None) -> Any:
    names = list(fit.units)
    shown = [k for k, name in enumerate(names) if name.removesuffix("_dot") not in names[:k]]
    panels = min(len(shown), _MOST_PANELS)
    *above, below = column = stacked(ax or new_axes(FIGURE_SIZE), (1.0,) * panels + (0.7,))
    # The runs follow each other, with a break in the lines between them.
    firsts, t = np.flatnonzero(np.diff(fit.run)) + 1, fit.t.copy()
    for first in firsts:
        t[first:] += t[first - 1] - t[first]
        for axes in column:
            axes.axvline(t[first], color="0.8", linewidth=0.6, zorder=0)
    broken = np.union1d(firsts, np.flatnonzero(np.diff(t) > 20 * np.median(np.diff(t))) + 1)
    dots, labels, units = slice(None, None, 1 + len(t) // _MOST_DOTS), [[] for _ in above], set()
    for place, k in enumerate(shown):
        unit, axes = fit.units[names[k]], above[place % panels]
        unit = f" (°{unit[3:]})" if unit.startswith("rad") else ""
        measured, residuals = (
            x[:, k] * (180 / np.pi if unit else 1) for x in (fit.measured, fit.residuals)
        )
        style = {"color": f"C{place}", "linestyle": "", "marker": ".", "rasterized": True}
        axes.plot(t[dots], measured[dots], label="measured", markersize=3, **style)
        below.plot(t[dots], residuals[dots], markersize=2, **style)
        model = np.insert(measured - residuals, broken, np.inf)
        seen = ~np.isnan(model)
        axes.plot(
            np.insert(t, broken, t[broken])[seen], model[seen], "k", linewidth=0.5, label="model"
        )
        labels[place % panels].append(literal(names[k]) + unit)
        units.add(unit)
    for axes, texts in zip(above, labels, strict=True):
        axes.set_ylabel("\n".join(texts))
    top = above[0]
    handles = top.get_legend_handles_labels()[0][:2]
    top.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    top.set_title(f"Fit of {literal(fit._origin.name)}" + ": NOT OK" * (not fit.ok), loc="left")
    below.axhline(0, color="k", linewidth=0.6)
    below.set_xlabel("time (s)" + ", run after run" * bool(len(firsts)))
    below.set(ylabel="residual" + min(units) * (len(units) == 1), xlim=(t[0], t[-1]))
    return top
