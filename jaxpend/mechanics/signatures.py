"""Check a user's function once, by tracing it, so that a mistake is reported in their terms."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, Var

from jaxpend._errors import InputError
from jaxpend._types import Params, PyTree, UserFunction

_INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "lt": lambda a, b: a < b,
    "add": lambda a, b: a + b,
    "select_n": lambda which, *cases: cases[int(which)],
}


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Turn an error in tracing a user's function into one that names the cause and the cure."""
    try:
        yield
    except InputError:
        raise
    except jax.errors.TracerBoolConversionError as error:
        raise InputError(
            f"{subject} uses a Python `if`, `max` or `min` on a value that varies. "
            "Use jnp.where, jnp.maximum or jnp.minimum."
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"{subject} passes a value that varies to NumPy, math or float(). "
            "Use jax.numpy: jnp.sin for np.sin or math.sin."
        ) from error
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{subject} fails with {type(error).__name__}: {cause}") from error


def check_function(
    name: str,
    signature: str,
    call: Callable[..., Any],
    arguments: tuple[Any, ...],
    shapes: Sequence[tuple[int, ...]],
) -> ClosedJaxpr:
    """Trace `call(*arguments)`, and raise unless it gives real numbers in one of `shapes`."""
    subject = f"{name}({signature})"

    def as_array(*arguments: PyTree) -> jax.Array:
        result = call(*arguments)
        if result is None:
            raise InputError(f"{subject} returns nothing. Is a return statement missing?")
        return jnp.asarray(result)

    with explained(subject):
        traced = jax.make_jaxpr(as_array)(*arguments)

    (result,) = traced.out_avals
    shape, dtype = result.shape, result.dtype  # pyright: ignore[reportAttributeAccessIssue]
    if shape not in shapes:
        wanted = "a scalar" if shapes[0] == () else f"shape {shapes[0]}"
        cure = " Pick one coordinate, as in q[0], or sum the terms." if shapes[0] == () else ""
        raise InputError(f"{subject} must return {wanted}, but returns shape {shape}.{cure}")
    if dtype.kind not in "iuf":
        raise InputError(f"{subject} must return real numbers, but returns {dtype}.")
    _check_indices(subject, traced)
    return traced


def check_of_state(
    name: str,
    function: UserFunction,
    at: tuple[Any, ...],
    p: Params,
    shapes: Sequence[tuple[int, ...]],
) -> ClosedJaxpr:
    """Check a function of (q, v, t, p), and of u and z too if `at` holds them after t."""
    signature = "q, v, t, p" + ", u" * (len(at) > 3) + ", z" * (len(at) > 4)
    if not callable(function):
        raise InputError(
            f"{name} must be a function {name}({signature}), not {type(function).__name__}."
        )
    return check_function(name, signature, lambda *at: function(*at[:3], p, *at[3:]), at, shapes)


def uses_argument(traced: ClosedJaxpr, index: int) -> bool:
    """Tell whether the traced function reads its argument `index` at all."""
    variable = traced.jaxpr.invars[index]
    reads = [*traced.jaxpr.outvars, *(x for eqn in traced.jaxpr.eqns for x in eqn.invars)]
    return any(read is variable for read in reads)


def _check_indices(subject: str, traced: ClosedJaxpr) -> None:
    """Refuse `q[2]` for two coordinates, which JAX would silently read as `q[1]`.

    JAX traces a constant index that is out of range to a `dynamic_slice` at a constant start.
    """
    constants: dict[Var, Any] = {}
    for eqn in traced.jaxpr.eqns:
        values = [x.val if isinstance(x, Literal) else constants.get(x) for x in eqn.invars]
        name = eqn.primitive.name
        if name in _INDEX_ARITHMETIC and all(x is not None and np.ndim(x) == 0 for x in values):
            constants[eqn.outvars[0]] = _INDEX_ARITHMETIC[name](*values)
        elif name == "dynamic_slice":
            shape = eqn.invars[0].aval.shape  # pyright: ignore[reportAttributeAccessIssue]
            for index, length in zip(values[1:], shape, strict=True):
                if index is not None and not 0 <= index < length:
                    raise InputError(
                        f"{subject} reads index {int(index) - length * (index < 0)} of a vector "
                        f"of length {length}. Indices start at 0."
                    )
