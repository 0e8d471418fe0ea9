"""Floating-point precision, and the tolerances that each precision can meet."""

from typing import Any

import jax
import numpy as np

from jaxpend._errors import InputError

# Rounding alone costs a step a few machine epsilons.
TIGHTEST_TOLERANCE = {"float64": 1e-15, "float32": 1e-6}
# Above this a step's error estimate says nothing about its error.
LOOSEST_TOLERANCE = 0.1


def enable_x64() -> None:
    """Make JAX, and so jaxpend, compute in float64. Importing jaxpend changes no setting."""
    jax.config.update("jax_enable_x64", True)


def x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def resolve_dtype(dtype: Any) -> np.dtype:
    """Return the working precision: `dtype`, or JAX's default float type for None."""
    if dtype is None:
        return np.dtype(np.float64 if x64_enabled() else np.float32)
    try:
        resolved = np.dtype(dtype)
    except TypeError:
        resolved = None
    if resolved is None or resolved.name not in TIGHTEST_TOLERANCE:
        raise InputError(f"dtype must be 'float64' or 'float32', not {dtype!r}.")
    if resolved == np.float64 and not x64_enabled():
        raise InputError("dtype='float64' needs JAX's 64-bit mode. Call jp.enable_x64() first.")
    return resolved


def check_tolerance(tol: float, dtype: np.dtype) -> None:
    """Raise unless a step in `dtype` can meet the positive tolerance `tol`."""
    if tol > LOOSEST_TOLERANCE:
        raise InputError(f"tol={tol:g} controls no error. Use {LOOSEST_TOLERANCE:g} or less.")
    tightest = TIGHTEST_TOLERANCE[dtype.type.__name__]
    if tol >= tightest:
        return
    cure = f"Use tol={tightest:g} or more"
    if dtype == np.float32:
        cure += ", or float64." if x64_enabled() else ", or call jp.enable_x64() first."
    else:
        cure += "."
    raise InputError(f"tol={tol:g} is below the precision of {dtype.name}. {cure}")
