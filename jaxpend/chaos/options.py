"""The arguments that the chaos tools share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, namespace, nonzero_time, real_number
from jaxpend._errors import InputError
from jaxpend._internals import under_transform
from jaxpend._types import ArrayLike, UserFunction
from jaxpend.kernel.status import Status
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.reversal import check_reversible
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.ode.methods import FIXED
from jaxpend.ode.solution import Settings
from jaxpend.simulation import checks
from jaxpend.simulation import options as shared
from jaxpend.simulation.options import Options, Stepping
from jaxpend.simulation.solving import Solved

_TOLERANCE = 1e-9
_STEP_IN_PERIODS = 0.5  # at most, so that no step passes over a whole pulse of the drive
_PROBE_STEPS = 256
_MOST_STEPS = 1e10  # of one trajectory, which take hours on any device


def check_not_transformed(job: str) -> None:
    if under_transform():
        raise InputError(f"{job} does not run under jit, vmap or grad. jp.simulate does.")


def check_options(
    job: str, system: System, horizon: float, stepping: Stepping, timed: bool = False
) -> Options:
    """Check the options, with these tools' defaults. `timed` says that the input reads the time."""
    check_not_transformed(job)
    return stepping_options(system, horizon, stepping, timed=timed)


def stepping_options(
    system: System, horizon: float, stepping: Stepping, timed: bool = False
) -> Options:
    """Do as `check_options` does, for a job that JAX can transform."""
    if system.noise is not None:
        raise InputError(
            f"{system.name} has noise, which only simulate, lyapunov and poincare draw. Give "
            "system.without_noise()."
        )
    if horizon < 0:
        check_reversible(system)
    options, timed = (
        shared.check_options(system, _TOLERANCE, stepping),
        timed or system._time_dependent,
    )
    settings = shared.with_default_max_dt(options.settings, timed, abs(horizon))
    if timed and system.period and options.settings.max_dt is None:
        periods = _periods(system, system.period)
        xp = namespace(periods)
        usable = xp.isfinite(periods).all() & periods.all()
        max_dt = xp.where(usable, periods.min() * _STEP_IN_PERIODS, settings.max_dt)
        settings = settings._replace(max_dt=max_dt if xp is jnp else float(max_dt))
    return options._replace(settings=settings)


def fixed_step(dt: float | None, method: str, keys: object) -> float | None:
    """Return the `dt` of the method. With noise, any method takes one for the noise's interval."""
    return dt if keys is None or method in FIXED else None


def periods_of(system: System, period: UserFunction | None = None) -> np.ndarray | None:
    """Return the period of the drive, or of each in a batch, if it has one that is finite."""
    if (period := period or system.period) is None:
        return None
    periods = _periods(system, period)
    return periods if np.isfinite(periods).all() and periods.all() else None


def _periods(system: System, period: UserFunction) -> Any:
    axes = {name: 0 if name in checks.check_system(system) else None for name in system.params}
    with np.errstate(all="ignore"):
        function = jax.vmap(period, (axes,)) if 0 in axes.values() else period
        periods = function(as_jax(system.params))
    if is_traced(periods):
        return jnp.abs(jax.lax.stop_gradient(periods))
    return np.abs(np.asarray(periods, float))


def check_times(horizon: float, transient: float) -> tuple[float, float]:
    """Return the horizon, negative for the past, and the transient, a length of time either way."""
    horizon, transient = nonzero_time("horizon", horizon), real_number("transient", transient)
    if not 0 <= transient < abs(horizon):
        raise InputError(
            f"transient must be from 0 to below the horizon of {abs(horizon):g} s, which includes "
            f"it, not {transient:g}."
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


def start_of(
    system: System,
    q0: ArrayLike | None,
    v0: ArrayLike | None,
    z0: ArrayLike | None,
    batch: bool = False,
) -> State:
    """Return the start: hanging, at rest and with its states at zero, unless it is given."""
    return checks.check_state(system, system.hanging if q0 is None else q0, v0, z0, batch)


def dimension(system: System) -> int:
    """Return that of the state space: two for each degree of freedom, and one for each state."""
    return system._layout.size - sum(system._ranks)


def as_fields(x: State, suffix: str = "") -> dict[str, Any]:
    """Return a state as a result's fields, among which z is None if the system has none."""
    array = namespace(x).array
    return {k + suffix: array(y) if y.shape[-1] else None for k, y in x._asdict().items()}
