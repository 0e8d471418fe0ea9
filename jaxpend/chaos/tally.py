"""What is gathered over the pixels of a map, beside their values."""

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
FIGURES = {"steps": "sum", "rejected_steps": "sum", "skipped": "sum", "excluded": "sum"}
FIGURES |= {status.name.lower(): "sum" for status in FAILURES}
FIGURES |= {"energy_error": "max", "largest_energy": "max"}
_IS_SUM = np.array([combine == "sum" for combine in FIGURES.values()])


def pixel(
    status: Any, steps: Any, rejected: Any, excluded: Any, energy_start: Any, imbalance: Any
) -> Any:
    """Return a pixel's share of each figure. One that was not integrated is DONE after no step."""
    ok = status <= Status.EVENT.value
    figures = [steps, rejected, ok & (steps == 0) & ~excluded, excluded]
    figures += [status == way.value for way in FAILURES]
    figures += [jnp.where(ok & jnp.isfinite(x), jnp.abs(x), 0) for x in (imbalance, energy_start)]
    return jnp.stack([jnp.asarray(figure, energy_start.dtype) for figure in figures])


def combine(figures: Any) -> np.ndarray:
    """Reduce rows of figures to one row."""
    rows = np.asarray(figures, np.float64).reshape(-1, len(FIGURES))
    return np.where(_IS_SUM, rows.sum(axis=0), rows.max(axis=0, initial=0))


def named(figures: np.ndarray) -> dict[str, float]:
    pairs = zip(FIGURES.items(), figures.tolist(), strict=True)
    return {name: round(figure) if kind == "sum" else figure for (name, kind), figure in pairs}
