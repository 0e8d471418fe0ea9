"""Results as CSV tables."""

import csv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxpend.analysis.modes import Modes
from jaxpend.chaos.orbits import Bifurcation, Section
from jaxpend.chaos.result import ChaosMap
from jaxpend.chaos.spectrum import Spectrum
from jaxpend.control.plan import Plan
from jaxpend.fitting.result import Fit
from jaxpend.io.pictures import bands
from jaxpend.results.result import Result
from jaxpend.simulation.run import Run

Rows = tuple[list[str], Iterable[Iterable[Any]]]  # a header, and the rows below it


def write_csv(result: Result, path: Path) -> None:
    """Write one row for each time or pixel, with every digit."""
    header, rows = _TABLES[type(result)](result)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        # A spreadsheet would run a cell that starts like a formula.
        writer.writerow("'" + cell if cell.lstrip()[:1] in "=+-@" else cell for cell in header)
        writer.writerows(rows)


def _state_header(result: Result) -> list[str]:
    origin = result._origin
    return ["t (s)", *map(origin.label, origin.coords + origin.rates), *origin.inputs]


def _run_table(run: Run) -> Rows:
    held = [] if run.constraint_force is None else [run.constraint_force]
    forces = [f"constraint force on {name}" for name in run.coords] * len(held)

    def rows() -> Iterator[Iterable[Any]]:
        times = np.broadcast_to(run.t, run.q.shape[:-1])
        for k, at in enumerate(np.ndindex(np.shape(run.status))):
            for row in np.column_stack(
                [times[at], run.q[at], run.v[at], run.u[at], *(x[at] for x in held)]
            ):
                yield [k] * bool(at) + row.tolist()

    return ["trajectory"] * (np.ndim(run.status) > 0) + _state_header(run) + forces, rows()


def _map_table(chaos: ChaosMap) -> Rows:
    names, changes = chaos._names, chaos.changes or {}
    arrays = [*(chaos[name] for name in names), *changes.values()]

    def rows() -> Iterator[Iterable[Any]]:
        for band in bands(chaos.values):
            for y, *layers in zip(chaos.y[band], *(x[band] for x in arrays), strict=True):
                yield from np.column_stack([chaos.x, 0 * chaos.x + y, *layers]).tolist()

    axes = map(chaos._origin.label, (chaos.x_axis.name, chaos.y_axis.name))
    return [*axes, *map(chaos._label, names), *(f"{name} changed" for name in changes)], rows()


def _spectrum_table(spectrum: Spectrum) -> Rows:
    names = [f"exponent {k + 1} (1/s)" for k in range(len(spectrum.exponents))]
    return ["t (s)", *names], np.c_[spectrum.t, spectrum.history].tolist()


def _crossings_table(result: Section | Bifurcation) -> Rows:
    own: dict[str, Any] = {"orbit": result.orbit}
    if isinstance(result, Bifurcation):
        own = {f"parameter {result.parameter}": result.values, "period": result.period}
        own = {name: x[result.orbit] for name, x in own.items()}
    columns = [*own.values(), result.t, *result.q.T, *result.v.T]
    header = [*own, *_state_header(result)][: len(columns)]
    return header, zip(*(column.tolist() for column in columns), strict=True)


def _fit_table(fit: Fit) -> Rows:
    header = ["run", "t (s)"]
    for kind in ("measured", "model", "residual"):
        header += [f"{name} {kind}" + f" ({unit})" * bool(unit) for name, unit in fit.units.items()]
    numbers = np.column_stack([fit.t, fit.measured, fit.measured - fit.residuals, fit.residuals])
    return header, (
        [run, *row.tolist()] for run, row in zip(fit.run.tolist(), numbers, strict=True)
    )


def _plan_table(plan: Plan) -> Rows:
    """Give a rig all that it needs for u = u* − K (x − x*)."""
    states = plan.coords + plan._origin.rates
    gains = [f"gain {name} per {state}" for name in plan._origin.inputs for state in states]
    numbers = np.c_[plan.t, plan.q, plan.v, plan.u, plan.K.reshape(len(plan.t), -1)]
    return _state_header(plan) + gains, numbers.tolist()


def _modes_table(modes: Modes) -> Rows:
    header = ["omega_squared (1/s^2)", "frequency (Hz)", "damping ratio", *modes.coords]
    return header, np.c_[
        modes.omega_squared, modes.frequencies, modes.damping_ratios, modes.shapes.T
    ].tolist()


_TABLES: dict[type, Callable[[Any], Rows]] = {
    Run: _run_table,
    ChaosMap: _map_table,
    Fit: _fit_table,
    Plan: _plan_table,
    Modes: _modes_table,
    Spectrum: _spectrum_table,
    Section: _crossings_table,
    Bifurcation: _crossings_table,
}
