"""The state-dependent Riccati controller: LQR for A(x) and B(x), solved anew at each state."""

import functools
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.optimize import minimize_scalar

from jaxpend._arguments import real_array
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, Matrix, Numbers, PyTree, Scalar, Vector
from jaxpend.analysis.linear import check_equilibrium, check_linear_in_input, state_dependent
from jaxpend.analysis.plant import Plant, listed
from jaxpend.control.distance import distance
from jaxpend.control.pair import Pair, Units, stabilisability
from jaxpend.control.regulator import Design, Regulator, check_has_inputs, design
from jaxpend.control.riccati import ACCURACY, UNRESOLVED
from jaxpend.control.sign_function import solve_riccati
from jaxpend.control.weights import Weight
from jaxpend.engines.base import in_chunks
from jaxpend.mechanics.definition import without_sticking
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.structure import MOST_CACHED, Structure, flatten
from jaxpend.mechanics.system import System
from jaxpend.simulation.bounds import Excess
from jaxpend.simulation.checks import check_state, position
from jaxpend.simulation.sample import Estimator

_LOST = 1e-3  # of the margin at the equilibrium
_MOST_LOOKS, _MOST_DIPS = 1000, 5  # of a run's states, and of the margin's minima between them
_CHUNK = 64


class _Law(eqx.Module):
    """The weights and the gain are in units that balance the equation at the equilibrium."""

    system: System
    x0: Numbers
    baumgarte: float
    Q: Numbers
    R: Numbers
    fallback: Numbers  # the gain at the equilibrium
    units: Units
    turns: tuple[bool, ...] = eqx.field(static=True)
    slipping: Numbers | None  # with dry friction, the columns of A for v at the equilibrium

    def pairs(self, t: Numbers, x: State) -> tuple[Matrix, ...]:
        """Return A, B and the distance from the equilibrium, at one state or at a batch."""
        structure, numbers = flatten(self.system, dtype=x.q.dtype)
        at = functools.partial(
            _compiled(structure, self.turns), numbers, self.x0, self.baumgarte, t
        )
        A, B, error = at(x)
        if self.slipping is not None:  # friction is odd in v, and the inertial forces are even
            v, opposite = self.system._layout.slices.v, at(x._replace(v=-x.v))[0]
            A = A.at[..., v].set((A - opposite)[..., v] / 2 + self.slipping.astype(A.dtype))
        return A, B, error

    def __call__(self, t: Scalar, x: State, row: Vector, state: Vector) -> tuple[Vector, Vector]:
        A, B, error = self.pairs(t, x)
        K, solved = _gain(*self.units.scaled(A, B), self.Q, self.R)
        return -(jnp.where(solved, K, self.fallback) @ (error / self.units.x)) * self.units.u, state


@functools.lru_cache(MOST_CACHED)
def _compiled(structure: Structure, turns: tuple[bool, ...]) -> Callable[..., PyTree]:
    @jax.jit  # traced once for the checks, the solve and the outputs
    def pairs(
        numbers: list[Numbers], x0: Vector, baumgarte: Scalar, t: Scalar, x: State
    ) -> tuple[Numbers, ...]:
        if x.q.ndim > 1:
            return jax.vmap(functools.partial(pairs, numbers, x0, baumgarte))(t, x)
        error = distance(x, x0 := x0.astype(x.q.dtype), turns)
        A, B, _ = state_dependent(structure, numbers, x0 + error, x0, t, baumgarte)
        return A, B, error

    return pairs


