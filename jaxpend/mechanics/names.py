"""Lists of names, and vectors that have a value for each."""

from collections.abc import Iterable

import jax.numpy as jnp

from jaxpend._arguments import real_array
from jaxpend._errors import InputError
from jaxpend._types import ArrayLike, Vector


def as_names(argument: str, names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, Iterable) or isinstance(names, set | frozenset):
        raise InputError(f"{argument} must be a tuple of names, as in ('theta',), not {names!r}.")
    names = tuple(names)
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InputError(f"{argument} must be names in printable text, not {name!r}.")
        if names.count(name) > 1:
            raise InputError(f"The name {name!r} stands twice in {argument}. Rename one.")
    return names


def as_vector(name: str, value: ArrayLike | None, names: tuple[str, ...]) -> Vector:
    if value is None:
        return jnp.zeros(len(names))
    vector = jnp.atleast_1d(jnp.asarray(real_array(name, value), dtype=float))
    if vector.shape != (len(names),):
        raise wrong_shape(name, vector.shape, names)
    return vector


def wrong_shape(name: str, shape: tuple[int, ...], names: tuple[str, ...]) -> InputError:
    return InputError(
        f"{name} must have shape ({len(names)},), one value for each of "
        f"({', '.join(names)}), not {shape}."
    )
