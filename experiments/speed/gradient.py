"""Time the gradient of a loss on the kernel against plain Diffrax in reverse mode, on one core.

Both get one Lagrangian, of two damped point masses with a spring, and its 8 parameters. The loss is
the mean square of the angles of 1,024 trajectories, at 11 times in 5 s. The error is the largest in
the gradient, over its largest entry, against plain Diffrax at tol = 1e-14.
"""

import functools
import time
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import jaxpend as jp
from experiments.plain_diffrax import grid_of_starts
from experiments.speed.timing import ORDER, best_of, shown, table

PARAMETERS = {"m1": 1, "m2": 0.7, "l1": 1, "l2": 0.8, "b1": 0.05, "b2": 0.02, "k": 0.3, "g": 9.81}
SIDE, TIMES = 32, np.linspace(0, 5, 11)
PEER_TOLS = (1e-7, 1e-10)


def lagrangian(q: Any, v: Any, t: Any, p: Any) -> Any:
    mass, a, b = p["m1"] + p["m2"], p["l1"] * v[0], p["l2"] * v[1]
    kinetic = mass * a**2 / 2 + p["m2"] * b * (b / 2 + a * jnp.cos(q[0] - q[1]))
    weight = mass * p["l1"] * jnp.cos(q[0]) + p["m2"] * p["l2"] * jnp.cos(q[1])
    return kinetic + p["g"] * weight - p["k"] * (q[1] - q[0]) ** 2 / 2


def dissipation(q: Any, v: Any, t: Any, p: Any) -> Any:
    return (p["b1"] * v[0] ** 2 + p["b2"] * (v[1] - v[0]) ** 2) / 2


def plain_loss(p: Any, tol: Any, starts: np.ndarray) -> Any:
    def field(t: Any, y: Any, p: Any) -> Any:
        at = (y[:2], y[2:], t, p)
        f = jax.grad(lagrangian)(*at) - jax.jacfwd(jax.grad(lagrangian, 1))(*at) @ y[2:]
        f -= jax.grad(dissipation, 1)(*at)
        return jnp.append(y[2:], jnp.linalg.solve(jax.hessian(lagrangian, 1)(*at), f))

    def states(y0: Any) -> Any:
        return diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), diffrax.Dopri8(), 0.0, TIMES[-1], None, y0, p),
            saveat=diffrax.SaveAt(ts=TIMES.tolist()),
            # Dopri8 interpolates poorly, so its steps end at the outputs.
            stepsize_controller=diffrax.ClipStepSizeController(
                diffrax.PIDController(tol, tol), TIMES.tolist()
            ),
        ).ys

    return jnp.mean(jax.vmap(states)(starts)[..., :2] ** 2)


def run(small: bool) -> None:
    starts = grid_of_starts(2 if small else SIDE) / np.pi
    p = {name: jnp.asarray(x, float) for name, x in PARAMETERS.items()}
    system = jp.System(lagrangian, ["a", "b"], PARAMETERS, dissipation=dissipation)

    def loss(p: Any, tol: float) -> Any:
        options: Any = {"t": TIMES, "tol": tol, "engine": "kernel", "threads": 1}
        return jnp.mean(jp.simulate(system.with_params(**p), starts[:, :2], **options).q ** 2)

    def timed(gradient: Any, tol: float) -> tuple[float, np.ndarray]:
        began = time.perf_counter()
        found = np.array(jax.tree.leaves(gradient(p, tol)))
        return time.perf_counter() - began, found

    ours = jax.jit(jax.grad(loss), static_argnums=1)
    plain = jax.jit(jax.grad(lambda p, tol: plain_loss(p, tol, starts)))
    first = [timed(gradient, 1e-2)[0] for gradient in (ours, plain)]
    exact = timed(plain, 1e-14)[1]

    def error(gradient: Any, tol: float) -> float:
        return np.abs(timed(gradient, tol)[1] - exact).max() / np.abs(exact).max()

    rows = {}
    for peer_tol in PEER_TOLS[: 1 if small else None]:
        target, tol = error(plain, peer_tol), peer_tol
        for _ in range(2):
            tol *= target / error(ours, tol)
        jobs = functools.partial(timed, plain, peer_tol), functools.partial(timed, ours, tol)
        peer, seconds = best_of(1 if small else 5, *jobs)
        seconds *= (error(ours, tol) / target) ** (1 / ORDER)
        rows[f"{target:.1e}"] = [*shown([peer, seconds], " s"), *shown(peer / seconds)]
    rows["the first call"] = [*shown(first[::-1], " s"), ""]
    table(["error", "plain Diffrax in reverse mode", "kernel", "ratio"], rows)