@jax.jit
def _gain(A: Matrix, B: Matrix, Q: Matrix, R: Matrix) -> tuple[Matrix, jax.Array]:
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

    def _law_of(self, design: Design, turns: tuple[bool, ...]) -> _Law:
        units, system = design.gain.units, without_sticking(self.system)
        weights, K = units.weights(*design.weights), self.K / units.gain
        found, solved = _gain(*design.pair.scaled(units), *weights)
        if not solved or not np.allclose(found, K, 10 * ACCURACY, ACCURACY**2 * np.abs(K).max()):
            raise InputError(UNRESOLVED)
        slipping = design.pair.A[:, design.pair.places.v] if design.remedy else None
        return _Law(system, design.x, design.baumgarte, *weights, K, units, turns, slipping)

    @in_float64
    def _margins(self, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        parts = jax.tree.leaves(self._law, lambda x: isinstance(x, _Law))  # it may be wrapped
        law, unpack = next(x for x in parts if isinstance(x, _Law)), self.system._layout.unpack
        rows = np.r_[0, t], unpack(np.vstack([law.x0, x]))
        As, Bs, _ = in_chunks(lambda rows: law.pairs(*rows), rows, _CHUNK)
        inertia = Plant(self.system).weights(self.q) ** 2
        margins = [
            stabilisability(Pair(A, B, inertia), Bs[0]).margin if np.isfinite(A).all() else 0.0
            for A, B in zip(As, Bs, strict=True)
        ]
        return np.array(margins[1:]) / margins[0]

    def margin(
        self,
        q: ArrayLike,
        v: ArrayLike | None = None,
        *,
        z: ArrayLike | None = None,
        t: ArrayLike = 0.0,
    ) -> np.ndarray:
        """Return how far (A, B) is from losing stabilisability: 1 at the equilibrium, 0 if lost.

        The measure is that of Popov, Belevitch and Hautus. q, v and the first-order states z are
        one state or a batch, and v and z are zero by default.
        """
        x = pack(check_state(self.system, q, v, z, suffix=""))
        times = np.broadcast_to(real_array("t", t), x.shape[:-1])
        return self._margins(times.ravel(), np.atleast_2d(x)).reshape(times.shape)[()]

    def stabilisable(
        self,
        q: ArrayLike,
        v: ArrayLike | None = None,
        *,
        z: ArrayLike | None = None,
        t: ArrayLike = 0.0,
    ) -> np.ndarray:
        """Tell whether the `margin` is at least a thousandth."""
        return self.margin(q, v, z=z, t=t) >= _LOST

    def _review(self, t: np.ndarray, x: State, excess: Excess | None) -> str:
        """Look for a loss at a run's output times, and in the margin's deepest dips between."""
        size = self.system._layout.size
        states = pack(x)[..., :size].reshape(-1, len(t), size)
        times = np.unique(np.linspace(0, len(t) - 1, _MOST_LOOKS).astype(int))
        looks = np.linspace(0, len(states) - 1, max(1, _MOST_LOOKS // len(times)))
        for run in np.unique(looks.astype(int)):
            known = times[np.isfinite(states[run, times]).all(axis=1)]
            if not len(known):
                continue
            lowest, time, state = self._weakest(t[known], states[run, known])
            if lowest < _LOST:
                which = f" of run {run}" * (len(states) > 1)
                return (
                    f"The pair (A, B) loses stabilisability near t = {time:.4g} s{which}, at q = "
                    f"{listed(state[: len(self.q)])}. The gain grows without bound there, and "
                    "where the Riccati equation has no solution the equilibrium's gain is used."
                )
        return ""

    def _weakest(self, t: np.ndarray, x: np.ndarray) -> tuple[float, float, np.ndarray]:
        state = make_interp_spline(t, x, k=min(1, len(t) - 1))
        margins = self._margins(t, x)
        found = [(margins.min(), t[margins.argmin()])]
        dips = 1 + np.flatnonzero(
            (margins[1:-1] <= np.minimum(margins[:-2], margins[2:]))
            & (margins[1:-1] < 0.7 * np.maximum(margins[:-2], margins[2:]))
        )
        for k in dips[np.argsort(margins[dips])][:_MOST_DIPS]:
            options = {"xatol": 1e-5 * (t[k + 1] - t[k - 1])}
            best = minimize_scalar(
                lambda s: self._margins(np.array([s]), state(s)[None])[0],
                bounds=t[[k - 1, k + 1]],
                options=options,
            )
            found.append((best.fun, best.x))  # pyright: ignore[reportAttributeAccessIssue]
        return *min(found), state(min(found)[1])


@in_float64
def sdre(
    system: System,
    q: ArrayLike | None = None,
    Q: Weight = None,
    R: Weight = None,
    *,
    max_input: ArrayLike | None = None,
    rate: float | None = None,
    delay: float = 0.0,
    estimator: Estimator | None = None,
) -> StateDependentRegulator:
    """Return the state-dependent Riccati controller for an equilibrium that needs no input.

    Args:
        system: The system.
        q: The equilibrium, as for `jp.lqr`.
        Q: The weight of the state, likewise.
        R: That of the input.
        max_input: The largest size of each input; by default the system's own.
        rate: Samples a second. The gains stay those of continuous time.
        delay: The time from a sample until its command acts, in s.
        estimator: One from `jp.kalman`, whose estimate is then fed back in place of the state.

    Returns:
        A controller to pass to `jp.simulate` as `u`.

    Raises:
        jp.Error: As for `jp.lqr`, or q needs an input, or the system is not linear in its inputs.

    Examples:
        >>> print(jp.sdre(jp.systems.pendulum()).stabilisable([3.0]))
        True
    """
    check_has_inputs(system, "sdre")
    plant = Plant(system)
    check_linear_in_input(plant.structure)
    q = position("q", q, system, system.upright)
    check_equilibrium(plant, q, np.zeros(plant.m), 0.0)
    return StateDependentRegulator(
        design(plant, q, Q, R, max_input, rate, delay, estimator, sampled_gain=False)
    )
