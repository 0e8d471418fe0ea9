"""Read a model file, and write it again with other parameters."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend._errors import InputError, unknown_name
from jaxpend._precision import in_float64
from jaxpend.io.models.document import LONGEST, Document, Key, as_typed, read_text
from jaxpend.io.models.names import FIXED, INPUT, POSITION, RATE, Names
from jaxpend.io.models.robots import markup
from jaxpend.io.models.robots import reading as robots
from jaxpend.mechanics import terms
from jaxpend.mechanics.actuator import LAG
from jaxpend.mechanics.definition import RATE_SUFFIX
from jaxpend.mechanics.events import Event
from jaxpend.mechanics.formulas import Formula
from jaxpend.mechanics.inspection import MOST_SOURCES
from jaxpend.mechanics.model import CONSTANTS, JAX_NAMES, FormulaScope, Law
from jaxpend.mechanics.system import System, same_structure
from jaxpend.systems._catalogue import added_lag

FORMAT_VERSION = 1
_KEYS = (
    *("format", "name", "coordinates", "angles", "inputs", "lagrangian", "dissipation"),
    *("constraints", "dry_friction", "period", "hanging", "upright", "points", "positive"),
    *("nonnegative", "parameters", "expressions", "forces", "friction", "events"),
    *("states", "rates", "lag", "velocity_constraints", "contacts", "restitution", "terms"),
    "noise",
)
# The argument of `System` that each key gives.
_ARGUMENTS = {x: x for x in ("dissipation", "rates", "friction", "points", "period", "noise")} | {
    x + "s": x for x in ("force", "constraint", "velocity_constraint", "contact")
}
_MOST_EVENTS = 100
_TERMS = "terms"
Laws = dict[tuple[str, int], tuple[list[Formula], tuple[int, ...]]]


def load_model(
    path: str | os.PathLike[str],
    *,
    actuated: robots.Actuated = None,
    limits: str | None = None,
    dry_friction: str | None = None,
    collisions: str | None = None,
) -> System:
    """Read a system from a model file, or from URDF or MJCF. Nothing in the file is run as code.

    Args:
        path: A TOML file with at least `coordinates` and `lagrangian`, or a URDF or an MJCF file,
            whose joints become the coordinates in the file's order. The other arguments are for
            those two.
        actuated: The joints that get a torque or a force as an input, by name or counted from 1,
            in place of the file's own transmissions or actuators.
        limits: Which joint limits are stops: "all", "none", or by default "auto", which leaves
            out those of a hinge that may make a full turn.
        dry_friction: The law of the joints' friction: "smooth", the default, or "stick".
        collisions: What to do if links can collide, which is not simulated: "refuse" the file, the
            default, or "ignore" that and let them pass through each other.

    Returns:
        The system, named after the file unless that gives a name.

    Raises:
        Error: If the file cannot be read, has a fault, or holds what is not supported. The message
            names the line.

    Examples:
        >>> with open("spring.toml", "w") as file:
        ...     print('coordinates = ["x"]', file=file)
        ...     print('lagrangian = "x_dot^2/2 - 2*x^2"', file=file)
        >>> jp.load_model("spring.toml").coords
        ('x',)
    """
    path = Path(path).expanduser()
    is_toml = path.suffix.lower() == ".toml"
    text = as_typed(read_text(path, LONGEST if is_toml else markup.LONGEST))
    options = {"actuated": actuated, "limits": limits, "dry_friction": dry_friction}
    options["collisions"] = collisions
    if path.suffix.lower() in robots.SUFFIXES or text.lstrip().startswith("<"):
        return robots.load(text, path, **options)
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]} is for URDF and MJCF files. Write it into {path} itself.")
    return from_text(text, str(path), path.stem)


@in_float64
def from_text(text: str, source: str, name: str) -> System:
    document = Document(text, source)
    version = document.get(("format",), object, FORMAT_VERSION)
    if version != FORMAT_VERSION or version is True:
        cause = f"this jaxpend reads format {FORMAT_VERSION}. Upgrade it, if the file is newer."
        raise document.error(("format",), cause)
    _check_keys(document)
    names = Names(document)
    if not names.coords:
        raise document.error((), 'coordinates = ["…"] is missing, or empty.')
    laws = _laws(document, names)
    of_position = frozenset(x for x in names.expressions if names.levels[x] <= POSITION)
    given = (names.expressions, frozenset(names.with_rates), of_position)
    model = FormulaScope(document.text, names.coords, names.inputs, names.states, *given)
    law = {key: Law(model, key[0], *formulas, key[1]) for key, formulas in laws.items()}

    options: dict[str, Any] = {
        "params": {x: _number(document, ("parameters", x)) for x in names.params},
        "name": document.get(("name",), str, name),
        "dry_friction": document.get(("dry_friction",), str),
        "events": [
            Event(law["when", k], _direction(document, key), jump=law["set", k])
            for k, key in enumerate(document.items(("events",)))
        ],
    }
    for key, known in (
        ("angles", names.coords),
        ("positive", names.params),
        ("nonnegative", names.params),
    ):
        options[key] = [_one_of(document, x, known) for x in document.items((key,))]
    for key in ("hanging", "upright"):
        options[key] = [_number(document, x) for x in document.items((key,))] or None
        if options[key] and len(options[key]) != len(names.coords):
            raise document.error((key,), f"give one value for each of {', '.join(names.coords)}.")
    options |= {argument: law.get((role, 0)) for role, argument in _ARGUMENTS.items()}
    options["restitution"] = [
        document.get(key) if document.get(key) in names.params else _number(document, key)
        for key in document.items(("restitution",))
    ] or None
    try:
        system = System(
            law["lagrangian", 0], names.coords, inputs=names.inputs, states=names.states, **options
        )
    except InputError as error:
        cause = str(error).replace(
            "force=lambda q, v, t, p, u: u", f'[forces] {names.coords[0]} = "…"'
        )
        blamed = [("parameters", x) for x in names.params if cause.startswith(f"Parameter {x} ")]
        blamed += [("velocity_constraints",)] * cause.startswith("velocity_constraint")
        blamed += [
            (key,)
            for key in ("restitution", "dry_friction", "constraints", "inputs")
            if key in cause
        ]
        raise document.error([*blamed, ()][0], cause) from None
    system = _with_actuator(document, system) if LAG in document.values else system
    return _with_terms(document, system)


def _with_terms(document: Document, system: System) -> System:
    names = document.get((_TERMS,), dict, {})
    extended = terms.with_terms(system, names)
    known = [*terms.offered(system), *(x for x in extended.params if x not in system.params)]
    for name in document.only((_TERMS,), "term", known):
        value = _number(document, (_TERMS, name))
        try:
            extended = extended.with_params(**{name: value})
        except InputError as error:
            raise document.error((_TERMS, name), error) from None
    return extended


def _with_actuator(document: Document, system: System) -> System:
    lags = [_number(document, key) for key in document.items((LAG,))]
    if LAG in system.params:
        raise document.error((LAG,), "a parameter has this name too. Rename the parameter.")
    if not (system.inputs and system.force):
        raise document.error((LAG,), 'there is no input to lag. Give inputs = ["…"] and [forces].')
    try:
        return system.with_actuator(lag=lags if isinstance(document.get((LAG,)), list) else lags[0])
    except InputError as error:
        raise document.error((LAG,), error) from None


def _check_keys(document: Document) -> None:
    document.only((), "key", _KEYS)
    if document.get(("lagrangian",)) is not None:
        return
    for table, entries in document.values.items():
        if isinstance(entries, dict) and "lagrangian" in entries:
            cause = f"below a heading it belongs to [{table}]. Move it above the first heading."
            raise document.error((table, "lagrangian"), cause)


def _laws(document: Document, names: Names) -> Laws:
    """Return the formulas and the shape of each function that is there, by role and number."""
    n, rates = len(names.coords), [name + RATE_SUFFIX for name in names.coords]

    def by_name(table: Key, known: Sequence[str], most: int, unchanged: bool) -> list[Formula]:
        given = document.only(table, "name", known)
        return [
            names.formula((*table, x), most) if x in given else Formula(x if unchanged else "0")
            for x in known
        ]

    laws: Laws = {("lagrangian", 0): ([names.formula(("lagrangian",), RATE)], ())}
    for role, most in (("dissipation", RATE), ("period", FIXED)):
        if role in document.values:
            laws[role, 0] = [names.formula((role,), most)], ()
    if document.get(("forces",), dict):
        laws["forces", 0] = by_name(("forces",), names.coords, INPUT, False), (n,)
    if document.get(("noise",), dict):
        laws["noise", 0] = _noise(document, names)
    document.only(("rates",), "state", names.states)
    if names.states:
        laws["rates", 0] = [names.formula(("rates", x), INPUT) for x in names.states], (-1,)
    for role, most in (
        ("constraints", POSITION),
        ("velocity_constraints", RATE),
        ("contacts", POSITION),
    ):
        if keys := document.items((role,)):
            laws[role, 0] = [names.formula(key, most) for key in keys], (-1,)
    if keys := document.items(("points",)):
        axes = len(document.items(keys[0]))
        for key in keys:
            if axes not in (2, 3) or len(document.items(key)) != axes or len(keys) < 2:
                raise document.error(key, "give two or more, all as [x, y] or all as [x, y, z].")
        parts = [part for key in keys for part in document.items(key)]
        laws["points", 0] = [names.formula(key, POSITION) for key in parts], (-1, axes)
    if keys := document.items(("friction",)):
        static = [
            "static" in document.only(key, "key", ("rate", "limit", "static")) for key in keys
        ]
        parts = [(*key, part) for part in ("rate", "limit") for key in keys]
        if any(static):
            parts += [
                (*key, "static" if x else "limit") for key, x in zip(keys, static, strict=True)
            ]
        laws["friction", 0] = [names.formula(key, RATE) for key in parts], (-1, len(keys))
    for k, key in enumerate(document.items(("events",))):
        if k == _MOST_EVENTS:
            raise document.error(key, f"a model may have {_MOST_EVENTS} events at most.")
        if "set" not in document.only(key, "key", ("when", "direction", "set")):
            raise document.error(key, f'say what jumps, as in set = {{ {rates[0]} = "0" }}.')
        laws["when", k] = [names.formula((*key, "when"), RATE)], ()
        laws["set", k] = by_name((*key, "set"), (*names.coords, *rates), RATE, True), (2, n)
    return laws


def _noise(document: Document, names: Names) -> tuple[list[Formula], tuple[int, ...]]:
    """Read a size for each coordinate that has noise, or a list with one for each source."""
    given = [("noise", x) for x in document.only(("noise",), "name", names.coords)]
    mixed = any(isinstance(document.get(key), list) for key in given)
    rows = {key[1]: document.items(key) for key in given}
    sources = max(map(len, rows.values()))
    for key in given:
        if len(rows[key[1]]) != sources or not 0 < sources <= MOST_SOURCES:
            cause = f"give every coordinate one size for each of up to {MOST_SOURCES} sources."
            raise document.error(key, cause)
    formulas = [
        names.formula(rows[x][k], RATE) if x in rows else Formula("0")
        for x in names.coords
        for k in range(sources)
    ]
    return formulas, (-1, sources) if mixed else (-1,)


def _direction(document: Document, key: Key) -> int:
    direction = document.get((*key, "direction"), object, 0)
    if direction not in (-1, 0, 1) or isinstance(direction, bool):
        raise document.error((*key, "direction"), "it is 1 for upward, -1 for downward, or 0.")
    return direction


def _one_of(document: Document, key: Key, known: tuple[str, ...]) -> str:
    if (name := document.get(key, str)) not in known:
        raise document.error(key, unknown_name("name", name[:60], known))
    return name


def _number(document: Document, key: Key) -> float:
    """Return a number, or the value of a formula of numbers."""
    formula = document.formula(key)
    if unknown := formula.names - CONSTANTS.keys() - {"inf", "nan"}:
        cause = (
            f"it must be a number, but reads {min(unknown)}. Derived values go in [expressions]."
        )
        raise document.error(key, cause)
    with np.errstate(all="ignore"):
        known = CONSTANTS | {"inf": math.inf, "nan": math.nan}
        value = formula.evaluate(known, np.float64, lambda x: getattr(np, JAX_NAMES.get(x, x)))
    if not np.isfinite(value):
        raise document.error(key, "it must be a finite number.")
    return float(value)


def describe(system: System) -> dict[str, str] | None:
    """Return the arguments of `from_text` that give this system's structure, if any do."""
    system, further = terms.without_terms(system)
    if not isinstance(system.lagrangian, Law):
        return None
    arguments = {"text": system.lagrangian.model.text, "source": "The model", "name": system.name}
    rebuilt, written = terms.without_terms(from_text(**arguments))
    if lag := added_lag(rebuilt, system):
        rebuilt = rebuilt.with_actuator(lag=lag)
        arguments["text"] = f"{LAG} = {lag}\n" + arguments["text"]
    if more := [name for name in further if name not in written]:
        import tomlkit

        copy: Any = tomlkit.parse(arguments["text"])
        copy.setdefault(_TERMS, {})
        copy[_TERMS].update(dict.fromkeys(more, 1.0))
        arguments["text"] = copy.as_string()
    return arguments if same_structure(rebuilt, system) else None


