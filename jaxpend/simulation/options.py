"""The options of step control that the jobs share, with their checks and defaults."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import is_traced, positive_integer, positive_number
from jaxpend._precision import check_tolerance, resolve_dtype, x64_enabled
from jaxpend._types import Numbers
from jaxpend.engines.choice import Where
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.events import Event
from jaxpend.ode.methods import Method, check_method
from jaxpend.ode.solution import Settings

FLOAT32_TOLERANCE = 1e-5  # the default there; each job has its own in float64
_LOOSEST_WITH_CONSTRAINTS = 1e-6  # a larger error can change the branch at a dead point
# A step's stages are at most a third of `max_dt` apart, so with this cap each interval has one.
_INTERVALS_PER_STEP = 3
_LEAST_STEPS = 100  # of a run that nothing else resolves


@dataclass(frozen=True, kw_only=True)
class Stepping:
    """The options as a user has given them. `jp.simulate` describes each."""

    tol: float | None = None
    method: str = "auto"
    dt: float | None = None
    order: int | None = None
    max_dt: float | None = None
    max_steps: int | None = None
    dtype: DTypeLike | None = None
    engine: str = "auto"
    device: str = "auto"
    threads: int | None = None


class Options(NamedTuple):
    """The options once they are checked."""

    settings: Settings
    method: Method
    dtype: np.dtype
    where: Where


def check_options(
    system: Definition, default_tol: float, given: Stepping, events: tuple[Event, ...] = ()
) -> Options:
    """Check the options. `max_dt` stays None if it is, until `with_default_max_dt`."""
    precision = resolve_dtype(given.dtype)
    scheme = check_method(given.method, given.dt, given.order, system, events)
    usual = default_tol if precision == np.float64 else FLOAT32_TOLERANCE
    tol = usual if given.tol is None else positive_number("tol", given.tol)
    check_tolerance(tol, precision)
    if system.constraint is not None:
        tol = min(tol, _LOOSEST_WITH_CONSTRAINTS if precision == np.float64 else FLOAT32_TOLERANCE)
    max_dt = scheme.dt or given.max_dt
    if max_dt is not None and not (isinstance(max_dt, float) and max_dt == math.inf):
        max_dt = positive_number("max_dt", max_dt)
    most = 2**62 if x64_enabled() else 2**31 - 1
    steps = 0 if given.max_steps is None else positive_integer("max_steps", given.max_steps)
    threads = None if given.threads is None else positive_integer("threads", given.threads)
    where = Where(given.engine, given.device, threads)
    return Options(Settings(tol, max_dt, min(steps, most)), scheme, precision, where)


def with_default_max_dt(
    settings: Settings,
    timed: bool,
    span: Numbers | float,
    interval: Numbers | float | None = None,
) -> Settings:
    """Limit the step of equations that read the time, so that it does not pass over a pulse.

    The limit follows the `interval` between outputs, or else the span.
    """
    if settings.max_dt is not None:
        return settings
    if not timed:
        return settings._replace(max_dt=math.inf)
    if interval is None:
        return settings._replace(max_dt=span / _LEAST_STEPS)
    interval = jax.lax.stop_gradient(interval) if is_traced(interval) else interval
    return settings._replace(max_dt=_INTERVALS_PER_STEP * interval)
