"""The Lagrangian and the drawing of a mechanism, from where its bodies are."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpend._arguments import is_traced, real_array
from jaxpend._errors import InputError, check_choice
from jaxpend._types import Matrix, Params, PyTree, Scalar, UserFunction, Vector
from jaxpend.mechanics.reactions import times
from jaxpend.mechanics.records import record, static

STANDARD_GRAVITY = 9.81


class Body(NamedTuple):
    """A rigid body, or without an inertia a point mass.

    Attributes:
        mass: In kg.
        position: Of its centre of mass: (x, y) or (x, y, z), with the last axis up.
        inertia: About that centre. A number in two dimensions; in three, the moments about its own
            three axes or a 3×3 matrix.
        orientation: An angle in two dimensions. In three, the matrix whose columns are its own
            axes, or a `jax.scipy.spatial.transform.Rotation`.
        outline: The points to join when it is drawn. By default a line leads to it from the body
            before, or from the origin.

    Examples:
        >>> jp.Body(mass=2.0, position=[0.0, -1.0]).mass
        2.0
    """

    mass: Any
    position: Any
    inertia: Any = None
    orientation: Any = None
    outline: Any = None


class Spring(NamedTuple):
    """A linear spring between the points `a` and `b`, which is relaxed at `length`.

    Examples:
        >>> jp.Spring([0, 0], [1, 0], stiffness=50).length
        0.0
    """

    a: Any
    b: Any
    stiffness: Any
    length: Any = 0.0


@record
class Mechanism:
    """The functions of `System.from_bodies`. Calling it gives the points that draw the bodies."""

    bodies: Callable[..., Any]
    springs: Callable[..., Any] | None
    potential: Callable[..., Any] | None
    gravity: str | float | tuple[float, ...] = static()

    FUNCTIONS: ClassVar = ("bodies", "springs", "potential")

    @classmethod
    def of(
        cls,
        bodies: UserFunction,
        springs: UserFunction | None,
        potential: UserFunction | None,
        gravity: Any,
        params: Mapping[str, PyTree] | None,
    ) -> "Mechanism":
        for name, given in (("bodies", bodies), ("springs", springs), ("potential", potential)):
            if not callable(given) and (given is not None or name == "bodies"):
                raise InputError(f"{name} must be a function {name}(q, t, p).")
        names = params if isinstance(params, Mapping) else {}
        if gravity is None:
            gravity = "g" if "g" in names else STANDARD_GRAVITY
        if isinstance(gravity, str):
            check_choice("parameter in gravity:", gravity, names)
        elif is_traced(gravity):
            raise InputError("To vary gravity, make it a parameter and give that one's name.")
        else:
            values = real_array("gravity", gravity)
            gravity = tuple(values.ravel().tolist()) if values.ndim else float(values)
        return cls(bodies, springs, potential, gravity)

    def lagrangian(self, q: Vector, v: Vector, t: Scalar, p: Params) -> Scalar:
        at, along = (q, t), (v, jnp.ones_like(t))
        bodies, rates = jax.jvp(lambda q, t: self._bodies(q, t, p), at, along)
        g = self._gravity(p, bodies[0].position)
        L = sum(
            body.mass * jnp.sum(rate.position**2 / 2 + g * body.position) + _spin(body, rate)
            for body, rate in zip(bodies, rates, strict=True)
        )
        for spring in self._springs(q, t, p):
            square = jnp.sum((spring.b - spring.a) ** 2)
            # A spring of no length pulls smoothly through zero, where the root has no slope.
            distance = jnp.sqrt(jnp.where(spring.length == 0, 1, square))
            stretch = jnp.where(spring.length == 0, square, (distance - spring.length) ** 2)
            L -= spring.stiffness * stretch / 2
        return jnp.asarray(L if self.potential is None else L - self.potential(q, t, p))

    def __call__(self, q: Vector, t: Scalar, p: Params) -> Matrix:
        bodies = self._bodies(q, t, p)
        last, strokes = jnp.zeros_like(bodies[0].position), []
        for body in bodies:
            line = jnp.stack([last, body.position]) if body.outline is None else body.outline
            strokes += [line, jnp.full_like(line[:1], jnp.nan)]
            last = body.position
        return jnp.concatenate(strokes[:-1] if len(bodies) > 1 else [strokes[0], strokes[0][-1:]])

    def spring_ends(self, q: Vector, t: Scalar, p: Params) -> Any:
        """Return the two ends of each spring, (springs, 2, axes)."""
        return jnp.array([[spring.a, spring.b] for spring in self._springs(q, t, p)])

    def _gravity(self, p: Params, like: Vector) -> Vector:
        g = jnp.asarray(p[self.gravity] if isinstance(self.gravity, str) else self.gravity)
        if g.shape not in ((), like.shape):
            raise InputError(f"gravity must be a number, or {len(like)} like a body's position.")
        return (g if g.ndim else -g * np.eye(len(like))[-1]).astype(like.dtype)

    def _bodies(self, q: Vector, t: Scalar, p: Params) -> list[Body]:
        bodies = [_in_arrays(x, q.dtype) for x in _listed("bodies", self.bodies(q, t, p), Body)]
        shape = bodies[0].position.shape
        for k, body in enumerate(bodies):
            if cause := _fault(body, shape):
                raise InputError(f"Body {k} of bodies(q, t, p): {cause}.")
        return bodies

    def _springs(self, q: Vector, t: Scalar, p: Params) -> list[Spring]:
        if self.springs is None:
            return []
        given, shape = self.springs(q, t, p), self._bodies(q, t, p)[0].position.shape
        springs = [_in_arrays(x, q.dtype) for x in _listed("springs", given, Spring)]
        for k, spring in enumerate(springs):
            if [x.shape for x in spring] != [shape, shape, (), ()]:
                raise InputError(
                    f"Spring {k} needs two ends of {shape[0]} components, a stiffness and a length."
                )
        return springs


def _listed(name: str, given: PyTree, kind: type) -> list[Any]:
    items = [given] if isinstance(given, kind) else given
    if not isinstance(items, list | tuple) or not items or {*map(type, items)} != {kind}:
        raise InputError(f"{name}(q, t, p) must return a list of jp.{kind.__name__}.")
    return list(items)


def _in_arrays(item: Any, dtype: DTypeLike) -> Any:
    fields = (x.as_matrix() if hasattr(x, "as_matrix") else x for x in item)
    return type(item)(*(None if x is None else jnp.asarray(x, dtype) for x in fields))


def _fault(body: Body, shape: tuple[int, ...]) -> str | None:
    if body.position.shape != shape or shape not in ((2,), (3,)):
        return "every position must be (x, y), or every one (x, y, z)"
    if body.mass.ndim:
        return "its mass must be one number"
    if body.outline is not None and body.outline.shape[1:] != shape:
        return f"its outline must be a list of points of {shape[0]} components"
    if body.inertia is None:
        return None
    if body.orientation is None:
        return "it has an inertia, so give its orientation too"
    if shape == (2,) and (body.inertia.ndim or body.orientation.ndim):
        return "in two dimensions its inertia is one number, and its orientation one angle"
    if shape == (3,) and body.inertia.shape not in ((3,), (3, 3)):
        return "in three dimensions its inertia is three moments, or a 3×3 matrix"
    if shape == (3,) and body.orientation.shape != (3, 3):
        return "in three dimensions its orientation is a 3×3 matrix, or a Rotation"
    return None


def _spin(body: Body, rate: Body) -> Any:
    """Return the kinetic energy of rotation."""
    if body.inertia is None:
        return 0.0
    if not body.inertia.ndim:
        return body.inertia * rate.orientation**2 / 2
    # Rᵀ dR/dt is the cross product with the angular velocity in the body's own axes.
    R, dR = body.orientation, rate.orientation
    omega = jnp.stack([times(R[:, i], dR[:, j]) for i, j in ((2, 1), (0, 2), (1, 0))])
    momentum = body.inertia * omega if body.inertia.ndim == 1 else times(body.inertia, omega)
    return times(omega, momentum) / 2
