"""Settle which attractors a map of basins has: those given, the system's rests, or those found."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpend._errors import InputError
from jaxpend._types import ArrayLike
from jaxpend.analysis.equilibria import Equilibrium
from jaxpend.chaos.attractor_grid import followed
from jaxpend.chaos.basins import check_attractors
from jaxpend.chaos.forcing import Forcing
from jaxpend.chaos.result import ChaosMap
from jaxpend.chaos.survey import survey
from jaxpend.chaos.tiles import Job
from jaxpend.mechanics.state import pack
from jaxpend.mechanics.system import System
from jaxpend.simulation.controller import Controller
from jaxpend.simulation.options import Options

AttractorsLike = Sequence[ArrayLike] | np.ndarray | str | ChaosMap | None


def are_to_be_found(
    given: AttractorsLike, system: System, forcing: Forcing, rests: list[Equilibrium]
) -> bool:
    """Tell whether a search is asked for, or is the default for lack of a goal or a stable rest."""
    if isinstance(given, str):
        if given != "find":
            raise InputError(f"attractors must be 'find', a list or a map, not {given!r}.")
        return True
    if given is not None:
        return False
    return not rests if forcing.u is None else _goal(forcing, system) is None


def _goal(forcing: Forcing, system: System) -> np.ndarray | None:
    """Return what a controller holds in the end, if it says so: a position, or a whole state."""
    q, z = (getattr(forcing.u, name, None) for name in "qz")
    if not isinstance(forcing.u, Controller) or q is None or np.shape(q) != system.hanging.shape:
        return None
    return np.r_[q, 0 * q, z] if z is not None and len(z) == len(system.states) else np.asarray(q)


def with_given(
    job: Job,
    given: AttractorsLike,
    rests: list[Equilibrium],
    axes: dict[str, np.ndarray],
    options: Options,
) -> Job:
    """Return the job with attractors that need no search."""
    system, horizon = job.plane.system, float(job.plane.horizon)
    listed: Any = given
    if isinstance(given, ChaosMap):
        if given.attractors is None or given.attractors.shape[1] != system._layout.size + 1:
            raise InputError("The map in attractors= must be one of this system's basins.")
        if given._catalogue and given._catalogue.nodes.keys() <= system.params.keys():
            return dataclasses.replace(job, attractors=given._catalogue)
        states, numbers = given.attractors[:, :-1], given.attractors[:, -1]
        listed = [states[numbers == k] for k in np.unique(numbers)]
    if listed is None and job.forcing.u is not None:
        listed = [_goal(job.forcing, system)]
    pairs = zip(system.variables, pack(job.plane.x0), strict=True)
    extent = np.array([np.abs(axes.get(name, np.array(x))).max() for name, x in pairs])
    found = check_attractors(listed, system, horizon, extent, rests)
    if job.period or not (system._time_dependent or job.forcing.u is not None):
        swept = {name: values for name, values in axes.items() if name in system.params}
        how = {"driven": bool(job.period), "discover": listed is None}
        found = followed(found, system, swept, options, job.forcing, **how)
    return dataclasses.replace(job, attractors=found)


def with_found(
    job: Job,
    axes: dict[str, np.ndarray],
    options: Options,
    lengthen: bool,
    store: str | os.PathLike[str] | None,
) -> Job:
    """Return the job with the attractors of a search, or of the one that began its store.

    If the store is of another map, it will be refused all the same.
    """
    if store is not None:
        from jaxpend.chaos.tile_store import begun

        if (outline := begun(store)) and outline._catalogue:
            job = dataclasses.replace(job, attractors=outline._catalogue)
            return job.lasting(outline.horizon) if lengthen else job
    return survey(job, axes, options, lengthen)
