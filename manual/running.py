"""Run a page as a notebook would, and put in what its code prints and draws."""

import ast
import contextlib
import io
import shutil
from pathlib import Path
from typing import Any
from unittest import mock

import matplotlib.pyplot as plt

from manual import DOCS
from manual.cells import Cell, Output, cells_of

TUTORIALS = sorted(DOCS.glob("tutorials/*.md"))
PAGES = [*TUTORIALS, *(DOCS / f"{name}.md" for name in ("index", "derivation", "gallery"))]
SAMPLES = ("swing.mp4", "wheel.csv")  # beside the tutorials
_DOTS_PER_INCH = 100


def run(page: Path, folder: Path) -> list[Cell]:
    """Return the page's cells with new outputs. Its files and pictures are written in `folder`."""
    for name in SAMPLES:
        shutil.copy(DOCS / "tutorials" / name, folder)
    names: dict[str, Any] = {}
    plt.close("all")
    with contextlib.chdir(folder), mock.patch.object(plt, "show", lambda: None):
        return [_run(cell, names) for cell in cells_of(page.read_text(encoding="utf-8"))]


def _run(cell: Cell, names: dict[str, Any]) -> Cell:
    if cell.kind == "xml":
        Path(cell.file_name).write_text(cell.source, encoding="utf-8")
    if cell.kind != "python":
        return cell
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        last = _execute(cell.source, names)
    outputs = [Output("text", printed.getvalue())] * bool(printed.getvalue())
    if hasattr(last, "_repr_latex_"):
        outputs.append(Output("math", last._repr_latex_().strip("$") + "\n"))
    elif last is not None:
        raise ValueError(f"A notebook would show {last!r}. Print it, or assign it:\n{cell.source}")

    pictures = [x for x in cell.outputs if x.kind == "picture"]
    if len(pictures) != len(plt.get_fignums()):
        raise ValueError(f"Put a line ![what it shows](name.png) for each figure of\n{cell.source}")
    for picture, number in zip(pictures, plt.get_fignums(), strict=True):
        plt.figure(number).savefig(picture.content, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    plt.close("all")
    return cell._replace(outputs=(*outputs, *pictures))


def _execute(source: str, names: dict[str, Any]) -> Any:
    """Run code, and return the value of its last line if that is an expression."""
    tree = ast.parse(source)
    last: Any = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<cell>", "exec"), names)
    return last and eval(compile(ast.Expression(last.value), "<cell>", "eval"), names)
