"""Detect the events within a step, and locate them on its dense output."""

import functools
import math
import operator
from collections.abc import Callable

from jaxpend.kernel import status as rules
from jaxpend.kernel.frame import Frame
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import INDEX, MASK, Value, Variable
from jaxpend.kernel.problem import Crossing
from jaxpend.kernel.simplify import cost
from jaxpend.kernel.step import Interpolant, KernelStep
from jaxpend.kernel.tolerance import Tolerance

_INLINE_COST = 1000  # of the events' functions; longer ones are compiled once, and called
_MOST_ITERATIONS = 200  # a smooth function needs about six; a jump is bisected
# A guard may not fail in less than this share of a step. The state could grow far larger over the
# rest, and with it the error that the step is allowed.
_EARLIEST = 1 / 32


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
        self._nodes = [node for event in self.events for node in (event.g, event.g_rate)]
        inputs = [self.problem.time, *self.problem.state, *self.problem.slope]
        self._call = None
        if cost(self._nodes) > _INLINE_COST:
            self._call = functions.subroutine(inputs, len(self._nodes), self._nodes)

    def reset(self, mask: Value) -> None:
        """Begin a new trajectory."""
        for variable in (*self.counts, *self._peaks, *self._last, *self.switching):
            variable.set(0, mask)

    def _allowed(self, k: int) -> Value:
        """Return the tolerance of an event's function."""
        instant = self._span.value * (rules.LEAST_STEP_ROUNDINGS * self.lanes.eps)
        noise = abs(self._last[2 * k + 1].value).fma(
            instant, self._tolerance.noise_in(self.events[k])
        )
        share = rules.LEAST_STEP_ROUNDINGS * self.lanes.eps
        return self._peaks[k].value.fma(share if self.events[k].exact else self.frame["tol"], noise)

    def near(self) -> list[Value]:
        """Return for each guard how near zero counts as zero."""
        return [self._allowed(k) * rules.NEAR_ZERO for k, x in enumerate(self.events) if x.guard]

    def evaluate(self, t: Value, y: list[Value], slope: list[Value]) -> list[Value]:
        """Return g and dg/dt of each event in turn."""
        if self._call:
            return self._call([t, *y, *slope])
        slopes = dict(zip(self.problem.slope, slope, strict=True))
        return self.functions.at(self._nodes, t, y, slopes)

    def remember(self, values: list[Value], mask: Value) -> None:
        for variable, value in zip(self._last, values, strict=True):
            variable.set(value, mask)

    def restart(self, values: list[Value], mask: Value, switched: Value) -> None:
        """Begin anew. An event that fired together with a guard does not fire again."""
        for k, event in enumerate(self.events):
            if self.switching and not event.guard:
                on_it = switched & (abs(values[2 * k]) <= self._allowed(k) * rules.NEAR_ZERO)
                values[2 * k] = on_it.where(0.0, values[2 * k])
        self.remember(values, mask)

    def take_turn(self, mask: Value) -> tuple[list[Value], Value]:
        """Return which guards the next jump is for, and where others must then still wait."""
        taken = waiting = self.lanes.constant(0, MASK)
        flags = []
        for flag, event in zip(self.switching, (x for x in self.events if x.guard), strict=True):
            now = fired = flag.value > 0
            if event.in_turn:
                now, waiting, taken = fired & ~taken, waiting | (fired & taken), taken | fired
            flags.append(now.where(1.0, 0.0))
            flag.set(0, mask & now)
        return flags, mask & waiting

    def _ends(self, values: list[Value], k: int, dt: Value) -> tuple[Value, ...]:
        """Return an event's function and its change over a step, at the start and at the end."""
        g0, d0 = self._last[2 * k].value, self._last[2 * k + 1].value * dt
        return g0, d0, values[2 * k], values[2 * k + 1] * dt

    def are_clear(self, values: list[Value], dt: Value) -> Value:
        """Return where a step has no zero, nor may hide one."""
        doubts = [_is_doubtful(*self._ends(values, k, dt)) for k in range(len(self.events))]
        return ~(
            self.in_any(doubts) | self.in_any(self.fired(values, self.lanes.constant(1, MASK)))
        )

    def share_to_keep(self, values: list[Value], dt: Value, accepted: Value) -> Value:
        """Return the share of a step that can be trusted to hide no zero, or 1."""
        share, fired = self.lanes.variable(first=1.0), self.fired(values, accepted)
        for k, event in enumerate(self.events):
            g0, d0, g1, d1 = self._ends(values, k, dt)
            reach, turns, peak = abs(d0) + abs(d1), d0 * d1 < 0, self._peaks[k]
            doubted = _is_doubtful(g0, d0, g1, d1)
            if self.switching:
                peak.set(peak.value.at_least(abs(g0)))
            with self.lanes.if_any(doubted | fired[k] if event.guard else doubted, likely=False):
                if not self.switching:  # only this block reads it then
                    peak.set(peak.value.at_least(abs(g0)), doubted)
                allowed, x = self._allowed(k), turns.where(abs(d0) / reach, rules.DOUBT_CUT)
                depth = (abs(d0) * x).at_most(abs(d1) * (1 - x))
                x = x.at_least(rules.TURN_MARGIN).at_most(1 - rules.TURN_MARGIN)
                share.set(share.value.at_most(x), doubted & (depth > allowed))
                if event.guard:
                    fell = fired[k] & (g0 <= allowed) & (g1 < allowed * -rules.GUARD_DEPTH)
                    x = (d0 < g1 * rules.GUARD_CUT).where(allowed / -d0, 1.0)
                    share.set(share.value.at_most(x.at_most(rules.GUARD_CUT)), fell)
                    early = fired[k] & (g0 > allowed) & (g0 < g1 * -_EARLIEST)
                    share.set(share.value.at_most(g0 / g1 * (-0.25 / _EARLIEST)), early)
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
        self, step: KernelStep, at: Interpolant, values: list[Value], fired: list[Value], job: Value
    ) -> tuple[Value, list[Value]]:
        """Record the events up to the first that ends the step; return its share, and those."""
        shares = [self.lanes.variable(first=math.inf) for _ in self.events]
        end, plain = self.lanes.constant(1.0), [k for k, x in enumerate(self.events) if not x.guard]
        for k in plain:
            with self.lanes.if_any(fired[k]):

                def g(x: Value, k: int = k) -> Value:
                    return self._within(step, at, [k], x)[0]

                ends = (self._last[2 * k].value, values[2 * k])
                shares[k].set(_root(g, *ends, fired[k]), fired[k])
        if self.switching:
            with self.lanes.if_any(self.in_any(fired, lambda event: event.guard)):
                self._first_failure(step, at, values, fired, shares)
        for share, event in zip(shares, self.events, strict=True):
            end = end.at_most(share.value) if event.terminal or event.guard else end
        happened = [share.value <= end for share in shares]
        if self.switching:
            of_guards = (x for x, event in zip(happened, self.events, strict=True) if event.guard)
            for flag, fires in zip(self.switching, of_guards, strict=True):
                flag.set(1, fires)
            for k, value in zip(plain, self._within(step, at, plain, end), strict=True):
                happened[k] |= fired[k] & (abs(value) <= self._allowed(k) * rules.NEAR_ZERO)
        for k, (event, count) in enumerate(zip(self.events, self.counts, strict=False)):
            counted, capacity = happened[k], self.frame["max_events"]
            if event.counted:
                counted &= self.functions.at([event.counted], step.t, step.y)[0] > 0
            if event.recorded:
                place, share = (
                    (job * len(self.counts) + k) * capacity + count.value,
                    shares[k].value,
                )
                record = self.functions.at(event.recorded, step.dt.fma(share, step.t), at(share))
                pointer, kept = (
                    self.frame.parameters["event_times"],
                    counted & (count.value < capacity),
                )
                for j, value in enumerate(record):
                    self.lanes.scatter(pointer, place * len(record) + j, value, kept)
            count.count(counted)
        return end, happened

    def _within(
        self, step: KernelStep, at: Interpolant, events: list[int], x: Value
    ) -> list[Value]:
        """Return some events' functions at the share x of a step."""
        nodes = [self.events[k].g for k in events]
        return self.functions.at(nodes, step.dt.fma(x, step.t), at(x)) if nodes else []

    def _first_failure(
        self,
        step: KernelStep,
        at: Interpolant,
        values: list[Value],
        fired: list[Value],
        shares: list[Variable],
    ) -> None:
        """Set the share of the guards that fail first. One that began at zero fails at the end."""
        guards = [k for k, event in enumerate(self.events) if event.guard]
        first = [self._last[2 * k].value for k in guards]
        last, clear = [values[2 * k] for k in guards], [fired[k] for k in guards]
        clear = [x & (g > self._allowed(k)) for x, g, k in zip(clear, first, guards, strict=True)]
        scales = [1 / (a - b) for a, b in zip(first, last, strict=True)]

        def scaled(gs: list[Value]) -> list[Value]:
            return [x.where(g * s, math.inf) for x, g, s in zip(clear, gs, scales, strict=True)]

        def least(gs: list[Value]) -> Value:
            return functools.reduce(Value.at_most, scaled(gs))

        inside, found = functools.reduce(operator.or_, clear), self.lanes.variables(len(guards))

        def g(x: Value) -> Value:
            gs = self._within(step, at, guards, x)
            for variable, value in zip(found, gs, strict=True):
                variable.set(value)
            return least(gs)

        x = _root(g, least(first), least(last), inside)
        there = [variable.value for variable in found]
        limit = least(there).at_least(0.0) + rules.LEAST_STEP_ROUNDINGS * self.lanes.eps
        for k, is_clear, value in zip(guards, clear, scaled(there), strict=True):
            shares[k].set(is_clear.where(x, 1.0), fired[k] & (~is_clear | (value <= limit)))


