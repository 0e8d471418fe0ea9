"""Have MuJoCo compile a file, and read the links and the joints off its model."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpend._errors import InputError
from jaxpend.io.models.robots.markup import Element
from jaxpend.systems._trees.tree import (
    GRAVITY,
    Joint,
    Link,
    Motor,
    inertia_names,
    limit_names,
    tidied,
    tidied_rotation,
    vector_names,
)

MOST_LINKS, MOST_JOINTS = 500, 64
SUPPORTED = "Only trees of hinges, slides and fixed joints can be read."


class Contents(NamedTuple):
    """What a file says. A joint `has_stops` if it has any limits."""

    links: tuple[Link, ...]
    joints: tuple[Joint, ...]
    drives: tuple[Motor, ...]
    down: np.ndarray
    values: dict[str, float]
    efforts: list[float]  # the largest force on each joint


def unsupported(element: Element, what: str, cure: str = SUPPORTED) -> InputError:
    return element.error(f"{what} is not supported. {cure}")


def check_count(root: Element, kind: str, count: int, most: int) -> None:
    if count > most:
        raise root.error(f"it has {count:,} {kind}, which is past the limit of {most}.")


@contextlib.contextmanager
def quietly() -> Iterator[Any]:
    """Yield MuJoCo, with its warnings off."""
    import mujoco  # not above, since that takes 0.3 s

    library: Any = mujoco
    usual = library.get_mju_user_warning()
    library.set_mju_user_warning(lambda _: None)  # it would write a log into the current folder
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield library
    finally:
        library.set_mju_user_warning(usual)


@contextlib.contextmanager
def parsing(root: Element) -> Iterator[Any]:
    """Yield MuJoCo's `MjSpec` of a file. Its errors then name the file's own lines."""
    with quietly() as library:
        try:
            yield library.MjSpec.from_string(root.bare())
        except InputError:
            raise
        except (ValueError, library.FatalError) as error:
            raise _located(root, re.sub(r"^(XML )?Error: ", "", str(error))) from None


def _located(root: Element, cause: str) -> InputError:
    line, elements = re.search(r"line (\d+)\s*$", cause), list(root.walk())
    element = elements[min(int(line[1]), len(elements)) - 1] if line else root
    cause = cause.partition("\n")[0][:200].replace("mjMINVAL", "zero").rstrip(".")
    cure = " Separate numbers by spaces; the decimal mark is a point." * ("format" in cause)
    return element.error(f"{cause}.{cure}")


def word(member: Any) -> str:
    """Return the MJCF word of one of MuJoCo's enumerations."""
    return member.name.partition("_")[2].lower()


def has_mesh(spec: Any, mesh: Any, folder: Path) -> bool:
    """Tell whether a mesh needs no file, or one that is there."""
    file = mesh.file.replace("\\", "/")
    file = Path(file).name if spec.strippath else file
    return not file or os.path.isfile(folder / spec.compiler.meshdir / file)


def matrix(quaternion: np.ndarray) -> np.ndarray:
    w, axis = quaternion[0], quaternion[1:]
    K = np.cross(np.eye(3), axis)
    return tidied_rotation(np.eye(3) + 2 * (w * K + K @ K))


def inertial_values(link: str, mass: float, centre: np.ndarray, inertia: np.ndarray) -> dict:
    """Name a link's mass, its centre of mass and its inertia, which is along the link's axes."""
    names = [f"mass_{link}", *vector_names("com", link), *np.ravel(inertia_names(link)).tolist()]
    numbers = [mass, *tidied(centre), *np.where(np.eye(3), inertia, tidied(inertia)).ravel()]
    return dict(zip(names, map(float, numbers), strict=True))


def is_enabled(model: Any, feature: str) -> bool:
    import mujoco

    library: Any = mujoco
    return not model.opt.disableflags & int(getattr(library.mjtDisableBit, f"mjDSBL_{feature}"))


def contents(model: Any, root: Element, order: Sequence[str]) -> Contents:
    """Return all but the drives. `order` names the joints."""
    for attribute, what in (("density", "a fluid's density"), ("viscosity", "a fluid's viscosity")):
        if getattr(model.opt, attribute):
            raise unsupported(root, what, "Remove it, and give the joints damping or drag.")
    for attribute in ("jnt_stiffnesspoly", "dof_dampingpoly", "jnt_springyield"):
        if np.any(getattr(model, attribute)):
            raise unsupported(root, "a nonlinear or yielding spring or damper", "Give one number.")
    if not order:
        raise root.error("no joint moves. Give it a revolute, continuous or prismatic one.")
    check_count(root, "joints that move", len(order), MOST_JOINTS)

    g, ids = float(np.linalg.norm(model.opt.gravity)), [model.joint(name).id for name in order]
    values, links = {GRAVITY: g * is_enabled(model, "GRAVITY")}, []
    for k in range(1, model.nbody):
        name, axes, parent = model.body(k).name, matrix(model.body_iquat[k]), model.body_parentid[k]
        inertia = axes * model.body_inertia[k] @ axes.T
        values |= inertial_values(name, model.body_mass[k], model.body_ipos[k], inertia)
        values |= zip(vector_names("origin", name), tidied(model.body_pos[k]).tolist(), strict=True)
        own = tuple(ids.index(j) for j in np.flatnonzero(model.jnt_bodyid == k))
        rotation, weight = matrix(model.body_quat[k]), 1 - float(model.body_gravcomp[k])
        links.append(Link(name, int(parent) - 1 if parent else None, rotation, own, weight))

    constrained, joints, efforts = is_enabled(model, "CONSTRAINT"), [], []
    for name, j in zip(order, ids, strict=True):
        numbers = {
            "damping": model.dof_damping[j] * is_enabled(model, "DAMPER"),
            "friction": model.dof_frictionloss[j]
            * (constrained and is_enabled(model, "FRICTIONLOSS")),
            "armature": model.dof_armature[j],
            "stiffness": model.jnt_stiffness[j] * is_enabled(model, "SPRING"),
            "springref": model.qpos_spring[j],
        }
        values |= {f"{key}_{name}": float(x) for key, x in numbers.items()}
        values |= zip(limit_names(name), model.jnt_range[j].tolist(), strict=True)
        limited = bool(model.jnt_limited[j] and constrained and is_enabled(model, "LIMIT"))
        slides = is_slide(model.jnt_type[j])
        axis, anchor = tidied_rotation(model.jnt_axis[j]), model.jnt_pos[j].copy()
        joints.append(Joint(name, slides, axis, anchor, float(model.qpos0[j]), limited))
        efforts.append(largest(model.jnt_actfrcrange[j], model.jnt_actfrclimited[j]))
    down = model.opt.gravity / g if g else np.array([0, 0, -1.0])
    return Contents(tuple(links), tuple(joints), (), down, values, efforts)


def is_slide(kind: int) -> bool:
    import mujoco

    library: Any = mujoco
    return bool(kind == library.mjtJoint.mjJNT_SLIDE.value)


def largest(bounds: np.ndarray, limited: bool = True) -> float:
    """Return the largest size that a range allows both ways, or one way if it has only one."""
    sizes = np.abs(bounds)
    return float(sizes.min() if bounds[0] < 0 < bounds[1] else sizes.max()) if limited else np.inf


def direct_drive(found: Contents, k: int) -> Motor:
    """Return the input that is the torque or the force in a joint."""
    joint = found.joints[k]
    return Motor(f"{'force' if joint.slides else 'tau'}_{joint.name}", k, found.efforts[k])
