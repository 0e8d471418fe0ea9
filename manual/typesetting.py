"""The site's formulas, drawn when it is built, so that they need no script and no network."""

from html import escape
from typing import Any
from xml.etree import ElementTree

from ziamath.config import config
from ziamath.tex import tex2mml
from ziamath.zmath import Math


def formula(source: str, *_: Any, **__: Any) -> str:
    """Return a `math` block as HTML. This is a formatter for PyMdown's SuperFences."""
    config.svg2 = False  # whose glyphs would share their names within a page
    config.precision = 1
    tree = ElementTree.fromstring(tex2mml(source))
    for table in tree.iterfind(".//{*}mtable"):  # Ziamath's own spacing lets entries run together
        table.attrib = {"columnspacing": "1.1em"} | table.attrib | {"rowspacing": "0.6em"}
    drawing = Math(tree, size=18).svg()
    return f'<div role="img" aria-label="{escape(source)}" style="overflow-x: auto">{drawing}</div>'
