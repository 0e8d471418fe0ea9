"""Gauss–Legendre collocation on the coordinates and their momenta.

It is symplectic for any Lagrangian, separable or not. The unknowns are the rates at the stages, so
that no Legendre transform is needed: their momenta must be those that the forces lead to. The
step's end is solved for as one more stage. The iteration goes on to rounding, since an error that
is left would add up.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from jaxpend.engines.diffrax import scheme
from jaxpend.engines.diffrax.scheme import Field, Scheme, Trial, combine
from jaxpend.mechanics import dynamics, euler_lagrange
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.euler_lagrange import Scalar
from jaxpend.ode.hybrid import State, Trajectory

_MOST_TURNS, _ENOUGH = 100, 1e-4  # the second in roundings


def canonical(trajectory: Trajectory, t: Scalar, y: State, row: Any) -> jax.Array:
    """Return dy/dt, then the momenta, their rates of change, and the mass matrix."""
    system, at = trajectory.system, trajectory.unpack(t, y)
    L = dynamics.bound_lagrangian(system)
    force = jax.grad(L)(*at) + dynamics.applied_force(system, *at, trajectory.input(t, y, row))
    if system.friction is not None:
        force += dynamics.smooth_friction(system, *at)
    momentum, M = euler_lagrange.momentum(L, *at), euler_lagrange.mass_matrix(L, *at)
    return jnp.concatenate([trajectory.rate(t, y, row), momentum, force, M.ravel()])


class Gauss(Scheme):
    """Its field is `canonical`. Between steps it takes a shorter step aside, of the same order."""

    stages: int = eqx.field(static=True)
    n: int = eqx.field(static=True)
    fixed: ClassVar[bool] = True

    @property
    def order(self) -> int:
        return 2 * self.stages

    def step(self, field: Field, t0: Scalar, t1: Scalar, y0: State, allowed: Any) -> Trial:
        n, dt, eps = self.n, t1 - t0, jnp.finfo(y0.dtype).eps
        inner = (np.polynomial.legendre.leggauss(self.stages)[0] + 1) / 2
        nodes = np.r_[inner, 1]
        weights, nodes = scheme.collocation_weights(inner, nodes), nodes.astype(y0.dtype)

        def split(values: jax.Array) -> list[jax.Array]:
            return jnp.split(values, np.cumsum([len(y0), n, n]), axis=-1)

        slope, momentum, _, M = split(field(t0, y0))

        def at_stages(v: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
            q = y0[:n] + dt * combine(weights, v[:-1])
            y = jnp.hstack([q, v, jnp.tile(y0[2 * n :], (len(v), 1))])
            return y, split(jax.vmap(field)(t0 + dt * nodes, y))

        def miss(v: jax.Array) -> jax.Array:
            _, (_, momenta, forces, M) = at_stages(v)
            lacking = momenta - momentum - dt * combine(weights, forces[:-1])
            return jax.vmap(solve_definite)(M.reshape(-1, n, n), lacking)

        guess = y0[n : 2 * n] + dt * nodes[:, None] * slope[n : 2 * n]
        inertia, q, h = stop_gradient((jnp.sqrt(jnp.diag(M.reshape(n, n))), y0[:n], dt))

        def size(change: jax.Array, v: jax.Array) -> Scalar:
            # Rounding q leaves an error in the rates however small they are.
            whole = jnp.max(inertia * (h * jnp.abs(v) + jnp.abs(q)))
            return jnp.max(inertia * h * jnp.abs(change)) / jnp.where(whole > 0, whole, 1)

        v, last = scheme.root(miss, False, guess, size, eps * _ENOUGH, _MOST_TURNS)
        y, (slopes, *_) = at_stages(v)
        rest = y0[2 * n :] + dt * combine(weights[-1], slopes[:-1, 2 * n :])
        y1, solved = jnp.concatenate([y[-1, : 2 * n], rest]), (last <= eps**0.75).astype(y0.dtype)
        errors, ends = jnp.zeros((2, len(y0)), y0.dtype), jnp.stack([slope, slopes[-1]])
        return Trial(y1, errors, ends, None, errors[0], solved)

    def between(self, field: Any, t0: Scalar, t1: Scalar, y0: State, dense: Any, x: Any) -> State:
        return self.step(field, t0, t0 + x * (t1 - t0), y0, None).y1
