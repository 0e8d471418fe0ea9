"""Systems that between them use what a Lagrangian may hold."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxpend as jp

TERMS = [
    lambda q, v, t, p: p["k"][0] * jnp.cos(q[0] - 2 * q[1] + 0.3),
    lambda q, v, t, p: jnp.sin(q[0]) ** 2 * v[1] ** 2 * p["m"],
    lambda q, v, t, p: 0.2 * v[0] * v[1] * jnp.cos(q[0]) * jnp.sin(q[1] + jnp.pi / 2),
    lambda q, v, t, p: p["k"][1] * (q[0] * v[1] - q[1] ** 3 * v[0]),
    lambda q, v, t, p: jnp.cos(3 * t) * q[0] * v[1] + 0.1 * jnp.sin(t) * v[0] ** 2,
    lambda q, v, t, p: -jnp.sqrt(1 + (q[0] - q[1]) ** 2) + 1 / (2 + jnp.cos(q[1])),
    lambda q, v, t, p: jnp.exp(-(q[0] ** 2)) * jnp.tanh(q[1] + 0.5) + jnp.log(3 + q[0] * q[1]),
    lambda q, v, t, p: -(jnp.maximum(q[0] - 0.2, 0) ** 3) - jnp.clip(q[1], -0.1, 0.4) ** 2,
    lambda q, v, t, p: v[0] ** 4 / 7 + jnp.arctan(q[1]) * jnp.sin(jnp.sin(q[0])),
]


def user_system(terms, names=("a", "b")):
    def lagrangian(q, v, t, p):
        return jnp.sum(v**2) + sum(TERMS[k](q, v, t, p) for k in terms)

    return jp.System(
        lagrangian,
        names,
        {"m": 0.7, "k": [1.3, 0.4]},
        dissipation=lambda q, v, t, p: jnp.abs(v[0]) ** 3 / 9 + jnp.sqrt(0.01 + (v[0] - v[1]) ** 2),
        inputs=("f",),
        force=lambda q, v, t, p, u: jnp.array([u[0] * jnp.cos(q[1]), 0.3 * q[0] - u[0]]),
    )


def dc_motor():
    """A pendulum on a motor with its own current."""
    return jp.System(
        lambda q, v, t, p: p["J"] * v[0] ** 2 / 2 + p["w"] * jnp.cos(q[0]),
        "theta",
        {"J": 0.3, "w": 2.0, "K": 0.5, "R": 1.5, "L": 0.1},
        inputs="volts",
        states=("current",),
        force=lambda q, v, t, p, u, z: p["K"] * z,
        rates=lambda q, v, t, p, u, z: (u - p["R"] * z - p["K"] * v) / p["L"],
    )


def chain(n, **options):
    system = jp.systems.chain(n, "body", cart=True, actuated=(n,), **options)
    rng = np.random.default_rng(n)
    return system.with_params(**{name: rng.uniform(0.3, 1) for name in system.params})


def states(system):
    """Return rows of q, v, u and t: at zero, 1e-9 from it, and anywhere."""
    n, rng = len(system.coords), np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (5, 2 * n + len(system.inputs) + 1))
    rows[0, : 2 * n], rows[1, : 2 * n] = 0, 1e-9 * rows[1, : 2 * n]
    return *np.hsplit(rows[:, :-1], [n, 2 * n]), rows[:, -1]


def accelerations(system, q, v, u, t):
    return jax.jit(jax.vmap(lambda q, v, u, t: system.acceleration(q, v, u, t=t)))(q, v, u, t)
