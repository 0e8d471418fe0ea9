"""The sizes against which a fit measures, so that none of its thresholds has a unit."""

import numpy as np

from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System


def floored(sizes: np.ndarray, scales: np.ndarray, share: float) -> np.ndarray:
    """Raise the sizes to a share of the largest, where each is counted in its own scale."""
    return np.maximum(sizes, share * np.max(sizes / scales) * scales)


def motion_scales(
    system: System, x: np.ndarray, t: float, half_period: float, reach: State
) -> tuple[np.ndarray, np.ndarray]:
    """Return an amplitude for each coordinate and each rate, from a sketch x of the states.

    Angles share the largest of theirs. Another coordinate gets the one at which it would carry as
    much kinetic energy as any does. `reach` stands in for amplitudes that the sketch lacks.
    """
    (q, v, _), frequency = system._layout.unpack(x), np.pi / half_period
    own = np.sqrt(2 * _mean(v**2, 0.0)) / frequency
    angles = np.isin(system.coords, system.angles)
    own = np.where(own > 0, own, np.maximum(reach.q, reach.v / frequency))
    scales = np.where(angles, own[angles].max(initial=0) or 1.0, own)
    if len(own) > 1 and not angles.all():
        with np.errstate(all="ignore"):
            roots = np.sqrt(np.diag(system.mass_matrix(_mean(q, system.hanging), t=t)))
            alike = np.max(own * roots) / roots
        scales = np.where(angles | ~np.isfinite(alike), scales, np.maximum(own, alike))
    scales = np.where(scales > 0, scales, scales.max() or 1.0)
    return scales, frequency * scales


def _mean(x: np.ndarray, default: np.ndarray | float) -> np.ndarray:
    known = np.isfinite(x).sum(axis=0)
    return np.where(known, np.nansum(x, axis=0) / np.maximum(known, 1), default)
