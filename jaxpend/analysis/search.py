"""The search for positions of rest. A position z is counted in the system's own lengths."""

import itertools

import numpy as np

from jaxpend.analysis.plant import Plant

SOLVED = 1e-11  # of the acceleration's usual size
_RANDOM_STARTS, _MOST_CORNERS = 512, 12  # every corner of up to this many angles is tried
_ITERATIONS, _SAME, _ASIDE = 80, 1e-4, 1e-2
_STRIDE, _LONGER, _SHORTER = 0.05, 1.15, 0.4  # of a walk downhill
_FLAT = 1e-5  # of the usual stiffness
_SCAN, _MOST_TURNS = np.geomspace(1e-3, 1e6, 256), 16  # along each way out from hanging
_MOST_DAMPING, _LAST_DIGIT = 1e12, 1e-15


def generic_direction(n: int) -> np.ndarray:
    """Return a direction that no symmetry maps to itself, along which to break ties."""
    return 1 / np.sqrt(1 + 6 * np.arange(n))


class Search:
    """Starts, and the steps that lead from them to rest. A position is q = `units` · z."""

    def __init__(self, plant: Plant, u: np.ndarray, t: float, count: int = _RANDOM_STARTS) -> None:
        self.u, self.t, self.turns = u, t, plant.periodic()
        lengths = plant.lengths(plant.system.hanging, u, t)
        self.units = np.where(lengths > 0, lengths, 1.0)
        rng, self.rest = np.random.default_rng(0), plant.system.hanging / self.units
        shape, angles = (count, plant.n), np.flatnonzero(plant.angles)
        far = rng.normal(size=shape) * 10 ** rng.uniform(-2, 2, (count, 1))
        reach = np.where(self.turns, 1, rng.choice([1, 3, 9], (count, 1)))
        random = np.where(plant.angles, reach * rng.uniform(-np.pi, np.pi, shape), far)
        corners = np.zeros((2 ** min(len(angles), _MOST_CORNERS), plant.n))
        corners[:, angles[:_MOST_CORNERS]] = list(
            itertools.product((0, np.pi), repeat=min(len(angles), _MOST_CORNERS))
        )
        starts = plant.projected(self.units * (self.rest + np.vstack([corners, random])), t)
        if plant.system.constraint is not None:
            plant = plant.with_gain(np.median(plant.frequencies(starts, u, t).max(axis=1)) or 1.0)
        self.plant = plant

        a, J = self._at(starts / self.units)
        if not (finite := np.isfinite(a + J.sum(axis=2)).all(axis=1)).any():
            plant.at_rest(starts[-1], u, t)
        sizes = np.abs(J[finite]).max(axis=(0, 1))
        self.neutral = sizes <= 1e-12 * sizes.max()
        self.starts = np.where(self.neutral, self.rest, starts / self.units)[finite]
        usual = np.median(np.abs(J[finite]).max(axis=(1, 2)))
        self.size = float(usual or sizes.max() or np.abs(a[finite]).max() or 1.0)

    def _at(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, J = self.plant.stiffness(self.units * z, self.u, self.t)
        with np.errstate(all="ignore"):
            return a / self.units, J * self.units / self.units[:, None]

    def all_starts(self) -> np.ndarray:
        return np.vstack([self.starts, self._downhill(), *self._reversals()])

    def _reversals(self) -> list[np.ndarray]:
        """Return where the force along each length reverses, which may be far beyond the starts."""
        found = []
        for k, side in itertools.product(
            np.flatnonzero(~self.plant.angles & ~self.neutral), (1, -1)
        ):
            z = self.rest + np.outer(side * _SCAN, np.eye(self.plant.n)[k])
            a = self.plant.rate(np.c_[self.units * z, 0 * z], self.u, self.t)[:, k]
            found.append(z[1:][np.sign(a[1:]) * np.sign(a[:-1]) < 0][:_MOST_TURNS])
        return found

    def _downhill(self) -> np.ndarray:
        """Return where walks along the force come to rest. Newton's method misses narrow wells."""
        z, last = self.starts.copy(), 0 * self.starts
        stride = np.full((len(z), 1), _STRIDE)
        with np.errstate(all="ignore"):
            for _ in range(_ITERATIONS):
                a = self.plant.rate(np.c_[self.units * z, 0 * z], self.u, self.t)
                a = a / self.units * ~self.neutral
                way = np.nan_to_num(a / np.linalg.norm(a, axis=1, keepdims=True))
                stride *= np.where(np.sum(way * last, axis=1, keepdims=True) < 0, _SHORTER, _LONGER)
                z, last = z + stride * way, way
        return z[(stride[:, 0] < _STRIDE) & last.any(axis=1)]

    def solve(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take Levenberg–Marquardt steps from all starts at once. Return them, and their misfit."""
        z, (a, J), damping = z.copy(), self._at(z), np.full(len(z), 1e-3)
        with np.errstate(all="ignore"):
            for _ in range(_ITERATIONS):
                misfit, normal = np.linalg.norm(a, axis=1), J.mT @ J
                floor = damping * misfit * self.size + 1e-14 * np.trace(normal, axis1=1, axis2=2)
                damped = normal + (floor[:, None, None] + 1e-300) * np.eye(len(J.T))
                step = np.linalg.solve(damped, J.mT @ a[..., None])[..., 0]
                step /= np.maximum(1, np.abs(step * self.plant.angles).max(axis=1, keepdims=True))
                step[:, self.neutral] = 0
                if not (np.abs(step) > _LAST_DIGIT * (1 + np.abs(z))).any():
                    break
                new_a, new_J = self._at(z - step)
                better = np.linalg.norm(new_a, axis=1) < misfit
                better &= np.isfinite(new_J).all(axis=(1, 2))
                z[better], a[better], J[better] = (z - step)[better], new_a[better], new_J[better]
                damping = np.where(better, damping / 5, np.minimum(damping * 10, _MOST_DAMPING))
            # A force that only fades with distance has no root out there.
            away, slope = z - self.rest, np.abs(J).max(axis=(1, 2))
            beyond = np.abs(np.nan_to_num(self._at(z + away / 2)[0])).max(axis=1) + slope
            faded = (beyond < _FLAT * self.size) & (np.abs(away).max(axis=1) > 1)
            misfit = np.linalg.norm(a, axis=1) / np.maximum(self.size, slope)
        return z, np.where(faded | np.isnan(misfit), np.inf, misfit)

    def apart(self, z: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.where(
            self.turns, np.pi - (np.pi - (z - other) + 1e-9) % (2 * np.pi) + 1e-9, z - other
        )

    def same(self, z: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Tell which rows are the position `other`."""
        return np.abs(self.apart(z, other)).max(axis=1) <= _SAME * (1 + np.abs(other).max())

    def tidied(self, z: np.ndarray) -> np.ndarray:
        z = self.apart(z, np.zeros(self.plant.n))
        quarters = np.round(z / (np.pi / 2)) * (np.pi / 2) * self.plant.angles
        return np.where(np.abs(z - quarters) < 1e-11, quarters + 0.0, z)

    def distinct(self, roots: np.ndarray) -> list[np.ndarray]:
        """Return each position once, the nearest to hanging first."""
        roots, found = self.tidied(roots), []
        away = self.apart(roots, self.rest)
        distances = np.linalg.norm(away, axis=1) + _SAME * away @ generic_direction(self.plant.n)
        roots = roots[np.argsort(distances, kind="stable")]
        while len(roots):
            found.append(roots[0])
            roots = roots[~self.same(roots, roots[0])]
        return found

    def judged(self, z: np.ndarray) -> tuple[bool, np.ndarray, bool]:
        """Return whether a root is stable, its eigenvalues, and whether it is isolated."""
        plant, held, q, rate = self.plant, ~self.neutral, self.units * z, np.sqrt(self.size)
        units = np.r_[self.units, rate * self.units]
        A = plant.at_rest(q, self.u, self.t)[1] * units / units[:, None] / rate
        poles = np.linalg.eigvals(A)
        poles, isolated = poles[np.argsort(-poles.real)], True
        _, sizes, axes = np.linalg.svd(A[plant.n :, : plant.n][:, held])
        flat = axes[sizes < _FLAT]
        stable = poles[0].real <= (_FLAT**0.5 if len(flat) else 1e-7)
        for axis in flat:  # where the slope says nothing, look to either side
            aside = np.zeros((2, plant.n))
            aside[:, held] = _ASIDE * axis, -_ASIDE * axis
            moved, misfit = self.solve(z + aside)
            if ((misfit < SOLVED) & (np.linalg.norm(moved - z, axis=1) > _ASIDE / 2)).all():
                isolated = False
            else:
                M = self.units[:, None] * plant.mass_matrix(np.r_[q, 0 * q], self.t) * self.units
                stable &= (np.sum(self._at(z + aside)[0] @ M * aside, axis=1) < 0).all()
        return bool(stable), rate * poles, isolated
