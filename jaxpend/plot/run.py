"""The picture of a run."""

from typing import Any

import numpy as np

from jaxpend.plot import motion
from jaxpend.plot.axes import literal, new_axes
from jaxpend.simulation.run import Run

FIGURE_SIZE = (8.0, 5.0)
_MOST_DRAWN = 50  # trajectories of a batch


def plot_run(run: Run, ax: Any = None) -> Any:
    origin, count = run._origin, np.size(run.status)
    drawn = np.unique(np.linspace(0, count - 1, _MOST_DRAWN).round().astype(int))
    q, u = (np.reshape(x, (count, *x.shape[-2:]))[drawn] for x in (run.q, run.u))
    t = np.broadcast_to(run.t, run.q.shape[:-1]).reshape(count, -1)[drawn]
    panels = motion.coordinates(origin, q)
    if np.nan_to_num(u).any():
        panels.append(motion.inputs(origin, u))
    top = motion.draw(ax or new_axes(FIGURE_SIZE), origin, t, panels)[0]
    notes = [literal(origin.name)]
    if count > 1:
        notes.append(f"{len(drawn)} of " * (len(drawn) < count) + f"{count:,} trajectories")
    if failed := np.count_nonzero(~np.asarray(run.ok)):
        notes.append("failed" if count == 1 else f"{failed:,} failed")
    top.set_title(", ".join(notes))
    return top
