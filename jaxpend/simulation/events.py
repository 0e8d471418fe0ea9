"""Events: the times at which a function of the state passes through zero."""

from collections.abc import Callable
from typing import Any

import equinox as eqx

from jaxpend._errors import InputError


class Event(eqx.Module):
    """A zero crossing of the scalar `g(q, v, t, p)`. Leaving zero at the start is no crossing.

    Args:
        g: The function to watch.
        direction: 1 for crossings upward only, −1 for downward only, 0 for both.
        terminal: Whether the trajectory ends there.
    """

    g: Callable[..., Any]
    direction: int = eqx.field(static=True)
    terminal: bool = eqx.field(static=True)

    def __init__(self, g: Callable[..., Any], direction: int = 0, terminal: bool = False) -> None:
        if not callable(g):
            raise InputError(f"An event needs a function g(q, v, t, p), not {type(g).__name__}.")
        if direction not in (-1, 0, 1):
            raise InputError(f"An event's direction is -1, 0 or 1, not {direction!r}.")
        self.g, self.direction, self.terminal = g, int(direction), bool(terminal)
