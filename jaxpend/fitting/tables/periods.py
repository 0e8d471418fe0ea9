"""Periods that were timed at several lengths, masses or amplitudes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpend._arguments import shown
from jaxpend._errors import InputError, check_choice
from jaxpend._text import printable
from jaxpend._types import ArrayLike
from jaxpend.fitting import linearity
from jaxpend.fitting.sensors import Channel
from jaxpend.fitting.tables.table import TurningTable, trend
from jaxpend.fitting.tables.turning import TurningPoints
from jaxpend.fitting.unknowns import places
from jaxpend.mechanics.system import System

AMPLITUDE = "amplitude"
_SMALL = 1e-5  # an amplitude whose square is lost in the error of integration
_MOST_MISSED = 0.1  # of the period
_MOST_ROWS = 2000  # that differ; each is integrated on its own


class Periods:
    """A table of periods, in s, and of what was varied from row to row. NaN drops a row.

    Args:
        period: The time of one whole swing, to and fro, (N,).
        amplitude: Where each swing was released from rest, counted from the hanging position, in
            radians or the coordinate's unit. By default the swings are small.
        source: What messages call this table.
        notes: What a report should say about where the numbers came from.
        **params: Parameters of the system, such as `l` or `m`, with a value for each row.

    Raises:
        jp.Error: A period is not positive, or a column has another length.

    Examples:
        >>> table = jp.Periods([1.004, 1.418, 1.737, 2.006], l=[0.25, 0.5, 0.75, 1.0])
        >>> print(f"{jp.fit(jp.systems.pendulum(), table, free='g').params['g']:.2f}")
        9.81
    """

    def __init__(
        self,
        period: ArrayLike,
        amplitude: ArrayLike | None = None,
        *,
        source: str = "the table",
        notes: Sequence[str] = (),
        **params: ArrayLike,
    ) -> None:
        self.source, self.notes = str(source), (notes,) if isinstance(notes, str) else tuple(notes)
        given = {"period": period, **params} | ({} if amplitude is None else {AMPLITUDE: amplitude})
        columns = {name: _column(name, x, np.shape(period)) for name, x in given.items()}
        whole = np.isfinite([*columns.values()]).all(axis=0)
        if dropped := np.count_nonzero(np.isfinite([*columns.values()]).any(axis=0) & ~whole):
            self.notes += (f"{dropped} period(s) are missing or lack a value, and are left out.",)
        self.period: np.ndarray = columns.pop("period")[whole]
        self.conditions = {name: x[whole] for name, x in columns.items()}
        if not len(self.period) or (self.period <= 0).any():
            raise InputError(f"{self.source} must hold periods, and each must be above zero.")

    def __repr__(self) -> str:
        against = f" against {', '.join(self.conditions)}" * bool(self.conditions)
        title = f"Periods of {self.source}: {len(self.period):,} rows{against}"
        return printable("\n  ".join([title, *self.notes]))


def _column(name: str, value: object, shape: tuple[int, ...]) -> np.ndarray:
    try:
        (_,), column = shape, np.broadcast_to(np.array(value, dtype=float), shape)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number for each period, not {shown(value)}.") from None
    if np.isinf(column).any():
        raise InputError(f"{name} is infinite in a row. Mark a missing value with NaN.")
    return column


class PeriodTable(TurningTable):
    """The model's period is the time from its release to its second turning point."""

    channels = (Channel("period", "s"),)

    def __init__(self, system: System, tables: list[Periods]) -> None:
        first, self._system, self.own = tables[0], system, {}
        if any(x.conditions.keys() != first.conditions.keys() for x in tables):
            raise InputError("The tables of periods vary different things. Fit each on its own.")
        self.source, self.notes = first.source, [note for x in tables for note in x.notes]
        columns = {k: np.concatenate([x.conditions[k] for x in tables]) for k in first.conditions}
        self.given = tuple(name for name in columns if name != AMPLITUDE)
        for name in self.given:
            check_choice(f"parameter in {self.source}:", name, system.params)
            for value in (columns[name].min(), columns[name].max()):
                system.with_params(**{name: value})  # for its check of the sign and the shape
        if AMPLITUDE not in columns:
            self.notes.append("No amplitude is given, so the swings are taken as small.")
        period = np.concatenate([x.period for x in tables])
        # What varies most comes first, and the picture is drawn against it.
        names = sorted(columns, key=lambda name: -len(np.unique(columns[name])))
        order = np.argsort(columns[names[0]] if names else 0 * period, stable=True)
        self._conditions = {name: columns[name][order] for name in names}
        self.measured, self.sizes = period[order, None], np.array([period.mean()])
        heights = np.abs(self._conditions.get(AMPLITUDE, 0 * period))
        self._heights = np.where(heights > 0, heights, _SMALL)
        rows = np.c_[self._heights, *(self._conditions[name] for name in self.given)]
        self._distinct, self._which = np.unique(rows, axis=0, return_inverse=True)
        if len(self._distinct) > _MOST_ROWS:
            raise InputError(f"{self.source} has over {_MOST_ROWS:,} different rows. Use fewer.")

    def predict(
        self, turns: TurningPoints, w: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        where, p, dp = places(turns.structure), w[:-1].copy(), np.eye(len(w))[free, :-1]
        values, slopes = [], []
        for height, *given in self._distinct:
            p[[where[name][0] for name in self.given]] = given
            found = turns(p, dp, height, 2)
            values.append(found.values[2, :1])
            slopes.append(found.by_numbers[:, 2, :1])
        return np.array(values)[self._which], np.stack(slopes, axis=1)[:, self._which]

    def problems(self, residuals: np.ndarray) -> list[str]:
        shares = (residuals / self.measured)[:, 0]
        for name, x in self._conditions.items():
            curve = trend(x, shares, 2)
            if np.ptp(curve(x)) <= 2 * linearity.MOST_DRIFT:
                continue
            if name == AMPLITUDE:
                return [linearity.wrong_law(self._system, curve(x.max()) - curve(x.min()))]
            return [
                f"The periods change with {name} by {np.ptp(curve(x)):.1%} more or less than the "
                f"model says.\nCheck that {name} is all of it: a length must reach the centre of "
                "mass, and a spring adds a third of its own mass."
            ]
        if (missed := np.sqrt(np.mean(shares**2))) > _MOST_MISSED:
            return [f"The model misses the periods by {missed:.0%}. Check the units, or free more."]
        return []

    def samples(self, residuals: np.ndarray) -> dict[str, Any]:
        rows = np.arange(len(residuals))
        return {
            "units": dict(self.channels),
            "t": 1.0 * rows,
            "run": 0 * rows,
            "measured": self.measured,
            "residuals": residuals,
            "q": self._system.hanging + self._heights[:, None],
            "conditions": self._conditions or {"row": 1.0 + rows},
        }
