"""A tutorial as a Jupyter notebook. It holds no outputs, since the page has them."""

import re

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from manual.cells import cells_of

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def notebook(page: str) -> str:
    made = []
    for k, cell in enumerate(cells_of(page)):
        source = cell.source.strip()
        if cell.kind == "xml":
            source = f"%%writefile {cell.file_name}\n{source}"
        if cell.kind == "prose":
            source = re.sub(r"```math\n(.*?)```", r"$$\n\1$$", source, flags=re.S)
            source = re.sub(r"\n\nThis page is also \[a notebook\]\(.*?\)\.", "", source)
        if source:
            new = new_markdown_cell if cell.kind == "prose" else new_code_cell
            made.append(new(source, id=f"cell-{k}"))
    return nbformat.writes(new_notebook(cells=made, metadata={"kernelspec": _KERNEL})) + "\n"
