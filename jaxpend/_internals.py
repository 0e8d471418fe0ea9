"""Every use of a name that JAX, Diffrax or Equinox does not promise to keep.

`tests/test_internals.py` fails when one of them changes its meaning.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.extend.core import find_top_trace, set_current_trace, take_current_trace

with take_current_trace():
    _NO_TRANSFORM = type(find_top_trace(()))


def under_transform() -> bool:
    """Tell whether `jit`, `vmap`, `grad` or their like is tracing the caller."""
    return not isinstance(find_top_trace(()), _NO_TRANSFORM)


def untraced() -> AbstractContextManager[object]:
    """Return a context in which no transform is tracing."""
    return take_current_trace()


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
