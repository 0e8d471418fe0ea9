"""The positions at which a system can rest."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxpend._arguments import real_number
from jaxpend._errors import InputError
from jaxpend.analysis.linear import constant_input
from jaxpend.analysis.plant import Plant, listed
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import check_single
from jaxpend.simulation.summary import Summarised, Table

_RANDOM_STARTS, _MOST_CORNERS = 512, 12  # every corner of up to this many angles is tried
_ITERATIONS, _SAME, _ASIDE = 80, 1e-4, 1e-2
_STRIDE, _LONGER, _SHORTER = 0.05, 1.15, 0.4  # of a walk downhill
_SOLVED = 1e-11  # of the acceleration's usual size
_FLAT = 1e-5  # of the largest stiffness
_MOST_LISTED = 32


class Equilibrium(NamedTuple):
    """A position of rest.

    Attributes:
        q: The position. An angle that can turn freely is from −π to π.
        stable: Whether small motions stay small, but for a drift in the `neutral` coordinates.
        eigenvalues: Those of the linearised system, the fastest growing first.
        neutral: The coordinates on which nothing depends, such as a cart's.
        isolated: False if this stands for a whole curve of equilibria, those coordinates aside.
    """

    q: np.ndarray
    stable: bool
    eigenvalues: np.ndarray
    neutral: tuple[str, ...]
    isolated: bool

    def __repr__(self) -> str:
        remarks = ["stable" if self.stable else "unstable"]
        remarks += ["one of a continuum"] * (not self.isolated)
        remarks += [f"at any {name}" for name in self.neutral]
        return f"{listed(self.q)}: {', '.join(remarks)}"


class Equilibria(Summarised, list[Equilibrium]):
    """A list that prints one equilibrium a row, or why there is none."""

    _coords: tuple[str, ...] = ()
    _why_none = ""

    def _table(self) -> Table:
        rows = {str(k): repr(x) for k, x in enumerate(self[:_MOST_LISTED])}
        if len(self) > _MOST_LISTED:
            rows["…"] = f"and {len(self) - _MOST_LISTED:,} more"
        return Table(f"Equilibria ({', '.join(self._coords)})" if self else self._why_none, rows)


def equilibria(system: System, u: Any = None, *, t: float | None = None) -> list[Equilibrium]:
    """Return the positions at which the system can rest, the stable ones first.

    They are found by Newton's method from many starts: each angle up or down, random ones, and
    where those lead downhill. If there is none, the list is empty and prints why.

    Args:
        system: The system.
        u: A constant input; zero by default.
        t: The time at which to freeze a system that reads it.
    """
    check_single(system, "equilibria")
    if t is None and system._time_dependent:
        raise InputError(
            f"{system.name} depends on the time, so its stability cannot be read off one instant. "
            "Give t= to freeze it there all the same."
        )
    u, t = constant_input(system, u), real_number("t", t or 0.0)
    search = _Search(Plant(system), u, t)
    q, misfit = search.solve(np.vstack([search.starts, search.downhill()]))
    found, roots = Equilibria(), search.tidied(q[misfit < _SOLVED])
    roots = roots[
        np.argsort(np.linalg.norm(search.apart(roots, system.hanging), axis=1), kind="stable")
    ]
    while len(roots):
        new = search.judged(roots[0])
        if new.isolated or not any(_alike(new, old) for old in found):
            found.append(new)
        roots = roots[
            np.abs(search.apart(roots, roots[0])).max(axis=1) > _SAME * (1 + np.abs(roots[0]).max())
        ]
    found._coords = system.coords
    found.sort(key=lambda x: not x.stable)
    if not found:
        nearest = search.tidied(q[[np.argmin(misfit)]])[0]
        under = f" under u = {listed(u)}" * bool(u.any())
        cause = search.plant.imbalance(nearest, u, t) or "the forces do not quite balance there"
        found._why_none = f"No equilibrium{under}. The nearest is {listed(nearest)}, but {cause}."
    return found


def _alike(a: Equilibrium, b: Equilibrium) -> bool:
    return not b.isolated and a.stable == b.stable


class _Search:
    def __init__(self, plant: Plant, u: np.ndarray, t: float) -> None:
        self.plant, self.u, self.t, self.turns = plant, u, t, plant.periodic()
        rng, rest = np.random.default_rng(0), plant.system.hanging
        shape, angles = (_RANDOM_STARTS, plant.n), np.flatnonzero(plant.angles)
        far = rng.normal(size=shape) * 10 ** rng.uniform(-2, 2, (shape[0], 1))
        reach = np.where(self.turns, 1, rng.choice([1, 3, 9], (shape[0], 1)))
        random = np.where(plant.angles, reach * rng.uniform(-np.pi, np.pi, shape), far)
        corners = np.zeros((2 ** min(len(angles), _MOST_CORNERS), plant.n))
        corners[:, angles[:_MOST_CORNERS]] = list(
            itertools.product((0, np.pi), repeat=min(len(angles), _MOST_CORNERS))
        )
        self.starts = plant.projected(rest + np.vstack([corners, random]), t)

        a, J = self._at(self.starts)
        if not (finite := np.isfinite(a + J.sum(axis=2)).all(axis=1)).any():
            plant.at_rest(self.starts[-1], u, t)
        sizes = np.abs(J[finite]).max(axis=(0, 1))
        self.neutral = sizes <= 1e-12 * sizes.max()
        self.starts = np.where(self.neutral, rest, self.starts)[finite]
        self.size = float(np.median(np.abs(J[finite]).max(axis=(1, 2)))) or 1.0

    def _at(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, A, _ = self.plant.linearized(np.c_[q, 0 * q], self.u, self.t)
        return a, A[:, self.plant.n :, : self.plant.n]

    def downhill(self) -> np.ndarray:
        """Return where walks along the force come to rest. Newton's method misses narrow wells."""
        q, last = self.starts.copy(), 0 * self.starts
        stride = np.full((len(q), 1), _STRIDE)
        with np.errstate(all="ignore"):
            for _ in range(_ITERATIONS):
                a = self.plant.acceleration(np.c_[q, 0 * q], self.u, self.t) * ~self.neutral
                way = np.nan_to_num(a / np.linalg.norm(a, axis=1, keepdims=True))
                stride *= np.where(np.sum(way * last, axis=1, keepdims=True) < 0, _SHORTER, _LONGER)
                q, last = q + stride * way, way
        return q[(stride[:, 0] < _STRIDE) & last.any(axis=1)]

    def solve(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take Levenberg–Marquardt steps from all starts at once. Return them, and their misfit."""
        q, (a, J), damping = q.copy(), self._at(q), np.full(len(q), 1e-3)
        with np.errstate(all="ignore"):
            for _ in range(_ITERATIONS):
                misfit = np.linalg.norm(a, axis=1)
                normal = J.mT @ J
                floor = (
                    damping * misfit * self.size
                    + 1e-14 * np.trace(normal, axis1=1, axis2=2)
                    + 1e-300
                )
                step = np.linalg.solve(
                    normal + floor[:, None, None] * np.eye(len(J.T)), J.mT @ a[..., None]
                )[..., 0]
                step /= np.maximum(1, np.abs(step * self.plant.angles).max(axis=1, keepdims=True))
                step[:, self.neutral] = 0
                new_a, new_J = self._at(q - step)
                better = (np.linalg.norm(new_a, axis=1) < misfit) & np.isfinite(new_J).all(
                    axis=(1, 2)
                )
                q[better], a[better], J[better] = (q - step)[better], new_a[better], new_J[better]
                damping = np.where(better, damping / 5, np.minimum(damping * 10, 1e12))
        # A force that only fades with distance has no root out there.
        away = q - self.plant.system.hanging
        beyond = np.abs(self._at(q + away / 2)[0]).max(axis=1) + np.abs(J).max(axis=(1, 2))
        faded = (beyond < _FLAT * self.size) & (np.abs(away).max(axis=1) > 1)
        return q, np.where(faded, np.inf, np.linalg.norm(a, axis=1) / self.size)

    def apart(self, q: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.where(
            self.turns, np.pi - (np.pi - (q - other) + 1e-9) % (2 * np.pi) + 1e-9, q - other
        )

    def tidied(self, q: np.ndarray) -> np.ndarray:
        q = self.apart(q, np.zeros(self.plant.n))
        quarters = np.round(q / (np.pi / 2)) * (np.pi / 2) * self.plant.angles
        return np.where(np.abs(q - quarters) < 1e-11, quarters + 0.0, q)

    def judged(self, q: np.ndarray) -> Equilibrium:
        plant, held = self.plant, ~self.neutral
        _, A, _ = plant.at_rest(q, self.u, self.t)
        poles = np.linalg.eigvals(A)
        poles, isolated = poles[np.argsort(-poles.real)], True
        _, sizes, axes = np.linalg.svd(A[plant.n :, : plant.n][:, held])
        flat = axes[sizes < _FLAT * self.size]
        stable = poles[0].real <= (_FLAT**0.5 if len(flat) else 1e-7) * np.sqrt(self.size)
        for axis in flat:  # where the slope says nothing, look to either side
            aside = np.zeros((2, plant.n))
            aside[:, held] = _ASIDE * axis, -_ASIDE * axis
            moved, misfit = self.solve(q + aside)
            if ((misfit < _SOLVED) & (np.linalg.norm(moved - q, axis=1) > _ASIDE / 2)).all():
                isolated = False
            else:
                stable &= (
                    np.sum(
                        self._at(q + aside)[0] @ plant.mass_matrix(np.r_[q, 0 * q], self.t) * aside,
                        axis=1,
                    )
                    < 0
                ).all()
        neutral = tuple(
            name for name, x in zip(plant.system.coords, self.neutral, strict=True) if x
        )
        return Equilibrium(q, bool(stable), poles, neutral, isolated)
