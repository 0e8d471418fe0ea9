"""Keep XLA from computing one sine many times.

On a CPU, XLA takes sin and cos for cheap and copies them into every fused loop that reads them,
although each is a call to the C library. A double pendulum written from Cartesian positions runs
three times faster without the copies. XLA does not copy a division, so each result here is
divided by a 1 that it cannot foresee. No value changes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from jaxpend._internals import bind, interpret


def with_shared_sines(
    function: Callable[..., jax.Array], platform: str
) -> Callable[..., jax.Array]:
    """Return `function`, of arrays, with each sine and cosine computed once."""
    if platform != "cpu":
        return function
    return lambda *arrays: interpret(jax.make_jaxpr(function)(*arrays), arrays, _rule)[0]


@jax.custom_jvp
def _sincos(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    sin, cos = (wave / jnp.where(wave > 2, wave, 1) for wave in (jnp.sin(x), jnp.cos(x)))
    return sin, cos


@_sincos.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    sin, cos = _sincos(*primals)
    return (sin, cos), (cos * tangents[0], -sin * tangents[0])


def _rule(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
    if eqn.primitive.name in ("sin", "cos") and jnp.isrealobj(operands[0]):
        return [_sincos(operands[0])[eqn.primitive.name == "cos"]]
    return bind(eqn, operands)
