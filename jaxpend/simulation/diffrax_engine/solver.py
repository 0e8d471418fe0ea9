"""DOP853 as a Diffrax solver.

Diffrax's own Dopri8 interpolates at a lower order than it steps: at tol = 1e-13 a double
pendulum's outputs between steps are 500 times less accurate than those at a step's end.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpend.kernel import dop853
from jaxpend.mechanics.euler_lagrange import Scalar
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.trajectory import State

ALL_STAGES = len(dop853.NODES)


def _matrix(rows: Any) -> np.ndarray:
    return np.array([[row.get(stage, 0.0) for stage in range(ALL_STAGES)] for row in rows])


_WEIGHTS = _matrix(dop853.WEIGHTS)
_ERRORS = _matrix([dop853.ERROR_5, dop853.ERROR_3])
_DENSE = _matrix(dop853.DENSE)


class Estimates(NamedTuple):
    """What step control needs of a step. It travels as Diffrax's error estimate."""

    errors: Float[Array, "2 size"]  # of orders 5 and 3
    slopes: Float[Array, "2 size"]  # at the two ends; the second needs at least 13 stages


class Interpolation(diffrax.AbstractLocalInterpolation):
    t0: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    t1: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    y0: State
    terms: Float[Array, "7 size"]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> State:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        dt = self.t1 - self.t0
        return dop853.interpolate(self.y0, self.terms, (t0 - self.t0) / jnp.where(dt > 0, dt, 1))


def take_step(
    rate: Callable[[Scalar, State], State], t0: Scalar, t1: Scalar, y0: State, stages: int
) -> tuple[State, Estimates, Float[Array, "7 size"] | None]:
    """Return the new state, its error estimates and, with all stages, the dense output's terms."""
    dt = t1 - t0

    def combine(weights: Any, slopes: jax.Array) -> jax.Array:
        # Not a matrix product, which a GPU may take at reduced precision.
        return jnp.sum(jnp.asarray(weights[..., :stages, None], y0.dtype) * slopes, axis=-2)

    def add_stage(slopes: jax.Array, stage: Any) -> tuple[jax.Array, None]:
        index, node, weights = stage
        slope = rate(t0 + node * dt, y0 + dt * combine(weights, slopes))
        return jax.lax.dynamic_update_index_in_dim(slopes, slope, index, 0), None

    table = (np.arange(stages), np.array(dop853.NODES[:stages], y0.dtype), _WEIGHTS[:stages])
    slopes, _ = jax.lax.scan(add_stage, jnp.zeros((stages, len(y0)), y0.dtype), table)
    change = dt * combine(_WEIGHTS[dop853.STAGES], slopes)
    ends = jnp.stack([slopes[0], slopes[min(dop853.STAGES, stages - 1)]])
    terms = None
    if stages == ALL_STAGES:
        higher = list(dt * combine(_DENSE, slopes))
        terms = jnp.stack(dop853.dense_terms(change, dt * ends[0], dt * ends[1], higher))
    return y0 + change, Estimates(dt * combine(_ERRORS, slopes), ends), terms


class Dop853(diffrax.AbstractAdaptiveSolver):
    """Takes 12 stages for a step, 13 with the slope at its end, and 16 with dense output.

    `args` are the input's `Pieces`. All stages of a step read the row that holds at its start.
    """

    stages: int = eqx.field(static=True)
    jump: Callable[..., State] | None
    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = Interpolation

    def order(self, terms: Any) -> int:
        return dop853.ORDER

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Pieces) -> Any:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Pieces, solver_state: Any, made_jump: Any
    ) -> Any:
        piece = Pieces(args.breaks[:0], args.at(t0)[None])
        y0 = y0 if self.jump is None else self.jump(t0, y0, piece.table[0])
        y1, estimates, dense = take_step(
            lambda t, y: terms.vf(t, y, piece), t0, t1, y0, self.stages
        )
        return y1, estimates, {"y0": y0, "terms": dense}, None, diffrax.RESULTS.successful
