"""The symplectic method's orders, its energy over a million steps, and the memory of long runs."""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxpend as jp
from experiments import command

START, DT, ORDER, OUTPUTS = np.array([2.0, 2.0]), 0.005, 8, 2000
STEP_OF_ORDER = {2: 0.01, 4: 0.02, 6: 0.04, 8: 0.04}
SOLVERS = ("kernel", "diffrax", "symplectic", "stiff")


def orders(chosen: Iterable[int]) -> None:
    system = jp.systems.kapitza(Omega=20, b=0.2)
    exact = jp.simulate(system, 2, t=[0, 2], tol=1e-15).q[1]
    for order in chosen:
        dt = STEP_OF_ORDER[order]
        runs = [
            jp.simulate(system, 2, t=[0, 2], method="symplectic", dt=h, order=order)
            for h in (dt, dt / 2)
        ]
        coarse, fine = (np.linalg.norm(run.q[1] - exact) for run in runs)
        print(f"order {order}: measured {np.log2(coarse / fine):.2f}")


def timed(solve: Callable[[Any], Any], t: np.ndarray) -> tuple[float, Any]:
    solve(t / 1e6)  # compile
    began = time.perf_counter()
    states = jax.block_until_ready(solve(t))
    return time.perf_counter() - began, states


def energies(system: jp.System, steps: int, order: int) -> None:
    t = np.linspace(0, steps * DT, OUTPUTS + 1)

    def gauss(t: Any) -> Any:
        run = jp.simulate(system, START, t=t, method="symplectic", dt=DT, order=order)
        return np.c_[run.q, run.v]

    @jax.jit
    def dopri(t: Any, tol: float) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, y, __: jnp.append(y[2:], system.acceleration(y[:2], y[2:]))),
            diffrax.Dopri8(),
            *(0.0, t[-1], None, jnp.append(START, 0 * START)),
            saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.ClipStepSizeController(diffrax.PIDController(tol, tol), t),
            max_steps=None,
        ).ys

    budget, states = timed(gauss, t)
    curves = {f"Gauss–Legendre, order {order}, dt {DT:g} ({budget:.1f} s)": states}
    # Each tenfold tighter tolerance costs a third more; stop at the first that costs as much.
    for tol in 10.0 ** -np.arange(8, 16):
        seconds, states = timed(lambda t, tol=tol: dopri(t, tol), t)
        if (last := seconds >= budget or tol < 2e-15) or tol == 1e-8:
            curves[f"Dopri8, tol {tol:g} ({seconds:.1f} s)"] = states
        if last:
            break

    figure = Figure(figsize=(7, 4), layout="constrained")
    ax = figure.add_subplot(xlabel="time (s)", ylabel="largest energy error (J)", yscale="log")
    for label, states in curves.items():
        E = np.asarray(jax.vmap(system.energy)(states[:, :2], states[:, 2:]))
        errors = np.abs(E[1:] - E[0]).reshape(50, -1).max(axis=1)
        ax.plot(t[1:].reshape(50, -1)[:, -1], errors, label=label)
        print(f"{label}: {errors[:5].max():.1e} J in the first tenth, {errors[-5:].max():.1e} last")
    ax.set_title(f"A chaotic double pendulum over {steps:,} steps")
    ax.legend(frameon=False)
    ax.grid(alpha=0.3)
    figure.savefig(command.picture("energy.png"), dpi=100)


def memory(steps: int, solvers: Iterable[str]) -> None:
    for name in solvers:
        peaks = [
            subprocess.check_output([sys.executable, "-m", __spec__.name, "--peak", name, str(k)])
            for k in (steps // 100, steps)
        ]
        print("{}: {} MB, and {} MB for 100 times as long".format(name, *map(int, peaks)))


def peak(system: jp.System, name: str, steps: int) -> None:
    options: Any = {"method" if name in ("symplectic", "stiff") else "engine": name}
    options |= {"dt": DT} if name == "symplectic" else {}
    assert jp.simulate(system, START, t=np.linspace(0, steps * DT, 101), **options).ok
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)


def main() -> None:
    parser = command.parser(__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--peak", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    jp.enable_x64()
    system = jp.systems.double_pendulum()
    if arguments.peak:
        return peak(system, arguments.peak[0], int(arguments.peak[1]))
    small = arguments.small
    steps = OUTPUTS if small else arguments.steps
    memory(steps, SOLVERS[:1] if small else SOLVERS)  # first: a child's peak counts this process's
    orders([2] if small else STEP_OF_ORDER)
    energies(system, steps, 2 if small else ORDER)


if __name__ == "__main__":
    main()
