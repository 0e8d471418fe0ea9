"""Pytrees for what every call builds. An Equinox module takes ten times as long to make."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that belongs to the tree's structure."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def replaced(module: T, **fields: object) -> T:
    """Return a copy of an Equinox module with some fields changed, and nothing checked."""
    return unchecked(type(module), **(vars(module) | fields))


def unchecked(module: type[T], **fields: object) -> T:
    """Make an Equinox module from all of its fields, as unflattening would."""
    made = object.__new__(module)
    vars(made).update(fields)
    return made
