"""Spread a function's changes of sign over a range of rates, whatever its formula.

A rate w is any value inside the function that is affine in the velocity. With s = √(w² + width²),
a function f of it becomes the straight line from f(−s) to f(s), read at w. So sign(w) becomes
w / s and |w| becomes s, what is linear stays as it is, and all tends to f as the width shrinks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxpend._internals import bind, interpret
from jaxpend._types import Scalar, Vector
from jaxpend.mechanics.deferred import LINEAR

_SUMS = LINEAR | {"scatter", "scatter-add", "select_n"}
_PRODUCTS = ("mul", "div", "neg", "copy", "convert_element_type", "dot_general")
_NO_AXES = ("y", "new_dtype", "weak_type", "sharding")  # parameters of elementwise primitives


class _OfRate(NamedTuple):
    """A function of one rate, or of an array of rates element by element."""

    value: jax.Array
    ends: tuple[jax.Array, jax.Array]  # at −s and at s
    share: jax.Array  # of the way between them; one object for all functions of a rate
    probes: jax.Array | None  # if it is affine, its values at rest and at each unit velocity


def spread(f: Callable[[Vector], Vector], v: Vector, width: Scalar | float) -> Vector:
    """Return f(v), with no change of sign narrower than this width of the velocity."""
    closed, done = jax.make_jaxpr(f)(v), {}

    def rule(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        if eqn.primitive.name == "custom_jvp_call" and _varying(operands):
            return interpret(eqn.params["call_jaxpr"], operands, rule)
        # A rate that is written twice must be known as one.
        names = (repr(x) if np.isscalar(x) else id(x) for x in operands)
        if (key := (eqn.primitive, *eqn.params.items(), *names)) not in done:
            done[key] = _applied(eqn, operands, width), operands
        return done[key][0]

    probes = jnp.eye(1 + len(v), len(v), -1, v.dtype)
    return _value(interpret(closed, [_rate(v, probes, width)], rule)[0])


def _rate(w: jax.Array, probes: jax.Array, width: Scalar | float) -> _OfRate:
    square = w**2 + width**2 * jnp.sum((probes[1:] - probes[0]) ** 2, axis=0)
    root = jnp.sqrt(jnp.where(square > 0, square, 1))
    s, share = jnp.where(square > 0, root, 0), (1 + w / root) / 2
    return _OfRate(w, (-s, s), share.reshape(()) if w.size == 1 else share, probes)


def _applied(eqn: JaxprEqn, operands: list[Any], width: Scalar | float) -> list[Any]:
    """Follow one rate through an equation. Functions of other rates count as constants."""
    varying, values = _varying(operands), list(map(_value, operands))
    if not varying:
        return bind(eqn, values)
    lead, probes = next((x for x in varying if x.probes is None), varying[0]), None
    if lead.probes is not None and _is_affine(eqn, operands):
        axes = [0 if isinstance(x, _OfRate) else None for x in operands]
        each = (x.probes if isinstance(x, _OfRate) else x for x in operands)
        probes, results = jax.vmap(lambda *x: bind(eqn, x), axes)(*each), bind(eqn, values)
        if eqn.primitive.name not in _PRODUCTS or not _is_elementwise(eqn, lead.value):
            return [_rate(w, x, width) for w, x in zip(results, probes, strict=True)]
    elif lead.share.ndim and not _is_elementwise(eqn, lead.value):
        return bind(eqn, values)

    def at(end: int) -> list[Any]:
        follows = (isinstance(x, _OfRate) and x.share is lead.share for x in operands)
        return bind(
            eqn, [x.ends[end] if y else _value(x) for x, y in zip(operands, follows, strict=True)]
        )

    ends = list(zip(at(0), at(1), strict=True))
    if probes:  # a multiple of the rate
        return [_OfRate(bind(eqn, values)[0], ends[0], lead.share, probes[0])]
    return [_OfRate(_between(*x, lead.share), x, lead.share, None) for x in ends]


def _between(a: jax.Array, b: jax.Array, share: jax.Array) -> jax.Array:
    if jnp.issubdtype(jnp.result_type(a), jnp.floating):
        return (a + share * (b - a)).astype(jnp.result_type(a))
    return jnp.where(share > 0.5, b, a)


def _varying(operands: list[Any]) -> list[_OfRate]:
    return [x for x in operands if isinstance(x, _OfRate)]


def _value(x: Any) -> Any:
    return x.value if isinstance(x, _OfRate) else x


def _is_affine(eqn: JaxprEqn, operands: list[Any]) -> bool:
    name = eqn.primitive.name
    if name == "div" and isinstance(operands[1], _OfRate):
        return False
    real = jnp.issubdtype(eqn.params.get("new_dtype", float), jnp.floating)
    return name in _SUMS if name not in _PRODUCTS else real and len(_varying(operands)) == 1


def _is_elementwise(eqn: JaxprEqn, like: jax.Array) -> bool:
    result: Any = eqn.outvars[0].aval
    has_axes = any(x is not None and name not in _NO_AXES for name, x in eqn.params.items())
    return result.shape == like.shape and not has_axes
