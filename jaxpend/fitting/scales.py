"""The sizes against which a fit measures, so that none of its thresholds has a unit."""

import numpy as np

from jaxpend.mechanics.system import System


def floored(sizes: np.ndarray, scales: np.ndarray, share: float) -> np.ndarray:
    """Raise the sizes to a share of the largest, where each is counted in its own scale."""
    return np.maximum(sizes, share * np.max(sizes / scales) * scales)


def state_scales(
    system: System, x: np.ndarray, t: float, half_period: float, reach: np.ndarray
) -> np.ndarray:
    """Return an amplitude for each coordinate and each rate, from a sketch x of the states.

    Angles share the largest of theirs. Another coordinate gets the one at which it would carry as
    much kinetic energy as any does. `reach` stands in for amplitudes that the sketch lacks.
    """
    n, frequency = len(system.coords), np.pi / half_period
    known = np.maximum(np.isfinite(x).sum(axis=0), 1)
    own = np.sqrt(2 * np.nansum(x**2, axis=0) / known)[n:] / frequency
    angles = np.isin(system.coords, system.angles)
    own = np.where(own > 0, own, np.maximum(reach[:n], reach[n:] / frequency))
    scales = np.where(angles, own[angles].max(initial=0) or 1.0, own)
    if n > 1 and not angles.all():
        q = np.where(
            np.isfinite(x[:, :n]).any(axis=0), (np.nansum(x, 0) / known)[:n], system.hanging
        )
        with np.errstate(all="ignore"):
            roots = np.sqrt(np.diag(system.mass_matrix(q, t=t)))
            alike = np.max(own * roots) / roots
        scales = np.where(angles | ~np.isfinite(alike), scales, np.maximum(own, alike))
    scales = np.where(scales > 0, scales, scales.max() or 1.0)
    return np.r_[scales, frequency * scales]
