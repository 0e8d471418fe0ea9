"""An actuator through which each input reaches a system with a first-order lag."""

import jax.numpy as jnp

from jaxpend._types import Params, Scalar, UserFunction, Vector
from jaxpend.mechanics.records import record, static

LAG = "lag"  # the parameter that holds the time constants
APPLIED_SUFFIX = "_applied"


@record
class Actuator:
    """The `force` or the `rates` of a system with an actuator, in terms of the system's own.

    In z, the applied inputs follow the system's own states.
    """

    force: UserFunction
    rates: UserFunction | None
    states: int = static()
    gives_force: bool = static()

    def __call__(self, q: Vector, v: Vector, t: Scalar, p: Params, u: Vector, z: Vector) -> Vector:
        own, applied = jnp.split(z, [self.states])
        if self.gives_force:
            return self.force(q, v, t, p, applied, *[own] * bool(self.states))
        rates = self.rates(q, v, t, p, applied, own) if self.rates else own
        return jnp.append(jnp.asarray(rates, z.dtype), (u - applied) / p[LAG])
