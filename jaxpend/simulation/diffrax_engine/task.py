"""A solve as one pytree, which a custom derivative can take as its argument."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax.core import eval_jaxpr

from jaxpend.mechanics.euler_lagrange import Scalar
from jaxpend.simulation.diffrax_engine.controller import Watch
from jaxpend.simulation.inputs import Pieces
from jaxpend.simulation.trajectory import Settings, State


class Closed(eqx.Module):
    """A function of arrays whose leaves are the values that it closes over.

    Equinox's closure conversion also compares shardings, which differ inside `shard_map`'s loops.
    """

    consts: list[Any]
    jaxpr: Any = eqx.field(static=True)

    @classmethod
    def of(cls, function: Callable[..., jax.Array], *examples: Any) -> "Closed":
        closed = jax.make_jaxpr(function)(*examples)
        return cls(list(closed.consts), closed.jaxpr)

    def __call__(self, *arguments: Any) -> jax.Array:
        return eval_jaxpr(self.jaxpr, self.consts, *arguments)[0]


class Task(eqx.Module):
    """A solve with everything that it depends on as a leaf, closed-over values too."""

    rate: Callable[[Any, State, jax.Array], State]
    jump: Callable[[Any, State, jax.Array], State] | None  # applied where a step begins
    watch: Watch
    y0: State
    pieces: Pieces
    times: jax.Array | None  # the outputs between the two ends
    span: Scalar
    settings: Settings
