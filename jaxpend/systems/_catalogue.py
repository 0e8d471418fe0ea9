"""The built-in systems by name, as the command line and stored files refer to them."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxpend._errors import check_choice
from jaxpend.mechanics.system import System
from jaxpend.systems import _chain, _pendulum

BUILT_IN: dict[str, tuple[Callable[..., System], str]] = {
    "pendulum": (_pendulum.pendulum, "A point mass on a massless arm, with a torque at the pivot."),
    "double-pendulum": (_chain.double_pendulum, "Two links; by default equal rods."),
    "chain": (_chain.chain, "Any number of links, from a fixed pivot or on a cart."),
}


def build(name: str, options: dict[str, Any]) -> System:
    check_choice("system", name, BUILT_IN)
    return BUILT_IN[name][0](**options)


def describe(system: System) -> dict[str, Any] | None:
    """Return the arguments of `build` that give this system's structure, if it is built in."""
    if isinstance(system.lagrangian, _chain.Chain):
        description = {"name": "chain", "options": dataclasses.asdict(system.lagrangian)}
    elif system.lagrangian is _pendulum.lagrangian:
        description = {"name": "pendulum", "options": {}}
    else:
        return None
    # A user may have built another system around a built-in Lagrangian.
    built = build(**description)
    fields = [field.name for field in dataclasses.fields(System) if field.name != "params"]
    same = all(getattr(built, field) == getattr(system, field) for field in fields)
    return description if same else None
