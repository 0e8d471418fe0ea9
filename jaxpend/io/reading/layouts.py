"""Layouts that the numbers themselves give away, where the names do not."""

import itertools

import numpy as np

from jaxpend._errors import InputError
from jaxpend.io.reading import units, vocabulary
from jaxpend.io.reading.table import Column, RawTable
from jaxpend.mechanics.system import System

Pair = tuple[Column, Column]
_STEADY = 0.05  # a distance that varies by less, relative to its size, is that of a rigid link
_FOLLOWS = 0.8  # the correlation of a rate with its coordinate's differences


def marker_pairs(columns: list[Column]) -> list[Pair]:
    """Return the columns that are named alike but for x and y."""

    def named(column: Column, axis: str) -> tuple[str, ...] | None:
        words, unit = vocabulary.words(column.name), units.find(column.unit)
        kind = vocabulary.meaning(column.name, "").kind
        if (
            axis not in words
            or kind not in ("", "coordinate")
            or (unit and unit.kind not in ("length", "pixels"))
        ):
            return None
        return None if words[:-1] in (("a",), ("p",)) else tuple(x for x in words if x != axis)

    pairs = [
        (x, y)
        for x, y in itertools.pairwise(columns)
        if named(x, "x") is not None and named(x, "x") == named(y, "y")
    ]
    # Tracker may add the same points again in pixels.
    plain = [pair for pair in pairs if "pixel" not in vocabulary.words(pair[0].name)]
    return [pair for pair in plain or pairs if np.isfinite(pair[0].values + pair[1].values).any()]


def is_trackers_angle(columns: list[Column] | None) -> bool:
    """Tracker writes no unit for its angles, and takes them about its origin, not the pivot."""
    if not columns or columns[0].unit:
        return False
    return (
        vocabulary.words(columns[0].name) == ("theta", "r")
        or np.nanmax(np.abs(columns[0].values), initial=0) > 2 * np.pi
    )


def _points(pair: Pair) -> np.ndarray:
    return pair[0].values + 1j * pair[1].values


def as_markers(pairs: list[Pair]) -> dict[str, list[Column]]:
    """Take a point that stays where it is for the pivot."""
    spreads = [np.nanstd(_points(pair)) for pair in pairs]
    pivot = [pairs[int(np.argmin(spreads))]] if min(spreads) < _STEADY * max(spreads) else []
    markers = [column for pair in pairs if pair not in pivot for column in pair]
    return {"markers": markers, "pivot": [column for pair in pivot for column in pair]}


def by_position(
    table: RawTable, system: System, columns: list[Column], time: list[Column]
) -> dict[str, list[Column]]:
    """Match columns of no known name as coordinates, then rates, then inputs, or as points."""
    n, names = len(system.coords), (*system.coords, *system.rates, *system.inputs)
    t = time[0].values if time else np.arange(len(table.lines), dtype=float)
    if len(columns) == n and not (
        n == 1 and vocabulary.words(columns[0].name) in (("x",), ("y",)) and system.angles
    ):
        return {name: [column] for name, column in zip(names, columns, strict=False)}
    if not columns or any(column.name for column in columns):
        return {}
    if len(columns) in (2 * n, len(names)) and all(
        abs(rate_ratio(t, q.values, v.values)[1]) > _FOLLOWS
        for q, v in zip(columns[:n], columns[n:], strict=False)
    ):
        return {name: [column] for name, column in zip(names, columns, strict=False)}
    pairs = list(zip(columns[::2], columns[1::2], strict=False))
    if system.angles == system.coords and len(columns) == 2 * n + 2:
        links = np.abs(np.diff([_points(pair) for pair in pairs], axis=0))
        if (np.nanstd(links, axis=1) < _STEADY * np.nanmean(links, axis=1)).all():
            return as_markers(pairs)
    raise InputError(
        f"{table.source} has no header, and its {len(table.columns)} columns do not show what they "
        f"are. Say so, counting from 0, as in columns={{'t': 0, {system.coords[0]!r}: 1}}, or "
        "{'markers': [1, 2]} for positions in a picture. If commas are decimal marks, separate "
        "the columns by semicolons."
    )


def rate_ratio(t: np.ndarray, q: np.ndarray, v: np.ndarray) -> tuple[float, float]:
    """Return a rate's size relative to its coordinate's differences, and their correlation."""
    seen = np.isfinite(t + q + v)
    t, q, v = t[seen], q[seen], v[seen]
    best = (1.0, 0.0)
    area = np.r_[0, np.cumsum(np.diff(t) * (v[1:] + v[:-1]) / 2)]
    for lag in (1, 4, 16):  # longer differences hold less noise
        change, expected = q[lag:] - q[:-lag], area[lag:] - area[:-lag]
        if len(change) < 5:
            break
        usual = np.abs(change) <= np.quantile(np.abs(change), 0.8)  # not where an angle wraps
        change, expected = change[usual], expected[usual]
        size = np.linalg.norm(change) * np.linalg.norm(expected)
        if size and abs(correlation := change @ expected / size) > abs(best[1]):
            best = (float(expected @ expected / (change @ expected)), float(correlation))
    return best
