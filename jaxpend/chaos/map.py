"""Map a measure of the motion over a plane of starts or parameters."""

import contextlib
import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any

from jax.typing import DTypeLike

from jaxpend._arguments import flag, positive_integer, real_number
from jaxpend._errors import InputError
from jaxpend._precision import in_float64, resolve_dtype
from jaxpend._types import ArrayLike, UserFunction
from jaxpend.chaos import tiles
from jaxpend.chaos.assembly import assemble
from jaxpend.chaos.barrier import find_barrier
from jaxpend.chaos.basins import stable_rests
from jaxpend.chaos.catalogue import Catalogue
from jaxpend.chaos.destinations import AttractorsLike, are_to_be_found, with_found, with_given
from jaxpend.chaos.forcing import check_forcing
from jaxpend.chaos.gathering import InMemory
from jaxpend.chaos.horizons import (
    USUAL_HORIZON,
    longest_period,
    one_period,
    time_to_rest,
    time_to_settle,
    with_period,
)
from jaxpend.chaos.measure_names import MeasuresLike, check_measures
from jaxpend.chaos.measure_setup import check_method, prepared
from jaxpend.chaos.options import (
    as_fields,
    check_not_transformed,
    check_options,
    check_times,
    start_of,
)
from jaxpend.chaos.plane import Plane, check_values
from jaxpend.chaos.plane_arguments import check_axes, check_memory, check_shape, check_start
from jaxpend.chaos.result import ChaosMap
from jaxpend.chaos.surface import check_surface
from jaxpend.engines import choice as engines
from jaxpend.mechanics.system import System
from jaxpend.results.result import provenance
from jaxpend.simulation import checks
from jaxpend.simulation.inputs import Input
from jaxpend.simulation.options import Stepping

if TYPE_CHECKING:
    from distributed import Client


