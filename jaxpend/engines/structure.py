"""Split a pytree into its numbers and its structure, which is the key to its compiled code."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxpend.mechanics.parameters import is_number
from jaxpend.mechanics.snapshot import snapshot
from jaxpend.mechanics.system import System

MOST_CACHED = 64  # structures whose compiled code is kept


@dataclass(frozen=True)
class Structure:
    """All of a pytree but its numbers. `shapes` leave out the batch axis."""

    treedefs: tuple[Any, Any]  # down to the systems, and from there on
    statics: tuple[Hashable, ...]
    shapes: tuple[tuple[int, ...], ...]
    batched: tuple[bool, ...]
    leaves: tuple[Any, ...] = field(compare=False)  # None in place of each number

    def combine(self, numbers: Sequence[Any]) -> Any:
        supply = iter(numbers)
        outer, inner = self.treedefs
        leaves = [next(supply) if x is None else x for x in self.leaves]
        return outer.unflatten(inner.unflatten(leaves))


def numbers_of(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if is_number(leaf)]


def flatten(
    tree: Any, batched: Sequence[Any] = (), dtype: DTypeLike = float
) -> tuple[Structure, list[Any]]:
    """Return the structure of `tree` and its numbers.

    Each system in it is replaced by its `snapshot` in `dtype`. Any other function of a user's must
    have been through `mechanics.tracing.trace`, or `mechanics.snapshot.traced_event`.

    `batched` lists the very leaves that have a batch axis.
    """
    leaves, treedef = jax.tree.flatten(tree, lambda x: isinstance(x, System))
    leaves = [snapshot(x, dtype) if isinstance(x, System) else x for x in leaves]
    leaves, inner = jax.tree.flatten(leaves)
    rest = tuple([None if is_number(leaf) else leaf for leaf in leaves])
    numbers = [leaf for leaf, other in zip(leaves, rest, strict=True) if other is None]
    with_axis = set(map(id, batched))
    flags = tuple([id(number) in with_axis for number in numbers])
    shapes = tuple([getattr(x, "shape", ())[id(x) in with_axis :] for x in numbers])
    return Structure((treedef, inner), tuple(map(identify, rest)), shapes, flags, rest), numbers


class _Same:
    """Equal only for one and the same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def identify(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hash(value.tobytes())
    try:
        hash(value)
    except TypeError:
        return _Same(value)
    return type(value), value
