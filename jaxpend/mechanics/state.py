"""The state of a system, and the only code that packs, unpacks and sizes it."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import Numbers

A = TypeVar("A", bound=Numbers)
Blocks = TypeVar("Blocks", bound=tuple[Any, ...])


class State(NamedTuple):
    """Coordinates, their rates and first-order states, each along a last axis. Packed, it is x.

    The same three names also label their sizes and their places, in a `Layout`.
    """

    q: Any
    v: Any
    z: Any


class Layout(Generic[Blocks]):
    """Where the fields of a named tuple lie along the last axis of one array.

    Attributes:
        sizes: The length of each field.
        slices: The place of each.
        size: The length of the whole.
    """

    def __init__(self, sizes: Blocks) -> None:
        ends = [0, *itertools.accumulate(sizes)]
        self._kind: Any = type(sizes)
        self.sizes, self.size = sizes, ends[-1]
        self.slices: Blocks = self._kind(*map(slice, ends, ends[1:]))

    def unpack(self, x: Numbers) -> Blocks:
        """Return the fields of x. Whatever follows them on its last axis is left out."""
        return self._kind(*[x[..., place] for place in self.slices])

    def zeros(self, like: Numbers) -> Blocks:
        """Return fields of zeros, of the precision of an array."""
        return self._kind(*(jnp.zeros(size, like.dtype) for size in self.sizes))


def pack(blocks: Iterable[A]) -> A:
    """Join fields along their last axis, with NumPy unless one is JAX's. Leading axes broadcast."""
    arrays: list[Any] = list(blocks)
    xp: Any = jnp if any(isinstance(x, jax.Array) for x in arrays) else np
    if len({x.shape[:-1] for x in arrays}) > 1:
        leading = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
        arrays = [xp.broadcast_to(x, (*leading, x.shape[-1])) for x in arrays]
    return xp.concatenate(arrays, axis=-1)


@functools.cache
def state_layout(coords: int, states: int) -> Layout[State]:
    """Return the layout of x for so many coordinates and first-order states."""
    return Layout(State(coords, coords, states))
