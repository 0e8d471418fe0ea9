"""The result of `swing_up` and `optimize_trajectory`."""

import pickle
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import equinox as eqx
import numpy as np

from jaxpend.plot import motion
from jaxpend.plot.axes import literal, new_axes
from jaxpend.results.declaration import Columns, Labelled, Stored, Track
from jaxpend.results.result import Motion
from jaxpend.results.summary import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        K: The gains of `jp.track(plan)`, (T, inputs, x), where x is q, v, z; NaN if there are none.
        cost: The cost.
        problems: Why `ok` is false.
        miss: The last q, v and z less the goal; NaN where the end is free.
        binding: The limits that hold the plan back, the hardest first.
        max_input: The largest size that each input may have.
        sizes: The natural size of each coordinate, rate, state and input.
        interval_error: The most by which an accurate integration of one interval misses the next
            knot, in natural sizes.
        replay_error: The largest error in the last state when the inputs alone are replayed, in
            natural sizes.
        tracked_error: The same under `jp.track(plan)`.
        starts: How many guesses were tried.
        bounds: `(low, high)` for each coordinate, rate, state and input that has a bound, by name.
        z: The first-order states, (T, states); None if the system has none.

    Examples:
        >>> plan = jp.optimize_trajectory(jp.systems.pendulum(), 1.0, goal=[0.5])
        >>> plan.ok, round(float(plan.q[-1, 0]), 3)
        (True, 0.5)
    """

    _KIND = "plan"
    _FIGURE_SIZE = (8.0, 6.5)

    t: Annotated[np.ndarray, Stored("t", "s")]
    q: Annotated[np.ndarray, Stored("t coord")]
    v: Annotated[np.ndarray, Stored("t coord")]
    u: Annotated[np.ndarray, Stored("t input")]
    K: Annotated[np.ndarray, Stored("t input x")]
    cost: float
    problems: tuple[str, ...]
    miss: Annotated[np.ndarray, Stored("x")]
    binding: tuple[str, ...]
    max_input: Annotated[np.ndarray, Stored("input")]
    sizes: Annotated[np.ndarray, Stored("variable")]
    interval_error: float
    replay_error: float
    tracked_error: float
    starts: int
    bounds: dict[str, tuple[float | None, float | None]] = eqx.field(default_factory=dict)
    z: Annotated[np.ndarray | None, Stored("t state")] = None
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
        ends = [*zip(self.coords, self.q[-1] * visible + 0.0, strict=True)]
        ends += [] if self.z is None else zip(self._origin.states, self.z[-1], strict=True)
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

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the coordinates against time, with the rates, states and inputs below.

        Args:
            ax: Matplotlib axes; new ones by default.

        Returns:
            The top panel's axes. The other panels share the place of `ax`.
        """
        origin = self._origin
        rates = motion.Panel(origin.rates, self.v[None], "rate (SI units)")
        shown = [*motion.coordinates(origin, self.q[None]), rates]
        shown += motion.states(origin, None if self.z is None else self.z[None])
        shown.append(motion.inputs(origin, self.u[None]))
        panels = motion.draw(ax or new_axes(self._FIGURE_SIZE), origin, self.t[None], shown)
        for k, most in enumerate(self.max_input):
            if most < 2 * np.abs(self.u).max():
                panels[-1].hlines([-most, most], 0, self.duration, f"C{k}", "dotted", linewidth=1)
        panels[0].set_title(
            f"{literal(origin.name)}: "
            + (f"cost {self.cost:.5g}" if self.ok else "NOT OK, the nearest miss")
        )
        return panels[0]

    def _track(self) -> Track:
        return Track(self.system, self.t, self.q, self.v)

    def _columns(self) -> Iterator[Columns]:
        """Give a rig all that it needs for u = u* − K (x − x*)."""
        origin = self._origin
        x = origin.coords + origin.rates + origin.states
        names = [f"gain {name} per {part}" for name in origin.inputs for part in x]
        gains = zip(names, self.K.reshape(len(self.t), -1).T, strict=True)
        yield [("t (s)", self.t), *origin.columns(self.q, self.v, self.z, self.u), *gains]

    def _arrays(self, **instead: np.ndarray) -> dict[str, Labelled]:
        arrays = super()._arrays(**instead)
        if self.z is None:  # the format then calls the axis of x "state"
            for name in ("K", "miss"):
                arrays[name] = arrays[name]._replace(axes=(*arrays[name].axes[:-1], "state"))
        return arrays
