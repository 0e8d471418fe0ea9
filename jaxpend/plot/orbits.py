"""The pictures of a Lyapunov spectrum, a section and a bifurcation diagram."""

from typing import Any

import matplotlib
import numpy as np

from jaxpend._errors import check_choice
from jaxpend.chaos.orbits import Bifurcation, Orbits, Section
from jaxpend.chaos.spectrum import Spectrum
from jaxpend.mechanics.angles import wrap
from jaxpend.plot.axes import literal, new_axes, ticks_in_pi

FIGURE_SIZE = (7.2, 5.4)
_MOST_NAMED = 8


def plot_spectrum(spectrum: Spectrum, ax: Any = None) -> Any:
    ax = ax or new_axes(FIGURE_SIZE)
    # The first few estimates swing so widely that they would flatten the rest.
    late = slice(len(spectrum.t) // 100, None)
    age = spectrum.t[late] - spectrum.transient
    for k, (value, error) in enumerate(zip(spectrum.exponents, spectrum.stderr, strict=True)):
        label = f"λ{k + 1} = {value:.4g} ± {error:.2g}" * (k < _MOST_NAMED)
        ax.plot(age, spectrum.history[late, k], color=f"C{k}", linewidth=1.2, label=label)
        if spectrum.ok:
            ax.axhspan(value - error, value + error, color=f"C{k}", alpha=0.2, linewidth=0)
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.set(xscale="log", xlim=age[[0, -1]], xlabel="time after the transient (s)")
    ax.set(
        ylabel="exponent so far (1/s)",
        title=f"{literal(spectrum._origin.name)}: {spectrum.verdict}",
    )
    ax.legend(frameon=False, fontsize="small")
    ax.grid(alpha=0.3)
    return ax


def _on_axis(result: Orbits, name: str, axis: Any) -> np.ndarray:
    """Label an axis with a coordinate or a rate, and return its values."""
    names = result.coords + result._origin.rates
    check_choice("coordinate or rate", name, names)
    values = np.c_[result.q, result.v][:, names.index(name)]
    axis.set_label_text(literal(result._origin.label(name)))
    if name in result._origin.angles:
        values = wrap(values)
        ticks_in_pi(axis, values.min(), values.max())
    return values


def _dots(count: int) -> dict[str, Any]:
    size = float(np.clip(2e4 / count, 0.25, 12))
    return {"s": size, "linewidths": 0, "marker": "o", "rasterized": count > 5000}


def plot_section(section: Section, ax: Any, x: str, y: str) -> Any:
    ax = ax or new_axes(FIGURE_SIZE)
    colours = matplotlib.colormaps["tab10"](section.orbit % 10)
    points = _on_axis(section, x, ax.xaxis), _on_axis(section, y, ax.yaxis)
    ax.scatter(*points, c=colours, **_dots(len(section.t) // 2 + 1))
    ax.set_title(literal(f"{section._origin.name}, {section.section}"))
    return ax


def plot_bifurcation(diagram: Bifurcation, ax: Any, y: str) -> Any:
    ax = ax or new_axes(FIGURE_SIZE)
    x, values = diagram.values[diagram.orbit], _on_axis(diagram, y, ax.yaxis)
    periodic = diagram.period[diagram.orbit] > 0
    for rows, colour, label in ((~periodic, "black", "no period"), (periodic, "C0", "periodic")):
        if rows.any():
            dots = _dots(int(rows.sum()) // (8 if label == "periodic" else 1) + 1)
            ax.scatter(x[rows], values[rows], color=colour, label=label, **dots)
    for handle in ax.legend(frameon=False, fontsize="small").legend_handles:
        handle.set_sizes([16])
    ax.set(
        xlabel=literal(diagram.parameter),
        title=literal(f"{diagram._origin.name}, {diagram.section}"),
    )
    return ax
