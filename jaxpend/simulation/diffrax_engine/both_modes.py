"""Differentiate an adaptive solve in forward and in reverse mode, with no option.

Diffrax has one adjoint for each mode, and at the time of the call it is not known which will be
needed. So the derivative is one linear primitive: evaluating it runs the forward-mode solve, and
transposing it, which is what `grad` does, runs the checkpointed one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arrays = Sequence[Any]
LinearMap = Callable[[Arrays, Arrays], Arrays]  # (point, vectors) to vectors


def derivative(
    forward: Callable[[Arrays, Arrays], Arrays],
    reverse: Callable[[Arrays, Arrays], Arrays],
    fixed: Arrays,
    moved: Arrays,
    tangents: Arrays,
    values: Arrays,
) -> Arrays:
    """Return the derivative of f(fixed, moved) along `tangents`, given its `values`.

    `forward` and `reverse` both compute f. Each can be differentiated in its own mode only.
    """
    count = len(fixed)

    def push(point: Arrays, vectors: Arrays) -> Arrays:
        def f(moved: Arrays) -> Arrays:
            return forward(point[:count], moved)

        return jax.jvp(f, (list(point[count:]),), (list(vectors),))[1]

    def pull(point: Arrays, vectors: Arrays) -> Arrays:
        _, transposed = jax.vjp(lambda moved: reverse(point[:count], moved), list(point[count:]))
        return transposed(list(vectors))[0]

    results = tuple(ShapedArray(jnp.shape(x), x.dtype) for x in values)
    return _bind([*fixed, *moved], tangents, push, pull, results)


def _bind(point: Arrays, vectors: Arrays, push: LinearMap, pull: LinearMap, results: Any) -> Arrays:
    """`results` are their shapes, to find which would take as long as the solve's own tracing."""
    return _linear.bind(*point, *vectors, push=push, pull=pull, count=len(point), results=results)


def _apply(*arrays: Any, push: LinearMap, count: int, **_: Any) -> Arrays:
    return push(arrays[:count], arrays[count:])


def _abstract(*avals: Any, results: Any, **_: Any) -> Arrays:
    return list(results)


def _forward_only(derivatives: Arrays) -> Arrays:
    message = (
        "Reverse mode cannot pass through a derivative of jp.simulate. For second derivatives use "
        "jax.hessian, or put jax.jacfwd on the outside."
    )
    return eqxi.nondifferentiable_backward(derivatives, msg=message)


def _transpose(cotangents: Arrays, *arrays: Any, pull: LinearMap, count: int, **_: Any) -> Arrays:
    results = _forward_only(pull(arrays[:count], [ad.instantiate_zeros(x) for x in cotangents]))
    pairs = zip(arrays[count:], results, strict=True)
    return [None] * count + [x if ad.is_undefined_primal(array) else None for array, x in pairs]


def _jvp(arrays: Arrays, tangents: Arrays, **params: Any) -> tuple[Arrays, Arrays]:
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def f(*moved: Any) -> Arrays:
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
    results: Any,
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
    return _bind(arrays[:count], vectors, mapped[0], mapped[1], shapes), [0] * len(shapes)


_linear = Primitive("solve_derivative")
_linear.multiple_results = True
_linear.def_impl(_apply)
_linear.def_abstract_eval(_abstract)
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=True))
ad.primitive_jvps[_linear] = _jvp
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batch
