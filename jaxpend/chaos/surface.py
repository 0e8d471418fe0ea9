"""Starts on a surface of fixed energy."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxpend._arguments import real_number
from jaxpend._errors import InputError, check_choice
from jaxpend._types import Scalar, Vector
from jaxpend.mechanics import euler_lagrange
from jaxpend.mechanics.dynamics import bound_lagrangian
from jaxpend.mechanics.system import System

_NEWTON_STEPS = 4  # for a Lagrangian that is not quadratic in v
_MISS = 1e-4  # of the energy; past it those steps have failed


class Surface(eqx.Module):
    """An energy, and the rate that is set to reach it: the larger root, or for −1 the smaller."""

    energy: Any
    index: int = eqx.field(static=True)
    sign: int = eqx.field(static=True)

    def _excess(self, system: System, q: Vector, v: Vector, rate: Any) -> Scalar:
        v, t = v.at[self.index].set(rate), jnp.zeros((), q.dtype)
        return euler_lagrange.energy(bound_lagrangian(system), q, v, t) - self.energy

    def parabola(self, system: System, q: Vector, v: Vector) -> tuple[Scalar, Scalar, Scalar]:
        """Return the energy left for the rate, where that takes none, and half its mass."""
        zero = jnp.zeros((), q.dtype)

        def with_slope(rate: Scalar) -> tuple[Scalar, Scalar]:
            return jax.jvp(lambda x: self._excess(system, q, v, x), (rate,), (zero + 1,))

        (middle, slope), (_, mass) = jax.jvp(with_slope, (zero,), (zero + 1,))
        bend = mass / 2
        return slope**2 / (4 * bend) - middle, -slope / (2 * bend), bend

    def rates(self, system: System, q: Vector, v: Vector) -> Vector:
        """Return v with its one rate set, or with NaN there if the energy is too low."""
        room, centre, bend = self.parabola(system, q, v)
        rate = centre + self.sign * jnp.sqrt(room / bend)
        for _ in range(_NEWTON_STEPS):
            miss, slope = jax.jvp(lambda x: self._excess(system, q, v, x), (rate,), (0 * rate + 1,))
            rate -= jnp.where(slope == 0, 0, miss / slope)
        near = jnp.abs(self._excess(system, q, v, rate)) <= _MISS * (jnp.abs(self.energy) + room)
        return v.at[self.index].set(jnp.where(near, rate, jnp.nan))


def check_surface(
    energy: Any, solve_for: Any, system: System, usual: list[str], sign: int = 1
) -> Surface | None:
    """`usual` lists the rates to solve for, of which the first is the default."""
    if energy is None:
        if solve_for is not None:
            raise InputError("solve_for names the rate that reaches energy=. Give that too.")
        return None
    if system.constraint is not None:
        raise InputError("With constraints no one rate is free to reach energy=. Give the starts.")
    if solve_for is None and not usual:
        raise InputError("Every rate is an axis, so none is left to reach energy=. Free one.")
    solve_for = usual[0] if solve_for is None else solve_for
    check_choice("rate in solve_for:", solve_for, usual)
    return Surface(real_number("energy", energy), system.rates.index(solve_for), sign)
