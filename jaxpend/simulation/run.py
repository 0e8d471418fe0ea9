"""The result of `simulate`."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxpend.kernel.status import Status
from jaxpend.results.result import Motion
from jaxpend.results.summary import Table, blaming_precision, failures_among
from jaxpend.simulation.trust import Recipe, Trust, assess

_COMPLETE = (Status.TOO_MANY_EVENTS.value, Status.UNBALANCED.value)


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
        multipliers: Each constraint's Lagrange multiplier λ, (T, constraints); None if it has none.
        constraint_force: The generalized force that they exert, (∂g/∂q)ᵀ λ, (T, n); likewise.
    """

    t: Any
    q: Any
    v: Any
    u: Any
    status: Any
    t_end: Any
    q_end: Any
    v_end: Any
    event_times: tuple[Any, ...]
    event_counts: Any
    steps: Any
    rejected_steps: Any
    energy_start: Any
    energy_end: Any
    work: Any
    multipliers: Any
    constraint_force: Any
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
        """
        return assess(self, accuracy)

    def _table(self) -> Table:
        count, ok = np.size(self.status), np.asarray(self.ok)
        t = np.asarray(self.t)
        what = "1 trajectory" if count == 1 else f"{count:,} trajectories"
        when = f"{t.shape[-1]:,} times from {t.min():g} to {t.max():g} s"
        title = f"Run of {self._origin.name}: {what}, {when}"
        rows = {}
        if count == 1 and ok.all():
            rows["start"] = self._origin.state_line(self.q[..., 0, :], self.v[..., 0, :])
            rows["end"] = self._origin.state_line(self.q_end, self.v_end)
        rows |= {
            "engine": self._origin.engine_line(self.q.dtype),
            "steps": f"{np.sum(self.steps):,}, of which {np.sum(self.rejected_steps):,} rejected",
            "failures": "\n".join(self.problems) or "none",
        }
        early = np.asarray(self.t_end)[~ok & ~np.isin(self.status, _COMPLETE)]
        if early.size:
            rows["failures"] += f"\nthe first at t = {early.min():g} s; later outputs are NaN"
        if self.event_times:
            totals = np.reshape(self.event_counts, (count, -1)).sum(axis=0)
            rows["events"] = "fired " + ", ".join(f"{total:,}" for total in totals) + " times"
            if ended := np.sum(self.status == Status.EVENT.value):
                rows["events"] += f"; ended {ended:,} of {what}"
        if ok.any():
            rows["energy"] = self._energy_line(ok)
        elif count == 1 and self.status == Status.UNBALANCED.value:
            rows["energy"] = self._energy_line(~ok).replace("balanced to", "off by")
        return Table(title, rows)

    def _energy_line(self, ok: np.ndarray) -> str:
        worst = np.abs(np.asarray(self.energy_error)[ok]).max()
        if ok.size > 1:
            largest = np.abs(np.asarray([self.energy_start, self.energy_end])[:, ok]).max()
            return f"balanced to {worst:.1e} J at worst, on energies up to {largest:.4g} J"
        start, end, work = (np.ravel(x)[0] for x in (self.energy_start, self.energy_end, self.work))
        return f"{start:.6g} J to {end:.6g} J with {work:.6g} J of work: balanced to {worst:.1e} J"

    def plot(self, ax: Any = None) -> Any:
        """Draw the coordinates against time on `ax`, or on new axes, and return the axes.

        Where angles and lengths mix, or an input acts, more panels share the place of `ax`.
        """
        from jaxpend.plot.run import plot_run

        return plot_run(self, ax)
