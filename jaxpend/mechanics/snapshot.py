"""A system with its functions as they compute now."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxpend.mechanics.bodies import Mechanism
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.parameters import Params, SuggestingDict, batch_sizes, is_number
from jaxpend.mechanics.records import unchecked
from jaxpend.mechanics.system import System
from jaxpend.mechanics.tracing import Traced, is_fixed, trace

_Function = Callable[..., Any]


class Snapshot(System):
    """A system whose functions are `Traced`, and so are no longer static. It is not drawn."""

    lagrangian: _Function
    dissipation: _Function | None
    force: _Function | None
    constraint: _Function | None
    friction: _Function | None
    events: tuple[Event, ...]
    period: _Function | None


def snapshot(system: System, dtype: DTypeLike = float) -> System:
    """Return the system with its functions traced, or itself if they cannot change."""
    if isinstance(system, Snapshot) or _cannot_change(system):
        return system
    q, t, p = example_state(system)
    timed: list[bool] = []

    def traced(name: str, function: Any, signature: str = "q, v, t, p") -> Any:
        if function is None:
            return None
        names, examples = signature.split(", "), {"q": q, "v": q, "t": t, "p": p}
        arguments = (examples.get(x, np.zeros(len(system.inputs))) for x in names)
        result = trace(f"{name}({signature})", function, *arguments, dtype=dtype)
        timed.append("t" in names and result.reads(names.index("t")))
        return result

    if isinstance(mechanism := getattr(system.lagrangian, "__self__", None), Mechanism):
        # Its parts trace far faster than the Lagrangian, which differentiates them.
        parts = (traced(x, getattr(mechanism, x), "q, t, p") for x in Mechanism.FUNCTIONS)
        lagrangian = jax.tree_util.Partial(
            Mechanism.lagrangian, Mechanism(*parts, mechanism.gravity)
        )
    else:
        lagrangian = traced("lagrangian", system.lagrangian)
    constraint = traced("constraint", system.constraint, "q, t, p")
    friction = traced("friction", system.friction)
    fields = {
        "lagrangian": lagrangian,
        "dissipation": traced("dissipation", system.dissipation),
        "force": traced("force", system.force, "q, v, t, p, u"),
        "constraint": constraint,
        "friction": friction,
        "events": tuple(_with_functions(event, traced) for event in system.events),
        "period": traced("period", system.period, "p"),
        "points": None,
        "_constraints": _size(constraint.program.result) if constraint else 0,
        "_contacts": system._contacts and _contacts(friction),
        "_reads_time": any(timed),
    }
    return unchecked(Snapshot, **(vars(system) | fields))


def traced_event(event: Event, system: System, dtype: DTypeLike = float) -> Event:
    """Return an event with its functions traced for this system."""
    if is_fixed(event.g) and is_fixed(event.jump):
        return event
    q, t, p = example_state(system)

    def traced(name: str, function: Any) -> Any:
        return function and trace(f"{name}(q, v, t, p)", function, q, q, t, p, dtype=dtype)

    return _with_functions(event, traced)


def example_state(system: System) -> tuple[np.ndarray, np.ndarray, Params]:
    """Return a q, a t and a p with which to `trace` a function of one state of the system."""
    params = SuggestingDict(system.params)
    for name in batch_sizes(system._declarations, params):
        (shapes,) = (iter(x.shapes) for x in system._declarations if x.name == name)
        params[name] = jax.tree.map(
            lambda x, shapes=shapes: np.zeros(next(shapes)) if is_number(x) else x, params[name]
        )
    return np.zeros(len(system.coords)), np.zeros(()), params


def _with_functions(event: Event, traced: Callable[[str, Any], Any]) -> Event:
    functions = {name: traced(f"An event's {name}", getattr(event, name)) for name in ("g", "jump")}
    return unchecked(Event, **(vars(event) | functions))


def _cannot_change(system: System) -> bool:
    laws = (system.lagrangian, system.dissipation, system.force, system.constraint, system.friction)
    of_events = (function for event in system.events for function in (event.g, event.jump))
    return all(map(is_fixed, (*laws, *of_events, system.period)))


def _contacts(friction: Traced) -> int:
    given = friction.program.result
    return _size(given[1] if isinstance(given, tuple) else given)


def _size(shapes: Any) -> int:
    return sum(math.prod(x.shape) for x in jax.tree.leaves(shapes))
