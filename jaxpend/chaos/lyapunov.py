"""The spectrum of Lyapunov exponents.

Exponent k is the mean rate at which the k-th of some small changes grows, once those before it are
projected out (Benettin, Galgani, Giorgilli and Strelcyn). Here they follow the exact derivative of
the equations, and are made orthonormal after every step.
"""

import statistics
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import flag, namespace, positive_integer
from jaxpend._errors import InputError
from jaxpend._internals import under_transform
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, PyTree, Vector
from jaxpend.chaos.changes import Changes
from jaxpend.chaos.forcing import check_forcing
from jaxpend.chaos.options import (
    as_fields,
    check_times,
    dimension,
    fixed_step,
    probe,
    start_of,
    stepping_options,
)
from jaxpend.chaos.scales import natural_units, traced_metric
from jaxpend.chaos.spectrum import Spectrum
from jaxpend.chaos.surface import at_the_energy, check_surface
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import flatten
from jaxpend.mechanics.system import System
from jaxpend.results.result import provenance
from jaxpend.simulation import checks, noise, solving
from jaxpend.simulation.inputs import Input
from jaxpend.simulation.options import Stepping

_USUAL_TIME = 1000  # in the system's units of time
_TRANSIENT = 0.05  # of the horizon


@in_float64
def lyapunov(
    system: System,
    q0: ArrayLike,
    v0: ArrayLike | None = None,
    horizon: float | None = None,
    *,
    z0: ArrayLike | None = None,
    u: Input = None,
    key: ArrayLike | None = None,
    transient: float | None = None,
    count: int | None = None,
    energy: float | None = None,
    solve_for: str | None = None,
    tol: float | None = None,
    method: str = "auto",
    dt: float | None = None,
    engine: str = "auto",
    project: bool = False,
    dtype: DTypeLike | None = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Spectrum:
    """Compute the Lyapunov exponents of the motion from one start or many.

    Starts and parameters may each have one leading batch axis. `jit`, `vmap` and `grad` go through
    this function, which then needs a `horizon` and gives no verdict.

    The solver's options are those of `jp.poincare`, with `method` "auto", "dop853", "rk4" or
    "stiff".

    Args:
        system: The system.
        q0: The coordinates at t = 0, (n,) or (B, n).
        v0: Their rates; at rest by default.
        horizon: How long to follow the motion, in s: 1,000 by default, for a system that is
            neither very slow nor very fast, and in a batch the median of those defaults. If
            negative, the rates of growth into the past.
        z0: The first-order states at t = 0; zero by default.
        u: The input, as for `jp.simulate`: a constant, samples, a function or a controller.
        key: For a system with noise, a JAX key or a seed, or a batch of keys, as for `jp.simulate`.
        transient: How much of that to leave out; a twentieth by default.
        count: How many of the largest to find; all by default. Where friction sticks, one.
        energy: Start at this energy, by setting one rate.
        solve_for: That rate; by default the first. It takes the larger root.

    Returns:
        Two exponents for each degree of freedom and one for each state, and a verdict on chaos.

    Raises:
        jp.Error: An argument cannot be used, or the start is singular or off the constraints.

    Examples:
        >>> jp.lyapunov(jp.systems.pendulum(g=4, b=5), 1.0).exponents.round(3)
        array([-1., -4.])
        >>> jp.lyapunov(jp.systems.driven_pendulum(A=[0.9, 1.5]), 0.2).verdict.tolist()
        ['regular', 'chaotic']
    """
    sizes, traced = checks.check_system(system), under_transform()
    if traced and horizon is None:
        raise InputError(
            "Under jit, vmap or grad, lyapunov cannot read the system's unit of time. Give "
            "horizon=, as in horizon=1000."
        )
    if method == "symplectic":
        raise InputError("The symplectic method carries no small changes. Use method='auto'.")
    x0 = start_of(system, q0, v0, z0, batch=True)
    sizes |= {f"{name}0": len(x) for name, x in zip("qvz", x0, strict=True) if x.ndim == 2}
    keys = noise.check_key(system, key)
    sizes |= {"key": len(keys)} if keys is not None and keys.ndim == 2 else {}
    if size := common_batch(sizes):
        x0 = State(*(namespace(x).broadcast_to(x, (size, x.shape[-1])) for x in x0))
    x0 = solving.projected(system, x0, 0.0) if flag("project", project) else x0
    if surface := check_surface(energy, solve_for, system, list(system.rates)):
        x0 = at_the_energy(system, surface, x0)
    units = [
        natural_units(checks.member(system, k), checks.start_of_member(x0, k))
        for k in range(0 if traced else size or 1)
    ]
    if horizon is None:
        horizon = _USUAL_TIME * statistics.median_high(x.time for x in units)
    horizon, _ = check_times(horizon, 0)
    span = abs(horizon)
    noise.check_key(system, key, backward=horizon < 0)
    _, transient = check_times(horizon, _TRANSIENT * span if transient is None else transient)
    stepping = Stepping(
        tol=tol,
        method=method,
        dt=fixed_step(dt, method, keys),
        max_dt=max_dt,
        max_steps=max_steps,
        dtype=dtype,
        engine=engine,
        device=device,
        threads=threads,
    )
    forcing = check_forcing(u, system, "lyapunov")
    forcing.check_carries_changes()
    options = stepping_options(system.without_noise(), horizon, stepping, timed=forcing.reads_time)
    forcing, options, how = forcing.with_noise(system, x0, horizon, options, keys, dt, max_dt)
    most = 1 if system._modes else dimension(system)
    count = most if count is None else positive_integer("count", count)
    if not 0 < count <= most:
        why = "two for each freedom" + ", and one for each state" * bool(system.states)
        why = "sticking destroys the others" if system._modes else why
        raise InputError(f"{system.name} has {most} exponent{'s' * (most != 1)} to find: {why}.")
    if traced:
        weights = _traced_weights(system, x0, span)
    else:
        weights = np.reshape([x.metric(span) for x in units], (*x0.q.shape[:-1], -1))
    changes = Changes(system, x0, weights, count, horizon, transient, options, forcing)
    if not traced:
        probe(lambda brief: changes.follow(settings=brief)[1], options.settings, span)
    growth, s = changes.follow()
    each: dict[str, Any] = {"verdict": None, "reason": None}
    if not traced:
        each = dict(zip(each, np.transpose(changes.verdicts(growth, s)), strict=True))
    each |= {"status": s.end.status, "energy_error": s.energy_error}
    history = growth.history
    return Spectrum(
        exponents=history[..., -1, :].copy(),
        stderr=growth.stderr,
        t=np.sign(horizon) * growth.t[1:],
        history=history.astype(options.dtype),
        horizon=horizon,
        transient=transient,
        input=forcing.words,
        **each if traced or size else {name: x.item() for name, x in each.items()},
        **as_fields(x0, "0"),
        **provenance(system, s.choice, options.settings.tol, how),
    )


def _traced_weights(system: System, x0: State, span: float) -> jax.Array:
    structure, numbers = flatten(system, checks.batched_leaves(system))

    def weights(numbers: PyTree, x0: State) -> Vector:
        return traced_metric(structure.combine(numbers), x0, span)

    axes = [0 if batched else None for batched in structure.batched]
    return jax.jit(jax.vmap(weights, (axes, 0)) if x0.q.ndim == 2 else weights)(numbers, x0)
