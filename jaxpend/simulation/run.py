"""The result of `simulate`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import equinox as eqx
import numpy as np

from jaxpend._errors import InputError
from jaxpend.kernel.status import Status
from jaxpend.plot import motion
from jaxpend.plot.axes import literal, new_axes
from jaxpend.results import trees
from jaxpend.results.declaration import BATCH_AXIS, NOT_STORED, Columns, Labelled, Stored, Track
from jaxpend.results.result import Motion
from jaxpend.results.summary import Table, blaming_precision, failures_among
from jaxpend.simulation.checks import member
from jaxpend.simulation.trust import Recipe, Trust, assess

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

_COMPLETE = (Status.TOO_MANY_EVENTS.value, Status.UNBALANCED.value)
_TREES = ("controller_state", "estimate")
_MOST_DRAWN = 50  # trajectories of a batch


class Run(Motion):
    """One trajectory, or a batch, in which case every array but `t` has a leading batch axis.

    The arrays are NumPy's, or JAX's under a transform.

    Attributes:
        t: The output times, (T,).
        q: The coordinates, (T, n). NaN after a failure or a terminal event.
        v: Their rates, likewise.
        u: The inputs, (T, inputs).
        status: How the trajectory ended, as the value of a `jp.Status`.
        t_end: When it ended: the last time, a terminal event's, or that of the failure.
        q_end: The coordinates then, (n,).
        v_end: The rates then.
        event_times: For each event, when it fired. In a batch or under a transform, NaN-padded.
        event_counts: How often each event fired, (events,).
        steps: The steps tried, rejected ones included.
        rejected_steps: The steps that were tried again, shorter.
        energy_start: The energy at the start, in J.
        energy_end: The energy at `t_end`.
        work: The energy added by forces, friction, jumps and time-dependence, integrated along.
        multipliers: The Lagrange multiplier λ of each constraint, then of each velocity constraint
            and each gap, (T, constraints); None if it has none.
        constraint_force: The generalized force that they exert, (∂g/∂q)ᵀ λ, (T, n); likewise.
        z: The first-order states, (T, states); None if the system has none.
        z_end: Those at `t_end`.
        controller_state: A sampled controller's own state after its latest sample, as a pytree
            whose arrays begin with (T,); None if it keeps none.
        estimate: Its estimator's estimate at that sample, likewise; None if it has none.

    Examples:
        >>> run = jp.simulate(jp.systems.pendulum(), [1.0], t=np.linspace(0, 1, 5))
        >>> run.q.shape, bool(run.ok)
        ((5, 1), True)
    """

    _KIND = "run"
    _FIGURE_SIZE = (8.0, 5.0)

    t: Annotated[Any, Stored("t", "s")]
    q: Annotated[Any, Stored("t coord")]
    v: Annotated[Any, Stored("t coord")]
    u: Annotated[Any, Stored("t input")]
    status: Annotated[Any, Stored("")]
    t_end: Annotated[Any, Stored("", "s")]
    q_end: Annotated[Any, Stored("coord")]
    v_end: Annotated[Any, Stored("coord")]
    event_times: Annotated[tuple[Any, ...], Stored("event occurrence", "s")]
    event_counts: Annotated[Any, Stored("event")]
    steps: Annotated[Any, Stored("")]
    rejected_steps: Annotated[Any, Stored("")]
    energy_start: Annotated[Any, Stored("", "J")]
    energy_end: Annotated[Any, Stored("", "J")]
    work: Annotated[Any, Stored("", "J")]
    multipliers: Annotated[Any, Stored("t constraint")] = None
    constraint_force: Annotated[Any, Stored("t coord")] = None
    z: Annotated[Any, Stored("t state")] = None
    z_end: Annotated[Any, Stored("state")] = None
    controller_state: Any = eqx.field(default=None, metadata=NOT_STORED)  # but as trees
    estimate: Any = eqx.field(default=None, metadata=NOT_STORED)
    _excess: Any = eqx.field(default=None, metadata=NOT_STORED)  # over its controller's bounds
    _recipe: Recipe = eqx.field(static=True, default=Recipe())

    @property
    def ok(self) -> Any:
        """Whether each trajectory reached its end or a terminal event, with its energy balanced."""
        return self.status <= Status.EVENT.value

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        return blaming_precision(failures_among(self.status), self.q.dtype)

    @property
    def energy_error(self) -> Any:
        """The change in energy that the work does not explain, in J. It is zero if exact."""
        with np.errstate(invalid="ignore"):
            return self.energy_end - self.energy_start - self.work

    def check(self, accuracy: float = 1e-3) -> "Trust":
        """Solve again more tightly, and say how far the run can be trusted.

        The motion is believed until a coordinate differs by `accuracy` times its range, or for an
        angle that swings by more than a radian, by `accuracy` radians.

        Args:
            accuracy: The difference that is tolerated.

        Returns:
            Until when the motion can be believed, and its errors in energy and constraints.

        Raises:
            jp.Error: If the run was loaded, changed, or came out of `jit`, `vmap` or `grad`.
        """
        return assess(self, accuracy)

    def _table(self) -> Table:
        count, ok = np.size(self.status), np.asarray(self.ok)
        t = np.asarray(self.t)
        what = "1 trajectory" if count == 1 else f"{count:,} trajectories"
        when = f"{t.shape[-1]:,} times from {t.flat[0]:g} to {t.flat[-1]:g} s"
        title = f"Run of {self._origin.name}: {what}, {when}"
        rows = {}
        if count == 1 and ok.all():
            z0 = None if self.z is None else self.z[..., 0, :]
            rows["start"] = self._origin.state_line(self.q[..., 0, :], self.v[..., 0, :], z0)
            rows["end"] = self._origin.state_line(self.q_end, self.v_end, self.z_end)
        rows |= {
            "engine": self._origin.engine_line(self.q.dtype),
            "steps": f"{np.sum(self.steps):,}, of which {np.sum(self.rejected_steps):,} rejected",
            "failures": "\n".join(self.problems) or "none",
        }
        early = np.asarray(self.t_end)[~ok & ~np.isin(self.status, _COMPLETE)]
        if early.size:
            first = early.min() if t.flat[0] < t.flat[-1] else early.max()
            rows["failures"] += f"\nthe first at t = {first:g} s; later outputs are NaN"
        if self.event_times:
            totals = np.reshape(self.event_counts, (count, -1)).sum(axis=0)
            rows["events"] = "fired " + ", ".join(f"{total:,}" for total in totals) + " times"
            if ended := np.sum(self.status == Status.EVENT.value):
                rows["events"] += f"; ended {ended:,} of {what}"
        if ok.any():
            rows["energy"] = self._energy_line(ok)
        elif count == 1 and self.status == Status.UNBALANCED.value and np.isfinite(self.work):
            rows["energy"] = self._energy_line(~ok).replace("balanced to", "off by")
        return Table(title, rows)

    def _energy_line(self, ok: np.ndarray) -> str:
        worst = np.abs(np.asarray(self.energy_error)[ok]).max()
        if ok.size > 1:
            largest = np.abs(np.asarray([self.energy_start, self.energy_end])[:, ok]).max()
            return f"balanced to {worst:.1e} J at worst, on energies up to {largest:.4g} J"
        start, end, work = (np.ravel(x)[0] for x in (self.energy_start, self.energy_end, self.work))
        return f"{start:.6g} J to {end:.6g} J with {work:.6g} J of work: balanced to {worst:.1e} J"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the angles, other coordinates, states and inputs against time, in a panel each.

        Args:
            ax: Matplotlib axes; new ones by default.

        Returns:
            The top panel's axes. The other panels share the place of `ax`.
        """
        origin, count = self._origin, np.size(self.status)
        drawn = np.unique(np.linspace(0, count - 1, _MOST_DRAWN).round().astype(int))
        t, q, u = (self._as_batch(x)[drawn] for x in (self._times(), self.q, self.u))
        z = None if self.z is None else self._as_batch(self.z)[drawn]
        panels = motion.coordinates(origin, q) + motion.states(origin, z)
        if np.nan_to_num(u).any():
            panels.append(motion.inputs(origin, u))
        top = motion.draw(ax or new_axes(self._FIGURE_SIZE), origin, t, panels)[0]
        notes = [literal(origin.name)]
        if count > 1:
            notes.append(f"{len(drawn)} of " * (len(drawn) < count) + f"{count:,} trajectories")
        if failed := np.count_nonzero(~np.asarray(self.ok)):
            notes.append("failed" if count == 1 else f"{failed:,} failed")
        top.set_title(", ".join(notes))
        return top

    def _times(self) -> np.ndarray:
        return np.broadcast_to(self.t, self.q.shape[:-1])

    def _as_batch(self, array: np.ndarray) -> np.ndarray:
        """Return the array with exactly one batch axis."""
        shape = np.size(self.status), *array.shape[np.ndim(self.status) :]
        return np.asarray(array).reshape(shape)

    def _track(self) -> Track:
        first = (self._as_batch(x)[0] for x in (self._times(), self.q, self.v))
        return Track(self.system and member(self.system, 0), *first)

    def _columns(self) -> Iterator[Columns]:
        arrays = (self._times(), self.q, self.v, self.z, self.u, self.constraint_force)
        forces = [f"constraint force on {name}" for name in self.coords]
        for k, at in enumerate(np.ndindex(np.shape(self.status))):
            row: list[Any] = [None if x is None else np.asarray(x)[at] for x in arrays]
            t, *state, held = row
            columns = [("trajectory", np.full(len(t), k))] * bool(at)
            columns += [("t (s)", t), *self._origin.columns(*state)]
            yield columns + ([] if held is None else [*zip(forces, held.T, strict=True)])

    def _arrays(self, **instead: np.ndarray) -> dict[str, Labelled]:
        if np.ndim(self.t) != 1:
            raise InputError(
                "This run was batched by jax.vmap and cannot be stored. Give simulate the batch "
                "itself."
            )
        longest = max((times.shape[-1] for times in self.event_times), default=0)
        padded = np.full((*self.event_counts.shape, longest), np.nan)
        for k, times in enumerate(self.event_times):
            padded[..., k, : times.shape[-1]] = times
        arrays = super()._arrays(event_times=padded, **instead)
        return arrays | {k: x for _, leaves in self._trees().values() for k, x in leaves.items()}

    def _trees(self) -> dict[str, tuple[Any, dict[str, Labelled]]]:
        axes = (BATCH_AXIS,) * np.ndim(self.status) + ("t",)
        held = {name: x for name in _TREES if (x := getattr(self, name)) is not None}
        return {name: trees.stored(name, x, axes) for name, x in held.items()}

    def _header(self) -> dict[str, Any]:
        return {name: x[0] for name, x in self._trees().items()}  # the recipe holds code

    @classmethod
    def _restored(cls, dataset: "Dataset", header: dict[str, Any]) -> dict[str, Any]:
        fields = super()._restored(dataset, header)
        by_event = np.moveaxis(fields["event_times"], -2, 0)
        fields["event_times"] = tuple(x if x.ndim > 1 else x[~np.isnan(x)] for x in by_event)
        for name, dtype in (("event_counts", int), ("u", fields["q"].dtype)):
            if not fields[name].size:
                fields[name] = fields[name].astype(dtype)
        return fields | {name: trees.restored(header.get(name), dataset) for name in _TREES}
