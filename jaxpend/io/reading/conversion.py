"""Turn matched columns into runs in SI units, or say what is wrong with them."""

from collections.abc import Mapping

import numpy as np

from jaxpend._errors import InputError, unknown_name
from jaxpend.fitting.data import Data, stretch
from jaxpend.io.reading import gyroscope, matching, plausibility, units
from jaxpend.io.reading.matching import GROUPS, Match
from jaxpend.io.reading.table import Column, RawTable, is_clock, usual_step
from jaxpend.mechanics.system import System

_RATE_SLACK = 0.25  # times with few digits, and a camera's jitter, stay within this
_SI = {"time": "s", "angle": "rad", "angular rate": "rad/s"}


def to_runs(
    table: RawTable,
    system: System,
    match: Match,
    given: Mapping[str, str] | str | None,
    rate: float | None,
    split: bool,
    between: tuple[float, float] | None,
) -> list[Data]:
    kinds, stated = matching.roles(system), _stated_units(table, system, match, given)
    values, parts, assumed = {}, [], []
    for role, columns in match.items():
        for column in columns:
            if column.fault:
                raise InputError(
                    f"{table.source}, {column.fault} is not a number that can be read in just one "
                    "way. Correct it, or leave the cell empty."
                )
        found = [stated.get(x.number, x.unit) for x in columns]
        factors = [
            _factor(table, role, kinds[role], x, unit, system)
            for x, unit in zip(columns, found, strict=True)
        ]
        values[role] = np.column_stack([x.values for x in columns]) * factors
        if np.isinf(values[role]).any():
            line = table.lines[np.isinf(values[role]).any(axis=1).argmax()]
            raise InputError(
                f"{table.source}, {table.word} {line}: {role} is infinite. Mark a missing value "
                "with NaN."
            )
        labels = [
            x.label + f" in {unit}" * (unit not in x.header)
            for x, unit in zip(columns, found, strict=True)
        ]
        parts.append(f"{role} ← {', '.join(labels)}")
        if not found[0] and not matching.is_group(system, role):
            assumed.append(role)
    notes = [*table.notes, f"Columns: {'; '.join(parts)}."]
    t = values.pop("t")[:, 0] if "t" in values else _counted_times(table, rate or table.rate, notes)
    if "t" in assumed and rate and plausibility.counts(t):
        t, assumed = t / rate, [role for role in assumed if role != "t"]
        notes.append(f"The first column counts samples, at {rate:g} a second.")
    elif rate and "t" in match and not np.isclose(rate * usual_step(t), 1, rtol=_RATE_SLACK):
        raise InputError(
            f"{table.source} has its own times, {1 / usual_step(t):.4g} a second and not {rate:g}. "
            "Leave out rate=, or ignore the times with columns={'t': None}."
        )
    if assumed:
        listed = ", ".join(
            role + f" ({_SI.get(kinds[role])})" * bool(kinds[role]) for role in assumed
        )
        notes.append(f"No unit is stated, so SI is taken for {listed}.")

    filled = np.isfinite(np.hstack(list(values.values()))).any(axis=1)
    if timeless := np.count_nonzero(filled & np.isnan(t)):
        notes.append(f"{timeless} {table.word}(s) with no time are left out.")
    pieces = _pieces(
        table, t, np.hstack(list(values.values())), np.flatnonzero(filled & np.isfinite(t)), split
    )
    runs = []
    for k, rows in enumerate(pieces):
        source = table.source + f", run {k}" * (len(pieces) > 1)
        if len(rows) < 2:
            raise InputError(f"{source} has too few samples: {len(rows)}. Record a few swings.")
        # Clock time would leave a step too few digits.
        times, remarks = t[rows] - t[rows[0]] * is_clock(t[rows]), list(notes)
        if between:
            kept = _between(source, times, *between)
            rows, times = rows[kept], times[kept]
            remarks.append(f"Only {stretch(times[0], times[-1])} is read.")
        own = {role: x[rows] for role, x in values.items()}
        for role, x in own.items():
            if x.shape[1] > 1 and not matching.is_group(system, role):
                own[role], note = gyroscope.about_the_swing(source, role, x)
                remarks.append(note)
        plausibility.check(
            source, system, t[rows], {role: x[:, 0] for role, x in own.items()}, assumed
        )
        runs.append(_as_data(system, times, own, source, remarks))
    return runs


def _between(source: str, t: np.ndarray, first: float, last: float) -> np.ndarray:
    if np.count_nonzero(kept := (first <= t) & (t <= last)) < 2:
        raise InputError(
            f"{source} runs from {t[0]:g} to {t[-1]:g} s, so between= leaves too few samples. "
            "Give times within that, in seconds."
        )
    return kept


