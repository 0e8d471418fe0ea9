"""Follow a plan with time-varying LQR, and hold its end with LQR."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicHermiteSpline

from jaxpend._errors import InputError
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control import riccati
from jaxpend.control.plan import Plan
from jaxpend.control.regulator import distance, per_input, warn_of_delay
from jaxpend.mechanics.system import System
from jaxpend.simulation.controller import Controller, check_timing
from jaxpend.simulation.summary import Table

_STEPS_PER_INTERVAL = 4  # of the Riccati equation, where the controller is not sampled
_MOST_STEPS = 100_000


class _Following(eqx.Module):
    """A row holds its time, a cubic for the state, and a line each for the input and the gain."""

    turns: tuple[bool, ...] = eqx.field(static=True)
    inputs: int = eqx.field(static=True)
    lead: Any  # a command acts this much later, on average

    def __call__(self, t: Any, q: Any, v: Any, row: Any, state: Any) -> Any:
        size, s = 2 * len(self.turns), t - row[0]
        x, u, K = jnp.split(row[1:], [4 * size, 4 * size + 2 * self.inputs])
        x, u, K = x.reshape(4, size), u.reshape(2, -1), K.reshape(2, -1, size)
        error = distance(q, v, x[3] + s * (x[2] + s * (x[1] + s * x[0])), self.turns)
        return u[1] + (s + self.lead) * u[0] - (K[1] + s * K[0]) @ error, state


class Tracker(Controller):
    """The law u = u*(t) − K(t) (x − x*(t)), which `jp.track` makes.

    Attributes:
        system: The system that it was designed for.
        t: The plan's times.
        K: The gain at each, (T, inputs, 2n). The last holds from then on.
        start: The plan's first state.
        q: The position that it holds after the plan.
    """

    system: System
    t: np.ndarray
    K: np.ndarray
    start: np.ndarray
    q: np.ndarray

    def __init__(
        self,
        plant: Plant,
        t: np.ndarray,
        x: np.ndarray,
        u: np.ndarray,
        weights: tuple[np.ndarray, np.ndarray],
        max_input: Any,
        rate: float | None = None,
        delay: float = 0.0,
    ) -> None:
        n, h = plant.n, np.diff(t)[:, None]
        motion = CubicHermiteSpline(t, x, np.c_[x[:, n:], plant.acceleration(x, u, t)])
        step = max(1 / rate if rate else t[1] / _STEPS_PER_INTERVAL, t[-1] / _MOST_STEPS)
        holding, last, P = _at_the_end(plant, x[-1], t[-1], weights, step, rate, delay)
        grid = np.arange(0, t[-1] - step / 2, step)
        middle = np.minimum(grid + step / 2, t[-1])
        _, A, B = plant.linearized(motion(middle), _interpolated(middle, t, u), middle)
        gains = np.r_[riccati.varying(A, B, *weights, P, step), last[None]]
        K = _interpolated(t, np.r_[grid, t[-1]], gains.reshape(len(gains), -1))

        cubics = motion.c.transpose(1, 0, 2).reshape(len(h), -1)
        rows = np.c_[t[:-1], cubics, np.diff(u, axis=0) / h, u[:-1], np.diff(K, axis=0) / h, K[:-1]]

        def resting(x: np.ndarray, u: np.ndarray, K: np.ndarray) -> np.ndarray:
            return np.r_[np.zeros(1 + 6 * n), x, 0 * u, u, 0 * K, K]

        table = np.vstack([resting(x[0], 0 * u[0], 0 * K[0]), rows, resting(x[-1], holding, K[-1])])
        self.system, self.t, self.K = plant.system, t, K.reshape(len(t), plant.m, -1)
        self.start, self.q = x[0], x[-1, :n]
        law = _Following(
            tuple(plant.periodic().tolist()), plant.m, delay + 0.5 / rate if rate else 0.0
        )
        self._set(law, max_input, rate, delay, schedule=(t, table))

    def _table(self) -> Table:
        rows = {"follows": f"a plan of {self.t[-1]:g} s", "holds": f"{listed(self.q)} after it"}
        return Table(f"Tracker of {self.system.name}", rows | self._settings())


def _interpolated(at: np.ndarray, t: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(at, t, column) for column in values.T])


def _at_the_end(
    plant: Plant,
    x: np.ndarray,
    t: float,
    weights: Any,
    step: float,
    rate: float | None,
    delay: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the input, the gain and the cost to go there. An end that is no rest is let go of."""
    q, v = np.split(x, 2)
    try:
        u = None if v.any() else plant.holding_input(q, "The end", t)
    except InputError:
        u = None
    if u is None:
        return np.zeros(plant.m), np.zeros((plant.m, len(x))), weights[0]
    _, A, B = plant.at_rest(q, u, t)
    riccati.check_stabilisable(A, B, plant.system.coords, f"at {listed(q)}")
    K, P = riccati.steady(A, B, weights[0], weights[1], step)
    warn_of_delay(A, B, K, rate, delay)
    return u, K, P


def usual_weights(
    state_sizes: np.ndarray, input_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh each error by its natural size, as Bryson's rule does."""
    return np.diag(state_sizes**-2.0), np.diag(input_sizes**-2.0)


def track(
    plan: Plan,
    Q: Any = None,
    R: Any = None,
    *,
    max_input: Any = None,
    rate: float | None = None,
    delay: float = 0.0,
) -> Tracker:
    """Return the controller that follows a plan from t = 0, and then holds its end.

    Args:
        plan: A plan that is `ok`.
        Q: The weight of errors in q and v: a number, a diagonal, a matrix, or a dict of the
            diagonal's entries by name. What is not given is weighed by its natural size.
        R: That of the inputs, likewise.
        max_input: The largest size of each input; the plan's own limit by default. Feedback needs
            room beyond a plan that reaches its limit.
        rate: Samples a second. The gains are then those for an input held between them.
        delay: The time from a sample until its command acts, in s.
    """
    if not isinstance(plan, Plan):
        raise InputError(
            f"track takes the plan that jp.swing_up returns, not a {type(plan).__name__}."
        )
    if plan.system is None:
        raise InputError("This plan was loaded without its system. Use jp.load(path, system=...).")
    if not plan.ok:
        raise InputError(f"This plan is not ok, so it cannot be tracked. {plan.problems[0]}")
    rate, delay = check_timing(rate, delay)
    size = 2 * len(plan.coords)
    usual = usual_weights(plan.sizes[:size], plan.sizes[size:])
    weights = riccati.check_weights(plan.system, Q, R, *usual)
    limit = plan.max_input if max_input is None else per_input("max_input", max_input, plan.system)
    return Tracker(
        Plant(plan.system), plan.t, np.c_[plan.q, plan.v], plan.u, weights, limit, rate, delay
    )
