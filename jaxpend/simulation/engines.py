"""The choice of engine."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import find_top_trace

from jaxpend._errors import UnsupportedError, check_choice
from jaxpend.kernel.problem import Problem
from jaxpend.kernel.simplify import cost

ENGINES = ("auto", "kernel", "diffrax")

# Straight-line code of this size takes LLVM about as long as Diffrax needs for a few solves.
_COST_THAT_NEEDS_A_BATCH = 20_000
_BATCH_THAT_PAYS = 64


def under_transform() -> bool:
    """Tell whether `jit`, `vmap`, `grad` or their like is tracing the caller."""
    return type(find_top_trace(())).__name__ != "EvalTrace"


def choose(engine: str, size: int, prepare: Callable[[], Problem]) -> tuple[str, str]:
    """Return the engine for `size` trajectories and, if `auto` passed over the kernel, why."""
    check_choice("engine", engine, ENGINES)
    if engine == "diffrax":
        return engine, ""
    try:
        if under_transform():
            raise UnsupportedError("it does not run under jit, vmap or grad")
        problem = prepare()
    except UnsupportedError as error:
        if engine == "kernel":
            raise UnsupportedError(
                f"The kernel cannot run this system: {error}. Use engine='diffrax' or 'auto'."
            ) from None
        return "diffrax", f"the kernel cannot run this: {error}"
    if (
        engine == "auto"
        and size < _BATCH_THAT_PAYS
        and cost(problem.rate) > _COST_THAT_NEEDS_A_BATCH
    ):
        return "diffrax", "compiling so large a kernel would not pay for so few trajectories"
    return "kernel", ""


def to_numpy(tree: Any) -> Any:
    """Bring results to the host, unless a transform is tracing them."""
    return tree if under_transform() else jax.device_get(tree)
