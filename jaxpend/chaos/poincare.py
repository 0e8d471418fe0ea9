"""Poincaré sections: the points at which trajectories pierce a surface, or a drive's phase."""

import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import flag, positive_integer, real_number
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, UserFunction
from jaxpend.chaos.crossings import SectionLike, check_cut, crossings
from jaxpend.chaos.forcing import check_forcing
from jaxpend.chaos.options import check_options, check_times, fixed_step, start_of
from jaxpend.chaos.scales import natural_units
from jaxpend.chaos.section import Section
from jaxpend.chaos.surface import at_the_energy, check_surface, spread
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.system import System
from jaxpend.simulation import checks, noise, solving
from jaxpend.simulation.inputs import Input
from jaxpend.simulation.options import Stepping

_USUAL_TIME, _USUAL_PERIODS, _USUAL_ORBITS = 2000, 5000, 24


@in_float64
def poincare(
    system: System,
    q0: ArrayLike | None = None,
    v0: ArrayLike | None = None,
    horizon: float | None = None,
    *,
    z0: ArrayLike | None = None,
    u: Input = None,
    key: ArrayLike | None = None,
    section: SectionLike | None = None,
    direction: int | None = None,
    period: float | UserFunction | None = None,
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
    dtype: DTypeLike | None = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
) -> Section:
    """Compute a Poincaré section: where the motion crosses a surface.

    The solver's options are those of `jp.simulate`, with `method` "auto", "dop853", "rk4", "stiff"
    or "symplectic". `tol` and `max_dt` have the defaults of `jp.chaos_map`.

    Args:
        system: The system.
        q0: The coordinates at t = 0, (n,) or (orbits, n). With `energy` they may be left out.
        v0: Their rates; at rest by default.
        horizon: How long to follow each orbit, in s: by default 5,000 periods, or else 2,000 s
            for a system that is neither very slow nor very fast. If negative, the crossings before.
        z0: The first-order states, (states,) or (orbits, states); zero by default.
        u: The input, as for `jp.simulate`: a constant, samples, a function or a controller.
        key: For a system with noise, a JAX key or a seed, or a batch of keys, as for `jp.simulate`.
        section: `(name, value)` of a coordinate, a rate or a state, or a function `g(q, v, t, p)`
            that is zero there. An angle counts modulo 2π. By default it is the system's period, or
            else the first coordinate at its hanging value.
        direction: 1 for crossings upward, the default; −1 for downward, 0 for both.
        period: In place of a section, take the state at each multiple of this time, or of
            `period(p)`.
        energy: Start every orbit at this energy, by setting one rate.
        solve_for: That rate; by default the one across the section.
        orbits: How many starts to spread over the section, if `q0` is not given.
        transient: The time to leave out at first, in s.

    Returns:
        The time and the state of each crossing, to the solver's tolerance.

    Raises:
        jp.Error: An argument cannot be used, or the section is never crossed.

    Examples:
        >>> jp.poincare(jp.systems.pendulum(g=1), 0.01, horizon=20).t.round(2)
        array([ 4.71, 11.  , 17.28])
    """
    checks.check_single(system, "poincare")
    forcing, usual = (
        check_forcing(u, system, "poincare"),
        ((system.coords[0], system.hanging[0]), 1),
    )
    cut = check_cut(system, section, direction, period, usual, forcing.reads_time)
    if q0 is not None and orbits != _USUAL_ORBITS:
        raise InputError("orbits counts the starts to spread at an energy. Drop it, or drop q0=.")
    x0 = start_of(system, q0, v0, z0, batch=q0 is not None)
    if horizon is None:
        first, periods = checks.start_of_member(x0, 0), cut.periods
        unit = natural_units(system, first).time if periods is None else float(periods.max())
        count = _USUAL_TIME if periods is None else _USUAL_PERIODS
        horizon = real_number("transient", transient) + count * unit
    horizon, transient = check_times(horizon, transient)
    keys = noise.check_key(system, key, backward=horizon < 0)
    if keys is not None and cut.level and system.variables[cut.level.index] in system.rates:
        raise InputError(
            "Under noise a rate crosses a value countless times at once. Take a coordinate as the "
            "section, or give period=."
        )
    stepping = Stepping(
        tol=tol,
        method=method,
        dt=fixed_step(dt, method, keys),
        order=order,
        max_dt=max_dt,
        max_steps=max_steps,
        dtype=dtype,
        engine=engine,
        device=device,
        threads=threads,
    )
    options = check_options(
        "poincare", system.without_noise(), horizon, stepping, timed=forcing.reads_time
    )

    # The rate to solve for is by default the one across the section, or else the next after it.
    crossed = system.variables[cut.level.index] if cut.level else None
    first = system.coords.index(crossed) if crossed in system.coords else 1
    first += system.rates.index(crossed) if crossed in system.rates else 0
    rates = np.roll(system.rates, -first).tolist()
    surface = check_surface(energy, solve_for, system, rates, cut.event.direction or 1)
    if q0 is None:
        if surface is None:
            raise InputError("Give a start q0, or an energy= at which to spread starts.")
        if v0 is not None:
            raise InputError("Spread starts have their own rates. Give q0= too, or drop v0=.")
        x0 = spread(system, x0, cut.level, surface, positive_integer("orbits", orbits))
    sizes = {f"{k}0": len(x) for k, x in x0._asdict().items() if x.ndim == 2}
    if keys is not None and (keys.ndim == 2 or not sizes):  # one start has the key itself
        sizes["key"] = len(keys := np.atleast_2d(keys))
    size = common_batch(sizes) or 1
    x0 = solving.projected(system, x0, 0.0) if flag("project", project) else x0
    x0 = State(*(np.broadcast_to(x, (size, x.shape[-1])) for x in x0))
    if surface is not None:
        x0 = at_the_energy(system, surface, x0)
        cut = cut._replace(words=f"{cut.words}, at energy {surface.energy:g}")

    pairs = list(zip(system.coords, system.rates, strict=True))
    axes = next((pair for pair in pairs if crossed not in pair), pairs[0])
    forcing, options, how = forcing.with_noise(system, x0, horizon, options, keys, dt, max_dt)
    found, _ = crossings(system, pack(x0), cut, transient, horizon, options, forcing)
    return replaced(found, axes=axes, _origin=found._origin._replace(method=str(how)))
