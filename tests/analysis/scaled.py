"""Systems whose units of length, mass and time are the parameters L, M and T."""

import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import jaxpend as jp

ONE = {"L": 1.0, "M": 1.0, "T": 1.0}
_FACTOR = st.sampled_from([1e-12, 1e12]) | st.floats(-12, 12).map(lambda x: 10.0**x)
UNITS = st.fixed_dictionaries(dict.fromkeys(ONE, _FACTOR))


def scaled(lagrangian, coords, params=None, angles=(), dissipation=None, period=None, **options):
    """Return the system whose functions are the given ones where L = M = T = 1."""

    def in_units(function, power):
        def converted(q, v, t, p):
            lengths = jnp.where(np.isin(coords, angles), 1, p["L"])
            at = (q / lengths, v * p["T"] / lengths, period and t / p["T"], p)
            return p["M"] * p["L"] ** 2 / p["T"] ** power * function(*at)

        return function and converted

    return jp.System(
        in_units(lagrangian, 2),
        coords,
        ONE | (params or {}),
        angles=angles,
        dissipation=in_units(dissipation, 3),
        period=period and (lambda p: p["T"] * period(p)),
        **options,
    )


def _spring_cart(q, v, t, p):
    kinetic = v[0] ** 2 + v[0] * v[1] * jnp.cos(q[1]) + v[1] ** 2 / 2
    return kinetic + jnp.cos(q[1]) + q[0] ** 2 / 2 - q[0] ** 4 / 4


# A pendulum that hangs from a block in a double well, so that metres and radians mix.
MIXED = scaled(_spring_cart, ("x", "theta"), angles=("theta",))
