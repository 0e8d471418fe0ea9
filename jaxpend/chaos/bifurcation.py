"""Bifurcation diagrams: what is left of the motion after its transient, as a parameter changes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxpend._arguments import flag, positive_integer, real_array
from jaxpend._errors import InputError, check_choice
from jaxpend._precision import in_float64
from jaxpend.chaos.crossings import check_cut, crossings
from jaxpend.chaos.options import check_options, check_times, start_of
from jaxpend.chaos.orbits import Bifurcation
from jaxpend.chaos.plane import check_axis
from jaxpend.chaos.scales import Scales, scales_of
from jaxpend.kernel.status import Status
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.results.result import provenance
from jaxpend.simulation import checks, solving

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
    parameter: tuple[str, float, float] | tuple[str, Any],
    q0: Any = None,
    v0: Any = None,
    horizon: float | None = None,
    *,
    count: int = _USUAL_COUNT,
    transient: float | None = None,
    section: tuple[str, float] | Callable[..., Any] | None = None,
    direction: int | None = None,
    period: float | Callable[..., Any] | None = None,
    tol: float | None = None,
    method: str = "auto",
    dt: float | None = None,
    order: int | None = None,
    engine: str = "auto",
    device: str = "auto",
    project: bool = False,
    dtype: Any = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
) -> Bifurcation:
    """Sweep a parameter, with every value from the same start, and find each one's period.

    Args:
        system: The system.
        parameter: `(name, low, high)`, or `(name, values)`.
        q0: The coordinates at t = 0; hanging by default.
        v0: Their rates; at rest by default.
        horizon: How long to follow each value, in s; by default 200 periods past the transient.
        count: The number of values from low to high.
        transient: The time to leave out: 500 periods by default, or 70% of a given horizon.
            Without a drive, a second stands in for the period, unless the system is very slow or
            very fast.
        section: As for `jp.poincare`. Without a drive the default is each maximum of the first
            coordinate.
        direction: 1 for crossings upward, the default; −1 for downward, 0 for both.
        period: In place of a section, take the state at each multiple of this time, or of
            `period(p)`.
        tol: The tolerance of a step: 1e-9 by default, or 1e-5 in float32.
        method: "auto" for the faster of DOP853 and a Taylor series, "dop853" for that one on any
            engine and device, "stiff" or "symplectic"; as for `jp.simulate`.
        dt: The step of the symplectic method, in s.
        order: Its order: 2, 4, 6 or 8; 6 by default.
        engine: "kernel", "diffrax", or "auto" for the kernel wherever it can run and pays.
        device: "cpu", "gpu", or "auto" for the GPUs where JAX is on them and the work is large.
        project: Move a start that violates the constraints onto them, and do not refuse it.
        dtype: "float64" or "float32"; float64 by default.
        max_dt: The longest step, as for `jp.chaos_map`.
        max_steps: The most steps that a trajectory may take; no limit by default.
        threads: The CPU kernel's threads; one for each core by default.
    """
    checks.check_single(system, "bifurcation")
    name, values = _check_values(parameter, count, system)
    swept, n = system.with_params(**{name: values}), len(system.coords)
    cut = check_cut(swept, section, direction, period, ((system.rates[0], 0.0), -1))
    q0, v0 = start_of(system, q0, v0)
    scales = scales_of(system.with_params(**{name: values[len(values) // 2]}), q0, v0)
    unit = cut.period or scales.time
    if transient is None:
        share = _DROPPED / (_DROPPED + _KEPT)
        transient = _DROPPED * unit if horizon is None else share * check_times(horizon, 0)[0]
    horizon, transient = check_times(
        transient + _KEPT * unit if horizon is None else horizon, transient
    )
    stepping = (tol, method, dt, order, max_dt, max_steps, dtype, engine, device, threads)
    options = check_options("bifurcation", swept, horizon, *stepping)
    q0, v0 = (
        solving.projected(swept, State(q0, v0, np.zeros(len(system.states))), 0.0)[:2]
        if flag("project", project)
        else (q0, v0)
    )

    found = crossings(
        swept,
        State(q0, v0, np.zeros(len(system.states))),
        len(values),
        cut,
        (transient, horizon),
        options,
    )
    angles = np.isin(system.coords + system.rates, system.angles)
    starts = np.hstack([np.broadcast_to(x, (len(values), n)) for x in (q0, v0)])
    orbits = np.split(found.x, np.searchsorted(found.orbit, np.arange(1, len(values))))
    sizes = (
        _sizes(*pair, angles, scales, horizon - transient)
        for pair in zip(orbits, starts, strict=True)
    )
    periods = np.array(
        [
            period_of(x, size, angles, options.settings.tol)
            for x, size in zip(orbits, sizes, strict=True)
        ]
    )
    on_a_rate = cut.level is not None and cut.level.index >= n
    return Bifurcation(
        parameter=name,
        values=values,
        period=periods * (found.status == Status.DONE),
        status=found.status,
        t=found.t,
        q=found.x[:, :n],
        v=found.x[:, n:],
        orbit=found.orbit,
        q0=starts[:, :n],
        v0=starts[:, n:],
        horizon=horizon,
        transient=transient,
        section=cut.words,
        axes=(name, system.coords[0] if on_a_rate else system.rates[0]),
        energy_error=found.energy_error,
        **provenance(system, found.choice, options.settings.tol, options.method),
    )


def _check_values(parameter: Any, count: Any, system: System) -> tuple[str, np.ndarray]:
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


def _sizes(
    x: np.ndarray, start: np.ndarray, angles: np.ndarray, scales: Scales, span: float
) -> np.ndarray:
    """Return how large each of q and v gets, given the crossings within a span of time."""
    q, v = np.split(np.abs(np.vstack([x, start])).max(axis=0), 2)
    frequency = scales.frequency or 2 * np.pi * max(len(x), 1) / span
    q = np.maximum(np.where(angles[: len(q)], 1, q), v / frequency)
    q = np.maximum(q, _LEAST_SHARE * (scales.weights * q).max() / scales.weights)
    return np.maximum(np.r_[q, frequency * q], np.finfo(float).tiny)


def period_of(x: np.ndarray, sizes: np.ndarray, angles: np.ndarray, tol: float) -> int:
    """Return after how many rows the states repeat, with angles modulo 2π; 0 if they do not."""
    for period in range(1, min(LONGEST_PERIOD, len(x) // 3) + 1):
        gaps = x[period:] - x[:-period]
        gaps = (np.abs(np.where(angles, wrap(gaps), gaps)) / sizes).max(axis=1)
        early, late = (part.max() for part in np.array_split(gaps, 2))
        if late <= min(_SAME * tol, _CLOSING) or late <= min(early / 2, _CLOSING):
            return period
    return 0
