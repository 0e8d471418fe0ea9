"""First-order states that were not measured, found from the motion and inputs that drive them."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from jaxpend.engines.model import z_jacobian
from jaxpend.engines.structure import count
from jaxpend.fitting.sensors import Sensor

_ITERATIONS, _SETTLED = 30, 1e-3  # of Newton's method, and the share of the residual that ends it


def integrated(
    sensor: Sensor, w: np.ndarray, points: np.ndarray, hidden: np.ndarray, lead: float
) -> np.ndarray:
    """Return z along the points (x, u, t), with its `hidden` entries integrated from zero.

    The steps are backward Euler's, stable however fast a state is, and a damped Newton's method
    solves them all at once. The first is `lead` long, which lets a fast state settle.
    """
    points, t, size = points.copy(), points[:, -1], int(hidden.sum())
    z, rows = sensor.layout.unpack(points).z, sensor.layout.sizes.v + np.flatnonzero(hidden)
    h, index = np.diff(t, prepend=t[0] - lead)[:, None], np.arange(len(t) + 1)
    best = step = np.zeros((len(t), size))
    norms = [np.inf]
    for _ in range(_ITERATIONS):
        z[:, hidden] = trial = best + step
        rate, J = z_jacobian(sensor.structure, w[: count(sensor.structure)], points)
        residual = np.diff(trial, axis=0, prepend=0) - h * rate[:, rows]
        if not (norm := float(np.linalg.norm(residual))) < norms[-1]:
            step = step / 2
            continue
        best, norms = trial, [*norms, norm]
        if norm <= _SETTLED * norms[1]:
            break
        blocks = np.eye(size) - h[..., None] * J[:, rows][..., hidden]
        matrix = sparse.bsr_array((blocks, index[:-1], index)) - sparse.eye_array(
            best.size, k=-size
        )
        step = -spsolve(matrix.tocsc(), residual.ravel()).reshape(best.shape)
    z[:, hidden] = best
    return z
