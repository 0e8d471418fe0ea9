"""One step of a system's motion as a function, for loops of a user's own."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, positive_number, real_array
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike, Numbers
from jaxpend.kernel.status import Status
from jaxpend.mechanics.parameters import common_batch
from jaxpend.mechanics.snapshot import snapshot
from jaxpend.mechanics.system import System
from jaxpend.ode.hybrid import Trajectory
from jaxpend.ode.methods import FIXED, Method
from jaxpend.simulation import checks, inputs, noise, solving
from jaxpend.simulation.options import Stepping, check_options, with_default_max_dt
from jaxpend.simulation.simulate import DEFAULT_TOLERANCE


def stepper(
    system: System,
    dt: float,
    *,
    tol: float | None = None,
    method: str = "auto",
    engine: str = "auto",
    threads: int | None = None,
) -> Callable[..., tuple[Numbers, ...]]:
    """Return a function that advances a system by the time `dt`, with its input held.

    The function is `step(q, v, u=None, *, t=0.0, z=None)`. It returns q and v at the time `t + dt`,
    and z too if the system has first-order states. Its arguments may have a batch axis, JAX's
    transforms and `lax.scan` go through it, and where the motion fails it returns NaN. A system
    with noise takes `key=` too. Each step then needs a new key, or the same one and its own `t`.

    Args:
        system: The system.
        dt: The time of one step, in s.
        tol: As for `jp.simulate`. The solver divides the step as far as that needs.
        method: As for `jp.simulate`. "rk4" and "symplectic" take the step whole, at a fixed cost.
        engine: As for `jp.simulate`.
        threads: As for `jp.simulate`. One is fastest for a small batch.

    Returns:
        The function.

    Raises:
        jp.Error: An argument cannot be used.

    Examples:
        >>> step = jp.stepper(jp.systems.pendulum(g=0), 0.5)
        >>> print(*step([0.0], [0.0], u=2.0))
        [0.25] [1.]
    """
    batches, dt = checks.check_system(system), positive_number("dt", dt)
    fixed = dt if method in FIXED else None
    stepping = Stepping(tol=tol, method=method, dt=fixed, engine=engine, threads=threads)
    check_options(system, DEFAULT_TOLERANCE, stepping)
    times = np.array([0, dt])

    @in_float64
    def step(
        q: ArrayLike,
        v: ArrayLike,
        u: ArrayLike | None = None,
        *,
        t: ArrayLike = 0.0,
        z: ArrayLike | None = None,
        key: ArrayLike | None = None,
    ) -> tuple[Numbers, ...]:
        if (t0 := real_array("t", t)).ndim:
            raise InputError(f"t must be one time, not of shape {t0.shape}. Use jax.vmap.")
        options = check_options(system, DEFAULT_TOLERANCE, stepping)
        model, x = snapshot(system, options.dtype), checks.check_state(system, q, v, z, suffix="")
        held = None if u is None else real_array("u", u)
        drive, pieces = inputs.prepare(held, model, times, options.dtype)
        sizes = {name: len(part) for name, part in x._asdict().items() if part.ndim == 2}
        keys = noise.check_key(system, key)
        sizes |= {"key": len(keys)} if keys is not None and keys.ndim == 2 else {}
        size = common_batch(
            batches | sizes | ({"u": len(pieces.table)} if pieces.table.ndim == 3 else {})
        )
        options = options._replace(settings=with_default_max_dt(options.settings, False, dt))
        trajectory = Trajectory(model, x, t0[()], times[-1], drive)
        if keys is not None:
            options = options._replace(
                method=Method("dop853") if method == "auto" else options.method
            )
            trajectory, options, _ = noise.with_noise(
                trajectory, options, keys, size, pieces, dt, None
            )
        solved = solving.solve(trajectory, times, options, size, pieces)
        xp, ok = jnp if is_traced(solved.end) else np, solved.end.status == Status.DONE.value
        ends = (xp.where(ok[..., None], part[..., -1, :], np.nan) for part in solved.x)
        return tuple(end for end in ends if end.shape[-1])

    return step
