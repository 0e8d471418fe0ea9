"""The positions at which a system can rest."""

from typing import Any, NamedTuple

import numpy as np

from jaxpend._arguments import real_number
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._text import printable
from jaxpend.analysis.linear import constant_input
from jaxpend.analysis.plant import Plant, listed
from jaxpend.analysis.search import SOLVED, Search
from jaxpend.mechanics.system import System
from jaxpend.results.summary import Summarised, Table
from jaxpend.simulation.checks import check_single

_MOST_LISTED = 32


class Equilibrium(NamedTuple):
    """A position of rest.

    Attributes:
        q: The position. An angle that can turn freely is from −π to π.
        stable: Whether small motions stay small, but for a drift in the `neutral` coordinates.
        eigenvalues: Those of the linearised system, the fastest growing first.
        neutral: The coordinates on which nothing depends, such as a cart's.
        isolated: False if this stands for a whole curve of equilibria, those coordinates aside.
    """

    q: np.ndarray
    stable: bool
    eigenvalues: np.ndarray
    neutral: tuple[str, ...]
    isolated: bool

    def __repr__(self) -> str:
        remarks = ["stable" if self.stable else "unstable"]
        remarks += ["one of a continuum"] * (not self.isolated)
        remarks += [f"at any {name}" for name in self.neutral]
        return printable(f"{listed(self.q)}: {', '.join(remarks)}")


class Equilibria(Summarised, list[Equilibrium]):
    """A list that prints one equilibrium a row, or why there is none."""

    _coords: tuple[str, ...] = ()
    _why_none = ""

    def _table(self) -> Table:
        rows = {str(k): repr(x) for k, x in enumerate(self[:_MOST_LISTED])}
        if len(self) > _MOST_LISTED:
            rows["…"] = f"and {len(self) - _MOST_LISTED:,} more"
        return Table(f"Equilibria ({', '.join(self._coords)})" if self else self._why_none, rows)


@in_float64
def equilibria(system: System, u: Any = None, *, t: float | None = None) -> list[Equilibrium]:
    """Return the positions at which the system can rest, the stable ones first.

    They are found by Newton's method from many starts: each angle up or down, random ones, and
    where those lead downhill. If there is none, the list is empty and prints why.

    Args:
        system: The system.
        u: A constant input; zero by default.
        t: The time at which to freeze a system that reads it.
    """
    check_single(system, "equilibria")
    if t is None and system._time_dependent:
        raise InputError(
            f"{system.name} depends on the time, so its stability cannot be read off one instant. "
            "Give t= to freeze it there all the same."
        )
    u, t = constant_input(system, u), 0.0 if t is None else real_number("t", t)
    search = Search(Plant(system), u, t)
    z, misfit = search.solve(search.all_starts())
    found = Equilibria()
    neutral = tuple(name for name, x in zip(system.coords, search.neutral, strict=True) if x)
    for root in search.distinct(z[misfit < SOLVED]):
        stable, poles, isolated = search.judged(root)
        new = Equilibrium(search.units * root, stable, poles, neutral, isolated)
        if new.isolated or not any(_alike(new, old) for old in found):
            found.append(new)
    found._coords = system.coords
    found.sort(key=lambda x: not x.stable)
    if not found:
        nearest = search.units * search.tidied(z[[np.argmin(misfit)]])[0]
        under = f" under u = {listed(u)}" * bool(u.any())
        cause = search.plant.imbalance(nearest, u, t) or "the forces do not quite balance there"
        found._why_none = f"No equilibrium{under}. The nearest is {listed(nearest)}, but {cause}."
    return found


def _alike(a: Equilibrium, b: Equilibrium) -> bool:
    return not b.isolated and a.stable == b.stable
