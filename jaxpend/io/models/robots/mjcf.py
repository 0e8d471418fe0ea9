"""What is particular to MJCF: its refusals, meshes and actuators, and where its numbers stand."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend.io.models.robots import compiled
from jaxpend.io.models.robots.compiled import Contents, unsupported
from jaxpend.io.models.robots.markup import Element
from jaxpend.systems._trees.tree import (
    GRAVITY,
    Motor,
    inertia_names,
    limit_names,
    looked_up,
    vector_names,
)

SUFFIXES = (".xml", ".mjcf")
_READ = ("compiler", "option", "default", "asset", "worldbody")
_UNREAD = ("site", "camera", "light", "texture", "material", "skin", "hfield", "model")
_SECTIONS = {"tendon": "a tendon", "equality": "an equality constraint", "deformable": "a flex"}
_IN_BODIES = ("freejoint", "composite", "flexcomp", "replicate", "attach", "plugin")
_ACTUATORS = ("motor", "position", "velocity", "general")
_ORIENTATIONS = ("quat", "euler", "axisangle", "xyaxes", "zaxis")
_LEAST = 1e-14  # MuJoCo refuses a mass or an inertia below 1e-15


def _named(root: Element, tag: str) -> dict[str, Element]:
    """Return the bodies or the joints by name. One that has none gets its number, as in joint2."""
    found = [x for world in root.children("worldbody") for x in world.walk() if x.tag == tag]
    taken = {x.get("name") for x in found}
    for k, element in enumerate(found, 1):
        name = f"{tag}{k}"
        while name in taken:
            name += "_"
        element.attributes["name"] = element.get("name") or name
    return {x.get("name"): x for x in found}


def uses_meshes(root: Element) -> bool:
    return bool(root.children("asset", "mesh"))


def read(root: Element, folder: Path | None) -> Contents:
    """Return the contents. The elements are used up. Any meshes that matter are in `folder`."""
    _check(root)
    bodies, joints = _named(root, "body"), _named(root, "joint")
    compiled.check_count(root, "bodies", len(bodies), compiled.MOST_LINKS)
    _keep(root, "actuator")
    actuators = [x for section in root.children("actuator") for x in section.children()]
    with compiled.parsing(root) as spec:
        for joint in spec.joints:
            if (kind := compiled.word(joint.type)) not in ("hinge", "slide"):
                raise unsupported(joints[joint.name], f"a {kind} joint")
        for actuator, element in zip(spec.actuators, actuators, strict=True):
            _check_actuator(actuator, element)
        _drop_meshes(spec, bodies, folder)
        spec.compiler.fusestatic = False
        model = spec.compile()
    if model.opt.disableactuator:
        raise unsupported(root, "actuatorgroupdisable", "Remove it, or those actuators.")
    found = compiled.contents(model, root, list(joints))
    count = model.nu * compiled.is_enabled(model, "ACTUATION")
    drives: list[Motor] = []
    for k in range(count):
        drives.append(_drive(model, k, list(joints), [*joints, *(x.name for x in drives)]))
    return found._replace(drives=tuple(drives))


def shapes(root: Element) -> Element:
    """Cut a file that `read` accepts down to what tells where its geoms collide."""
    _named(root, "body")
    _named(root, "joint")
    _keep(root, "contact")
    return root


def _keep(root: Element, section: str) -> None:
    """Leave the bodies with their defaults, and one more section."""
    root.keep(lambda x: x.tag in (*_READ, section))
    for element in root.walk():
        element.keep(lambda x: x.tag not in _UNREAD)
        element.attributes.pop("material", None)


def _check(root: Element) -> None:
    for section in root.children():
        for element in section.children():
            if section.tag in _SECTIONS:
                raise unsupported(element, _SECTIONS[section.tag])
            if (section.tag, element.tag) == ("contact", "pair"):
                raise unsupported(element, "a contact pair", "Links never collide here.")
            if section.tag == "actuator" and element.tag not in _ACTUATORS:
                raise unsupported(element, "this actuator", f"Use {', '.join(_ACTUATORS)}.")
    for element in (x for world in root.children("worldbody") for x in world.walk()):
        if element.tag in _IN_BODIES:
            what = "a free joint" if element.tag == "freejoint" else f"<{element.tag}>"
            raise unsupported(element, what)


def _check_actuator(actuator: Any, element: Element) -> None:
    for name, value, allowed in (
        ("transmission", actuator.trntype, ("joint", "jointinparent")),
        ("dyntype", actuator.dyntype, ("none",)),
        ("gaintype", actuator.gaintype, ("fixed",)),
        ("biastype", actuator.biastype, ("none", "affine")),
    ):
        if compiled.word(value) not in allowed:
            cure = f"Use {' or '.join(allowed)}." + " For a lag, see with_actuator." * (
                "dyn" in name
            )
            raise unsupported(element, f"the {name} {compiled.word(value)!r}", cure)
    for name, cure in (
        ("damping", "Give it to the joint."),
        ("armature", "Give it to the joint."),
        ("delay", "Give it to the controller."),
    ):
        if np.any(getattr(actuator, name)):
            raise unsupported(element, f"an actuator's {name}", cure)


def _drop_meshes(spec: Any, bodies: Mapping[str, Element], folder: Path | None) -> None:
    """Remove every mesh but those from which a moving body gets its inertia."""
    source, (first, last) = spec.compiler.inertiafromgeom.name, spec.compiler.inertiagrouprange
    needed = {}
    for geom in [x for x in spec.geoms if x.meshname or x.hfieldname]:
        body = carrier = geom.parent
        while carrier is not None and not carrier.joints:
            carrier = carrier.parent
        inferred = source.endswith("TRUE") or (
            source.endswith("AUTO") and not body.explicitinertial
        )
        heavy = (geom.density if np.isnan(geom.mass) else geom.mass) > 0
        if carrier is not None and inferred and heavy and first <= geom.group <= last:
            needed[geom.meshname] = bodies[body.name]
        else:
            spec.delete(geom)
    for mesh in list(spec.meshes):
        if mesh.name not in needed:
            spec.delete(mesh)
        elif mesh.file:
            if folder is None or not compiled.has_mesh(spec, mesh, folder):
                raise needed[mesh.name].error(
                    f"its inertia comes from the mesh {mesh.file[:100]!r}, which is missing. Give "
                    'the body an <inertial>, or the geom mass="0".'
                )
            spec.modelfiledir = str(folder.absolute())


def _drive(model: Any, k: int, order: list[str], taken: list[str]) -> Motor:
    j = model.actuator_trnid[k, 0]
    joint, name = model.joint(j).name, model.actuator(k).name
    name = name if name and name not in taken else f"u_{joint}"
    while name in taken:
        name += "_"
    gear, gain = float(model.actuator_gear[k, 0]), float(model.actuator_gainprm[k, 0])
    bias = tuple((model.actuator_biasprm[k, :3] * bool(model.actuator_biastype[k])).tolist())
    ranges = [np.array([-np.inf, np.inf])]
    ranges += [model.actuator_forcerange[k]] * bool(model.actuator_forcelimited[k])
    if model.jnt_actfrclimited[j] and gear:
        ranges.append(np.sort(model.jnt_actfrcrange[j] / gear))
    forces = np.array([np.max(ranges, axis=0)[0], np.min(ranges, axis=0)[1]])
    limit = compiled.largest(model.actuator_ctrlrange[k], model.actuator_ctrllimited[k])
    if not any(bias):
        limit = min(limit, compiled.largest(forces) / abs(gain)) if gain else limit
        return Motor(name, order.index(joint), limit, gear, gain)
    # A servo's command is a position or a rate, and its force saturates on its own.
    limit = float(np.abs(model.actuator_ctrlrange[k]).max()) if limit < np.inf else limit
    saturation = (float(forces[0]), float(forces[1])) if ranges[1:] else None
    return Motor(name, order.index(joint), limit, gear, gain, bias, saturation)


def write(root: Element, old: Contents, x: Mapping[str, float], fixed: bool = False) -> None:
    """Put in the numbers x, where they differ from the `old` ones.

    With `fixed`, every body gets its inertia as numbers, so that no geom is needed for it.
    """

    def changed(names: Any) -> bool:
        return looked_up(x, names) != looked_up(old.values, names)

    compilers, bodies = root.children("compiler"), _named(root, "body")
    settings = {key: value for c in compilers for key, value in c.attributes.items()}
    overruled = settings.get("inertiafromgeom") == "true" or "settotalmass" in settings
    inertials = {k: (f"mass_{k}", vector_names("com", k), inertia_names(k)) for k in bodies}
    if overruled and (fixed := fixed or changed(inertials.values())):
        for compiler in compilers:
            compiler.set(inertiafromgeom=None, settotalmass=None)
    framed = [body for frame in root.walk() if frame.tag == "frame" for body in frame.children()]
    for name, body in bodies.items():
        if changed(names := vector_names("origin", name)) and body not in framed:
            body.set(pos=looked_up(x, names))
        (mass, centre, moments), stated = inertials[name], body.children("inertial")
        whole = overruled or not stated
        if changed(inertials[name]) or (fixed and whole and (x[mass] or stated)):
            inertial = body.child("inertial")
            inertial.set(pos=looked_up(x, centre), mass=max(x[mass], _LEAST))
            if whole or changed(moments):
                I = np.array(looked_up(x, moments))
                I += _LEAST * np.eye(3) * (np.diag(I).min() < _LEAST)
                inertial.set(**dict.fromkeys((*_ORIENTATIONS, "diaginertia")))
                inertial.set(fullinertia=[*np.diag(I), I[0, 1], I[0, 2], I[1, 2]])
    for joint, (name, element) in zip(old.joints, _named(root, "joint").items(), strict=True):
        unit = 1.0 if joint.slides or settings.get("angle") == "radian" else np.pi / 180
        for attribute, names, scale in (
            *((key, f"{key}_{name}", 1.0) for key in ("damping", "armature", "stiffness")),
            ("frictionloss", f"friction_{name}", 1.0),
            ("springref", f"springref_{name}", unit),
            ("range", limit_names(name), unit),
        ):
            if changed(names):
                element.set(**{attribute: np.divide(looked_up(x, names), scale)})
    if changed(GRAVITY):
        options = root.children("option") or [root.add("option")]
        options[-1].set(gravity=x[GRAVITY] * old.down)
