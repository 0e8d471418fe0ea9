"""The pair (A, B) of a linear system, in units of its own, and whether it can be stabilised."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxpend._errors import InputError

_RANK = 1e-8  # of a matrix's size, below which a singular value is rounding
_UNDAMPED = 1e-7  # likewise, a rate of decay


class Units(NamedTuple):
    """The sizes of the states and of the inputs, and a rate in 1/s."""

    x: np.ndarray
    u: np.ndarray
    pace: float

    def weights(self, Q: np.ndarray, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Q and R in these units."""
        return Q * np.outer(self.x, self.x) / self.pace, R * np.outer(self.u, self.u) / self.pace

    @property
    def gain(self) -> np.ndarray:
        """The unit of each entry of a gain."""
        return self.u[:, None] / self.x


class Pair(NamedTuple):
    """dx/dt = A x + B u, where x = (q, v). A and B may have a leading axis of times."""

    A: np.ndarray
    B: np.ndarray
    inertia: np.ndarray  # of each coordinate, which makes lengths and angles comparable

    def units(self, pace: float) -> Units:
        """Return the units in which the coordinates weigh alike and B's columns have size one."""
        x = np.r_[self.inertia**-0.5, pace * self.inertia**-0.5]
        effect = np.linalg.norm(self.B / (pace * x[:, None]), axis=-2)
        effect = np.atleast_2d(effect).max(axis=0)
        return Units(x, 1 / np.where(effect > 0, effect, 1), pace)

    def scaled(self, units: Units) -> tuple[np.ndarray, np.ndarray]:
        """Return A and B in the given units."""
        rows = units.pace * units.x[:, None]
        return self.A * units.x / rows, self.B * units.u / rows

    @property
    def pace(self) -> float:
        """The rate of the fastest free motion, roughly; zero for free masses."""
        n, root = len(self.inertia), np.sqrt(self.inertia)
        stiffness, damping = (x * root[:, None] / root for x in np.hsplit(self.A[n:], 2))
        return float(max(np.linalg.norm(stiffness, 2) ** 0.5, np.linalg.norm(damping, 2)))


def zero_order_hold(A: np.ndarray, B: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return A and B of one step under a held input. Leading axes are a batch."""
    size = A.shape[-1]
    whole = np.zeros((*A.shape[:-2], *[size + B.shape[-1]] * 2))
    whole[..., :size, :] = np.concatenate([A, B], axis=-1)
    moved = scipy.linalg.expm(whole * step)[..., :size, :]
    return moved[..., :size], moved[..., size:]


class Weakest(NamedTuple):
    """The mode that does not decay and is nearest to having no input."""

    margin: float  # 1 if every mode decays
    growth: float  # in 1/s
    shape: np.ndarray


def stabilisability(pair: Pair, usual_B: np.ndarray | None = None) -> Weakest:
    """Apply the test of Popov, Belevitch and Hautus.

    The margin is the least singular value of [A − λI, B], relative to the size of A. The columns
    of `usual_B` count as whole; by default B's own.
    """
    reference = pair if usual_B is None else pair._replace(B=usual_B)
    units = reference.units(pair.pace or 1.0)  # free masses look alike at any pace
    A, B = pair.scaled(units)
    size, weakest = np.linalg.norm(A, 2), Weakest(1.0, 0.0, np.zeros(len(A)))
    for rate in np.linalg.eigvals(A):
        if rate.real >= -_UNDAMPED * size:
            shapes, values, _ = np.linalg.svd(np.hstack([A - rate * np.eye(len(A)), size * B]))
            if values[-1] / size < weakest.margin:
                growth = units.pace * rate.real * (rate.real > _UNDAMPED * size)
                weakest = Weakest(values[-1] / size, growth, np.abs(shapes[:, -1]))
    return weakest


def check_stabilisable(pair: Pair, coords: tuple[str, ...], where: str) -> None:
    margin, growth, shape = stabilisability(pair)
    if margin < _RANK:
        sizes = np.hypot(*np.split(shape, 2))
        names = ", ".join(
            name for name, x in zip(coords, sizes, strict=True) if x > 0.3 * sizes.max()
        )
        how = f"grows at {growth:.3g}/s" if growth else "does not decay"
        raise InputError(
            f"The pair (A, B) {where} cannot be stabilised: a motion of {names} {how}, and no "
            "input acts on it. Add an input, or change the parameters that make it so."
        )
