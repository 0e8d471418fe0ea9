"""A linear JAX primitive whose value and whose transpose are given as two functions."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxpend._internals import ShapedArray, linear_primitive, no_reverse_mode

Arrays = Sequence[Any]
LinearMap = Callable[[Arrays, Arrays], Arrays]  # (point, vectors) to vectors


def undefined_where(masks: Arrays, tangents: Arrays, source: jax.Array) -> list[jax.Array]:
    """Return tangents that are NaN within the masks, as derivatives along the scalar `source`.

    A product with NaN would do that too, but in reverse mode it would turn a zero cotangent into
    NaN. Here only a cotangent that is not zero does so.
    """

    def push(masks: Arrays, source: Arrays) -> Arrays:
        return [jnp.where(mask, jnp.nan, 0 * source[0]) for mask in masks]

    def pull(masks: Arrays, cotangents: Arrays) -> Arrays:
        used = [jnp.any(mask & (x != 0)) for mask, x in zip(masks, cotangents, strict=True)]
        return [jnp.where(jnp.stack(used).any(), jnp.nan, 0).astype(source.dtype)]

    masks = [jnp.broadcast_to(mask, x.shape) for mask, x in zip(masks, tangents, strict=True)]
    shapes = tuple(ShapedArray(x.shape, source.dtype) for x in tangents)
    marks = linear_map(masks, [source], push, pull, shapes)
    return [jnp.where(*parts) for parts in zip(masks, marks, tangents, strict=True)]


def linear_map(
    point: Arrays,
    vectors: Arrays,
    push: LinearMap,
    pull: LinearMap,
    results: tuple[ShapedArray, ...],
) -> Arrays:
    """Return `push(point, vectors)`, whose transpose is `pull`. `results` are its shapes."""
    return _linear.bind(*point, *vectors, push=push, pull=pull, count=len(point), results=results)


def _apply(*arrays: Any, push: LinearMap, count: int, **_: object) -> Arrays:
    return push(arrays[:count], arrays[count:])


def _forward_only(derivatives: Arrays) -> Arrays:
    message = (
        "Reverse mode cannot pass through a derivative of jp.simulate. For second derivatives use "
        "jax.hessian, or put jax.jacfwd on the outside."
    )
    return no_reverse_mode(derivatives, msg=message)


def _transpose(
    cotangents: Arrays, *arrays: jax.Array, pull: LinearMap, count: int, **_: object
) -> Arrays:
    return [*[None] * count, *_forward_only(pull(arrays[:count], cotangents))]


def _jvp(arrays: Arrays, tangents: Arrays, **params: Any) -> tuple[Arrays, Arrays]:
    moving = [k for k, tangent in enumerate(tangents) if tangent is not None]

    def f(*moved: jax.Array) -> Arrays:
        replaced = dict(zip(moving, moved, strict=True))
        return _forward_only(_apply(*(replaced.get(k, x) for k, x in enumerate(arrays)), **params))

    return jax.jvp(f, [arrays[k] for k in moving], [tangents[k] for k in moving])


def _batch(
    arrays: Arrays,
    axes: Sequence[int | None],
    *,
    push: LinearMap,
    pull: LinearMap,
    count: int,
    results: tuple[ShapedArray, ...],
) -> tuple[Arrays, Sequence[int]]:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    vectors = [
        jnp.broadcast_to(array, (size, *jnp.shape(array)))
        if axis is None
        else jnp.moveaxis(array, axis, 0)
        for array, axis in pairs[count:]
    ]
    mapped = [jax.vmap(f, in_axes=(tuple(axes[:count]), 0)) for f in (push, pull)]
    shapes = tuple(ShapedArray((size, *x.shape), x.dtype) for x in results)
    return linear_map(arrays[:count], vectors, mapped[0], mapped[1], shapes), [0] * len(shapes)


_linear = linear_primitive("solve_derivative", _apply, _jvp, _transpose, _batch)
