"""What must be the same for two runs of a map to give the same bits."""

import hashlib
from typing import Any

import numpy as np

from jaxpend.chaos.tiles import Job
from jaxpend.engines.structure import flat
from jaxpend.mechanics.parameters import array_leaves


def identity(
    job: Job, equations: str, numbers: list[Any], engine: str, verify: bool | str
) -> dict[str, str]:
    """Return it by name. The last two cover whatever the others leave out."""
    plane, system = job.plane, job.plane.system
    told = {"system": system.name, "coordinates": system.coords}
    told |= {f"parameter {name}": _brief(array_leaves(x)) for name, x in system.params.items()}
    told |= {"measure": ", ".join(layer.name for layer in plane.measures.layers)}
    told |= {"horizon": plane.horizon, "transient": plane.measures.observer.transient or 0.0}
    told |= {"q0": _brief([plane.q0]), "v0": _brief([plane.v0])}
    told |= {"energy": plane.surface and plane.surface.energy, **job.settings._asdict()}
    told |= {"dtype": plane.precision, "method": plane.method, "engine": engine, "verify": verify}
    told |= {"equations": equations, "numbers": _digest(flat(numbers))}
    return {name: str(value) for name, value in told.items()}


def _brief(arrays: list[Any]) -> str:
    numbers = flat(arrays).astype(float)
    return ", ".join(map(repr, numbers.tolist())) if len(numbers) <= 8 else _digest(numbers)


def _digest(numbers: np.ndarray) -> str:
    return hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()[:16]
