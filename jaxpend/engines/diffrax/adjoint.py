"""The loop that Diffrax runs. It does not bound the steps."""

import functools
from typing import Any

import diffrax
import equinox as eqx
import jax

from jaxpend._internals import diffrax_loop, while_loop


class UncheckedForwardMode(diffrax.AbstractAdjoint):
    """Diffrax's `ForwardMode`, without the check of the output times.

    Diffrax checks them with a callback to the host, which `jax.export` refuses. They
    have been checked already, so `times` replaces them here, and the callback is dropped as unused.
    """

    times: jax.Array | None

    def loop(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        *,
        saveat: diffrax.SaveAt,
        throw: bool,
        passed_solver_state: bool,
        passed_controller_state: bool,
        **options: Any,
    ) -> Any:
        if self.times is not None:
            saveat = eqx.tree_at(lambda saveat: saveat.subs[-1].ts, saveat, self.times)
        loop = functools.partial(while_loop, kind="lax")
        return diffrax_loop(
            self, saveat=saveat, outer_while_loop=loop, inner_while_loop=loop, **options
        )
