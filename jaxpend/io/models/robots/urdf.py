"""What is particular to URDF: its refusals, its inputs, and where its numbers stand."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend.io.models.robots import compiled
from jaxpend.io.models.robots.compiled import Contents, unsupported
from jaxpend.io.models.robots.markup import Element
from jaxpend.io.models.robots.typos import check_spelling
from jaxpend.systems._trees.tree import AXES, inertia_names, limit_names, looked_up, vector_names

SUFFIXES = (".urdf", ".xml")
_MOVING = ("revolute", "continuous", "prismatic")
_MOMENTS = {f"i{a}{b}": (i, j) for i, a in enumerate(AXES) for j, b in enumerate(AXES) if i <= j}
_OF_JOINTS = ("origin", "parent", "child", "axis", "limit", "dynamics")
_SHAPES = ("box", "cylinder", "sphere", "capsule", "mesh")
# Other simulators' elements that join links, without which the mechanism would be another.
_CONNECTIONS = {
    "loop_joint": "a closed loop",
    "drake:joint": "a joint of Drake's own",
    "drake:ball_constraint": "a ball constraint",
    "drake:linear_bushing_rpy": "a bushing",
    "drake:linear_spring_damper": "a spring between links",
    "constraint": "a closed loop",
}


def read(root: Element, folder: Path | None) -> Contents:
    """Return the contents. The elements are used up."""
    _check(root)
    moving = [joint for joint in root.children("joint") if joint.get("type") in _MOVING]
    order, driven, values = [joint.get("name") for joint in moving], _driven(root), {}
    efforts = [_attribute(joint, "limit", "effort") for joint in moving]
    for name, joint in zip(order, moving, strict=True):
        values[f"armature_{name}"] = _attribute(joint, "dynamics", "armature") or 0.0
    for link in root.children("link"):
        values |= _inertial(link)
    _keep(root, lambda _: False)
    with compiled.parsing(root) as spec:
        spec.compiler.fusestatic = False
        model = spec.compile()
    found = compiled.contents(model, root, order)
    found = found._replace(
        values={name: values.get(name, x) for name, x in found.values.items()},
        efforts=[abs(x or np.inf) for x in efforts],
    )
    chosen = (
        [k for k, name in enumerate(order) if name in driven]
        or [k for k, effort in enumerate(efforts) if effort]
        or [k for k, effort in enumerate(efforts) if effort is None]
        or range(len(order))  # CAD programs export every effort as zero
    )
    return found._replace(drives=tuple(compiled.direct_drive(found, k) for k in chosen))


def shapes(root: Element) -> Element:
    """Cut a file that `read` accepts down to what tells where its links collide."""

    def is_known(part: Element) -> bool:
        return part.tag == "collision" and any(part.children("geometry", x) for x in _SHAPES)

    _check(root)
    _keep(root, is_known)
    for collision in root.children("link", "collision"):
        collision.keep(lambda x: x.tag in ("origin", "geometry"))
        collision.attributes.clear()  # MuJoCo wants names that differ
    return root


def _keep(root: Element, of_links: Callable[[Element], bool]) -> None:
    """Leave the joints, and the links with some of their parts."""
    root.keep(lambda x: x.tag in ("link", "joint", "mujoco"))
    for element in root.children():
        if element.tag == "link":
            element.keep(of_links)
            # MuJoCo refuses a point mass and a massless link, so it gets a stand-in for each.
            inertial = element.add("inertial")
            inertial.add("mass").set(value=1)
            inertial.add("inertia").set(**{k: float(i == j) for k, (i, j) in _MOMENTS.items()})
        else:
            element.keep(lambda x: x.tag in (*_OF_JOINTS, "option"))


def _check(root: Element) -> None:
    for element in root.walk():
        if element.tag.startswith("xacro:") or any("${" in x for x in element.attributes.values()):
            raise unsupported(element, "xacro", "Expand it first: xacro rig.xacro > rig.urdf.")
    for element in root.children():
        if element.tag in _CONNECTIONS:
            raise unsupported(element, _CONNECTIONS[element.tag])
    for tag in ("equality", "tendon"):
        for element in root.children("mujoco", tag):
            raise unsupported(element, f"<{tag}>")
    check_spelling(root)
    for tag in ("link", "joint"):
        first = {x.get("name"): x for x in reversed(root.children(tag))}
        for element in root.children(tag):
            if element.get("name") and first[element.get("name")] is not element:
                raise element.error(f"an earlier {tag} has this name. Rename one.")
    links = {link.get("name") for link in root.children("link")}
    compiled.check_count(root, "links", len(root.children("link")), compiled.MOST_LINKS)
    for joint in root.children("joint"):
        if (kind := joint.get("type")) not in (*_MOVING, "fixed"):
            cure = "Use revolute, continuous, prismatic or fixed."
            raise unsupported(joint, f"the type {kind[:40]!r}", cure)
        if joint.children("mimic") and kind != "fixed":
            raise unsupported(joint, "mimic", "Remove it to let the joint move freely.")
        if not joint.get("name"):
            raise joint.error("it has no name. Give it one, which its coordinate will have.")
        for end in ("parent", "child"):
            if (name := joint.child(end).get("link")) == "world" and name not in links:
                links.add(name)
                root.add("link").set(name=name)  # Drake and Gazebo know it without
            if name not in links:
                raise joint.error(f"its {end} {name[:60]!r} is not a link. Check the name.")
    parents: dict[str, str] = {}
    for joint in root.children("joint"):
        above, child = joint.child("parent").get("link"), joint.child("child").get("link")
        top = above
        while top in parents:
            top = parents[top]
        if child in parents or top == child:
            raise unsupported(joint, "a closed loop")
        parents[child] = above


def _attribute(element: Element, tag: str, name: str) -> float | None:
    found = [x.numbers(name, 1)[0] for x in element.children(tag) if x.get(name) not in ("", "inf")]
    return float(found[0]) if found else None


def _driven(root: Element) -> set[str]:
    """Return the joints that a transmission or ros2_control drives."""
    commanded = [
        x for x in root.children("ros2_control", "joint") if x.children("command_interface")
    ]
    return {x.get("name") for x in [*root.children("transmission", "joint"), *commanded]}


def _inertial(link: Element) -> dict[str, float]:
    from scipy.spatial.transform import Rotation

    mass, centre, inertia = 0.0, np.zeros(3), np.zeros((3, 3))
    for inertial in link.children("inertial")[:1]:
        mass, origin = inertial.child("mass").numbers("value", 1)[0], inertial.child("origin")
        for name, (i, j) in _MOMENTS.items():
            inertia[i, j] = inertia[j, i] = inertial.child("inertia").numbers(name, 1, "0")[0]
        if mass < 0 or np.diag(inertia).min() < 0:
            raise link.error("its mass or a moment of its inertia is negative. Correct the sign.")
        R = Rotation.from_euler("xyz", origin.numbers("rpy", 3, "0 0 0")).as_matrix()
        centre, inertia = origin.numbers("xyz", 3, "0 0 0"), R @ inertia @ R.T
    return compiled.inertial_values(link.get("name"), mass, centre, inertia)


def write(root: Element, old: Contents, x: Mapping[str, float]) -> None:
    """Put in the numbers x, where they differ from the `old` ones."""

    def changed(names: Any) -> bool:
        return looked_up(x, names) != looked_up(old.values, names)

    for link in root.children("link"):
        if (mass := f"mass_{(name := link.get('name'))}") not in x:
            continue
        if changed(mass):
            link.child("inertial").child("mass").set(value=x[mass])
        if changed(names := vector_names("com", name)):
            link.child("inertial").child("origin").set(xyz=looked_up(x, names))
        if changed(names := inertia_names(name)):
            moments = {key: x[names[i][j]] for key, (i, j) in _MOMENTS.items()}
            link.child("inertial").child("inertia").set(**moments)
            for origin in link.children("inertial", "origin"):
                origin.set(rpy="0 0 0")
    for joint in root.children("joint"):
        name, names = joint.get("name"), vector_names("origin", joint.child("child").get("link"))
        if names[0] in x and changed(names):
            joint.child("origin").set(xyz=looked_up(x, names))
        places = {f"{key}_{name}": ("dynamics", key) for key in ("damping", "friction", "armature")}
        places |= zip(limit_names(name), (("limit", "lower"), ("limit", "upper")), strict=True)
        for key, (tag, attribute) in places.items():
            if key in x and changed(key):
                joint.child(tag).set(**{attribute: x[key]})
