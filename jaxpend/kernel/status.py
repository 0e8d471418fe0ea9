"""How a trajectory ends, and the rules of step control that both engines follow."""

import enum

import numpy as np


class Status(enum.IntEnum):
    """How a trajectory ended. Only `DONE` and `EVENT` count as ok.

    Examples:
        >>> jp.Status(jp.simulate(jp.systems.pendulum(), 1, t=[0, 1]).status).name
        'DONE'
    """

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
    UNBALANCED = 9
    """It is complete, but its energy changed by far more than the work and the tolerance allow,
    or it has left its constraints, or may have changed their branch at a dead point."""


# A step changes by SAFETY · error^(−1/8), within these limits. On chaotic motion the usual
# safety of 0.9 has a quarter of the steps rejected, and costs 15% more at equal error.
SAFETY = 0.72
LEAST_FACTOR = 0.2
MOST_FACTOR = 6.0
# The first step is this share of the time in which the state would change by its own size. That
# time counts as at least LEAST_FIRST_STEP of the whole run, since a state near zero has no size.
# A run that lasts no more than WHOLE_RUN such steps is tried in one.
FIRST_STEP_SHARE = 0.5
LEAST_FIRST_STEP = 1e-9
WHOLE_RUN = 8.0

# Steps that suit the motion can be far too long for its derivatives: at rest they grow without
# bound. So for a gradient one tangent, the probe, is held to this many times the tolerance.
PROBE_SLACK = 10.0

# No threshold has a unit. A step may be off in a component by `tol` times the mean of its size and
# its peak, the largest size that it has had. To that comes the rounding noise of its rate, or no
# step could follow a component that is zero but for rounding. The noise is NOISE_MARGIN times the
# difference between the rates at two states that lie a nudge apart. A position's is that
# margin again over its velocity's, since the stages weigh the rates by up to 43.
NOISE_MARGIN = 16.0
FIRST_NUDGE = 64  # away from the state itself, which may lie just where the rate jumps
LEAST_RATE = {"float64": 1e-150, "float32": 1e-35}  # the noise where there is none

# A component that starts from zero has no peak yet. If a step makes it WAKING times its peak, with
# an error under CREDIBLE times the result, that becomes its peak even though the step is rejected.
# Where a force sets in abruptly no step is that good. So one that lasts under WAKING_ROUNDINGS of
# the run's time, and makes a component or its rate WAKING times larger, is accepted as it is.
WAKING = 30.0
CREDIBLE = 0.1
WAKING_ROUNDINGS = 64


def nudges(count: int) -> np.ndarray:
    """Return the roundings by which one nudge moves the time and each component."""
    return np.resize([1.0, -1, 2, -2, 3], count)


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
# It may also turn twice, if its rate has one sign at both ends, but the step changes it by less
# than LEAST_CHANGE times the two ends' changes. Such a step, like one that may have passed over a
# narrow feature, is cut by DOUBT_CUT.
LEAST_CHANGE = 0.4
DOUBT_CUT = 0.5

# A guard is a function that must stay positive; where it reaches zero the state switches. Its
# tolerance is `tol` times its peak, its noise, and its change within the rounding of the run's
# time. Within that of zero, as just after a switch, its root may be mere rounding. A step that
# starts there and falls by more than GUARD_DEPTH tolerances is cut by GUARD_CUT, or if the guard
# falls from the outset, to a fall of one tolerance. A lesser fall switches at the step's end.
GUARD_DEPTH = 2
GUARD_CUT = 0.25
# At a switch, a value within this many tolerances of zero counts as zero.
NEAR_ZERO = 16

# A time within this many roundings of a tick counts as that tick, so that a break which is meant to
# fall on one leaves no sliver of a step. It is a power of two, which multiplies exactly.
TICK_ROUNDINGS = 4
