"""The linear-quadratic regulator about an equilibrium."""

import warnings
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control import riccati
from jaxpend.control.pair import Pair, Units, check_stabilisable
from jaxpend.control.weights import Weight, check_weights
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.results.summary import Table
from jaxpend.simulation.checks import check_single, position
from jaxpend.simulation.controller import Controller, check_limit, check_timing

_ROUNDING = 1e-12  # of the position: an input with less effect than that is zero


def distance(q: Any, v: Any, reference: Any, turns: tuple[bool, ...]) -> Any:
    """Return the state less the reference, the short way round where a whole turn is no change."""
    if 2 * len(q) != len(reference):
        raise InputError(
            f"The controller is for {len(reference) // 2} coordinates, but the system has {len(q)}."
        )
    error = jnp.concatenate([q, v]) - reference
    return jnp.where(np.r_[turns, np.zeros(len(turns), bool)], wrap(error), error)


class _Linear(eqx.Module):
    K: Any
    x: Any
    u: Any
    turns: tuple[bool, ...] = eqx.field(static=True)

    def __call__(self, t: Any, x: State, row: Any, state: Any) -> Any:
        q, v, _ = x
        return self.u - self.K @ distance(q, v, self.x, self.turns), state


class Design(NamedTuple):
    K: np.ndarray
    P: np.ndarray
    poles: np.ndarray
    q: np.ndarray
    u: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    pair: Pair
    units: Units


class Regulator(Controller):
    """The law u = u0 − K (x − x0), which `jp.lqr` makes.

    Attributes:
        system: The system that it was designed for.
        K: The gain, (inputs, 2n).
        P: The cost to go from x is (x − x0)ᵀ P (x − x0).
        poles: Those of the closed loop, in 1/s, the slowest first. They count the sampling, and
            not the delay.
        q: The position that it holds.
        u: The input that holds it.
    """

    system: System
    K: np.ndarray
    P: np.ndarray
    poles: np.ndarray
    q: np.ndarray
    u: np.ndarray
    _KIND: ClassVar[str] = "LQR"

    def __init__(self, plant: Plant, design: Design, *settings: Any) -> None:
        self.system = plant.system
        self.K, self.P, self.poles, self.q, self.u = design[:5]
        self._set(self._law_of(plant, design), *settings)

    def _law_of(self, plant: Plant, design: Design) -> Any:
        return _Linear(self.K, np.r_[self.q, 0 * self.q], self.u, tuple(plant.periodic().tolist()))

    def _table(self) -> Table:
        system, upper = self.system, self.poles[np.imag(self.poles) >= 0]
        states, width = system.coords + system.rates, max(map(len, system.rates))
        rows = {
            "gain": "\n".join(
                f"{name:<{width}}" + "".join(f"{x:13.6g}" for x in gains)
                for name, gains in zip(states, self.K.T, strict=True)
            ),
            "holds": ", ".join(
                f"{k} = {x + 0.0:.6g}" for k, x in zip(system.inputs, self.u, strict=True)
            ),
            "poles": ", ".join(f"{x.real:.4g}" + f" ± {x.imag:.4g}i" * bool(x.imag) for x in upper),
        }
        title = f"{self._KIND} of {system.name} about {listed(self.q)}"
        return Table(title, rows | self._settings())


def check_has_inputs(system: System, job: str) -> None:
    check_single(system, job)
    if not system.inputs:
        raise InputError(
            f"{job} needs an input, and {system.name} has none. Build it with inputs= and force=, "
            "or a chain with actuated= or cart=True."
        )


def per_input(name: str, value: Any, system: System) -> np.ndarray:
    """Return a limit for each input; infinity where there is none."""
    limit = check_limit(name, np.inf if value is None else value)
    if limit.shape not in ((), (len(system.inputs),)):
        raise InputError(
            f"{name} has {len(limit)} values, but the inputs are {', '.join(system.inputs)}."
        )
    return np.broadcast_to(limit, len(system.inputs)).copy()


