"""Detect the events within a step, and locate them on its dense output."""

import functools
import math
import operator
from collections.abc import Callable

from jaxpend.kernel.frame import Frame
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import INDEX, MASK, Value, Variable
from jaxpend.kernel.problem import Crossing
from jaxpend.kernel.status import GUARD_DEPTH, LEAST_STEP_ROUNDINGS, NEAR_ZERO, TURN_MARGIN
from jaxpend.kernel.step import Interpolant, Step
from jaxpend.kernel.tolerance import Tolerance

_MOST_ITERATIONS = 200  # a smooth function needs about six; a jump is bisected


class Crossings:
    """Follows each event function and its rate from step to step."""

    def __init__(
        self, functions: Functions, frame: Frame, tolerance: Tolerance, span: Variable
    ) -> None:
        self.functions, self.frame, self.lanes = functions, frame, frame.lanes
        self.problem = functions.problem
        self.events = self.problem.crossings
        self.counts = [frame.new_slot(INDEX) for _ in range(self.problem.counted)]
        self.switching = [frame.new_slot() for _ in self.problem.fired]  # 1 for a guard that fired
        self._last = frame.new_vector(2 * len(self.events))
        self._peaks = [frame.new_slot() for _ in self.events]
        self._tolerance, self._span = tolerance, span

    def reset(self, mask: Value) -> None:
        """Begin a new trajectory."""
        for variable in (*self.counts, *self._peaks, *self._last):
            variable.set(0, mask)

    def _allowed(self, k: int) -> Value:
        """Return the tolerance of an event's function."""
        instant = self._span.value * (LEAST_STEP_ROUNDINGS * self.lanes.eps)
        noise = abs(self._last[2 * k + 1].value).fma(
            instant, self._tolerance.noise_in(self.events[k])
        )
        return self._peaks[k].value.fma(self.frame["tol"], noise)

    def near(self) -> list[Value]:
        """Return for each guard how near zero counts as zero."""
        return [self._allowed(k) * NEAR_ZERO for k, x in enumerate(self.events) if x.guard]

    def evaluate(self, t: Value, y: list[Value], slope: list[Value]) -> list[Value]:
        """Return g and dg/dt of each event in turn."""
        nodes = [node for event in self.events for node in (event.g, event.g_rate)]
        return self.functions.at(nodes, t, y, dict(zip(self.problem.slope, slope, strict=True)))

    def remember(self, values: list[Value], mask: Value) -> None:
        for variable, value in zip(self._last, values, strict=True):
            variable.set(value, mask)

    def restart(self, values: list[Value], mask: Value, switched: Value) -> None:
        """Begin anew. An event that fired together with a guard does not fire again."""
        for k, event in enumerate(self.events):
            if self.switching and not event.guard:
                on_it = switched & (abs(values[2 * k]) <= self._allowed(k) * NEAR_ZERO)
                values[2 * k] = on_it.where(0.0, values[2 * k])
        self.remember(values, mask)
        for flag in self.switching:
            flag.set(0, mask)

    def _clear_of_zero(self, k: int) -> Value:
        return self._last[2 * k].value > self._allowed(k)

    def fell_too_far(self, values: list[Value], fired: list[Value]) -> Value:
        """Return where a guard began the step at about zero, and ends it well below."""
        masks = [
            mask & ~self._clear_of_zero(k) & (values[2 * k] < self._allowed(k) * -GUARD_DEPTH)
            for k, mask in enumerate(fired)
        ]
        return self.in_any(masks, lambda event: event.guard)

    def share_before_turn(self, values: list[Value], dt: Value) -> Value:
        """Return the share of the step up to where an event function turns near zero, or 1."""
        share = self.lanes.variable(first=1.0)
        for k in range(len(self.events)):
            g0, d0 = self._last[2 * k].value, self._last[2 * k + 1].value * dt
            g1, d1 = values[2 * k], values[2 * k + 1] * dt
            reach = abs(d0) + abs(d1)
            turns = (d0 * d1 < 0) & (abs(g0).at_most(abs(g1)) < reach)
            peak = self._peaks[k]
            if self.switching:
                peak.set(peak.value.at_least(abs(g0)))
            with self.lanes.if_any(turns, likely=False):
                if not self.switching:  # only a turn reads it then
                    peak.set(peak.value.at_least(abs(g0)), turns)
                x = abs(d0) / reach
                depth = (abs(d0) * x).at_most(abs(d1) * (1 - x))
                x = x.at_least(TURN_MARGIN).at_most(1 - TURN_MARGIN)
                share.set(share.value.at_most(x), turns & (depth > self._allowed(k)))
        return share.value

    def fired(self, values: list[Value], accepted: Value) -> list[Value]:
        """Return for each event the lanes in which it changed sign. Leaving zero is no crossing."""
        masks = []
        for k, event in enumerate(self.events):
            g0, g1 = self._last[2 * k].value, values[2 * k]
            up, down = (g0 < 0) & (g1 >= 0), (g0 > 0) & (g1 <= 0)
            crossed = {1: up, -1: down, 0: up | down}[event.direction]
            masks.append(accepted & ((g1 < 0) & (g1 < g0) if event.guard else crossed))
        return masks

    def in_any(self, masks: list[Value], which: Callable[[Crossing], bool] = bool) -> Value:
        pairs = zip(masks, self.events, strict=True)
        chosen = [mask for mask, event in pairs if which(event)]
        return functools.reduce(operator.or_, chosen, self.lanes.constant(0, MASK))

    def locate(
        self, step: Step, at: Interpolant, values: list[Value], fired: list[Value], job: Value
    ) -> tuple[Value, list[Value]]:
        """Record the events up to the first that ends the step; return its share, and those."""
        shares = [self.lanes.variable(first=math.inf) for _ in self.events]
        end = self.lanes.constant(1.0)
        for k, event in enumerate(self.events):
            with self.lanes.if_any(fired[k]):
                inside = fired[k] & self._clear_of_zero(k) if event.guard else fired[k]
                shares[k].set(self._root(k, step, at, values[2 * k], inside), fired[k])
            if event.terminal or event.guard:
                end = end.at_most(shares[k].value)
        happened = [share.value <= end for share in shares]
        if self.switching:
            t, y, flags = step.dt.fma(end, step.t), at(end), iter(self.switching)
            for k, event in enumerate(self.events):
                if event.guard:
                    next(flags).set(1, happened[k])
                else:
                    (g,) = self.functions.at([event.g], t, y)
                    happened[k] |= fired[k] & (abs(g) <= self._allowed(k) * NEAR_ZERO)
        for k, (event, count) in enumerate(zip(self.events, self.counts, strict=False)):
            counted, capacity = happened[k], self.frame["max_events"]
            if event.counted:
                counted &= self.functions.at([event.counted], step.t, step.y)[0] > 0
            if self.problem.records_events:
                place = (job * len(self.counts) + k) * capacity + count.value
                record = [step.dt.fma(shares[k].value, step.t)]
                if self.problem.recorded:
                    record += self.functions.at(
                        self.problem.recorded, record[0], at(shares[k].value)
                    )
                pointer, kept = (
                    self.frame.parameters["event_times"],
                    counted & (count.value < capacity),
                )
                for j, value in enumerate(record):
                    self.lanes.scatter(pointer, place * len(record) + j, value, kept)
            count.count(counted)
        return end, happened

    def _root(self, k: int, step: Step, at: Interpolant, g_end: Value, mask: Value) -> Value:
        """Find the zero by regula falsi with the Anderson–Björck weight, to rounding."""
        lanes = self.lanes
        a, b = lanes.variable(first=0.0), lanes.variable(first=1.0)
        g_a, g_b = lanes.variable(first=self._last[2 * k].value), lanes.variable(first=g_end)
        searching, iteration = lanes.variable(MASK, mask), lanes.variable(INDEX, 0)
        with lanes.loop() as go_on_if_any:
            width = b.value - a.value
            move = g_b.value * width / (g_b.value - g_a.value)
            move = move.equals(move).where(move, width * 0.5)
            searching.set(searching.value & (abs(move) > lanes.eps))
            go_on_if_any(searching.value & (iteration.value < _MOST_ITERATIONS))
            x = b.value - move
            (g,) = self.functions.at([self.events[k].g], step.dt.fma(x, step.t), at(x))
            across = (g < 0) ^ (g_b.value < 0)
            weight = 1 - g / g_b.value
            weight = (weight > 0).where(weight.at_least(0.5), 0.5)
            a.set(b.value, searching.value & across)
            g_a.set(across.where(g_b.value, g_a.value * weight), searching.value)
            b.set(x, searching.value)
            g_b.set(g, searching.value)
            iteration.set(iteration.value + 1)
        return b.value