def check_writable(system: System | None) -> str:
    """Return the text of the model file that a system came from."""
    if not (description := system and describe(system)):
        raise InputError(
            "Only a system from a model file can be written as .toml, and one from URDF or MJCF "
            "in its own format. Save as .nc to keep its parameters."
        )
    return description["text"]


def write(system: System | None, stderr: Mapping[str, float], path: Path) -> None:
    """Write a system's model file with its present parameters, and all else as it was."""
    import tomlkit

    text = check_writable(system)
    assert system
    copy: Any = tomlkit.parse(text)
    old = from_text(text, "The model", system.name).params
    for name, value in system.params.items():
        if np.ndim(value) > np.ndim(old[name]):
            raise InputError(f"Parameter {name} holds a batch, and a model file has one value.")
        if np.any(value != old[name]) or name in stderr:
            heading = _TERMS if name in copy.get(_TERMS, ()) else "parameters"
            table = copy if name == LAG and LAG in copy else copy[heading]
            table[name] = np.asarray(value).tolist()
            _note_error(table, name, None if np.ndim(value) else stderr.get(name))
    head = "" if "format" in copy else f"format = {FORMAT_VERSION}\n"
    path.write_text(head + copy.as_string(), encoding="utf-8")


def _note_error(table: Any, name: str, error: float | None) -> None:
    """Put a standard error first in a value's comment, in place of that of an earlier fit."""
    if type(table).__name__ == "InlineTable":
        return
    trivia = table[name].trivia
    own = re.sub(r"^(fitted, [^;]*;? ?)", "", trivia.comment.lstrip("# "))
    if error is not None:
        told = f"± {error:.2g}" if math.isfinite(error) else "but not determined"
        own = f"fitted, {told}" + f"; {own}" * bool(own)
    trivia.comment, trivia.comment_ws = f"# {own}" * bool(own), "  " * bool(own)
