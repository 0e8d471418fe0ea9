"""How long a map follows each start, and the period of its drive."""

import math

import numpy as np

from jaxpend._arguments import positive_number, real_number
from jaxpend._errors import InputError
from jaxpend._types import UserFunction
from jaxpend.analysis.equilibria import Equilibrium
from jaxpend.chaos.forcing import Forcing
from jaxpend.chaos.options import periods_of
from jaxpend.chaos.scales import natural_units
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System

USUAL_HORIZON = 10.0
_SETTLING = 50  # periods of the drive, or else radians of the slowest mode, to try first
_DECAY_TIMES = 6  # in which a swing shrinks to 1/400
_MOST_RADIANS = 1e4  # of a rest's fastest mode; a slower decay counts as none


def with_period(system: System, period: float | UserFunction | None, sources: set[str]) -> System:
    """Return the system with a period that the user gives, as for an input that has one."""
    if period is None:
        return system
    if not sources & {"basin", "floquet"}:
        raise InputError("period belongs to measure='basin' and measure='floquet'. Drop it.")
    time = None if callable(period) else positive_number("period", period)
    return replaced(system, period=period if time is None else lambda p: time)


def longest_period(system: System, axes: dict[str, np.ndarray], forced: bool) -> float | None:
    """Return the longest period of the drive on the plane, if there is one that is finite.

    A system that does not read the time has one only if it is `forced` from outside.
    """
    if system.period is None or not (system._time_dependent or forced):
        return None
    if swept := {name: x for name, x in axes.items() if name in system.params}:
        # Each axis whole, at both ends of the other.
        lines = (
            np.meshgrid(*(x if name == whole else x[[0, -1]] for name, x in swept.items()))
            for whole in swept
        )
        values = np.hstack([np.reshape(x, (len(swept), -1)) for x in lines])
        system = system.with_params(**dict(zip(swept, values, strict=True)))
    periods = periods_of(system)
    return None if periods is None else float(periods.max())


def one_period(horizon: float | None, period: float | None, forcing: Forcing) -> float:
    """Return the horizon of a map of Floquet multipliers."""
    if period is None:
        raise InputError(
            "A Floquet multiplier is the growth over one period, which must be finite at every "
            "pixel. Give the system its period, or give period=."
        )
    if horizon is not None:
        raise InputError("A Floquet multiplier is over one period of the drive. Drop horizon=.")
    if forcing.memory:
        raise InputError(
            "A sampled controller has a period and a memory of its own, so it has no Floquet "
            "multiplier. Drop its rate, or map measure='lyapunov'."
        )
    return period


def time_to_settle(system: System, x0: State, period: float | None, transient: float) -> float:
    """Return the first horizon to try for attractors that are found."""
    transient = max(real_number("transient", transient), 0.0)
    if period:
        return period * (_SETTLING + math.ceil(transient / period))
    return transient + float(f"{_SETTLING / (natural_units(system, x0).frequency or 1.0):.1g}")


def time_to_rest(rests: list[Equilibrium]) -> float:
    """Return a round time in which the motion about each stable rest dies out; 10 s at least."""
    times = [USUAL_HORIZON]
    for rest in rests:
        decays = -np.real(rest.eigenvalues)
        decays = decays[_MOST_RADIANS * decays > _DECAY_TIMES * np.abs(rest.eigenvalues).max()]
        times += (_DECAY_TIMES / decays).tolist()
    return float(f"{max(times):.1g}")
