"""Where trajectories pierce a section."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import check_fits_in_memory, positive_number, real_number
from jaxpend._errors import InputError, check_choice
from jaxpend.chaos.options import periods_of, probe
from jaxpend.engines.base import Choice
from jaxpend.kernel.status import Status
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.snapshot import traced_event
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.system import System
from jaxpend.ode.drive import Drive
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.solution import Settings
from jaxpend.results.summary import failures_among
from jaxpend.simulation import solving
from jaxpend.simulation.options import Options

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
    x: np.ndarray  # packed states
    status: np.ndarray  # of each trajectory
    energy_error: float  # the worst
    choice: Choice


def crossings(
    system: System,
    x0: State,
    size: int,
    cut: Cut,
    times: tuple[float, float],
    options: Options,
) -> Crossings:
    """Return the crossings from the first of the `times` until the second."""
    (begin, end), drive = times, Drive("none", len(system.inputs))

    event = traced_event(cut.event, system, options.dtype)

    def solve(
        x: np.ndarray, t0: float, t1: float, capacity: int, settings: Settings = options.settings
    ) -> solving.Solved:
        span, x0 = np.array([0, t1 - t0]), system._layout.unpack(x)
        ode = Trajectory(system, x0, np.float64(t0), span[1], drive, (event,), records_states=True)
        how = options._replace(settings=settings)
        return solving.solve(ode, span, how, size, capacity=capacity, keep_all=capacity > 1)

    starts, lead = np.broadcast_to(pack(x0), (size, system._layout.size)), begin or _PILOT * end
    count = probe(lambda brief: solve(starts, 0.0, end, 1, brief), options.settings, end)
    kept_bytes = size * count * (1 - begin / end) * (1 + starts.shape[1]) * options.dtype.itemsize
    what = f"Keeping the crossings from {begin:g} to {end:g} s"
    check_fits_in_memory(what, int(kept_bytes), "Shorten the horizon, or take fewer orbits.")
    first = solve(starts, 0.0, lead, 1)
    lost = (first.end.status != Status.DONE) & (begin > 0)
    if begin:
        starts = np.where(lost[:, None], starts, pack(first.x_end))
    expected = (first.event_counts.max() + 2) * (end - begin) / lead
    s = solve(starts, begin, end, 2 ** math.ceil(math.log2(1.3 * expected + 2)))

    t, x, status = (
        s.event_times[:, 0],
        s.event_states[:, 0],
        np.where(lost, first.end.status, s.end.status),
    )
    kept = np.isfinite(t) & ~lost[:, None]
    if cut.level and cut.level.periodic:
        kept &= np.cos(x[..., cut.level.index] - cut.level.value) > 0
    if not kept.any():
        failed = "; ".join(failures_among(status))
        cause = f" Of the trajectories, {failed}." if failed else ""
        raise InputError(
            f"The section, {cut.words}, is never crossed from {begin:g} to {end:g} s.{cause} "
            "Choose one that the motion passes through, another start, or a longer horizon."
        )
    worst = float(np.abs(s.energy_error)[status == Status.DONE].max(initial=0))
    return Crossings(np.nonzero(kept)[0], begin + t[kept], x[kept], status, worst, s.choice)
