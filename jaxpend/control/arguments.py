"""Check what a user asks of a plan."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpend._arguments import positive_number, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend.analysis.plant import Plant
from jaxpend.control.regulator import per_input
from jaxpend.control.task import Task, natural_scales
from jaxpend.mechanics.parameters import SuggestingDict, as_jax
from jaxpend.mechanics.signatures import check_function
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import check_start

MOST_RADIANS = 3000  # of the fastest natural motion within a plan
_MOST_PATHS = 200


def state(name: str, value: Any, system: System, default: np.ndarray) -> np.ndarray:
    """Return q and v from a position at rest, or from a dict that changes some of `default`."""
    if value is None:
        return default
    if not isinstance(value, Mapping):
        q = check_start(name, value, system.coords, batch=False)
        return np.r_[q, 0 * q]
    names, x = system.coords + system.rates, default.copy()
    for key, number in value.items():
        check_choice(f"name in {name}:", key, names)
        free = number is None and name == "goal"
        x[names.index(key)] = np.nan if free else real_number(f"{name}[{key!r}]", number)
    return x


def as_task(
    plant: Plant,
    duration: Any,
    start: np.ndarray,
    goal: np.ndarray,
    max_input: Any,
    max_input_rate: Any,
    bounds: Any,
    functions: tuple[Any, Any, Any],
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
                    f"{low:g} "
                    f"to {high:g}. Move it, or widen them."
                )
    scales = natural_scales(plant, start, goal, durations[1])
    if scales.fast * durations[1] > MOST_RADIANS:
        raise InputError(
            f"The system swings at up to {scales.fast:.3g} rad/s, so a plan may last at most "
            f"{MOST_RADIANS / scales.fast:.3g} s. Shorten the duration, or soften the stiffest "
            "part."
        )
    rates = per_input("max_input_rate", max_input_rate, system)
    paths = _check_functions(system, start, *functions)
    return Task(
        plant, start, goal, turns, durations, lower, upper, rates, *functions, paths, scales
    )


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
    lower, bounds = -upper, bounds or {}
    if not isinstance(bounds, Mapping) or any(np.shape(x) != (2,) for x in bounds.values()):
        raise InputError("bounds must be a dict of pairs, as in {'x': (-1.5, 1.5)}.")
    for name, pair in bounds.items():
        check_choice("name in bounds:", name, names)
        k = names.index(name)
        low, high = (
            default if x is None or x == default else real_number(f"A bound of {name}", x)
            for x, default in zip(pair, (-math.inf, math.inf), strict=True)
        )
        lower[k], upper[k] = max(low, lower[k]), min(high, upper[k])
        if not lower[k] < upper[k]:
            raise InputError(
                f"The bounds of {name} leave no room: {lower[k]:g} to {upper[k]:g}. Widen them."
            )
    return lower, upper


def _check_functions(
    system: System, start: np.ndarray, cost: Any, final_cost: Any, path: Any
) -> int:
    """Return the number of path constraints."""
    (q, v), u, paths = np.split(start, 2), np.zeros(len(system.inputs)), 0
    for name, function, more in (
        ("cost", cost, (u,)),
        ("final_cost", final_cost, ()),
        ("path", path, (u,)),
    ):
        if function is None:
            continue
        signature = "q, v, t, p, u" if more else "q, v, t, p"
        if not callable(function):
            raise InputError(f"{name} must be a function {name}({signature}).")

        def call(q: Any, v: Any, t: Any, *u: Any, function: Any = function) -> Any:
            return function(q, v, t, SuggestingDict(as_jax(system.params)), *u)

        shapes = ((), *((k,) for k in range(1, _MOST_PATHS if name == "path" else 2)))
        traced = check_function(name, signature, call, (q, v, 0.0, *more), shapes)
        paths = math.prod(traced.out_avals[0].shape) if name == "path" else 0  # pyright: ignore[reportAttributeAccessIssue]
    return paths
