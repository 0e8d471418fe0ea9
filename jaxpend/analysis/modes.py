"""Small oscillations about an equilibrium."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
import scipy  # its submodules load on first use, which spares every command half a second

from jaxpend._arguments import real_number
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._types import ArrayLike
from jaxpend.analysis.linear import check_equilibrium, constant_input
from jaxpend.analysis.plant import Plant, listed
from jaxpend.mechanics.state import state_layout
from jaxpend.mechanics.system import System
from jaxpend.plot.axes import literal, new_axes
from jaxpend.plot.modes import draw_shapes
from jaxpend.results.declaration import Columns, Stored
from jaxpend.results.result import Result, provenance
from jaxpend.results.summary import Table
from jaxpend.simulation.checks import check_single, position

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDING = 1e-10  # of the largest ω², or of a shape's largest share
_MOST_DRAWN = 8  # the lowest modes


class Modes(Result):
    """The normal modes: the solutions of K φ = ω² M φ.

    Attributes:
        q: The equilibrium.
        omega_squared: ω², ascending, in 1/s². It is negative for a mode that falls over.
        shapes: Each mode's φ as a column, scaled so that its largest entry is 1.
        damping_ratios: Each mode's ζ, from its two eigenvalues of the damped system. NaN where it
            has no restoring force.
        damped_frequencies: The frequency at which each really swings, in Hz. It counts damping and
            gyroscopic forces.
        z: The first-order states at the equilibrium; None if the system has none.

    Examples:
        >>> jp.normal_modes(jp.systems.pendulum(g=4.0, l=1.0)).omega_squared.round(6)
        array([4.])
    """

    _KIND = "modes"
    _FIGURE_SIZE = (8.0, 4.5)

    q: Annotated[np.ndarray, Stored("coord")]
    omega_squared: Annotated[np.ndarray, Stored("mode")]
    shapes: Annotated[np.ndarray, Stored("coord mode")]
    damping_ratios: Annotated[np.ndarray, Stored("mode")]
    damped_frequencies: Annotated[np.ndarray, Stored("mode")]
    z: Annotated[np.ndarray | None, Stored("state")] = None

    @property
    def ok(self) -> bool:
        """Whether every ω² is finite."""
        return bool(np.isfinite(self.omega_squared).all())

    @property
    def problems(self) -> tuple[str, ...]:
        """Why `ok` is false."""
        return () if self.ok else ("The stiffness or the mass is not finite there.",)

    @property
    def frequencies(self) -> np.ndarray:
        """ω / 2π, in Hz; NaN for a mode that falls over."""
        return np.sqrt(np.where(self.omega_squared < 0, np.nan, self.omega_squared)) / (2 * np.pi)

    def _describe(self, k: int) -> str:
        """Say in a few words how mode k moves."""
        square, free, real = self.omega_squared[k], self.frequencies[k], self.damped_frequencies[k]
        if square < 0:
            return f"falls over at {np.sqrt(-square):.6g}/s"
        if square == 0:
            return "has no stiffness"
        swings = f", swinging at {real:.6g} Hz" * bool(abs(real - free) > 1e-3 * free and real > 0)
        return (
            f"{free:.6g} Hz"
            + f", ζ = {self.damping_ratios[k]:.3g}" * bool(self.damping_ratios[k])
            + swings
        )

    def _table(self) -> Table:
        rows = {}
        if self.z is not None:
            rows["states"] = f"({', '.join(self._origin.states)}) = {listed(self.z)}"
        for k, (square, shape) in enumerate(
            zip(self.omega_squared, self.shapes.T + 0.0, strict=True)
        ):
            rows[f"mode {k + 1}"] = f"ω² = {square:.9g}: {self._describe(k)}\nshape {listed(shape)}"
        return Table(
            f"Modes of {self._origin.name} about ({', '.join(self.coords)}) = {listed(self.q)}",
            rows,
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the shapes of the lowest modes side by side.

        Args:
            ax: Matplotlib axes; new ones by default.

        Returns:
            The axes.
        """
        ax, shapes = ax or new_axes(self._FIGURE_SIZE), self.shapes.T[:_MOST_DRAWN]
        places = draw_shapes(ax, self.system, self.coords, self.q, shapes)
        labels = (self._describe(k) for k in range(len(shapes)))
        labels = [text.replace(", ", "\n").replace(" at ", " at\n") for text in labels]
        ax.set_xticks(places, labels, fontsize="small")
        lowest = f": the lowest {len(shapes)}" * (len(shapes) < len(self.q))
        ax.set_title(f"Modes of {literal(self._origin.name)}{lowest}")
        return ax

    def _columns(self) -> Iterator[Columns]:
        yield [
            ("omega_squared (1/s^2)", self.omega_squared),
            ("frequency (Hz)", self.frequencies),
            ("damping ratio", self.damping_ratios),
            *zip(self.coords, self.shapes, strict=True),
        ]


