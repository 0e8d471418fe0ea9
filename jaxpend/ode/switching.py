"""The switches and the narrow features of a system and its input, as an ODE needs them.

The branch of each switch is part of the state, and the functions are evaluated on those branches.
A guard then tells where the switch's argument leaves its branch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpend._errors import InputError
from jaxpend._internals import untraced, without_dead_code
from jaxpend._types import PyTree, Scalar, Vector
from jaxpend.mechanics.definition import Definition
from jaxpend.mechanics.parameters import as_jax
from jaxpend.mechanics.records import replaced
from jaxpend.mechanics.rounding import magnitude
from jaxpend.mechanics.state import Layout, State, pack
from jaxpend.mechanics.structure import (
    MOST_CACHED,
    Structure,
    count,
    example,
    flatten,
    numbers_of,
    unflatten,
)
from jaxpend.mechanics.switches import JUMP, WIDE
from jaxpend.ode.laws import (
    INPUT,
    LAWS,
    Instant,
    Laws,
    SiteListing,
    Use,
    Visit,
    picked,
    visit_all,
    visit_input,
    visit_one,
)
from jaxpend.ode.surfaces import distinct_surfaces

MOST_SWITCHES = 200
# A step may change the logarithm of a feature's distance by this much, at the rate that it has at
# the step's start, and at its end: first while the feature draws near, then while it recedes.
# A longer one would outrun the Taylor series about a pole.
_AHEAD, _BEHIND = (0.9, 1.0), (20.0, 1.5)
_SLACK = 16  # roundings of an argument's terms


class Guards(NamedTuple):
    """The switches' guards, in order."""

    lower: Any  # one for each switch
    upper: Any  # a second one for each `floor`
    sliding: Any  # and one for each along which the motion can slide


