"""The picture of a plan."""

from typing import Any

import numpy as np

from jaxpend.control.plan import Plan
from jaxpend.plot import motion
from jaxpend.plot.axes import literal, new_axes

FIGURE_SIZE = (8.0, 6.5)


def plot_plan(plan: Plan, ax: Any = None) -> Any:
    origin = plan._origin
    rates = motion.Panel(origin.rates, plan.v[None], "rate (SI units)")
    shown = [*motion.coordinates(origin, plan.q[None]), rates, motion.inputs(origin, plan.u[None])]
    panels = motion.draw(ax or new_axes(FIGURE_SIZE), origin, plan.t[None], shown)
    for k, most in enumerate(plan.max_input):
        if most < 2 * np.abs(plan.u).max():
            panels[-1].hlines([-most, most], 0, plan.duration, f"C{k}", "dotted", linewidth=1)
    panels[0].set_title(
        f"{literal(origin.name)}: "
        + (f"cost {plan.cost:.5g}" if plan.ok else "NOT OK, the nearest miss")
    )
    return panels[0]
