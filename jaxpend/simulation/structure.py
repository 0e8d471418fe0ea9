"""Split a pytree into its numbers and its structure, which is the key to its compiled code."""

import contextlib
import functools
import itertools
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxpend.mechanics.parameters import is_number

MOST_CACHED = 64  # structures whose compiled code is kept
_DEEPEST_CAPTURE = 8
_LARGEST_CAPTURE = 4096  # items of a list or dict; longer ones count by identity and length
_LIBRARIES = ("jax", "jaxlib", "jaxpend", "numpy", "equinox", "scipy", "builtins", "typing")


@dataclass(frozen=True)
class Structure:
    """All of a pytree but its numbers. `shapes` leave out the batch axis."""

    treedef: Any
    statics: tuple[Hashable, ...]
    shapes: tuple[tuple[int, ...], ...]
    batched: tuple[bool, ...]
    revision: int
    leaves: tuple[Any, ...] = field(compare=False)  # None in place of each number

    def combine(self, numbers: Sequence[Any]) -> Any:
        supply = iter(numbers)
        return self.treedef.unflatten([next(supply) if x is None else x for x in self.leaves])


def numbers_of(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if is_number(leaf)]


@contextlib.contextmanager
def split(
    tree: Any, functions: Sequence[Any], batched: Sequence[Any] = ()
) -> Iterator[tuple[Structure, list[Any]]]:
    """Yield the structure of `tree` and its numbers; compile inside the block.

    `batched` lists the very leaves that have a batch axis. `functions` are the user's: if a global
    or a closure variable that they read has changed since their last use, the structure is a new
    one, so that code compiled for the old value is not used again.
    """
    leaves, treedef = jax.tree.flatten(tree)
    rest = tuple([None if is_number(leaf) else leaf for leaf in leaves])
    numbers = [leaf for leaf, other in zip(leaves, rest, strict=True) if other is None]
    with_axis = set(map(id, batched))
    flags = tuple([id(number) in with_axis for number in numbers])
    shapes = tuple([getattr(x, "shape", ())[id(x) in with_axis :] for x in numbers])
    callables = [leaf for leaf in (*functions, *rest) if callable(leaf)]
    key = tuple(map(identify, callables))

    seen, revision = _revisions.get(key, (None, 0))  # it stays, for a thread that asks meanwhile
    if seen != _captured(callables):
        revision = next(_counter)
    try:
        yield (
            Structure(treedef, tuple(map(identify, rest)), shapes, flags, revision, rest),
            numbers,
        )
    finally:
        # Taken afterwards, so that a function which counts its own calls is not compiled again.
        _revisions[key] = (_captured(callables), revision)
        _revisions.move_to_end(key)
        while len(_revisions) > 4 * MOST_CACHED:
            _revisions.popitem(last=False)


_revisions: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
_counter = itertools.count(1)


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


def _captured(value: Any, depth: int = 0, seen: set[int] | None = None) -> Any:
    """Return a snapshot of the values that a function reads from outside its arguments."""
    if value is None or isinstance(value, int | float | complex | str | np.generic | np.ndarray):
        return identify(value)
    seen = set() if seen is None else seen
    if depth > _DEEPEST_CAPTURE or id(value) in seen:
        return None
    seen.add(id(value))
    parts = _parts(value)
    if parts is None:
        return _Same(value)
    return [_captured(part, depth + 1, seen) for part in parts]


def _parts(value: Any) -> list[Any] | None:
    """Return what a value holds or refers to, or None if only its identity counts."""
    if isinstance(value, list | tuple | dict):
        if len(value) > _LARGEST_CAPTURE:
            return [id(value), len(value)]
        return [*value, *value.values()] if isinstance(value, dict) else list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return None if _is_library(value.__globals__.get("__name__")) else _referred_to(value)
    if isinstance(value, types.ModuleType) or not hasattr(value, "__dict__"):
        return None
    owner = value if isinstance(value, type) else type(value)
    if _is_library(owner.__module__):
        return None
    attributes = [x for name, x in vars(value).items() if name == "__call__" or name[:2] != "__"]
    return attributes if owner is value else [*attributes, owner]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _referred_to(function: Callable[..., Any]) -> list[Any]:
    names = _names_in(function.__code__)
    values = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a cell that is not yet filled
            values.append(cell.cell_contents)
    # For `config.k`, look in the user's own modules too.
    modules = [x for x in values if isinstance(x, types.ModuleType) and not _is_library(x.__name__)]
    values += [vars(module).get(name) for module in modules for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *values]


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *inner)))
