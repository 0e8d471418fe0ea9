"""Free numbers that matter, but whose derivative is zero, so that a fit cannot move them."""

import numpy as np

from jaxpend.fitting import gauss_newton
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.unknowns import places
from jaxpend.mechanics.parameters import is_number

_NO_DERIVATIVE = 1e-7  # of the usual one; rounding leaves far less
_FACTORS = (1.01, 0.99, 1.25, 0.8, 4.0, 0.25, 0.01)
_FROM_ZERO = [sign * 10.0**k for k in range(-36, 37, 3) for sign in (1, -1)]  # in any unit


def stuck(joined: Joined) -> list[str]:
    """Name those with no derivative that change χ² when they are moved, as a switch's time does."""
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
            cost = shooting.cost(w, values.residuals, values.defects, joined.weights)
        return bool(abs(cost - solved.cost) > 1)

    return [
        unknowns.names[k]
        for k in unknowns.free[flat]
        if any(matters(k, x) for x in (w[k] * np.array(_FACTORS) if w[k] else _FROM_ZERO))
    ]
