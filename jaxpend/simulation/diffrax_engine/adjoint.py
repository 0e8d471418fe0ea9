"""The reverse-mode adjoint: checkpointed, with no bound on the steps, and open to `hessian`."""

import functools
from typing import Any

import diffrax
import equinox.internal as eqxi

# Reverse mode keeps this many states, and recomputes the steps between them.
_CHECKPOINTS = 128


class Checkpointed(diffrax.AbstractAdjoint):
    """Diffrax's `RecursiveCheckpointAdjoint`, but for the loop over the outputs within a step.

    Diffrax checkpoints that loop too, which forward-over-reverse cannot pass. Its length is
    bounded by the number of outputs, so a bounded loop serves, and works in both modes.
    """

    def loop(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, *, throw: Any, passed_solver_state: Any, passed_controller_state: Any, **options: Any
    ) -> Any:
        over_steps = functools.partial(
            eqxi.while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS
        )
        over_outputs = functools.partial(eqxi.while_loop, kind="bounded")
        return self._loop(outer_while_loop=over_steps, inner_while_loop=over_outputs, **options)
