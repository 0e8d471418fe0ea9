"""A mechanical system, defined by its Lagrangian."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, real_array
from jaxpend._errors import InputError, check_choice, unknown_name
from jaxpend.mechanics import euler_lagrange, parameters
from jaxpend.mechanics.cholesky import solve_definite
from jaxpend.mechanics.euler_lagrange import Matrix, Scalar, Vector
from jaxpend.mechanics.parameters import Declaration, Params, SuggestingDict, as_jax
from jaxpend.mechanics.signatures import check_function, uses_argument

RATE_SUFFIX = "_dot"
_MOST_POINTS = 1000


class System(eqx.Module):
    """A mechanism with n coordinates that obeys d/dt ∂L/∂v − ∂L/∂q = Q − ∂R/∂v.

    Units are SI and angles are radians. The leaves of this pytree are its parameters.

    Args:
        lagrangian: `L(q, v, t, p)`, a scalar. Its mass matrix ∂²L/∂v² must be positive definite.
        coords: The names of the coordinates. The rate of `theta` is called `theta_dot`.
        params: Named numbers, arrays or pytrees, passed to each function as the dict `p`.
        angles: The coordinates that are angles.
        dissipation: Rayleigh's function `R(q, v, t, p)`, a scalar.
        inputs: The names of the inputs.
        force: The generalized force `Q(q, v, t, p, u)`, of shape (n,).
        points: `points(q, t, p)`, the places of the joints, (k, 2) or (k, 3), with the last axis
            up. Animations join them in order.
        hanging: The position of rest; q = 0 by default.
        upright: The inverted position; by default each angle is π and the rest 0.
        positive: Parameters that must be above zero, such as lengths.
        nonnegative: Parameters that may be zero but not below, such as masses.
        name: What summaries and plots call the system.
    """

    params: Params
    lagrangian: Callable[..., Any] = eqx.field(static=True)
    dissipation: Callable[..., Any] | None = eqx.field(static=True)
    force: Callable[..., Any] | None = eqx.field(static=True)
    points: Callable[..., Any] | None = eqx.field(static=True)
    coords: tuple[str, ...] = eqx.field(static=True)
    angles: tuple[str, ...] = eqx.field(static=True)
    inputs: tuple[str, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)
    _hanging: tuple[float, ...] = eqx.field(static=True)
    _upright: tuple[float, ...] = eqx.field(static=True)
    _declarations: tuple[Declaration, ...] = eqx.field(static=True)
    _time_dependent: bool = eqx.field(static=True)

    def __init__(
        self,
        lagrangian: Callable[..., Any],
        coords: Sequence[str],
        params: Mapping[str, Any] | None = None,
        *,
        angles: Sequence[str] = (),
        dissipation: Callable[..., Any] | None = None,
        inputs: Sequence[str] = (),
        force: Callable[..., Any] | None = None,
        points: Callable[..., Any] | None = None,
        hanging: Any = None,
        upright: Any = None,
        positive: Sequence[str] = (),
        nonnegative: Sequence[str] = (),
        name: str = "system",
    ) -> None:
        self.lagrangian, self.dissipation, self.force = lagrangian, dissipation, force
        self.name, self.points = str(name), points
        self.coords = _names("coords", coords)
        self.angles = _names("angles", angles)
        self.inputs = _names("inputs", inputs)
        if not self.coords:
            raise InputError("coords is empty. Name each coordinate, as in coords=('theta',).")
        for angle in self.angles:
            check_choice("coordinate in angles", angle, self.coords)
        if self.inputs and force is None:
            raise InputError(
                "The system has inputs but no force. Say how they act, as in "
                "force=lambda q, v, t, p, u: u."
            )

        if not isinstance(params, Mapping | None):
            raise InputError("params must be a dict of named values, as in {'m': 1.0}.")
        params = params or {}
        _names("coords, their rates and params", (*self.coords, *self.rates, *params))
        signs = dict.fromkeys(_names("nonnegative", nonnegative), "nonnegative")
        signs |= dict.fromkeys(_names("positive", positive), "positive")
        for key in signs:
            check_choice("parameter", key, params)
        self.params = {key: parameters.normalize(key, value) for key, value in params.items()}
        self._declarations = tuple(
            parameters.declare(key, value, signs.get(key)) for key, value in self.params.items()
        )
        for declaration in self._declarations:
            parameters.check_sign(declaration, self.params[declaration.name])

        inverted = [math.pi * (coord in self.angles) for coord in self.coords]
        self._hanging = self._position("hanging", hanging, [0.0] * len(self.coords))
        self._upright = self._position("upright", upright, inverted)
        self._time_dependent = self._check_functions()

    @property
    def rates(self) -> tuple[str, ...]:
        """The names of the coordinates' rates."""
        return tuple(coord + RATE_SUFFIX for coord in self.coords)

    @property
    def hanging(self) -> np.ndarray:
        return np.array(self._hanging)

    @property
    def upright(self) -> np.ndarray:
        return np.array(self._upright)

    def with_params(self, /, **changes: Any) -> Self:
        """Return a copy with some parameters changed. One more leading axis makes a batch."""
        declared = {declaration.name: declaration for declaration in self._declarations}
        params = {key: self.params[key] for key in declared}
        for key, value in changes.items():
            if key not in declared:
                raise unknown_name("parameter", key, declared)
            if len(declared[key].shapes) == 1 and isinstance(value, list | tuple):
                value = value if isinstance(params[key], list | tuple) else real_array(key, value)
            params[key] = parameters.normalize(key, value)
            parameters.check_sign(declared[key], params[key])
        parameters.common_batch(parameters.batch_sizes(self._declarations, params))
        return with_raw_params(self, params)

    def mass_matrix(self, q: Any, v: Any = None, *, t: Any = 0.0) -> Matrix:
        """Return M = ∂²L/∂v²."""
        return euler_lagrange.mass_matrix(bound_lagrangian(self), *self._state(q, v, t))

    def coriolis(self, q: Any, v: Any, *, t: Any = 0.0) -> Matrix:
        """Return the Christoffel matrix C: C v is the Coriolis and centrifugal force."""
        return euler_lagrange.christoffel_matrix(bound_lagrangian(self), *self._state(q, v, t))

    def momentum(self, q: Any, v: Any, *, t: Any = 0.0) -> Vector:
        """Return the generalized momentum ∂L/∂v."""
        return euler_lagrange.momentum(bound_lagrangian(self), *self._state(q, v, t))

    def energy(self, q: Any, v: Any, *, t: Any = 0.0) -> Scalar:
        """Return v·∂L/∂v − L, which is kinetic plus potential energy for a usual mechanism."""
        return euler_lagrange.energy(bound_lagrangian(self), *self._state(q, v, t))

    def acceleration(self, q: Any, v: Any, u: Any = None, *, t: Any = 0.0) -> Vector:
        """Return the coordinates' second derivatives under the input `u`, zero if not given."""
        q, v, t = self._state(q, v, t)
        M, f, _ = equations_of_motion(self, q, v, t, _vector("u", u, self.inputs))
        a = solve_definite(M, f)
        if not is_traced(a) and not np.isfinite(a).all():
            raise InputError(why_no_acceleration(M, self.coords, f"at q = {np.asarray(q)}"))
        return a

    def inverse_dynamics(self, q: Any, v: Any, a: Any, *, t: Any = 0.0) -> Vector:
        """Return the generalized force to add, at zero input, for the acceleration `a`."""
        q, v, t = self._state(q, v, t)
        M, f, _ = equations_of_motion(self, q, v, t, _vector("u", None, self.inputs))
        return M @ _vector("a", a, self.coords) - f

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            return f"{value:g}" if isinstance(value, float) else eqx.tree_pformat(value)

        params = ", ".join(f"{d.name}={brief(self.params[d.name])}" for d in self._declarations)
        inputs = f"; inputs {', '.join(self.inputs)}" if self.inputs else ""
        return f"<{self.name}: coordinates {', '.join(self.coords)}{inputs}; {params}>"

    def _state(self, q: Any, v: Any, t: Any) -> tuple[Vector, Vector, Scalar]:
        if batched := parameters.batch_sizes(self._declarations, self.params):
            raise InputError(
                f"Parameter {next(iter(batched))} holds a batch, but this method is for one "
                "state of one system. Use jax.vmap over with_params."
            )
        time = jnp.asarray(real_array("t", t), dtype=float)
        if time.ndim:
            raise InputError(f"t must be one time, not of shape {time.shape}. Use jax.vmap.")
        return _vector("q", q, self.coords), _vector("v", v, self.coords), time

    def _position(self, name: str, value: Any, default: list[float]) -> tuple[float, ...]:
        position = np.atleast_1d(real_array(name, default if value is None else value))
        if position.shape != (len(self.coords),):
            raise _wrong_shape(name, position.shape, self.coords)
        return tuple(position.tolist())

    def _check_functions(self) -> bool:
        """Trace each of the user's functions, and tell whether any of them reads the time."""
        n = len(self.coords)
        state = (np.zeros(n), np.zeros(n), np.zeros(()))
        traces = []
        for name, function, extra, shapes in [
            ("lagrangian", self.lagrangian, (), ((),)),
            ("dissipation", self.dissipation, (), ((),)),
            ("force", self.force, (np.zeros(len(self.inputs)),), ((n,), ())[: 1 + (n == 1)]),
        ]:
            if function is None and name != "lagrangian":
                continue
            if not callable(function):
                raise InputError(f"{name} must be a function, not {type(function).__name__}.")

            def call(q: Any, v: Any, t: Any, *u: Any, function: Any = function) -> Any:
                return function(q, v, t, SuggestingDict(as_jax(self.params)), *u)

            signature = "q, v, t, p, u" if extra else "q, v, t, p"
            traces.append(check_function(name, signature, call, state + extra, shapes))
        if self.points is not None:
            points, p = self.points, SuggestingDict(as_jax(self.params))
            shapes = tuple((k, axes) for k in range(2, _MOST_POINTS) for axes in (2, 3))
            check_function("points", "q, t, p", lambda q, t: points(q, t, p), state[1:], shapes)
        return any(uses_argument(trace, 2) for trace in traces)


