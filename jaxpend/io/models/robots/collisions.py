"""Refuse a robot whose links can collide, since the motion would pass one through the other.

MuJoCo's own check decides, with the file's filters, at sampled positions within the joints' ranges.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend._errors import InputError
from jaxpend.io.models.robots import compiled
from jaxpend.io.models.robots.markup import Element

_SAMPLES, _MOST_SHOWN = 4096, 4
_GRAZE = 1e-3  # of the smaller geom's radius: flush parts overlap so much if 1.57 stands for π/2
_MOST_MOUNTED = 256  # contacts that are always there; each costs time at every sample
_CURE = 'pass collisions="ignore" (--collisions ignore)'
Pair = tuple[int, int]


def check_collisions(shapes: Callable[[], Element], folder: Path) -> None:
    """Raise if two geoms can meet. `shapes` returns a fresh root that MuJoCo can parse."""
    try:
        refusal = _refusal(shapes(), folder)
    except InputError:  # MuJoCo reads only some kinds of mesh
        try:
            refusal = _refusal(shapes(), None)
        except InputError as error:
            raise InputError(f"{error} To leave the shapes unread, {_CURE}.") from None
    if refusal:
        raise refusal


def _refusal(root: Element, folder: Path | None) -> InputError | None:
    """Return the error for a collision, if any. Only the meshes that are in the folder count."""
    with compiled.parsing(root) as spec, compiled.quietly() as library:
        spec.modelfiledir = str(folder.absolute()) if folder else ""
        lost = [x for x in spec.meshes if not (folder and compiled.has_mesh(spec, x, folder))]
        names, options = {x.name for x in lost}, spec.compiler
        for part in [*(x for x in spec.geoms if x.hfieldname or x.meshname in names), *lost]:
            spec.delete(part)
        options.fusestatic, options.discardvisual = False, True
        options.boundmass = options.boundinertia = 1.0  # for a body whose mesh is gone
        if not (found := _first_collision(library, model := spec.compile())):
            return None
    (pair, q), bodies = found, [model.body(model.geom_bodyid[k]) for k in found[0]]
    first, second = (
        f"geom {model.geom(k).name[:60]!r}"
        if model.geom(k).name
        else f"the {compiled.word(library.mjtGeom(model.geom_type[k]))} of {body.name[:60]!r}"
        for k, body in zip(pair, bodies, strict=True)
    )
    moving = max(bodies, key=lambda body: body.weldid.item()).name
    element = next(x for x in root.walk() if x.tag in ("body", "link") and x.get("name") == moving)
    at = ", ".join(f"{model.joint(k).name[:60]} = {x:.3g}" for k, x in enumerate(q[:_MOST_SHOWN]))
    return element.error(
        f"{first} collides with {second} at {at}{', …' * (len(q) > _MOST_SHOWN)}, and collisions "
        f"are not simulated. Give the joints limits that keep them apart, or {_CURE} to let them "
        "pass through each other."
    )


def _first_collision(library: Any, model: Any) -> tuple[Pair, np.ndarray] | None:
    """Return two geoms that meet, and the position at which they do.

    Two that overlap wherever the joints are, as a shaft does its bearing, never meet. A plane is no
    bearing, though.
    """
    data = library.MjData(model)
    planes = model.geom_type == library.mjtGeom.mjGEOM_PLANE.value
    grazes = _GRAZE * np.where(planes, np.inf, model.geom_rbound)

    def overlapping(q: np.ndarray) -> set[Pair]:
        data.qpos = q
        library.mj_kinematics(model, data)
        library.mj_collision(model, data)
        contacts = zip(data.contact.geom.tolist(), data.contact.dist, strict=True)
        return {(min(x), max(x)) for x, distance in contacts if distance < -grazes[x].min()}

    positions = _positions(model)
    mounted = overlapping(positions[0])
    if met := [x for x in mounted if planes[list(x)].any() or data.ncon > _MOST_MOUNTED]:
        return min(met), positions[0]
    for q in positions[1:]:
        if changed := overlapping(q) ^ mounted:
            return (pair := min(changed)), positions[0] if pair in mounted else q
    return None


def _positions(model: Any) -> np.ndarray:
    """Sample the joints' ranges. A slide without one goes ever further, to twice the model's size.

    Links reach furthest at the ends of a range and at quarter turns, so those come up often.
    """
    rng, shape, middle = np.random.default_rng(0), (_SAMPLES, model.njnt), model.qpos0
    travel = 2 * model.stat.extent * np.geomspace(1e-3, 1, _SAMPLES)[:, None]
    reach = np.where([*map(compiled.is_slide, model.jnt_type)], travel, np.pi)
    limited = model.jnt_limited & compiled.is_enabled(model, "LIMIT")
    low, high = np.where(limited, model.jnt_range.T[:, None], [middle - reach, middle + reach])
    marks = [low, high, *(np.clip(middle + reach * k / 2, low, high) for k in range(-2, 3))]
    marked = np.choose(rng.integers(len(marks), size=shape), marks)
    return np.where(rng.random(shape) < rng.random((_SAMPLES, 1)), marked, rng.uniform(low, high))
