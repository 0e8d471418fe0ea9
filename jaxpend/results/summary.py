"""How a result shows itself: as lines of text, or in a notebook as a table."""

from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpend._arguments import is_traced
from jaxpend._text import printable
from jaxpend.kernel.status import Status

_LEAST_WIDTH = 9  # of the rows' names, so that summaries in a row line up
_LEFT = "text-align: left; vertical-align: top"
_WHAT_WENT_WRONG = {
    Status.BAD_START: "could not start: singular, off the constraints, or not finite",
    Status.DIVERGED: "blew up or met a singularity",
    Status.STALLED: "stalled: a runaway, or chatter at a switch. Set max_steps to go on",
    Status.MAX_STEPS: "reached max_steps",
    Status.TOO_MANY_EVENTS: "had more events than max_events",
    Status.ZENO: "bounced ever faster and lower, and ended where the bounces pile up",
    Status.NOT_CONVERGED: "met an implicit step that did not converge. Shorten dt, if it is set",
    Status.UNBALANCED: "gained or lost energy that no work explains, or left its constraints. "
    "Lower tol or dt, and look for a jump in the potential, constraints that disagree, or a slow "
    "pass through a dead point",
}


class Table(NamedTuple):
    """A title, and named rows of one or more lines."""

    title: str
    rows: Mapping[str, str]

    def text(self) -> str:
        width = max([_LEAST_WIDTH, *(len(name) + 1 for name in self.rows)])
        lines = (
            f"  {name:<{width}}{text}".replace("\n", "\n  " + " " * width)
            for name, text in self.rows.items()
        )
        return "\n".join([self.title, *lines])

    def __repr__(self) -> str:
        return printable(self.text())

    def html(self) -> str:
        rows = "".join(
            f'<tr><th style="{_LEFT}">{escape(name)}</th><td style="{_LEFT}; '
            f'white-space: pre-wrap; font-family: monospace">{escape(text)}</td></tr>'
            for name, text in self.rows.items()
        )
        # The classes keep MathJax from reading a name with $ in it as a formula.
        return (
            '<table class="tex2jax_ignore mathjax_ignore"><thead><tr>'
            f'<th colspan="2" style="{_LEFT}">{escape(self.title)}</th></tr></thead>'
            f"<tbody>{rows}</tbody></table>"
        )


class Summarised:
    """Prints as its summary, and shows as a table in a notebook."""

    def _table(self) -> Table:
        raise NotImplementedError

    def summary(self) -> str:
        """Return a few lines on what was found and how far it can be trusted."""
        return self._table().text()

    def __repr__(self) -> str:
        return f"<traced {type(self).__name__}>" if is_traced(self) else repr(self._table())

    def _repr_html_(self) -> str | None:
        return None if is_traced(self) else self._table().html()


def failures(counts: Mapping[Status, int]) -> tuple[str, ...]:
    """Say how many trajectories failed in each way."""
    return tuple(
        f"{counts[way]:,} {text}" for way, text in _WHAT_WENT_WRONG.items() if counts.get(way)
    )


def failures_among(status: ArrayLike) -> tuple[str, ...]:
    """Say the same of the trajectories that ended with these values of `Status`."""
    return failures(Counter(map(Status, np.ravel(status).tolist())))


def blaming_precision(problems: tuple[str, ...], dtype: np.dtype) -> tuple[str, ...]:
    """Add to the problems of a result in float32 that its precision may be the cause."""
    cure = "float32 may be the cause. Use float64, which under a transform takes jp.enable_x64()"
    return problems + (cure,) * bool(problems and dtype == np.float32)


def matrix_text(array: object) -> str:
    """Write an array with a row on each line, to five digits."""
    if not isinstance(array, np.ndarray | jax.Array) or is_traced(array):
        return repr(array)
    formatter: Any = {"float": lambda x: f"{x + 0.0:11.5g}"}
    return np.array2string(np.asarray(array), max_line_width=200, formatter=formatter)
