"""The linear-quadratic regulator about an equilibrium."""

import warnings
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import InputError
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control import riccati
from jaxpend.mechanics.angles import wrap
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import check_single, position
from jaxpend.simulation.controller import Controller, check_limit, check_timing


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

    def __call__(self, t: Any, q: Any, v: Any, row: Any, state: Any) -> Any:
        return self.u - self.K @ distance(q, v, self.x, self.turns), state


class Regulator(Controller):
    """The law u = u0 − K (x − x0), which `jp.lqr` makes.

    Attributes:
        system: The system that it was designed for.
        K: The gain, (inputs, 2n).
        P: The cost to go from x is (x − x0)ᵀ P (x − x0).
        q: The position that it holds.
        u: The input that holds it.
    """

    system: System
    K: np.ndarray
    P: np.ndarray
    q: np.ndarray
    u: np.ndarray

    def __init__(self, plant: Plant, K: Any, P: Any, q: Any, u: Any, *settings: Any) -> None:
        self.system, self.K, self.P, self.q, self.u = plant.system, K, P, q, u
        self._set(_Linear(K, np.r_[q, 0 * q], u, tuple(plant.periodic().tolist())), *settings)

    def __repr__(self) -> str:
        gain = np.array2string(self.K, precision=5)
        return f"<LQR of {self.system.name} about {listed(self.q)}: K = {gain}>"


def check_has_inputs(system: System, job: str) -> None:
    check_single(system, job)
    if not system.inputs:
        raise InputError(
            f"{job} needs an input, and {system.name} has none. Build it with inputs= and force=, "
            "or "
            "a chain with actuated= or cart=True."
        )


def per_input(name: str, value: Any, system: System) -> np.ndarray:
    """Return a limit for each input; infinity where there is none."""
    limit = check_limit(name, np.inf if value is None else value)
    if limit.shape not in ((), (len(system.inputs),)):
        raise InputError(
            f"{name} has {len(limit)} values, but the inputs are {', '.join(system.inputs)}."
        )
    return np.broadcast_to(limit, len(system.inputs)).copy()


def holding_within(plant: Plant, q: np.ndarray, what: str, lower: Any, upper: Any) -> np.ndarray:
    u = plant.holding_input(q, what)
    for name, x, low, high in zip(plant.system.inputs, u, lower, upper, strict=True):
        if not low - 1e-9 <= x <= high + 1e-9:
            raise InputError(
                f"{what} {listed(q)} cannot be held: that takes {name} = {x:.4g}, which is past "
                "its limit. Raise max_input."
            )
    return u


def warn_of_delay(A: Any, B: Any, K: Any, rate: float | None, delay: float) -> None:
    if rate and delay and not riccati.survives_delay(A, B, K, 1 / rate, delay):
        message = (
            f"With a delay of {delay:g} s this controller is unstable. Shorten it, or raise R."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def lqr(
    system: System,
    q: Any = None,
    Q: Any = None,
    R: Any = None,
    *,
    max_input: Any = None,
    rate: float | None = None,
    delay: float = 0.0,
) -> Regulator:
    """Return the controller that minimises ∫ xᵀQx + uᵀRu dt near an equilibrium.

    Args:
        system: The system.
        q: The position to hold; upright by default. It may need a constant input.
        Q: The weight of q and v: a number, a diagonal or a matrix; 1 by default.
        R: That of the inputs, likewise.
        max_input: The largest size of each input.
        rate: Samples a second. The gain is then that for an input held between them.
        delay: The time from a sample until its command acts, in s.
    """
    check_has_inputs(system, "lqr")
    plant, (rate, delay) = Plant(system), check_timing(rate, delay)
    q = position("q", q, system, system.upright)
    Q = riccati.check_weight("Q", Q, np.ones(2 * plant.n), definite=False)
    R = riccati.check_weight("R", R, np.ones(plant.m), definite=True)
    limit = per_input("max_input", max_input, system)
    u = holding_within(plant, q, "The position", -limit, limit)
    _, A, B = plant.at_rest(q, u)
    riccati.check_stabilisable(A, B, system.coords, f"at {listed(q)}")
    K, P = riccati.steady(A, B, Q, R, rate and 1 / rate)
    warn_of_delay(A, B, K, rate, delay)
    return Regulator(plant, K, P, q, u, max_input, rate, delay)
