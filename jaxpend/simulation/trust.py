"""How far a run can be trusted: its energy balance, its constraints, and its motion itself."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, positive_number
from jaxpend._errors import InputError
from jaxpend._precision import TIGHTEST_TOLERANCE, in_float64, x64_enabled
from jaxpend.mechanics import constraints
from jaxpend.simulation import checks
from jaxpend.simulation.structure import flatten
from jaxpend.simulation.summary import Summarised, Table

if TYPE_CHECKING:
    from jaxpend.simulation.run import Run

TIGHTER = 100  # the factor on the tolerance; a fixed step is halved
_LEAST_RANGE = 1e-3  # of the largest, for a coordinate that hardly moves


class Recipe(NamedTuple):
    """What it takes to solve a run again."""

    simulate: Callable[..., "Run"]  # with the input, the events and the method
    q0: Any
    v0: Any
    dt: float


@dataclass(frozen=True, eq=False, repr=False)
class Trust(Summarised):
    """The result of `run.check()`. For a batch, each field but `accuracy` has its axis.

    Attributes:
        ok: Whether the run succeeded and can be believed to its end.
        believed_until: The last output time up to which it agrees with a tighter solve.
        error: The difference from that solve at each output time, as `accuracy` measures it.
        energy_error: The change in energy that the work does not explain, in J.
        energy_scale: The largest size of the energy at either end, and of the work.
        constraint_error: The largest |g| at any output time; 0 without constraints.
        accuracy: What was asked for.
    """

    ok: Any
    believed_until: Any
    error: Any
    energy_error: Any
    energy_scale: Any
    constraint_error: Any
    accuracy: float

    def _table(self) -> Table:
        ok, worst = np.ravel(self.ok), np.fmax.reduce(np.abs(self.energy_error), axis=None)
        motion = f"believed to the end: within {np.nanmax(self.error):.1e} of a tighter solve"
        if not ok.all():
            which = f"{np.sum(~ok):,} of {len(ok):,} are " * (len(ok) > 1)
            motion = (
                f"{which}believed only until t = {np.ravel(self.believed_until)[~ok].min():.6g} s"
                f"{' at worst' * (len(ok) > 1)}\nthen the run fails, or a tighter solve differs by "
                f"more than {self.accuracy:g}\nA smaller tol or dt gains some time."
            )
        scale = np.fmax.reduce(self.energy_scale, axis=None)
        rows = {
            "motion": motion,
            "energy": f"balanced to {worst:.1e} J, on {scale:.4g} J",
        }
        if np.any(self.constraint_error):
            rows["drift"] = f"the constraints hold to {np.max(self.constraint_error):.1e}"
        return Table("Trust in the run", rows)


def remember(run: "Run", recipe: Recipe) -> None:
    """Keep the recipe beside the fields, so that it is no part of the pytree."""
    object.__setattr__(run, "_recipe", recipe)


def tighter(tol: float, dtype: Any) -> tuple[float, str, bool]:
    """Return the tolerance and the precision of a second solve, and whether it is tight enough."""
    precision = "float64" if x64_enabled() else np.dtype(dtype).name
    new = max(tol / TIGHTER, TIGHTEST_TOLERANCE[precision])
    return new, precision, new < tol / 3


@in_float64
def assess(run: "Run", accuracy: float) -> Trust:
    accuracy, recipe = positive_number("accuracy", accuracy), getattr(run, "_recipe", None)
    if recipe is None or is_traced(run):
        raise InputError(
            "check solves the run again, and this one was loaded, or came out of jit, vmap or "
            "grad. Call jp.simulate on plain values, and check what it returns."
        )
    tol, precision, room = tighter(run.tol, run.q.dtype)
    # At the tightest tolerance rounding is what is left, and a start moved by as much shows it.
    nudge = 0 if room else tol * (1 + np.abs(recipe.q0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the run has given them
        options = {"tol": tol, "dtype": precision, "dt": recipe.dt / 2 or None}
        options |= {} if np.all(run.ok) else {"max_steps": 10 * int(np.max(run.steps)) + 1000}
        finer = recipe.simulate(run.system, recipe.q0 + nudge, recipe.v0, run.t, **options)

    ranges = np.fmax.reduce(finer.q, axis=-2) - np.fmin.reduce(finer.q, axis=-2)
    ranges = np.where(np.isin(run.coords, run._origin.angles), np.minimum(ranges, 1), ranges)
    least = np.maximum(_LEAST_RANGE * ranges.max(axis=-1, keepdims=True), tol)
    error = (np.abs(run.q - finer.q) / np.fmax(ranges, least)[..., None, :]).max(axis=-1)
    both_ended = np.isnan(run.q[..., 0]) & np.isnan(finer.q[..., 0])
    agrees = np.logical_and.accumulate((error <= accuracy) | both_ended, axis=-1)
    last = np.maximum(np.sum(agrees & ~both_ended, axis=-1) - 1, 0)
    scale = np.abs([run.energy_start, run.energy_end, run.work]).max(axis=0)
    figures = (run.t[last], error, run.energy_error, scale, _constraint_error(run))
    return Trust(run.ok & agrees[..., -1], *figures, accuracy)


def _constraint_error(run: "Run") -> Any:
    system: Any = run.system
    if system.constraint is None:
        return np.zeros(np.shape(run.status))[()]
    structure, numbers = flatten(system, checks.batched_leaves(system))

    def worst(numbers: Any, q: Any) -> Any:
        values = jax.vmap(lambda *at: constraints.values(structure.combine(numbers), *at))
        return jnp.nanmax(jnp.abs(values(q, jnp.asarray(run.t, q.dtype))))

    axes = [0 if batched else None for batched in structure.batched]
    over_batch = jax.vmap(worst, (axes, 0)) if run.q.ndim == 3 else worst
    return np.asarray(jax.jit(over_batch)(numbers, run.q))[()]
