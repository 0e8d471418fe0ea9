"""Match a table's columns to the time and to a system's coordinates, rates and inputs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxpend._errors import InputError, check_choice, unknown_name
from jaxpend.io.reading import gyroscope, layouts, units, vocabulary
from jaxpend.io.reading.table import Column, RawTable, is_clock
from jaxpend.mechanics.definition import RATE_SUFFIX
from jaxpend.mechanics.system import System

Match = dict[str, list[Column]]  # by role; only the GROUPS and a gyroscope have several columns
Columns = Mapping[str, str | int | Sequence[str | int] | None] | Sequence[str | None] | None
GROUPS = ("markers", "pivot", "y")
_DOMINANT = 3  # how much more one of x, y and z must move than the others


def roles(system: System) -> dict[str, str]:
    """Return each role with the kind of unit that it takes, or nothing for any."""
    angular = [name in system.angles for name in system.coords]
    kinds = ["angle" if x else "" for x in angular] + ["angular rate" if x else "" for x in angular]
    found = dict(zip(system.coords + system.rates, kinds, strict=True))
    found |= dict.fromkeys(system.states + system.inputs, "")
    return dict.fromkeys(GROUPS, "") | {"t": "time"} | found


def is_group(system: System, role: str) -> bool:
    return role in GROUPS and role not in (*system.variables, *system.inputs)


def match(table: RawTable, system: System, given: Columns) -> Match:
    """Return the columns of each role. Those that the user has `given` come first."""
    found = _as_given(table, system, given)
    measured = [*system.coords, *system.rates, "markers", "y"]

    def free() -> list[Column]:
        return [x for x in table.columns if not any(x in taken for taken in found.values())]

    def any_of(names: Iterable[str]) -> bool:
        return any(found.get(role) for role in names)

    if "t" not in found:
        found["t"] = _time(free())
    # Once the user has named a measurement, no other is guessed.
    named = any_of(measured)
    wanted = [role for role in (*system.variables, *system.inputs) if role not in found]
    for role in wanted:
        same = [x for x in free() if _spelled(x.name) == _spelled(role)]
        if role not in system.states + system.inputs:
            same = [x for x in same if meaning(x).kind != "other"]
        if len(same) == 1 and (_suits(system, role, same[0]) or role in system.inputs):
            found[role] = same
    for names, kinds in _families(system):
        open_roles = [role for role in names if role not in found]
        if open_roles and not any_of(names) and not (named and names[0] in measured):
            candidates = [x for x in free() if meaning(x).kind in kinds]
            found |= _assign(
                table, names, candidates, needed=names[0] in system.inputs or not any_of(measured)
            )

    if len(system.angles) == 1 and not any_of(measured):
        found.setdefault(system.angles[0] + RATE_SUFFIX, gyroscope.unnamed_axes(table, free()))
    pairs = layouts.marker_pairs(free()) if system.angles == system.coords and not named else []
    if pairs and (
        not any_of(system.coords) or layouts.is_trackers_angle(found.get(system.coords[0]))
    ):
        found = {role: x for role, x in found.items() if role not in measured}
        found |= layouts.as_markers(pairs)
    if not any_of(measured):
        found |= layouts.by_position(
            table, system, [x for x in free() if not meaning(x).kind], found["t"]
        )
    if not any_of(measured):
        if any(vocabulary.is_acceleration(x.name, x.unit) for x in table.columns):
            raise InputError(
                f"{table.source} holds accelerations, from which {' or '.join(system.coords)} "
                f"cannot be read: {table.listed()}. Record the gyroscope instead. Or, in Python, "
                "read them in the role y and give jp.fit an observe function."
            )
        raise InputError(
            f"{table.source} has no column for {' or '.join(system.coords)}. Its columns are "
            f"{table.listed()}. Say which it is, as in columns={{{system.coords[0]!r}: 1}}, by its "
            "name or its number from 0. Positions in a picture need both x and y."
        )
    return {role: columns for role, columns in found.items() if columns}


def meaning(column: Column) -> vocabulary.Meaning:
    return vocabulary.meaning(column.name, column.unit)


def _spelled(name: str) -> str:
    return "".join(vocabulary.words(name))


def _suits(system: System, role: str, column: Column) -> bool:
    """Tell whether a column can have this role. A cart's x is no position in a picture."""
    stated = units.find(column.unit)
    return stated is None or stated.kind != "pixels"


def _time(columns: list[Column]) -> list[Column]:
    times = [x for x in columns if meaning(x).kind == "time" and np.isfinite(x.values).any()]
    if times:
        times = [x for x in times if np.nanmax(x.values) > np.nanmin(x.values)] or times
        # Beside a clock in no stated unit, loggers write the time since the start.
        clock = not times[0].unit and is_clock(times[0].values)
        return ([x for x in times if clock and "elapsed" in meaning(x).words] or times)[:1]
    first = next((x for x in columns if meaning(x).kind not in ("count", "run")), None)
    if (
        first is None
        or meaning(first).kind
        or len(columns) < 2
        or layouts.marker_pairs(columns[:2])
    ):
        return []
    steps = np.diff(first.values[np.isfinite(first.values)])
    return [first] if len(steps) and np.mean(steps > 0) > 0.9 else []


