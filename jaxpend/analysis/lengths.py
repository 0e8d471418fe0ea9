"""The distance at which a force changes its law, found with no unit of length in mind."""

import numpy as np

# Eight steps a doubling, from 1e-36 to 1e36.
DISTANCES = 2.0 ** np.arange(-120, 120, 1 / 8)
_NEW_POWER = 0.5  # a change in the exponent by this much is a new law
_RESOLVED = 1e-6  # of the position; a shorter way from it is mostly rounding
_UNDERFLOW = 1e-280


def first_bend(values: np.ndarray, origin: float) -> float:
    """Return the least distance at which a function stops following one power of the distance.

    `values` has a row for each way out, taken at `DISTANCES` from a point of size `origin`. It is
    infinite if there is no bend.
    """
    least = np.inf
    for sizes in np.abs(values):
        usable = np.isfinite(sizes) & (sizes > _UNDERFLOW) & (_RESOLVED * origin < DISTANCES)
        logs = np.log(DISTANCES[usable])
        powers = np.diff(np.log(sizes[usable])) / np.diff(logs)
        change, middles = np.abs(powers - powers[:1]), (logs[1:] + logs[:-1]) / 2
        if (change > _NEW_POWER).any():
            k = int(np.argmax(change > _NEW_POWER))
            around = slice(k - 1, k + 1)
            least = min(least, np.exp(np.interp(_NEW_POWER, change[around], middles[around])))
    return float(least)


def first_reach(effects: np.ndarray) -> float:
    """Return the least of the `DISTANCES`, either way, at which an effect reaches 1.

    For an effect that saturates sooner it is where it reaches half its most. It is 0 for none.
    """
    effects = np.maximum.accumulate(np.nan_to_num(effects).reshape(2, -1).max(axis=0))
    return float(np.interp(min(1, effects[-1] / 2), effects, DISTANCES)) if effects[-1] else 0.0
