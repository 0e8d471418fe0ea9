"""heyoka's side of the benchmark. It runs in heyoka's own environment and imports no jaxpend.

Each line of standard input is a JSON request, answered by one line on standard output.
"""

import functools
import json
import sys
import time
from typing import Any

import heyoka  # pyright: ignore[reportMissingImports]
import numpy as np
from heyoka_systems import SYSTEMS  # pyright: ignore[reportMissingImports]

GRAVITY = 9.81


def with_tangent(equations: list) -> list:
    """Add the equations of one small change, which is all that the largest exponent needs."""
    change = heyoka.make_vars(*(f"d{x}" for x, _ in equations))
    pairs = list(zip(equations, change, strict=True))
    rates = [heyoka.sum([heyoka.diff(f, x) * dx for (x, _), dx in pairs]) for _, f in equations]
    return [*equations, *zip(change, rates, strict=True)]


FORMS = {
    "plain": lambda equations: equations,
    "tangent": with_tangent,
    "variational": lambda equations: heyoka.var_ode_sys(equations, heyoka.var_args.vars),
}


@functools.cache
def built(system: str, form: str, width: int, tol: float, compact: bool, flips: bool) -> Any:
    """Return an integrator, scalar for a width of 1, and the seconds that it took to build."""
    began = time.perf_counter()
    equations = SYSTEMS[system](GRAVITY)
    size = len(equations) * (2 if form == "tangent" else 1)
    event = heyoka.t_event if width == 1 else heyoka.t_event_batch
    integrator = (heyoka.taylor_adaptive if width == 1 else heyoka.taylor_adaptive_batch)(
        FORMS[form](equations),
        np.zeros(size if width == 1 else (size, width)),
        tol=tol,
        fast_math=True,
        compact_mode=compact,
        t_events=[event(x**2 - np.pi**2) for x, _ in equations[:2] if flips],
    )
    return integrator, time.perf_counter() - began


def end_states(integrator: Any, starts: np.ndarray, horizon: float) -> tuple[float, np.ndarray]:
    state, size = integrator.state, starts.shape[1]
    starts = starts.reshape(-1, state[0].size, size).transpose(0, 2, 1).reshape(-1, *state.shape)
    starts, ends = starts.copy(), np.empty(starts.shape)
    rewind = getattr(integrator, "set_time", functools.partial(setattr, integrator, "time"))
    began = time.perf_counter()
    for start, end in zip(starts, ends, strict=True):
        state[:] = start
        rewind(0.0)
        integrator.propagate_until(horizon)
        end[:] = state
    seconds = time.perf_counter() - began
    return seconds, ends.reshape(len(ends), size, -1).transpose(0, 2, 1).reshape(-1, size)


def flip_times(integrator: Any, starts: np.ndarray, horizon: float) -> tuple[float, np.ndarray]:
    """Give each lane a new start as its own ends. Only the time inside heyoka counts."""
    state, limit = integrator.state, int(heyoka.taylor_outcome.time_limit)
    found, seconds = np.full(len(starts), np.inf), 0.0
    jobs, times = list(range(state.shape[1])), np.zeros(state.shape[1])
    waiting, state[:] = iter(range(len(jobs), len(starts))), starts[jobs].T
    integrator.reset_cooldowns()
    while max(jobs) >= 0:
        integrator.set_time(times)
        began = time.perf_counter()
        integrator.propagate_until(horizon)
        seconds += time.perf_counter() - began
        times[:] = integrator.time
        for lane, (outcome, *_) in enumerate(integrator.propagate_res):
            flipped = int(outcome) in (-1, -2)
            if jobs[lane] >= 0 and (flipped or int(outcome) == limit):
                found[jobs[lane]] = times[lane] if flipped else np.inf
                jobs[lane] = next(waiting, -1)
                state[:, lane] = starts[jobs[lane]]
                times[lane] = horizon if jobs[lane] < 0 else 0.0
                integrator.reset_cooldowns(lane)
    return seconds, found


def answer(
    file: str,
    horizon: float,
    width: int,
    tol: float,
    system: str = "two rods",
    form: str = "plain",
    compact: bool = False,
    flips: bool = False,
) -> tuple[float, float]:
    """Replace the starts in `file` by their answers. Return the seconds to solve and to build."""
    integrator, compiling = built(system, form, width, tol, compact, flips)
    seconds, found = (flip_times if flips else end_states)(integrator, np.load(file), horizon * 1.0)
    np.save(file, found)
    return seconds, compiling


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), flush=True)
