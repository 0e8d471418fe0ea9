"""Make one text of a robot's file, which needs no other file."""

import os
import re
from pathlib import Path

from jaxpend._errors import InputError
from jaxpend.io.models.document import as_typed, read_text
from jaxpend.io.models.robots import markup, mjcf
from jaxpend.io.models.robots.markup import LONGEST, Element

MOST_INCLUDES = 100
_OTHER_ENCODING = re.compile(r"""(?i)(<\?xml[^<>]*encoding=["'])(?!utf-8)[\w-]+""")


def parsed(text: str, source: str) -> tuple[Element, Element]:
    """Return a robot's whole file, and its root."""
    file = markup.parse(text, source)
    (root,) = file.children()
    if root.tag not in ("robot", "mujoco"):
        what = "SDF is not supported" if root.tag == "sdf" else "this is neither URDF nor MJCF"
        raise root.error(f"{what}. The file must hold a <robot> or a <mujoco>.")
    return file, root


def with_includes(text: str, path: Path) -> tuple[Element, Element]:
    """Return the file and its root, with the elements of each included file in place."""
    text = _OTHER_ENCODING.sub(r"\1utf-8", text, count=1)  # in which it will be written
    (file, root), seen, room = parsed(text, str(path)), [path.resolve()], LONGEST - len(text)
    pending = [(root, path.parent, 1)] * (root.tag == "mujoco")
    while pending:
        element, folder, depth = pending.pop()
        content = []
        parts = [(part, folder) for part in reversed(element.content)]
        while parts:
            part, near = parts.pop()
            if isinstance(part, str) or part.tag != "include":
                content.append(part)
                pending += [] if isinstance(part, str) else [(part, near, depth + 1)]
                continue
            found = _included(part, (path.parent, near), seen)
            text = as_typed(read_text(found, LONGEST))
            if (room := room - len(text)) < 0:
                raise part.error(f"the files are past the limit of {LONGEST:,} characters in all.")
            (top,) = markup.parse(text, str(found), depth - 1).children()
            parts += [(x, found.parent) for x in reversed(top.content)]
        element.content = content
    return file, root


def _included(include: Element, folders: tuple[Path, Path], seen: list[Path]) -> Path:
    name = include.get("file").replace("\\", "/")
    found = next((x / name for x in folders if os.path.isfile(x / name)), None)
    if found is None:
        raise include.error(f"{name[:100]!r} is missing. Put it there, or remove this line.")
    if found.resolve() in seen:
        raise include.error(f"{name[:100]!r} is included twice, or in itself. Remove this line.")
    if len(seen) > MOST_INCLUDES:
        raise InputError(f"{include.where}: past the limit of {MOST_INCLUDES} included files.")
    seen.append(found.resolve())
    return found


def without_meshes(text: str, path: Path) -> str:
    """Return the text of an MJCF file with the inertias written out, if meshes give any of them."""
    try:
        mjcf.read(parsed(text, str(path))[1], None)
    except InputError:
        (file, root), found = (
            parsed(text, str(path)),
            mjcf.read(parsed(text, str(path))[1], path.parent),
        )
        mjcf.write(root, found, found.values, fixed=True)
        return file.text()
    return text
