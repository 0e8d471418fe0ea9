"""Check what a user asks of a plan."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import bound_pair, positive_number, real_array, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend._types import ArrayLike, UserFunction
from jaxpend.analysis.plant import Plant
from jaxpend.control import rubbing
from jaxpend.control.functions import traced
from jaxpend.control.regulator import per_input
from jaxpend.control.scales import natural_scales
from jaxpend.control.task import PlanningTask
from jaxpend.mechanics import events
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import on_constraints, position

MOST_RADIANS = 3000  # of the fastest natural motion within a plan
_SAME_ANGLE = 1e-2  # in radians, so that 3.14 is upright

End = ArrayLike | Mapping[str, float | None] | None
Bounds = Mapping[str, Sequence[float | None]] | None
Duration = float | tuple[float, float]
Winding = str | int | Sequence[int | None] | Mapping[str, int | None]
Inputs = ArrayLike | Mapping[str, float] | None


def state(name: str, value: End, plant: Plant, default: np.ndarray) -> np.ndarray:
    """Return `default`, with a position at rest or with some entries by name. NaN is free."""
    system, names, x = plant.system, plant.system.variables, default.copy()
    if value is not None and not isinstance(value, Mapping):
        return plant.rest(position(name, value, system, system.hanging), plant.layout.unpack(x).z)
    for key, number in (value or {}).items():
        check_choice(f"name in {name}:", key, names)
        free = number is None and name == "goal"
        x[names.index(key)] = np.nan if free else real_number(f"{name}[{key!r}]", number)
    if np.isnan(plant.layout.unpack(x)[:2]).any():
        return x
    return on_constraints(name, system, x, ~np.isin(names, list(value or ())))


def as_task(
    plant: Plant,
    duration: Duration,
    start: np.ndarray,
    goal: np.ndarray,
    max_input: ArrayLike | None,
    max_input_rate: ArrayLike | None,
    bounds: Bounds,
    given: tuple[UserFunction | None, UserFunction | None, UserFunction | None],
    winding: Winding = "auto",
    u0: Inputs = None,
    u_end: Inputs = None,
) -> PlanningTask:
    system, durations, x0 = plant.system, _durations(duration), plant.layout.unpack(start)
    lower, upper = limits = check_bounds(system, bounds, max_input)
    plant.at_rest(x0.q, z=x0.z)
    periodic = plant.periodic()
    goal, turns = _wound(winding, plant, start, goal, limits)
    inputs = np.array([_pinned("u0", u0, system), _pinned("u_end", u_end, system)])
    names = system.variables + system.inputs
    for what, x in (("start", np.r_[start, inputs[0]]), ("goal", np.r_[goal, inputs[1]])):
        for name, value, low, high in zip(names, x, lower, upper, strict=True):
            if value < low or value > high:
                raise InputError(
                    f"The {what} is outside the bounds: {name} = {value:g}, but must be from "
                    f"{low:g} to {high:g}. Move it, or widen them."
                )
    functions = traced(system, *given, sides=tuple(_side(x, system, x0) for x in system.events))
    scales = natural_scales(plant, functions, np.array([start, goal]), durations[1], limits)
    if scales.fast * durations[1] > MOST_RADIANS:
        raise InputError(
            f"The system swings at up to {scales.fast:.3g} rad/s, so a plan may last at most "
            f"{MOST_RADIANS / scales.fast:.3g} s. Shorten the duration, or soften the stiffest "
            "part."
        )
    if rubbing.anywhere(plant, start, np.r_[scales.x, scales.u]):
        functions = replaced(functions, width=float(plant.layout.unpack(scales.x).v.min()))
    rates = per_input("max_input_rate", max_input_rate, system)
    return PlanningTask(
        plant,
        start,
        goal,
        periodic,
        turns,
        inputs,
        durations,
        lower,
        upper,
        rates,
        functions,
        scales,
    )


def _wound(
    winding: Winding, plant: Plant, start: np.ndarray, goal: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the goal with its whole turns, and the angles whose turns are left to the search."""
    system, goal, (lower, upper) = plant.system, goal.copy(), limits
    first, last = (plant.layout.unpack(x).q for x in (start, goal))
    aimed = plant.periodic() & np.isfinite(last)
    if isinstance(winding, str):
        check_choice("winding", winding, ("auto", "free"))
    counts = _counts({} if isinstance(winding, str) else winding, system, aimed)
    last += 2 * np.pi * np.nan_to_num(counts)
    free = aimed & np.isnan(counts)
    for k in np.flatnonzero(free):  # the nearest turn that the bounds allow
        options = last[k] + 2 * np.pi * (
            np.round((first[k] - last[k]) / (2 * np.pi)) + np.array([0, 1, -1])
        )
        last[k] = next((x for x in options if lower[k] <= x <= upper[k]), last[k])
    # A loop can be the cheapest way from a posture back to itself, and nobody means that.
    stays = str(winding) == "auto" and (np.abs(last - first)[free] < _SAME_ANGLE).all()
    return goal, free & (not stays)


