"""Find the misspelt names in a URDF file.

URDF lets other programs add tags and attributes, so one that is not known is passed over. One that
nearly spells a name which the motion depends on is a mistake, though.
"""

import difflib
from collections.abc import Collection

from jaxpend.io.models.robots.markup import Element

_TAGS = {
    "robot": ("link", "joint", "transmission"),
    "link": ("inertial",),
    "inertial": ("origin", "mass", "inertia"),
    "joint": ("origin", "axis", "limit", "dynamics", "mimic"),
}
_ATTRIBUTES = {
    "origin": ("xyz", "rpy"),
    "inertia": ("ixx", "ixy", "ixz", "iyy", "iyz", "izz"),
    "limit": ("lower", "upper", "effort"),
    "dynamics": ("damping", "friction", "armature"),
}
_ALIKE = 0.8  # by difflib's measure: one wrong letter in five


def check_spelling(element: Element) -> None:
    absent = [x for x in _ATTRIBUTES.get(element.tag, ()) if x not in element.attributes]
    for name in element.attributes:
        if name not in _ATTRIBUTES.get(element.tag, ()) and (meant := _meant(name, absent)):
            raise element.error(f"URDF has no attribute {name!r}. Write {meant!r}.")
    known = _TAGS.get(element.tag, ())
    for child in element.children():
        if child.tag in known:
            check_spelling(child)
        elif meant := _meant(child.tag, known):
            raise child.error(f"URDF has no such tag in <{element.tag}>. Write <{meant}>.")


def _meant(name: str, known: Collection[str]) -> str | None:
    """Return the known name that this one is close to, or has the letters of."""
    shuffled = [x for x in known if sorted(x) == sorted(name.lower())]
    return next(iter(shuffled or difflib.get_close_matches(name.lower(), known, 1, _ALIKE)), None)
