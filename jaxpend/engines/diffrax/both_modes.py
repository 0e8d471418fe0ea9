"""Differentiate an adaptive solve in forward and in reverse mode, with no option.

Diffrax has one adjoint for each mode, and at the time of the call it is not known which will be
needed. So the derivative is one linear primitive: evaluating it runs the forward-mode solve, and
transposing it, which is what `grad` does, runs the checkpointed one.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxpend._internals import ShapedArray
from jaxpend.engines.linear_map import Arrays, linear_map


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
        # Nothing comes of nothing, even where the solve has failed.
        used = jnp.stack([jnp.any(x != 0) for x in vectors]).any()
        return [jnp.where(used, x, 0) for x in transposed(list(vectors))[0]]

    results = tuple(ShapedArray(jnp.shape(x), x.dtype) for x in values)
    return linear_map([*fixed, *moved], tangents, push, pull, results)
