"""Dry friction with its change of sign spread over a range of rates, for the optimiser.

A Gauss point that lies on a sharp change can take any force, which fills the problem with false
minima. So a plan is searched for under a wide law, which is then narrowed step by step.
"""

import functools
from typing import Any

import jax.numpy as jnp

from jaxpend._types import Params, Scalar, UserFunction, Vector
from jaxpend.control.spreading import spread
from jaxpend.mechanics.dynamics import DEFAULT_SLIP_SPEED, SLIP_SPEED, applied_force, contacts
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System


def softened(system: System, width: Scalar | float) -> System:
    """Return the system with no change of sign narrower than this rate. Call it while tracing."""
    changed: dict[str, Any] = {"dissipation": None}
    own = system
    if SLIP_SPEED in system.params:  # which is the width of the friction in the dissipation
        slip = jnp.maximum(system.params[SLIP_SPEED], width)
        changed = {"params": system.params | {SLIP_SPEED: slip}}
        own = replaced(system, dissipation=None)
    elif system.friction is not None:
        changed["friction"] = functools.partial(_slower, system.friction, width)
    return replaced(system, force=functools.partial(_spread_force, own, width), **changed)


def _slower(
    friction: UserFunction, width: Scalar | float, q: Vector, v: Vector, t: Scalar, p: Params
) -> tuple[Vector, Vector]:
    """Return contacts that slip more slowly and bear more, by the same lever."""
    (rates, limits, *_), lever = contacts(friction, q, v, t, p), DEFAULT_SLIP_SPEED / width
    return lever * rates, limits / lever


def _spread_force(
    system: System, width: Scalar | float, q: Vector, v: Vector, t: Scalar, _: Params, *rest: Vector
) -> Vector:
    u, z = rest if system.states else (*rest, q[:0])
    return spread(lambda v: applied_force(system, State(q, v, z), t, u), v, width)
