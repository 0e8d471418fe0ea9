"""Keep XLA from computing one sine many times.

On a CPU, XLA takes sin and cos for cheap and copies them into every fused loop that reads them,
although each is a call to the C library. A double pendulum written from Cartesian positions runs
three times faster without the copies. XLA does not copy a division, so each result here is
divided by a 1 that it cannot foresee. No value changes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal


def with_shared_sines(
    function: Callable[..., jax.Array], platform: str
) -> Callable[..., jax.Array]:
    """Return `function`, of arrays, with each sine and cosine computed once."""
    if platform != "cpu":
        return function
    return lambda *arrays: _run(jax.make_jaxpr(function)(*arrays), arrays)[0]


@jax.custom_jvp
def _sincos(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    sin, cos = (wave / jnp.where(wave > 2, wave, 1) for wave in (jnp.sin(x), jnp.cos(x)))
    return sin, cos


@_sincos.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    sin, cos = _sincos(*primals)
    return (sin, cos), (cos * tangents[0], -sin * tangents[0])


def _run(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(x: Any) -> Any:
        return x.val if isinstance(x, Literal) else values[x]

    for eqn in jaxpr.eqns:
        operands, name = [read(x) for x in eqn.invars], eqn.primitive.name
        if name in ("sin", "cos") and jnp.isrealobj(operands[0]):
            results = [_sincos(operands[0])[name == "cos"]]
        elif name == "jit":
            results = _run(eqn.params["jaxpr"], operands)
        else:
            results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
            results = results if eqn.primitive.multiple_results else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(x) for x in jaxpr.outvars]
