"""Every use of a name that JAX, Diffrax or Equinox does not promise to keep.

`tests/test_internals.py` fails when one of them changes its meaning.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.core
from jax.extend.core import (
    ClosedJaxpr,
    JaxprEqn,
    Literal,
    find_top_trace,
    set_current_trace,
    take_current_trace,
)

with take_current_trace():
    _NO_TRANSFORM = type(find_top_trace(()))


def under_transform() -> bool:
    """Tell whether `jit`, `vmap`, `grad` or their like is tracing the caller."""
    return not isinstance(find_top_trace(()), _NO_TRANSFORM)


def untraced() -> AbstractContextManager[object]:
    """Return a context in which no transform is tracing."""
    return take_current_trace()


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Apply the primitive of a jaxpr's equation to other operands."""
    results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]


def interpret(
    closed: ClosedJaxpr, arguments: Sequence[Any], rule: Callable[[JaxprEqn, list[Any]], list[Any]]
) -> list[Any]:
    """Evaluate a jaxpr with `rule` in place of `bind`, inside nested `jit` calls too."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(x: Any) -> Any:
        return x.val if isinstance(x, Literal) else values[x]

    for eqn in jaxpr.eqns:
        operands = [read(x) for x in eqn.invars]
        nested = eqn.primitive.name == "jit"
        results = interpret(eqn.params["jaxpr"], operands, rule) if nested else rule(eqn, operands)
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(x) for x in jaxpr.outvars]


class Recorder(jax.core.Trace):
    """A JAX trace that builds no jaxpr. It passes each primitive to `note`, and keeps shapes."""

    def __init__(self, note: Callable[..., None], tracer: Callable[..., Any]) -> None:
        super().__init__()
        self._note, self._tracer = note, tracer

    def process_primitive(self, primitive: Any, tracers: Any, params: Any, /) -> Any:
        self._note((primitive, tuple(params.items())), *tracers)
        avals, _ = primitive.abstract_eval(*map(jax.typeof, tracers), **params)
        if primitive.multiple_results:
            return [self._tracer(aval) for aval in avals]
        return self._tracer(avals)

    def stage_value(self, val: Any) -> Any:
        self._note("constant", val)
        return self._tracer(jax.typeof(val))

    def active(self) -> AbstractContextManager[object]:
        return set_current_trace(self)

    def is_active(self) -> bool:
        return find_top_trace(()) is self
