"""Poincaré sections: the points at which trajectories pierce a surface, or a drive's phase."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxpend._arguments import flag, positive_integer, real_number
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.chaos import starts
from jaxpend.chaos.crossings import check_cut, crossings
from jaxpend.chaos.options import check_options, check_times, start_of
from jaxpend.chaos.orbits import Section
from jaxpend.chaos.scales import scales_of
from jaxpend.chaos.surface import check_surface
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.results.result import provenance
from jaxpend.simulation import checks, solving

_USUAL_TIME, _USUAL_PERIODS, _USUAL_ORBITS = 2000, 5000, 24


@in_float64
def poincare(
    system: System,
    q0: Any = None,
    v0: Any = None,
    horizon: float | None = None,
    *,
    section: tuple[str, float] | Callable[..., Any] | None = None,
    direction: int | None = None,
    period: float | Callable[..., Any] | None = None,
    energy: float | None = None,
    solve_for: str | None = None,
    orbits: int = _USUAL_ORBITS,
    transient: float = 0.0,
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
) -> Section:
    """Return where the motion, at zero input, crosses a section, to the solver's tolerance.

    Args:
        system: The system.
        q0: The coordinates at t = 0, (n,) or (orbits, n). With `energy` they may be left out.
        v0: Their rates; at rest by default.
        horizon: How long to follow each orbit, in s: by default 5,000 periods, or else 2,000 s
            for a system that is neither very slow nor very fast.
        section: `(name, value)` of a coordinate or a rate, or a function `g(q, v, t, p)` that is
            zero there. An angle counts modulo 2π. By default it is the system's period, or else
            the first coordinate at its hanging value.
        direction: 1 for crossings upward, the default; −1 for downward, 0 for both.
        period: In place of a section, take the state at each multiple of this time, or of
            `period(p)`.
        energy: Start every orbit at this energy, by setting one rate.
        solve_for: That rate; by default the one across the section.
        orbits: How many starts to spread over the section, if `q0` is not given.
        transient: The time to leave out at first, in s.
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
    checks.check_single(system, "poincare")
    cut = check_cut(system, section, direction, period, ((system.coords[0], system.hanging[0]), 1))
    project = flag("project", project)
    if q0 is not None and orbits != _USUAL_ORBITS:
        raise InputError("orbits counts the starts to spread at an energy. Drop it, or drop q0=.")
    if horizon is None and cut.period:
        horizon = real_number("transient", transient) + _USUAL_PERIODS * cut.period
    elif horizon is None:
        first = (np.atleast_2d(x)[0] for x in start_of(system, q0, v0, batch=True))
        horizon = real_number("transient", transient) + _USUAL_TIME * scales_of(system, *first).time
    horizon, transient = check_times(horizon, transient)
    stepping = (tol, method, dt, order, max_dt, max_steps, dtype, engine, device, threads)
    options, n = check_options("poincare", system, horizon, *stepping), len(system.coords)

    across = cut.level.index if cut.level else n
    order_of_rates = np.roll(system.rates, -(across + (across >= n))).tolist()
    surface = check_surface(energy, solve_for, system, order_of_rates, cut.event.direction or 1)
    if q0 is None and surface is None:
        raise InputError("Give a start q0, or an energy= at which to spread starts.")
    if q0 is None and v0 is not None:
        raise InputError("Starts that are spread have their own rates. Give q0= too, or drop v0=.")
    if q0 is None:
        assert surface
        q0, v0 = starts.spread(system, cut, surface, positive_integer("orbits", orbits))
    q0, v0 = start_of(system, q0, v0, batch=True)
    size = common_batch({k: len(x) for k, x in (("q0", q0), ("v0", v0)) if x.ndim == 2}) or 1
    q0, v0 = (
        solving.projected(system, State(q0, v0, np.zeros(len(system.states))), 0.0)[:2]
        if project
        else (q0, v0)
    )
    q0, v0 = (np.array(np.broadcast_to(x, (size, n))) for x in (q0, v0))
    if surface is not None:
        v0 = starts.at_the_energy(system, surface, q0, v0)

    found = crossings(
        system,
        State(q0, v0, np.zeros(len(system.states))),
        size,
        cut,
        (transient, horizon),
        options,
    )
    shown = next((k for k in range(n) if not cut.level or k != across % n), 0)
    return Section(
        t=found.t,
        q=found.x[:, :n],
        v=found.x[:, n:],
        orbit=found.orbit,
        q0=q0,
        v0=v0,
        status=found.status,
        horizon=horizon,
        transient=transient,
        section=cut.words + ("" if surface is None else f", at energy {surface.energy:g}"),
        axes=(system.coords[shown], system.rates[shown]),
        energy_error=found.energy_error,
        **provenance(system, found.choice, options.settings.tol, options.method),
    )