@in_float64
def chaos_map(
    system: System,
    x: tuple[str, float, float] | None = None,
    y: tuple[str, float, float] | None = None,
    shape: tuple[int, int] | int = (512, 512),
    measure: MeasuresLike = "flip_time",
    horizon: float | None = None,
    q0: ArrayLike | None = None,
    v0: ArrayLike | None = None,
    tol: float | None = None,
    engine: str = "auto",
    store: str | os.PathLike[str] | None = None,
    *,
    z0: ArrayLike | None = None,
    u: Input = None,
    start: UserFunction | None = None,
    energy: float | None = None,
    solve_for: str | None = None,
    transient: float = 0.0,
    attractors: AttractorsLike = None,
    period: float | UserFunction | None = None,
    verify: bool | str = "sample",
    client: "Client | str | None" = None,
    tile: int | None = None,
    method: str = "auto",
    dt: float | None = None,
    order: int | None = None,
    device: str = "auto",
    dtype: DTypeLike | None = None,
    max_dt: float | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ChaosMap:
    """Follow one trajectory from the centre of each pixel, and measure it.

    The solver's options are those of `jp.simulate`, with `method` "auto", "dop853", "rk4", "stiff"
    or "symplectic", but for the defaults of `tol` and `max_dt`.

    Args:
        system: The system.
        x: `(name, low, high)` of a coordinate, a rate such as "theta1_dot", a state or a parameter.
            By default the first angle, over a full turn about hanging.
        y: Likewise. By default the next angle; a system with one angle needs it given.
        shape: `(rows, columns)`, or one number for a square.
        measure: "flip_time", "flips", "lyapunov", "ftle", "megno", "sali", "gali2", "gali3", …,
            "descriptor", "arc_length", "floquet", "basin", "final" or one part of it such as
            "final_theta1", a `jp.Event` for its first time, or a `jp.Reduction`. A list, or a dict
            by name, takes several in one pass.
        horizon: How long to follow each start, in s: 10 by default, or for basins as long as
            the motions take to settle. If negative, each is followed backward in time, and a
            time that is measured says how long before the start.
        q0: The start in the coordinates that are no axis; hanging by default.
        v0: Likewise for the rates; at rest by default.
        tol: The tolerance of a step: 1e-9 by default, or 1e-5 in float32.
        store: A .zarr folder to write tile by tile. The same call resumes it.
        z0: The start in the first-order states that are no axis; zero by default.
        u: The input, as for `jp.simulate`: a constant, samples, a function or a controller.
        start: `start(x, y, p)`, which returns a pixel's `(q, v)` or `(q, v, z)`, or NaN for none.
            The axes may then have any names; one that is a parameter's sets it too.
        energy: Start every pixel at this energy, by setting one rate.
        solve_for: That rate; by default the first that is no axis. It takes the larger root.
        transient: The time to leave out of exponents, counts and reductions, in s.
        attractors: For "basin": "find" to search for them, an earlier map to take its own, or each
            as a position, a state, or rows of states, with a drive at whole periods. By default
            the stable equilibria or a regulator's goal, and without those "find".
        period: For "basin" and "floquet": the period of the drive, as a time or as `period(p)`.
            By default the system's own.
        verify: Solve again more tightly: "sample" on some pixels, True on all, or False.
        client: A `distributed.Client`, or a Dask scheduler's address, to compute the tiles.
        tile: The side of a tile, in pixels; by default about a second of work.
        max_dt: The longest step. No limit by default; where the system reads the time, half its
            period or else a hundredth of the horizon.
        progress: Whether to show a progress bar; by default, on a terminal or in a notebook.

    Returns:
        An array for each measure, with how far it can be trusted.

    Raises:
        jp.Error: An argument cannot be used, no pixel has a start, or the store is of another map.

    Examples:
        >>> axes = ("theta_dot", 0, 4), ("g", 0.5, 1.5)
        >>> jp.chaos_map(jp.systems.pendulum(), *axes, shape=(1, 2)).values.round(3)
        array([[  inf, 1.206]])
    """
    check_not_transformed("chaos_map")
    if batched := checks.check_system(system):
        raise InputError(
            f"Parameter {next(iter(batched))} holds a batch, but a map is of one system. "
            "Make that parameter an axis."
        )
    if not isinstance(verify, bool) and verify != "sample":
        raise InputError(f"verify must be True, False or 'sample', not {verify!r}.")
    progress = None if progress is None else flag("progress", progress)
    if horizon is not None:
        check_times(horizon, transient)
    measures = check_measures(measure, system, real_number("transient", transient))
    if attractors is not None and "basin" not in measures.sources:
        raise InputError("attractors belongs to measure='basin'. Add that measure, or drop them.")
    if start is not None and (q0 is not None or v0 is not None):
        raise InputError("start(x, y, p) gives the whole start. Drop q0= and v0=.")
    x0, forcing = start_of(system, q0, v0, z0), check_forcing(u, system, "chaos_map")
    gives_z = start is not None and check_start(start, system, x0)
    if gives_z and z0 is not None:
        raise InputError("start(x, y, p) gives the states too. Drop z0=, or return only (q, v).")
    x_axis, y_axis = check_axes(x, y, system, any_name=start is not None)
    rows, columns = check_shape(shape)
    precision = resolve_dtype(dtype)
    check_memory(rows, columns, len(measures.layers) * precision.itemsize, store is not None)
    xs, ys = x_axis.centres(columns), y_axis.centres(rows)
    check_values(x_axis.name, xs, system)
    check_values(y_axis.name, ys, system)

    names = x_axis.name, y_axis.name
    surface = check_surface(energy, solve_for, system, [x for x in system.rates if x not in names])
    axes, sources = dict(zip(names, (xs, ys), strict=True)), measures.sources
    model, lengthen = with_period(system, period, sources), horizon is None
    # The stable rests are the default attractors, and set the default horizon of listed ones too.
    needs_rests = attractors is None or (lengthen and not isinstance(attractors, str | ChaosMap))
    rests = stable_rests(model) if "basin" in sources and u is None and needs_rests else []
    searched = "basin" in sources and are_to_be_found(attractors, model, forcing, rests)
    forced = u is not None or period is not None
    longest = longest_period(model, axes, forced) if sources & {"basin", "floquet"} else None
    if "floquet" in sources:
        horizon = one_period(horizon, longest, forcing)
    elif horizon is None and isinstance(attractors, ChaosMap):
        horizon = attractors.horizon
    elif horizon is None and "basin" in sources and not searched and u is None:
        horizon = transient + time_to_rest(rests)
    elif horizon is None:
        horizon = time_to_settle(model, x0, longest, transient) if searched else USUAL_HORIZON
    horizon, transient = check_times(horizon, transient)
    stepping = Stepping(
        tol=tol,
        method=method,
        dt=dt,
        order=order,
        max_dt=max_dt,
        max_steps=max_steps,
        dtype=dtype,
        engine=engine,
        device=device,
        threads=threads,
    )
    options = check_options("chaos_map", model, horizon, stepping, timed=forcing.reads_time)
    measures = prepared(measures, system, x0, forcing, horizon, longest, axes)
    check_method(measures, options.method)
    parts: Any = (x0, abs(horizon), -math.inf, measures, start, surface, None, names)
    scheme = options.method._replace(dt=0.0)
    plane = Plane(model, *parts, precision=precision.name, method=scheme, backward=horizon < 0)
    job = tiles.Job(plane, options.settings, options.where, rows * columns, forcing, longest)
    if searched:
        job = with_found(job, axes, options, lengthen, store)
        plane, horizon = job.plane, float(job.plane.horizon)
    elif "basin" in sources:
        job = with_given(job, attractors, rests, axes, options)
    structure, numbers, _ = job.prepared()
    # A cluster's workers choose their own devices.
    where = options.where if client is None else options.where._replace(device="cpu")
    sweep, choice = engines.run(
        lambda engine: engine.sweep(structure, numbers, options.dtype), where, rows * columns
    )
    # The barrier changes no result, and its last digits depend on the processor.
    barrier, headroom = find_barrier(plane, structure, numbers, xs, ys)
    job = dataclasses.replace(job, plane=dataclasses.replace(plane, barrier=barrier))

    found = job.attractors
    outline = ChaosMap(
        **provenance(system, choice, options.settings.tol, options.method),
        measures={},
        changes={} if verify is True else None,
        excluded=True if plane.may_exclude else None,
        x=xs,
        y=ys,
        **as_fields(x0._replace(z=x0.z[:0]) if gives_z else x0, "0"),
        attractors=found and found.rows,
        _catalogue=found if isinstance(found, Catalogue) else None,
        input=forcing.words,
        headroom=headroom,
        stats={"verified": 0, "changed": {}},
        x_axis=x_axis,
        y_axis=y_axis,
        horizon=horizon,
        transient=transient,
        _kinds=tuple(layer[:2] for layer in measures.layers),  # pyright: ignore[reportArgumentType]
    )
    side = None if tile is None else positive_integer("tile", tile)
    opened: Any = contextlib.nullcontext(InMemory())
    if store is not None:
        from jaxpend.chaos.tile_store import TileStore, identity

        told = identity(job, sweep.fingerprint(), choice.engine, verify, searched)
        opened = TileStore(store, outline, told)
    with opened as target:
        return assemble(job, outline, verify, target, side, client, progress)
