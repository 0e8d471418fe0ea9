"""Read a URDF or an MJCF file as a system."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend._arguments import positive_integer
from jaxpend._errors import InputError, check_choice, unknown_name
from jaxpend._precision import in_float64
from jaxpend.io.models.robots import assembly, compiled, extras, mjcf, urdf
from jaxpend.io.models.robots.collisions import check_collisions
from jaxpend.io.models.robots.compiled import Contents
from jaxpend.io.models.robots.markup import Element
from jaxpend.mechanics import terms
from jaxpend.mechanics.actuator import LAG
from jaxpend.mechanics.inspection import MOST_CONTACTS
from jaxpend.mechanics.system import System, same_structure
from jaxpend.systems import _catalogue
from jaxpend.systems._trees import building
from jaxpend.systems._trees.tree import Joint, Tree, limit_names, looked_up

FORMATS = {"robot": urdf, "mujoco": mjcf}  # by the root's tag
SUFFIXES = (".urdf", ".xml", ".mjcf")
_FULL_TURN = 2 * 3.14  # as files round it
Actuated = Sequence[str | int] | str | int | None


def load(text: str, path: Path, collisions: str | None = None, **options: Any) -> System:
    """Return the system of a file's text. The other arguments are those of `jp.load_model`."""
    check_choice("collisions", "refuse" if collisions is None else collisions, ("refuse", "ignore"))
    file, root = assembly.with_includes(text, path)
    name, joined = root.get("name") or root.get("model") or path.stem, file.text()
    if mjcf.uses_meshes(root) and (whole := assembly.without_meshes(joined, path)) != joined:
        system = from_text(whole, str(path), name, **options)
    else:
        system = _system(joined, root, str(path), name, **options)
    if collisions != "ignore":
        shapes = FORMATS[root.tag].shapes
        check_collisions(lambda: shapes(assembly.with_includes(text, path)[1]), path.parent)
    return system


def from_text(text: str, source: str, name: str, **options: Any) -> System:
    """Return the system of a text that needs no other file."""
    return _system(text, assembly.parsed(text, source)[1], source, name, **options)


@in_float64
def _system(
    text: str,
    root: Element,
    source: str,
    name: str,
    actuated: Actuated = None,
    limits: str | None = None,
    dry_friction: str | None = None,
    further: Mapping[str, Any] | None = None,
) -> System:
    check_choice("limits", limits := "auto" if limits is None else limits, ("auto", "all", "none"))
    check_choice(
        "dry_friction", "smooth" if dry_friction is None else dry_friction, ("smooth", "stick")
    )
    written, found = extras.read(root), FORMATS[root.tag].read(root, None)
    values = found.values | {k: float(x[0]) for k, (_, x) in written.items() if k in found.values}
    if bad := [key for key, x in values.items() if not math.isfinite(x)]:
        raise InputError(f"{source}: {bad[0]} is not a finite number. Correct it.")
    joints = tuple(x._replace(has_stops=_has_stops(x, values, limits)) for x in found.joints)
    sticks = dry_friction == "stick"
    if sum(x.has_stops + sticks for x in joints) > MOST_CONTACTS:
        raise InputError(
            f"{source}: at most {MOST_CONTACTS} joints can have stops or stick. Pass limits='none'."
        )
    chosen = None if actuated is None else _chosen(found, actuated)
    drives = found.drives if chosen is None else [compiled.direct_drive(found, k) for k in chosen]
    options = {
        "actuated": None if chosen is None else tuple(joints[k].name for k in chosen),
        "limits": limits,
        "dry_friction": "stick" if sticks else None,
    }
    tree = Tree(
        text, tuple(options.items()), found.links, joints, tuple(drives), found.down, values
    )
    try:
        system = building.build(tree, name)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    system = building.with_friction(system, tree) if dry_friction == "smooth" else system
    more = {k: x if x[1:].size else x[0] for k, (_, x) in written.items() if k not in values}
    try:
        return _with_further(system, more if further is None else further)
    except InputError as error:
        raise InputError(f"{source}: among its numbers for jaxpend: {error}") from None


def _has_stops(joint: Joint, values: Mapping[str, float], limits: str) -> bool:
    """Tell whether a joint's limits count. URDF wants some even of a hinge that turns freely."""
    low, high = looked_up(values, limit_names(joint.name))
    counts = limits == "all" or (limits == "auto" and (joint.slides or high - low < _FULL_TURN))
    return bool(joint.has_stops and low < high and counts)


def _chosen(found: Contents, actuated: Actuated) -> list[int]:
    names, chosen = [joint.name for joint in found.joints], []
    several = isinstance(actuated, Iterable) and not isinstance(actuated, str)
    for joint in actuated if several else [actuated]:  # pyright: ignore[reportGeneralTypeIssues, reportOptionalIterable]
        if isinstance(joint, str) and (joint in names or not joint.isdecimal()):
            check_choice("joint in actuated", joint, names)
            chosen.append(names.index(joint))
        else:
            number = int(joint) if isinstance(joint, str) else joint
            chosen.append(positive_integer("A joint in actuated", number) - 1)
    if max(chosen, default=0) >= len(names) or len(set(chosen)) < len(chosen):
        raise InputError(
            f"actuated must list joints by name or from 1 to {len(names)}, each once: "
            f"{', '.join(names)}."
        )
    return chosen


def _with_further(system: System, values: Mapping[str, Any]) -> System:
    """Give a system an actuator's lag, further terms and the speeds of its friction."""
    if LAG in values:
        system = system.with_actuator(lag=values[LAG])
    extended = terms.with_terms(system, values)
    if terms.SLIP_SPEED in {*values} - {*extended.params}:
        extended = _catalogue.with_terms(extended, [terms.SLIP_SPEED])
    # One that has sticking friction in place of the smooth has no use for that speed.
    values = {k: x for k, x in values.items() if k != terms.SLIP_SPEED or k in extended.params}
    for name in values:
        if name not in extended.params:
            raise unknown_name("parameter", name[:60], [*extended.params, *terms.offered(system)])
    return extended.with_params(**values)


def describe(system: System) -> dict[str, Any] | None:
    """Return the arguments of `from_text` that give this system's structure, if any do."""
    if (tree := building.tree_of(system)) is None:
        return None
    options = dict(tree.options)
    further = {
        k: np.ones(x.shapes[0]).tolist()
        for x in system._declarations
        if (k := x.name) not in tree.values
    }
    rebuilt = building.build(tree, system.name)
    if not options["dry_friction"] and f"friction_{tree.joints[0].name}" in system.params:
        rebuilt, options["dry_friction"] = building.with_friction(rebuilt, tree), "smooth"
    try:
        rebuilt = _with_further(rebuilt, further)
    except InputError:  # a user has built another system around the tree's Lagrangian
        return None
    if not same_structure(*(terms.without_terms(x)[0] for x in (rebuilt, system))):
        return None
    arguments = {"text": tree.text, "source": "The robot", "name": system.name}
    return arguments | options | {"further": further}
