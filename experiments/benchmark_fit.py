"""Time `jp.fit` against SciPy's least_squares over solve_ivp, and as the recording grows.

The work is all 26 runs of multiarm/double.mat that are there to be fitted. SciPy gets equations
solved by hand, segments of the same length, and the sparsity of the Jacobian. It is timed on one
run, and that time is multiplied by the number of runs.
"""

import itertools
import math
import time
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.signal import savgol_filter
from scipy.sparse import lil_matrix

import jaxpend as jp
from experiments import command, fit_recordings

FREE = ["m1", "r1", "I1", "l1", "m2", "r2", "I2", "b1", "b2"]
SEGMENT = 78  # samples; the eighth of a period that jp.fit takes
PEER_TOL = 1e-8  # looser than ours
MADE_UP = {"l1": 0.3, "l2": 0.25, "m2": 0.6, "b1": 1e-5, "b2": 1e-5}


def _rate(_: float, x: np.ndarray, p: np.ndarray, g: float) -> list[float]:
    m1, r1, I1, l1, m2, r2, I2, b1, b2 = p
    a, b, v, w = x
    J1, J2, h = I1 + m1 * r1**2 + m2 * l1**2, I2 + m2 * r2**2, m2 * l1 * r2
    sin, coupling, friction = math.sin(a - b), h * math.cos(a - b), b2 * (w - v)
    f1 = (m1 * r1 + m2 * l1) * g * math.sin(a) - h * w**2 * sin - b1 * v + friction
    f2 = m2 * r2 * g * math.sin(b) + h * v**2 * sin - friction
    determinant = J1 * J2 - coupling**2
    return [v, w, (J2 * f1 - coupling * f2) / determinant, (J1 * f2 - coupling * f1) / determinant]


def scipy_seconds(guess: jp.System, data: jp.Data, most_steps: int) -> tuple[float, int]:
    """Return the time for multiple shooting on one run, and its evaluations of the residuals."""
    t, q = data.t, data.q
    states = np.hstack([q, np.asarray(savgol_filter(q, 41, 4, 1, t[1] - t[0], axis=0))])
    edges = np.linspace(0, len(t) - 1, len(t) // SEGMENT + 1).astype(int)
    spans, calls = list(itertools.pairwise(edges)), []

    def residuals(z: np.ndarray) -> np.ndarray:
        calls.append(None)
        starts, parts = z[len(FREE) :].reshape(-1, 4), []
        for k, (a, b) in enumerate(spans):
            options: dict[str, Any] = {"rtol": PEER_TOL, "atol": PEER_TOL, "t_eval": t[a : b + 1]}
            arguments = (z[: len(FREE)].tolist(), float(guess.params["g"]))
            x = solve_ivp(_rate, t[[a, b]], starts[k], "DOP853", args=arguments, **options).y.T
            gap = x[-1] - starts[k + 1] if k + 1 < len(spans) else np.zeros(4)
            parts += [(x[:-1, :2] - q[a:b]).ravel(), gap]
        return np.concatenate(parts)

    first = np.r_[[guess.params[name] for name in FREE], states[edges[:-1]].ravel()]
    pattern = lil_matrix((2 * edges[-1] + 4 * len(spans), len(first)))
    pattern[:, : len(FREE)] = 1
    for k, (a, b) in enumerate(spans):
        row, column = 2 * b + 4 * k, len(FREE) + 4 * k
        pattern[2 * a + 4 * k : row + 4, column : column + 4] = 1
        pattern[row : row + 4, column + 4 : column + 8] = 1
    lower = np.r_[np.zeros(len(FREE)), np.full(4 * len(spans), -np.inf)]
    began = time.perf_counter()
    options: dict[str, Any] = {"jac_sparsity": pattern, "x_scale": "jac"}
    solution = least_squares(
        residuals, first, bounds=(lower, np.inf), max_nfev=most_steps, **options
    )
    print(f"SciPy on one run: {solution.message} RMS {np.degrees(solution.fun.std()):.3g}°")
    return time.perf_counter() - began, len(calls)


def against_scipy(folder: Path, small: bool) -> None:
    guess, _ = fit_recordings.multiarm_guess("double")
    runs = jp.read(folder / "multiarm" / "double.mat", guess, select="Y_id", quiet=True)
    runs = runs[:2] if small else runs
    began = time.perf_counter()
    result = jp.fit(guess, runs, FREE)
    ours = time.perf_counter() - began
    assert result.ok
    one_run, calls = scipy_seconds(guess, runs[0], 2 if small else 200)
    theirs = one_run * len(runs)
    print(f"\njp.fit, compiling included: {ours:.1f} s")
    print(
        f"SciPy: {one_run:.1f} s and {calls} evaluations for one run, so {theirs:.0f} s for "
        f"{len(runs)}"
    )
    print(f"ratio: {theirs / ours:.0f}× (target 20×)\n")


def cost_of_a_fit(samples: int, repeats: int) -> tuple[float, int]:
    """Return the best time and the peak of NumPy's memory, for a made-up recording at 200 Hz."""
    t, system = np.arange(samples) * 0.005, jp.systems.double_pendulum()
    q = jp.simulate(system.with_params(**MADE_UP), [1.0, 0.5], t=t).q
    data = jp.Data(t, q + 0.005 * np.random.default_rng(0).normal(size=q.shape))

    def seconds() -> float:
        began = time.perf_counter()
        assert jp.fit(system.with_params(l1=0.5, l2=0.2), data, list(MADE_UP)).ok
        return time.perf_counter() - began

    best = min(seconds() for _ in range(repeats))
    tracemalloc.start()
    seconds()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{samples:,} samples: {best:.2f} s, {peak / 1e6:.0f} MB")
    return best, peak


def main() -> None:
    small = command.parser(__doc__).parse_args().small
    jp.enable_x64()
    if folder := command.recordings():
        against_scipy(folder, small)
    else:
        print(f"The comparison with SciPy is left out. {command.NO_RECORDINGS}")
    sizes, repeats = ((500, 1000), 1) if small else ((10_000, 100_000), 3)
    few, many = (cost_of_a_fit(samples, repeats) for samples in sizes)
    print(f"growth: time {many[0] / few[0]:.1f}×, memory {many[1] / few[1]:.1f}× (target 12×)")


if __name__ == "__main__":
    main()
