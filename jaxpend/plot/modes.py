"""The picture of normal modes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._precision import in_float64
from jaxpend.analysis.modes import Modes
from jaxpend.mechanics.parameters import as_jax
from jaxpend.plot.axes import literal, new_axes

FIGURE_SIZE = (8.0, 4.5)
_SWING = 0.35  # the largest amplitude: in radians, and as a share of the mechanism's size
_MOST_DRAWN = 8  # the lowest modes


@in_float64
def plot_modes(modes: Modes, ax: Any = None) -> Any:
    ax, system = ax or new_axes(FIGURE_SIZE), modes.system
    shapes = modes.shapes.T[:_MOST_DRAWN]
    labels = [
        modes._describe(k).replace(", ", "\n").replace(" at ", " at\n") for k in range(len(shapes))
    ]
    poses = None
    if system is not None and (points := system.points) is not None:

        def pose(q: Any) -> jax.Array:
            return jnp.asarray(points(jnp.asarray(q), 0.0, as_jax(system.params)))

        still, jacobian = np.asarray(pose(modes.q)), np.asarray(jax.jacfwd(pose)(modes.q))
        size = np.linalg.norm(np.nanmax(still, axis=0) - np.nanmin(still, axis=0))
        travel = np.nanmax(np.abs(jacobian @ shapes.T), axis=(0, 1)) / (size or np.inf)
        turn = np.abs(shapes * np.isin(modes.coords, system.angles)).max(axis=1)
        reach = np.maximum(travel, turn)
        swings = _SWING * shapes / np.where(reach > 0, reach, 1)[:, None]
        at = modes.q + swings[:, None] * np.array([0, -1, 1])[:, None]
        poses = np.array([[pose(q) for q in row] for row in at])
    if poses is not None and poses.shape[-1] == 2:
        spacing = max(1.3 * np.ptp(poses[..., 0]), 0.45 * np.ptp(poses[..., 1]))
        for k, (rest, back, forth) in enumerate(
            poses + np.array([spacing, 0]) * np.arange(len(poses))[:, None, None, None]
        ):
            ax.plot(*rest.T, ":", color="0.6")
            ax.plot(*back.T, "o-", color=f"C{k}", alpha=0.25)
            ax.plot(*forth.T, "o-", color=f"C{k}", linewidth=2)
        places = poses[0, 0, 0, 0] + spacing * np.arange(len(poses))
        ax.set(aspect="equal", ylabel="up (m)")
    else:
        places, width = np.arange(len(shapes)), 0.8 / len(modes.coords)
        bars = [ax.bar(places + (k + 0.5) * width - 0.4, x, width) for k, x in enumerate(shapes.T)]
        ax.axhline(0, color="k", linewidth=0.6)
        ax.legend(
            bars,
            list(map(literal, modes.coords)),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        ax.set_ylabel("amplitude, the largest being 1")
    ax.set_xticks(places, labels, fontsize="small")
    ax.set_title(
        f"Modes of {literal(modes._origin.name)}"
        + f": the lowest {len(shapes)}" * (len(shapes) < len(modes.q))
    )
    return ax
