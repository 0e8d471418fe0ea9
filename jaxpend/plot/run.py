"""The picture of a run."""

from typing import Any

import numpy as np

from jaxpend.plot.axes import literal, new_axes
from jaxpend.simulation.run import Run

FIGURE_SIZE = (7.0, 4.0)
_MOST_DRAWN = 50  # trajectories of a batch


def plot_run(run: Run, ax: Any = None) -> Any:
    ax = ax or new_axes(FIGURE_SIZE)
    origin = run._origin
    q = np.asarray(run.q).reshape(-1, *run.q.shape[-2:])
    t = np.broadcast_to(run.t, run.q.shape[:-1]).reshape(q.shape[:-1])
    drawn = np.unique(np.linspace(0, len(q) - 1, _MOST_DRAWN).round().astype(int))
    style = {"linewidth": 1.3} if len(q) == 1 else {"linewidth": 0.7, "alpha": 0.6}
    lines = [
        ax.plot(t[drawn].T, q[drawn, :, k].T, color=f"C{k}", **style)[0] for k in range(q.shape[-1])
    ]
    labels = [literal(origin.label(name)) for name in run.coords]
    if len(lines) > 1:
        ax.legend(
            lines,
            labels,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + len(lines) // 16,
            fontsize="small",
            frameon=False,
        )
    all_angles = len(origin.angles) == len(run.coords)
    kind = "angle (rad)" if all_angles else "coordinate (SI units)"
    notes = [literal(origin.name)]
    if len(q) > 1:
        notes.append(f"{len(drawn)} of {len(q):,} trajectories")
    if failed := np.count_nonzero(~np.asarray(run.ok)):
        notes.append("failed" if len(q) == 1 else f"{failed:,} failed")
    ax.set(xlabel="time (s)", ylabel=labels[0] if len(lines) == 1 else kind, title=", ".join(notes))
    ax.set_xlim(t.min(), t.max())
    ax.grid(alpha=0.3)
    return ax