def linear_pair(
    plant: Plant, q: np.ndarray, u: np.ndarray, t: float = 0.0, pull: float | None = None
) -> Pair:
    """Return the linear system at rest at q under the input u.

    A state off the constraints decays at the rate `pull`; by default that of the fastest mode.
    """
    if plant.system.constraint is not None:
        plant = plant.with_gain((plant.frequencies(q, u, t).max() or 1.0) if pull is None else pull)
    _, A, B = plant.at_rest(q, u, t)
    return Pair(A, B, plant.weights(q, t) ** 2)


def holding_within(
    plant: Plant, q: np.ndarray, what: str, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Return the constant input that holds q, or raise if there is none within the limits."""
    _, u = plant.trim(q, what)
    A, B, inertia = linear_pair(plant, q, u, pull=0.0)
    n, root = plant.n, np.sqrt(inertia)
    rounding = _ROUNDING * root @ np.abs(A[n:, :n]) @ np.abs(q)
    u = np.where(root @ np.abs(B[n:] * u) > rounding, u, 0.0)
    for name, x, low, high in zip(plant.system.inputs, u, lower, upper, strict=True):
        if not low - 1e-9 * abs(x) <= x <= high + 1e-9 * abs(x):
            raise InputError(
                f"{what} {listed(q)} cannot be held: that takes {name} = {x:.4g}, which is past "
                "its limit. Raise max_input."
            )
    return u


def warn_of_delay(pair: Pair, K: np.ndarray, rate: float | None, delay: float) -> None:
    if rate and delay and not riccati.survives_delay(pair, K, 1 / rate, delay):
        message = (
            f"With a delay of {delay:g} s this controller is unstable. Shorten it, or raise R."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=5)


@in_float64
def lqr(
    system: System,
    q: Any = None,
    Q: Weight = None,
    R: Weight = None,
    *,
    max_input: Any = None,
    rate: float | None = None,
    delay: float = 0.0,
) -> Regulator:
    """Return the controller that minimises ∫ xᵀQx + uᵀRu dt near an equilibrium.

    Args:
        system: The system.
        q: The position to hold; upright by default. It may need a constant input.
        Q: The weight of q and v: a number, a diagonal, a matrix, or a dict of the diagonal's
            entries by name. What is not given is 1.
        R: That of the inputs, likewise.
        max_input: The largest size of each input.
        rate: Samples a second. The gain is then that for an input held between them.
        delay: The time from a sample until its command acts, in s.
    """
    check_has_inputs(system, "lqr")
    plant, (rate, delay) = Plant(system), check_timing(rate, delay)
    return Regulator(plant, design(plant, q, Q, R, max_input, rate, delay), max_input, rate, delay)


def design(
    plant: Plant,
    q: Any,
    Q: Weight,
    R: Weight,
    max_input: Any,
    rate: float | None,
    delay: float,
    sampled_gain: bool = True,
) -> Design:
    system = plant.system
    q = position("q", q, system, system.upright)
    Q, R = check_weights(system, Q, R, (np.eye(2 * plant.n), np.eye(plant.m)))
    limit = per_input("max_input", max_input, system)
    u = holding_within(plant, q, "The position", -limit, limit)
    pair, step = linear_pair(plant, q, u), rate and 1 / rate
    if system.constraint is not None:  # at the closed loop's pace, which a free mass has too
        pull = riccati.balanced(linear_pair(plant, q, u, pull=0.0), Q, R, step).pace
        pair = linear_pair(plant, q, u, pull=pull)
    check_stabilisable(pair, system.coords, f"at {listed(q)}")
    gain = riccati.steady(pair, Q, R, step if sampled_gain else None)
    poles = riccati.poles(pair, gain, step)
    if poles[0].real >= 0:
        message = f"At {rate:g} samples a second this controller is unstable. Raise the rate, or R."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    else:
        warn_of_delay(pair, gain.K, rate, delay)
    return Design(gain.K, gain.P, poles, q, u, Q, R, pair, gain.units)
