"""Columns of numbers, as every format is read into."""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxpend._errors import InputError

MOST_COLUMNS = 1000
MOST_BYTES = 2**28  # of a file; an hour of a dozen channels at 1 kHz is about this
MOST_UNPACKED = 2**30
_CLOCK_STEPS = 1e8  # times that start more steps than this from zero are a clock's


@dataclass(frozen=True, eq=False)
class Column:
    number: int  # counted from 0
    name: str  # without the unit; empty where there is no header
    unit: str
    values: np.ndarray  # NaN where a cell is empty, or is no number
    header: str = ""  # as written
    fault: str = ""  # where its first cell that is no number stands, and what that holds

    @property
    def label(self) -> str:
        return repr(self.header[:60]) if self.header else f"column {self.number}"


@dataclass(frozen=True)
class RawTable:
    """One run. `lines` holds the line or row that each sample came from."""

    source: str
    columns: list[Column]
    lines: np.ndarray
    word: str = "line"
    part: str = ""  # the sheet or the variable
    rate: float | None = None  # where the file states it
    notes: list[str] = field(default_factory=list)

    def rows(self, rows: np.ndarray | slice) -> "RawTable":
        columns = [replace(column, values=column.values[rows]) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def listed(self) -> str:
        return ", ".join(column.label for column in self.columns[:24]) + ", …" * (
            len(self.columns) > 24
        )


def check_size(source: str, size: float, most: int, what: str) -> None:
    if size > most:
        raise InputError(
            f"{source} has {size:,.0f} {what}, past the limit of {most:,}. Export only the part "
            "that is needed, or pass arrays to jp.Data."
        )


def usual_step(t: np.ndarray) -> float:
    """Return the median of the steps forward, or infinity if there is none."""
    steps = np.diff(t[np.isfinite(t)])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def is_clock(t: np.ndarray) -> bool:
    """Tell whether times count from long before the recording, as a date does."""
    return bool(np.nanmin(t) > _CLOCK_STEPS * usual_step(t))
