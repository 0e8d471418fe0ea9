"""A system's acceleration and its derivatives on plain numbers, compiled once."""

import functools
from typing import Any

import jax
import numpy as np

from jaxpend._errors import InputError
from jaxpend._precision import FLOAT64
from jaxpend.analysis.lengths import DISTANCES, first_bend
from jaxpend.engines import functions
from jaxpend.engines.model import CompiledSystem
from jaxpend.engines.structure import MOST_CACHED, Structure, count, unflatten
from jaxpend.mechanics import constraints
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import diagnose_start

# A position counts as an equilibrium within about this share of each coordinate's length from
# one: enough for a value that was typed with four or five digits.
NEAR = 1e-4
ROUNDING = 1e-12  # of the terms that a force is the sum of
_PROJECTIONS = 8
_BENDS = 4  # a coordinate's length, in distances to the first bend; about a radian for a sine


class Plant(CompiledSystem):
    """A compiled system with its own scales: masses, frequencies and lengths."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.angles = np.isin(system.coords, system.angles)

    def frequencies(self, q: np.ndarray, u: Any = 0.0, t: float = 0.0) -> np.ndarray:
        """Return each mode's |ω| without damping at each row of positions; 0 where not finite."""
        J = self.with_gain(0.0).stiffness(np.atleast_2d(q), u, t)[1]
        J = np.where(np.isfinite(J).all(axis=(1, 2), keepdims=True), J, 0)
        return np.sqrt(np.abs(np.linalg.eigvals(J)))

    def weights(self, q: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return the roots of M's diagonal, which bring all coordinates to one unit."""
        masses = np.diag(self.mass_matrix(np.r_[q, 0 * q], t))
        known = np.isfinite(masses) & (masses > 0)
        return np.sqrt(np.where(known, masses, masses[known].min() if known.any() else 1.0))

    def lengths(self, q: np.ndarray, u: Any = 0.0, t: float = 0.0) -> np.ndarray:
        """Return the distance from q over which each coordinate's forces change their law.

        An angle's is a radian. Where the forces are linear it is how far they displace the rest.
        It is 0 if the system has no length of its own.
        """
        lengths = np.where(self.angles, 1.0, np.inf)
        if self.angles.all():
            return lengths
        plant, weights = self.with_gain(0.0), self.weights(q, t)

        def along(way: np.ndarray) -> np.ndarray:
            return q + np.outer(np.r_[DISTANCES, -DISTANCES], way)

        def bend(way: np.ndarray) -> float:
            points = self._points(np.pad(along(way), [(0, 0), (0, self.n)]), u, t)
            seeds = np.zeros((1, len(plant._shared))), np.pad(way, (0, self.n + self.m + 1))
            a, slopes = plant._rates.jvp(plant._shared, points, *seeds)
            slope = slopes.reshape(2, -1, self.n) @ (weights**2 * way)
            force = np.abs(weights * a).max(axis=1).reshape(2, -1) * np.abs(weights * way).max()
            slope[np.abs(slope) * DISTANCES < ROUNDING * force] = 0
            return _BENDS * first_bend(slope, np.abs(q / np.where(way, way, np.inf)).max())

        with np.errstate(all="ignore"):
            for k in np.flatnonzero(~self.angles) if self.system.constraint is None else ():
                lengths[k] = bend(np.eye(self.n)[k])
            if np.isinf(lengths).any():
                way = np.random.default_rng(0).uniform(0.5, 1, self.n) / weights
                a, J = (x[0] for x in plant.stiffness(q[None], u, t))
                size = bend(way) if np.isfinite(a).all() or not self.system.constraint else np.inf
                if size == np.inf and self.system.constraint is not None:
                    size = first_bend(self._constraints(along(way), t)[0][:, 0].reshape(2, -1), 0)
                if size == np.inf:
                    force = weights * (np.abs(a) + plant._terms(q, a, J, u, t))
                    size = force.max() / np.abs(weights[:, None] * J / weights).max()
                size = size if np.isfinite(size) else 0.0
                lengths = np.where(np.isinf(lengths), size / weights, lengths)
        return np.where(self.angles, 1.0, np.maximum(lengths, np.abs(q)))

    def _terms(self, q: np.ndarray, a: np.ndarray, J: np.ndarray, u: Any, t: float) -> np.ndarray:
        """Return the size of the terms that cancel in the acceleration a, whose slope is J."""
        point = self._points(np.r_[q, 0 * q], u, t)
        seeds = np.diag(np.r_[self._shared, point[0]])
        dp, dx = np.hsplit(seeds[seeds.any(axis=1) | (np.arange(len(seeds)) == 0)], [-point.size])
        terms = np.abs(np.nan_to_num(self._rates.jvp(self._shared, point, dp, dx[:, None])[1]))
        # Constants show no slope. But a part of Newton's step is lost on them if a is rounding.
        step = np.divide(a, np.diag(J), out=np.zeros(self.n), where=np.diag(J) != 0)
        moved = self.rate(np.c_[q - np.diag(step) / 100, 0 * J], u, t)
        lost = (np.diag(moved) == a) & (step != 0)
        return terms.sum(axis=(0, 1)) + lost * np.abs(a) / np.finfo(float).eps

    @functools.cached_property
    def _units(self) -> np.ndarray:
        """A radian for each angle, and one length of the system's for the other coordinates."""
        if self.angles.all() or not self.angles.any():
            return np.ones(self.n)
        return np.where(self.angles, 1, self.lengths(self.system.hanging)[~self.angles].max() or 1)

    def _constraints(self, q: np.ndarray, t: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return g at each row of positions, and its slopes by q and by t."""
        with jax.enable_x64(True):
            function = _constraints(self.structure, self.n)
        seeds = np.zeros((self.n + 1, len(self.p))), np.eye(self.n + 1)[:, None]
        g, slopes = function.jvp(self.p, np.c_[q, np.broadcast_to(t, len(q))], *seeds)
        return np.nan_to_num(g)[..., None], np.nan_to_num(slopes.transpose(1, 2, 0))

    def free_directions(self, q: np.ndarray, units: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return the directions that the constraints leave free, orthonormal in these units."""
        if self.system.constraint is None:
            return np.eye(self.n)
        G = self._constraints(q[None], t)[1][0, :, :-1] * units
        return np.linalg.svd(G / _row_sizes(G))[2][len(G) :].T

    def tangents(self, q: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return orthonormal columns for the directions that the constraints leave free at q."""
        if self.system.constraint is None:
            return np.eye(self.n)
        return np.linalg.qr(self._units[:, None] * self.free_directions(q, self._units, t))[0]

    def projected(self, x: np.ndarray, t: Any = 0.0) -> np.ndarray:
        """Return each row of positions, or of states, moved to or toward the constraints."""
        q, v = x[:, : self.n], x[:, self.n :]
        for _ in range(_PROJECTIONS * bool(self.system._constraints)):
            g, slopes = self._constraints(q, t)
            G = slopes[..., :-1]
            sizes = _row_sizes(scaled := G * self._units)
            inverse = self._units[:, None] * np.linalg.pinv(scaled / sizes, rcond=1e-6) / sizes.mT
            q = q - (inverse @ g)[..., 0]
            if v.size:
                v = v - (inverse @ (G @ v[..., None] + slopes[..., -1:]))[..., 0]
        return np.hstack([q, v])

    def stiffness(self, q: np.ndarray, u: Any, t: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the acceleration at rest, and its slope by q, at each row of positions."""
        points = self._points(np.c_[q, 0 * q], u, t)
        seeds = np.zeros((self.n, len(self._shared))), np.eye(self.n, points.shape[1])[:, None]
        a, slopes = self._rates.jvp(self._shared, points, *seeds)
        return a, slopes.transpose(1, 2, 0)

    def at_rest(self, q: np.ndarray, u: Any = 0.0, t: float = 0.0) -> tuple[np.ndarray, ...]:
        """Return `linearized` at one position, or raise if the equations have no solution there."""
        a, A, B = (x[0] for x in self.linearized(np.r_[q, 0 * q], u, t))
        if not np.isfinite(np.c_[a, A[self.n :], B[self.n :]]).all():
            with jax.enable_x64(True):
                raise diagnose_start(
                    self.system, State(q, 0 * q, np.zeros(0)), t, "at rest", FLOAT64
                )[0]
        return a, A, B

    def imbalance(
        self, q: np.ndarray, u: Any = 0.0, t: float = 0.0, near: float = NEAR
    ) -> str | None:
        """Say what accelerates at q, unless it is `near` an equilibrium under the input u."""
        plant = self
        if self.system.constraint is not None:
            plant = self.with_gain(self.frequencies(q, u, t).max() or 1.0)
        a, A, _ = plant.at_rest(q, u, t)
        J = A[self.n :, : self.n]
        if (np.abs(a) <= near * np.abs(J) @ np.where(self.angles, 1, np.abs(q))).all():
            return None
        weights, slack = self.weights(q, t), np.abs(J) @ self.lengths(q, u, t)
        rounding = ROUNDING * (weights * (slack + plant._terms(q, a, J, u, t))).max()
        excess = weights * (np.abs(a) - near * slack)
        if excess[k := int(excess.argmax())] <= rounding:
            return None
        return f"{self.system.coords[k]} accelerates by {a[k]:.3g} there"

    def holding_input(self, q: np.ndarray, what: str, t: float = 0.0) -> np.ndarray:
        """Return the least input that keeps the system at rest at q, or raise."""
        u, weights = np.zeros(self.m), self.weights(q, t)
        for _ in range(20 * bool(self.m)):
            a, _, B = self.at_rest(q, u, t)
            u -= (step := _least_squares(weights[:, None] * B[self.n :], weights * a))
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
        if not self.angles.any():
            return self.angles
        plant, rest = self.with_gain(0.0), self.system.hanging
        lengths = self.lengths(rest)
        q, v = np.random.default_rng(0).uniform(0.2, 0.7, (2, self.n)) * np.where(
            lengths, lengths, 1
        )
        q, weights = rest + q, self.weights(rest + q)
        turns, periodic = 2 * np.pi * np.eye(self.n + 1, 2 * self.n, -1), self.angles
        # One at a time, so that no kind of force hides another.
        for rates, u in ((0 * v, 0.0), (v * (self.frequencies(q).max() or 1), 0.0), (0 * v, 0.3)):
            a = weights * plant.rate(np.r_[q, rates] + turns, u)
            periodic = periodic & (np.abs(a[1:] - a[0]).max(axis=1) <= 1e-9 * np.abs(a[0]).max())
        return periodic


def _row_sizes(matrices: np.ndarray) -> np.ndarray:
    sizes = np.abs(matrices).max(axis=-1, keepdims=True)
    return np.where(sizes > 0, sizes, 1)


def _least_squares(B: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Solve B u = a for the least u, judging the rank of B whatever the units of its columns."""
    sizes = _row_sizes(B.T)[:, 0]
    u, _, rank, _ = np.linalg.lstsq(B / sizes, a)
    return u / sizes if rank == len(u) else np.linalg.lstsq(B, a)[0]


@functools.lru_cache(MOST_CACHED)
def _constraints(structure: Structure, n: int) -> functions.Function:
    def g(p: Any, x: Any) -> Any:
        return constraints.values(unflatten(structure, p), x[:n], x[n])

    return functions.Function(g, count(structure), n + 1)


def listed(values: np.ndarray) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in values) + ")"
