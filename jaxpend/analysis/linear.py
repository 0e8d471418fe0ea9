"""The equations as a linear system: near an equilibrium, or everywhere with varying matrices."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxpend._arguments import is_traced, real_array
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.analysis.plant import Plant, listed
from jaxpend.engines.choice import to_numpy
from jaxpend.engines.model import simplified_equations
from jaxpend.engines.structure import MOST_CACHED, Structure, flatten, unflatten
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.definition import without_sticking
from jaxpend.mechanics.dynamics import equations_of_motion
from jaxpend.mechanics.state import State
from jaxpend.mechanics.system import System
from jaxpend.results.summary import Table, matrix_text
from jaxpend.simulation.checks import check_start, check_unbatched, diagnose_start

# Twelve points integrate a wave over two turns to rounding.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
# While the slopes change by less than this share the quadrature is exact, and a correction would
# only divide rounding by a short way.
_STRAIGHT = 1e-4


class Linearization(NamedTuple):
    """dx/dt = A x + B u and y = C x + D u, where y is the state. `control.ss(*this)` takes it.

    Attributes:
        A: The slope of dx/dt by the state x = (q, v), (2n, 2n).
        B: Its slope by the inputs, (2n, inputs).
        C: The identity, (2n, 2n).
        D: Zeros, (2n, inputs).
    """

    A: Any
    B: Any
    C: Any
    D: Any

    def __repr__(self) -> str:
        return repr(_matrices("dx/dt = A x + B u", A=self.A, B=self.B))

    def _repr_html_(self) -> str:
        return _matrices("dx/dt = A x + B u", A=self.A, B=self.B).html()


class StateDependent(NamedTuple):
    """dx/dt = A (x − x0) + B u + c, exactly.

    Attributes:
        A: The matrix of the state x = (q, v), (2n, 2n).
        B: That of the inputs, (2n, inputs).
        c: The rest, (2n,); zero if x0 is an equilibrium.
    """

    A: Any
    B: Any
    c: Any

    def __repr__(self) -> str:
        return repr(_matrices("dx/dt = A (x − x0) + B u + c", **self._asdict()))

    def _repr_html_(self) -> str:
        return _matrices("dx/dt = A (x − x0) + B u + c", **self._asdict()).html()


def _matrices(title: str, **arrays: Any) -> Table:
    return Table(title, {name: matrix_text(x) for name, x in arrays.items()})


def constant_input(system: System, u: Any) -> Any:
    if u is not None and not system.inputs:
        raise InputError(f"u is given, but {system.name} has no inputs.")
    values = np.zeros(len(system.inputs)) if u is None else real_array("u", u).reshape(-1)
    if len(values) != len(system.inputs):
        raise InputError(
            f"u has {len(values)} values, but the inputs are {', '.join(system.inputs)}."
        )
    return values


def _one_time(t: Any) -> Any:
    if (t := real_array("t", t)).ndim:
        raise InputError(f"t must be one time, not of shape {t.shape}. Use jax.vmap.")
    return t


def check_equilibrium(plant: Plant, q: np.ndarray, u: np.ndarray, t: float) -> None:
    if cause := plant.imbalance(q, u, t):
        raise InputError(
            f"q = {listed(q)} is no equilibrium: {cause}. Choose one of the system's equilibria, "
            "or give the constant input that holds it."
        )


@in_float64
def linearize(system: System, q: Any, u: Any = None, *, t: Any = 0.0) -> Linearization:
    """Return the linear system for small motions about an equilibrium.

    Args:
        system: The system.
        q: The equilibrium, such as `system.upright`.
        u: The constant input that holds it there; zero by default.
        t: The time at which to freeze a system that reads it.
    """
    check_unbatched(system, "linearize")
    q, u = check_start("q", q, system.coords, batch=False), constant_input(system, u)
    system, size, t = without_sticking(system), 2 * len(q), _one_time(t)
    if is_traced((system, q, u, t)):

        def rate(x: Any, u: Any) -> Any:
            q, v = jnp.split(x, 2)
            return jnp.concatenate(
                [
                    v,
                    solve_definite(
                        *equations_of_motion(system, State(q, v, q[:0]), jnp.asarray(t, float), u)[
                            :2
                        ]
                    ),
                ]
            )

        A, B = jax.jacfwd(rate, (0, 1))(jnp.concatenate([q, 0 * q]), jnp.asarray(u, float))
    else:
        plant = Plant(system)
        check_equilibrium(plant, q, u, float(t))
        _, A, B = plant.at_rest(q, u, float(t))
    return Linearization(A, B, np.eye(size), np.zeros((size, len(u))))


@in_float64
def sdc(system: System, q: Any, v: Any, about: Any = None, *, t: Any = 0.0) -> StateDependent:
    """Return the state-dependent coefficients at one state. `jit`, `vmap` and `grad` go through it.

    A is [[0, I], [−M⁻¹K, −M⁻¹C]], where K and C are the means of the forces' slopes on the way
    from x0. At an equilibrium x0, c is zero, and A and B there are those of `linearize`.

    Args:
        system: A system whose force is linear in its inputs.
        q: The coordinates.
        v: Their rates.
        about: x0: a position, at rest, or a whole state. Zero by default.
        t: The time.
    """
    check_unbatched(system, "sdc")
    if system._contacts:
        raise InputError("Friction that sticks has no exact A(x). Use dry_friction='smooth'.")
    q, v = (check_start(name, x, system.coords, batch=False) for name, x in (("q", q), ("v", v)))
    t = _one_time(t)
    x0 = np.zeros(len(q)) if about is None else real_array("about", about).reshape(-1)
    if len(x0) not in (len(q), 2 * len(q)):
        raise InputError(
            f"about must be a position of {len(q)} values or a state of {2 * len(q)}, not "
            f"{len(x0)}."
        )
    structure, numbers = flatten(system)
    found = _compiled(structure)(numbers, q, v, x0, t)
    if not is_traced(found) and not all(np.isfinite(x).all() for x in to_numpy(found)):
        if np.isfinite(found.B).all() and not np.isfinite(found.c).all() and len(found.B.T):
            raise InputError(
                f"The forces are not finite at x0 = {listed(x0)}. Name another with about=."
            )
        raise diagnose_start(
            system, State(q, v, np.zeros(0)), t, "on the way from x0", found.A.dtype
        )[0]
    return to_numpy(found)


@functools.lru_cache(MOST_CACHED)
def _compiled(structure: Structure) -> Any:
    check_linear_in_input(structure)

    @jax.jit
    def coefficients(numbers: Any, *rest: Any) -> StateDependent:
        p = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, numbers)])
        return state_dependent(structure, *(jnp.asarray(x, float) for x in (p, *rest)))

    return coefficients


def check_linear_in_input(structure: Structure) -> None:
    numbers = [np.zeros(shape) for shape in structure.shapes]
    system: System = structure.combine(numbers)

    def slope(u: Any, numbers: Any, q: Any, t: Any) -> Any:
        force: Any = system.force
        return jax.jacfwd(
            lambda u: jnp.asarray(force(q, q, t, structure.combine(numbers).params, u), float)
        )(u)

    if system.inputs:
        jaxpr = jax.make_jaxpr(slope)(
            np.zeros(len(system.inputs)), numbers, system.hanging, np.zeros(())
        ).jaxpr
        if dce_jaxpr(jaxpr, True)[1][0]:
            raise InputError(
                "The force is not linear in the input, so there is no matrix B(x). Make the input "
                "the force itself, and apply the limit or the law in the controller."
            )


def state_dependent(
    structure: Structure, p: Any, q: Any, v: Any, x0: Any, t: Any
) -> StateDependent:
    """Return the coefficients of the system whose numbers are the vector p."""
    n, inputs = len(q), len(unflatten(structure, p).inputs)
    terms, off = simplified_equations(structure, q.dtype), jnp.zeros(inputs, q.dtype)
    q0, v0 = x0[:n], x0[n:] if len(x0) > n else jnp.zeros_like(v)

    def force(q: Any, v: Any, u: Any = off) -> Any:
        return terms(p, jnp.concatenate([q, v]), t, u)[1]

    M = terms(p, jnp.concatenate([q, v]), t, off)[0]
    by_q, at_origin = _secant(lambda q: force(q, v0), q0, q, jnp.diag(M))
    by_v, _ = _secant(lambda v: force(q, v), v0, v, jnp.diag(M))
    columns = jnp.column_stack([by_q, by_v, jax.jacfwd(force, 2)(q, v, off), at_origin])
    solved = jax.vmap(solve_definite, (None, 1), 1)(M, columns)
    top = jnp.eye(n, solved.shape[1], n).at[:, -1].set(v0)
    whole = jnp.concatenate([top, solved])
    return StateDependent(whole[:, : 2 * n], whole[:, 2 * n : -1], whole[:, -1])


def _secant(f: Any, a: Any, b: Any, masses: Any) -> tuple[Any, Any]:
    """Return S with f(b) − f(a) = S (b − a), and f(a).

    What the quadrature misses is shared among the columns by their masses.
    """
    way = b - a
    shares = jnp.asarray(np.r_[0, 1, (_NODES + 1) / 2], way.dtype)
    slopes, values = jax.vmap(jax.jacfwd(lambda x: (f(x),) * 2, has_aux=True))(
        a + shares[:, None] * way
    )
    mean = jnp.sum(slopes[2:] * jnp.asarray(_WEIGHTS / 2, way.dtype)[:, None, None], axis=0)
    missed, square = values[1] - values[0] - jnp.sum(mean * way, axis=1), jnp.sum(masses * way**2)

    def work(forces: Any) -> Any:
        """Return the size of some forces, in one unit for all coordinates."""
        return jnp.max(jnp.abs(forces) / jnp.sqrt(masses))

    steepest = jnp.abs(slopes).max(axis=0)
    terms = jnp.abs(values[:2]).sum(axis=0) + jnp.sum(steepest * (jnp.abs(a) + jnp.abs(b)), axis=1)
    bent = jnp.abs(missed) + jnp.sum(jnp.ptp(slopes, axis=0) * jnp.abs(way), axis=1)
    far = (work(bent) > _STRAIGHT * work(jnp.sum(steepest * jnp.abs(way), axis=1))) & (
        work(missed) > 4 * jnp.finfo(way.dtype).eps * work(terms)
    )
    share = masses * way * jnp.where(far, 1 / jnp.where(far, square, 1), 0)
    return mean + jnp.outer(missed, share), values[0]
