"""The spectrum of Lyapunov exponents.

Exponent k is the mean rate at which the k-th of some small changes grows, once those before it are
projected out (Benettin, Galgani, Giorgilli and Strelcyn). Here they follow the exact derivative of
the equations, and are made orthonormal after every step.
"""

from typing import Any

import numpy as np

from jaxpend._arguments import positive_integer
from jaxpend._errors import InputError
from jaxpend.chaos.options import check_options, check_times, start_of
from jaxpend.chaos.starts import at_the_energy
from jaxpend.chaos.surface import check_surface
from jaxpend.kernel.status import Status
from jaxpend.mechanics.system import System
from jaxpend.simulation import checks, solving
from jaxpend.simulation.inputs import NO_PIECES, Drive
from jaxpend.simulation.observer import Observer
from jaxpend.simulation.result import Result, provenance
from jaxpend.simulation.summary import Table, failures_among
from jaxpend.simulation.trajectory import Trajectory

_BLOCKS, _LOOKS = 20, 100  # over whose means the error is estimated, and the outputs in each
_TRANSIENT = 0.05  # of the horizon
# How much the logarithm of a change grows from the second quarter of the time to the last. Growth
# in proportion to the time, as in regular motion, gives log(7/3) = 0.85.
_REGULAR, _CHAOTIC = 1.3, 5.0
_LEAST_TURNS = 100  # of the motion, before slow growth says anything


class Spectrum(Result):
    """The Lyapunov exponents of one trajectory.

    Attributes:
        exponents: Descending, in 1/s; two for each degree of freedom. NaN if the run failed.
        stderr: Their standard errors, from the scatter among 20 stretches of the run.
        verdict: "regular", "chaotic" or "undecided".
        reason: Why, in words.
        t: Times after the transient, (T,).
        history: The estimates up to each, (T, exponents).
        q0: The start, (n,).
        v0: Its rates.
        horizon: How long the motion was followed, in s.
        transient: How much of that was left out.
        status: How the trajectory ended, as the value of a `jp.Status`.
        energy_error: The change in energy that the work does not explain, in J.
    """

    exponents: np.ndarray
    stderr: np.ndarray
    verdict: str
    reason: str
    t: np.ndarray
    history: np.ndarray
    q0: np.ndarray
    v0: np.ndarray
    horizon: float
    transient: float
    status: int
    energy_error: float

    @property
    def ok(self) -> bool:
        """Whether the motion was followed to the horizon."""
        return self.status == Status.DONE

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        return () if self.ok else (self.reason,)

    def _table(self) -> Table:
        pairs = enumerate(zip(self.exponents, self.stderr, strict=True), 1)
        rows = {"verdict": f"{self.verdict}: {self.reason}"}
        if self.ok:
            rows["values"] = "\n".join(
                f"λ{k} = {x:+.5f} ± {error:.2g} /s" for k, (x, error) in pairs
            )
            rows["sum"] = f"{self.exponents.sum():+.6g} /s"
            rows["energy"] = f"balanced to {abs(self.energy_error):.1e} J"
        rows["start"] = self._origin.state_line(self.q0, self.v0)
        rows["engine"] = self._origin.engine_line(self.history.dtype)
        return Table(f"Lyapunov exponents of {self._origin.name}, to {self.horizon:g} s", rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw how the estimates converge on `ax`, or on new axes, and return the axes."""
        from jaxpend.plot.orbits import plot_spectrum

        return plot_spectrum(self, ax)


def lyapunov(
    system: System,
    q0: Any,
    v0: Any = None,
    horizon: float = 1000.0,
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
        horizon: How long to follow the motion, in s.
        transient: How much of that to leave out; a twentieth by default.
        count: How many of the largest to find; all by default. Where friction sticks, one.
        energy: Start at this energy, by setting one rate.
        solve_for: That rate; by default the first. It takes the larger root.
        tol: The tolerance of a step: 1e-9 by default, or 1e-5 in float32.
        method: "auto" for the faster of DOP853 and a Taylor series, "dop853" for that one on any
            engine, or "stiff"; as for `jp.simulate`.
        engine: "kernel", "diffrax", or "auto" for the kernel wherever it can run and pays.
        project: Move a start that violates the constraints onto them, and do not refuse it.
        dtype: "float64" or "float32"; JAX's default float type if not given.
        max_dt: The longest step, as for `jp.chaos_map`.
        max_steps: The most steps that a trajectory may take; no limit by default.
    """
    checks.check_single(system, "lyapunov")
    horizon, _ = check_times(horizon, 0)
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
    q0, v0 = start_of(system, q0, v0)
    q0, v0 = solving.projected(system, q0, v0, 0.0) if project else (q0, v0)
    if surface := check_surface(energy, solve_for, system, list(system.rates)):
        (v0,) = at_the_energy(system, surface, q0[None], v0[None])

    t = np.linspace(transient, horizon, _BLOCKS * _LOOKS + 1)
    times, drive = np.union1d(0.0, t), Drive("none", len(system.inputs))
    observer, span = Observer(vectors=count, orthogonal=True), (times[0], times[-1])
    trajectory = Trajectory(system, q0, v0, *span, drive, (), observer, **options.statics)
    s, choice = solving.solve(
        trajectory, NO_PIECES, times, options.settings, options.where, None, 1, False
    )

    v, growth = np.hsplit(s.saved[-len(t) :, n : 2 * n + count], [n])
    growth = (growth - growth[0])[:, np.argsort(growth[0] - growth[-1], kind="stable")]
    blocks = np.diff(growth[::_LOOKS], axis=0) / (t[_LOOKS] - t[0])
    history, stderr = growth[1:] / (t[1:, None] - t[0]), blocks.std(axis=0, ddof=1) / _BLOCKS**0.5
    verdict, reason = _verdict(growth[:, 0], v, history[-1, 0], stderr[0])
    if s.status != Status.DONE:
        reason = f"at t = {s.t_end:g} s the run {failures_among(s.status)[0].removeprefix('1 ')}"
    return Spectrum(
        exponents=history[-1],
        stderr=stderr,
        verdict=verdict,
        reason=reason,
        t=t[1:],
        history=history.astype(options.dtype),
        q0=np.asarray(q0),
        v0=np.asarray(v0),
        horizon=horizon,
        transient=transient,
        status=int(s.status),
        energy_error=float(s.energy_end - s.energy_start - s.y_end[-1]),
        **provenance(system, choice, options.settings.tol, options.method),
    )


def _verdict(growth: np.ndarray, v: np.ndarray, largest: float, error: float) -> tuple[str, str]:
    _, second, third, last = growth[1:].reshape(4, -1).mean(axis=1)
    turns = np.sum(np.diff(np.sign(np.diff(v, axis=0)), axis=0) != 0, axis=0).max()
    if last - second < -_CHAOTIC or (last - second < _REGULAR and turns >= _LEAST_TURNS):
        return "regular", "nearby motions part no faster than in proportion to the time"
    if not v.any():
        return "undecided", "the start is an equilibrium, and nothing moves"
    if last - second > _CHAOTIC and last - third > _REGULAR and largest > 3 * error:
        return "chaotic", f"nearby motions part by a factor of e every {1 / largest:.3g} s"
    return "undecided", "the run is too short to tell slow chaos from none. Lengthen the horizon"
