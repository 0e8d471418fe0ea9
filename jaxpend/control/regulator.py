"""The linear-quadratic regulator about an equilibrium."""

import warnings
from typing import Any, ClassVar, NamedTuple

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
from jaxpend.simulation.summary import Table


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


class Design(NamedTuple):
    K: np.ndarray
    P: np.ndarray
    poles: np.ndarray
    q: np.ndarray
    u: np.ndarray
    Q: np.ndarray
    R: np.ndarray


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
                f"{k} = {x + 0.0:.6g}" for k, x in zip(system.inputs, self.u.round(9), strict=True)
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
        warnings.warn(message, RuntimeWarning, stacklevel=4)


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
    Q: Any,
    R: Any,
    max_input: Any,
    rate: float | None,
    delay: float,
    sampled_gain: bool = True,
) -> Design:
    system = plant.system
    q = position("q", q, system, system.upright)
    Q, R = riccati.check_weights(system, Q, R, np.eye(2 * plant.n), np.eye(plant.m))
    limit = per_input("max_input", max_input, system)
    u = holding_within(plant, q, "The position", -limit, limit)
    _, A, B = plant.at_rest(q, u)
    riccati.check_stabilisable(A, B, system.coords, f"at {listed(q)}")
    step = rate and 1 / rate
    K, P = riccati.steady(A, B, Q, R, step if sampled_gain else None)
    warn_of_delay(A, B, K, rate, delay)
    return Design(K, P, riccati.poles(A, B, K, step), q, u, Q, R)
