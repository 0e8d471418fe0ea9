"""What the picture of a map reads, and how its arrays are read when they are large."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxpend.results.origin import Origin

OVERVIEW_SIDE = 2048  # a larger map is thinned for its summary and its plot, to bound the memory
ALIGNED = {"float64": 1e-8, "float32": 1e-5}  # a smaller SALI or GALI counts as chaos
_BAND_PIXELS = 2**22
_MOST_NAMED = 6  # of an attractor's coordinates
_NOISE = 1e-6  # of the map's extent: a smaller coordinate of an attractor is zero

Layer = Any  # (rows, columns), in NumPy or in a Zarr store


class Map(Protocol):
    """Measures over a plane, as `jp.ChaosMap` describes them."""

    _origin: Origin
    _kinds: tuple[tuple[str, str], ...]
    x: np.ndarray
    y: np.ndarray
    horizon: float
    attractors: np.ndarray | None
    headroom: np.ndarray | None

    @property
    def x_axis(self) -> tuple[str, float, float]: ...
    @property
    def y_axis(self) -> tuple[str, float, float]: ...
    @property
    def attractor_kinds(self) -> tuple[str, ...] | None: ...
    def __getitem__(self, name: str) -> Layer: ...
    def _label(self, name: str) -> str: ...
    def _masks(self, name: str, grey: bool) -> tuple[Layer | None, Layer | None]: ...


class Attractor(NamedTuple):
    """One of a map's attractors, as a key shows it."""

    words: str  # what it is, and where if it is one point
    state: dict[str, float] | None  # that point, by name


def attractors_in(chaos: Map) -> list[Attractor]:
    """Return the attractors of a map of basins, in the order of their numbers."""
    assert chaos.attractors is not None
    origin, numbers = chaos._origin, chaos.attractors[:, -1]
    names, found = origin.coords + origin.rates + origin.states, []
    axes = (chaos.x_axis, chaos.y_axis)
    extent = min((high - low for name, low, high in axes if name in origin.coords), default=1e-3)
    for number in range(int(numbers.max()) + 1):
        points = np.unique(chaos.attractors[numbers == number, :-1], axis=0)
        kind = chaos.attractor_kinds[number] if chaos.attractor_kinds else ""
        if len(points) != 1:
            found.append(Attractor(kind or f"{len(points)} states", None))
            continue
        q = points[0, : len(origin.coords)]
        q = np.where(np.abs(q) < _NOISE * max(extent, np.abs(q).max()), 0, q)
        place = [f"{name} = {x:.3g}" for name, x in zip(origin.coords, q, strict=True)]
        place[_MOST_NAMED:] = ["…"] * (len(place) > _MOST_NAMED)
        state = dict(zip(names, points[0].tolist(), strict=True))
        found.append(Attractor(f"{kind}, " * bool(kind) + f"at {', '.join(place)}", state))
    return found


def largest_stable(tol: float) -> float:
    """Return the largest multiplier that counts as stable: 1, with room for a solve's error."""
    return 1 + 100 * max(tol, 1e-12)


def bands(array: Layer) -> list[slice]:
    """Return runs of rows that are small enough to hold."""
    height = 2 ** int(math.log2(max(1, _BAND_PIXELS // array.shape[1])))
    return [slice(top, top + height) for top in range(0, array.shape[0], height)]


def overview(array: Layer) -> np.ndarray:
    """Return the array, thinned to at most `OVERVIEW_SIDE` each way."""
    down, across = (math.ceil(side / OVERVIEW_SIDE) for side in array.shape)
    return np.asarray(array[down // 2 :: down, across // 2 :: across])
