"""Suit a map's measures to its system, its input and its horizon."""

import math

import numpy as np

from jaxpend._errors import InputError
from jaxpend.chaos.forcing import Forcing
from jaxpend.chaos.measures import Measures
from jaxpend.chaos.scales import natural_units
from jaxpend.mechanics.reversal import check_reversible
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.ode.methods import Method
from jaxpend.ode.observer import Metric
from jaxpend.simulation import inputs


def prepared(
    measures: Measures,
    system: System,
    x0: State,
    forcing: Forcing,
    horizon: float,
    longest: float | None,
    axes: dict[str, np.ndarray],
) -> Measures:
    """Return the measures with their metric and their strobe, given the drive's `longest` period.

    Raises:
        InputError: One cannot be taken on this motion.
    """
    sources = measures.sources
    if measures.observer.tangents:
        forcing.check_carries_changes()
    if "descriptor" in sources:
        _check_both_ways(system, forcing)
    if measures.observer.tangents or measures.observer.length:
        measures = measures.observing(metric=Metric(natural_units(system, x0).metric(abs(horizon))))
    if "basin" in sources and horizon < 0:
        raise InputError("A basin is where the motion settles later. Give a positive horizon.")
    if "basin" in sources and longest:  # a motion is compared with the attractors at whole periods
        whole = math.isclose(horizon / longest, round(horizon / longest))
        if axes.keys() & system.params.keys() or not whole:
            measures = measures.observing(strobe=0.0)
    return measures


def check_method(measures: Measures, method: Method) -> None:
    if method.is_symplectic and measures.observer.layout(1).size and not measures.ends_early:
        raise InputError(
            "The symplectic method measures one time, or else final values and basins at whole "
            "periods. Use method='auto'."
        )


def _check_both_ways(system: System, forcing: Forcing) -> None:
    try:
        check_reversible(system)
        inputs.check_reversible(forcing.u)
    except InputError as error:
        cause = str(error).partition(". ")[0]
        raise InputError(
            f"{cause}. A descriptor needs the past too; measure='arc_length' does not."
        ) from None
