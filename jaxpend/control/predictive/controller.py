"""The predictive controller: what it shows of itself, and what it says of a run."""

import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, real_number
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, Vector
from jaxpend.analysis.plant import listed
from jaxpend.control import riccati
from jaxpend.control.predictive import design
from jaxpend.control.predictive.law import Receding
from jaxpend.control.predictive.rehearsal import GRAZING, Rehearsal
from jaxpend.control.predictive.sizes import Setting
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.results.summary import Table
from jaxpend.simulation.bounds import Excess, StateBounds
from jaxpend.simulation.controller import Controller
from jaxpend.simulation.sample import Estimator


class PredictiveController(Controller):
    """The model predictive controller that `jp.mpc` makes.

    In a run, `controller_state` is the latest plan: its states `x`, inputs `u` and `cost`.

    Attributes:
        system: Its model.
        q: The position that it holds.
        z: The first-order states there; None if the system has none.
        u: The input that holds it.
        Q: The weight of the state.
        R: That of the input.
        K: The gain of the regulator that it becomes at the goal, for inputs held over a stage.
        poles: Those of that regulator's closed loop, in 1/s, the slowest first.
        horizon: How far it looks ahead, in s.
        stages: The number of inputs in a plan.
        rehearsal: Its flights on its own model, with their `q0`, `v0`, time of `arrival` and
            `excess` over the bounds; None if there were none.

    Examples:
        >>> jp.mpc(jp.systems.pendulum(), horizon=1.0, starts=0).stages
        20
    """

    system: System
    q: np.ndarray
    z: np.ndarray | None
    u: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    K: np.ndarray
    poles: np.ndarray
    horizon: float
    stages: int
    rehearsal: Rehearsal | None
    _bounds: np.ndarray  # of x
    _sizes: np.ndarray
    _finite_bounds: StateBounds | None

    def __init__(
        self,
        law: Receding,
        setting: Setting,
        timing: design.Timing,
        regulator: tuple[riccati.Steady, np.ndarray],
        delay: float,
        estimator: Estimator | None,
    ) -> None:
        self.system, self.u, (self.q, _, z) = setting.plant.system, setting.u, setting.goal
        self.z, self.Q, self.R = z if z.size else None, *map(np.asarray, (law.cost.Q, law.cost.R))
        self.K, self.poles, self.rehearsal = regulator[0].K, regulator[1], None
        self.horizon, self.stages = timing.stages * timing.stage, timing.stages
        self._bounds, self._sizes = setting.bounds[:, : len(setting.x)], setting.x_sizes
        self._finite_bounds = StateBounds.of(self._bounds, self._sizes)
        limit = np.abs(law.limits).max(axis=0)
        limit = limit if np.isfinite(limit).any() else None
        self._set(law, limit, timing.rate, delay, law.first(timing.stages), estimator=estimator)

    @property
    def ok(self) -> bool:
        """Whether it was rehearsed, and reached the goal within the bounds from every start."""
        return self.rehearsal is not None and bool(self.rehearsal.passed.all())

    @in_float64
    def __call__(self, t: ArrayLike, q: ArrayLike, v: ArrayLike, z: ArrayLike = ()) -> Vector:
        """Return the command of a first sample. `loop` keeps the plan from one to the next."""
        if is_traced((t, q, v, z)):
            return super().__call__(t, q, v, z)
        loop = replaced(self, estimator=None).loop(t=real_number("t", t))
        return jnp.asarray(loop.step(np.hstack([q, v, z])))

    def _table(self) -> Table:
        pairs = zip(self.system.variables, *self._bounds, strict=True)
        bounds = [
            f"{low:g} ≤ " * bool(low > -np.inf) + name + f" ≤ {high:g}" * bool(high < np.inf)
            for name, low, high in pairs
            if np.isfinite([low, high]).any()
        ]
        rows = {"horizon": f"{self.horizon:.3g} s in {self.stages} stages"} | self._settings()
        rows |= {"bounds": ", ".join(bounds)} if bounds else {}
        title = f"MPC of {self.system.name} to {listed(self.q)}"
        return Table(title, rows | {"rehearsal": self._verdict(bool(bounds))})

    def _verdict(self, bounded: bool) -> str:
        if (flown := self.rehearsal) is None:
            return "none, so it is not known to reach the goal"
        count, arrived = len(flown.arrival), np.isfinite(flown.arrival)
        within = flown.arrival[arrived].max() if arrived.all() else flown.duration
        lines = [f"reached the goal from {arrived.sum()} of {count} starts, within {within:.2g} s"]
        if bounded:
            lines.append(f"kept the bounds from {(flown.excess <= GRAZING).sum()} of {count}")
        if not self.ok:
            return "\n".join([*lines, "NOT OK: try a longer horizon, more stages or wider limits"])
        return "\n".join([*lines, "on its own model and without noise; jp.robustness tests more"])

    @property
    def _watch(self) -> StateBounds | None:
        return self._finite_bounds

    def _review(self, t: np.ndarray, x: State, excess: Excess | None) -> str:
        """Tell if a run has passed a bound."""
        if not (excess and (watch := self._watch)):
            return ""
        shares, times = map(np.atleast_2d, excess)
        runs: np.ndarray = shares.max(axis=1) > GRAZING
        if not runs.any():
            return ""
        run, bound = np.unravel_index(shares.argmax(), shares.shape)
        k, some = watch.places[bound], f" in {runs.sum()} of {len(runs)} runs" * (len(runs) > 1)
        return (
            f"The bounds could not be kept{some}: {self.system.variables[k]} is "
            f"{shares.max() * self._sizes[k]:.3g} past its own at t = {times[run, bound]:.4g} s"
            + f" of run {run}" * (len(runs) > 1)
            + ". Lengthen the horizon, raise max_input, or start further inside."
        )
