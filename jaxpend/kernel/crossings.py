"""Detect the events within a step, and locate them on its dense output."""

import functools
import math
import operator

from jaxpend.kernel.frame import Frame
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import INDEX, MASK, Value
from jaxpend.kernel.runge_kutta import Interpolant, Step
from jaxpend.kernel.status import TURN_MARGIN

_MOST_ITERATIONS = 200  # a smooth function needs about six; a jump is bisected


class Crossings:
    """Follows each event function and its rate from step to step."""

    def __init__(self, functions: Functions, frame: Frame) -> None:
        self.functions, self.frame, self.lanes = functions, frame, frame.lanes
        self.problem = functions.problem
        self.events = self.problem.crossings
        self.counts = [frame.new_slot(INDEX) for _ in self.events]
        self._last = frame.new_vector(2 * len(self.events))

    def evaluate(self, t: Value, y: list[Value], slope: list[Value]) -> list[Value]:
        """Return g and dg/dt of each event in turn."""
        nodes = [node for event in self.events for node in (event.g, event.g_rate)]
        return self.functions.at(nodes, t, y, dict(zip(self.problem.slope, slope, strict=True)))

    def remember(self, values: list[Value], mask: Value) -> None:
        for variable, value in zip(self._last, values, strict=True):
            variable.set(value, mask)

    def share_before_turn(self, values: list[Value], dt: Value, tol: Value) -> Value:
        """Return the share of the step up to where an event function turns near zero, or 1."""
        share = self.lanes.variable(first=1.0)
        for k in range(len(self.events)):
            g0, d0 = self._last[2 * k].value, self._last[2 * k + 1].value * dt
            g1, d1 = values[2 * k], values[2 * k + 1] * dt
            reach = abs(d0) + abs(d1)
            turns = (d0 * d1 < 0) & (abs(g0).at_most(abs(g1)) < reach)
            with self.lanes.if_any(turns, likely=False):
                x = abs(d0) / reach
                depth = (abs(d0) * x).at_most(abs(d1) * (1 - x))
                x = x.at_least(TURN_MARGIN).at_most(1 - TURN_MARGIN)
                share.set(share.value.at_most(x), turns & (depth > tol))
        return share.value

    def fired(self, values: list[Value], accepted: Value) -> list[Value]:
        """Return for each event the lanes in which it changed sign. Leaving zero is no crossing."""
        masks = []
        for k, event in enumerate(self.events):
            g0, g1 = self._last[2 * k].value, values[2 * k]
            up, down = (g0 < 0) & (g1 >= 0), (g0 > 0) & (g1 <= 0)
            masks.append(accepted & {1: up, -1: down, 0: up | down}[event.direction])
        return masks

    def in_any(self, masks: list[Value], terminal_only: bool = False) -> Value:
        pairs = zip(masks, self.events, strict=True)
        chosen = [mask for mask, event in pairs if event.terminal or not terminal_only]
        return functools.reduce(operator.or_, chosen, self.lanes.constant(0, MASK))

    def locate(
        self, step: Step, at: Interpolant, values: list[Value], fired: list[Value], job: Value
    ) -> Value:
        """Record the events in a step, and return the share of it up to the first terminal one."""
        shares = [self.lanes.variable(first=math.inf) for _ in self.events]
        end = self.lanes.constant(1.0)
        for k, event in enumerate(self.events):
            with self.lanes.if_any(fired[k]):
                shares[k].set(self._root(k, step, at, values[2 * k], fired[k]), fired[k])
            if event.terminal:
                end = end.at_most(shares[k].value)
        for k, (share, count) in enumerate(zip(shares, self.counts, strict=True)):
            happened, capacity = share.value <= end, self.frame["max_events"]
            if self.problem.records_events:
                place = (job * len(self.events) + k) * capacity + count.value
                time, pointer = (
                    step.dt.fma(share.value, step.t),
                    self.frame.parameters["event_times"],
                )
                self.lanes.scatter(pointer, place, time, happened & (count.value < capacity))
            count.count(happened)
        return end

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
