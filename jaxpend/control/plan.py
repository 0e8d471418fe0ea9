"""The result of `swing_up` and `optimize_trajectory`."""

import pickle
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np

from jaxpend.results.result import Motion
from jaxpend.results.summary import Table


class PathSizes(tuple[float, ...]):
    """The natural size of each path constraint, with their function while that can be kept."""

    function: Callable[..., object] | None = None

    def __getstate__(self) -> dict[str, object]:
        try:
            pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            return {}
        return vars(self)


class Plan(Motion):
    """An input and the motion that it makes. If it is not `ok`, this is the nearest miss.

    Attributes:
        t: The times of the knots, from 0, (T,).
        q: The coordinates, (T, n).
        v: Their rates.
        u: The inputs, (T, inputs), linear between the times: use `jp.interpolate(plan.t, plan.u)`.
        K: The gains of `jp.track(plan)`, (T, inputs, 2n); NaN if there are none.
        cost: The cost.
        problems: Why `ok` is false.
        miss: The last q and v less the goal; NaN where the end is free.
        binding: The limits that hold the plan back, the hardest first.
        max_input: The largest size that each input may have.
        sizes: The natural size of each coordinate, rate and input.
        interval_error: The most by which an accurate integration of one interval misses the next
            knot, in natural sizes.
        replay_error: The largest error in the last q and v when the inputs alone are replayed, in
            natural sizes.
        tracked_error: The same under `jp.track(plan)`.
        starts: How many guesses were tried.
        bounds: `(low, high)` for each coordinate, rate and input that has a bound, by name.
    """

    t: np.ndarray
    q: np.ndarray
    v: np.ndarray
    u: np.ndarray
    K: np.ndarray
    cost: float
    problems: tuple[str, ...]
    miss: np.ndarray
    binding: tuple[str, ...]
    max_input: np.ndarray
    sizes: np.ndarray
    interval_error: float
    replay_error: float
    tracked_error: float
    starts: int
    bounds: dict[str, tuple[float | None, float | None]] = eqx.field(default_factory=dict)
    _path: tuple[float, ...] = eqx.field(static=True, default=())

    @property
    def ok(self) -> bool:
        """Whether the true motion follows the plan to its goal, within every limit throughout."""
        return not self.problems

    @property
    def duration(self) -> float:
        """How long the plan takes, in s."""
        return float(self.t[-1])

    def _table(self) -> Table:
        title = f"Plan for {self._origin.name}: {self.duration:.6g} s on {len(self.t):,} knots"
        rows = {"verdict": "\n".join(["NOT OK", *self.problems]) if self.problems else "ok"}
        rows["cost"] = f"{self.cost:.6g}"
        if self.ok:
            rows["cost"] += f", the least from {self.starts} start{'s' * (self.starts > 1)}"
            rows["cost"] += "; not proven to be the least of all"
        visible = np.abs(self.q[-1]) > 1e-9 * self.sizes[: len(self.coords)]
        ends = zip(self.coords, self.q[-1] * visible + 0.0, strict=True)
        rows["ends at"] = ", ".join(f"{name} = {x:.6g}" for name, x in ends)
        peaks = zip(self._origin.inputs, np.abs(self.u).max(axis=0), self.max_input, strict=True)
        rows["inputs"] = ", ".join(
            f"{k} up to {x:.4g}" + f" of {most:g}" * bool(most < np.inf) for k, x, most in peaks
        )
        rows["binding"] = ", ".join(self.binding) or "no limit"
        rows["proof"] = (
            f"each interval, integrated again, ends within {self.interval_error:.1e} of its knot"
        )
        rows["replay"] = f"ends {self.replay_error:.1e} off with the inputs alone"
        if np.isfinite(self.K).all() and np.isnan(self.tracked_error):
            rows["replay"] += "; the tracked flight fails"
        elif np.isfinite(self.K).all():
            rows["replay"] += f", and {self.tracked_error:.1e} off when tracked"
        elif self.ok:
            rows["replay"] += "; no LQR can hold its end"
        return Table(title, rows | {"engine": self._origin.engine_line("float64")})

    def plot(self, ax: Any = None) -> Any:
        """Draw the coordinates on `ax`, or on new axes, with the rates and the inputs below."""
        from jaxpend.plot.plan import plot_plan

        return plot_plan(self, ax)
