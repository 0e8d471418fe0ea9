"""Filippov's rule: where both sides of a switch drive the motion into it, the motion slides along.

Its rate is then a mean of the rates on the two sides, with the weight that keeps it on the switch.
A switch that slides is on its lower branch, and takes up a slot. The rates are evaluated on those
branches, and once more for each slot with its switch on the upper branch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import Matrix, Scalar, Vector
from jaxpend.mechanics import deferred
from jaxpend.mechanics.reactions import least_change, times
from jaxpend.mechanics.state import State, pack
from jaxpend.ode.laws import Instant, Laws
from jaxpend.ode.switching import Switches

_TIE = 1000  # roundings within which neither side counts as driving


def slots(switches: Switches, slides: Vector) -> Matrix:
    """Return for each slot a row that is 1 at the switch in it, among those that can slide."""
    if switches.slots == len(slides):
        return jnp.diag(slides)
    return slides * (jnp.cumsum(slides) == np.arange(1, switches.slots + 1)[:, None])


def sides(switches: Switches, laws: Laws, at: Instant, branches: Vector, slides: Vector) -> Matrix:
    """Return the branches, and for each slot those on the upper side of its switch."""
    raised = jax.vmap(switches.spread)(slots(switches, slides))
    upper = branches + raised * np.where(switches.stairs, 1, 2).astype(branches.dtype)
    upper = jax.vmap(lambda x: switches.changed(laws, at, branches, x))(upper)
    return jnp.vstack([branches, upper])


class Sliding(NamedTuple):
    """How the rates on the two sides move each slot's `miss`, which sliding keeps at zero.

    The miss is the switch's argument if that reads v or z, and otherwise the argument's rate.
    """

    miss: Vector
    rows: Matrix  # it changes by rows · dx/dt + bias
    bias: Vector
    drift: Vector  # of the miss, on the lower sides
    response: Matrix  # by which each slot's upper side lessens that
    active: Vector

    @classmethod
    def of(
        cls,
        switches: Switches,
        laws: Laws,
        at: Instant,
        branches: Vector,
        slides: Vector,
        rates: Matrix,
    ) -> "Sliding":
        """`rates` are those of the state x on each of the `sides`."""
        chosen, places = slots(switches, slides), switches.sliding
        one = jnp.ones_like(at.elapsed)
        coasting = (one, State(at.x.v, 0 * at.x.v, 0 * at.x.z))

        def beyond(elapsed: Scalar, x: State) -> Vector:
            arguments = switches.arguments(laws, at._replace(elapsed=elapsed, x=x), branches)
            return (arguments - (branches + 1))[places]

        def miss(elapsed: Scalar, x: State) -> Vector:
            if switches.of_rates[places].all():
                return times(chosen, beyond(elapsed, x))
            both = jax.jvp(beyond, (elapsed, x), (one, State(x.v, 0 * x.v, 0 * x.z)))
            return times(chosen, jnp.where(switches.of_rates[places], *both))

        def of_rates(v: Vector, z: Vector) -> Vector:
            return miss(at.elapsed, State(at.x.q, v, z))

        now, bias = jax.jvp(miss, (at.elapsed, at.x), coasting)
        rows = pack(
            [
                jnp.zeros((len(now), len(at.x.q)), now.dtype),
                *jax.jacfwd(of_rates, (0, 1))(*at.x[1:]),
            ]
        )
        drifts = times(rows, rates[:, None]) + bias
        return cls(now, rows, bias, drifts[0], (drifts[0] - drifts[1:]).T, chosen.sum(axis=1) > 0)

    def without_creep(self, x: Vector, offset: Vector, held: Vector) -> Vector:
        """Clear the rounding out of `rows · x + offset` for the slots that are held."""
        return x - least_change(self.rows, times(self.rows, x) + offset, held)

    def solve(self, held: Vector, target: Vector) -> tuple[Vector, Vector]:
        """Return the weights by which the `held` slots' responses meet a target, and which can.

        The response need not be symmetric. A slot cannot if it repels, or repeats an earlier one.
        """
        S, b, steps, usable = self.response, target, [], []
        least = np.finfo(b.dtype).eps ** 0.5 * jnp.abs(jnp.diag(S))
        for k in range(len(b)):
            usable.append(held[k] & (S[0, 0] > least[k]))
            inverse = jnp.where(usable[k], 1 / jnp.where(usable[k], S[0, 0], 1), 0)
            steps.append((b[0] * inverse, S[0, 1:] * inverse))
            S, b = S[1:, 1:] - S[1:, :1] * steps[k][1], b[1:] - S[1:, 0] * steps[k][0]
        x = b
        for scaled, row in reversed(steps):
            x = jnp.append(scaled - times(row, x), x)
        return x, jnp.stack(usable)

    def weights(self) -> tuple[Vector, Vector]:
        """Return each slot's weight of the upper side, and a guard that keeps it within 0 and 1."""
        weights, usable = self.solve(self.active, self.drift)
        return weights, jnp.where(usable == self.active, weights * (1 - weights), -1)

    def settle(self, first: Vector, may_slide: Vector) -> Vector:
        """Return for each slot 0 if it slides, or the side that it leaves to, from a `first` guess.

        That is a linear complementarity problem, solved by pivoting with Murty's rule.
        """
        noise = jnp.abs(self.drift) + jnp.abs(self.response).sum(axis=1)
        noise *= _TIE * np.finfo(noise.dtype).eps

        def pivot(_: Scalar, sides: Vector) -> Vector:
            held, upper = self.active & (sides == 0), (sides > 0).astype(sides.dtype)
            weights, usable = self.solve(held, self.drift - times(self.response, upper))
            change = self.drift - times(self.response, weights + upper)
            leaves = held & (~usable | (weights < 0) | (weights > 1))
            wrong = leaves | (self.active & may_slide & (sides * change < -noise))
            side = jnp.where(jnp.where(usable, weights, change) > 0, 1, -1)
            return jnp.where(wrong & (jnp.cumsum(wrong) == 1), jnp.where(held, side, 0), sides)

        return deferred.fixed_point(pivot, first, 2 * len(first))
