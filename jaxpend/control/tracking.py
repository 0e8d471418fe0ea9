"""Follow a plan with time-varying LQR, and hold its end with LQR."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicHermiteSpline

from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control import riccati
from jaxpend.control.pair import Pair, check_stabilisable
from jaxpend.control.plan import Plan
from jaxpend.control.regulator import distance, linear_pair, per_input, warn_of_delay
from jaxpend.control.weights import Weight, Weights, check_weights, usual_weights
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.results.summary import Table
from jaxpend.simulation.controller import Controller, check_timing

_STEPS_PER_INTERVAL = 4  # of the Riccati equation, where the controller is not sampled
_MOST_STEPS = 100_000


class _Following(eqx.Module):
    """A row holds its time, a cubic for the state, and a line each for the input and the gain."""

    turns: tuple[bool, ...] = eqx.field(static=True)
    inputs: int = eqx.field(static=True)
    lead: Any  # a command acts this much later, on average
    bounds: Any  # the inputs' lower and upper, where `max_input` cannot express them; or None

    def __call__(self, t: Any, x: State, row: Any, state: Any) -> Any:
        q, v, _ = x
        size, s = 2 * len(self.turns), t - row[0]
        c, u, K = jnp.split(row[1:], [4 * size, 4 * size + 2 * self.inputs])
        c, u, K = c.reshape(4, size), u.reshape(2, -1), K.reshape(2, -1, size)
        error = distance(q, v, c[3] + s * (c[2] + s * (c[1] + s * c[0])), self.turns)
        u = u[1] + (s + self.lead) * u[0] - (K[1] + s * K[0]) @ error
        return u if self.bounds is None else jnp.clip(u, self.bounds[0], self.bounds[1]), state


class Tracker(Controller):
    """The law u = u*(t) − K(t) (x − x*(t)), which `jp.track` makes.

    Attributes:
        system: The system that it was designed for.
        t: The plan's times.
        K: The gain at each, (T, inputs, 2n). The last holds from then on.
        start: The plan's first state.
        q: The position that it holds after the plan.
        u: The input that holds it.
        poles: Those of the closed loop there, in 1/s; none if the plan does not end at rest.
    """

    system: System
    t: np.ndarray
    K: np.ndarray
    start: np.ndarray
    q: np.ndarray
    u: np.ndarray
    poles: np.ndarray
    _sizes: np.ndarray  # of q and v, and their lower and upper bounds
    _bounds: np.ndarray
    _path: tuple[float, ...] = eqx.field(static=True)

    def __init__(
        self,
        plant: Plant,
        plan: Plan,
        weights: Weights,
        max_input: np.ndarray | None,
        rate: float | None,
        delay: float,
    ) -> None:
        t, x, u = plan.t, np.c_[plan.q, plan.v], plan.u
        n, h = plant.n, np.diff(t)[:, None]
        pull = plan.sizes[n] / plan.sizes[0]  # the plan's slowest natural frequency
        plant = plant.with_gain(pull)
        motion = CubicHermiteSpline(t, x, np.c_[x[:, n:], plant.rate(x, u, t)])
        step = max(1 / rate if rate else t[1] / _STEPS_PER_INTERVAL, t[-1] / _MOST_STEPS)
        self.u, last, P, self.poles = _at_the_end(
            plant, x[-1], t[-1], weights, step, pull, rate, delay
        )
        grid = np.arange(0, t[-1] - step / 2, step)
        middle = np.minimum(grid + step / 2, t[-1])
        _, A, B = plant.linearized(motion(middle), _interpolated(middle, t, u), middle)
        pairs = Pair(A, B, plant.weights(x[0, :n]) ** 2)
        gains = np.r_[riccati.varying(pairs, *weights, P, step), last[None]]
        K = _interpolated(t, np.r_[grid, t[-1]], gains.reshape(len(gains), -1))

        cubics = motion.c.transpose(1, 0, 2).reshape(len(h), -1)
        rows = np.c_[t[:-1], cubics, np.diff(u, axis=0) / h, u[:-1], np.diff(K, axis=0) / h, K[:-1]]

        def resting(x: np.ndarray, u: np.ndarray, K: np.ndarray) -> np.ndarray:
            return np.r_[np.zeros(1 + 6 * n), x, 0 * u, u, 0 * K, K]

        table = np.vstack([resting(x[0], 0 * u[0], 0 * K[0]), rows, resting(x[-1], self.u, K[-1])])
        self.system, self.t, self.K = plant.system, t, K.reshape(len(t), plant.m, -1)
        self.start, self.q = x[0], x[-1, :n]
        self._bounds, inputs = np.hsplit(_bounds(plan, plant.system), [2 * n])
        self._sizes, self._path = plan.sizes[: 2 * n], plan._path
        lopsided = max_input is None and (inputs[0] != -inputs[1]).any()
        lead, turns = delay + 0.5 / rate if rate else 0.0, tuple(plant.periodic().tolist())
        law = _Following(turns, plant.m, lead, inputs if lopsided else None)
        limit = plan.max_input if max_input is None else max_input
        self._set(law, limit, rate, delay, schedule=(t, table))

    def _table(self) -> Table:
        holds = f"{listed(self.q)} after it" if self.poles.size else "nothing: its end is no rest"
        rows = {"follows": f"a plan of {self.t[-1]:g} s", "holds": holds}
        return Table(f"Tracker of {self.system.name}", rows | self._settings())


def _bounds(plan: Plan, system: System) -> np.ndarray:
    """Return the lower and the upper bounds of q, v and u."""
    names = system.coords + system.rates + system.inputs
    bounds = np.array([plan.bounds.get(name, (None, None)) for name in names], float).T
    return np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)


def _interpolated(at: np.ndarray, t: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(at, t, column) for column in values.T])


class _Holding(NamedTuple):
    u: np.ndarray
    K: np.ndarray
    P: np.ndarray
    poles: np.ndarray


def _at_the_end(
    plant: Plant,
    x: np.ndarray,
    t: float,
    weights: Weights,
    step: float,
    pull: float,
    rate: float | None,
    delay: float,
) -> _Holding:
    """Return the regulator that holds the end. An end that is no rest is let go of."""
    q, v = np.split(x, 2)
    try:
        u = None if v.any() else plant.trim(q, "The end", t)[1]
    except InputError:
        u = None
    if u is None:
        P = t * weights[0]  # as if the last error stayed for as long again
        return _Holding(np.zeros(plant.m), np.zeros((plant.m, len(x))), P, np.zeros(0))
    pair = linear_pair(plant, q, u, t, pull)
    check_stabilisable(pair, plant.system.coords, f"at {listed(q)}")
    gain = riccati.steady(pair, *weights, step)
    warn_of_delay(pair, gain.K, rate, delay)
    return _Holding(u, gain.K, gain.P, riccati.poles(pair, gain, step))


@in_float64
def track(
    plan: Plan,
    Q: Weight = None,
    R: Weight = None,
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
        max_input: The largest size of each input; the plan's own limits by default. Feedback needs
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
    weights = check_weights(plan.system, Q, R, usual)
    limit = None if max_input is None else per_input("max_input", max_input, plan.system)
    return Tracker(Plant(plan.system), plan, weights, limit, rate, delay)
