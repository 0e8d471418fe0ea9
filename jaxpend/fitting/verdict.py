"""Does the model explain the data, and do the data settle its values?"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import Scalar, Vector
from jaxpend.engines.functions import Function
from jaxpend.engines.model import of_state
from jaxpend.fitting import gauss_newton
from jaxpend.fitting.estimation import FitEstimate
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.prediction import Trial
from jaxpend.fitting.recordings import Survey
from jaxpend.fitting.unknowns import Unknowns, places
from jaxpend.mechanics import euler_lagrange
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.dynamics import bound_lagrangian
from jaxpend.mechanics.parameters import as_jax, is_number
from jaxpend.mechanics.state import State, pack
from jaxpend.mechanics.structure import MOST_CACHED, Structure, count

# Shares of the motion, beyond the noise, that a model may miss.
_MOST_RESIDUAL, _MOST_PREDICTED = 0.15, 0.2
_MOST_ENERGY = 0.3  # of the energy of the motion, that the joins may add or take on the whole
_AS_NOISE = 1.3
DECISIVE = 5.0  # standard deviations
_NO_DERIVATIVE = 1e-7  # of the usual one; rounding leaves far less
_FACTORS = (1.01, 0.99, 1.25, 0.8, 4.0, 0.25, 0.01)  # by which a number without one is moved
_FROM_ZERO = [sign * 10.0**k for k in range(-36, 37, 3) for sign in (1, -1)]  # in any unit
NOT_CONVERGED = "The fit did not converge. Give a nearer guess."
NOTHING_DETERMINED = "The data determine none of the free parameters. Free others."
_CURE = "Free more parameters, add a term to the model, or check the units and the angles' zero."


def problems(joined: Joined, survey: Survey, trial: Trial, predicted: np.ndarray) -> list[str]:
    found = [] if joined.solved.converged else [NOT_CONVERGED]
    if joined.closed and trial.explained and (joined.spread <= _AS_NOISE * survey.noise).all():
        return found
    if joined.shooting.model.system.states and np.isinf(predicted).all():
        return [*found, "Its predictions fail. If a state has become too fast, leave it out."]
    sensor = joined.shooting.model.sensor
    names, sizes = sensor.names, survey.like_sizes(sensor)
    for errors, most, what in [
        (joined.spread, _MOST_RESIDUAL, "The model misses"),
        (predicted, _MOST_PREDICTED, f"Over {trial.usual:.3g} s its predictions miss"),
    ]:
        missed = np.sqrt(np.fmax(errors**2 - 4 * survey.noise**2, 0)) / sizes
        if missed.max() > most:
            share = f"{missed.max():.0%}" if missed.max() < 1 else "all"
            return [*found, f"{what} {share} of the motion of {names[missed.argmax()]}. {_CURE}"]
    if not joined.closed and abs(gained := _energy_at_joins(joined)) > _MOST_ENERGY:
        cure = _friction_cure(joined) if gained < 0 else "Is an input missing?"
        change = "loses" if gained < 0 else "gains"
        found.append(f"The motion {change} energy that the model does not. {cure}")
    return found


def about_values(
    estimate: FitEstimate, stderr: np.ndarray, lost: np.ndarray, combined: bool
) -> list[str]:
    """Say why the values cannot be trusted. `lost` marks those that are not determined."""
    joined, problems = estimate.joined, []
    unknowns, w = joined.shooting.model.unknowns, joined.w
    for rival in estimate.rivals[:1]:
        k = np.argmax(np.nan_to_num(np.abs(rival - w) / stderr))
        problems.append(
            f"The samples are too far apart to tell {unknowns.names[k]} = {w[k]:.4g} from its "
            f"alias {rival[k]:.4g}. Sample faster or unevenly, record the rates, or give bounds."
        )
    if names := _stuck(joined):
        problems.append(
            f"The fit cannot move {', '.join(names)}: the derivative is zero, as for a switch. "
            "Try another guess, hold it at a known value, or smooth the switch."
        )
    elif lost[unknowns.free].all() and not combined:
        problems.append(NOTHING_DETERMINED)
    return problems + about_priors(unknowns, w)


def about_priors(unknowns: Unknowns, w: np.ndarray) -> list[str]:
    strain = np.abs(w - unknowns.prior_mean) * unknowns.prior_weight
    if strain[k := strain.argmax()] <= DECISIVE:
        return []
    return [
        f"The data put {unknowns.names[k]} {strain[k]:.0f} deviations from its prior. Check the "
        "prior, and the values that are held."
    ]


def _stuck(joined: Joined) -> list[str]:
    """Name the numbers with no derivative that change χ² when moved, as a switch's time does."""
    shooting, solved = joined.shooting, joined.solved
    unknowns, (w, starts) = shooting.model.unknowns, solved.point
    rows = np.concatenate([solved.problem.data, solved.problem.joins], axis=1)
    derivatives = np.linalg.norm(rows[..., starts.shape[1] : -1], axis=(0, 1))
    flat = derivatives < _NO_DERIVATIVE * gauss_newton.parameter_scales(shooting, solved)
    for name, at in places(shooting.model.structure).items():
        if not is_number(shooting.model.system.params[name]):  # a network may have idle units
            flat &= ~np.isin(unknowns.free, at)

    def matters(k: int, value: float) -> bool:
        moved = np.where(np.arange(len(w)) == k, value, w)
        if not unknowns.lower[k] <= value <= unknowns.upper[k]:
            return False
        values = shooting.evaluate(solved.point._replace(w=moved), jacobian=False)
        with np.errstate(all="ignore"):
            cost = shooting.cost(w, values.residuals, values.defects, joined.weights, np)
        return bool(abs(cost - solved.cost) > 1)

    trials = {k: w[k] * np.array(_FACTORS) if w[k] else _FROM_ZERO for k in unknowns.free[flat]}
    return [unknowns.names[k] for k in trials if any(matters(k, x) for x in trials[k])]


