"""A differentiable simulator for pendulums and small mechanisms, from one Lagrangian."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxpend._errors import Error
from jaxpend._version import __version__

if TYPE_CHECKING:
    from jaxpend import systems
    from jaxpend._precision import enable_x64
    from jaxpend.chaos.map import chaos_map
    from jaxpend.chaos.result import ChaosMap
    from jaxpend.fitting.compare import Comparison, compare
    from jaxpend.fitting.data import Data
    from jaxpend.fitting.fit import fit
    from jaxpend.fitting.result import Fit
    from jaxpend.io.files import load
    from jaxpend.io.reading.read import read
    from jaxpend.kernel.status import Status
    from jaxpend.mechanics.system import System
    from jaxpend.simulation.events import Event
    from jaxpend.simulation.inputs import hold, interpolate
    from jaxpend.simulation.run import Run
    from jaxpend.simulation.simulate import simulate

__all__ = [
    "ChaosMap",
    "Comparison",
    "Data",
    "Error",
    "Event",
    "Fit",
    "Run",
    "Status",
    "System",
    "__version__",
    "chaos_map",
    "compare",
    "enable_x64",
    "fit",
    "hold",
    "interpolate",
    "load",
    "read",
    "simulate",
    "systems",
]

# Loaded on first use, so that `jaxpend --help` does not wait for JAX.
_HOMES = {
    "ChaosMap": "chaos.result",
    "Comparison": "fitting.compare",
    "Data": "fitting.data",
    "Event": "simulation.events",
    "Fit": "fitting.result",
    "Run": "simulation.run",
    "Status": "kernel.status",
    "System": "mechanics.system",
    "chaos_map": "chaos.map",
    "compare": "fitting.compare",
    "enable_x64": "_precision",
    "fit": "fitting.fit",
    "hold": "simulation.inputs",
    "interpolate": "simulation.inputs",
    "load": "io.files",
    "read": "io.reading.read",
    "simulate": "simulation.simulate",
}


def __getattr__(name: str) -> Any:
    if name == "systems":
        return importlib.import_module("jaxpend.systems")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxpend' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"jaxpend.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
