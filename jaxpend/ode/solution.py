"""What an engine is told about step control, and what it returns."""

from typing import Any, NamedTuple


class Settings(NamedTuple):
    """Step control. A `max_steps` of 0 sets no limit, and a fixed step is `max_dt`."""

    tol: Any
    max_dt: Any
    max_steps: Any


class Ending(NamedTuple):
    """How a trajectory ended. Times are counted from its start."""

    t: Any
    y: Any  # the ODE's whole state
    energy_start: Any
    energy_end: Any
    status: Any
    steps: Any
    rejected: Any


class Solution(NamedTuple):
    """A trajectory as an engine returns it, with its states packed."""

    saved: Any  # the output at each output time, NaN past the end
    event_times: Any  # (events, max_events, 1 + x if recorded), padded with NaN
    event_counts: Any
    end: Ending
