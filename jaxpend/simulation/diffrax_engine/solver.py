"""A scheme as a Diffrax solver, with the jumps before a step and the projection after it."""

import functools
from typing import Any, ClassVar, NamedTuple

import diffrax
import jax
import jax.numpy as jnp

from jaxpend.simulation.diffrax_engine.scheme import Scheme, Trial
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.trajectory import State


class Estimates(NamedTuple):
    """What step control needs of a step. It travels as Diffrax's error estimate."""

    start: State  # after the jump
    piled_up: Any
    trial: Trial


class Interpolation(diffrax.AbstractLocalInterpolation):
    scheme: Scheme
    field: Any
    t0: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    t1: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    y0: State
    row: Any
    dense: Any

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> State:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        dt = self.t1 - self.t0
        x = (t0 - self.t0) / jnp.where(dt > 0, dt, 1)
        return self.scheme.between(
            lambda t, y: self.field(t, y, self.row), self.t0, self.t1, self.y0, self.dense, x
        )


class Solver(diffrax.AbstractAdaptiveSolver):
    """`args` are the input's `Pieces`. All stages of a step read the row that holds at its start.

    Step control says in `made_jump` whether the state is to switch, and then which guards fired.
    """

    scheme: Scheme
    field: Any
    jump: Any
    project: Any
    tol: Any
    term_structure: ClassVar = diffrax.AbstractTerm

    @property
    def interpolation_cls(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return functools.partial(Interpolation, self.scheme, self.field)

    def order(self, terms: Any) -> int:
        return self.scheme.order

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Pieces) -> Any:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Pieces, solver_state: Any, made_jump: Any
    ) -> Any:
        row, piled_up = args.at(t0), jnp.zeros((), y0.dtype)
        if self.jump is not None:
            at = (t0, y0, row, made_jump[1:].astype(y0.dtype), self.tol)
            both = jax.lax.cond(
                made_jump[0], lambda: self.jump(*at), lambda: jnp.append(y0, piled_up)
            )
            y0, piled_up = both[:-1], both[-1]
        trial = self.scheme.step(lambda t, y: self.field(t, y, row), t0, t1, y0, self.tol)
        y1 = trial.y1 if self.project is None else self.project(t1, trial.y1)
        dense = {"y0": y0, "row": row, "dense": trial.dense}
        return y1, Estimates(y0, piled_up, trial), dense, None, diffrax.RESULTS.successful
