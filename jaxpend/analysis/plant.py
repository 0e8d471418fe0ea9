"""A compiled system at rest: its natural sizes, its steady states and the input that holds it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.linalg import norm

from jaxpend._errors import InputError
from jaxpend._precision import FLOAT64
from jaxpend._types import ArrayLike, Vector
from jaxpend.analysis.lengths import DISTANCES, first_bend, first_reach
from jaxpend.engines import functions
from jaxpend.engines.model import CompiledSystem
from jaxpend.mechanics import constraints, contact
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.structure import MOST_CACHED, Structure, count, unflatten
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import diagnose_start

# A position counts as an equilibrium within about this share of each coordinate's length from
# one: enough for a value that was typed with four or five digits.
NEAR = 1e-4
ROUNDING = 1e-12  # of the terms that a force is the sum of
_NEWTON_STEPS = 40
# Steady states obey their own equations first, and then balance the forces.
_MECHANICS_WEIGHT = 1e-4
_BENDS = 4  # a coordinate's length, in distances to the first bend; about a radian for a sine
_CREEP = 1e-150  # a rate that is nothing but a sign, and whose square does not underflow


class Plant(CompiledSystem):
    """A compiled system with its own scales: masses, frequencies and lengths.

    The first-order states z are zero where they are not given, unless a method says otherwise.
    """

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.angles = np.isin(system.coords, system.angles)
        places = self.layout.slices
        self.static = np.r_[places.q, places.z]  # the places in x that need not be zero at rest
        self.dynamic = np.r_[places.v, places.z]  # the rows of dx/dt that `rate` gives

    def rest(self, q: np.ndarray, z: ArrayLike = 0.0) -> np.ndarray:
        """Return the state at rest, for one position or for rows of them."""
        x = np.zeros((*np.shape(q)[:-1], self.layout.size))
        x[..., self.layout.slices.q], x[..., self.layout.slices.z] = q, z
        return x

    def frequencies(
        self, q: np.ndarray, u: ArrayLike = 0.0, t: float = 0.0, z: ArrayLike = 0.0
    ) -> np.ndarray:
        """Return each mode's |ω| without damping at each row of positions; 0 where not finite."""
        J = self.with_gain(0.0).stiffness(self.rest(q, z), u, t)[1][:, : self.n, : self.n]
        J = np.where(np.isfinite(J).all(axis=(1, 2), keepdims=True), J, 0)
        return np.sqrt(np.abs(np.linalg.eigvals(J)))

    def weights(self, q: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return the roots of M's diagonal, which bring all coordinates to one unit."""
        masses = np.diag(self.mass_matrix(self.rest(q), t))
        known = np.isfinite(masses) & (masses > 0)
        return np.sqrt(np.where(known, masses, masses[known].min() if known.any() else 1.0))

    def lengths(
        self, q: np.ndarray, u: ArrayLike = 0.0, t: float = 0.0, z: ArrayLike = 0.0
    ) -> np.ndarray:
        """Return the distance from q over which each coordinate's forces change their law.

        An angle's is a radian. Where the forces are linear it is how far they displace the rest.
        It is 0 if the system has no length of its own.
        """
        lengths, n = np.where(self.angles, 1.0, np.inf), self.n
        if self.angles.all():
            return lengths
        plant, weights, x = self.with_gain(0.0), self.weights(q, t), self.rest(q, z)

        def along(way: np.ndarray) -> np.ndarray:
            return q + np.outer(np.r_[DISTANCES, -DISTANCES], way)

        def bend(way: np.ndarray) -> float:
            points = self._points(self.rest(along(way), z), u, t)
            seeds = np.zeros((1, len(plant._shared))), self._points(self.rest(way), 0.0, 0.0)
            a, derivatives = (y[..., :n] for y in plant._rates.jvp(plant._shared, points, *seeds))
            slope = derivatives.reshape(2, -1, n) @ (weights**2 * way)
            force = np.abs(weights * a).max(axis=1).reshape(2, -1) * np.abs(weights * way).max()
            slope[np.abs(slope) * DISTANCES < ROUNDING * force] = 0
            return _BENDS * first_bend(slope, np.abs(q / np.where(way, way, np.inf)).max())

        with np.errstate(all="ignore"):
            for k in np.flatnonzero(~self.angles) if self.system.constraint is None else ():
                lengths[k] = bend(np.eye(n)[k])
            if np.isinf(lengths).any():
                way = np.random.default_rng(0).uniform(0.5, 1, n) / weights
                a, J = (y[0] for y in plant.stiffness(x, u, t))
                size = bend(way) if np.isfinite(a).all() or not self.system.constraint else np.inf
                if size == np.inf and self.system.constraint is not None:
                    size = first_bend(self._constraints(along(way), t)[0][:, 0].reshape(2, -1), 0)
                if size == np.inf:
                    units = self.sizes(x, u, t, 1 / weights)[self.static]
                    rows = _row_sizes(J * units)[:, 0]
                    rows[:n] = np.abs(weights[:, None] * (J * units)[:n]).max() / weights
                    size = np.nanmax((np.abs(a) + plant._terms(x, a, J, u, t)) / rows, initial=0)
                size = size if np.isfinite(size) else 0.0
                lengths = np.where(np.isinf(lengths), size / weights, lengths)
        return np.where(self.angles, 1.0, np.maximum(lengths, np.abs(q)))

    def sizes(
        self,
        x: np.ndarray,
        u: ArrayLike = 0.0,
        t: float = 0.0,
        lengths: np.ndarray | None = None,
        frequency: float = 0.0,
    ) -> np.ndarray:
        """Return the natural size of each part of the state near x.

        A first-order state's is the change that accelerates the mechanism by `frequency`² ×
        `lengths`, directly or through other states. If it has no effect, it is as large as such a
        motion makes it. Both arguments are the system's own by default.
        """
        plant, (q, _, z), n = self.with_gain(0.0), self.layout.unpack(x), self.n
        rate, A, _ = (np.nan_to_num(y[0]) for y in plant.linearized(x, u, t))
        frequency = frequency or np.abs(np.linalg.eigvals(A[self.layout.slices.v, :n])).max() ** 0.5
        frequency = frequency or np.abs(np.linalg.eigvals(A)).max() or 1.0
        if lengths is None and not (lengths := self.lengths(q, u, t, z)).all():
            weights = self.weights(q, t)
            fall = np.abs(weights * rate[:n]).max() / frequency**2
            lengths = np.where(lengths, lengths, fall / weights if fall else 1.0)
        sizes, states = pack(State(lengths, frequency * lengths, 0 * z)), self.dynamic[n:]
        paces = np.maximum(frequency, np.r_[np.zeros(n), np.abs(np.diag(A))[states]])
        with np.errstate(all="ignore"):
            for _ in states:
                for k in states[sizes[states] == 0]:
                    way = np.outer(np.r_[DISTANCES, -DISTANCES], np.eye(len(x))[k])
                    effect = np.abs(plant.rate(x + way, u, t) - rate) / paces / sizes[self.dynamic]
                    sizes[k] = first_reach(effect[:, sizes[self.dynamic] > 0].max(axis=1))
            for _ in states:
                around = x + sizes * np.random.default_rng(0).uniform(-1, 1, (8, len(x)))
                driven = np.nanmax(np.abs(plant.rate(around, u, t)), axis=0, initial=0) / paces
                sizes[states] = np.where(sizes[states], sizes[states], driven[n:])
        return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)

    def _terms(
        self, x: np.ndarray, a: np.ndarray, J: np.ndarray, u: ArrayLike, t: float
    ) -> np.ndarray:
        """Return the size of the terms that cancel in the `stiffness` a and J at x."""
        point = self._points(x, u, t)
        seeds = np.diag(np.r_[self._shared, point[0]])
        dp, dx = np.hsplit(seeds[seeds.any(axis=1) | (np.arange(len(seeds)) == 0)], [-point.size])
        terms = np.abs(np.nan_to_num(self._rates.jvp(self._shared, point, dp, dx[:, None])[1]))
        # Constants show no slope. But a part of Newton's step is lost on them if a is rounding.
        step = np.divide(a, np.diag(J), out=np.zeros(len(a)), where=np.diag(J) != 0)
        moved = self.rate(x - step[:, None] / 100 * np.eye(len(x))[self.static], u, t)
        lost = (np.diag(moved) == a) & (step != 0)
        return terms.sum(axis=(0, 1)) + lost * np.abs(a) / np.finfo(float).eps

    def _constraints(self, q: np.ndarray, t: float) -> tuple[np.ndarray, np.ndarray]:
        """Return g and its Jacobian at each row of positions."""
        with jax.enable_x64(True):
            function = _constraints(self.structure, self.n)
        seeds = np.zeros((self.n, len(self.p))), np.eye(self.n, self.n + 1)[:, None]
        g, columns = function.jvp(self.p, np.c_[q, np.full(len(q), t)], *seeds)
        return np.nan_to_num(g), np.nan_to_num(columns.transpose(1, 2, 0))

    def free_directions(self, q: np.ndarray, units: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return the directions that the constraints leave free, orthonormal in these units."""
        if not self.system._constraints:
            return np.eye(self.n)
        with jax.enable_x64(True):
            function = _rows(self.structure, self.n)
        G = np.nan_to_num(function(self.p, np.r_[q, t][None]).reshape(-1, self.n)) * units
        return np.linalg.svd(G / _row_sizes(G))[2][self.system._ranks[1] :].T

    def stiffness(self, x: np.ndarray, u: ArrayLike, t: float) -> tuple[np.ndarray, ...]:
        """Return `rate`, and its Jacobian by q and z, at each row of states of rest."""
        return self._between_sides(self._stiffness, x, u, t)

    def _between_sides(
        self, f: Callable[..., tuple[np.ndarray, ...]], x: np.ndarray, u: ArrayLike, t: float
    ) -> tuple[np.ndarray, ...]:
        """Return `rate` and its Jacobians, which f gives, at states of rest.

        Friction such as where(v > 0, -c, c) has one side's force there, so the mean stands for it.
        """
        found, creep = f(x, u, t), np.zeros(self.layout.size)
        creep[self.layout.slices.v] = _CREEP * np.sqrt(2 + np.arange(self.n))
        forth, back = self.rate(x + creep, u, t), self.rate(x - creep, u, t)
        with np.errstate(invalid="ignore"):
            off = np.abs(forth + back - 2 * found[0]) - NEAR * np.abs(forth - back)
        if not ((off > _CREEP**0.5) & (forth != back)).any():
            return found
        sides = zip(f(x + creep, u, t), f(x - creep, u, t), strict=True)
        return tuple((a + b) / 2 for a, b in sides)

    def _stiffness(self, x: np.ndarray, u: ArrayLike, t: float) -> tuple[np.ndarray, np.ndarray]:
        points = self._points(x, u, t)
        seeds = np.eye(points.shape[1])[self.static, None]
        no_change = np.zeros((len(seeds), len(self._shared)))
        rate, columns = self._rates.jvp(self._shared, points, no_change, seeds)
        return rate, columns.transpose(1, 2, 0)

    def at_rest(
        self, q: np.ndarray, u: ArrayLike = 0.0, t: float = 0.0, z: ArrayLike = 0.0
    ) -> tuple[np.ndarray, ...]:
        """Return `linearized` at one position, or raise if the equations have no solution there."""
        x = self.rest(q, z)
        a, A, B = (y[0] for y in self._between_sides(self.linearized, x, u, t))
        if not all(np.isfinite(y).all() for y in (a, A, B)):
            with jax.enable_x64(True):
                raise diagnose_start(self.system, self.layout.unpack(x), t, "at rest", FLOAT64)[0]
        return a, A, B

    def imbalance(
        self,
        q: np.ndarray,
        u: ArrayLike = 0.0,
        t: float = 0.0,
        near: float = NEAR,
        z: ArrayLike = 0.0,
    ) -> str | None:
        """Say what changes at q and z, unless they are `near` an equilibrium under the input u."""
        plant, x, n = self, self.rest(q, z), self.n
        if self.system._constraints:
            plant = self.with_gain(self.frequencies(q, u, t, z).max() or 1.0)
        a, A, _ = plant.at_rest(q, u, t, z)
        J, lengths = A[np.ix_(self.dynamic, self.static)], np.abs(x[self.static])
        lengths[:n][self.angles] = 1
        if (np.abs(a) <= near * np.abs(J) @ lengths).all():
            return None
        lengths[:n] = self.lengths(q, u, t, z)
        if self.system.states and lengths[:n].all():
            lengths = np.maximum(lengths, self.sizes(x, u, t, lengths[:n])[self.static])
        weights, slack = self.weights(q, t), np.abs(J) @ lengths
        excess = np.abs(a) - near * slack
        rounding = ROUNDING * (slack + plant._terms(x, a, J, u, t))
        if (worst := weights * excess[:n]).max() > (weights * rounding[:n]).max():
            k = worst.argmax()
            return f"{self.system.coords[k]} accelerates by {a[k]:.3g} there"
        if (changing := (excess > rounding)[n:]).any():
            k = changing.argmax()
            return f"{self.system.states[k]} changes by {a[n + k]:.3g} a second there"
        return None

    def steady(self, q: np.ndarray, u: np.ndarray, t: float = 0.0) -> np.ndarray:
        """Return the first-order states that come nearest to resting at q under the input u."""
        return self._balanced(q, u, t, 0.0, free_input=False)[0] if self.system.states else q[:0]

    def trim(
        self, q: np.ndarray, what: str, t: float = 0.0, near: ArrayLike = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first-order states and the least input that hold the system at q, or raise.

        Of many steady states, it finds those `near` some.
        """
        contact.check_open(self.system, q, t)
        z, u = self._balanced(q, np.zeros(self.m), t, near, free_input=True)
        if cause := self.imbalance(q, u, t, z=z):
            raise InputError(
                f"{what} {listed(q)} cannot be held: it is no equilibrium, and with the best "
                f"constant input {cause}. jp.equilibria lists the positions of rest."
            )
        return z, u

    def _balanced(
        self, q: np.ndarray, u: np.ndarray, t: float, guess: ArrayLike, free_input: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the z, and the u if it is free, that make `rate` least, by Gauss–Newton."""
        states, weights = self.layout.slices.z, self.weights(q, t)
        sizes = self.sizes(self.rest(q), u, t) if self.system.states else np.ones(self.layout.size)

        def solve(z: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            for _ in range(_NEWTON_STEPS):
                a, A, B = self.at_rest(q, u, t, z)
                A, B = A[self.dynamic] * sizes, B[self.dynamic] * free_input
                force = _row_sizes((weights[:, None] * A[: self.n]).ravel()) / _MECHANICS_WEIGHT
                rows = np.r_[weights[:, None] / force, 1 / _row_sizes(A[self.n :])]
                a, J, B = rows[:, 0] * a, rows * A[:, states], rows * B
                inverse = np.linalg.pinv(J, ROUNDING)
                left = B - J @ inverse @ B  # what the input can do, and the states cannot
                left[np.abs(left) < 100 * ROUNDING * np.abs(B).max(axis=0) * bool(J.size)] = 0
                du = _least_squares(left, a - J @ inverse @ a)
                dz = inverse @ (a - B @ du)
                z, u = z - dz * sizes[states], u - du
                if norm(dz) < 1e-14 and norm(du) <= 1e-13 * norm(u):
                    break
            return np.where(np.abs(z) < 1e-14 * sizes[states], 0.0, z), u

        found = solve(np.add(0 * sizes[states], guess), u)
        if self.system.states and self.imbalance(q, found[1], t, z=found[0]):
            other = solve(sizes[states], u)  # a force such as a magnet's has no slope at z = 0
            return found if self.imbalance(q, other[1], t, z=other[0]) else other
        return found

    def periodic(self) -> np.ndarray:
        """Tell which coordinates can turn by 2π with no change in the motion or the gaps."""
        if not self.angles.any():
            return self.angles
        plant, rest, n = self.with_gain(0.0), self.rest(self.system.hanging), self.n
        way = np.random.default_rng(0).uniform(0.2, 0.7, len(rest)) * self.sizes(rest)
        q, v, z = self.layout.unpack(rest + way)
        turned, periodic = q + 2 * np.pi * np.eye(n + 1, n, -1), self.angles
        weights = np.r_[self.weights(q), np.ones(len(z))]
        # One at a time, so that no kind of force hides another.
        cases = [(0 * v, 0 * z, 0.0), (v, 0 * z, 0.0), (0 * v, 0 * z, 0.3), (0 * v, z, 0.0)]
        for *at, u in cases if z.size else cases[:-1]:
            a = weights * plant.rate(pack([turned, *at]), u)
            size = np.r_[[np.abs(a[0, :n]).max()] * n, np.abs(a[0, n:])]
            periodic = periodic & (np.abs(a[1:] - a[0]) <= 1e-9 * size).all(axis=1)
        if self.system._gaps:  # a joint's stops tell its turns apart, as a spring does
            with jax.enable_x64(True):
                gaps = np.array(
                    [contact.gaps(self.system, x, jnp.zeros(())) for x in jax.device_put(turned)]
                )
            periodic = periodic & (np.abs(gaps[1:] - gaps[0]) <= 1e-9 * np.abs(gaps).max()).all(
                axis=1
            )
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
    def g(p: Vector, x: Vector) -> Vector:
        return constraints.values(unflatten(structure, p), x[:n], x[n])

    return functions.Function(g, count(structure), n + 1)


@functools.lru_cache(MOST_CACHED)
def _rows(structure: Structure, n: int) -> functions.Function:
    def G(p: Vector, x: Vector) -> Vector:
        return constraints.jacobian(unflatten(structure, p), x[:n], x[n]).ravel()

    return functions.Function(G, count(structure), n + 1)


def listed(values: np.ndarray) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in values) + ")"
