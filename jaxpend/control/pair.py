"""The pair (A, B) of a linear system, in units of its own, and whether it can be stabilised."""

from typing import NamedTuple, TypeVar

import jax
import numpy as np
import scipy.linalg

from jaxpend._errors import InputError
from jaxpend.mechanics.state import State, pack, state_layout
from jaxpend.mechanics.system import System

Array = TypeVar("Array", np.ndarray, jax.Array)

_RANK = 1e-8  # of a matrix's size, below which a singular value is rounding
_UNDAMPED = 1e-7  # likewise, a rate of decay


class Units(NamedTuple):
    """The sizes of the states and of the inputs, and a rate in 1/s."""

    x: np.ndarray
    u: np.ndarray
    pace: float

    def scaled(self, A: Array, B: Array) -> tuple[Array, Array]:
        """Return A and B in these units."""
        rows = self.pace * self.x[:, None]
        return A * self.x / rows, B * self.u / rows

    def weights(self, Q: np.ndarray, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Q and R in these units."""
        return Q * np.outer(self.x, self.x) / self.pace, R * np.outer(self.u, self.u) / self.pace

    @property
    def gain(self) -> np.ndarray:
        """The unit of each entry of a gain."""
        return self.u[:, None] / self.x


class Pair(NamedTuple):
    """dx/dt = A x + B u, where x = (q, v, z). A and B may have a leading axis of times."""

    A: np.ndarray
    B: np.ndarray
    inertia: np.ndarray  # of each coordinate, which makes lengths and angles comparable

    @property
    def places(self) -> State:
        """The slices of q, v and z in x."""
        n = len(self.inertia)
        return state_layout(n, self.A.shape[-1] - 2 * n).slices

    def units(self, pace: float) -> Units:
        """Return the units in which the coordinates weigh alike and B's columns have size one.

        A first-order state's unit has an effect of size one; failing that, a cause of size one.
        """
        q, z = self.inertia**-0.5, self.places.z
        A = np.abs(self.A).reshape(-1, *self.A.shape[-2:]).max(axis=0)
        x, paces = pack(State(q, pace * q, 0 * A[0, z])), np.maximum(pace, np.diag(A))
        for _ in x[z]:
            effect = (A[x > 0, z] / (paces * x)[x > 0, None]).max(axis=0)
            np.divide(1, effect, out=x[z], where=(x[z] == 0) & (effect > 0))
        for _ in x[z]:
            x[z] = np.where(x[z], x[z], (A @ x / paces)[z])
        x = np.where(x, x, 1.0)
        effect = np.linalg.norm(self.B / (pace * x[:, None]), axis=-2)
        effect = np.atleast_2d(effect).max(axis=0)
        return Units(x, 1 / np.where(effect > 0, effect, 1), pace)

    def scaled(self, units: Units) -> tuple[np.ndarray, np.ndarray]:
        """Return A and B in the given units."""
        return units.scaled(self.A, self.B)

    @property
    def pace(self) -> float:
        """The rate of the fastest free motion, roughly; zero for free masses."""
        (q, v, z), root = self.places, np.sqrt(self.inertia)
        K, C = (np.linalg.norm(self.A[v, part] * root[:, None] / root, 2) for part in (q, v))
        return float(max(K**0.5, C) or np.abs(np.linalg.eigvals(self.A[z, z])).max(initial=0))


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


def check_stabilisable(pair: Pair, system: System, where: str) -> None:
    margin, growth, shape = stabilisability(pair)
    if margin < _RANK:
        q, v, z = system._layout.unpack(shape)
        sizes = np.r_[np.hypot(q, v), z]
        names = ", ".join(np.array(system.coords + system.states)[sizes > 0.3 * sizes.max()])
        how = f"grows at {growth:.3g}/s" if growth else "does not decay"
        raise InputError(
            f"The pair (A, B) {where} cannot be stabilised: a motion of {names} {how}, and no "
            "input acts on it. Add an input, or change the parameters that make it so."
        )
