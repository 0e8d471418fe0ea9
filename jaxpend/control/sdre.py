"""The state-dependent Riccati controller: LQR for A(x) and B(x), solved anew at each state."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize_scalar

from jaxpend._arguments import real_array
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.analysis.linear import check_equilibrium, check_linear_in_input, state_dependent
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control.pair import Pair, Units, stabilisability
from jaxpend.control.regulator import (
    Design,
    Regulator,
    check_has_inputs,
    design,
    distance,
)
from jaxpend.control.riccati import ACCURACY, UNRESOLVED
from jaxpend.control.sign_function import solve_riccati
from jaxpend.control.weights import Weight
from jaxpend.engines.structure import MOST_CACHED, Structure, flatten
from jaxpend.mechanics.definition import without_sticking
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import check_start, position
from jaxpend.simulation.controller import check_timing

_LOST = 1e-3  # of the margin at the equilibrium
_MOST_LOOKS, _MOST_DIPS = 1000, 5  # of a run's states, and of the margin's minima between them
_CHUNK = 64


class _Law(eqx.Module):
    """The weights and the gain are in units that balance the equation at the equilibrium."""

    system: System
    x0: Any
    Q: Any
    R: Any
    fallback: Any  # the gain at the equilibrium
    units: Units
    turns: tuple[bool, ...] = eqx.field(static=True)

    def pairs(self, t: Any, q: Any, v: Any) -> tuple[Any, Any, Any]:
        """Return A, B and the distance from the equilibrium, at one state or at a batch."""
        structure, numbers = flatten(self.system, dtype=q.dtype)
        return _compiled(structure, self.turns)(numbers, self.x0, t, q, v)

    def __call__(self, t: Any, x: State, row: Any, state: Any) -> Any:
        q, v, _ = x
        A, B, error = self.pairs(t, q, v)
        K, solved = _gain(*Pair(A, B, np.zeros(0)).scaled(self.units), self.Q, self.R)
        return -self.units.u * (jnp.where(solved, K, self.fallback) @ (error / self.units.x)), state


@functools.lru_cache(MOST_CACHED)
def _compiled(structure: Structure, turns: tuple[bool, ...]) -> Callable[..., Any]:
    @jax.jit  # traced once for the checks, the solve and the outputs
    def pairs(numbers: list[Any], x0: Any, t: Any, q: Any, v: Any) -> tuple[Any, Any, Any]:
        if q.ndim > 1:
            return jax.vmap(functools.partial(pairs, numbers, x0))(t, q, v)
        error = distance(q, v, x0.astype(q.dtype), turns)
        A, B, _ = state_dependent(structure, numbers, x0.astype(q.dtype) + error, x0, t, 1.0)
        return A, B, error

    return pairs


@jax.jit
def _gain(A: Any, B: Any, Q: Any, R: Any) -> tuple[jax.Array, jax.Array]:
    """Return the gain, and whether there is one."""
    effect = jnp.linalg.solve(R.astype(A.dtype), B.T)
    P, solved = solve_riccati(A, B @ effect, Q.astype(A.dtype))
    return effect @ P, solved


class StateDependentRegulator(Regulator):
    """The law u = −R⁻¹B(x)ᵀP(x) (x − x0), which `jp.sdre` makes.

    Its `K`, `P` and `poles` are those at x0.
    """

    _KIND: ClassVar[str] = "SDRE"

    __init__ = Regulator.__init__  # type checkers would take the fields for its arguments

    def _law_of(self, plant: Plant, design: Design) -> Any:
        x0, turns = np.r_[self.q, 0 * self.q], tuple(plant.periodic().tolist())
        units, pair = design.units, design.pair
        weights, K = units.weights(design.Q, design.R), self.K / units.gain
        found, solved = _gain(*pair.scaled(units), *weights)
        if not solved or not np.allclose(found, K, 10 * ACCURACY, ACCURACY**2 * np.abs(K).max()):
            raise InputError(UNRESOLVED)
        return _Law(without_sticking(plant.system), x0, *weights, K, units, turns)

    def _matrices(self, t: np.ndarray, x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        rows, found = np.pad(np.c_[t, x], [(0, -len(x) % _CHUNK), (0, 0)], "edge"), []
        law: Any = self._law
        for part in np.split(rows, len(rows) // _CHUNK):
            A, B, _ = jax.device_get(law.pairs(part[:, 0], *np.hsplit(part[:, 1:], 2)))
            found += zip(A, B, strict=True)
        return found[: len(x)]

    @in_float64
    def _margins(self, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        pairs = self._matrices(np.r_[0, t], np.vstack([np.r_[self.q, 0 * self.q], x]))
        inertia, usual_B = Plant(self.system).weights(self.q) ** 2, pairs[0][1]
        margins = [
            stabilisability(Pair(A, B, inertia), usual_B).margin if np.isfinite(A).all() else 0.0
            for A, B in pairs
        ]
        return np.array(margins[1:]) / margins[0]

    def margin(self, q: Any, v: Any = None, *, t: Any = 0.0) -> Any:
        """Return how far (A, B) is from losing stabilisability: 1 at the equilibrium, 0 if lost.

        `q` and `v` are one state or a batch. The measure is that of Popov, Belevitch and Hautus.
        """
        q = check_start("q", q, self.system.coords)
        v = 0 * q if v is None else check_start("v", v, self.system.coords)
        x = np.concatenate(np.broadcast_arrays(q, v), axis=-1)
        rows = np.atleast_2d(x)
        return self._margins(np.broadcast_to(real_array("t", t), len(rows)), rows).reshape(
            x.shape[:-1]
        )[()]

    def stabilisable(self, q: Any, v: Any = None, *, t: Any = 0.0) -> Any:
        """Tell whether the `margin` is at least a thousandth."""
        return self.margin(q, v, t=t) >= _LOST

    def _review(self, t: np.ndarray, x: State) -> str:
        """Look for a loss at a run's output times, and in the margin's deepest dips between."""
        return self._loss(t, np.concatenate(x, axis=-1).reshape(-1, len(t), 2 * len(self.q)))

    def _loss(self, t: np.ndarray, x: np.ndarray) -> str:
        times = np.unique(np.linspace(0, len(t) - 1, _MOST_LOOKS).astype(int))
        runs = np.unique(np.linspace(0, len(x) - 1, max(1, _MOST_LOOKS // len(times))).astype(int))
        for run in runs:
            known = times[np.isfinite(x[run, times]).all(axis=1)]
            if not len(known):
                continue
            lowest, time, state = self._weakest(t[known], x[run, known])
            if lowest < _LOST:
                which = f" of run {run}" * (len(x) > 1)
                return (
                    f"The pair (A, B) loses stabilisability near t = {time:.4g} s{which}, at q = "
                    f"{listed(state[: len(self.q)])}. The gain grows without bound there, and "
                    "where the Riccati equation has no solution the equilibrium's gain is used."
                )
        return ""

    def _weakest(self, t: np.ndarray, x: np.ndarray) -> tuple[float, float, np.ndarray]:
        def state(time: float) -> np.ndarray:
            return np.array([np.interp(time, t, column) for column in x.T])

        margins = self._margins(t, x)
        found = [(margins.min(), t[margins.argmin()])]
        dips = 1 + np.flatnonzero(
            (margins[1:-1] <= np.minimum(margins[:-2], margins[2:]))
            & (margins[1:-1] < 0.7 * np.maximum(margins[:-2], margins[2:]))
        )
        for k in dips[np.argsort(margins[dips])][:_MOST_DIPS]:
            options = {"xatol": 1e-5 * (t[k + 1] - t[k - 1])}
            best: Any = minimize_scalar(
                lambda s: self._margins(np.array([s]), state(s)[None])[0],
                bounds=t[[k - 1, k + 1]],
                options=options,
            )
            found.append((best.fun, best.x))
        return min(found)[0], min(found)[1], state(min(found)[1])


@in_float64
def sdre(
    system: System,
    q: Any = None,
    Q: Weight = None,
    R: Weight = None,
    *,
    max_input: Any = None,
    rate: float | None = None,
    delay: float = 0.0,
) -> StateDependentRegulator:
    """Return the state-dependent Riccati controller for an equilibrium that needs no input.

    Args:
        system: A system whose force is linear in its inputs.
        q: The position to hold; upright by default.
        Q: The weight of q and v, as for `jp.lqr`.
        R: That of the inputs, likewise.
        max_input: The largest size of each input.
        rate: Samples a second. The gains are still those of continuous time.
        delay: The time from a sample until its command acts, in s.
    """
    check_has_inputs(system, "sdre")
    plant = Plant(system)
    check_linear_in_input(plant.structure)
    q = position("q", q, system, system.upright)
    check_equilibrium(plant, q, np.zeros(plant.m), 0.0)
    rate, delay = check_timing(rate, delay)
    linear = design(plant, q, Q, R, max_input, rate, delay, sampled_gain=False)
    return StateDependentRegulator(plant, linear, max_input, rate, delay)
