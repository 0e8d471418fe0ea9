"""A system's acceleration and its derivatives on plain numbers, compiled once."""

import functools
from typing import Any

import jax
import numpy as np

from jaxpend._errors import InputError
from jaxpend.mechanics import constraints, euler_lagrange
from jaxpend.mechanics.dynamics import bound_lagrangian
from jaxpend.mechanics.system import System, functions_of, without_sticking
from jaxpend.simulation import functions
from jaxpend.simulation.checks import diagnose_start
from jaxpend.simulation.kernel_engine import flat
from jaxpend.simulation.structure import MOST_CACHED, Structure, split

# A position counts as an equilibrium within about this many radians of one: enough for a value
# that was typed with four or five digits.
NEAR = 1e-4


_PROJECTIONS = 8


class Plant:
    """Friction that sticks is left out, and a state off the constraints decays back to them."""

    def __init__(self, system: System) -> None:
        self.system, self.n, self.m = system, len(system.coords), len(system.inputs)
        self.angles = np.isin(system.coords, system.angles)
        with jax.enable_x64(True):
            with split(system, functions_of(system)) as (self.structure, numbers):
                self.p = flat(numbers).astype(float)
            with split(without_sticking(system), functions_of(system)) as (smooth, _):
                self.smooth_structure, self._acceleration = smooth, functions.acceleration(smooth)

    def _constraints(self, q: np.ndarray, t: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return g at each row of positions, and its slopes by q and by t."""
        with jax.enable_x64(True):
            function = _constraints(self.structure, self.n)
        seeds = np.zeros((self.n + 1, len(self.p))), np.eye(self.n + 1)[:, None]
        g, slopes = function.jvp(self.p, np.c_[q, np.broadcast_to(t, len(q))], *seeds)
        return np.nan_to_num(g)[..., None], np.nan_to_num(slopes.transpose(1, 2, 0))

    def tangents(self, q: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return orthonormal columns for the directions that the constraints leave free at q."""
        if self.system.constraint is None:
            return np.eye(self.n)
        G = self._constraints(q[None], t)[1][0, :, :-1]
        return np.linalg.svd(G)[2][len(G) :].T

    def projected(self, x: np.ndarray, t: Any = 0.0) -> np.ndarray:
        """Return each row of positions, or of states, moved to or toward the constraints."""
        q, v = x[:, : self.n], x[:, self.n :]
        for _ in range(_PROJECTIONS * bool(self.system._constraints)):
            g, slopes = self._constraints(q, t)
            G = slopes[..., :-1]
            inverse = np.linalg.pinv(G, rcond=1e-6)
            q = q - (inverse @ g)[..., 0]
            if v.size:
                v = v - (inverse @ (G @ v[..., None] + slopes[..., -1:]))[..., 0]
        return np.hstack([q, v])

    def _points(self, x: Any, u: Any, t: Any) -> np.ndarray:
        x = np.atleast_2d(x)
        return np.column_stack(
            [x, np.broadcast_to(u, (len(x), self.m)), np.broadcast_to(t, len(x))]
        )

    def acceleration(self, x: Any, u: Any = 0.0, t: Any = 0.0) -> np.ndarray:
        """Return the acceleration at each row of states, (N, n)."""
        return self._acceleration(self.p, self._points(x, u, t))

    def mass_matrix(self, x: np.ndarray, t: float = 0.0) -> np.ndarray:
        with jax.enable_x64(True):
            return _mass_matrix(self.structure, self.n)(self.p, np.r_[x, t][None]).reshape(
                self.n, -1
            )

    def linearized(
        self, x: Any, u: Any = 0.0, t: Any = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the acceleration, and A and B of dx/dt, at each row of states."""
        points, size = self._points(x, u, t), 2 * self.n
        seeds = np.eye(size + self.m, points.shape[1])
        a, slopes = self._acceleration.jvp(
            self.p, points, np.zeros((len(seeds), len(self.p))), seeds[:, None]
        )
        kinematics = np.broadcast_to(
            np.eye(self.n, len(seeds), self.n), (len(a), self.n, len(seeds))
        )
        both = np.concatenate([kinematics, slopes.transpose(1, 2, 0)], axis=1)
        return a, both[..., :size], both[..., size:]

    def at_rest(self, q: np.ndarray, u: Any = 0.0, t: float = 0.0) -> tuple[np.ndarray, ...]:
        """Return `linearized` at one position, or raise if the equations have no solution there."""
        a, A, B = (x[0] for x in self.linearized(np.r_[q, 0 * q], u, t))
        if not np.isfinite(np.c_[a, A[self.n :], B[self.n :]]).all():
            with jax.enable_x64(True):
                raise diagnose_start(self.system, q, 0 * q, t, "at rest", functions.FLOAT64)[0]
        return a, A, B

    def imbalance(self, q: np.ndarray, u: Any = 0.0, t: float = 0.0) -> str | None:
        """Say what accelerates at q, unless it is an equilibrium under the input u."""
        a, A, _ = self.at_rest(q, u, t)
        if np.abs(a).max() <= NEAR * np.abs(A[self.n :, : self.n]).max() + 1e-12:
            return None
        k = int(np.abs(a).argmax())
        return f"{self.system.coords[k]} accelerates by {a[k]:.3g} there"

    def holding_input(self, q: np.ndarray, what: str, t: float = 0.0) -> np.ndarray:
        """Return the least input that keeps the system at rest at q, or raise."""
        u = np.zeros(self.m)
        for _ in range(20 * bool(self.m)):
            a, _, B = self.at_rest(q, u, t)
            u -= (step := np.linalg.lstsq(B[self.n :], a)[0])
            if np.abs(step).max() <= 1e-13 * np.abs(u).max():
                break
        if cause := self.imbalance(q, u, t):
            raise InputError(
                f"{what} {listed(q)} cannot be held: it is no equilibrium, and with the best "
                "constant "
                f"input {cause}. jp.equilibria lists the positions of rest."
            )
        return u

    def periodic(self) -> np.ndarray:
        """Tell which coordinates can turn by 2π with no change in the motion; a spring's cannot."""
        x = np.random.default_rng(0).uniform(0.2, 0.7, 2 * self.n)
        x[: self.n] += self.system.hanging
        a = self.acceleration(np.vstack([x, x + 2 * np.pi * np.eye(self.n, 2 * self.n)]), 0.3)
        return self.angles & (np.abs(a[1:] - a[0]).max(axis=1) <= 1e-9 * np.abs(a[0]).max())


@functools.lru_cache(MOST_CACHED)
def _mass_matrix(structure: Structure, n: int) -> functions.Function:
    def M(p: Any, x: Any) -> Any:
        L = bound_lagrangian(functions.unflatten(structure, p))
        return euler_lagrange.mass_matrix(L, x[:n], x[n:-1], x[-1]).ravel()

    return functions.Function(M, functions.count(structure), 2 * n + 1)


@functools.lru_cache(MOST_CACHED)
def _constraints(structure: Structure, n: int) -> functions.Function:
    def g(p: Any, x: Any) -> Any:
        return constraints.values(functions.unflatten(structure, p), x[:n], x[n])

    return functions.Function(g, functions.count(structure), n + 1)


def listed(values: np.ndarray) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in values) + ")"
