"""heyoka's side of the benchmark. It runs in heyoka's own environment and imports no jaxpend.

Each line of standard input is a JSON request, answered by one line on standard output.
"""

import json
import sys
import time

import heyoka  # pyright: ignore[reportMissingImports]
import numpy as np
from heyoka_systems import SYSTEMS  # pyright: ignore[reportMissingImports]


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


def main() -> None:
    integrators = {}
    for line in sys.stdin:
        request = json.loads(line)
        form, width, tol = key = request["form"], request["width"], request["tol"]
        starts = np.load(request["starts"])
        size = starts.shape[1]
        if key not in integrators:
            integrators[key] = heyoka.taylor_adaptive_batch(
                FORMS[form](SYSTEMS[request.get("system", "two rods")](request["g"])),
                np.zeros((size, width)),
                tol=tol,
                fast_math=True,
                compact_mode=request.get("compact", False),
            )
        integrator = integrators[key]
        starts = starts.reshape(-1, width, size).transpose(0, 2, 1).copy()
        ends, state = np.empty_like(starts), integrator.state
        began = time.perf_counter()
        for start, end in zip(starts, ends, strict=True):
            state[:] = start
            integrator.set_time(0.0)
            integrator.propagate_until(float(request["horizon"]))
            end[:] = state
        seconds = time.perf_counter() - began
        np.save(request["ends"], ends.transpose(0, 2, 1).reshape(-1, size))
        print(json.dumps({"seconds": seconds, "version": heyoka.__version__}), flush=True)


if __name__ == "__main__":
    main()
