"""The slopes of a Runge–Kutta step's stages, in registers or in memory. Both give the same bits."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import Value, Variable
from jaxpend.kernel.loops import Array

Weights = Mapping[int, float]  # by stage


def combined(slopes: Any, weights: Weights) -> list[Value]:
    """Return a weighted sum of the stages' slopes, each a list of values."""
    (first, first_weight), *others = weights.items()
    totals = [k * first_weight for k in slopes[first]]
    for stage, weight in others:
        totals = [k.fma(weight, x) for k, x in zip(slopes[stage], totals, strict=True)]
    return totals


class StageSlopes:
    """The slopes of a step from (t, y) over dt, as values, for a rate that is inlined."""

    def __init__(self, functions: Functions, t: Value, y: list[Value], dt: Value) -> None:
        self._functions, self._t, self._y, self._dt = functions, t, y, dt
        self._stages: list[Any] = []

    def __len__(self) -> int:
        return len(self._stages)

    def __getitem__(self, stage: int) -> list[Value]:
        return self._stages[stage]

    def append(self, slope: list[Value]) -> None:
        self._stages.append(slope)

    def take(self, share: float, weights: Weights, hot: bool) -> None:
        """Append the rate at a share of the step, where a weighted sum of the slopes leads."""
        mean = self.sum(weights, len(self._y))
        y = [self._dt.fma(k, y0) for k, y0 in zip(mean, self._y, strict=True)]
        self.append(self._functions.rate(self._dt.fma(share, self._t), y, hot))

    def sum(self, weights: Weights, count: int) -> list[Value]:
        """Return the first so many components of a weighted sum of the slopes."""
        return combined({stage: self._stages[stage][:count] for stage in weights}, weights)


class StoredSlopes(StageSlopes):
    """The slopes in memory, summed by loops over the components, for a rate that is called."""

    def __init__(self, functions: Functions, t: Value, y: list[Value], dt: Value) -> None:
        super().__init__(functions, t, y, dt)
        self._lanes, self._start = functions.lanes, Array.of(functions.lanes, y)

    def __getitem__(self, stage: int) -> list[Value]:
        return [x.value for x in self._stages[stage][: len(self._y)]]

    def append(self, slope: list[Value]) -> None:
        self._stages.append(self._lanes.variables(len(slope)))
        for variable, value in zip(self._stages[-1], slope, strict=True):
            variable.set(value)

    def take(self, share: float, weights: Weights, hot: bool) -> None:
        lanes = self._lanes
        *y, time = cells = lanes.variables(len(self._y) + 1)
        with lanes.repeat(len(y)) as k:
            moved = self._dt.fma(self._sum_at(k, weights), self._start.at(lanes, k))
            lanes.cell(cells[0].pointer, k).set(moved)
        time.set(self._dt.fma(share, self._t))
        self._functions.called_rate.in_place(cells)
        self._stages.append(y)

    def sum(self, weights: Weights, count: int) -> list[Value]:
        totals: Sequence[Variable] = self._lanes.variables(count + 1)
        with self._lanes.repeat(count) as k:
            self._lanes.cell(totals[0].pointer, k).set(self._sum_at(k, weights))
        return [x.value for x in totals[:count]]

    def _sum_at(self, k: Any, weights: Weights) -> Value:
        cells = {stage: self._lanes.cell(self._stages[stage][0].pointer, k) for stage in weights}
        return combined({stage: [x.value] for stage, x in cells.items()}, weights)[0]
