"""A view as a stream of messages, from coarse to fine. Work is done only as they are taken."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxpend._errors import InputError
from jaxpend._platform import default_platform
from jaxpend.chaos.map import chaos_map
from jaxpend.chaos.plane import Axis
from jaxpend.chaos.result import ChaosMap
from jaxpend.explorer.basins import destinations
from jaxpend.explorer.colouring import marks, scale_message
from jaxpend.explorer.view import MOST_STEPS, View
from jaxpend.explorer.wire import Message, packed
from jaxpend.kernel.cpu import available_cores
from jaxpend.plot import colours

MOST_SECONDS = 120.0  # for one view
_TILE_SECONDS = 0.1  # about the longest that a view which was left holds up the next
_OVERVIEW_SECONDS = 0.06  # the first picture may also wait for such a tile, so it gets less
_WORTH_IT = 4  # a tile may take this many times what an empty one would
_TILE_SIDES = (8, 16, 32, 64, 128)
_PROBE, _OVERVIEW, _MIDDLE = 16, 64, 256  # pixels a side


def map_options(view: View) -> dict[str, Any]:
    """Return the arguments of `chaos_map` that all parts of a view share."""
    _, q0, v0 = view.start()
    options: dict[str, Any] = {"measure": view.measure, "q0": q0, "v0": v0, "tol": view.tol}
    options |= {"horizon": view.horizon} if view.measure != "floquet" else {}
    options |= {"attractors": destinations(view).attractors} if view.measure == "basin" else {}
    return options | {"max_steps": MOST_STEPS, "verify": False, "progress": False}


class Box(NamedTuple):
    """A square in a grid over the view that has `across` pixels a side. Rows count upward."""

    column: int
    row: int
    side: int
    across: int

    def axes(self, view: View) -> tuple[Axis, Axis]:
        def part(axis: Axis, first: int) -> Axis:
            if self.side == self.across:
                return axis
            pixel = (axis.high - axis.low) / self.across
            return Axis(axis.name, axis.low + first * pixel, axis.low + (first + self.side) * pixel)

        return part(view.x, self.column), part(view.y, self.row)

    def within(self, known: list[float]) -> bool:
        left, bottom, right, top = (edge * self.across for edge in known)
        return left <= self.column <= right - self.side and bottom <= self.row <= top - self.side


class Tiles:
    """The messages of one view: its colour scale, its tiles, their trust and the end.

    `known` is the part that the page still has after a pan: its left, bottom, right and top, as
    shares of the view.
    """

    def __init__(self, view: View, known: list[float]) -> None:
        self._view, self._known = view, known
        self._system = view.start()[0]
        self._options: dict[str, Any] = map_options(view) | {"device": view.menu.device}
        searched = isinstance(self._options.get("attractors"), ChaosMap)
        if searched and {view.x.name, view.y.name} & {*self._system.params}:
            self._known = [0.0] * 4  # the new search may number the attractors otherwise
        self._overhead, self._seconds, self._pixels, self._capped = 0.0, 0.0, 0, False
        self._clock = _busy_seconds

    def __iter__(self) -> Iterator[Message]:
        view, deadline = self._view, time.monotonic() + MOST_SECONDS
        # The largest tile settles the device, so that no later one compiles for another.
        largest = _PROBE if default_platform() == "cpu" else min(view.size, _TILE_SIDES[-1])
        first = self._one_step(largest)
        if first.device == "gpu":
            self._clock = time.perf_counter
        self._options["device"] = "gpu" if first.device == "gpu" else "cpu"
        yield {"type": "compiled", "engine": first.engine}
        if largest > _PROBE or self._overhead > _TILE_SECONDS / _WORTH_IT:  # the compiler's time?
            self._one_step(_PROBE)
        overview = self._map(view.x, view.y, _PROBE)
        if (side := self._affordable(_OVERVIEW, _OVERVIEW_SECONDS)) > _PROBE:
            overview = self._map(view.x, view.y, side)
        values, scale = overview.values, colours.colours_of(overview, view.measure)
        yield scale_message(view, overview, scale)
        yield self._tile(Box(0, 0, len(values), len(values)), values, overview.excluded, scale)
        yield self._trust()

        passes = [x for x in (_OVERVIEW, _MIDDLE) if x <= view.size / 2] + [view.size]
        for across in [x for x in passes if x > len(values)]:
            values, boxes = np.full((across, across), np.nan), self._boxes(across)
            for k, box in enumerate(boxes, 1):
                if time.monotonic() > deadline:
                    yield self._end(complete=False)
                    return
                found, excluded = self._part(box)
                values[box.row :, box.column :][: box.side, : box.side] = found
                done = k / len(boxes) if across == view.size else 0
                yield self._tile(box, found, excluded, scale) | {"done": done}
        if not any(self._known):  # with every value at hand, the colours are those of a saved map
            yield scale_message(view, overview, colours.colours_of(overview, view.measure, values))
        yield self._end(complete=True)

    def _one_step(self, side: int) -> ChaosMap:
        """Compile if need be, and time a map of one step, which is what every tile costs."""
        began = self._clock()
        chaos = self._map(self._view.x, self._view.y, side, max_steps=1)
        self._overhead = self._clock() - began
        return chaos

    def _map(self, x: Axis, y: Axis, side: int, **options: Any) -> ChaosMap:
        began = self._clock()
        chaos = chaos_map(self._system, x, y, side, **(self._options | options))
        if not options:
            self._seconds += max(self._clock() - began - self._overhead, 1e-9)
            self._pixels += side**2
            self._capped |= chaos.stats["max_steps"] > 0
        return chaos

    def _affordable(self, most: int, seconds: float) -> int:
        """Return the side of a tile that takes at most `seconds`, at the pace so far."""
        seconds = max(seconds, _WORTH_IT * self._overhead)
        side = min(most, math.sqrt(seconds * self._pixels / self._seconds))
        return max((x for x in _TILE_SIDES if x <= side), default=_TILE_SIDES[0])

    def _boxes(self, across: int) -> list[Box]:
        """Return the tiles of one pass, from the middle outward."""
        side = self._affordable(across, _TILE_SECONDS)
        corners = itertools.product(range(0, across, side), repeat=2)
        boxes = [Box(column, row, side, across) for column, row in corners]
        boxes.sort(key=lambda box: math.dist(box[:2], [(across - side) / 2] * 2))
        return [box for box in boxes if not box.within(self._known)]

    def _part(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            chaos = self._map(*box.axes(self._view), box.side)
        except InputError:
            # The overview had these same arguments, so all that is refused is a tile with no start.
            empty = np.full((box.side, box.side), np.nan)
            return empty, np.full(empty.shape, self._system._restricted)
        return chaos.values, chaos.excluded

    def _trust(self) -> Message:
        view = self._view
        side = max(_PROBE, self._affordable(_OVERVIEW, _TILE_SECONDS) // 2)  # each is solved twice
        stats = self._map(view.x, view.y, side, verify=True).stats
        changed, sample = stats["changed"][view.measure], stats["verified"]
        return {"type": "trust", "changed": changed, "sample": sample}

    def _tile(
        self, box: Box, values: np.ndarray, excluded: np.ndarray | None, scale: colours.Colours
    ) -> Message:
        """Encode values for the page to colour, with the very starts that gave them."""
        xs, ys = (packed(axis.centres(box.side), "<f8") for axis in box.axes(self._view))
        found = {"values": packed(values, "<f8"), "xs": xs, "ys": ys}
        found["marks"] = packed(marks(values, excluded, scale), "u1")
        return {"type": "tile", **box._asdict(), **found}

    def _end(self, complete: bool) -> Message:
        notes = [f"Refining stopped after {MOST_SECONDS:g} s."] * (not complete)
        notes += [f"Some pixels failed at the limit of {MOST_STEPS:,} steps."] * self._capped
        notes += ["The copied command has no such limit."] * bool(notes)
        return {"type": "end", "complete": complete, "note": " ".join(notes)}


def _busy_seconds() -> float:
    """A clock of this process's own work, so that a busy machine does not shrink the tiles."""
    return time.process_time() / available_cores()
