"""How a trajectory ends, and the rules of step control that both engines follow."""

import enum


class Status(enum.IntEnum):
    """How a trajectory ended. Only `DONE` and `EVENT` count as ok."""

    DONE = 0
    """It reached the last time."""
    EVENT = 1
    """A terminal event stopped it."""
    BAD_START = 2
    """The equations have no finite solution at its start."""
    DIVERGED = 3
    """Its step fell to the resolution of time: it blew up or met a singularity."""
    STALLED = 4
    """Its step collapsed so far that it would not end in useful time."""
    MAX_STEPS = 5
    """It took `max_steps` steps."""
    TOO_MANY_EVENTS = 6
    """It is complete, but an event fired more than `max_events` times."""
    ZENO = 7
    """It bounced ever lower, until a bounce was within the tolerance."""
    NOT_CONVERGED = 8
    """The equations of an implicit step could not be solved."""


# A step changes by SAFETY · error^(−1/8), within these limits. On chaotic motion the usual
# safety of 0.9 has a quarter of the steps rejected, and costs 15% more at equal error.
SAFETY = 0.72
LEAST_FACTOR = 0.2
MOST_FACTOR = 6.0
# The first step is this share of the time in which the state would change by its own size.
FIRST_STEP_SHARE = 0.5
# A step of this many roundings of the time no longer separates its stages.
LEAST_STEP_ROUNDINGS = 4

# Without `max_steps`, a trajectory has stalled when over STALL_WINDOW steps the mean step was
# STALL_COLLAPSE times shorter than its longest one, and the rest would take STALL_STEPS more.
# A run that is merely long keeps its step size, and is never stopped.
STALL_WINDOW = 2**14
STALL_COLLAPSE = 1e4
STALL_STEPS = 1e7

# A step over which an event function turns round near zero is cut back to the turn, so that a
# graze shows as a change of sign. The cut stays this far from the step's ends.
TURN_MARGIN = 0.01

# A guard is a function that must stay positive; where it reaches zero the state switches. Within
# `tol` of zero, as just after a switch, its root may be mere rounding. A step that starts there and
# falls by more than GUARD_DEPTH tolerances is cut by GUARD_CUT; a lesser fall switches at its end.
GUARD_DEPTH = 2
GUARD_CUT = 0.25
# At a switch, a value within this many tolerances of zero counts as zero.
NEAR_ZERO = 16
