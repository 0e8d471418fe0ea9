"""The frames of a motion, in real time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.interpolate import CubicHermiteSpline

from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.mechanics.bodies import Mechanism
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.system import System
from jaxpend.plot.axes import literal
from jaxpend.results.declaration import Declared

FRAMES_PER_SECOND = 50
_MOST_FRAMES = 1500  # a longer motion is sped up
_FEWEST_FRAMES, _SLOWED_FRAMES = 10, 250  # a shorter motion is slowed down to the second
_REST, _TRAIL = 25, 20  # frames that show the end, and that the tip's trace lasts
_INCHES, _DOTS_PER_INCH = (6.4, 4.8), 100
_TURNED, _TILTED = math.radians(25), math.radians(20)  # the view of three dimensions


def frames(result: Declared) -> Iterator[np.ndarray]:
    """Yield RGB pictures of a run or a plan; of a batch, the first trajectory."""
    t, places, springs, speed = _places(result)
    seen = np.concatenate([places, springs.reshape(len(t), -1, 2)], axis=1)
    figure = Figure(figsize=_INCHES, dpi=_DOTS_PER_INCH, layout="constrained")
    canvas, ax = FigureCanvasAgg(figure), figure.add_subplot(aspect="equal")
    low, high = np.nanmin(seen, axis=(0, 1)), np.nanmax(seen, axis=(0, 1))
    extent = np.max((high - low) / _INCHES) or np.abs(high).max() or 1  # a point may stand still
    half = extent * np.array(_INCHES) * 0.56
    (left, bottom), (right, top) = (low + high) / 2 - half, (low + high) / 2 + half
    title = literal(result._origin.name) + f", {speed:.3g} times as fast" * (speed != 1)
    digits = math.ceil(math.log10(2 * np.abs(t).max() / abs(t[1] - t[0])))
    ax.set(
        xlim=(left, right), ylim=(bottom, top), xlabel="across (m)", ylabel="up (m)", title=title
    )
    rolls, coil = np.ptp(places[:, 0, 0]) > 0, 0.03 * half.max()
    if rolls:
        ax.plot(places[:, 0, 0], places[:, 0, 1], color="0.75", linewidth=2)
    (trail,) = ax.plot([], [], color="0.5", linewidth=1, animated=True)
    (base,) = ax.plot(
        [], [], "s" if rolls else "^", color="0.35", markersize=16 if rolls else 10, animated=True
    )
    (coils,) = ax.plot([], [], color="C1", linewidth=1.5, animated=True)
    (links,) = ax.plot([], [], "o-", color="C0", linewidth=3, markersize=7, animated=True)
    clock = ax.text(0.02, 0.95, "", transform=ax.transAxes, animated=True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for k in [*range(len(t)), *[len(t) - 1] * _REST]:
        trail.set_data(*places[max(0, k - _TRAIL) : k + 1, -1].T)
        base.set_data(*places[k, :1].T)
        links.set_data(*places[k].T)
        coils.set_data(*_zigzags(springs[k], coil).T)
        clock.set_text(f"t = {t[k]:#.{digits}g} s")
        canvas.restore_region(background)
        for artist in (trail, coils, base, links, clock):
            ax.draw_artist(artist)
        yield np.asarray(canvas.buffer_rgba())[..., :3].copy()


def as_seen(places: np.ndarray) -> np.ndarray:
    """Return points as (across, up). Those in three dimensions are seen at a slant."""
    if places.shape[-1] == 2:
        return places
    cos, sin = math.cos(_TURNED), math.sin(_TURNED)
    up = [-cos * math.sin(_TILTED), -sin * math.sin(_TILTED), math.cos(_TILTED)]
    return places @ np.array([[-sin, cos, 0], up]).T


def _zigzags(springs: np.ndarray, width: float) -> np.ndarray:
    """Return a line for each pair of ends, with NaN between them."""
    a, way = springs[:, :1], springs[:, 1:] - springs[:, :1]
    across = way[..., ::-1] * [1, -1] / (np.linalg.norm(way, axis=-1, keepdims=True) + 1e-300)
    along, aside = np.r_[0, np.linspace(0.1, 0.9, 14), 1, np.nan], np.r_[0, 0, [1, -1] * 6, 0, 0, 0]
    return (a + along[:, None] * way + width * aside[:, None] * across).reshape(-1, 2)


@in_float64
def _places(result: Declared) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the frames' times, the joints and the springs' ends as drawn, and the speed-up."""
    track = result._track()
    assert track and track.system and track.system.points
    system, q, v = track.system, track.q, track.v
    known = np.isfinite(q + v).all(axis=1)
    times = track.t[known]
    if len(times) < 2:
        raise InputError(
            "The run ended before its second output time, so there is nothing to animate."
        )
    wanted = math.ceil(np.ptp(times) * FRAMES_PER_SECOND)
    count = _SLOWED_FRAMES if wanted < _FEWEST_FRAMES else min(wanted, _MOST_FRAMES)
    speed = 1.0 if count == wanted else float(np.ptp(times)) * FRAMES_PER_SECOND / count
    t = np.linspace(times[0], times[-1], count + 1)
    order = np.argsort(times)
    q = CubicHermiteSpline(times[order], q[known][order], v[known][order])(t)
    return t, *drawn_at(system, t, q), speed


def drawn_at(system: System, t: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the joints and the springs' ends as drawn, for each time and position."""
    points = system.points
    assert points

    def drawn(function: Callable[..., Any]) -> np.ndarray:
        at_all_times = jax.vmap(lambda q, t: jnp.asarray(function(q, t, as_jax(system.params))))
        return as_seen(np.asarray(jax.jit(at_all_times)(q, t)))

    springs = np.zeros((len(t), 0, 2, 2))
    if isinstance(points, Mechanism) and points.springs:
        springs = drawn(points.spring_ends)
    return drawn(points), springs
