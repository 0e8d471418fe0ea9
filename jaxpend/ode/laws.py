"""Evaluate all of a trajectory's functions once, and visit their switches and features in order."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._types import PyTree, Scalar, Vector
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.records import record
from jaxpend.mechanics.state import State
from jaxpend.mechanics.structure import traced_once
from jaxpend.mechanics.switches import Trait, is_plain, on_branches
from jaxpend.ode.drive import Drive

# The arguments of each function, and how often the equations of motion differentiate it.
LAWS = {
    "lagrangian": ("qvtp", 1),
    "dissipation": ("qvtp", 1),
    "force": ("qvtpuz", 0),
    "state_rates": ("qvtpuz", 0),
    "constraint": ("qtp", 2),
    "friction": ("qvtp", 0),
    "velocity_constraint": ("qvtp", 1),
    "contact": ("qtp", 2),
    "noise": ("qvtp", 0),
}
INPUT = "input"

# From the arguments of some switches and their places, to their branches.
Decide = Callable[[Vector, np.ndarray], Vector]


@record
class Laws:
    """A system, its input, and further functions of (q, v, t, p) that are watched."""

    system: Definition
    drive: Drive
    watched: tuple[Any, ...]


class Instant(NamedTuple):
    """Where the laws are evaluated."""

    t0: Scalar
    elapsed: Scalar
    x: State
    row: Vector
    memory: Vector


class Site(NamedTuple):
    """One operation of a function, which is a switch in each of its elements."""

    law: str
    size: int
    trait: Trait  # of its argument
    stairs: bool


class Use(NamedTuple):
    """The switches that a site's elements are, and with which sign."""

    places: np.ndarray
    signs: np.ndarray
    first: np.ndarray  # the elements that no earlier one has the switch of


class Visit:
    """One evaluation. Branches are `given`, and `decide` may change each as it is first met."""

    def __init__(
        self, uses: Sequence[Use | None], given: Vector, decide: Decide | None = None
    ) -> None:
        self._uses, self._decide, self._given = iter(uses), decide, given
        self.branches, self.arguments = given if decide is None else given[:0], [given[:0]]
        self.features: list[tuple[jax.Array, jax.Array | None]] = []

    def switch(self, x: jax.Array, trait: Trait, stairs: bool) -> tuple[int, jax.Array | None]:
        if (use := next(self._uses)) is None:
            return -1, None
        new = picked(x.ravel(), use.first).astype(self._given.dtype)
        new = jnp.where(jnp.isfinite(new), new, jnp.where(new > 0, 1, -1))
        self.arguments.append(new)
        if self._decide and len(new):
            self.branches = jnp.append(self.branches, self._decide(new, use.places[use.first]))
        branches = picked(self.branches, use.places) * use.signs
        return -1, branches.reshape(x.shape).astype(x.dtype)

    def feature(self, distance: jax.Array, quotient: jax.Array | None) -> None:
        self.features.append((distance, quotient))


class SiteListing:
    """An evaluation that lists the sites, and leaves the function as it is."""

    def __init__(self) -> None:
        self.law, self.sites, self.features = INPUT, list[Site](), 0

    def switch(self, x: jax.Array, trait: Trait, stairs: bool) -> tuple[int, jax.Array | None]:
        self.sites.append(Site(self.law, x.size, trait._replace(base=None), stairs))
        return len(self.sites) - 1, None

    def feature(self, distance: jax.Array, quotient: jax.Array | None) -> None:
        self.features += 1


def picked(x: Vector, places: np.ndarray) -> Vector:
    """Return x[places], as a slice where it is one, which XLA compiles far faster."""
    if (np.diff(places) == 1).all():
        return x[places[0] : places[-1] + 1] if len(places) else x[:0]
    return x[places]


_VARYING = {name: Trait(frozenset(reads)) for name, reads in zip("qvtz", "qvtv", strict=True)}


def visit_one(
    function: Callable[..., PyTree], names: str, u: Trait, visit: Any, *arguments: Any
) -> tuple[PyTree, Trait]:
    """Call a function of the arguments with these names, on the visit's branches."""
    given = dict(zip(names, arguments, strict=False))
    varying = [name for name in given if name != "p"]

    def of_varying(*values: jax.Array) -> PyTree:
        return function(*(given | dict(zip(varying, values, strict=True))).values())

    traits = [_VARYING.get(name, u) for name in varying]
    return on_branches(of_varying, [given[name] for name in varying], traits, visit)


def visit_input(drive: Drive, at: Instant, visit: Any) -> tuple[Vector, Trait]:
    def command(elapsed: Scalar, *x: Vector) -> Vector:
        return drive(at.t0, elapsed, State(*x), at.row, at.memory)

    if drive.feedback and drive.feedback.plain and not drive.memory:
        return drive(*at), Trait(frozenset("qvt"), affine=False)
    return visit_one(command, "tqvz", Trait(), visit, at.elapsed, *at.x)


def _is_plain(function: Callable[..., PyTree], names: str, values: dict[str, Any]) -> bool:
    varying = {name: values[name] for name in names if name != "p"}
    traced = jax.make_jaxpr(lambda x: traced_once(function, *map((values | x).get, names)))(varying)
    return is_plain(traced.jaxpr, [True] * len(varying))


def visit_all(laws: Laws, at: Instant, visit: Any) -> dict[str, Trait]:
    """Evaluate each function that may have a switch or a feature, and return its result's trait."""
    system, t, p = laws.system, at.t0 + at.elapsed, as_jax(laws.system.params)
    u, of_input = visit_input(laws.drive, at, visit)
    values, traits = {**at.x._asdict(), "t": t, "p": p, "u": u}, {INPUT: of_input}
    for law, (names, _) in LAWS.items():
        if (function := getattr(system, law)) is not None:
            visit.law, names = law, names if system.states else names.removesuffix("z")
            follows_a_switch = "u" in names and bool(of_input.orders)
            if not follows_a_switch and _is_plain(function, names, values | {"p": system.params}):
                continue
            traits[law] = visit_one(function, names, of_input, visit, *map(values.get, names))[1]
    for g in laws.watched:
        of_state = [_VARYING[name] for name in "qvt"]
        on_branches(lambda *x, g=g: g(*x, p), (at.x.q, at.x.v, t), of_state, visit, False)
    return traits
