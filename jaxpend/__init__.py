"""A differentiable simulator for pendulums and small mechanisms, from one Lagrangian."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxpend._errors import Error
from jaxpend._version import __version__

if TYPE_CHECKING:
    from jaxpend import systems
    from jaxpend._precision import enable_x64
    from jaxpend.analysis.equilibria import equilibria
    from jaxpend.analysis.linear import linearize, sdc
    from jaxpend.analysis.modes import Modes, normal_modes
    from jaxpend.chaos.bifurcation import bifurcation
    from jaxpend.chaos.lyapunov import lyapunov
    from jaxpend.chaos.map import chaos_map
    from jaxpend.chaos.measures import Reduction
    from jaxpend.chaos.orbits import Bifurcation, Section
    from jaxpend.chaos.poincare import poincare
    from jaxpend.chaos.result import ChaosMap
    from jaxpend.chaos.spectrum import Spectrum
    from jaxpend.control.optimize import optimize_trajectory, swing_up
    from jaxpend.control.plan import Plan
    from jaxpend.control.regulator import lqr
    from jaxpend.control.robustness import robustness
    from jaxpend.control.sdre import sdre
    from jaxpend.control.tracking import track
    from jaxpend.fitting.compare import compare
    from jaxpend.fitting.data import Data
    from jaxpend.fitting.fit import fit
    from jaxpend.fitting.result import Fit
    from jaxpend.io.files import load
    from jaxpend.io.models.files import load_model
    from jaxpend.io.reading.read import read
    from jaxpend.kernel.status import Status
    from jaxpend.mechanics.bodies import Body, Spring
    from jaxpend.mechanics.events import Event
    from jaxpend.mechanics.system import System
    from jaxpend.simulation.controller import Controller
    from jaxpend.simulation.inputs import hold, interpolate
    from jaxpend.simulation.run import Run
    from jaxpend.simulation.simulate import simulate
    from jaxpend.symbolic.derivation import equations
    from jaxpend.symbolic.equations import Equations

__all__ = [
    "Bifurcation",
    "Body",
    "ChaosMap",
    "Controller",
    "Data",
    "Equations",
    "Error",
    "Event",
    "Fit",
    "Modes",
    "Plan",
    "Reduction",
    "Run",
    "Section",
    "Spectrum",
    "Spring",
    "Status",
    "System",
    "__version__",
    "bifurcation",
    "chaos_map",
    "compare",
    "enable_x64",
    "equations",
    "equilibria",
    "fit",
    "hold",
    "interpolate",
    "linearize",
    "load",
    "load_model",
    "lqr",
    "lyapunov",
    "normal_modes",
    "optimize_trajectory",
    "poincare",
    "read",
    "robustness",
    "sdc",
    "sdre",
    "simulate",
    "swing_up",
    "systems",
    "track",
]

# Loaded on first use, so that `jaxpend --help` does not wait for JAX.
_HOMES = {
    "Bifurcation": "chaos.orbits",
    "Body": "mechanics.bodies",
    "ChaosMap": "chaos.result",
    "Controller": "simulation.controller",
    "Data": "fitting.data",
    "Equations": "symbolic.equations",
    "Event": "mechanics.events",
    "Fit": "fitting.result",
    "Modes": "analysis.modes",
    "Plan": "control.plan",
    "Reduction": "chaos.measures",
    "Run": "simulation.run",
    "Section": "chaos.orbits",
    "Spectrum": "chaos.spectrum",
    "Spring": "mechanics.bodies",
    "Status": "kernel.status",
    "System": "mechanics.system",
    "bifurcation": "chaos.bifurcation",
    "chaos_map": "chaos.map",
    "compare": "fitting.compare",
    "enable_x64": "_precision",
    "equations": "symbolic.derivation",
    "equilibria": "analysis.equilibria",
    "fit": "fitting.fit",
    "hold": "simulation.inputs",
    "interpolate": "simulation.inputs",
    "linearize": "analysis.linear",
    "load": "io.files",
    "load_model": "io.models.files",
    "lqr": "control.regulator",
    "lyapunov": "chaos.lyapunov",
    "normal_modes": "analysis.modes",
    "optimize_trajectory": "control.optimize",
    "poincare": "chaos.poincare",
    "read": "io.reading.read",
    "robustness": "control.robustness",
    "sdc": "analysis.linear",
    "sdre": "control.sdre",
    "simulate": "simulation.simulate",
    "swing_up": "control.optimize",
    "track": "control.tracking",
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
