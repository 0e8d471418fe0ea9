"""Bifurcation diagrams: what is left of the motion after its transient, as a parameter changes."""

from collections.abc import Sequence

import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import flag, positive_integer, real_array
from jaxpend._errors import InputError, check_choice
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, UserFunction
from jaxpend.chaos.clouds import Space
from jaxpend.chaos.crossings import SectionLike, check_cut, crossings
from jaxpend.chaos.diagram import Bifurcation
from jaxpend.chaos.forcing import Forcing, check_forcing
from jaxpend.chaos.hysteresis import carried, check_follow, coexisting, dwells_for
from jaxpend.chaos.options import check_options, check_times, periods_of, start_of
from jaxpend.chaos.plane import check_axis
from jaxpend.chaos.scales import NaturalUnits, natural_units
from jaxpend.kernel.status import Status
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.system import System
from jaxpend.simulation import checks, solving
from jaxpend.simulation.inputs import Input
from jaxpend.simulation.options import Stepping

LONGEST_PERIOD = 64
_DROPPED, _KEPT = 500, 200  # periods of the drive, or else the system's units of time
_USUAL_COUNT = 400
# How near a crossing must come to an earlier one, as a share of the motion's size; or how near,
# if the gap also halves over the run.
_SAME, _CLOSING = 1000, 1e-3  # the first is in tolerances
_LEAST_SHARE = 1e-3  # no coordinate's size counts as less than this share of the largest


