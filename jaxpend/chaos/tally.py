"""What is gathered over the pixels of a map, beside their values."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpend.kernel.status import Status

FAILURES = (
    Status.BAD_START,
    Status.DIVERGED,
    Status.STALLED,
    Status.MAX_STEPS,
    Status.ZENO,
    Status.NOT_CONVERGED,
)

# Each figure, and how two tiles' figures combine.
FIGURES = {"steps": "sum", "rejected_steps": "sum", "skipped": "sum"}
FIGURES |= {status.name.lower(): "sum" for status in FAILURES}
FIGURES |= {"energy_error": "max", "largest_energy": "max"}
_IS_SUM = np.array([combine == "sum" for combine in FIGURES.values()])


def pixel(
    status: Any,
    steps: Any,
    rejected: Any,
    t_end: Any,
    energy_start: Any,
    energy_end: Any,
    work: Any,
) -> tuple[Any, Any]:
    """Return a pixel's flip time and its share of each figure."""
    flipped, stayed = status == Status.EVENT.value, status == Status.DONE.value
    value = jnp.where(flipped, t_end, jnp.where(stayed, math.inf, math.nan))
    energies = jnp.abs(energy_end - energy_start - work), jnp.abs(energy_start)
    figures = [steps, rejected, stayed & (steps == 0), *(status == way.value for way in FAILURES)]
    figures += [jnp.where((flipped | stayed) & jnp.isfinite(x), x, 0) for x in energies]
    return value, jnp.stack([jnp.asarray(figure, value.dtype) for figure in figures])


def combine(figures: Any) -> np.ndarray:
    """Reduce rows of figures to one row."""
    rows = np.asarray(figures, np.float64).reshape(-1, len(FIGURES))
    return np.where(_IS_SUM, rows.sum(axis=0), rows.max(axis=0, initial=0))
