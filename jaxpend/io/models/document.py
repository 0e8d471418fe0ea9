"""The text of a model file: its values by type, and errors that name the line."""

import contextlib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxpend._errors import InputError, unknown_name
from jaxpend.io.reading.text import encoding
from jaxpend.mechanics.formulas import Formula

LONGEST = 200_000  # characters; a chain of 50 links takes 10,000
Key = tuple[str | int, ...]
_MARK = "jaxpend-line-mark"
_DECLARED = re.compile(rb"""(?i)\s*<\?xml[^<>]*encoding=["'](?!utf)([\w-]+)""")
_KINDS = {str: "text in quotes", list: "a list in [ ]", dict: "a table"}


def read_text(path: Path, longest: int) -> str:
    """Return the text of a model's file, unless that is far past `longest` characters."""
    try:
        with open(path, "rb") as file:
            content = file.read(4 * longest + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name.") from None
    if len(content) > 4 * longest:
        raise InputError(f"{path} is past the limit of {longest:,} characters for a model.")
    code = encoding(str(path), content, "Save it as plain text.")
    # Editors save as Unicode whatever XML declares, but only that tells the code pages apart.
    if not code.lower().startswith("utf") and (declared := _DECLARED.match(content)):
        with contextlib.suppress(UnicodeError, LookupError):
            return content.decode(declared[1].decode())
    return content.decode(code, "replace")


def as_typed(text: str) -> str:
    """Return text without the spaces and the fences that copying it from a page brings along."""
    return re.sub(r"(?<![^\r\n])```\w*(?![^\r\n])", "", text.replace("\u00a0", " "))


def _at(values: Any, key: Key) -> Any:
    for part in key:
        values = values[part]
    return values


class Document:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = re.sub(r"\r\n?", "\n", as_typed(text)), source
        if len(text) > LONGEST:
            raise InputError(f"{source} is past the limit of {LONGEST:,} characters for a model.")
        try:
            self.values = tomllib.loads(self.text)
        except RecursionError:
            raise InputError(f"{source}: its brackets are nested too deep for a model.") from None
        except ValueError as error:
            raise InputError(self._syntax(str(error))) from None

    def _syntax(self, message: str) -> str:
        found, lines = re.search(r" \(at line (\d+), column \d+\)", message), self.text.split("\n")
        number = int(found[1]) if found else len(self.text.rstrip().split("\n"))
        line, cause = lines[number - 1], re.sub(r" \(at [^()]*\)$", "", message)[:100]
        cure = 'Write name = 1.5 or name = "formula", with the quotes.'
        if "overwrite" in cause or "twice" in cause:
            cause, cure = "this name is defined twice", "Remove or rename one."
        elif re.search("[“”„‘’]", line):
            cure = 'Use straight quotes, ".'
        elif re.search(r"= *-?\d+,\d", line):
            cure = "The decimal mark is a point."
        return f"{self.source}, line {number}: {cause}. {cure}"

    def error(self, key: Key, cause: str | Exception) -> InputError:
        name = ".".join(part for part in key if isinstance(part, str))
        return InputError(f"{self.source}{self._line(key)}: {name[:60]}{': ' * bool(name)}{cause}")

    def _line(self, key: Key) -> str:
        """Find a value's line by marking it in a copy, since tomllib keeps no positions."""
        import tomlkit

        try:
            copy = tomlkit.parse(self.text)
            holder = _at(copy, key[:-1])
            if isinstance(holder[key[-1]], tomlkit.items.Table):  # pyright: ignore[reportAttributeAccessIssue]
                holder[key[-1]].comment(_MARK)
            else:
                holder[key[-1]] = _MARK
            before, mark, _ = copy.as_string().partition(_MARK)
        except (LookupError, ValueError, RecursionError):
            return ""
        return f", line {before.count(chr(10)) + 1}" * bool(mark)

    def get(self, key: Key, kind: type = object, default: object = None) -> Any:
        try:
            value = _at(self.values, key)
        except LookupError:
            return default
        if not isinstance(value, kind):
            raise self.error(key, f"it must be {_KINDS[kind]}.")
        return value

    def only(self, key: Key, kind: str, known: Iterable[str]) -> list[str]:
        """Return the keys of a table, which must be among `known`."""
        known, keys = list(known), list(self.get(key, dict, {}))
        for name in keys:
            if name not in known:
                raise self.error((*key, name), unknown_name(kind, name[:60], known))
        return keys

    def items(self, key: Key) -> list[Key]:
        """Return the keys of a list's entries. One entry may stand without the brackets."""
        if not isinstance(value := self.get(key, object, []), list):
            return [key]
        return [(*key, k) for k in range(len(value))]

    def formula(self, key: Key) -> Formula:
        value = self.get(key)
        if value is None:
            raise self.error(key[:-1], f'{key[-1]} = "…" is missing.')
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(key, "it must be a number, or a formula in quotes.")
        try:
            return Formula(str(value))
        except InputError as error:
            raise self.error(key, error) from None
