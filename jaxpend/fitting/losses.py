"""Losses of a residual z, in standard deviations, that are z² near zero."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxpend._types import Numbers

# These keep 95% of the efficiency of squares on normal noise.
_HUBER, _CAUCHY = 1.345, 2.385


class Loss(NamedTuple):
    value: Callable[[Numbers, ModuleType], Numbers]  # of z and the array namespace
    weight: Callable[[np.ndarray], np.ndarray]  # value′ / 2z
    bend: Callable[[np.ndarray], np.ndarray]  # value″ / 2


LOSSES = {
    "squared": Loss(lambda z, xp: z**2, np.ones_like, np.ones_like),
    "huber": Loss(
        lambda z, xp: z**2 - xp.maximum(xp.abs(z) - _HUBER, 0) ** 2,
        lambda z: _HUBER / np.maximum(np.abs(z), _HUBER),
        lambda z: np.abs(z) < _HUBER,
    ),
    "cauchy": Loss(
        lambda z, xp: _CAUCHY**2 * xp.log1p((z / _CAUCHY) ** 2),
        lambda z: 1 / (1 + (z / _CAUCHY) ** 2),
        lambda z: (1 - (z / _CAUCHY) ** 2) / (1 + (z / _CAUCHY) ** 2) ** 2,
    ),
}
