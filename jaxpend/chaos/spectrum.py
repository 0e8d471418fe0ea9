"""The result of `lyapunov`."""

from typing import Any

import numpy as np

from jaxpend.kernel.status import Status
from jaxpend.results.result import Result
from jaxpend.results.summary import Table


class Spectrum(Result):
    """The Lyapunov exponents of one trajectory.

    Attributes:
        exponents: Descending, in 1/s; two for each degree of freedom. NaN if the run failed.
        stderr: Their standard errors, from the scatter among 20 stretches of the run.
        verdict: "regular", "chaotic" or "undecided".
        reason: Why, in words.
        t: Times after the transient, (T,).
        history: The estimates up to each, (T, exponents).
        q0: The start, (n,).
        v0: Its rates.
        horizon: How long the motion was followed, in s.
        transient: How much of that was left out.
        status: How the trajectory ended, as the value of a `jp.Status`.
        energy_error: The change in energy that the work does not explain, in J.
    """

    exponents: np.ndarray
    stderr: np.ndarray
    verdict: str
    reason: str
    t: np.ndarray
    history: np.ndarray
    q0: np.ndarray
    v0: np.ndarray
    horizon: float
    transient: float
    status: int
    energy_error: float

    @property
    def ok(self) -> bool:
        """Whether the motion was followed to the horizon."""
        return self.status == Status.DONE

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        return () if self.ok else (self.reason,)

    def _table(self) -> Table:
        pairs = enumerate(zip(self.exponents, self.stderr, strict=True), 1)
        rows = {"verdict": f"{self.verdict}: {self.reason}"}
        if self.ok:
            rows["values"] = "\n".join(
                f"λ{k} = {x:+.5f} ± {error:.2g} /s" for k, (x, error) in pairs
            )
            rows["sum"] = f"{self.exponents.sum():+.6g} /s"
            rows["energy"] = f"balanced to {abs(self.energy_error):.1e} J"
        rows["start"] = self._origin.state_line(self.q0, self.v0)
        rows["engine"] = self._origin.engine_line(self.history.dtype)
        return Table(f"Lyapunov exponents of {self._origin.name}, to {self.horizon:g} s", rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw how the estimates converge on `ax`, or on new axes, and return the axes."""
        from jaxpend.plot.orbits import plot_spectrum

        return plot_spectrum(self, ax)
