"""The arguments that the chaos tools share."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxpend._arguments import positive_number, real_number
from jaxpend._errors import InputError
from jaxpend._internals import under_transform
from jaxpend.kernel.status import Status
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.system import System
from jaxpend.ode.solution import Settings
from jaxpend.simulation import checks
from jaxpend.simulation import options as shared
from jaxpend.simulation.options import Options
from jaxpend.simulation.solving import Solved

_TOLERANCE = 1e-9
_PROBE_STEPS = 256
_MOST_STEPS = 1e10  # of one trajectory, which take hours on any device


def check_options(job: str, system: System, horizon: float, *stepping: Any) -> Options:
    """Check the options of `simulation.options.check_options`, from `tol` on."""
    if under_transform():
        raise InputError(f"{job} does not run under jit, vmap or grad. jp.simulate does.")
    options, timed = shared.check_options(system, _TOLERANCE, *stepping), system._time_dependent
    periods = periods_of(system) if timed else None
    period = None if periods is None else float(periods.min())
    settings = shared.with_default_max_dt(options.settings, timed, horizon, period=period)
    return options._replace(settings=settings)


def periods_of(system: System, period: Any = None) -> np.ndarray | None:
    """Return the period of the drive, or of each in a batch, if it has one that is finite."""
    if (period := period or system.period) is None:
        return None
    axes = {name: 0 if name in checks.check_system(system) else None for name in system.params}
    with np.errstate(all="ignore"):
        function = jax.vmap(period, (axes,)) if 0 in axes.values() else period
        periods = np.abs(np.asarray(function(as_jax(system.params)), float))
    return periods if np.isfinite(periods).all() and periods.all() else None


def check_times(horizon: Any, transient: Any) -> tuple[float, float]:
    horizon, transient = positive_number("horizon", horizon), real_number("transient", transient)
    if not 0 <= transient < horizon:
        raise InputError(
            f"transient must be from 0 to below the horizon of {horizon:g} s, which includes it, "
            f"not {transient:g}."
        )
    return horizon, transient


def probe(solve: Callable[[Settings], Solved], settings: Settings, horizon: float) -> float:
    """Take a few steps, and return how many events a typical trajectory would have in all.

    Raises:
        InputError: It would not reach the horizon in useful time.
    """
    if settings.max_steps:
        return 0.0
    s = solve(settings._replace(max_steps=_PROBE_STEPS))
    shares = np.where(s.end.status == Status.MAX_STEPS, s.end.t / horizon, 1.0)
    share = max(float(np.median(shares)), np.finfo(float).tiny ** 0.5)
    if (steps := _PROBE_STEPS / share) > _MOST_STEPS:
        raise InputError(
            f"A horizon of {horizon:g} s would take about {steps:.0e} steps from each start. "
            f"Shorten it to well under {horizon * _MOST_STEPS / steps:.0e} s, or set max_steps."
        )
    return float(np.median(s.event_counts[..., :1].sum(axis=-1))) / share


def start_of(system: System, q0: Any, v0: Any, batch: bool = False) -> tuple[Any, Any]:
    """Return the start: hanging and at rest, unless it is given."""
    q0, v0 = system.hanging if q0 is None else q0, 0 * system.hanging if v0 is None else v0
    q0 = checks.check_start("q0", q0, system.coords, batch)
    return q0, checks.check_start("v0", v0, system.coords, batch)
