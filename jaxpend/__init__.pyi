# The public names, for type checkers, the API pages and the lazy loader in __init__.py.
from . import systems
from ._errors import Error
from ._precision import enable_x64
from ._version import __version__
from .analysis.equilibria import Equilibrium, equilibria
from .analysis.linear import Linearization, linearize, sdc
from .analysis.modes import Modes, normal_modes
from .chaos.basin_statistics import Basins
from .chaos.bifurcation import bifurcation
from .chaos.diagram import Bifurcation
from .chaos.lyapunov import lyapunov
from .chaos.map import chaos_map
from .chaos.poincare import poincare
from .chaos.reductions import Reduction
from .chaos.result import ChaosMap
from .chaos.section import Section
from .chaos.spectrum import Spectrum
from .control.estimation.filtering import Estimate, KalmanFilter
from .control.estimation.kalman import kalman
from .control.optimize import optimize_trajectory, swing_up
from .control.plan import Plan
from .control.predictive.controller import PredictiveController
from .control.predictive.mpc import mpc
from .control.regulator import Regulator, lqr
from .control.robust.report import Robustness
from .control.robust.robustness import robustness
from .control.robust.tuning import tune
from .control.sdre import sdre
from .control.tracking import Tracker, track
from .fitting.compare import Comparison, compare
from .fitting.data import Data
from .fitting.fit import fit
from .fitting.result import Fit
from .fitting.tables.periods import Periods
from .io.files import save_model
from .io.loading import load
from .io.models.files import load_model
from .io.reading.read import read
from .kernel.status import Status
from .mechanics.bodies import Body, Spring
from .mechanics.events import Event
from .mechanics.system import System
from .periodic.branch import BifurcationPoint, Branch
from .periodic.collection import PeriodicOrbits
from .periodic.continuation import continuation
from .periodic.manifolds import Manifolds, manifolds
from .periodic.orbit import PeriodicOrbit
from .periodic.periodic_orbit import periodic_orbit
from .simulation.controller import Controller
from .simulation.inputs import hold, interpolate
from .simulation.run import Run
from .simulation.simulate import simulate
from .simulation.stepper import stepper
from .simulation.trust import Trust
from .symbolic.derivation import equations
from .symbolic.equations import Equations

__all__ = [
    "Basins",
    "Bifurcation",
    "BifurcationPoint",
    "Body",
    "Branch",
    "ChaosMap",
    "Comparison",
    "Controller",
    "Data",
    "Equations",
    "Equilibrium",
    "Error",
    "Estimate",
    "Event",
    "Fit",
    "KalmanFilter",
    "Linearization",
    "Manifolds",
    "Modes",
    "PeriodicOrbit",
    "PeriodicOrbits",
    "Periods",
    "Plan",
    "PredictiveController",
    "Reduction",
    "Regulator",
    "Robustness",
    "Run",
    "Section",
    "Spectrum",
    "Spring",
    "Status",
    "System",
    "Tracker",
    "Trust",
    "__version__",
    "bifurcation",
    "chaos_map",
    "compare",
    "continuation",
    "enable_x64",
    "equations",
    "equilibria",
    "fit",
    "hold",
    "interpolate",
    "kalman",
    "linearize",
    "load",
    "load_model",
    "lqr",
    "lyapunov",
    "manifolds",
    "mpc",
    "normal_modes",
    "optimize_trajectory",
    "periodic_orbit",
    "poincare",
    "read",
    "robustness",
    "save_model",
    "sdc",
    "sdre",
    "simulate",
    "stepper",
    "swing_up",
    "systems",
    "track",
    "tune",
]