@in_float64
def bifurcation(
    system: System,
    parameter: tuple[str, float, float] | tuple[str, ArrayLike],
    q0: ArrayLike | None = None,
    v0: ArrayLike | None = None,
    horizon: float | None = None,
    *,
    z0: ArrayLike | None = None,
    u: Input = None,
    follow: bool | str = False,
    exponent: bool | None = None,
    count: int = _USUAL_COUNT,
    transient: float | None = None,
    section: SectionLike | None = None,
    direction: int | None = None,
    period: float | UserFunction | None = None,
    tol: float | None = None,
    method: str = "auto",
    dt: float | None = None,
    order: int | None = None,
    engine: str = "auto",
    device: str = "auto",
    project: bool = False,
    dtype: DTypeLike | None = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
) -> Bifurcation:
    """Compute a bifurcation diagram: a section for each value of a parameter, and its period.

    `section`, `direction`, `period` and the solver's options are those of `jp.poincare`, with
    `method` "auto", "dop853", "rk4", "stiff" or "symplectic". Without a drive the default section
    is each maximum of the first coordinate.

    Args:
        system: The system.
        parameter: `(name, low, high)`, or `(name, values)`.
        q0: The coordinates at t = 0; hanging by default.
        v0: Their rates; at rest by default.
        horizon: How long to follow each value, in s; by default 200 periods past the transient.
        z0: The first-order states at t = 0; zero by default.
        u: The input, as for `jp.simulate`: a constant, samples, a function or a controller.
        follow: Start each value where the one before has ended, which shows hysteresis: True
            sweeps up and back down, and "up" or "down" one way. By default all have one start.
        exponent: Whether to find each value's largest Lyapunov exponent. By default it is found,
            unless the method is symplectic or a controller's memory is too long.
        count: The number of values from low to high.
        transient: The time to leave out: 500 periods by default, or 70% of a given horizon.
            Without a drive, a second stands in for the period, unless the system is very slow or
            very fast.

    Returns:
        The crossings after the transient, and the period and the exponent of each value.

    Raises:
        jp.Error: An argument cannot be used, or the section is never crossed.

    Examples:
        >>> jp.bifurcation(jp.systems.driven_pendulum(), ("A", [0.9, 1.07]), 0.2).period
        array([1, 2])
    """
    checks.check_single(system, "bifurcation")
    name, values = _check_values(parameter, count, system)
    middle = system.with_params(**{name: values[len(values) // 2]})
    values, sweep = check_follow(follow, values)
    swept, forcing = system.with_params(**{name: values}), check_forcing(u, system, "bifurcation")
    timed = forcing.reads_time
    cut = check_cut(swept, section, direction, period, ((system.rates[0], 0.0), -1), timed)
    x0 = start_of(system, q0, v0, z0)
    units = natural_units(middle, x0)
    unit = units.time if cut.periods is None else float(cut.periods.max())
    if horizon is not None and check_times(horizon, 0)[0] < 0:
        raise InputError(
            "A bifurcation diagram shows where the motion settles, so its horizon must be "
            "positive. For the crossings in the past, use jp.poincare."
        )
    if transient is None:
        share = _DROPPED / (_DROPPED + _KEPT)
        transient = _DROPPED * unit if horizon is None else share * check_times(horizon, 0)[0]
    horizon = transient + _KEPT * unit if horizon is None else horizon
    horizon, transient = check_times(horizon, transient)
    stepping = Stepping(
        tol=tol,
        method=method,
        dt=dt,
        order=order,
        max_dt=max_dt,
        max_steps=max_steps,
        dtype=dtype,
        engine=engine,
        device=device,
        threads=threads,
    )
    options = check_options("bifurcation", swept, horizon, stepping, timed=timed)
    exponent = _check_exponent(exponent, options.method.is_symplectic, forcing)
    x0 = solving.projected(swept, x0, 0.0) if flag("project", project) else x0
    given = starts = np.broadcast_to(pack(x0), (len(values), system._layout.size))
    if sweep is not None:
        phases = periods_of(swept) if cut.periods is None else cut.periods
        if phases is None and (system._time_dependent or timed):
            raise InputError(
                "follow= carries the motion over at whole periods of the drive, which are not "
                "known. Give the system its period, or give period= in place of section=."
            )
        dwells, first = (
            dwells_for(sweep, transient or horizon, phases),
            checks.start_of_member(x0, 0),
        )
        starts = carried(system, name, values, first, dwells, forcing, options)
    weights = units.metric(horizon) if exponent else None
    found, rates = crossings(swept, starts, cut, transient, horizon, options, forcing, weights)

    angles, periods = np.isin(system.variables, system.angles), np.zeros(len(values), int)
    points = pack(x for x in (found.q, found.v, found.z) if x is not None)
    paths = np.split(points, np.searchsorted(found.orbit, range(1, len(values))))
    sound = found.status == Status.DONE
    for k in np.flatnonzero(sound):
        sizes = _sizes(system, np.vstack([paths[k], given[k]]), units, horizon - transient)
        periods[k] = period_of(paths[k], sizes, angles, options.settings.tol)
    on_a_rate = cut.level and system.variables[cut.level.index] in system.rates
    axes = name, system.coords[0] if on_a_rate else system.rates[0]
    fields = vars(found) | {"system": system, "params": system.params, "axes": axes}
    if exponent:
        fields |= _exponents(rates)
    if sweep is not None and sweep[0] != sweep[-1]:
        sizes = _sizes(
            system, np.vstack([points, given]), units, len(values) * (horizon - transient)
        )
        # A motion that crosses nothing has come to rest, or nearly.
        paths = [x if len(x) else start[None] for x, start in zip(paths, starts, strict=True)]
        fields["coexisting"] = coexisting(paths, sound, Space(1 / sizes, angles))
    return Bifurcation(parameter=name, values=values, period=periods, sweep=sweep, **fields)


def _check_exponent(asked: bool | None, symplectic: bool, forcing: Forcing) -> bool:
    if asked is None:
        return forcing.carries_changes and not symplectic
    if flag("exponent", asked):
        forcing.check_carries_changes()
        if symplectic:
            raise InputError("The symplectic method carries no small changes. Drop exponent=.")
    return bool(asked)


def _exponents(rates: np.ndarray) -> dict[str, np.ndarray]:
    """Return the means of rates of growth over stretches of time, and their standard errors."""
    erased = np.isneginf(rates).any(axis=1, keepdims=True)
    errors = np.where(erased, 0, rates).std(axis=1, ddof=1) / rates.shape[1] ** 0.5
    return {"exponent": rates.mean(axis=1), "exponent_error": errors}


def _check_values(parameter: object, count: int, system: System) -> tuple[str, np.ndarray]:
    if isinstance(parameter, str) or not isinstance(parameter, Sequence) or len(parameter) < 2:
        raise InputError("parameter must be (name, low, high), or (name, values).")
    check_choice("parameter", parameter[0], [k for k, x in system.params.items() if np.isscalar(x)])
    if len(parameter) > 2:
        name, low, high = check_axis("parameter", parameter, system)
        return name, np.linspace(low, high, positive_integer("count", count))
    if count != _USUAL_COUNT:
        raise InputError("count belongs to (name, low, high). Drop it, since the values are given.")
    if not (values := real_array("The parameter's values", parameter[1]).reshape(-1)).size:
        raise InputError(f"The range of {parameter[0]} is empty. Give at least one value.")
    return parameter[0], values


def _sizes(system: System, x: np.ndarray, units: NaturalUnits, span: float) -> np.ndarray:
    """Return how large each variable gets, given a start and the crossings in a span of time."""
    (q, v, z), weights = system._layout.unpack(np.abs(x).max(axis=0)), units.weights
    frequency = units.frequency or 2 * np.pi * max(len(x) - 1, 1) / span
    q = np.maximum(np.where(np.isin(system.coords, system.angles), 1, q), v / frequency)
    least = _LEAST_SHARE * (weights * q).max()
    q, z = np.maximum(q, least / weights), np.maximum(z, least / units.state_weights)
    return np.maximum(pack(State(q, frequency * q, z)), np.finfo(float).tiny)


def period_of(x: np.ndarray, sizes: np.ndarray, angles: np.ndarray, tol: float) -> int:
    """Return after how many rows the states repeat, with angles modulo 2π; 0 if they do not."""
    for period in range(1, min(LONGEST_PERIOD, len(x) // 3) + 1):
        gaps = x[period:] - x[:-period]
        gaps = (np.abs(np.where(angles, wrap(gaps), gaps)) / sizes).max(axis=1)
        early, late = (part.max() for part in np.array_split(gaps, 2))
        if late <= min(_SAME * tol, _CLOSING) or late <= min(early / 2, _CLOSING):
            return period
    return 0
