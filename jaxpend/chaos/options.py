"""The arguments that the chaos tools share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpend._arguments import positive_integer, positive_number, real_number
from jaxpend._errors import InputError
from jaxpend._precision import resolve_dtype
from jaxpend.engines import choice as engines
from jaxpend.kernel.status import Status
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Settings, Solution
from jaxpend.ode.methods import Method, check_method
from jaxpend.simulation import checks
from jaxpend.simulation.solving import Where

DEFAULT_TOLERANCE = {"float64": 1e-9, "float32": 1e-5}
_PROBE_STEPS = 256
_MOST_STEPS = 1e10  # of one trajectory, which take hours on any device


class Options(NamedTuple):
    settings: Settings
    method: Method
    dtype: np.dtype
    where: Where

    @property
    def statics(self) -> dict[str, Any]:
        """The fields of a `Trajectory` that these set."""
        return {"precision": self.dtype.name, "method": self.method._replace(dt=0.0)}


def check_options(
    job: str,
    system: System,
    horizon: float,
    tol: Any = None,
    method: str = "auto",
    dt: Any = None,
    order: Any = None,
    max_dt: Any = None,
    max_steps: Any = None,
    dtype: Any = None,
    engine: str = "auto",
    device: str = "auto",
    threads: Any = None,
) -> Options:
    if engines.under_transform():
        raise InputError(f"{job} does not run under jit, vmap or grad. jp.simulate does.")
    dtype, scheme = resolve_dtype(dtype), check_method(method, dt, order, system)
    if max_dt is None and system._time_dependent:
        periods = periods_of(system)
        max_dt = horizon / 100 if periods is None else float(periods.min()) / 2
    tol = DEFAULT_TOLERANCE[dtype.name] if tol is None else tol
    settings = checks.check_settings(tol, max_dt, max_steps, dtype, scheme)
    threads = None if threads is None else positive_integer("threads", threads)
    return Options(settings, scheme, dtype, Where(engine, device, threads))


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


def probe(solve: Callable[[Settings], Solution], settings: Settings, horizon: float) -> float:
    """Take a few steps, and return how many events a typical trajectory would have in all.

    Raises:
        InputError: It would not reach the horizon in useful time.
    """
    if settings.max_steps:
        return 0.0
    s = solve(settings._replace(max_steps=_PROBE_STEPS))
    shares = np.where(s.status == Status.MAX_STEPS, s.t_end / horizon, 1.0)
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
