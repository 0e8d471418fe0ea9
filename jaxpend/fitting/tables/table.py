"""What a kind of table tells the regression."""

import abc
from typing import Any

import numpy as np
from scipy.special import fdtrc

from jaxpend.fitting.sensors import Channel
from jaxpend.fitting.tables.turning import TurningPoints

_CHANCE = 1e-3  # below which a trend is real


class TurningTable(abc.ABC):
    """Measured turning points. Its w is the system's numbers, its `own`, and the angle's offset."""

    source: str
    notes: list[str]
    channels: tuple[Channel, ...]
    measured: np.ndarray  # (rows, channels)
    sizes: np.ndarray  # of the channels' signals, against which a misfit counts
    own: dict[str, float]  # its unknowns, with a first guess
    given: tuple[str, ...] = ()  # the parameters that it sets, row by row
    shows_friction: bool = False
    shows_offset: bool = False

    @abc.abstractmethod
    def predict(
        self, turns: TurningPoints, w: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the channels, and their derivatives by the `free` places in w, on a first axis."""

    @abc.abstractmethod
    def problems(self, residuals: np.ndarray) -> list[str]:
        """Say how the model fails, given measured less modelled."""

    @abc.abstractmethod
    def samples(self, residuals: np.ndarray) -> dict[str, Any]:
        """Return the fields of a `Fit` that describe the rows."""

    def rates(self, half_period: float) -> np.ndarray:
        """Return rates like those of the recorded motion, (N, 1)."""
        return np.zeros((0, 1))


def trend(x: np.ndarray, y: np.ndarray, degree: int) -> np.polynomial.Polynomial:
    """Return the polynomial through the points, or zero if scatter could have made it."""
    degree = min(degree, len(np.unique(x)) - 1, len(x) - 3)
    if degree > 0 and y.var():
        curve = np.polynomial.Polynomial.fit(x, y, degree)
        left, spare = max(np.var(y - curve(x)), 1e-300), len(x) - degree - 1
        if fdtrc(degree, spare, (y.var() / left - 1) * spare / degree) < _CHANCE:
            return curve
    return np.polynomial.Polynomial([0.0])
