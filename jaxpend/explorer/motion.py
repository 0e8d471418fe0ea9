"""One pixel of a view: its value, the motion from it, and that from the pixel next to it."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.chaos.map import chaos_map
from jaxpend.chaos.plane import Axis
from jaxpend.chaos.result import ChaosMap
from jaxpend.explorer import colouring
from jaxpend.explorer.tiles import map_options
from jaxpend.explorer.view import MOST_STEPS, View
from jaxpend.explorer.wire import Message, packed
from jaxpend.mechanics import constraints
from jaxpend.mechanics.system import System
from jaxpend.plot import colours
from jaxpend.plot.animation import drawn_at
from jaxpend.simulation.run import Run
from jaxpend.simulation.simulate import simulate

# Each sample is a frame of the film. There are few counts, since each compiles the energies anew.
_SAMPLES, _FRAMES_A_SECOND = (1001, 6001, 20001), 50
_MOST_NUMBERS = 200_000  # samples times coordinates


def one_pixel(view: View, x: float, y: float) -> View:
    """Return the view of one pixel whose centre is exactly (x, y)."""
    axes = zip((view.x, view.y), (x, y), strict=True)
    across, up = (Axis(axis.name, at - _rounding(at), at + _rounding(at)) for axis, at in axes)
    return view._replace(x=across, y=up, size=1)


def _rounding(x: float) -> float:
    return math.ulp(x) if x else 1e-100


@in_float64
def motion(view: View, x: float, y: float, pixel: float) -> Message:
    """Return the value at (x, y), and the runs from there and from `pixel` further along x."""
    run, system = _run(view, x, y), view.menu.system
    try:
        runs = [run, _run(view, x + pixel, y)]
    except InputError:  # the last pixel that has a start
        runs = [run, _run(view, x - pixel, y)]
    alone = one_pixel(view, x, y)
    chaos = chaos_map(view.start()[0], alone.x, alone.y, 1, **map_options(view))
    scale = colours.colours_of(chaos, view.measure)
    attractors = colouring.attractors(chaos, scale)
    return {
        "type": "motion",
        "horizon": view.horizon,
        "coords": [view.menu.quantities[name].label for name in system.coords],
        "rates": [view.menu.quantities[name].label for name in system.rates],
        "apart": packed(np.linalg.norm(runs[1].q - run.q, axis=1)),
        "runs": [_described(run) for run in runs],
        "value": _value(view, chaos, scale, attractors),
        **_flip(run, chaos),
        "rests": _rests(run, attractors),
    }


def _run(view: View, x: float, y: float) -> Run:
    axes = {view.x.name: x, view.y.name: y}
    system, q0, v0 = view.start(**axes)
    if system._restricted:
        q0, v0 = _on_constraints(system, q0, v0, tuple(axes))
        if not np.isfinite([q0, v0]).all():
            raise InputError("No start there holds the constraints. Click a coloured pixel.")
    fitting = [n for n in _SAMPLES if n * len(q0) <= _MOST_NUMBERS] or _SAMPLES[:1]
    count = next((n for n in fitting if n > _FRAMES_A_SECOND * view.horizon), fitting[-1])
    t = np.linspace(0, view.horizon, count)
    return simulate(system, q0, v0, t, tol=view.tol, max_steps=MOST_STEPS)


@eqx.filter_jit
def _on_constraints(system: System, q0: np.ndarray, v0: np.ndarray, axes: tuple[str, ...]) -> Any:
    """Move a start as a map does: in all but the axes."""
    movable = ~np.isin(system.coords + system.rates, axes)
    return constraints.completed(
        system, jnp.asarray(q0), jnp.asarray(v0), jnp.zeros(()), movable, "float64"
    )


def _cause(problem: str) -> str:
    """Word a result's problem for one motion, and for a page that has no `max_steps`."""
    cause = problem.removeprefix("1 ").removesuffix(". Set max_steps to go on")
    return cause.replace("max_steps", f"the explorer's limit of {MOST_STEPS:,} steps")