def _friction_cure(joined: Joined) -> str:
    """Name the parameters that are zero, and would dissipate energy if they were not."""
    system, scales = joined.shooting.model.system, joined.shooting.model.scales
    if (dissipation := system.dissipation) is None:
        return "Give it friction, and free that."
    q, p = jnp.asarray(system.hanging), as_jax(system.params)
    at = (q, system._layout.unpack(scales).v * jnp.arange(1.0, len(q) + 1), jnp.zeros(()))
    zeros = {name: 0.0 for name, x in system.params.items() if np.isscalar(x) and x == 0}
    gradient = jax.jacfwd(lambda zeros: dissipation(*at, p | zeros))(zeros) if zeros else {}
    names = [name for name in zeros if gradient[name] > 0]
    return "Free a friction parameter" + f", such as {', '.join(names)}" * bool(names) + "."


def _energy_at_joins(joined: Joined) -> float:
    """Return the energy that the joins add, as a share of the motion's, if that is no chance."""
    shooting, (w, starts) = joined.shooting, joined.point
    model, ends, firsts = shooting.model, shooting.ends, shooting.edges[:-1]
    x, state = joined.values.x[ends], model.layout.unpack(starts)

    def energy(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        p = w[: count(model.structure)]
        return _energy(model.structure)(p, np.c_[x, shooting.t[rows]])[:, 0]

    before, begun = energy(x, ends), energy(starts, firsts)
    jumps = energy(x - joined.values.defects, ends) - before
    if abs(jumps.sum()) < 4 * np.linalg.norm(jumps):
        return 0.0
    kinetic = begun - energy(pack(state._replace(v=0 * state.v)), firsts)
    peaks = np.maximum.reduceat(kinetic, np.r_[0, np.flatnonzero(~shooting.joined)[:-1] + 1])
    return float(jumps.sum() / (peaks.sum() + np.abs(before - begun).sum()))


@functools.lru_cache(MOST_CACHED)
def _energy(structure: Structure) -> Function:
    def energy(system: Definition, x: State, t: Scalar) -> Vector:
        return euler_lagrange.energy(bound_lagrangian(system), x.q, x.v, t)[None]

    return of_state(structure, energy)