def _is_doubtful(g0: Value, d0: Value, g1: Value, d1: Value) -> Value:
    """Tell whether a function may turn near zero, from its values and changes at a step's ends."""
    reach = abs(d0) + abs(d1)
    wavers = (g1 - g0) * d0 < reach * abs(d0) * rules.LEAST_CHANGE
    return ((d0 * d1 < 0) | wavers) & (abs(g0).at_most(abs(g1)) < reach)


def _root(g: Callable[[Value], Value], first: Value, last: Value, mask: Value) -> Value:
    """Find a zero in [0, 1] by regula falsi with the Anderson–Björck weight, to rounding.

    In every lane, g is last evaluated at what is returned.
    """
    lanes = mask.lanes
    a, b = lanes.variable(first=0.0), lanes.variable(first=1.0)
    g_a, g_b = lanes.variable(first=first), lanes.variable(first=last)
    searching, iteration = lanes.variable(MASK, mask), lanes.variable(INDEX, 0)
    with lanes.loop() as go_on_if_any:
        width = b.value - a.value
        move = g_b.value * width / (g_b.value - g_a.value)
        move = move.equals(move).where(move, width * 0.5)
        searching.set(searching.value & (abs(move) > lanes.eps))
        x = searching.value.where(b.value - move, b.value)
        value = g(x)
        across = (value < 0) ^ (g_b.value < 0)
        weight = 1 - value / g_b.value
        weight = (weight > 0).where(weight.at_least(0.5), 0.5)
        a.set(b.value, searching.value & across)
        g_a.set(across.where(g_b.value, g_a.value * weight), searching.value)
        b.set(x)
        g_b.set(value, searching.value)
        iteration.set(iteration.value + 1)
        go_on_if_any(searching.value & (iteration.value < _MOST_ITERATIONS))
    return b.value
