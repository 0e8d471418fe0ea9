"""The API reference as Markdown, from the docstrings."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

from manual import DOCS, ROOT

# Each page's title, and the modules whose public names it takes. The first page that fits counts.
_TOPICS = {
    "systems": ("Systems", "mechanics", "systems", "io.models", "io.files"),
    "simulation": ("Simulation", "simulation", "kernel", "io.loading", "_errors", "_precision"),
    "fitting": ("Fitting", "fitting", "io.reading"),
    "control": ("Planning and control", "control", "gym"),
    "chaos": ("Chaos and periodic orbits", "chaos", "periodic"),
    "equations": ("Equations and linear analysis", "symbolic", "analysis"),
}
_NOTICE = "<!-- `make manual` writes this page from the docstrings. Edit those instead. -->"
_INTRODUCTION = """\
These are all the public names, with their arguments and an example of each. `help(jp.fit)` gives
the same text. The examples assume `import jaxpend as jp`, `import numpy as np` and
`import jax.numpy as jnp`."""
_HEADINGS = {"parameters": "Arguments", "attributes": "Attributes"}
_WIDTH = 100


def pages() -> dict[Path, str]:
    """Return the text of the index and of each topic's page."""
    package: Any = griffe.load("jaxpend", search_paths=[ROOT], docstring_parser="google")
    topics: dict[str, dict[str, Any]] = {key: {} for key in _TOPICS}
    for name, thing in _public(package):
        module = thing.path.removeprefix("jaxpend.")
        key = next(key for key, (_, *modules) in _TOPICS.items() if module.startswith((*modules,)))
        topics[key][name] = thing

    found, index = {}, ["# API reference", _NOTICE, _INTRODUCTION]
    for key, things in topics.items():
        title = _TOPICS[key][0]
        entries = (part for name, thing in things.items() for part in _entry(name, thing, "##"))
        found[DOCS / "api" / f"{key}.md"] = "\n\n".join([f"# {title}", _NOTICE, *entries]) + "\n"
        rows = (
            f"| [`{name}`](api/{key}.md#{_anchor(name, thing)}) | "
            f"{_first_paragraph(thing).replace('|', '&#124;')} |"
            for name, thing in things.items()
        )
        index += [f"## {title}", "\n".join(["| name | what it is |", "|---|---|", *rows])]
    return found | {DOCS / "api.md": "\n\n".join(index) + "\n"}


def _public(package: Any) -> Iterator[tuple[str, Any]]:
    modules = {"jp": package, "jp.systems": package["systems"], "jaxpend.gym": package["gym"]}
    for prefix, module in modules.items():
        things = {name: _target(module[name]) for name in module.exports}
        for name, thing in sorted(things.items(), key=lambda x: (x[1].is_class, x[0].lower())):
            if thing.is_class or thing.is_function:
                yield f"{prefix}.{name}", thing


def _target(thing: Any) -> Any:
    return thing.final_target if thing.is_alias else thing


def _anchor(name: str, thing: Any) -> str:
    """Return a heading's anchor. The word "class" tells `jp.Fit` from `jp.fit`."""
    return "class-" * thing.is_class + name.replace(".", "").lower()


def _first_paragraph(thing: Any) -> str:
    return " ".join(thing.docstring.value.split("\n\n")[0].split())


def _entry(name: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} {'class ' * thing.is_class}`{name}`"
    if thing.is_function or "__init__" in thing.members or "Args:" in thing.docstring.value:
        yield f"```py\n{_signature(name, thing)}\n```"
    for section in thing.docstring.parse(
        warnings=False, returns_multiple_items=False, returns_named_value=False
    ):
        yield _section(section)
    if thing.is_class:
        members = {key: _target(x) for key, x in sorted(thing.all_members.items())}
        members = {key: x for key, x in members.items() if key[0] != "_" and x.docstring}
        if fields := {key: x for key, x in members.items() if not x.is_function}:
            yield "**Properties**" if "Attributes:" in thing.docstring.value else "**Attributes**"
            yield _listed((key, x.docstring.value) for key, x in fields.items())
        for key, method in members.items():
            if method.is_function and key in thing.members:
                yield from _entry(f"{thing.name}.{key}", method, "###")
        if shared := [k for k, x in members.items() if x.is_function and k not in thing.members]:
            yield "**Other methods**"
            yield _listed((_signature(k, members[k]), _first_paragraph(members[k])) for k in shared)


def _signature(name: str, thing: Any) -> str:
    kinds, words = griffe.ParameterKind, []
    for parameter in (x for x in thing.parameters if x.name not in ("self", "cls")):
        if parameter.kind is kinds.keyword_only and not any(x[0] == "*" for x in words):
            words.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        default = f"={parameter.default}" * (parameter.default is not None and not stars)
        words.append(stars + parameter.name + default)
    return textwrap.fill(f"{name}({', '.join(words)})", _WIDTH, subsequent_indent="    ")


def _section(section: Any) -> str:
    kind, items = section.kind.value, section.value
    if kind == "text":
        return items
    if kind == "examples":
        return "\n\n".join(x if how.value == "text" else f"```pycon\n{x}\n```" for how, x in items)
    if kind in _HEADINGS:
        return f"**{_HEADINGS[kind]}**\n\n" + _listed((x.name, x.description) for x in items)
    if kind == "raises":
        return "\n\n".join(f"**Raises** `{x.annotation}`: {x.description}" for x in items)
    assert kind == "returns", kind
    return "**Returns:** " + "\n".join(x.description for x in items)


def _listed(items: Any) -> str:
    lines = (f"- `{name}`: {' '.join(text.split())}" for name, text in items)
    return "\n".join(textwrap.fill(line, _WIDTH, subsequent_indent="  ") for line in lines)
