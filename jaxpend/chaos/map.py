"""Map a measure of the motion over a plane of starts or parameters."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from jaxpend._arguments import check_fits_in_memory, positive_integer, positive_number
from jaxpend._errors import InputError, UnsupportedError, check_choice
from jaxpend._precision import resolve_dtype
from jaxpend.chaos import kernel_tiles, tally
from jaxpend.chaos.barrier import flip_barrier
from jaxpend.chaos.plane import Plane, check_axis, check_values
from jaxpend.chaos.progress import progress_bar
from jaxpend.chaos.result import ChaosMap
from jaxpend.mechanics.system import System, functions_of
from jaxpend.simulation import checks, engines
from jaxpend.simulation.kernel_engine import flat
from jaxpend.simulation.methods import Method
from jaxpend.simulation.result import provenance
from jaxpend.simulation.structure import Structure, numbers_of, split

DEFAULT_TOLERANCE = {"float64": 1e-9, "float32": 1e-5}


def chaos_map(
    system: System,
    x: tuple[str, float, float] | None = None,
    y: tuple[str, float, float] | None = None,
    shape: tuple[int, int] | int = (512, 512),
    measure: str = "flip_time",
    horizon: float = 10.0,
    q0: Any = None,
    v0: Any = None,
    tol: float | None = None,
    engine: str = "auto",
    *,
    device: str = "auto",
    dtype: Any = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ChaosMap:
    """Follow one trajectory from the centre of each pixel, at zero input, and measure it.

    The flip time is when any angle first crosses its hanging value plus π, modulo 2π. Starts that
    provably have too little energy for that are not integrated.

    Args:
        system: The system.
        x: `(name, low, high)` of a coordinate, a rate such as "theta1_dot", or a parameter. By
            default the first angle, over a full turn about hanging.
        y: Likewise. By default the next angle; a system with one angle needs it given.
        shape: `(rows, columns)`, or one number for a square.
        measure: "flip_time".
        horizon: How long to follow each start, in s.
        q0: The start in the coordinates that are no axis; hanging by default.
        v0: Likewise for the rates; at rest by default.
        tol: The tolerance of a step: 1e-9 by default, or 1e-5 in float32.
        engine: "kernel", "diffrax", or "auto" for the kernel wherever it can run.
        device: "cpu", "gpu", or "auto" for the GPUs where JAX is on them and the work is large.
        dtype: "float64" or "float32"; JAX's default float type if not given.
        max_dt: The longest step. No limit by default, or a hundredth of the horizon where the
            system reads the time.
        max_steps: The most steps that a pixel may take; no limit by default.
        threads: The CPU kernel's threads; one for each core by default.
        progress: Whether to show a progress bar; by default, on a terminal or in a notebook.
    """
    if batched := checks.check_system(system):
        raise InputError(
            f"Parameter {next(iter(batched))} holds a batch, but a map is of one system. "
            "Make that parameter an axis."
        )
    if engines.under_transform():
        raise InputError("chaos_map does not run under jit, vmap or grad. jp.simulate does.")
    check_choice("measure", measure, ("flip_time",))
    if not system.angles:
        raise InputError("Only an angle can flip, and the system has none. Name them in angles=.")
    if x is None:
        x = _default_axis("x", system, taken=y)
    x_axis = check_axis("x", x, system)
    y_axis = check_axis("y", _default_axis("y", system, taken=x) if y is None else y, system)
    if x_axis.name == y_axis.name:
        raise InputError(f"Both axes are {x_axis.name}. Choose two different ones.")
    rows, columns = _check_shape(shape)
    horizon, dtype = positive_number("horizon", horizon), resolve_dtype(dtype)
    if max_dt is None and system._time_dependent:
        max_dt = horizon / 100
    tol = DEFAULT_TOLERANCE[dtype.name] if tol is None else tol
    settings = checks.check_settings(tol, max_dt, max_steps, dtype, Method())
    threads = None if threads is None else positive_integer("threads", threads)
    rest = np.zeros(len(system.coords))
    q0 = checks.check_start("q0", system.hanging if q0 is None else q0, system.coords, batch=False)
    v0 = checks.check_start("v0", rest if v0 is None else v0, system.coords, batch=False)
    # One byte a pixel more for the masks of the summary, and the two axes in float64.
    size = rows * columns * (dtype.itemsize + 1) + 16 * (rows + columns)
    check_fits_in_memory(f"A map of {columns:,} × {rows:,} pixels", size, "Choose a smaller shape.")
    xs, ys = x_axis.centres(columns), y_axis.centres(rows)
    check_values(x_axis.name, xs, system)
    check_values(y_axis.name, ys, system)

    names = (x_axis.name, y_axis.name)
    plane = Plane(system, q0, v0, horizon, -math.inf, names, dtype.name, Method())  # pyright: ignore[reportArgumentType]
    values = np.empty((rows, columns), dtype)
    with split(plane, functions_of(system)) as (structure, _):
        numbers = numbers_of(_with_barrier(plane, structure, xs, ys, dtype))

        def fill(choice: engines.Choice) -> np.ndarray:
            job = (values, structure, numbers, xs, ys, settings, choice.device)
            with progress_bar(values.size, progress) as advance:
                if choice.engine == "kernel":
                    return kernel_tiles.fill(*job, threads, advance)
                from jaxpend.chaos import diffrax_tiles

                return diffrax_tiles.fill(*job, advance)

        figures, choice = engines.run(
            engine,
            device,
            values.size,
            lambda: kernel_tiles.prepare(structure, dtype).problem,
            fill,
        )

    kinds = zip(tally.FIGURES.items(), figures.tolist(), strict=True)
    stats = {name: round(figure) if kind == "sum" else figure for (name, kind), figure in kinds}
    if stats["bad_start"] == values.size:
        where = "at every pixel, such as the first"
        raise checks.diagnose_start(*plane.start(xs[0], ys[0]), 0.0, where, dtype)[0]
    return ChaosMap(
        **provenance(system, choice, settings.tol),
        values=values,
        x=xs,
        y=ys,
        q0=q0,
        v0=v0,
        stats=stats,
        x_axis=x_axis,
        y_axis=y_axis,
        measure=measure,
        horizon=horizon,
    )


def _default_axis(argument: str, system: System, taken: Any) -> tuple[str, float, float]:
    other = taken[0] if isinstance(taken, Sequence) and taken else None
    for name in system.angles:
        if name != other:
            hanging = float(system.hanging[system.coords.index(name)])
            return name, hanging - math.pi, hanging + math.pi
    raise InputError(
        f"The system has only one angle, so choose the {argument} axis: a rate such as "
        f"{system.rates[0]} or a parameter, with its range."
    )


def _check_shape(shape: Any) -> tuple[int, int]:
    sides = list(shape) if isinstance(shape, Sequence | np.ndarray) else [shape, shape]
    if len(sides) != 2:
        raise InputError(f"shape must be (rows, columns), not {shape!r}.")
    rows, columns = (positive_integer("Each side of the map", side) for side in sides)
    return rows, columns


def _with_barrier(
    plane: Plane, structure: Structure, x: np.ndarray, y: np.ndarray, dtype: np.dtype
) -> Plane:
    try:
        prepared = kernel_tiles.prepare(structure, dtype)
    except UnsupportedError:  # no graph, so no bound
        return plane
    fixed = dict(zip(prepared.problem.shared, flat(numbers_of(plane)), strict=True))
    axes = dict(zip(prepared.axes, [(x[0], x[-1]), (y[0], y[-1])], strict=True))
    barrier = flip_barrier(prepared.traced, fixed, axes)
    return eqx.tree_at(lambda plane: plane.barrier, plane, barrier)
