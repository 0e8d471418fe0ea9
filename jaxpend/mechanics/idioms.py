"""Switches in disguise: `sqrt(x**2)` is `abs(x)`, and `x / abs(x)` is `sign(x)`."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxpend._internals import bind
from jaxpend.mechanics.domains import SAFE_ROOTS, exponent

_DEEPEST = 6  # operations that are looked back through
_RESHAPING = ("reduce_sum", "reshape", "squeeze", "broadcast_in_dim", "convert_element_type")
_COMPARABLE = (*_RESHAPING, "slice", "add", "sub", "mul", "neg")


class Computed(Protocol):
    """An array, and the equation that made it from other terms."""

    @property
    def array(self) -> Any: ...
    @property
    def source(self) -> tuple[JaxprEqn, Sequence[Any]] | None: ...


def undisguised(
    eqn: JaxprEqn, operands: Sequence[Computed]
) -> tuple[Callable[..., Any], list[Any]] | None:
    """Return a function that shows the equation's switch, if it hides one, and its operands."""
    result: Any = eqn.outvars[0].aval
    if exponent(eqn) == 0.5 and (root := _squared(operands[0])):
        return lambda x: jnp.abs(x).reshape(result.shape).astype(result.dtype), [root]
    if eqn.primitive.name != "div":
        return None
    above, below = operands
    for factor, others, rebuilt in _factors(above, _DEEPEST):
        shape = np.shape(factor.array)
        if shape != np.shape(below.array) and np.size(below.array) > 1:
            continue
        for x, size in ((factor, below), (below, factor)):
            if (inner := _made_by(size, "abs")) and _same(_bare(inner[0]), _bare(x), _DEEPEST):

                def signed(x: Any, *rest: Any, rebuilt: Any = rebuilt, shape: Any = shape) -> Any:
                    sign = jnp.sign(x).reshape(shape).astype(result.dtype)
                    return jnp.broadcast_to(rebuilt(sign, *rest), result.shape)

                return signed, [x, *others]
    return None


def _bare(term: Computed) -> Computed:
    """Return the term from before any operations that change only its shape or its type."""
    if term.source is None:
        return term
    eqn, operands = term.source
    idle = eqn.primitive.name in _RESHAPING or eqn.params.get("name") in SAFE_ROOTS
    kept = np.size(operands[0].array) == np.size(term.array)
    return _bare(operands[0]) if idle and kept else term


def _made_by(term: Computed, *primitives: str) -> Sequence[Computed]:
    source = _bare(term).source
    return source[1] if source and source[0].primitive.name in primitives else ()


def _squared(term: Computed) -> Computed | None:
    if (pair := _made_by(term, "mul")) and _same(pair[0], pair[1], _DEEPEST):
        return pair[0]
    source = _bare(term).source
    return source[1][0] if source and exponent(source[0]) == 2 else None


def _same(a: Computed, b: Computed, depth: int) -> bool:
    if not (a.source and b.source and depth):
        return not (a.source or b.source) and a.array is b.array
    if a is b:
        return True
    (first, of_first), (second, of_second) = a.source, b.source
    if first.primitive is not second.primitive or first.primitive.name not in _COMPARABLE:
        return False
    return first.params == second.params and all(
        isinstance(y, Literal) and x.val == y.val
        if isinstance(x, Literal)
        else _same(c, d, depth - 1)
        for x, y, c, d in zip(first.invars, second.invars, of_first, of_second, strict=True)
    )


def _factors(
    term: Computed, depth: int
) -> list[tuple[Computed, list[Computed], Callable[..., Any]]]:
    """Return each factor of a product, the others, and the product as a function of them all."""
    found = [(term, list[Computed](), lambda x: x)]
    if not (depth and term.source and term.source[0].primitive.name in ("mul", "neg")):
        return found
    eqn, operands = term.source
    for k, operand in enumerate(operands):
        siblings = [x for j, x in enumerate(operands) if j != k]
        for factor, others, inner in _factors(operand, depth - 1):

            def product(x: Any, *rest: Any, inner: Any = inner, used: int = len(others)) -> Any:
                return bind(eqn, [inner(x, *rest[:used]), *rest[used:]])[0]

            found.append((factor, [*others, *siblings], product))
    return found
