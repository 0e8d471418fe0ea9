"""A system's inputs: constants, functions, samples and controllers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpend._arguments import increasing_times, is_traced, real_array
from jaxpend._errors import InputError
from jaxpend.mechanics.records import record, static, unchecked
from jaxpend.mechanics.tracing import is_fixed, trace
from jaxpend.simulation.controller import Controller, Feedback, scheduled


class Samples(eqx.Module):
    """Input values at given times. Made by `hold` and `interpolate`."""

    t: Float[Array, " K"]
    values: Float[Array, "*batch K inputs"]
    linear: bool = eqx.field(static=True)


def hold(t: Any, values: Any) -> Samples:
    """Return an input that takes `values[k]` from `t[k]` until the next sample.

    It is zero before the first sample and keeps the last value for good. `values` has shape (K,)
    for one input, (K, inputs), or (B, K, inputs) for a batch.
    """
    return _samples(t, values, linear=False)


def interpolate(t: Any, values: Any) -> Samples:
    """Return an input that is linear between the samples, and constant beyond the two ends.

    `values` has shape (K,) for one input, (K, inputs), or (B, K, inputs) for a batch.
    """
    return _samples(t, values, linear=True)


def _samples(t: Any, values: Any, linear: bool) -> Samples:
    t, values = increasing_times("the samples' t", t, at_least=1), real_array("values", values)
    given = values.shape
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim not in (2, 3) or values.shape[-2] != len(t):
        K = len(t)
        raise InputError(
            f"There are {K} sample times, so values must have shape ({K},), ({K}, inputs) or "
            f"(batch, {K}, inputs), not {given}."
        )
    return Samples(t, values, linear)


class Pieces(eqx.Module):
    """A sampled input as smooth pieces. Row k of `table` holds from break k − 1 to break k."""

    breaks: Float[Array, " K"]  # counted from the run's start
    table: Float[Array, "*batch K+1 width"]

    def index(self, elapsed: Any) -> Any:
        """Return the number of the row that holds from the time `elapsed` onward."""
        return _namespace(self, elapsed).searchsorted(self.breaks, elapsed, side="right")

    def at(self, elapsed: Any) -> Any:
        if np.ndim(elapsed) == 0 and not len(self.breaks):
            return self.table[..., 0, :]
        return _namespace(self, elapsed).asarray(self.table)[..., self.index(elapsed), :]


@record
class Drive:
    """The rule that gives the input from the state and from the current row of `Pieces`."""

    kind: Literal["none", "held", "linear", "function", "feedback"] = static()
    size: int = static()
    function: Callable[..., Any] | None = None
    feedback: Feedback | None = None

    @property
    def is_a_function(self) -> bool:
        """Whether the input may change at any time that no break announces."""
        return self.kind in ("function", "feedback") and not self.piece_width

    @property
    def memory(self) -> int:
        """The numbers that a sampled controller keeps in the state."""
        return self.feedback.memory if self.feedback else 0

    @property
    def piece_width(self) -> int:
        """A held row is the values. A linear one adds their slopes and the time they refer to."""
        if self.feedback:
            return self.feedback.piece_width
        return {"held": self.size, "linear": 2 * self.size + 1}.get(self.kind, 0)

    def traced(self, n: int, dtype: np.dtype) -> "Drive":
        """Return the rule with a user's function as it computes now, for n coordinates."""
        state, law = (np.zeros(()), np.zeros(n), np.zeros(n)), self.feedback
        if self.function is not None and not is_fixed(self.function):
            return replace(self, function=trace("u(t, q, v)", self.function, *state, dtype=dtype))
        if law is None or is_fixed(law.law):
            return self
        at = (*state, np.zeros(law.width), law.state)
        traced = trace("The controller's law(t, q, v)", law.law, *at, dtype=dtype)
        return replace(self, feedback=unchecked(Feedback, **(vars(law) | {"law": traced})))

    def __call__(
        self, t0: Any, elapsed: Any, q: jax.Array, v: jax.Array, row: Any, memory: Any
    ) -> jax.Array:
        if self.feedback:
            return self.feedback.input(t0 + elapsed, q, v, row, memory)
        if self.function is not None:
            return jnp.asarray(self.function(t0 + elapsed, q, v), q.dtype).reshape(self.size)
        return jnp.zeros(self.size, q.dtype) if self.kind == "none" else self.sampled(elapsed, row)

    def sampled(self, elapsed: Any, row: Any) -> Any:
        if self.kind == "held":
            return row
        return row[..., : self.size] + row[..., self.size : -1] * (elapsed - row[..., -1:])


NO_PIECES = Pieces(np.zeros(0), np.zeros((1, 0)))  # pyright: ignore[reportArgumentType]


def prepare(u: Any, names: tuple[str, ...], t: Any) -> tuple[Drive, Pieces]:
    """Return the argument `u` of `simulate` in the form that both engines take, for the times t."""
    size, t0 = len(names), t[0]
    if u is None:
        return Drive("none", size), NO_PIECES
    if not size:
        raise InputError(
            "u is given, but the system has no inputs. Build it with inputs= and force=, or a "
            "chain with actuated= or cart=True."
        )
    if isinstance(u, Controller):
        feedback, breaks, table = scheduled(u, size, t)
        return Drive("feedback", size, None, feedback), Pieces(breaks, table)
    if callable(u):
        return Drive("function", size, u), NO_PIECES
    listed = f"{size} input{'s' * (size > 1)} ({', '.join(names)})"
    if not isinstance(u, Samples):
        constant = real_array("u", u)
        constant = constant[None] if constant.ndim == 0 else constant
        if constant.ndim > 2 or constant.shape[-1] != size:
            raise InputError(
                f"u has shape {np.shape(u)}, but the system has {listed}. Give a constant of "
                f"shape ({size},) or (batch, {size}); for samples in time use jp.hold(t, values)."
            )
        return Drive("held", size), Pieces(NO_PIECES.breaks, constant[..., None, :])

    if u.values.shape[-1] != size:
        raise InputError(f"The samples hold {u.values.shape[-1]} inputs; the system has {listed}.")
    xp = _namespace(u, t0)
    breaks, values = u.t - t0, u.values
    zero = xp.zeros_like(values[..., :1, :])
    if not u.linear:
        return Drive("held", size), Pieces(breaks, xp.concatenate([zero, values], axis=-2))
    slopes = xp.diff(values, axis=-2) / xp.diff(u.t)[:, None]
    origins = xp.concatenate([breaks[:1], breaks])[:, None]
    columns = [
        xp.concatenate([values[..., :1, :], values], axis=-2),
        xp.concatenate([zero, slopes, zero], axis=-2),
        xp.broadcast_to(origins, (*values.shape[:-2], *origins.shape)),
    ]
    return Drive("linear", size), Pieces(breaks, xp.concatenate(columns, axis=-1))


def _namespace(*trees: Any) -> Any:
    """Use NumPy on plain values, where JAX would compile each operation."""
    return jnp if is_traced(trees) else np