class Switches:
    """The switches of some `Laws`, each surface once. The arrays have an entry for each.

    Attributes:
        stairs: It is a `floor`, whose branch is any whole number. Otherwise the branch is a sign.
        timed: It reads the time alone.
        affine: Its argument is affine in the time and the state.
        of_rates: That reads v or z.
        nested: That holds other switches.
        leaps: A row that tells at which of them it jumps.
        refracts: The Lagrangian may jump at it.
        jumps: The rates may.
        sliding: The places of those along which the motion can slide.
        slots: How many of them it can slide along at once.
        features: Whether there are narrow features.
        unlocated: Whether a network has kinks, which are too many to locate.
    """

    def __init__(self, structure: Structure, slides: bool) -> None:
        laws: Laws = example(structure)
        self._structure, survey, traits = structure, SiteListing(), {}
        self._layout, self._width = laws.system._layout, laws.drive.piece_width
        self._size = count(structure) + 1 + self._layout.size + self._width + laws.drive.memory
        shapes = [*structure.shapes, (self._size - count(structure),)]
        jax.eval_shape(
            lambda *x: traits.update(visit_all(structure.combine(x), self._point(x[-1]), survey)),
            *(jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in shapes),
        )
        self._sites, self._of_input = survey.sites, traits.pop(INPUT)._replace(base=None)
        self.features = bool(survey.features)
        # A comparison can end a branch of the Lagrangian whose own switches lie inside it.
        orders, in_lagrangian = np.full((2, len(self._sites)), np.inf)
        for law, trait in traits.items():
            for k, order in trait.orders.items():
                orders[k] = min(orders[k], order - LAWS[law][1])
                in_lagrangian[k] = order if law == "lagrangian" else in_lagrangian[k]
        located = self._located(orders)
        self.unlocated = bool((np.isfinite(orders) & ~located).any())
        sizes = [site.size * flag for site, flag in zip(self._sites, located, strict=True)]
        of_element = np.repeat(np.arange(len(sizes)), sizes)
        self._use(sizes, np.arange(len(of_element)), np.ones(len(of_element), np.int8))
        places, signs = distinct_surfaces(
            without_dead_code(lambda x, branches: self._arguments(*self._unpacked(x), branches)),
            self._size,
            np.array([x.stairs for x in self._sites], bool)[of_element],
        )
        self._use(sizes, places, signs)
        self.count = int(places.max(initial=-1)) + 1

        def in_any(flags: Sequence[Any] | np.ndarray) -> np.ndarray:
            return np.bincount(places, np.array(flags, float)[of_element], self.count) > 0

        found = [site.trait for site in self._sites]
        self.stairs, self.jumps = in_any([x.stairs for x in self._sites]), in_any(orders < 0)
        self.timed = in_any([x.reads == {"t"} for x in found])
        self.affine = in_any([x.affine for x in found])
        self.of_rates = ~in_any(["v" not in x.reads for x in found])
        self.nested = in_any([bool(x.orders) for x in found])
        self.refracts = in_any(in_lagrangian <= JUMP) & ~self.of_rates
        self.sliding = np.flatnonzero(self.jumps & ~self.timed & slides)
        self.leaps = np.zeros((self.count, self.count), bool)
        for site, trait in enumerate(found):
            inner = [k for k, order in trait.orders.items() if order <= JUMP]
            self.leaps[np.ix_(places[of_element == site], places[np.isin(of_element, inner)])] = (
                True
            )
        self.slots = min(len(self.sliding), self._layout.sizes.v + self._layout.sizes.z)
        self.guards = Layout(Guards(self.count, int(self.stairs.sum()), len(self.sliding)))

        # Each is traced dozens of times on the way to one program.
        self.arguments = self._jitted(self._arguments, pruned=True)
        self.decided = self._jitted(self._decided, pruned=True)
        self.slack = self._jitted(self._slack)
        self._on_branches = {law: self._jitted(functools.partial(self._law, law)) for law in LAWS}

    def _jitted(
        self, function: Callable[..., PyTree], pruned: bool = False
    ) -> Callable[..., PyTree]:
        def call(numbers: list[Any], *rest: PyTree) -> PyTree:
            return function(self._structure.combine(numbers), *rest)

        jitted = jax.jit(without_dead_code(call) if pruned else call)
        return lambda laws, *rest: jitted(numbers_of(laws), *rest)

    def _unpacked(self, x: Vector) -> tuple[Laws, Instant]:
        p, rest = jnp.split(x, [count(self._structure)])
        return unflatten(self._structure, p), self._point(rest)

    def _point(self, x: Vector) -> Instant:
        (t,), x, row, memory = jnp.split(x, np.cumsum([1, self._layout.size, self._width]))
        return Instant(0 * t, t, self._layout.unpack(x), row, memory)

    def _located(self, orders: np.ndarray) -> np.ndarray:
        """Tell which sites get guards: all that matter, but for the kinks of a network."""
        sizes = np.array([site.size for site in self._sites], int)
        in_network = [
            site.size >= WIDE
            and (site.trait.layered or (site.trait.affine and not site.trait.orders))
            for site in self._sites
        ]
        located = np.isfinite(orders) & (sizes > 0) & ~(np.array(in_network, bool) & (orders >= 0))
        if sizes[located].sum() > MOST_SWITCHES:
            located &= orders < 0
        if (total := sizes[located].sum()) > MOST_SWITCHES:
            raise InputError(
                f"The forces jump at {total:,} switches, such as `where`, `sign`, or `relu` in a "
                f"Lagrangian, and at most {MOST_SWITCHES} can be located. Use a smooth function, "
                "such as tanh or softplus."
            )
        return located

    def _use(self, sizes: list[int], places: np.ndarray, signs: np.ndarray) -> None:
        first = np.isin(np.arange(len(places)), np.unique(places, return_index=True)[1])
        parts = zip(
            *(np.split(x, np.cumsum(sizes))[:-1] for x in (places, signs, first)), strict=True
        )
        self._uses = [Use(a, b, np.flatnonzero(c)) if len(a) else None for a, b, c in parts]

    def _visit(self, law: str, branches: Vector) -> Visit:
        pairs = zip(self._uses, self._sites, strict=True)
        return Visit([use for use, site in pairs if site.law == law], branches)

    def _laws_that_switch(self) -> set[str]:
        return {site.law for use, site in zip(self._uses, self._sites, strict=True) if use}

    def _law(self, law: str, laws: Laws, branches: Vector, *arguments: Any) -> PyTree:
        names, given = LAWS[law][0], list(arguments)
        given.insert(names.index("p"), as_jax(laws.system.params))
        how = (names, self._of_input, self._visit(law, branches))
        return visit_one(getattr(laws.system, law), *how, *given)[0]

    def system(self, laws: Laws, branches: Vector) -> Definition:
        """Return the system whose functions stay on these branches."""

        def held(law: str, *arguments: Any) -> PyTree:
            named = zip(LAWS[law][0], arguments, strict=False)
            return self._on_branches[law](laws, branches, *(x for name, x in named if name != "p"))

        switching = self._laws_that_switch() - {INPUT}
        return replaced(laws.system, **{law: functools.partial(held, law) for law in switching})

    def input(self, laws: Laws, at: Instant, branches: Vector) -> Vector:
        if INPUT not in self._laws_that_switch():
            return laws.drive(*at)
        return visit_input(laws.drive, at, self._visit(INPUT, branches))[0]

    def _arguments(self, laws: Laws, at: Instant, branches: Vector) -> Vector:
        """Return the argument of each switch."""
        visit_all(laws, at, visit := Visit(self._uses, branches))
        return pack(visit.arguments)

    def _slack(self, laws: Laws, at: Instant, branches: Vector) -> Vector:
        """Return how far past its end each branch holds.

        From rest on a switch, a guard would otherwise leave zero by mere rounding, which no step
        can follow.
        """

        def terms(*x: Vector) -> Vector:
            return self.arguments(laws, at._replace(x=State(*x)), branches) - branches * self.stairs

        if self.timed.all():
            return 0 * branches
        sizes = jax.lax.stop_gradient(magnitude(terms, *at.x))
        rounding = _SLACK * np.finfo(branches.dtype).eps
        return jnp.where((sizes < jnp.inf) & ~self.timed, rounding * sizes, 0)

    def _decided(self, laws: Laws, at: Instant, branches: Vector, near: Vector) -> Vector:
        """Return the branches, with each that its argument has left by more than `near` mended."""

        def decide(x: Vector, places: np.ndarray) -> Vector:
            old, stairs = picked(branches, places), self.stairs[places]
            margin = jnp.minimum(*_margins(x, old, stairs))
            return jnp.where(
                margin >= -picked(near, places), old, jnp.where(stairs, jnp.floor(x), jnp.sign(x))
            )

        visit_all(laws, at, visit := Visit(self._uses, branches, decide))
        return jax.lax.stop_gradient(visit.branches)

    def changed(self, laws: Laws, at: Instant, old: Vector, new: Vector) -> Vector:
        """Return new branches for switches that can slide, with those that leap there in line."""
        if not self.leaps[:, self.sliding].any():
            return new
        leapt = (self.leaps & (new != old)).any(axis=1) & (new == old)
        # One that a step has carried past its end must stay where it is, for the guard to find.
        margin = jnp.minimum(*_margins(self.arguments(laws, at, old), old, self.stairs))
        return self.decided(laws, at, new, jnp.where(leapt, jnp.maximum(-2 * margin, 0), jnp.inf))

    def watched(self, laws: Laws, at: Instant, branches: Vector, slides: Vector) -> Vector:
        """Return the lower and the upper guards, which rest while the motion slides."""
        margins = _margins(self.arguments(laws, at, branches), branches, self.stairs)
        both = jnp.stack(margins) + self.slack(laws, at, branches)
        both = jnp.where(self.spread(slides) > 0, 0, both)
        return jnp.append(both[0], picked(both[1], np.flatnonzero(self.stairs)))

    def spread(self, values: Vector, places: np.ndarray | None = None) -> Vector:
        """Return values for the `sliding` switches, or for other places, with zero for the rest."""
        places = self.sliding if places is None else places
        order = np.full(self.count, len(places))
        order[places] = np.arange(len(places))
        return picked(jnp.append(values, jnp.zeros(1, values.dtype)), order)

    def paces(self, laws: Laws, at: Instant, branches: Vector, rate: State) -> Vector:
        """Return one over the longest step that may start here, and that may end here."""

        def distances(elapsed: Scalar, x: State) -> list[tuple[jax.Array, jax.Array | None]]:
            visit = Visit(self._uses, branches)
            visit_all(laws, at._replace(elapsed=elapsed, x=x), visit)
            return visit.features

        def with_changes(elapsed: Scalar, x: State) -> Any:
            return jax.jvp(distances, (elapsed, x), (elapsed * 0 + 1, rate))

        along = (at.elapsed, at.x), (at.elapsed * 0 + 1, rate)
        (features, changes), (_, bends) = jax.jvp(with_changes, *along)
        growths, turns = [], [branches[:0]]
        for (distance, quotient), (change, of_quotient), (bend, _) in zip(
            features, changes, bends, strict=True
        ):
            growth = change / distance
            if quotient is None:  # on a pulse, and between two, the distance is level but bends
                turns.append(jnp.abs(bend / distance).ravel().astype(branches.dtype))
            else:  # sin(x) / x has no feature at zero
                most = jnp.abs(of_quotient / quotient)
                growth = jnp.clip(growth, -most, most)
            growths.append(growth.ravel().astype(branches.dtype))
        toward, away, turn = (
            jnp.max(jnp.where(x > 0, x, 0), initial=0)
            for x in (-pack(growths), pack(growths), pack(turns))
        )
        ahead, behind = (jnp.maximum(toward / a, away / b) for a, b in (_AHEAD, _BEHIND))
        return jnp.stack([jnp.maximum(ahead, jnp.sqrt(turn)), behind])


def _margins(x: Vector, branches: Vector, stairs: np.ndarray) -> tuple[Vector, Vector]:
    """Return how far each argument is inside its branch, from below and from above.

    The branch 0 of a sign holds while the argument stays exactly zero.
    """
    signed = jnp.where(branches == 0, -jnp.abs(x), branches * x)
    return jnp.where(stairs, x - branches, signed), jnp.where(stairs, branches + 1 - x, signed)


def switches_of(laws: Laws, slides: bool = True) -> Switches:
    """Return the switches of laws whose functions are traced. Without `slides`, none can slide."""
    return _switches(flatten(laws)[0], slides)


@functools.lru_cache(MOST_CACHED)
def _switches(structure: Structure, slides: bool) -> Switches:
    with untraced():
        return Switches(structure, slides)
