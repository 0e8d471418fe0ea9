"""The loops that Diffrax runs, for each mode of differentiation. Neither bounds the steps."""

import functools
from typing import Any

import diffrax
import equinox as eqx
import jax

from jaxpend._internals import diffrax_loop, while_loop
from jaxpend._types import PyTree

# Reverse mode keeps this many states, and recomputes the steps between them.
_CHECKPOINTS = 128


def _bounded_loop(*arguments: PyTree, max_steps: int, **options: Any) -> Any:
    # With a bound of 1, Equinox runs the body whatever the condition says.
    return while_loop(*arguments, max_steps=max(2, max_steps), kind="bounded", **options)


class Adjoint(diffrax.AbstractAdjoint):
    """Diffrax's `ForwardMode` or, with `reverse`, its `RecursiveCheckpointAdjoint`, changed twice.

    Diffrax checkpoints the loop over the outputs within a step too, which `hessian` cannot pass.
    That loop's length is bounded by the number of outputs, so a bounded loop serves.

    Diffrax checks the output times with a callback to the host, which `jax.export` refuses. They
    have been checked already, so `times` replaces them here, and the callback is dropped as unused.
    """

    reverse: bool = eqx.field(static=True)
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
        over_steps = over_outputs = functools.partial(while_loop, kind="lax")
        if self.reverse:
            over_steps = functools.partial(
                while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS
            )
            over_outputs = _bounded_loop
        return diffrax_loop(
            self,
            saveat=saveat,
            outer_while_loop=over_steps,
            inner_while_loop=over_outputs,
            **options,
        )
