"""The spectrum of Lyapunov exponents.

Exponent k is the mean rate at which the k-th of some small changes grows, once those before it are
projected out (Benettin, Galgani, Giorgilli and Strelcyn). Here they follow the exact derivative of
the equations, and are made orthonormal after every step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxpend._arguments import flag, positive_integer
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.analysis.plant import ROUNDING, Plant
from jaxpend.chaos.options import check_options, check_times, probe, start_of
from jaxpend.chaos.scales import scales_of
from jaxpend.chaos.spectrum import Spectrum
from jaxpend.chaos.starts import at_the_energy
from jaxpend.chaos.surface import check_surface
from jaxpend.chaos.verdict import BLOCKS, LOOKS, Growth
from jaxpend.kernel.status import Status
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.ode.drive import Drive
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.observer import Metric, Observer
from jaxpend.ode.solution import Settings
from jaxpend.results.result import provenance
from jaxpend.results.summary import failures_among
from jaxpend.simulation import checks, solving

_USUAL_TIME = 1000  # in the system's units of time
_TRANSIENT = 0.05  # of the horizon
_FOLDINGS = 100  # by a factor of e, which are plenty for a neighbour to show its chaos
_LEAST_NUDGE = 0.01  # of the speed. At a saddle the energy changes only by its square


@in_float64
def lyapunov(
    system: System,
    q0: Any,
    v0: Any = None,
    horizon: float | None = None,
    *,
    transient: float | None = None,
    count: int | None = None,
    energy: float | None = None,
    solve_for: str | None = None,
    tol: float | None = None,
    method: str = "auto",
    engine: str = "auto",
    project: bool = False,
    dtype: Any = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
) -> Spectrum:
    """Return the Lyapunov exponents of the motion from one start, at zero input.

    Args:
        system: The system.
        q0: The coordinates at t = 0.
        v0: Their rates; at rest by default.
        horizon: How long to follow the motion, in s: 1,000 by default, for a system that is
            neither very slow nor very fast.
        transient: How much of that to leave out; a twentieth by default.
        count: How many of the largest to find; all by default. Where friction sticks, one.
        energy: Start at this energy, by setting one rate.
        solve_for: That rate; by default the first. It takes the larger root.
        tol: The tolerance of a step: 1e-9 by default, or 1e-5 in float32.
        method: "auto" for the faster of DOP853 and a Taylor series, "dop853" for that one on any
            engine, or "stiff"; as for `jp.simulate`.
        engine: "kernel", "diffrax", or "auto" for the kernel wherever it can run and pays.
        project: Move a start that violates the constraints onto them, and do not refuse it.
        dtype: "float64" or "float32"; float64 by default.
        max_dt: The longest step, as for `jp.chaos_map`.
        max_steps: The most steps that a trajectory may take; no limit by default.
    """
    checks.check_single(system, "lyapunov")
    q0, v0 = start_of(system, q0, v0)
    q0, v0 = (
        solving.projected(system, State(q0, v0, np.zeros(len(system.states))), 0.0)[:2]
        if flag("project", project)
        else (q0, v0)
    )
    if surface := check_surface(energy, solve_for, system, list(system.rates)):
        (v0,) = at_the_energy(system, surface, q0[None], v0[None])
    scales = scales_of(system, q0, v0)
    horizon, _ = check_times(_USUAL_TIME * scales.time if horizon is None else horizon, 0)
    _, transient = check_times(horizon, _TRANSIENT * horizon if transient is None else transient)
    if method == "symplectic":
        raise InputError("The symplectic method carries no small changes. Use method='auto'.")
    stepping = (tol, method, None, None, max_dt, max_steps, dtype, engine)
    options, n = check_options("lyapunov", system, horizon, *stepping), len(system.coords)
    most = 1 if system._contacts else 2 * (n - system._constraints)
    count = most if count is None else positive_integer("count", count)
    if not 0 < count <= most:
        why = "sticking destroys the others" if system._contacts else "two for each freedom"
        raise InputError(f"{system.name} has {most} exponent{'s' * (most != 1)} to find: {why}.")
    observer = Observer(tangents=count, metric=Metric(scales.metric(horizon), orthogonal=True))

    def follow(
        v0: np.ndarray, share: float = 1.0, settings: Settings = options.settings
    ) -> tuple[Growth, solving.Solved]:
        t = share * np.linspace(transient, horizon, BLOCKS * LOOKS + 1)
        times, drive = np.union1d(0.0, t), Drive("none", len(system.inputs))
        x0 = State(q0, v0, np.zeros(len(system.states)))
        trajectory = Trajectory(system, x0, times[0], times[-1], drive, (), observer)
        s = solving.solve(trajectory, times, options._replace(settings=settings), None)
        v, logs = s.x.v[-len(t) :], s.outputs.growth[-len(t) :]
        logs = (logs - logs[0])[:, np.argsort(logs[0] - logs[-1], kind="stable")]
        logs = logs if s.end.status == Status.DONE else np.nan * logs
        return Growth(t, scales.weights * v, logs), s

    def neighbour(nudge: np.ndarray, share: float) -> Growth:
        size = max(_LEAST_NUDGE, options.settings.tol**0.25)
        return follow(
            solving.projected(
                system,
                State(q0, v0 + size * nudge / scales.weights, np.zeros(len(system.states))),
                0.0,
            ).v,
            share,
        )[0]

    probe(lambda brief: follow(v0, 1.0, brief)[1], options.settings, horizon)
    growth, s = follow(v0)
    if s.end.status == Status.DONE:
        verdict, reason = _verdict(system, q0, v0, growth, neighbour)
    else:
        failure = failures_among(s.end.status)[0].removeprefix("1 ")
        verdict, reason = "undecided", f"at t = {s.end.t:g} s the run {failure}"
    return Spectrum(
        exponents=growth.history[-1],
        stderr=growth.stderr,
        verdict=verdict,
        reason=reason,
        t=growth.t[1:],
        history=growth.history.astype(options.dtype),
        q0=np.asarray(q0),
        v0=np.asarray(v0),
        horizon=horizon,
        transient=transient,
        status=int(s.end.status),
        energy_error=float(s.energy_error),
        **provenance(system, s.choice, options.settings.tol, options.method),
    )


def _verdict(
    system: System,
    q0: np.ndarray,
    v0: np.ndarray,
    growth: Growth,
    neighbour: Callable[[np.ndarray, float], Growth],
) -> tuple[str, str]:
    """Judge the growth. Changes also grow at a saddle and along its separatrix, without chaos.

    `neighbour(nudge, share)` follows a start with slightly other rates for a share of the time.
    """
    if len(q0) - system._constraints == 1 and not system._time_dependent and not system.events:
        return "regular", "one degree of freedom with no drive leaves no room for chaos"
    if (found := growth.verdict())[0] != "chaotic":
        return found
    plant, times = Plant(system), growth.t[[0, 1, -1]] if system._time_dependent else [0.0]
    if not v0.any() and not any(plant.imbalance(q0, 0.0, t, ROUNDING) for t in times):
        return "undecided", "the start is an unstable equilibrium, which only rounding leaves"
    nudge = np.abs(growth.v).max() * np.random.default_rng(0).uniform(0.5, 1, len(q0))
    brief = min(1.0, _FOLDINGS / growth.logs[-1, 0])
    for sign, share in dict.fromkeys([(1, brief), (-1, brief), (1, 1.0), (-1, 1.0)]):
        if neighbour(sign * nudge, share).verdict()[0] == "chaotic":
            return found
    return "undecided", "changes grow from this start but not from nearby ones, as on a separatrix"
