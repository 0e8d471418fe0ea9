"""Poincaré sections: the points at which trajectories pierce a surface, or a drive's phase."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxpend._arguments import positive_integer
from jaxpend._errors import InputError
from jaxpend.chaos.crossings import Cut, check_cut, crossings
from jaxpend.chaos.options import check_options, check_times, start_of
from jaxpend.chaos.surface import Surface, check_surface
from jaxpend.kernel.status import Status
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.system import System
from jaxpend.simulation import checks, solving
from jaxpend.simulation.result import Result, failures_line, provenance, table

_USUAL_SECONDS, _USUAL_PERIODS = 2000.0, 5000
_REACHES = 10 ** np.linspace(-6, 4, 1001)  # at which the allowed region's edge is looked for
_CANDIDATES, _ON_THE_WAY = 2048, 8


class Section(Result):
    """The crossings of a section, orbit after orbit.

    Attributes:
        t: Their times, (N,).
        q: The coordinates there, (N, n). Angles are not wrapped.
        v: The rates.
        orbit: The number of each one's start, (N,).
        q0: The starts, (orbits, n).
        v0: Their rates.
        status: How each orbit ended, as the value of a `jp.Status`.
        section: What was crossed, in words.
        axes: The two names that `plot` draws by default.
        energy_error: The worst change in energy that the work does not explain, in J.
    """

    t: np.ndarray
    q: np.ndarray
    v: np.ndarray
    orbit: np.ndarray
    q0: np.ndarray
    v0: np.ndarray
    status: np.ndarray
    section: str
    axes: tuple[str, str]
    energy_error: float

    __repr__ = Result.__repr__

    @property
    def ok(self) -> bool:
        """Whether every orbit was followed to the horizon."""
        return not self.status.any()

    def summary(self) -> str:
        counts = np.bincount(self.orbit, minlength=len(self.status))
        points = f"{len(self.t):,} from {len(counts):,} orbit{'s' * (len(counts) > 1)}"
        rows = {
            "points": points + f", of which {np.sum(counts == 0):,} never cross" * (0 in counts),
            "engine": self._origin.engine_line(self.q.dtype),
            "failures": failures_line(Counter(map(Status, self.status.tolist()))),
            "energy": f"balanced to {self.energy_error:.1e} J at worst",
        }
        return table(f"Section of {self._origin.name}, {self.section}", rows)

    def plot(self, ax: Any = None, x: str | None = None, y: str | None = None) -> Any:
        """Draw two coordinates or rates on `ax`, or on new axes, with a colour for each orbit."""
        from jaxpend.plot.orbits import plot_section

        return plot_section(self, ax, x or self.axes[0], y or self.axes[1])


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
    orbits: int = 24,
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
) -> Section:
    """Return where the motion, at zero input, crosses a section, to the solver's tolerance.

    Args:
        system: The system.
        q0: The coordinates at t = 0, (n,) or (orbits, n). With `energy` they may be left out.
        v0: Their rates; at rest by default.
        horizon: How long to follow each orbit, in s: by default 5,000 periods, or else 2,000 s.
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
        method: This and the rest are as for `jp.simulate`.
    """
    checks.check_single(system, "poincare")
    cut = check_cut(system, section, direction, period, ((system.coords[0], system.hanging[0]), 1))
    usual = _USUAL_PERIODS * cut.period if cut.period else _USUAL_SECONDS
    horizon, transient = check_times(transient + usual if horizon is None else horizon, transient)
    stepping = (tol, method, dt, order, max_dt, max_steps, dtype, engine, device)
    options, n = check_options("poincare", system, horizon, *stepping), len(system.coords)

    across = cut.level.index if cut.level else n
    order_of_rates = np.roll(system.rates, -(across + (across >= n))).tolist()
    surface = check_surface(energy, solve_for, system, order_of_rates, cut.event.direction or 1)
    if q0 is None and surface is None:
        raise InputError("Give a start q0, or an energy= at which to spread starts.")
    if q0 is None:
        assert surface
        q0, v0 = _spread(system, cut, surface, positive_integer("orbits", orbits))
    q0, v0 = start_of(system, q0, v0, batch=True)
    size = common_batch({k: len(x) for k, x in (("q0", q0), ("v0", v0)) if x.ndim == 2}) or 1
    q0, v0 = solving.projected(system, q0, v0, 0.0) if project else (q0, v0)
    q0, v0 = (np.array(np.broadcast_to(x, (size, n))) for x in (q0, v0))
    if surface is not None:
        v0 = _at_the_energy(system, surface, q0, v0)

    found = crossings(system, q0, v0, size, cut, (transient, horizon), options)
    shown = next((k for k in range(n) if not cut.level or k != across % n), 0)
    return Section(
        t=found.t,
        q=found.x[:, :n],
        v=found.x[:, n:],
        orbit=found.orbit,
        q0=q0,
        v0=v0,
        status=found.status,
        section=cut.words + ("" if surface is None else f", at energy {surface.energy:g}"),
        axes=(system.coords[shown], system.rates[shown]),
        energy_error=found.energy_error,
        **provenance(system, found.choice, options.settings.tol, options.method),
    )


def _at_the_energy(system: System, surface: Surface, q0: np.ndarray, v0: np.ndarray) -> np.ndarray:
    def solved(q: Any, v: Any) -> Any:
        return surface.rates(system, q, v), surface.parabola(system, q, v)[0]

    rates, room = jax.device_get(jax.jit(jax.vmap(solved))(q0, v0))
    if not (valid := np.isfinite(rates).all(axis=1)).all():
        k = int(valid.argmin())
        raise InputError(
            f"Start {k} cannot have the energy {surface.energy:g}: it needs at least "
            f"{surface.energy - room[k]:.6g}. Raise the energy, or move the start."
        )
    return rates


def _spread(system: System, cut: Cut, surface: Surface, count: int) -> list[np.ndarray]:
    """Return starts far apart on the section, within the region about hanging that it allows."""
    n, rng = len(system.coords), np.random.default_rng(0)
    centre, free = np.r_[system.hanging, np.zeros(n)], np.arange(2 * n) != n + surface.index
    if cut.level:
        centre[cut.level.index], free[cut.level.index] = cut.level.value, False
    left = jax.jit(jax.vmap(lambda x: surface.parabola(system, x[:n], x[n:])[0]))

    def room(steps: np.ndarray) -> np.ndarray:
        rows = np.resize(
            centre + steps.reshape(-1, 2 * n), (max(steps.size // (2 * n), 2**15), 2 * n)
        )
        return np.asarray(left(rows))[: steps.size // (2 * n)].reshape(steps.shape[:-1])

    if not (at_centre := room(np.zeros((1, 2 * n)))[0]) > 0:
        raise InputError(
            f"No start has the energy {surface.energy:g}: at rest on the section the system has "
            f"{surface.energy - at_centre:.6g}. Raise the energy, or give q0."
        )
    ways = np.array([-1, 1])[:, None, None] * np.diag(free)
    beyond, angles = (
        ~(room(ways[..., None, :] * _REACHES[:, None]) > 0),
        np.isin(system.coords + system.rates, system.angles),
    )
    reach = np.where(beyond.any(axis=-1), _REACHES[beyond.argmax(axis=-1)], np.inf)
    reach = np.where(angles, np.minimum(1.5 * reach, np.pi), 1.5 * reach)[:, free]
    if np.isinf(reach).any():
        raise InputError(f"At the energy {surface.energy:g} the motion is not bounded. Give q0.")
    steps = np.zeros((max(_CANDIDATES, 20 * count), 2 * n))
    steps[:, free] = rng.uniform(-reach[0], reach[1], (len(steps), free.sum()))
    steps = steps[(room(steps * np.linspace(0, 1.02, _ON_THE_WAY)[:, None, None]) > 0).all(axis=0)]
    steps = np.vstack([np.zeros(2 * n), steps])
    scaled, chosen = steps[:, free] / reach.sum(axis=0), [0]
    nearest = np.full(len(steps), np.inf)
    while len(chosen) < count and nearest.max() > 0:
        nearest = np.minimum(nearest, np.linalg.norm(scaled - scaled[chosen[-1]], axis=1))
        chosen += [int(nearest.argmax())] * bool(nearest.max())
    return np.hsplit(centre + steps[chosen], 2)
