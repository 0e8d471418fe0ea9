"""Notice when the explicit method's steps are held down by its stability, not by the tolerance."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxpend.engines import functions
from jaxpend.engines.kernel.equations import flat
from jaxpend.engines.structure import flatten
from jaxpend.kernel.status import Status
from jaxpend.ode.methods import EXPLICIT
from jaxpend.simulation import checks

if TYPE_CHECKING:
    from jaxpend.simulation.run import Run

_MANY_STEPS = 20_000  # fewer take no time worth saving
# DOP853 is stable up to a step of 6 over the fastest rate. Following a motion takes less than 2.
_STEP_TIMES_RATE = 3.0
# Short of that, a rate so many times the motion's own still sets the steps, if they are near it.
_SEPARATION, _NEAR_IT = 300, 0.1
_LOOKS = 9


def stiffness_advice(run: "Run") -> str:
    """Return advice if the trajectory that took the most steps is stiff."""
    if (steps := run.steps.max()) < _MANY_STEPS or run._origin.method not in EXPLICIT:
        return ""
    k = int(np.argmax(run.steps))
    if np.ravel(run.status)[k] == Status.UNBALANCED:  # its steps were too long, and not too short
        return ""
    assert run.system
    system = checks.member(run.system, k)
    q, v, u = (x[k] if np.ndim(run.steps) else x for x in (run.q, run.v, run.u))
    reached = np.flatnonzero(np.isfinite(q[:, 0]))
    looks = reached[np.linspace(0, len(reached) - 1, min(_LOOKS, len(reached))).astype(int)]
    points, n = np.column_stack([q[looks], v[looks], u[looks], run.t[looks]]), q.shape[1]
    with jax.enable_x64(True):
        structure, numbers = flatten(system)
        p, seeds = flat(numbers).astype(float), np.eye(2 * n, points.shape[1])[:, None]
        slopes = functions.acceleration(structure).jvp(p, points, np.zeros((2 * n, len(p))), seeds)
    kinematics = np.broadcast_to(np.eye(n, 2 * n, n), (len(looks), n, 2 * n))
    A = np.concatenate([kinematics, slopes[1].transpose(1, 2, 0)], axis=1)
    fastest = np.median(np.abs(np.linalg.eigvals(np.where(np.isfinite(A), A, 0))).max(axis=1))
    taken = max(1, steps - np.ravel(run.rejected_steps)[k])
    reach = fastest * (np.ravel(run.t_end)[k] - run.t[0]) / taken
    apart = fastest * np.linalg.norm(v[looks]) > _SEPARATION * np.linalg.norm(slopes[0])
    if not reach > (_NEAR_IT if apart else _STEP_TIMES_RATE):
        return ""
    return (
        f"The system is stiff: a rate of {fastest:.3g}/s, far above the motion's own, forced "
        f"{steps:,} steps. Unless it really vibrates that fast, method='stiff' takes far fewer."
    )
