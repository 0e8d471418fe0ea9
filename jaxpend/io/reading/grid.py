"""Find the header and the numbers in a grid of cells, among titles, comments and empty rows."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxpend._errors import InputError
from jaxpend.io.reading import cells, units
from jaxpend.io.reading.table import MOST_COLUMNS, Column, RawTable, check_size

Row = tuple[int, Sequence[Any]]  # its line, counted from 1, and its cells
COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A|NV)|%|//)+\s*")
_MOST_ABOVE = 2000  # rows of titles and comments
_SAMPLE = 60


def _is_comment(row: Sequence[object]) -> bool:
    return isinstance(row[0], str) and bool(COMMENT.match(row[0]))


def _numbers(row: Sequence[object]) -> set[int]:
    return set() if _is_comment(row) else {k for k, cell in enumerate(row) if cells.is_number(cell)}


def _words(row: Sequence[object]) -> set[int]:
    return {k for k, cell in enumerate(row) if not cells.is_empty(cell)} - _numbers(row)


def tables(
    source: str, rows: list[Row], word: str, resplit: Callable[[Row, int], Row] | None = None
) -> list[RawTable]:
    """Return a table for each run; a header that comes again starts another.

    `resplit` may cut a header's line anew, to have so many cells.
    """
    rows = [row for row in rows if any(cell is not None and str(cell).strip() for cell in row[1])]
    check_size(source, max((len(row) for _, row in rows), default=0), MOST_COLUMNS, "columns")
    sample = [_numbers(row) for _, row in rows[len(rows) // 2 :: 1 + len(rows) // (2 * _SAMPLE)]]
    sample = [found for found in sample or map(_numbers, (row for _, row in rows)) if found]
    if not sample:
        return []
    counts = Counter(k for found in sample for k in found)
    numeric = {k for k, count in counts.items() if count > 0.3 * len(sample)}
    first = _first_sample(source, rows, numeric)
    above = rows[max(0, first - 3) : first]
    width = max(len(row) for _, row in rows[first : first + 5])
    above = [resplit(row, width) for row in above] if resplit else above
    header, unit_row = _header(above, numeric)
    runs = _runs(rows[first:], [list(row) for _, row in rows[max(0, first - 3) : first]], numeric)
    return [_table(source, run, header, unit_row, numeric, word) for run in runs if run]


def _first_sample(source: str, rows: list[Row], numeric: set[int]) -> int:
    head = [row for _, row in rows[:_MOST_ABOVE]]

    def clean(row: Sequence[object]) -> bool:
        return bool(_numbers(row) & numeric) and not _words(row) & numeric

    def names(row: Sequence[object]) -> bool:
        return len(_words(row) & numeric) > len(numeric) / 2 and not _numbers(row) & numeric

    body = next((k for k in range(len(head)) if all(map(clean, head[k : k + 3]))), None)
    body = next((k for k, row in enumerate(head) if clean(row)), None) if body is None else body
    if body is None:
        raise InputError(f"{source} has no row of numbers among its first {len(head):,}.")
    # Rows between the header and the clean ones are samples with a fault, which must be reported.
    first = body
    while first and _numbers(head[first - 1]) & numeric:
        first -= 1
    if first and names(head[first - 1]) and len(_words(head[first - 1])) >= len(numeric):
        return first
    # So are those that a stray line has cut off from the rest.
    for k, row in enumerate(head[:first]):
        if clean(row) and _numbers(row) >= numeric and (k == 0 or names(head[k - 1])):
            return k
    while body > first and cells.is_number(head[body - 1][0]):
        body -= 1
    return body


def _header(above: list[Row], numeric: set[int]) -> tuple[list[str], list[str]]:
    """Return the row of names and the row of units, either of which may be empty."""
    texts = [["" if x is None else str(x).strip() for x in row] for _, row in above]
    texts = [
        [COMMENT.sub("", row[0], count=1) if _is_comment(row) else row[0], *row[1:]]
        for row in texts
    ]
    texts = [["" if x in ("-", "[-]") else x for x in row] for row in texts]
    texts = [row for row in texts if re.search(r"[^-=_|:+\s]", "".join(row))]  # not rules

    def filled(row: list[str]) -> list[str]:
        return [row[k] for k in sorted(numeric) if k < len(row) and row[k]]

    def wide(row: list[str]) -> bool:
        # A table's index often has no name.
        return len(filled(row)) >= len(numeric) - (not row[0]) and not any(
            map(cells.is_number, filled(row))
        )

    unit_row: list[str] = []
    if texts and (known := [x for x in filled(texts[-1]) if units.find(x)]):
        below_names = len(texts) > 1 and wide(texts[-2])
        if len(known) >= len(filled(texts[-1])) / (2 if below_names else 1) and (
            below_names or wide(texts[-1])
        ):
            unit_row = [x.strip("()[] ") for x in texts.pop()]
    # Logger Pro puts short names below the long ones, and a comment may follow a header.
    candidates = [row for row in texts[-2:] if wide(row)]
    if len(candidates) == 2 and unit_row and max(map(len, candidates[1])) <= 5:
        return candidates[0], unit_row
    return candidates[-1] if candidates else [], unit_row


def _runs(rows: list[Row], above: list[list[object]], numeric: set[int]) -> list[list[Row]]:
    """Split where the header comes again, and drop comments and what stands below the numbers."""
    runs: list[list[Row]] = [[]]
    for row in rows:
        if list(row[1]) in above:
            runs.append([])
        elif not _is_comment(row[1]):
            runs[-1].append(row)
    first = min(numeric)
    for run in runs:
        while run and (
            first in _words(run[-1][1])
            or not _numbers(run[-1][1])
            or 0 in _words(run[-1][1]) - _words(run[0][1])
        ):
            run.pop()
    return runs


def _table(
    source: str,
    rows: list[Row],
    header: list[str],
    unit_row: list[str],
    numeric: set[int],
    word: str,
) -> RawTable:
    lines = np.array([line for line, _ in rows])
    by_column = list(itertools.zip_longest(*(row for _, row in rows), fillvalue=""))
    marks = cells.decimal_marks([x for _, row in rows[:: 1 + len(rows) // _SAMPLE] for x in row])
    columns = []
    for k, column in enumerate(by_column):
        values, unit, bad = cells.parse(column, marks)
        written = header[k] if k < len(header) else ""
        if np.isnan(values).all() and (not written or k not in numeric):
            continue
        if header and k >= len(header) and (extra := np.flatnonzero(np.isfinite(values))).size:
            raise InputError(
                f"{source}, {word} {lines[extra[0]]}: there are more cells than the header's "
                f"{len(header)}. If commas are decimal marks, separate the columns by semicolons."
            )
        name, stated = units.split_header(written)
        unit = stated or (unit_row[k] if k < len(unit_row) else "") or unit
        columns.append(Column(k, name, unit.strip("-"), values, written))
        if bad is not None:
            fault = f"{word} {lines[bad]}, {columns[-1].label}: {str(column[bad]).strip()[:40]!r}"
            columns[-1] = replace(columns[-1], fault=fault)
    return RawTable(source, columns, lines, word)