def with_raw_params(system: System, params: Params) -> Any:
    """Return a copy of `system` that holds `params` as they are, unchecked."""
    copy = object.__new__(type(system))  # eqx.tree_at would sort the names
    vars(copy).update(vars(system), params=params)
    return copy


def bound_lagrangian(system: System) -> euler_lagrange.Lagrangian:
    """Return L as a function of (q, v, t) alone."""
    return _bind(system.lagrangian, system.params)


def equations_of_motion(
    system: System, q: Vector, v: Vector, t: Scalar, u: jax.Array
) -> tuple[Matrix, Vector, Scalar]:
    """Return M and f of M a = f, and the power that flows into the system."""
    L = bound_lagrangian(system)
    Q = jnp.zeros_like(q)
    if system.force is not None:
        Q += jnp.asarray(system.force(q, v, t, as_jax(system.params), u), dtype=q.dtype)
    if system.dissipation is not None:
        Q -= jax.grad(_bind(system.dissipation, system.params), argnums=1)(q, v, t)
    M = euler_lagrange.mass_matrix(L, q, v, t)
    return M, euler_lagrange.internal_force(L, q, v, t) + Q, euler_lagrange.power(L, q, v, t, Q)


def why_no_acceleration(M: Matrix, coords: tuple[str, ...], where: str) -> str:
    """Explain an acceleration that is not finite, given the mass matrix there."""
    if not np.isfinite(M).all() or np.isfinite(solve_definite(M, jnp.ones(len(M), M.dtype))).all():
        return (
            f"The equations of motion are not finite {where}. Look for a division by zero, or a "
            "root, logarithm or norm taken at or below zero."
        )
    values, vectors = np.linalg.eigh(np.asarray(M, dtype=np.float64))
    coord = coords[int(np.argmax(np.abs(vectors[:, 0])))]
    if values[0] < -math.sqrt(np.finfo(M.dtype).eps) * np.abs(values).max():
        return (
            f"The mass matrix is not positive definite {where}: moving {coord} has negative "
            "kinetic energy. Check the signs of the masses, and that L is T − V."
        )
    return (
        f"The mass matrix is singular {where}: moving {coord} takes no kinetic energy. Give it "
        "mass or inertia, or start away from this singular position."
    )


def _bind(function: Callable[..., Any], params: Params) -> euler_lagrange.Lagrangian:
    p = as_jax(params)
    return lambda q, v, t: jnp.asarray(function(q, v, t, p), dtype=q.dtype)


def _names(argument: str, names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, Iterable) or isinstance(names, set | frozenset):
        raise InputError(f"{argument} must be a tuple of names, as in ('theta',), not {names!r}.")
    names = tuple(names)
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InputError(f"{argument} must be names in printable text, not {name!r}.")
        if names.count(name) > 1:
            raise InputError(f"The name {name!r} stands twice in {argument}. Rename one.")
    return names


def _vector(name: str, value: Any, names: tuple[str, ...]) -> Vector:
    if value is None:
        return jnp.zeros(len(names))
    vector = jnp.atleast_1d(jnp.asarray(real_array(name, value), dtype=float))
    if vector.shape != (len(names),):
        raise _wrong_shape(name, vector.shape, names)
    return vector


def _wrong_shape(name: str, shape: tuple[int, ...], names: tuple[str, ...]) -> InputError:
    return InputError(
        f"{name} must have shape ({len(names)},), one value for each of "
        f"({', '.join(names)}), not {shape}."
    )
