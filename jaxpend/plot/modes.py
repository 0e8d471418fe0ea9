"""The picture of normal modes."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._precision import in_float64
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.system import System
from jaxpend.plot.axes import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SWING = 0.35  # the largest amplitude: in radians, and as a share of the mechanism's size


@in_float64
def draw_shapes(
    ax: "Axes", system: System | None, coords: tuple[str, ...], q: np.ndarray, shapes: np.ndarray
) -> np.ndarray:
    """Draw each row of `shapes` as poses about q, or else as bars. Return where each stands."""
    poses = None
    if system is not None and (points := system.points) is not None:

        def pose(q: jax.Array | np.ndarray) -> jax.Array:
            return jnp.asarray(points(jnp.asarray(q), 0.0, as_jax(system.params)))

        still, jacobian = np.asarray(pose(q)), np.asarray(jax.jacfwd(pose)(q))
        size = np.linalg.norm(np.nanmax(still, axis=0) - np.nanmin(still, axis=0))
        travel = np.nanmax(np.abs(jacobian @ shapes.T), axis=(0, 1)) / (size or np.inf)
        turn = np.abs(shapes * np.isin(coords, system.angles)).max(axis=1)
        reach = np.maximum(travel, turn)
        swings = _SWING * shapes / np.where(reach > 0, reach, 1)[:, None]
        at = q + swings[:, None] * np.array([0, -1, 1])[:, None]
        poses = np.array([[pose(x) for x in row] for row in at])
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
        places, width = np.arange(len(shapes)), 0.8 / len(coords)
        bars = [ax.bar(places + (k + 0.5) * width - 0.4, x, width) for k, x in enumerate(shapes.T)]
        ax.axhline(0, color="k", linewidth=0.6)
        ax.legend(
            bars,
            list(map(literal, coords)),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        ax.set_ylabel("amplitude, the largest being 1")
    return places
