"""A mechanical system, defined by its Lagrangian."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxpend._arguments import is_traced, real_array
from jaxpend._errors import InputError, check_choice, unknown_name
from jaxpend._precision import in_float64
from jaxpend._text import printable
from jaxpend.mechanics import constraints, dynamics, euler_lagrange, parameters, reactions
from jaxpend.mechanics.bodies import Mechanism
from jaxpend.mechanics.dynamics import bound_lagrangian
from jaxpend.mechanics.euler_lagrange import Matrix, Scalar, Vector
from jaxpend.mechanics.events import Event, as_events
from jaxpend.mechanics.inspection import inspect
from jaxpend.mechanics.names import as_names, as_vector, wrong_shape
from jaxpend.mechanics.parameters import Declaration, Params

RATE_SUFFIX = "_dot"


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
        constraint: `g(q, t, p)`, a number or a vector that is held at zero.
        friction: `friction(q, v, t, p)`, the largest force of dry friction on each coordinate. Or a
            tuple `(rates, limits)` for contacts that slip at other rates, such as `v[1] - v[0]`.
        dry_friction: Its law: "stick", the default, or "smooth", which creeps below the parameter
            `v_slip`, or 0.01.
        events: `jp.Event`s with a jump that belong to the mechanism, such as its stops.
        period: `period(p)`, the period of its drive in s, for stroboscopic sections.
        points: `points(q, t, p)`, the places of the joints, (k, 2) or (k, 3), with the last axis
            up. Animations join them in order, but not across a row of NaN.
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
    constraint: Callable[..., Any] | None = eqx.field(static=True)
    friction: Callable[..., Any] | None = eqx.field(static=True)
    dry_friction: str | None = eqx.field(static=True)
    events: tuple[Event, ...] = eqx.field(static=True)
    period: Callable[..., Any] | None = eqx.field(static=True)
    points: Callable[..., Any] | None = eqx.field(static=True)
    coords: tuple[str, ...] = eqx.field(static=True)
    angles: tuple[str, ...] = eqx.field(static=True)
    inputs: tuple[str, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)
    _hanging: tuple[float, ...] = eqx.field(static=True)
    _upright: tuple[float, ...] = eqx.field(static=True)
    _declarations: tuple[Declaration, ...] = eqx.field(static=True)
    _reads_time: bool = eqx.field(static=True)
    _constraints: int = eqx.field(static=True)
    _contacts: int = eqx.field(static=True)
    _semidefinite: bool = eqx.field(static=True)

    @in_float64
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
        constraint: Callable[..., Any] | None = None,
        friction: Callable[..., Any] | None = None,
        dry_friction: str | None = None,
        events: Sequence[Event] = (),
        period: Callable[..., Any] | None = None,
        points: Callable[..., Any] | None = None,
        hanging: Any = None,
        upright: Any = None,
        positive: Sequence[str] = (),
        nonnegative: Sequence[str] = (),
        name: str = "system",
    ) -> None:
        self.lagrangian, self.dissipation, self.force = lagrangian, dissipation, force
        self.name, self.points, self.constraint = str(name), points, constraint
        self.friction, self.dry_friction = friction, _law(friction, dry_friction)
        self.events, self.period = as_events(events), period
        if not all(event.jump for event in self.events):
            raise InputError("A system's own events must jump. Pass the others to jp.simulate.")
        self.coords = as_names("coords", coords)
        self.angles = as_names("angles", angles)
        self.inputs = as_names("inputs", inputs)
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
        as_names("coords, their rates and params", (*self.coords, *self.rates, *params))
        signs = dict.fromkeys(as_names("nonnegative", nonnegative), "nonnegative")
        signs |= dict.fromkeys(as_names("positive", positive), "positive")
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
        self._reads_time, self._constraints, self._contacts, self._semidefinite = inspect(self)

    @classmethod
    def from_bodies(
        cls,
        bodies: Callable[..., Any],
        coords: Sequence[str],
        params: Mapping[str, Any] | None = None,
        *,
        gravity: Any = None,
        springs: Callable[..., Any] | None = None,
        potential: Callable[..., Any] | None = None,
        **options: Any,
    ) -> Self:
        """Return the system of some rigid bodies, which can then be drawn too.

        Args:
            bodies: `bodies(q, t, p)`, a list of `jp.Body`, all in two dimensions or all in three.
            coords: The names of the coordinates.
            params: The parameters.
            gravity: The acceleration down the last axis, or a vector, or the name of a parameter
                that holds one of these. By default the parameter `g`, or 9.81 if there is none.
            springs: `springs(q, t, p)`, a list of `jp.Spring`.
            potential: `potential(q, t, p)`, any further potential energy.
            **options: The other arguments of `jp.System`.
        """
        mechanism = Mechanism.of(bodies, springs, potential, gravity, params)
        options.setdefault("points", mechanism)
        return cls(mechanism.lagrangian, coords, params, **options)

    @property
    def rates(self) -> tuple[str, ...]:
        """The names of the coordinates' rates."""
        return tuple(coord + RATE_SUFFIX for coord in self.coords)

    @property
    def _time_dependent(self) -> bool:
        """Whether its functions read the time, as they compute now."""
        from jaxpend.mechanics.snapshot import snapshot

        return snapshot(self)._reads_time

    @property
    def hanging(self) -> np.ndarray:
        """The position of rest."""
        return np.array(self._hanging)

    @property
    def upright(self) -> np.ndarray:
        """The inverted position."""
        return np.array(self._upright)

    @in_float64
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

    @in_float64
    def mass_matrix(self, q: Any, v: Any = None, *, t: Any = 0.0) -> Matrix:
        """Return M = ∂²L/∂v²."""
        return euler_lagrange.mass_matrix(bound_lagrangian(self), *self._state(q, v, t))

    @in_float64
    def coriolis(self, q: Any, v: Any, *, t: Any = 0.0) -> Matrix:
        """Return the Christoffel matrix C: C v is the Coriolis and centrifugal force."""
        return euler_lagrange.christoffel_matrix(bound_lagrangian(self), *self._state(q, v, t))

    @in_float64
    def momentum(self, q: Any, v: Any, *, t: Any = 0.0) -> Vector:
        """Return the generalized momentum ∂L/∂v."""
        return euler_lagrange.momentum(bound_lagrangian(self), *self._state(q, v, t))

    @in_float64
    def energy(self, q: Any, v: Any, *, t: Any = 0.0) -> Scalar:
        """Return v·∂L/∂v − L, which is kinetic plus potential energy for a usual mechanism."""
        return euler_lagrange.energy(bound_lagrangian(self), *self._state(q, v, t))

    @in_float64
    def acceleration(self, q: Any, v: Any, u: Any = None, *, t: Any = 0.0) -> Vector:
        """Return the coordinates' second derivatives under the input `u`, zero if not given."""
        return self._solve(q, v, u, t)[1]

    @in_float64
    def constraint_force(self, q: Any, v: Any, u: Any = None, *, t: Any = 0.0) -> Vector:
        """Return the generalized force that the constraints exert, (∂g/∂q)ᵀ λ."""
        terms, _, forces = self._solve(q, v, u, t)
        return terms.rows[: self._constraints].T @ forces[: self._constraints]

    @in_float64
    def inverse_dynamics(self, q: Any, v: Any, a: Any, *, t: Any = 0.0) -> Vector:
        """Return the generalized force to add, at zero input, for the acceleration `a`."""
        terms = dynamics.terms(self, *self._state(q, v, t), as_vector("u", None, self.inputs))
        a, force = as_vector("a", a, self.coords), terms.f
        if len(terms.rates):
            slips = jnp.where(terms.rates == 0, terms.rows @ a + terms.bias, terms.rates)
            modes = jnp.sign(slips[self._constraints :])
            force += terms.rows.T @ reactions.accelerate(terms, modes)[1]
        return terms.M @ a - force

    @in_float64
    def project(self, q: Any, v: Any = None, *, t: Any = 0.0) -> tuple[Vector, Vector]:
        """Return a position near q that holds the constraints, and the rates nearest to v there."""
        q, v, t = self._state(q, v, t)
        moved = constraints.completed(self, q, v, t)
        if not is_traced(moved) and not np.isfinite(moved).all():
            where = f"at q = {np.asarray(q)}"
            raise InputError(
                constraints.why_dependent(self, q, t, where)
                or f"No position that holds the constraints was found near q = {np.asarray(q)}. "
                "Give a nearer one, and check that the parameters let the mechanism close."
            )
        return moved

    def _solve(self, q: Any, v: Any, u: Any, t: Any) -> tuple[reactions.Terms, Vector, Vector]:
        q, v, t = self._state(q, v, t)
        terms = dynamics.terms(self, q, v, t, as_vector("u", u, self.inputs))
        modes = jnp.sign(terms.rates[self._constraints :])
        modes = reactions.settle(terms, modes, modes == 0) if self._contacts else modes
        a, forces = reactions.accelerate(terms, modes)
        if not is_traced(a) and not np.isfinite(a).all():
            where = f"at q = {np.asarray(q)}"
            raise InputError(
                constraints.why_dependent(self, q, t, where)
                or dynamics.why_no_acceleration(terms.M, self.coords, where)
            )
        return terms, a, forces

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            return f"{value:g}" if isinstance(value, float) else eqx.tree_pformat(value)

        params = ", ".join(f"{d.name}={brief(self.params[d.name])}" for d in self._declarations)
        inputs = f"; inputs {', '.join(self.inputs)}" if self.inputs else ""
        return printable(f"<{self.name}: coordinates {', '.join(self.coords)}{inputs}; {params}>")

    def _state(self, q: Any, v: Any, t: Any) -> tuple[Vector, Vector, Scalar]:
        if batched := parameters.batch_sizes(self._declarations, self.params):
            raise InputError(
                f"Parameter {next(iter(batched))} holds a batch, but this method is for one "
                "state of one system. Use jax.vmap over with_params."
            )
        time = jnp.asarray(real_array("t", t), dtype=float)
        if time.ndim:
            raise InputError(f"t must be one time, not of shape {time.shape}. Use jax.vmap.")
        return as_vector("q", q, self.coords), as_vector("v", v, self.coords), time

    def _position(self, name: str, value: Any, default: list[float]) -> tuple[float, ...]:
        position = np.atleast_1d(real_array(name, default if value is None else value))
        if position.shape != (len(self.coords),):
            raise wrong_shape(name, position.shape, self.coords)
        return tuple(position.tolist())


def with_raw_params(system: System, params: Params) -> Any:
    """Return a copy of `system` that holds `params` as they are, unchecked."""
    return _changed(system, params=params)


def _changed(system: System, **fields: Any) -> Any:
    copy = object.__new__(type(system))  # eqx.tree_at would sort the parameters' names
    vars(copy).update(vars(system), **fields)
    return copy


def same_structure(a: System, b: System) -> bool:
    """Tell whether two systems differ only in the values of their parameters."""
    names = [field.name for field in dataclasses.fields(System) if field.name != "params"]
    return all(getattr(a, name) == getattr(b, name) for name in names)


def without_sticking(system: System) -> System:
    """Return the system without the contacts that can stick, which have no linear form."""
    if not system._contacts:
        return system
    return _changed(system, friction=None, dry_friction=None, _contacts=0)


def _law(friction: Any, dry_friction: str | None) -> str | None:
    if dry_friction is None:
        return None if friction is None else "stick"
    check_choice("dry_friction", dry_friction, ("stick", "smooth"))
    if friction is None:
        raise InputError("dry_friction names the law of friction=, which is missing. Give both.")
    return dry_friction
