"""A quick record of what a function computes, to tell whether it has changed.

Making a jaxpr takes JAX some 70 µs for each operation, so a small Lagrangian takes longer to trace
than to integrate. A tape only lists the operations and their constants. Python's operators are
noted without calling JAX at all.
"""

import functools
import hashlib
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpend._internals import Recorder, ShapedArray, Tracer, untraced


def record(function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray]) -> Hashable | None:
    """Return a value that is equal only for calls that compute the same, or None if in doubt."""
    try:
        tape = _Tape()
        with tape.recorder.active():
            tape.note("return", *function(*map(tape.new, avals)))
        entries = tuple(tape.entries)
        hash(entries)
    except Exception:  # a full trace handles it, or reports it
        return None
    return entries if tape.complete else None


def contents(constant: Any) -> Hashable:
    """Return the type and the bits of a number or an array."""
    if type(constant) in (bool, int, float):
        return repr(constant)
    aval = jax.typeof(constant)
    if jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key):
        with untraced():
            constant = jax.random.key_data(constant)
    return aval, hashlib.sha256(np.asarray(constant).tobytes()).digest()


class _Tape:
    def __init__(self) -> None:
        self.entries: list[Hashable] = []
        self.count, self.complete, self.recorder = 0, True, Recorder(self.note, self.new)

    def new(self, aval: ShapedArray) -> "_TapeTracer":
        value = _TapeTracer(self.recorder, aval)
        value.tape, value.number = self, self.count
        self.count += 1
        return value

    def note(self, operation: Hashable, *operands: Any) -> None:
        complete, self.complete = self.complete, False  # in case the function catches an error
        self.entries.append(
            (operation, *[x.number if self.holds(x) else contents(x) for x in operands])
        )
        self.complete = complete

    def holds(self, x: Any) -> bool:
        return isinstance(x, _TapeTracer) and x.tape is self


class _TapeTracer(Tracer):
    __slots__ = ("number", "tape")
    number: int
    tape: _Tape

    def __getitem__(self, index: object) -> Any:
        if type(index) is not int or not self.tape.recorder.is_active():
            return super().__getitem__(index)  # pyright: ignore[reportAttributeAccessIssue]
        self.tape.note(operator.getitem, self, index)
        return self.tape.new(_result("__getitem__", self.aval, index))


@functools.lru_cache(4096, typed=True)
def _result(name: str, aval: ShapedArray, other: ShapedArray | float) -> ShapedArray:
    """Return the type that an operator gives. `other` is a type or a Python number."""
    typed = isinstance(other, ShapedArray)
    with untraced():
        traced = jax.make_jaxpr(lambda x, y: getattr(x, name)(y if typed else other))
        return traced(aval, other if typed else aval).out_avals[0]  # pyright: ignore[reportReturnType]


def _operator(name: str) -> Callable[[_TapeTracer, Any], Any]:
    def method(self: _TapeTracer, other: Any) -> Any:
        tape = self.tape
        if not tape.recorder.is_active():
            return getattr(Tracer, name)(self, other)
        if tape.holds(other):
            kind = other.aval
        elif type(other) in (int, float):
            kind = type(other)(1)
        else:
            return getattr(Tracer, name)(self, other)
        tape.note(name, self, other)
        return tape.new(_result(name, self.aval, kind))

    return method


for _name in ("add", "sub", "mul", "truediv", "pow"):
    for _full in (f"__{_name}__", f"__r{_name}__"):
        setattr(_TapeTracer, _full, _operator(_full))
