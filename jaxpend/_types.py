"""The types that the whole package shares."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float

Scalar = Float[Array, ""]
Vector = Float[Array, " n"]
Matrix = Float[Array, "n n"]

# What a user may pass as numbers: a number, nested lists, a NumPy array, or a JAX array or tracer.
ArrayLike: TypeAlias = npt.ArrayLike | jax.Array
# An array that is NumPy's in a plain call, and JAX's under a transform.
Numbers: TypeAlias = np.ndarray | jax.Array
# Any nest of containers and arrays, which no static type describes.
PyTree: TypeAlias = Any
Params: TypeAlias = dict[str, PyTree]
# A function that a user wrote, such as L(q, v, t, p). Its signature is checked by tracing it.
UserFunction: TypeAlias = Callable[..., Any]