def _families(system: System) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Return lists of roles, each with the kinds of column that may fill it."""
    angles = tuple(name for name in system.coords if name in system.angles)
    others = tuple(name for name in system.coords if name not in angles)
    torques = tuple(name for name in system.inputs if vocabulary.meaning(name, "").kind == "torque")
    forces = tuple(name for name in system.inputs if name not in torques)

    def rates(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name + RATE_SUFFIX for name in names)

    families = [
        (angles, ("angle",)),
        (others, ("length", "coordinate") if len(others) == 1 and not angles else ("length",)),
        (system.coords, ("coordinate",)),
        (rates(angles), ("angular rate",)),
        (rates(others), ("speed",)),
        (system.rates, ("rate",)),
        (torques, ("torque",)),
        (forces, ("force",) if torques else ("force", "torque")),
        (system.inputs, ("input",)),
    ]
    return [family for family in families if family[0]]


def _assign(table: RawTable, names: tuple[str, ...], columns: list[Column], needed: bool) -> Match:
    """Fill roles by the numbers in the columns' names, or by their order."""
    columns = [x for x in columns if np.isfinite(x.values).any() or x.fault]
    columns = [
        x for x in columns if not vocabulary.MEASURED.isdisjoint(meaning(x).words)
    ] or columns
    if len(names) == 1 and _is_gyroscope(columns):
        return {names[0]: columns}
    if len(names) == 1 and gyroscope.are_axes(columns):
        sizes = sorted(columns, key=lambda x: -np.nanstd(x.values))
        columns = (
            sizes[:1]
            if np.nanstd(sizes[0].values) > _DOMINANT * np.nanstd(sizes[1].values)
            else columns
        )
    indices = [meaning(x).number for x in columns]
    own = [vocabulary.meaning(name, "").number for name in names]
    if columns and None not in indices and len(set(indices)) == len(indices):
        numbers = (
            own if None not in own and 0 not in indices else range(0 not in indices, len(names) + 1)
        )
        by_number = dict(zip(numbers, names, strict=False))
        if by_number.keys() >= set(indices) or (
            None not in own and set(indices) >= set(own) and 0 not in indices
        ):
            return {
                by_number[k]: [x] for k, x in zip(indices, columns, strict=True) if k in by_number
            }
    if len(columns) == len(names):
        return {name: [x] for name, x in zip(names, columns, strict=True)}
    if columns and needed:
        keys = [x.header or x.number for x in columns]
        example = keys if _is_gyroscope(columns) else keys[0]
        raise InputError(
            f"{table.source}: it is not clear which of {', '.join(x.label for x in columns[:12])} "
            f"is {' and which '.join(names[:3])}. Say so, as in "
            f"columns={{{names[0]!r}: {example!r}}}."
        )
    return {}


def _is_gyroscope(columns: list[Column]) -> bool:
    return gyroscope.are_axes(columns) and meaning(columns[0]).kind == "angular rate"


def _as_given(table: RawTable, system: System, given: Columns) -> Match:
    known = roles(system)
    if isinstance(given, list | tuple):  # the roles of the file's columns, in order
        roles_in_order = [role for role in given if role]
        if any(given[len(table.columns) :]) or len(set(roles_in_order)) < len(roles_in_order):
            raise InputError(
                f"columns must list each role once, for the {len(table.columns)} columns of "
                f"{table.source}. For a role with several, give a dict."
            )
        given = {role: x.number for role, x in zip(given, table.columns, strict=False) if role}
    if not isinstance(given, Mapping | None):
        raise InputError(
            "columns must be a dict from each role to its column, as in {'theta': 'Angle'}."
        )
    found: Match = {}
    for role, value in (given or {}).items():
        if role not in known and isinstance(value, str) and value in known:
            role, value = value, role
        role = "t" if role == "time" and role not in known else role
        check_choice("role in columns:", role, known)
        if role in found:
            raise InputError(f"columns names {role} twice. Keep one.")
        keys = [] if value is None else list(np.ravel(np.array(value, dtype=object)))
        most = len(gyroscope.AXES) if known[role] == "angular rate" else 1
        if len(keys) > most and not is_group(system, role):
            raise InputError(f"columns names {len(keys)} columns for {role}. Name one.")
        if (
            role in ("markers", "pivot")
            and is_group(system, role)
            and (len(keys) % 2 or (role == "pivot" and len(keys) > 2))
        ):
            raise InputError(f"columns must name an x and a y column for each point of {role}.")
        found[role] = [find_column(table, key) for key in keys]
    return found


def find_column(table: RawTable, key: str | int) -> Column:
    for describe in (
        lambda x: x.header,
        lambda x: x.name,
        lambda x: x.name.casefold(),
        lambda x: str(x.number),
    ):
        same = [x for x in table.columns if describe(x) in (str(key), str(key).strip().casefold())]
        if len(same) > 1:
            raise InputError(
                f"{table.source} has {len(same)} columns {key!r}. Give its number, counted from 0."
            )
        if same:
            return same[0]
    headers = [x.header or str(x.number) for x in table.columns]
    raise unknown_name(f"column of {table.source}:", key, headers)


def side_by_side(table: RawTable) -> list[RawTable]:
    """Split the runs that Logger Pro writes as "Run 1: Time", "Run 1: Angle", "Run 2: Time", …."""
    runs: dict[str, list[Column]] = {}
    for column in table.columns:
        prefix = re.match(r"([^:]+):\s*(.+)", column.name)
        if prefix is None:
            return [table]
        runs.setdefault(prefix[1], []).append(replace(column, name=prefix[2]))
    if not all(any(meaning(x).kind == "time" for x in columns) for columns in runs.values()):
        return [table]
    names = {run: f"{table.source}, {run}" if len(runs) > 1 else table.source for run in runs}
    return [replace(table, source=names[run], columns=columns) for run, columns in runs.items()]
