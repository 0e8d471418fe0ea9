"""A system with its functions as they compute now."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpend._types import Params, PyTree, UserFunction
from jaxpend.mechanics.bodies import Mechanism
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.parameters import SuggestingDict, batch_sizes, is_number
from jaxpend.mechanics.records import replaced, unchecked
from jaxpend.mechanics.tracing import Traced, is_fixed, trace


class Snapshot(Definition):
    """A system whose functions are `Traced`, and so are no longer static. It is not drawn."""

    lagrangian: UserFunction
    dissipation: UserFunction | None
    force: UserFunction | None
    noise: UserFunction | None
    state_rates: UserFunction | None
    constraint: UserFunction | None
    velocity_constraint: UserFunction | None
    contact: UserFunction | None
    friction: UserFunction | None
    events: tuple[Event, ...]
    period: UserFunction | None


def snapshot(system: Definition, dtype: DTypeLike = float) -> Definition:
    """Return the system with its functions traced, or itself if they cannot change."""
    if isinstance(system, Snapshot) or cannot_change(system):
        return system
    q, t, p = example_state(system)
    timed: list[bool] = []

    def traced(name: str, function: UserFunction | None, signature: str = "q, v, t, p") -> Any:
        if function is None:
            return None
        names, examples = signature.split(", "), {"q": q, "v": q, "t": t, "p": p}
        examples |= {"u": np.zeros(len(system.inputs)), "z": np.zeros(len(system.states))}
        arguments = (examples[x] for x in names)
        result = trace(f"{name}({signature})", function, *arguments, dtype=dtype)
        timed.append("t" in names and result.reads(names.index("t")))
        return result

    if isinstance(mechanism := getattr(system.lagrangian, "__self__", None), Mechanism):
        # Its parts trace far faster than the Lagrangian, which differentiates them.
        parts = {x: traced(x, getattr(mechanism, x), "q, t, p") for x in Mechanism.FUNCTIONS}
        lagrangian = jax.tree_util.Partial(
            Mechanism.lagrangian, Mechanism(**parts, gravity=mechanism.gravity)
        )
    else:
        lagrangian = traced("lagrangian", system.lagrangian)
    constraint = traced("constraint", system.constraint, "q, t, p")
    rolling = traced("velocity_constraint", system.velocity_constraint)
    contact = traced("contact", system.contact, "q, t, p")
    friction = traced("friction", system.friction)
    driven = "q, v, t, p, u" + ", z" * bool(system.states)
    fields = {
        "lagrangian": lagrangian,
        "dissipation": traced("dissipation", system.dissipation),
        "force": traced("force", system.force, driven),
        "state_rates": traced("rates", system.state_rates, driven),
        "constraint": constraint,
        "velocity_constraint": rolling,
        "contact": contact,
        "friction": friction,
        "events": tuple(_with_functions(event, traced) for event in system.events),
        "period": traced("period", system.period, "p"),
        "points": None,
        "_constraints": _count(constraint) + _count(rolling),
        "_rolling": _count(rolling),
        "_gaps": _count(contact),
        "_contacts": system._contacts and _contacts(friction),
        "_reads_time": any(timed),
    }
    if noise := traced("noise", system.noise):
        shape = jax.eval_shape(jnp.asarray, noise.program.result).shape
        fields |= {"noise": noise, "_sources": (1, *shape)[-1], "_noise_reads_time": timed[-1]}
    return unchecked(Snapshot, **(vars(system) | fields))


def traced_event(event: Event, system: Definition, dtype: DTypeLike = float) -> Event:
    """Return an event with its functions traced for this system."""
    if is_fixed(event.g) and is_fixed(event.jump):
        return event
    q, t, p = example_state(system)

    def traced(name: str, function: UserFunction | None) -> Any:
        if function is None:
            return None
        return trace(f"{name}(q, v, t, p)", function, q, q, t, p, dtype=dtype)

    return _with_functions(event, traced)


def example_state(system: Definition) -> tuple[np.ndarray, np.ndarray, Params]:
    """Return a q, a t and a p with which to `trace` a function of one state of the system."""
    params = SuggestingDict(system.params)
    for name in batch_sizes(system._declarations, params):
        (shapes,) = (iter(x.shapes) for x in system._declarations if x.name == name)
        params[name] = jax.tree.map(
            lambda x, shapes=shapes: np.zeros(next(shapes)) if is_number(x) else x, params[name]
        )
    return np.zeros(len(system.coords)), np.zeros(()), params


def _with_functions(
    event: Event, traced: Callable[[str, UserFunction | None], Traced | None]
) -> Event:
    functions = {name: traced(f"An event's {name}", getattr(event, name)) for name in ("g", "jump")}
    return replaced(event, **functions)


def cannot_change(system: Definition) -> bool:
    """Tell whether each function of the system `is_fixed`."""
    laws = (system.lagrangian, system.dissipation, system.force, system.constraint, system.friction)
    of_events = (function for event in system.events for function in (event.g, event.jump))
    others = (system.state_rates, system.period, system.velocity_constraint, system.contact)
    return all(map(is_fixed, (*laws, *of_events, *others, system.noise)))


def _count(function: Traced | None) -> int:
    return _size(function.program.result) if function else 0


def _contacts(friction: Traced) -> int:
    given = friction.program.result
    return _size(given[1] if isinstance(given, tuple) else given)


def _size(shapes: PyTree) -> int:
    return sum(math.prod(x.shape) for x in jax.tree.leaves(shapes))
