"""What must be the same for two runs of a map to give the same bits."""

import hashlib
import re
from typing import Any

import jax
import numpy as np

from jaxpend._errors import UnsupportedError
from jaxpend.chaos import kernel_tiles
from jaxpend.chaos.tiles import Job
from jaxpend.engines.kernel.equations import flat
from jaxpend.engines.structure import Structure
from jaxpend.mechanics.parameters import array_leaves
from jaxpend.ode.jumps import switched


def identity(
    job: Job, structure: Structure, numbers: list[Any], engine: str, verify: Any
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
    told |= {"equations": _equations(job, structure), "numbers": _digest(flat(numbers))}
    return {name: str(value) for name, value in told.items()}


def _brief(arrays: list[Any]) -> str:
    numbers = flat(arrays).astype(float)
    return ", ".join(map(repr, numbers.tolist())) if len(numbers) <= 8 else _digest(numbers)


def _digest(*parts: Any) -> str:
    data = (x.encode() if isinstance(x, str) else np.asarray(x, "<f8").tobytes() for x in parts)
    return hashlib.sha256(b"".join(data)).hexdigest()[:16]


def _equations(job: Job, structure: Structure) -> str:
    try:
        return kernel_tiles.prepare(structure).problem.fingerprint[:16]
    except UnsupportedError:
        pass

    def everything(x: Any) -> Any:
        trajectory = job.plane.trajectory(x, x)
        y, row, fired = trajectory.start() + x, x * np.zeros(0), x * np.ones(sum(trajectory.guards))
        motion = trajectory.rate(x, y, row), trajectory.at(x, y, row).watched
        return (
            motion,
            switched(trajectory, x, y, row, fired, x),
            job.plane.measures.values(trajectory, x, x, y),
        )

    # The constants of inner functions are not printed, so a value at one point stands in for them.
    traced, values = jax.make_jaxpr(everything)(0.3), jax.tree.leaves(jax.jit(everything)(0.3))
    text = re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(traced))
    return _digest(text, *traced.consts, " ".join(f"{x:.5g}" for x in flat(values).astype(float)))
