"""A look at the kernels that a call uses."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from jaxpend.engines.kernel import equations


def last_kernel(call: Callable[[], object]) -> Any:
    """Make a call, and return the last kernel that it asked for."""
    with mock.patch.object(equations, "kernel_for", wraps=equations.kernel_for) as spy:
        call()
    return equations.kernel_for(*spy.call_args.args)