@in_float64
def normal_modes(
    system: System,
    q: ArrayLike | None = None,
    u: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    t: float = 0.0,
) -> Modes:
    """Return the modes of small motions about an equilibrium.

    In ω² and the shapes, first-order states follow their steady values, and integrators stand
    still. The damping ratios and the damped frequencies count their whole dynamics.

    Args:
        system: The system.
        q: The equilibrium; hanging by default.
        u: The constant input that holds it there; zero by default.
        z: The first-order states there; by default their steady values.
        t: The time at which to freeze a system that reads it.

    Returns:
        The modes, the lowest first.

    Raises:
        jp.Error: q is no equilibrium, or the system flutters there.

    Examples:
        >>> jp.normal_modes(jp.systems.pendulum(g=4.0, l=1.0), [np.pi]).omega_squared.round(6)
        array([-4.])
    """
    check_single(system, "normal_modes")
    q = position("q", q, system, system.hanging)
    plant, u, t = Plant(system), constant_input(system, u), real_number("t", t)
    z = check_equilibrium(plant, q, u, t, z)
    units = 1 / plant.weights(q, t)
    free = plant.free_directions(q, units, t)
    if not (n := free.shape[1]):
        raise InputError(f"The constraints leave {system.name} no freedom, so it has no modes.")
    onto, free = free.T / units, units[:, None] * free
    x, blocks = plant.rest(q, z), state_layout(n, len(z)).slices
    sizes = np.diag(plant.layout.unpack(plant.sizes(x, u, t)).z if z.size else z)
    A = plant.with_gain(0.0).at_rest(q, u, t, z)[1]
    A = scipy.linalg.block_diag(onto, onto, np.linalg.inv(sizes)) @ A
    A = A @ scipy.linalg.block_diag(free, free, sizes)
    A[blocks.q] = np.eye(n, len(A), n)
    following = np.linalg.pinv(A[blocks.z, blocks.z], _ROUNDING) @ A[blocks.z, blocks.q]
    stiffness = A[blocks.v, blocks.z] @ following - A[blocks.v, blocks.q]
    M = free.T @ plant.mass_matrix(x, t) @ free
    K = M @ stiffness
    # A position that is a little off its equilibrium makes K a little lopsided.
    if np.abs(K - K.T).max() <= 1e-3 * np.abs(K).max():
        squares, shapes = scipy.linalg.eigh((K + K.T) / 2, M)
    else:
        squares, shapes = np.linalg.eig(stiffness)
        if np.abs(np.imag(squares)).max() > 1e-6 * np.abs(squares).max():
            raise InputError(
                f"At {listed(q)} a force with no potential makes the system flutter, so it has no "
                "normal modes. Take the eigenvalues of jp.linearize(system, q).A."
            )
        order = np.argsort(np.real(squares))
        squares, shapes = np.real(squares)[order], np.real(shapes)[:, order]
    squares = np.where(np.abs(squares) <= _ROUNDING * np.abs(squares).max(), 0.0, squares)
    pairs, shapes = _poles_by_mode(A, M, shapes), free @ shapes
    shares = np.abs(shapes) / units[:, None]
    shapes = np.where(shares < _ROUNDING * shares.max(axis=0), 0.0, shapes)
    largest = np.argmax(np.abs(shapes) >= (1 - 1e-9) * np.abs(shapes).max(axis=0), axis=0)
    shapes = shapes / shapes[largest, np.arange(n)]
    with np.errstate(all="ignore"):
        ratios = np.where(
            squares > 0, -pairs.sum(axis=1).real / (2 * np.sqrt(np.abs(pairs.prod(axis=1)))), np.nan
        )
    return Modes(
        q=q,
        z=z if z.size else None,
        omega_squared=squares,
        shapes=shapes,
        damping_ratios=np.where(np.abs(ratios) < 1e-12, 0.0, ratios),
        damped_frequencies=np.abs(np.imag(pairs)).max(axis=1) / (2 * np.pi),
        **provenance(system, plant.choice, float(np.finfo(float).eps)),
    )


def _poles_by_mode(A: np.ndarray, M: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Give each mode the two eigenvalues whose motion is most like it, (n, 2)."""
    n = len(M)
    q, v, z = state_layout(n, len(A) - 2 * n).slices
    rate = max(np.abs(A[v, q]).max() ** 0.5, np.abs(A[v, v]).max()) or 1.0
    units = np.ones(len(A))
    units[v] = rate
    poles, left, motions = scipy.linalg.eig(A * units / units[:, None] / rate, left=True)
    # The first-order states take the eigenvalues in which their participation factors are largest.
    parts, spare = np.abs(left * motions) + np.finfo(float).tiny, len(A) - 2 * n
    kept = poles.imag >= 0
    for k in np.argsort(-parts[z].sum(axis=0) / parts.sum(axis=0)):
        if kept[k] and (count := 1 + (poles[k].imag > 0)) <= spare:
            kept[k], spare = False, spare - count
    poles, motions = poles[kept], motions[:, kept]
    shares = (
        np.abs(np.linalg.solve(shapes, motions[:n])) ** 2 * np.diag(shapes.T @ M @ shapes)[:, None]
    )
    shares /= shares.sum(axis=0) + np.finfo(float).tiny
    swinging, pairs = np.flatnonzero(np.imag(poles) > 0), np.zeros((n, 2), complex)
    modes, chosen = scipy.optimize.linear_sum_assignment(-shares[:, swinging])
    pairs[modes] = np.c_[poles[swinging[chosen]], poles[swinging[chosen]].conj()]
    rest, real = (
        np.repeat(np.setdiff1d(np.arange(n), modes), 2),
        np.flatnonzero(np.imag(poles) == 0),
    )
    _, chosen = scipy.optimize.linear_sum_assignment(-shares[np.ix_(rest, real)])
    pairs[rest[::2]] = poles[real[chosen]].reshape(-1, 2)
    return rate * pairs
