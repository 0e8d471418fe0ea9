"""heyoka's side of the benchmark. It runs in heyoka's own environment and imports no jaxpend.

Each line of standard input is a JSON request, answered by one line on standard output.
"""

import json
import sys
import time

import heyoka  # pyright: ignore[reportMissingImports]
import numpy as np


def two_rods(g: float) -> list:
    """Return the equations of two unit rods, solved by hand for the fewest operations."""
    a, b, va, vb = heyoka.make_vars("a", "b", "va", "vb")
    sin, cos = heyoka.sin(a - b), heyoka.cos(a - b)
    fa = -(vb**2) * sin - 3 * g * heyoka.sin(a)
    fb = va**2 * sin - g * heyoka.sin(b)
    determinant = 16 / 9 - cos**2
    ab = (8 / 3 * fb - cos * fa) / determinant
    return [(a, va), (b, vb), (va, 3 / 8 * (fa - cos * ab)), (vb, ab)]


def main() -> None:
    integrators = {}
    for line in sys.stdin:
        request = json.loads(line)
        width, tol = request["width"], request["tol"]
        if (width, tol) not in integrators:
            integrators[width, tol] = heyoka.taylor_adaptive_batch(
                two_rods(request["g"]), np.zeros((4, width)), tol=tol, fast_math=True
            )
        integrator = integrators[width, tol]
        starts = np.load(request["starts"]).reshape(-1, width, 4).transpose(0, 2, 1).copy()
        ends, state = np.empty_like(starts), integrator.state
        began = time.perf_counter()
        for start, end in zip(starts, ends, strict=True):
            state[:] = start
            integrator.set_time(0.0)
            integrator.propagate_until(request["horizon"])
            end[:] = state
        seconds = time.perf_counter() - began
        np.save(request["ends"], ends.transpose(0, 2, 1).reshape(-1, 4))
        print(json.dumps({"seconds": seconds, "version": heyoka.__version__}), flush=True)


if __name__ == "__main__":
    main()
