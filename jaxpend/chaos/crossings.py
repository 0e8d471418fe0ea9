"""Where trajectories pierce a section."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import check_fits_in_memory, positive_number, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend.chaos.options import Options, periods_of, probe
from jaxpend.engines.choice import Choice
from jaxpend.kernel.status import Status
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.snapshot import traced_event
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Settings, Solution, Trajectory
from jaxpend.results.summary import failures_among
from jaxpend.simulation import solving
from jaxpend.simulation.inputs import NO_PIECES, Drive

_PILOT = 0.02  # the share of the run from which its number of crossings is guessed


class _Level(eqx.Module):
    """An angle's is zero half a turn on as well; those crossings are dropped afterwards."""

    value: Any
    index: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    def __call__(self, q: Any, v: Any, t: Any, p: Any) -> Any:
        away = jnp.concatenate([q, v])[self.index] - self.value
        return jnp.sin(away) if self.periodic else away


class _Fixed(eqx.Module):
    value: Any

    def __call__(self, p: Any) -> Any:
        return self.value


class _Strobe(eqx.Module):
    period: Any

    def __call__(self, q: Any, v: Any, t: Any, p: Any) -> Any:
        return jnp.sin(math.pi * t / self.period(p))


class Cut(NamedTuple):
    event: Event
    words: str
    level: _Level | None = None
    period: float | None = None  # the longest


def check_cut(system: System, section: Any, direction: Any, period: Any, usual: Any) -> Cut:
    """`usual` is the section and the direction for a system with no drive."""
    if section is not None and period is not None:
        raise InputError("A section is either a surface or a period. Give section= or period=.")
    if section is None and (period is not None or system.period is not None):
        if direction is not None:
            raise InputError("A period has no direction. Give a section= too, or drop direction=.")
        if period is not None and not callable(period):
            period = _Fixed(positive_number("period", period))
        if (periods := periods_of(system, period)) is None:
            raise InputError("The drive's period is zero or not finite. Give period= or section=.")
        words = f"every {periods.max():.6g} s" if np.ptp(periods) == 0 else "once a period"
        return Cut(Event(_Strobe(period or system.period)), words, period=float(periods.max()))
    if section is None and system._time_dependent:
        raise InputError(f"{system.name} reads the time. Give its period=, or else a section=.")
    if isinstance(section, Event) and (direction is not None or section.terminal or section.jump):
        raise InputError(
            "An event gives a section only its surface and its direction. Give its g as section=."
        )
    if direction is None:
        direction = usual[1] if section is None else 1
    section = usual[0] if section is None else section
    if isinstance(section, Event):
        return Cut(Event(section.g, section.direction), "the given surface")
    if callable(section):
        return Cut(Event(section, direction), "the given surface")
    if isinstance(section, str) or not isinstance(section, Sequence) or len(section) != 2:
        raise InputError(
            f"section must be (name, value), as in ({system.coords[0]!r}, 0), or a function "
            "g(q, v, t, p)."
        )
    names, (name, value) = system.coords + system.rates, section
    check_choice("name in section:", name, names)
    level = _Level(
        real_number("The section's value", value), names.index(name), name in system.angles
    )
    event = Event(level, direction)
    return Cut(
        event, f"{name} = {level.value:g}" + ["", " upward", " downward"][event.direction], level
    )


class Crossings(NamedTuple):
    orbit: np.ndarray  # the trajectory of each, in order
    t: np.ndarray
    x: np.ndarray  # q and v
    status: np.ndarray  # of each trajectory
    energy_error: float  # the worst
    choice: Choice


def crossings(
    system: System,
    q0: Any,
    v0: Any,
    size: int,
    cut: Cut,
    times: tuple[float, float],
    options: Options,
) -> Crossings:
    """Return the crossings from the first of the `times` until the second."""
    (begin, end), n, drive = times, len(system.coords), Drive("none", len(system.inputs))

    event = traced_event(cut.event, system, options.dtype)

    def solve(
        x: np.ndarray, t0: float, t1: float, capacity: int, settings: Settings = options.settings
    ) -> tuple[Solution, Choice]:
        span = np.array([0, t1 - t0])
        start: Any = (x[:, :n], x[:, n:], np.float64(t0), span[1], drive, (event,))
        trajectory = Trajectory(system, *start, records_states=True, **options.statics)
        how = (settings, options.where, size, capacity, capacity > 1)
        return solving.solve(trajectory, NO_PIECES, span, *how)

    starts, lead = (
        np.hstack([np.broadcast_to(x, (size, n)) for x in (q0, v0)]),
        begin or _PILOT * end,
    )
    count = probe(lambda brief: solve(starts, 0.0, end, 1, brief)[0], options.settings, end)
    kept_bytes = size * count * (1 - begin / end) * (1 + 2 * n) * options.dtype.itemsize
    what = f"Keeping the crossings from {begin:g} to {end:g} s"
    check_fits_in_memory(what, int(kept_bytes), "Shorten the horizon, or take fewer orbits.")
    first, _ = solve(starts, 0.0, lead, 1)
    lost = (first.status != Status.DONE) & (begin > 0)
    if begin:
        starts = np.where(lost[:, None], starts, first.y_end[:, : 2 * n])
    expected = (first.event_counts.max() + 2) * (end - begin) / lead
    s, choice = solve(starts, begin, end, 2 ** math.ceil(math.log2(1.3 * expected + 2)))

    records, status = s.event_times[:, 0], np.where(lost, first.status, s.status)
    kept = np.isfinite(records[..., 0]) & ~lost[:, None]
    if cut.level and cut.level.periodic:
        kept &= np.cos(records[..., 1 + cut.level.index] - cut.level.value) > 0
    if not kept.any():
        failed = "; ".join(failures_among(status))
        cause = f" Of the trajectories, {failed}." if failed else ""
        raise InputError(
            f"The section, {cut.words}, is never crossed from {begin:g} to {end:g} s.{cause} "
            "Choose one that the motion passes through, another start, or a longer horizon."
        )
    errors = np.abs(s.energy_end - s.energy_start - s.y_end[:, -1])[status == Status.DONE]
    t, x = begin + records[kept][:, 0], records[kept][:, 1:]
    return Crossings(np.nonzero(kept)[0], t, x, status, float(errors.max(initial=0)), choice)
