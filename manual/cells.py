"""A page as a notebook's cells: prose, code, and the outputs that stand right after the code.

An output is a `text` block for what is printed, a `math` block for each formula that is shown, or
a picture for each figure. An `xml` block is a file, which the comment in its first line names.
"""

import re
from typing import NamedTuple

_CODE = re.compile(r"^```(python|xml)\n(.*?)^```\n", re.S | re.M)
_OUTPUT = re.compile(r"\n(?:```(text|math)\n(.*?)^```|!\[([^\n]*)\]\((\S+\.png)\))\n", re.S | re.M)


class Output(NamedTuple):
    kind: str  # "text", "math" or "picture"
    content: str  # of a picture, its file's name
    description: str = ""

    def markdown(self) -> str:
        if self.kind == "picture":
            return f"\n![{self.description}]({self.content})\n"
        return f"\n```{self.kind}\n{self.content}```\n"


class Cell(NamedTuple):
    kind: str  # "prose", "python" or "xml"
    source: str
    outputs: tuple[Output, ...] = ()

    @property
    def file_name(self) -> str:
        return self.source.split()[1]

    def markdown(self) -> str:
        if self.kind == "prose":
            return self.source
        return f"```{self.kind}\n{self.source}```\n" + "".join(x.markdown() for x in self.outputs)


def cells_of(page: str) -> list[Cell]:
    cells, place = [], 0
    while code := _CODE.search(page, place):
        cells.append(Cell("prose", page[place : code.start()]))
        outputs, place = [], code.end()
        while found := _OUTPUT.match(page, place):
            kind, content, description, file = found.groups()
            outputs.append(Output(kind, content) if kind else Output("picture", file, description))
            place = found.end()
        cells.append(Cell(code[1], code[2], tuple(outputs)))
    return [*cells, Cell("prose", page[place:])]
