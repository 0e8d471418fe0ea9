"""The kernel on two cores, the Diffrax engine beside plain Diffrax, and the memory of a large map.

The work is two rods from a grid of starts at rest, for 5 s, at equal error.
"""

import functools
import tempfile

import numpy as np

import jaxpend as jp
from experiments import plain_diffrax
from experiments.speed.timing import ORDER, best_of, in_new_process, on_cores, shown, table

HORIZON, TOL = 5.0, 1e-10

# Memory does not depend on the horizon, so a short one keeps this quick.
_MEMORY = """
import sys, jaxpend as jp
jp.enable_x64()
chaos = jp.chaos_map(jp.systems.double_pendulum(), shape=int(sys.argv[2]), horizon=0.5)
chaos.summary(); chaos.save(sys.argv[1] + "/map.png"); chaos.save(sys.argv[1] + "/map.nc")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def run(small: bool) -> None:
    starts, system = plain_diffrax.grid_of_starts(2 if small else 64), jp.systems.double_pendulum()

    def ends(engine: str, threads: int = 1, tol: float = TOL) -> np.ndarray:
        with on_cores(threads):
            run = jp.simulate(system, starts[:, :2], t=[0, HORIZON], tol=tol, engine=engine)
        return np.hstack([run.q_end, run.v_end])

    one, two = best_of(15, *(functools.partial(ends, "kernel", k) for k in (1, 2)))
    rows = {"two cores against one": shown(one / two)}
    if not small:
        plain, exact = plain_diffrax.end_states(HORIZON), ends("kernel", tol=1e-15)
        jobs = (lambda: np.asarray(plain(starts, TOL)), lambda: ends("diffrax", tol=TOL / 3))
        errors = np.array([np.median(np.abs(job() - exact).max(axis=1)) for job in jobs])
        theirs, ours = best_of(2, *jobs) * errors ** (1 / ORDER)
        rows["the Diffrax engine against plain Diffrax"] = shown(theirs / ours)
    side = 64 if small else 4096
    with tempfile.TemporaryDirectory() as folder:
        (peak,) = in_new_process(_MEMORY, folder, str(side))
    rows[f"peak memory of a {side} × {side} map, saved and drawn"] = shown(peak * 1024e-9, " GB")
    table(["", "measured"], rows)
