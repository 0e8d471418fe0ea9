"""Where a recording was touched, as when a hand lifts a pendulum or catches it.

A force that the model lacks opens the joins between segments. If it acts only for a while, those
joins stand far above the rest.
"""

import numpy as np

from jaxpend.fitting.data import Data
from jaxpend.fitting.joining import Joined

_STANDS_OUT = 8  # times the median gap; on real free and driven swings the widest is 4
_LEAST_JOINS = 16
_MARGIN = 2  # joins beside a wide one, which it has pulled open a little


def notes(joined: Joined, runs: list[Data]) -> list[str]:
    """Name the longest quiet stretch of each run that was disturbed."""
    if joined.closed:
        return []
    shooting, found = joined.shooting, []
    ends, gaps = shooting.ends, np.linalg.norm(joined.gaps, axis=1)
    for k, data in enumerate(runs):
        own = shooting.joined & (shooting.run[ends] == k)
        t, sizes = shooting.t[ends[own]], gaps[own]
        if len(t) < _LEAST_JOINS:
            continue
        wide = np.r_[-1, np.flatnonzero(sizes > _STANDS_OUT * np.median(sizes)), len(t)]
        before, after = wide[np.diff(wide).argmax() :][:2]
        if len(wide) == 2 or after - before < _LEAST_JOINS:
            continue
        first = t[before + _MARGIN] if before >= 0 else data.t[0]
        last = t[after - _MARGIN] if after < len(t) else data.t[-1]
        digits = 1 - int(np.floor(np.log10(np.median(np.diff(t)))))
        quiet = round(float(first), digits), round(float(last), digits)
        found.append(
            f"A force that the model lacks acts on part of {data.source}, as a hand would.\n"
            f"If it was touched, read only the free swing: between={quiet}."
        )
    return found
