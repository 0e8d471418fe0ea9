"""XML that can be changed and written again with all else as it was, to the character."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import numpy as np
from numpy.typing import ArrayLike

from jaxpend._errors import InputError

LONGEST, DEEPEST = 1_000_000, 200  # characters, and elements within each other
_TAG = re.compile(rb"""<[^>"']*(?:(?:"[^"]*"|'[^']*')[^>"']*)*>""")
_ATTRIBUTE = re.compile(r"""(\s+)([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
# Robot programs let a comment hold "--" or come before the declaration, though XML does not.
_UNREAD = re.compile(rb"<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)", re.DOTALL)
_COPIED = str.maketrans("−", "-", "\u200b")  # in numbers from a paper or a page


@dataclass(eq=False)
class Element:
    """An element, with its text. That of a whole file has no tag."""

    tag: str
    attributes: dict[str, str]
    where: str  # its file and its line
    opening: str = ""
    closing: str = ""
    content: list["Element | str"] = field(default_factory=list)

    def get(self, name: str, default: str = "") -> str:
        return self.attributes.get(name, default)

    def numbers(self, name: str, count: int, default: str = "") -> np.ndarray:
        """Return an attribute that holds `count` numbers."""
        try:
            values = np.array(self.get(name, default).split(), float)
        except ValueError:
            values = np.zeros(0)
        if len(values) != count or not np.isfinite(values).all():
            raise self.error(
                f"{name} must be {count} number{'s' * (count > 1)}, not {self.get(name)[:60]!r}. "
                "Separate numbers by spaces; the decimal mark is a point."
            )
        return values

    def children(self, *path: str) -> list["Element"]:
        """Return the elements in this one, or those that a path of tags leads to."""
        found = [x for x in self.content if isinstance(x, Element) and path[:1] in ((), (x.tag,))]
        return [x for child in found for x in child.children(*path[1:])] if path[1:] else found

    def walk(self) -> Iterator["Element"]:
        yield self
        for child in self.children():
            yield from child.walk()

    def keep(self, wanted: Callable[["Element"], bool]) -> None:
        """Remove the other elements in this one, each with its indentation."""
        kept: list[Element | str] = []
        for part in self.content:
            if isinstance(part, str) or wanted(part):
                kept.append(part)
            elif kept and isinstance(kept[-1], str):
                kept[-1] = kept[-1].rstrip()
        self.content = kept

    def error(self, cause: object) -> InputError:
        name = f" {self.get('name')[:60]!r}" * bool(self.get("name"))
        return InputError(f"{self.where}: {self.tag[:60]}{name}: {cause}")

    def set(self, **values: ArrayLike | None) -> None:
        """Give attributes some text or some numbers. None removes one."""
        for name, value in values.items():
            text = value if isinstance(value, str) or value is None else spelled(value)
            old = next((x for x in _ATTRIBUTE.finditer(self.opening) if x[2] == name), None)
            start, end = old.span() if old else [len(self.opening.rstrip("/> \t\r\n"))] * 2
            new = "" if text is None else f"{old[1] if old else ' '}{name}={quoteattr(text)}"
            self.opening = self.opening[:start] + new + self.opening[end:]
            self.attributes = {k: x for k, x in (self.attributes | {name: text}).items() if x}

    def child(self, tag: str) -> "Element":
        """Return the first element of this tag, which is added if there is none."""
        return next(iter(self.children(tag)), None) or self.add(tag)

    def add(self, tag: str) -> "Element":
        """Add an element after the last one, indented as that is."""
        if not self.closing:
            self.opening, self.closing = self.opening.rstrip("/> \t\r\n") + ">", f"</{self.tag}>"
        at, indent = self._next_place()
        added = Element(tag, {}, self.where, f"<{tag}/>")
        self.content[at:at] = [indent, added] if indent else [added]
        return added

    def add_block(self, tag: str) -> "Element":
        """Add an element to the root, whose own elements will each stand on a line."""
        indent, added = self._next_place()[1], self.add(tag)
        added.opening, added.closing = f"<{tag}>", f"{indent}</{tag}>"
        added.content = [indent + indent.lstrip("\r\n")]
        return added

    def _next_place(self) -> tuple[int, str]:
        """Return the place after the last element, and the line break and indentation of that."""
        last = max((k for k, x in enumerate(self.content) if isinstance(x, Element)), default=-1)
        before = self.content[last - 1] if last > 0 else ""
        indent = re.findall(r"\r?\n[ \t]*\Z", before) if isinstance(before, str) else []
        return last + 1 or len(self.content), "".join(indent)

    def text(self) -> str:
        inside = [x if isinstance(x, str) else x.text() for x in self.content]
        return self.opening + "".join(inside) + self.closing

    def bare(self) -> str:
        """Return XML of the tags and attributes alone, whose line k opens element k of `walk`."""
        attributes = "".join(f" {k}={quoteattr(x)}" for k, x in self.attributes.items())
        inside = "".join(["\n" + child.bare() for child in self.children()])
        return f"<{self.tag}{attributes}>{inside}</{self.tag}>"


def spelled(numbers: ArrayLike) -> str:
    """Return numbers as the shortest text that reads back the same."""
    return " ".join(repr(float(x) + 0.0).removesuffix(".0") for x in np.ravel(numbers))


def parse(text: str, source: str, depth: int = 0) -> Element:
    """Return a file, which will lie `depth` elements deep. Prefixes need not be declared."""
    if len(text) > LONGEST:
        raise InputError(f"{source} is past the limit of {LONGEST:,} characters for a robot.")
    raw = text.rstrip("\0\x1a").encode(errors="replace")  # as DOS and some exporters end a file
    if not raw.strip():
        raise InputError(f"{source} is empty. Save or export it again.")
    read = _UNREAD.sub(lambda x: re.sub(rb"[^\r\n]", b" ", x[0]), raw)
    parser, stack, done = expat.ParserCreate("utf-8"), [Element("", {}, source)], 0

    def here() -> str:
        return f"{source}, line {parser.CurrentLineNumber}"

    def next_tag() -> str:
        nonlocal done
        tag = _TAG.match(read, parser.CurrentByteIndex)
        assert tag
        stack[-1].content.append(raw[done : tag.start()].decode())
        done = tag.end()
        return raw[tag.start() : done].decode()

    def start(tag: str, attributes: dict[str, str]) -> None:
        if depth + len(stack) > DEEPEST:
            raise InputError(f"{here()}: elements are nested past the limit of {DEEPEST} deep.")
        attributes = {name: x.translate(_COPIED) for name, x in attributes.items()}
        element = Element(tag, attributes, here(), next_tag())
        stack[-1].content.append(element)
        stack.append(element)

    def end(_: str) -> None:
        if not stack[-1].opening.endswith("/>"):
            stack[-1].closing = next_tag()
        stack.pop()

    def doctype(name: str, system: str | None, public: str | None, declares: int) -> None:
        if name.lower() == "html":
            raise InputError(f"{source} is a web page. Download the raw file that it shows.")
        if declares:  # entities can grow without bound, or read other files
            raise InputError(f"{here()}: a DOCTYPE with entities is not supported. Write them out.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(read, True)
    except expat.ExpatError as error:
        rest = raw[parser.ErrorByteIndex :].decode(errors="replace").partition("\n")[0][:30]
        place = f"at {rest!r}" if rest.strip() else "at its end"
        raise InputError(
            f"{source}, line {error.lineno}: this is not valid XML {place} "
            f"({expat.ErrorString(error.code)}). Check that the file is plain text and whole, that "
            "its tags match, that quotes are straight, and that & is written &amp;."
        ) from None
    stack[0].content.append(raw[done:].decode())
    return stack[0]
