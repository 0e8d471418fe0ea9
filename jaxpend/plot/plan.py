"""The picture of a plan."""

from typing import Any

import numpy as np

from jaxpend.control.plan import Plan
from jaxpend.plot.axes import literal, new_axes, stacked, ticks_in_pi

FIGURE_SIZE = (8.0, 6.5)


def plot_plan(plan: Plan, ax: Any = None) -> Any:
    origin = plan._origin
    panels = stacked(ax or new_axes(FIGURE_SIZE), (1.3, 1, 1))
    names = (plan.coords, [name + "_dot" for name in plan.coords], origin.inputs)
    for axes, values, group, kind in zip(
        panels, (plan.q, plan.v, plan.u), names, ("coordinate", "rate", "input"), strict=True
    ):
        labels = [literal(origin.label(name)) for name in group]
        lines = axes.plot(plan.t, values, linewidth=1.3)
        axes.set_ylabel(labels[0] if len(labels) == 1 else f"{kind} (SI units)")
        if len(labels) > 1:
            axes.legend(
                lines,
                labels,
                loc="upper left",
                bbox_to_anchor=(1, 1),
                fontsize="small",
                frameon=False,
            )
    for k, most in enumerate(plan.max_input):
        if most < 2 * np.abs(plan.u).max():
            panels[-1].hlines([-most, most], 0, plan.duration, f"C{k}", "dotted", linewidth=1)
    if origin.angles == plan.coords:
        ticks_in_pi(panels[0].yaxis, *panels[0].get_ylim())
    panels[0].set_title(
        f"{literal(origin.name)}: "
        + (f"cost {plan.cost:.5g}" if plan.ok else "NOT OK, the nearest miss")
    )
    panels[-1].set(xlabel="time (s)", xlim=(0, plan.duration))
    return panels[0]
