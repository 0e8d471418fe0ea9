"""How far a run passes bounds on its state, whatever its output times.

The worst of the true state at a controller's samples is kept beside the controller's memory. It is
no part of the controller, which may see only an estimate.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpend._types import Numbers, PyTree, Scalar, Vector
from jaxpend.mechanics.records import record, replaced, static
from jaxpend.mechanics.state import State, pack
from jaxpend.ode.drive import Drive, Law


class Excess(NamedTuple):
    """The most by which each bound was passed, in natural sizes, and when. Both are 0 if never."""

    amount: Any
    t: Any


@record
class StateBounds:
    """The finite bounds of a state. Each keeps `slopes · (x[places] − limits)` at or below zero."""

    limits: Numbers
    slopes: Numbers
    places: tuple[int, ...] = static()

    @classmethod
    def of(cls, bounds: np.ndarray, sizes: np.ndarray) -> "StateBounds | None":
        """Take the lower and the upper bounds of x, and its sizes. Return None if it is free."""
        sides, places = np.nonzero(np.isfinite(bounds))
        slopes = (2 * sides - 1) / sizes[places]
        return cls(bounds[sides, places], slopes, tuple(places.tolist())) if places.size else None

    def beyond(self, x: State) -> Any:
        """Return how far some states are past each bound, in natural sizes."""
        return self.slopes * (pack(x)[..., np.array(self.places)] - self.limits)

    def added_to(self, drive: Drive) -> Drive:
        """Return a sampled drive with an `Excess` at the end of its memory."""
        feedback: Any = drive.feedback
        state = feedback.state, Excess(*np.zeros((2, len(self.places))))
        return replaced(
            drive, feedback=replaced(feedback, law=Watched(feedback.law, self), state=state)
        )

    def worst(self, memory: np.ndarray, t: np.ndarray, x: State) -> Excess:
        """Return the excess of each run, given its last memory and its states at the times t."""
        kept = Excess(*np.split(memory[..., -2 * len(self.places) :], 2, axis=-1))
        seen = np.fmax(self.beyond(x), 0)  # a run is NaN past its end
        most, when = seen.max(axis=-2), t[seen.argmax(axis=-2)]
        return Excess(np.fmax(kept.amount, most), np.where(most > kept.amount, when, kept.t))


@record
class Watched:
    """A law of the true state, whose own state is paired with the excess so far."""

    law: Law
    watch: StateBounds

    def __call__(self, t: Scalar, x: State, row: Vector, state: PyTree) -> tuple[Vector, PyTree]:
        (own, last), now = state, self.watch.beyond(x)
        (u, own), worse = self.law(t, x, row, own), now > last.amount
        return u, (own, Excess(jnp.where(worse, now, last.amount), jnp.where(worse, t, last.t)))
