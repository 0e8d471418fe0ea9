"""Systems that several tests share, so that each is compiled once."""

import jax.numpy as jnp

import jaxpend as jp


def falling(q, v, t, p):
    return jnp.sum(v**2) / 2 - p["g"] * q[-1]


CARTESIAN = jp.System(
    falling,
    ("x", "y"),
    {"l": 1.0, "b": 0.0, "g": 9.81},
    constraint=lambda q, t, p: jnp.sum(q**2) - p["l"] ** 2,
    dissipation=lambda q, v, t, p: p["b"] * jnp.sum(v**2) / 2,
    inputs="tau",
    force=lambda q, v, t, p, u: u[0] * jnp.array([-q[1], q[0]]) / p["l"] ** 2,
    hanging=[0, -1],
    upright=[0, 1],
)

BOUNCE = jp.Event(lambda q, v, t, p: q[0], -1, jump=lambda q, v, t, p: (q, -p["e"] * v))
BALL = jp.System(falling, "y", {"e": 0.8, "g": 9.81}, events=[BOUNCE])


def _ends(q, p):
    """The crank's tip, the coupler's far end, and the rocker's tip."""
    arms = jnp.stack([jnp.cos(q), jnp.sin(q)], axis=1) * jnp.array([[p["a"]], [2.0], [1.5]])
    return arms[0], arms[0] + arms[1], jnp.array([2.0, 0]) + arms[2]


def _bars(q, t, p):
    crank, joint, rocker = _ends(q, p)
    ends = [(0 * crank, crank), (crank, joint), (jnp.array([2.0, 0]), rocker)]
    return [
        jp.Body(1.0, (a + b) / 2, jnp.sum((b - a) ** 2) / 12, angle, [a, b])
        for (a, b), angle in zip(ends, q, strict=True)
    ]


def four_bar(**options):
    names = ("crank", "coupler", "rocker")
    return jp.System.from_bodies(
        _bars,
        names,
        {"a": 0.7, "c": 0.0},
        angles=names,
        constraint=lambda q, t, p: _ends(q, p)[1] - _ends(q, p)[2],
        hanging=[-1.5, 1.0, 2.3],
        **options,
    )
