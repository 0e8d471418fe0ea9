"""The integration loop, described once for every target.

Each lane holds one trajectory with its own time and step size. When that ends, the lane writes its
report and takes the next trajectory off the queue. A CPU runs this with as many lanes as a vector
holds; with one lane it is the program of one GPU thread.
"""

import math
from collections.abc import Callable
from typing import Any

from jaxpend.kernel import status as rules
from jaxpend.kernel.crossings import Crossings
from jaxpend.kernel.dormant import with_dormant_apart
from jaxpend.kernel.frame import Frame
from jaxpend.kernel.functions import Functions
from jaxpend.kernel.lanes import DOUBLE, INDEX, MASK, Value, Variable
from jaxpend.kernel.loops import Array
from jaxpend.kernel.problem import Problem
from jaxpend.kernel.status import Status
from jaxpend.kernel.step import KernelStep
from jaxpend.kernel.tape import Tape
from jaxpend.kernel.tolerance import Tolerance

# A lane's phase. A zeroed workspace is all EMPTY, and a trajectory that ended is ENDED + Status.
_DRAINED, _FRESH, _SWITCHING, _AT_BREAK, _RUNNING, _EMPTY, _ENDED = range(-5, 2)


class Stepper:
    """Emits the body of a kernel. A rate function is inlined up to `hot_cost` in the stages of
    a step, and up to `cold_cost` at starts and in the dense output. With `shortcut`, a step in
    which nothing happens in any lane has code of its own.
    """

    def __init__(
        self,
        problem: Problem,
        frame: Frame,
        method: type[KernelStep],
        hot_cost: float,
        cold_cost: float,
        shortcut: bool = False,
    ) -> None:
        self.shortcut = shortcut and not (problem.fired or problem.paces)
        problem = method.prepared(with_dormant_apart(problem))
        self.problem, self.frame, self.lanes, self.method = problem, frame, frame.lanes, method
        # These three come first, in the slots that the caller reads.
        self.busy, self.ended = frame.new_slot(INDEX), frame.new_slot(INDEX)
        self.totals = [frame.new_slot(DOUBLE) for _ in problem.totals]

        self.job, self.window_start = frame.new_slot(INDEX), frame.new_slot()
        self.phase = frame.new_between_steps(INDEX)
        self.steps, self.rejected = (frame.new_between_steps(INDEX) for _ in range(2))
        self.t, self.dt, self.stop = (
            frame.new(),
            frame.new_between_steps(),
            frame.new_between_steps(),
        )
        self.span, self.longest_dt = frame.new_between_steps(), frame.new_between_steps()
        # The next break or the end, which is the `stop` unless a tick comes first.
        self.horizon = frame.new_between_steps() if problem.tick else self.stop
        self.y, self.slope = (frame.new_vector(len(problem.state)) for _ in range(2))
        if problem.saved:
            self.n_saved, self.next_output = frame.new_slot(INDEX), frame.new()
        if problem.piece:
            self.piece_index, self.first_piece = frame.new_slot(INDEX), frame.new_slot(INDEX)
        self.functions = Functions(problem, frame, hot_cost, cold_cost)
        self.tolerance = Tolerance(self.functions, frame)
        self.crossings = Crossings(self.functions, frame, self.tolerance, self.span)
        self.tape = Tape(problem) if problem.taped else None

    def emit(self) -> None:
        lanes = self.lanes
        turns, entries, tape = (
            self.frame.turns,
            lanes.variable(INDEX, 0),
            self.frame.parameters["saved"],
        )
        with lanes.loop() as go_on_if_any:
            with lanes.loop() as refill_if_any:
                refill_if_any(self.phase.value >= _EMPTY, weights=(1, 20))
                self._report(self.phase.value >= _ENDED)
                turns.set(turns.value + 1)  # so that `Frame.afresh` holds in this loop too
                self._refill(self.phase.value >= _EMPTY)
            alive = self.phase.value > _DRAINED
            go_on_if_any(alive & (turns.value < self.frame["budget"]), weights=(1000, 1))
            restarting = alive & (self.phase.value < _RUNNING)
            if self.tape:
                self.entry = self.tape.entry(lanes, tape, lanes.first(entries.value))
                kind = self.phase.value.equals(_FRESH).where(2.0, 1.0)
                self.entry["restarted"] = [restarting.where(kind, 0.0)]
                entries.set(entries.value + 1)
            with lanes.if_any(restarting, likely=False):
                self._restart(restarting)
            self._advance(self.phase.value.equals(_RUNNING))
        self.busy.set((self.phase.value > _DRAINED).cast("zext", INDEX))
        if self.tape:
            lanes.builder.store(lanes.first(entries.value), tape)
        self.frame.park()
        lanes.builder.ret_void()

    def _end(self, status: Status, mask: Value) -> None:
        self.phase.set(_ENDED + int(status), mask)

    def _report(self, mask: Value) -> None:
        problem = self.problem
        counts = [self.phase.value - _ENDED, self.steps.value, self.rejected.value]
        counts += _values(self.crossings.counts)
        outcome = {node: x.to_float() for node, x in zip(problem.outcome, counts, strict=True)}
        outcome |= self.tolerance.sizes() | (
            {problem.tol: self.frame["tol"]} if problem.tol else {}
        )
        values = self.functions.at(problem.at_the_end(), self.t.value, _values(self.y), outcome)
        self._write("reports", self.job.value, values[: len(problem.report)], mask)
        parts = values[len(problem.report) :]
        for total, held, part in zip(problem.totals, self.totals, parts, strict=True):
            part = part if part.element == DOUBLE else part.cast("fpext", DOUBLE)
            held.set(
                held.value + part if total.combine == "sum" else held.value.at_least(part), mask
            )
        self.ended.count(mask)

    def _write(self, name: str, row: Value, values: list[Value], mask: Value) -> None:
        lanes, first, pointer = self.lanes, row * len(values), self.frame.parameters[name]
        if not self.problem.dormant.state:
            for k, value in enumerate(values):
                lanes.scatter(pointer, first + k, value, mask)
            return
        array = Array.of(lanes, values)  # a scatter is a branch a lane, which compiles slowly
        with lanes.repeat(len(values)) as k:
            lanes.scatter(pointer, first + lanes.splat(k), array.at(lanes, k), mask)

    def _refill(self, wanted: Value) -> None:
        job = self.frame.claim(wanted)
        mask = wanted & (job < self.frame["size"])
        row = job // self.frame["n_columns"] if self.problem.per_row else job.like(0)
        column = job - row * self.frame["n_columns"]
        span, *start = self.functions.begin(row, column, mask)
        first_output = first_break = 0
        if self.problem.stretches:
            first_output, first_break = (x.cast("fptosi", INDEX) for x in start[:2])
            start = start[2:]
        self.job.set(job, mask)
        self.span.set(span, mask)
        self.horizon.set(span, mask)
        _assign([*self.y, *self.functions.dormant], start, mask)
        for variable in (self.t, self.window_start, self.steps, self.rejected):
            variable.set(0, mask)
        self.crossings.reset(mask)
        self.tolerance.reset(mask)
        if self.problem.piece:
            self.piece_index.set(first_break, mask)
            self.first_piece.set(column * self.frame["piece_stride"], mask)
        if self.problem.saved:
            self.n_saved.set(first_output, mask)
        self.phase.set(_DRAINED, wanted)
        self.phase.set(_FRESH, mask)
        self._end(Status.DONE, mask & (span <= 0))

    def _save(self, t: Value, y: list[Value], mask: Value) -> None:
        """Write the next output, and look up the time of the one after."""
        n_times, job = self.frame["n_times"], self.job.value
        if self.problem.stretches:
            job -= job // self.frame["n_columns"] * self.frame["n_columns"]
        row = job * n_times + self.n_saved.value
        self._write("saved", row, self.functions.at(self.problem.output, t, y), mask)
        self.n_saved.count(mask)
        index, times = self.n_saved.value, self.frame.parameters["times"]
        place, more = job * self.frame["time_stride"] + index, mask & (index < n_times)
        self.next_output.set(self.lanes.gather(times, place, more, math.inf), mask)

    def _restart(self, mask: Value) -> None:
        """Evaluate the slope where no step has left it: at a start, a break or a switch."""
        problem = self.problem
        fresh, switching = (self.phase.value.equals(phase) for phase in (_FRESH, _SWITCHING))
        new_piece = mask & ~switching if problem.fired else mask
        if problem.tick:
            new_piece &= fresh | (self.t.value >= self.horizon.value)
        fired, waiting = self.crossings.take_turn(mask)
        if self.tape:
            row = self.piece_index.value.to_float() if problem.piece else -1.0
            self.entry["row"] = [new_piece.where(row, -1.0)]
            self.entry["before"] = self.tape.state(_values(self.y))
            self.entry["guards"] = fired + self.crossings.near()
        if problem.piece:
            self._load_piece(new_piece)
        is_zeno = self._jump(fired, mask) if problem.jump else []
        t, y, count = self.t.value, _values(self.y), problem.controlled
        if problem.tick:
            self._stop_at_next_tick(mask)
        if problem.saved:
            self._save(t, y, fresh)
        slope = self.functions.rate(t, y)
        _assign(self.slope, slope, mask)
        self.crossings.restart(self.crossings.evaluate(t, y, slope), mask, switching)
        self.tolerance.include(y, mask)
        dt = self.tolerance.first_step(y, slope, self.span.value)
        # A rest before a break says nothing of what follows.
        self.longest_dt.set(self.span.value * rules.LEAST_FIRST_STEP, new_piece)
        self.dt.set(dt * self.method.FIRST_REACH, fresh)
        if problem.fired:  # guards need their noise at once
            self.dt.set(self.dt.value.at_least(dt * self.method.FIRST_REACH), switching)
            self.tolerance.measure_at(0, fresh | switching)
        else:
            self.tolerance.measure_at(self.dt.value.at_most(self.frame["max_dt"]), fresh)
        if problem.paces:
            self.dt.set(self.dt.value.at_most(self._longest_steps(t, y, slope)[0]), mask)
        self.phase.set(_RUNNING, mask & ~waiting)
        nan_unless_finite = t.like(0.0)
        for value in (*y[:count], *slope[:count]):
            nan_unless_finite = value.fma(0.0, nan_unless_finite)
        self._end(Status.BAD_START, fresh & ~nan_unless_finite.equals(0))
        for flag in is_zeno:
            self._end(Status.ZENO, mask & (flag > 0))

    def _stop_at_next_tick(self, mask: Value) -> None:
        (tick,) = self.functions.at(self.problem.tick, self.t.value, _values(self.y))
        clear = tick * (1 + rules.TICK_ROUNDINGS * self.lanes.eps) < self.horizon.value
        self.stop.set(clear.where(tick, self.horizon.value), mask)

    def _pass_tick(self, mask: Value) -> None:
        """Do the part of `_restart` that a tick needs, where there are no guards."""
        self._jump([], mask)
        self._stop_at_next_tick(mask)
        t, y = self.t.value, _values(self.y)
        slope = self.functions.rate(t, y, hot=True)
        _assign(self.slope, slope, mask)
        self.crossings.remember(self.crossings.evaluate(t, y, slope), mask)
        self.tolerance.include(y, mask)

    def _longest_steps(self, t: Value, y: list[Value], slope: list[Value]) -> list[Value]:
        """Return the longest step that may start here, and that may end here."""
        known = dict(zip(self.problem.slope, slope, strict=True))
        brief = self.span.value * (rules.WAKING_ROUNDINGS * self.lanes.eps)
        return [(1 / x).at_least(brief) for x in self.functions.at(self.problem.paces, t, y, known)]

    def _jump(self, fired: list[Value], mask: Value) -> list[Value]:
        problem = self.problem
        known = dict(zip(problem.fired, fired, strict=True))
        known |= dict(zip(problem.near, self.crossings.near(), strict=True))
        nodes = [*problem.jump, *problem.dormant.jump, *problem.is_zeno]
        values = self.functions.at(nodes, self.t.value, _values(self.y), known)
        changed = [*self.y, *self.functions.dormant]
        _assign(changed, values[: len(changed)], mask)
        return values[len(changed) :]

    def _load_piece(self, mask: Value) -> None:
        index, parameters = self.piece_index.value, self.frame.parameters
        first = self.first_piece.value + index * len(self.problem.piece)
        for k, variable in enumerate(self.functions.piece):
            variable.set(self.lanes.gather(parameters["pieces"], first + k, mask), mask)
        more = mask & (index < self.frame["n_breaks"])
        place = self.job.value * self.frame["break_stride"] + index
        next_break = self.lanes.gather(parameters["breaks"], place, more, math.inf)
        self.horizon.set(next_break.at_most(self.span.value), mask)
        self.window_start.set(-math.inf, mask)  # short steps between breaks are no stall
        self.piece_index.count(mask)

    def _advance(self, running: Value) -> None:
        """Try one step in every running lane."""
        t, stop, y, slope = self.t.value, self.stop.value, _values(self.y), _values(self.slope)
        share = self.method.TIMED_SHARE if self.problem.epoch else 1.0
        wanted = self.dt.value.at_most(self.frame["max_dt"] * share)
        self.tolerance.measure_noise(t, y, wanted, self.steps.value, running)
        limit = (t + wanted).at_most(stop)
        if self.method.STRETCH:
            limit = (wanted.fma(self.method.STRETCH, limit) < stop).where(limit, stop)
        step = self.method(self.functions, t, y, slope, limit, self.tolerance)
        self.frame.turns.set(self.frame.turns.value + 1)  # no address then outlives the stages
        events = self.crossings.evaluate(step.t_new, step.y_new, step.slope_new)
        least_dt = (t + self.span.value * self.lanes.eps) * (
            rules.LEAST_STEP_ROUNDINGS * self.lanes.eps
        )
        if not self.shortcut:
            self._settle(step, events, running, least_dt)
            return
        dt, steps = step.dt * step.growth, self.steps.value + 1
        uneventful = running & (step.error <= 1)
        if self.problem.tick:  # as most steps then end at one
            uneventful &= step.t_new.equals(stop) & (stop < self.horizon.value)
        else:
            uneventful &= step.t_new < stop
        uneventful &= dt > least_dt
        uneventful &= ~(steps & (rules.STALL_WINDOW - 1)).equals(0)
        uneventful &= ~steps.equals(self.frame["max_steps"])
        uneventful &= self.crossings.are_clear(events, step.dt)
        if self.problem.saved:
            uneventful &= step.t_new < self.next_output.value
        with self.lanes.if_all(uneventful) as (then, otherwise):
            with then:  # with no masks, the next step need not wait for this one's verdict
                everywhere = running.like(1)
                dt = step.dt * step.accepted_growth
                self.dt.set(dt.at_least(self.dt.value) if self.problem.tick else dt)
                self._accept(step, everywhere, everywhere)
                self._carry_on(step, events, everywhere)
                if self.problem.tick:
                    self._pass_tick(everywhere)
            with otherwise:
                self._settle(step, events, running, least_dt)

    def _settle(
        self, step: KernelStep, events: list[Value], running: Value, least_dt: Value
    ) -> None:
        """Accept a step or not, and handle all that may happen in it."""
        t_new, accepted, stop = step.t_new, running & (step.error <= 1), self.stop.value
        brief = step.dt <= self.span.value * (rules.WAKING_ROUNDINGS * self.lanes.eps)
        ends = (_values(self.slope), step.y_new, step.slope_new)
        astray = self.crossings.in_any(self.crossings.fired(events, running), lambda x: x.guard)
        waking = self.tolerance.reconsider(ends, step.errors, brief, running & ~accepted, astray)
        accepted, dt = accepted | waking, step.dt * waking.where(rules.MOST_FACTOR, step.growth)
        if events:
            share = self.crossings.share_to_keep(events, step.dt, accepted)
            cut = accepted & (share < 1) & (step.dt * rules.TURN_MARGIN > least_dt)
            shorter = (step.dt * share).at_least(least_dt * 2)
            accepted, dt = accepted & ~cut, cut.where(shorter, dt)
        if self.problem.paces:
            ahead, behind = self._longest_steps(t_new, step.y_new, step.slope_new)
            cut = accepted & (step.dt > behind)
            accepted = accepted & ~cut
            dt = cut.where(step.dt * rules.DOUBT_CUT, accepted.where(dt.at_most(ahead), dt))
        at_stop = accepted & t_new.equals(stop)
        # A step that was shortened to meet a stop says little about the next one.
        self.dt.set(at_stop.where(dt.at_least(self.dt.value), dt))
        self._accept(step, running, accepted)
        stopped, switching = self._look_inside(step, events, accepted)
        self._carry_on(step, events, accepted)

        if self.problem.piece or self.problem.tick:
            self.phase.set(_AT_BREAK, at_stop)
        if self.problem.fired:
            self.phase.set(_SWITCHING, switching)
            at_stop, least_dt = at_stop & ~switching, switching.where(0.0, least_dt)
        self._watch_progress(running, least_dt)
        self._end(Status.DONE, at_stop & stop.equals(self.span.value))
        self._end(Status.EVENT, stopped)

    def _accept(self, step: KernelStep, running: Value, accepted: Value) -> None:
        self.longest_dt.set(self.longest_dt.value.at_least(step.dt), accepted)
        self.steps.count(running)
        self.rejected.count(running & ~accepted)
        self.t.set(step.t_new, accepted)
        _assign(self.y, step.y_new, accepted)
        _assign(self.slope, step.slope_new, accepted)

    def _carry_on(self, step: KernelStep, events: list[Value], accepted: Value) -> None:
        """Get ready for the next step, from where this one has ended."""
        if self.tape:
            self._write_tape(self.tape, step, accepted)
        self.tolerance.advance(step.y, _values(self.y), accepted)
        self.crossings.remember(events, accepted)
        if self.problem.rescale:
            slope = dict(zip(self.problem.slope, _values(self.slope), strict=True))
            both = self.functions.at(self.problem.rescale, step.t_new, _values(self.y), slope)
            _assign([*self.y, *self.slope], both, accepted)

    def _write_tape(self, tape: Tape, step: Any, accepted: Value) -> None:
        entry = self.entry
        entry["accepted"], entry["times"] = (
            [accepted.where(1.0, 0.0)],
            [step.t, step.t_new, self.t.value],
        )
        entry["start"], entry["end"] = tape.state(step.y), tape.state(_values(self.y))
        entry["piece"] = [self.functions.piece[k].value for k in tape.pieces]
        entry["slopes"] = [slopes[k] for slopes in step.slopes for k in tape.moving]

    def _look_inside(self, step: KernelStep, events: list[Value], accepted: Value) -> list[Value]:
        """Handle a step's events and outputs. Return where the run ends, and where it switches."""
        fired = self.crossings.fired(events, accepted)
        inside = self.crossings.in_any(fired)
        ended = self.crossings.in_any(fired, lambda event: event.terminal or event.guard)
        stopped = self.lanes.variable(MASK, 0)
        if self.problem.saved:
            inside |= accepted & (self.next_output.value < step.t_new)
        if events or self.problem.saved:
            with self.lanes.if_any(inside, likely=False):
                at = step.interpolant()
                if events:
                    share, happened = self.crossings.locate(step, at, events, fired, self.job.value)
                    stopped.set(self.crossings.in_any(happened, lambda event: event.terminal))
                    t, y = step.dt.fma(share, step.t), at(share)
                    t = t.at_most(step.t_new) if self.problem.fired else t  # never past a break
                    y = self.functions.at(self.problem.project, t, y) or y
                    self.t.set(t, ended)
                    _assign(self.y, y, ended)
                if self.problem.saved:
                    self._save_while(
                        lambda time: accepted & (time < self.t.value),
                        lambda time: at((time - step.t) / step.dt),
                    )
        if self.problem.saved:
            self._save_while(
                lambda time: accepted & (time <= self.t.value), lambda _: _values(self.y)
            )
        terminal = stopped.value if self.problem.fired else ended
        return [terminal, ended & ~terminal]

    def _save_while(
        self, due: Callable[[Value], Value], state: Callable[[Value], list[Value]]
    ) -> None:
        with self.lanes.loop() as go_on_if_any:
            time = self.next_output.value
            mask = due(time)
            go_on_if_any(mask)
            self._save(time, state(time), mask)

    def _watch_progress(self, running: Value, least_dt: Value) -> None:
        steps, max_steps, t = self.steps.value, self.frame["max_steps"], self.t.value
        window_ends = running & (steps & (rules.STALL_WINDOW - 1)).equals(0) & max_steps.equals(0)
        out_of_steps = running & steps.equals(max_steps)
        diverged = running & ~(self.dt.value > least_dt)
        with self.lanes.if_any(window_ends | out_of_steps | diverged, likely=False):
            mean_dt = (t - self.window_start.value) * (1 / rules.STALL_WINDOW)
            collapsed = mean_dt * rules.STALL_COLLAPSE < self.longest_dt.value
            hopeless = mean_dt * rules.STALL_STEPS < self.span.value - t
            self.window_start.set(t, window_ends)
            self._end(Status.STALLED, window_ends & collapsed & hopeless)
            self._end(Status.MAX_STEPS, out_of_steps)
            self._end(Status.DIVERGED, diverged)


def _values(variables: list[Variable]) -> list[Value]:
    return [variable.value for variable in variables]


def _assign(variables: list[Variable], values: list[Value], mask: Value) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.set(value, mask)