def _value(view: View, chaos: ChaosMap, scale: colours.Colours, attractors: list[Message]) -> str:
    """Say what a map of one pixel holds, or why it holds nothing."""
    value = chaos.values.item()
    if math.isnan(value) and any(x.startswith("1 ") for x in chaos.problems):
        return f"none, since the motion {_cause(chaos.problems[0])}"
    if math.isnan(value) and scale.kind == "multiplier":
        return "none, since the motion does not come back after one period"
    if mark := colouring.marks(chaos.values, chaos.excluded, scale).item():
        return colouring.keys(view, scale.kind)[mark]
    if scale.kind == "basin":
        return f"{value:g}, {attractors[int(value)]['words']}"
    return f"{value:.6g}"


def _flip(run: Run, chaos: ChaosMap) -> Message:
    """Return when the film first flips, and a doubt if the pixel holds another time."""
    system = run.system
    assert system is not None
    angles = np.isin(system.coords, system.angles)
    if chaos.measure != "flip_time":  # one that starts on the top crosses it by rounding alone
        angles &= np.cos(run.q[0] - system.hanging) > -1
    turns = np.round((run.q - system.hanging)[:, angles] / math.tau)
    flipped = (np.abs(turns - turns[0]) > 0).any(axis=1)
    seen = float(run.t[flipped.argmax()]) if flipped.any() else math.inf
    held, doubt = chaos.values.item(), ""
    if chaos.measure == "flip_time" and not math.isnan(held):
        # An angle may also pass the top and come back between two frames.
        frame = min(int(np.searchsorted(run.t, held)), len(run.t) - 1)
        at_top = np.cos((run.q[frame] - system.hanging)[angles]).min() < -0.999
        if held == seen or (held < seen and (at_top or seen - held < 2 * run.t[1])):
            seen = held
        else:
            doubt = "The film flips at another time: this start is too sensitive for the tolerance."
    return {"flip": seen if math.isfinite(seen) else None, "doubt": doubt}


def _rests(run: Run, attractors: list[Message]) -> list[Message]:
    """Return where the film shows each attractor that is one point: at the mechanism's tip."""
    system, found = run.system, [(k, x) for k, x in enumerate(attractors) if x["state"]]
    assert system is not None
    if not found:
        return []
    places = np.array([[value for _, value in x["state"]] for _, x in found])
    if system.points is not None:
        places = drawn_at(system, np.zeros(len(found)), places[:, : len(system.coords)])[0][:, -1]
    return [
        {"number": k, "colour": x["colour"], "at": packed(at[:2])}
        for (k, x), at in zip(found, places, strict=True)
    ]


@eqx.filter_jit
def _energies(system: System, t: np.ndarray, q: np.ndarray, v: np.ndarray) -> jax.Array:
    """Return the kinetic, potential and total energy; the potential is the energy at rest."""
    energy = jax.vmap(lambda t, q, v: system.energy(q, v, t=t))
    total, potential = energy(t, q, v), energy(t, q, 0 * v)
    return jnp.stack([total - potential, potential, total])


def _described(run: Run) -> Message:
    assert run.system is not None
    known = np.isfinite(run.q + run.v).all(axis=1)
    energies = np.where(known, _energies(run.system, run.t, run.q, run.v), np.nan)
    note = f"Energy is balanced to {abs(run.energy_error):.1e} J."
    if not run.ok:
        note = f"At {run.t_end:.4g} s the motion {_cause(run.problems[0])}."
    drawing = None
    if run.system.points is not None and known.any():
        joints, springs = drawn_at(run.system, run.t[known], run.q[known])
        drawing = {"frames": len(joints), "joints": packed(joints), "springs": packed(springs)}
    return {
        "ok": bool(run.ok),
        "note": note,
        "q": [packed(column) for column in run.q.T],
        "v": [packed(column) for column in run.v.T],
        "energies": [packed(row) for row in energies],
        "drawing": drawing,
    }
