"""The state-dependent Riccati controller: LQR for A(x) and B(x), solved anew at each state."""

import functools
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize_scalar

from jaxpend._arguments import real_array
from jaxpend.analysis.linear import check_equilibrium, check_linear_in_input, state_dependent
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control import riccati
from jaxpend.control.regulator import Design, Regulator, check_has_inputs, design, distance
from jaxpend.control.sign_function import solve_riccati
from jaxpend.mechanics.system import System
from jaxpend.simulation.checks import check_start, position
from jaxpend.simulation.controller import check_timing
from jaxpend.simulation.structure import Structure

_LOST = 1e-3  # of the margin at the equilibrium
_MOST_LOOKS, _MOST_DIPS = 1000, 5  # of a run's states, and of the margin's minima between them
_CHUNK = 64


class _Law(eqx.Module):
    structure: Structure = eqx.field(static=True)
    p: Any
    x0: Any
    Q: Any
    R: Any
    fallback: Any  # the gain at the equilibrium
    turns: tuple[bool, ...] = eqx.field(static=True)

    @eqx.filter_jit  # traced once for the checks, the solve and the outputs
    def pair(self, t: Any, q: Any, v: Any) -> tuple[Any, Any, Any]:
        """Return A, B and the distance from the equilibrium."""
        error = distance(q, v, self.x0, self.turns)
        q, v = jnp.split(self.x0 + error, 2)
        p, x0, t = (jnp.asarray(x, q.dtype) for x in (self.p, self.x0, t))
        A, B, _ = state_dependent(self.structure, p, q, v, x0, t)
        return A, B, error

    def __call__(self, t: Any, q: Any, v: Any, row: Any, state: Any) -> Any:
        A, B, error = self.pair(t, q, v)
        effect = jnp.linalg.solve(self.R, B.T)
        P, solved = solve_riccati(A, B @ effect, jnp.asarray(self.Q, A.dtype))
        return -jnp.where(solved, effect @ P, self.fallback) @ error, state


@eqx.filter_jit
@functools.partial(eqx.filter_vmap, in_axes=(None, 0, 0, 0))
def _pairs(law: _Law, t: Any, q: Any, v: Any) -> tuple[Any, Any]:
    return law.pair(t, q, v)[:2]


class StateDependentRegulator(Regulator):
    """The law u = −R⁻¹B(x)ᵀP(x) (x − x0), which `jp.sdre` makes.

    Its `K`, `P` and `poles` are those at x0.
    """

    _KIND: ClassVar[str] = "SDRE"

    __init__ = Regulator.__init__  # type checkers would take the fields for its arguments

    def _law_of(self, plant: Plant, design: Design) -> Any:
        x0, turns = np.r_[self.q, 0 * self.q], tuple(plant.periodic().tolist())
        return _Law(plant.smooth_structure, plant.p, x0, design.Q, design.R, self.K, turns)

    def _matrices(self, t: np.ndarray, x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        rows, found = np.pad(np.c_[t, x], [(0, -len(x) % _CHUNK), (0, 0)], "edge"), []
        with jax.enable_x64(True):
            for part in np.split(rows, len(rows) // _CHUNK):
                found += zip(
                    *jax.device_get(_pairs(self._law, part[:, 0], *np.hsplit(part[:, 1:], 2))),
                    strict=True,
                )
        return found[: len(x)]

    def _margins(self, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        (A0, B0), *pairs = self._matrices(np.r_[0, t], np.vstack([np.r_[self.q, 0 * self.q], x]))
        usual, sizes = riccati.stabilisability(A0, B0)[0], np.linalg.norm(B0, axis=0)
        return np.array(
            [
                riccati.stabilisability(A, B, sizes)[0] / usual if np.isfinite(A).all() else 0.0
                for A, B in pairs
            ]
        )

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

    def _review(self, t: np.ndarray, q: np.ndarray, v: np.ndarray) -> str:
        """Look for a loss at a run's output times, and in the margin's deepest dips between."""
        x = np.concatenate([q, v], axis=-1).reshape(-1, len(t), 2 * len(self.q))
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


def sdre(
    system: System,
    q: Any = None,
    Q: Any = None,
    R: Any = None,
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