def _stated_units(
    table: RawTable, system: System, match: Match, given: Mapping[str, str] | str | None
) -> dict[int, str]:
    """Return the units that the user gave, by column."""
    if isinstance(given, str):
        unit, kinds = units.find(given), matching.roles(system)
        if unit is None:
            raise InputError(f"Unknown unit {given!r}. Use, for example, {units.EXAMPLES}.")
        text, given = given, {role: given for role in match if kinds[role] == unit.kind}
        if not given and unit.kind not in ("time", "angle", "angular rate"):
            # The system does not say which of its coordinates are lengths, or its inputs torques.
            names = system.inputs if unit.kind in ("force", "torque") else (*system.coords, *GROUPS)
            given = {role: text for role in match if role in names and not kinds[role]}
        if unit.kind == "length":
            rates = dict(zip(system.coords, system.rates, strict=True))
            unstated = [
                r for x, r in rates.items() if r in match and not kinds[x] and not match[r][0].unit
            ]
            given |= dict.fromkeys(unstated, f"{text}/s")
        if unit.kind == "angle":
            given |= {
                r: f"{text}/s" for r in match if kinds[r] == "angular rate" and not match[r][0].unit
            }
        if not given and unit.kind != "any":
            raise InputError(
                f"{table.source} has no column that units={text!r} could be for. Leave it out, or "
                f"name the role, as in units={{{list(match)[-1]!r}: {text!r}}}."
            )
    if not isinstance(given, Mapping | None):
        raise InputError("units must be a dict by role or column, as in {'theta': 'deg'}.")
    stated = {}
    for key, unit in (given or {}).items():
        key = "t" if key == "time" and "t" in match else key
        if not isinstance(unit, str) or not units.find(unit):
            raise InputError(
                f"Unknown unit {unit!r} for {key}. Use, for example, {units.EXAMPLES}."
            )
        try:
            columns = match.get(key) or [matching.find_column(table, key)]
        except InputError:
            raise unknown_name("role or column in units:", key, match) from None
        stated |= {column.number: unit for column in columns}
    return stated


def _factor(
    table: RawTable, role: str, kind: str, column: Column, text: str, system: System
) -> float:
    unit = units.find(text)
    if not text or (unit is None and matching.is_group(system, role)):
        return 1.0
    if system.states and role in system.states + system.inputs and text in units.ELECTRICAL:
        return units.ELECTRICAL[text]
    if unit is None or (kind and unit.kind not in (kind, "any")):
        what = f"no unit of {kind}" if kind else "no unit that is known"
        raise InputError(
            f"{table.source}: {column.label} is taken for {role}, but {text!r} is {what}. State "
            f"the unit, as in units={{{role!r}: {_SI.get(kind, 'SI')!r}}}, or name another column "
            "with columns=."
        )
    return unit.factor


def _counted_times(table: RawTable, rate: float | None, notes: list[str]) -> np.ndarray:
    if rate is None:
        raise InputError(
            f"{table.source} has no column of times among {table.listed()}. Give the samples a "
            "second with rate=, or name the column with columns={'t': 0}."
        )
    notes.append(f"The samples are taken as {rate:g} a second.")
    frames = [
        x
        for x in table.columns
        if matching.meaning(x).kind == "count" and plausibility.counts(x.values)
    ]
    frames = [x for x in frames if np.nanmax(x.values) > np.nanmin(x.values)]
    return (frames[0].values if frames else np.arange(len(table.lines))) / rate


def _pieces(
    table: RawTable, t: np.ndarray, values: np.ndarray, rows: np.ndarray, split: bool
) -> list[np.ndarray]:
    """Return the rows of each run, without those that merely repeat the row before."""
    whole = np.nan_to_num(np.column_stack([t, values])[rows], nan=np.inf)
    rows = rows[np.r_[True, (whole[1:] != whole[:-1]).any(axis=1)][: len(rows)]]
    steps = np.diff(t[rows])
    ends = (steps < 0) & split
    for column in table.columns:
        if matching.meaning(column).kind == "run" and not matching.meaning(column).words[1:]:
            ends |= np.nan_to_num(np.diff(column.values[rows])) != 0
    if (wrong := (steps <= 0) & ~ends).any():
        before, after = rows[wrong.argmax() :][:2]
        where = f"{table.source}, {table.word} {table.lines[after]}"
        if t[after] == t[before]:
            raise InputError(
                f"{where}: the time {t[after]:.10g} s stands twice, with other values. Export the "
                "times with more digits, or give rate= and columns={'t': None}."
            )
        raise InputError(
            f"{where}: time goes back from {t[before]:.10g} to {t[after]:.10g} s. If the file "
            "holds several runs, pass split=True."
        )
    return np.split(rows, np.flatnonzero(ends) + 1)


def _as_data(
    system: System, t: np.ndarray, values: dict[str, np.ndarray], source: str, notes: list[str]
) -> Data:
    def table(names: tuple[str, ...]) -> np.ndarray | None:
        if values.keys().isdisjoint(names):
            return None
        return np.hstack([values.get(name, np.full((len(t), 1), np.nan)) for name in names])

    groups = {role: x for role, x in values.items() if matching.is_group(system, role)}
    if "markers" in groups:
        groups["markers"] = groups["markers"].reshape(len(t), -1, 2)
    return Data(
        t,
        table(system.coords),
        table(system.rates),
        table(system.inputs),
        z=table(system.states),
        **groups,
        source=source,
        notes=notes,
    )