def _counts(winding: Winding, system: System, aimed: np.ndarray) -> np.ndarray:
    """Return the whole turns to add to each coordinate's goal; NaN where none are asked for."""
    angles = [name for name, x in zip(system.coords, aimed, strict=True) if x]
    if not isinstance(winding, Mapping):
        each = np.asarray(winding, object)
        if each.shape not in ((), (len(angles),)):
            raise InputError(
                f"winding takes a whole number for each angle that can turn to its goal: "
                f"{', '.join(angles) or 'there is none'}. Give one for all, or some by name."
            )
        winding = dict(zip(angles, np.broadcast_to(each, len(angles)), strict=True))
    counts = np.full(len(system.coords), np.nan)
    for name, given in winding.items():
        check_choice("name in winding:", name, system.coords)
        if name not in angles:
            raise InputError(
                f"{name} is no angle whose goal counts modulo 2π. Leave it out of winding, and "
                "give its goal as it should be."
            )
        if given is not None:
            counts[system.coords.index(name)] = count = real_number(f"winding[{name!r}]", given)
            if not count.is_integer():
                raise InputError(f"winding counts whole turns, but that of {name} is {count:g}.")
    return counts


def _pinned(name: str, value: Inputs, system: System) -> np.ndarray:
    """Return the inputs at one end of a plan; NaN where they are free."""
    u = np.full(len(system.inputs), np.nan)
    if isinstance(value, Mapping):
        for key, number in value.items():
            check_choice(f"name in {name}:", key, system.inputs)
            u[system.inputs.index(key)] = real_number(f"{name}[{key!r}]", number)
    elif value is not None:
        if (given := real_array(name, value)).shape not in ((), u.shape):
            raise InputError(f"{name} is a number, or one for each of {', '.join(system.inputs)}.")
        u[:] = given
    return u


def _side(event: events.Event, system: System, x0: State) -> float:
    """Return the sign of an event at the start. Collocation has no jumps, so a plan keeps it."""
    value = events.value(event, jnp.asarray(x0.q), jnp.asarray(x0.v), jnp.zeros(()), system.params)
    return float(np.sign(value) or -event.direction or 1)


def _durations(duration: Duration) -> tuple[float, float]:
    pair = np.asarray(duration, object)
    both = list(pair) if pair.ndim else [duration] * 2
    if len(both) != 2:
        raise InputError("duration must be a time, or the shortest and the longest, as in (1, 5).")
    shortest, longest = (positive_number("duration", x) for x in both)
    if shortest > longest:
        raise InputError(f"The shortest duration comes first, as in ({longest:g}, {shortest:g}).")
    return shortest, longest


def check_bounds(system: System, bounds: Bounds, max_input: ArrayLike | None) -> np.ndarray:
    """Return the lower and the upper bounds of x and u."""
    names = system.variables + system.inputs
    max_input = system.max_input if max_input is None else max_input
    upper = np.r_[np.full(system._layout.size, np.inf), per_input("max_input", max_input, system)]
    lower, bounds = -upper, {} if bounds is None else bounds
    if not isinstance(bounds, Mapping) or any(
        np.asarray(x, object).shape != (2,) for x in bounds.values()
    ):
        raise InputError("bounds must be a dict of pairs, as in {'x': (-1.5, 1.5)}.")
    for name, pair in bounds.items():
        check_choice("name in bounds:", name, names)
        k = names.index(name)
        lower[k], upper[k] = bound_pair(name, pair, lower[k], upper[k])
    return np.array([lower, upper])
