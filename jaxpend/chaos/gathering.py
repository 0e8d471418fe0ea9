"""Gather finished tiles into a map."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxpend.chaos import tally
from jaxpend.chaos.result import ChaosMap
from jaxpend.chaos.tiles import Box


class InMemory:
    """Where the tiles go if there is no store. `tile_store.TileStore` has the same methods."""

    def __init__(self) -> None:
        self.records, self.arrays = dict[int, np.ndarray](), []

    def begin(self, outline: ChaosMap, dtypes: list[np.dtype], side: int) -> None:
        self.outline, self.side = outline, side
        self.arrays = [np.empty((len(outline.y), len(outline.x)), dtype) for dtype in dtypes]

    def write(self, k: int, box: Box, arrays: list[np.ndarray], record: np.ndarray) -> None:
        for whole, part in zip(self.arrays, arrays, strict=True):
            whole[box] = part
        self.records[k] = record

    def result(self) -> ChaosMap:
        return finished(self.outline, self.arrays, self.records)


def finished(outline: ChaosMap, arrays: list[Any], records: dict[int, np.ndarray]) -> ChaosMap:
    """Return the result, given its arrays and each tile's figures and counts of changed pixels."""
    rows = np.array([records[k] for k in sorted(records)])
    figures, counts = np.hsplit(rows, [-len(outline._kinds)])
    # A store of an earlier release lacks the last figures.
    figures = np.pad(figures, [(0, 0), (0, len(tally.FIGURES) - figures.shape[1])])
    stats, names = tally.named(tally.combine(figures)) | outline.stats, outline._names
    fields: dict[str, Any] = {"measures": dict(zip(names, arrays, strict=False))}
    if outline.excluded is not None:
        fields["excluded"] = arrays[len(names)]
    if outline.changes is not None:
        fields["changes"] = dict(zip(names, arrays[-len(names) :], strict=True))
        pixels = len(outline.x) * len(outline.y) - stats["excluded"]
        stats |= verification(outline, pixels, counts.sum(axis=0))
    return dataclasses.replace(outline, stats=stats, **fields)


def verification(outline: ChaosMap, pixels: float, changed: Iterable[float]) -> dict[str, Any]:
    counts = dict(zip(outline._names, map(round, changed), strict=True))
    return {"verified": pixels, "changed": counts}
