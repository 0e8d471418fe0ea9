"""Check what a user asks of a plan."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import bound_pair, positive_number, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend.analysis.plant import Plant
from jaxpend.control.functions import UserFunction, traced
from jaxpend.control.regulator import per_input
from jaxpend.control.scales import natural_scales
from jaxpend.control.task import Task
from jaxpend.mechanics import events
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import on_constraints, position

MOST_RADIANS = 3000  # of the fastest natural motion within a plan


def state(name: str, value: Any, system: System, default: np.ndarray) -> np.ndarray:
    """Return q and v from a position at rest, or from a dict that changes some of `default`."""
    names, x = system.coords + system.rates, default.copy()
    if value is not None and not isinstance(value, Mapping):
        q = position(name, value, system, system.hanging)
        return np.r_[q, 0 * q]
    for key, number in (value or {}).items():
        check_choice(f"name in {name}:", key, names)
        free = number is None and name == "goal"
        x[names.index(key)] = np.nan if free else real_number(f"{name}[{key!r}]", number)
    if np.isnan(x).any():
        return x
    return on_constraints(name, system, x, ~np.isin(names, list(value or ())))


def as_task(
    plant: Plant,
    duration: Any,
    start: np.ndarray,
    goal: np.ndarray,
    max_input: Any,
    max_input_rate: Any,
    bounds: Any,
    given: tuple[UserFunction | None, UserFunction | None, UserFunction | None],
) -> Task:
    system, n, durations = plant.system, plant.n, _durations(duration)
    lower, upper = _bounds(system, bounds, per_input("max_input", max_input, system))
    plant.at_rest(start[:n])
    turns = plant.periodic() & np.isfinite(goal[:n])
    for k in np.flatnonzero(turns):  # the nearest turn that the bounds allow
        options = goal[k] + 2 * np.pi * (
            np.round((start[k] - goal[k]) / (2 * np.pi)) + np.array([0, 1, -1])
        )
        goal[k] = next((x for x in options if lower[k] <= x <= upper[k]), goal[k])
    for what, x in (("start", start), ("goal", goal)):
        for name, value, low, high in zip(
            system.coords + system.rates, x, lower, upper, strict=False
        ):
            if value < low or value > high:
                raise InputError(
                    f"The {what} is outside the bounds: {name} = {value:g}, but must be from "
                    f"{low:g} to {high:g}. Move it, or widen them."
                )
    functions, limits = (
        traced(system, *given, sides=_sides(system, start)),
        np.array([lower, upper]),
    )
    scales = natural_scales(plant, functions, np.array([start, goal]), durations[1], limits)
    if scales.fast * durations[1] > MOST_RADIANS:
        raise InputError(
            f"The system swings at up to {scales.fast:.3g} rad/s, so a plan may last at most "
            f"{MOST_RADIANS / scales.fast:.3g} s. Shorten the duration, or soften the stiffest "
            "part."
        )
    rates = per_input("max_input_rate", max_input_rate, system)
    return Task(plant, start, goal, turns, durations, lower, upper, rates, functions, scales)


def _durations(duration: Any) -> tuple[float, float]:
    if not isinstance(duration, list | tuple | np.ndarray) or np.ndim(duration) == 0:
        duration = (duration, duration)
    if len(duration) != 2:
        raise InputError("duration must be a time, or the shortest and the longest, as in (1, 5).")
    shortest, longest = (positive_number("duration", x) for x in duration)
    if shortest > longest:
        raise InputError(f"The shortest duration comes first, as in ({longest:g}, {shortest:g}).")
    return shortest, longest


def input_bounds(system: System, bounds: Any, max_input: Any) -> list[np.ndarray]:
    both = _bounds(system, bounds, per_input("max_input", max_input, system))
    return [x[2 * len(system.coords) :] for x in both]


def _bounds(system: System, bounds: Any, max_input: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    names = (*system.coords, *system.rates, *system.inputs)
    upper = np.r_[np.full(2 * len(system.coords), np.inf), max_input]
    lower, bounds = -upper, {} if bounds is None else bounds
    if not isinstance(bounds, Mapping) or any(np.shape(x) != (2,) for x in bounds.values()):
        raise InputError("bounds must be a dict of pairs, as in {'x': (-1.5, 1.5)}.")
    for name, pair in bounds.items():
        check_choice("name in bounds:", name, names)
        k = names.index(name)
        lower[k], upper[k] = bound_pair(name, pair, lower[k], upper[k])
    return lower, upper


def _sides(system: System, start: np.ndarray) -> tuple[float, ...]:
    """Collocation has no jumps, so a plan stays on its first side of each event."""
    q, v = jnp.split(start, 2)
    at = (q, v, jnp.zeros(()), system.params)
    return tuple(float(np.sign(events.value(x, *at)) or -x.direction or 1) for x in system.events)
