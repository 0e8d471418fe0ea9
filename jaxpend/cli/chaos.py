"""The commands that study chaos."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import jaxpend as jp
from jaxpend._errors import InputError
from jaxpend.cli import report, values
from jaxpend.cli.options import (
    Actuated,
    Cart,
    Device,
    Dtype,
    Engine,
    Json,
    Kind,
    Lifted,
    Links,
    MaxSteps,
    Method,
    Name,
    Order,
    Outputs,
    Project,
    Rates,
    Relative,
    Sets,
    Step,
    Stick,
    Zero,
    lifted,
    prepare,
)

Tol = Annotated[
    float | None, Option(help="The tolerance of a step. [default: 1e-9; 1e-5 in float32]")
]
Transient = Annotated[float | None, Option(help="The seconds to leave out at first.")]
Horizon = Annotated[float | None, Option(help="How long to follow each start, in seconds.")]
Energy = Annotated[str | None, Option(help="Start at this energy, as in 1/8.")]
SolveFor = Annotated[str | None, Option(help="The rate that is set to reach the energy.")]
Cut = Annotated[str | None, Option(metavar="NAME=VALUE", help="The section, as in theta1=0.")]
Direction = Annotated[int | None, Option(help="Cross it upward (1), downward (-1) or both (0).")]
Period = Annotated[str | None, Option(help="Or take the state once in this time, as in 3pi.")]


def chaos_map(
    name: Name,
    x: Annotated[
        str | None, Option("-x", "--x", help="An axis, as in theta1:-pi:pi. [default: first angle]")
    ] = None,
    y: Annotated[
        str | None, Option("-y", "--y", help="The other axis. [default: next angle]")
    ] = None,
    measure: Annotated[
        str, Option(help="Some of flip_time, flips, lyapunov, megno, sali, gali3, final, basin.")
    ] = "flip_time",
    size: Annotated[str, Option(help="Pixels, as in 512 or 800x600.")] = "512",
    horizon: Annotated[float, Option(help="How long to follow each start, in seconds.")] = 10.0,
    transient: Transient = None,
    q0: Annotated[str | None, Option(help="The start off the axes. [default: hanging]")] = None,
    v0: Rates = None,
    energy: Energy = None,
    solve_for: SolveFor = None,
    attractor: Annotated[
        list[str] | None, Option(help="For basin: a position or a state; repeatable.")
    ] = None,
    verify: Annotated[
        bool | None, Option(help="Solve every pixel again, or none. [default: a sample]")
    ] = None,
    store: Annotated[Path | None, Option(help="A .zarr to write by tiles, or to resume.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Of a Dask cluster.")] = None,
    tile: Annotated[int | None, Option(help="The side of a tile, in pixels.")] = None,
    bare: Annotated[bool, Option("--bare", help="Write a .png as one pixel a start.")] = False,
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    stick: Stick = False,
    tol: Tol = None,
    method: Method = "auto",
    dt: Step = None,
    order: Order = None,
    engine: Engine = "auto",
    device: Device = "auto",
    dtype: Dtype = "float64",
    max_steps: MaxSteps = None,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Map the flip time, or other measures, over a plane of starts or parameters."""
    given = locals()
    system, outputs = prepare(given)
    if bare and not any(path.suffix.lower() == ".png" for path in outputs):
        raise InputError("--bare is a way to write a picture. Add one, as in -o map.png.")
    if store and any(path.resolve() == store.resolve() for path in outputs):
        raise InputError("--store already keeps the map there. Drop that -o.")
    chaos = jp.chaos_map(
        system,
        values.axis("--x", x),
        values.axis("--y", y),
        values.size(size),
        [part.strip() for part in measure.split(",")],
        horizon,
        transient=transient or 0.0,
        attractors=attractor and [values.numbers("--attractor", text) for text in attractor],
        verify="sample" if verify is None else verify,
        client=scheduler,
        **_passed(given, "store", "tile", "solve_for", "dt", "order", "device"),
    )
    fields = {key: getattr(chaos, key) for key in ("measure", "horizon", "x_axis", "y_axis")}
    fields |= {"measures": chaos._names, "shape": chaos.values.shape} | chaos.stats
    if not outputs and not as_json and not store:
        typer.echo("Nothing is saved without -o, as in -o map.png.", err=True)
    report.finish(chaos, outputs, fields if as_json else None, bare=bare)


def lyapunov(
    name: Name,
    q0: Lifted = None,
    v0: Rates = None,
    horizon: Annotated[float, Option(help="How long to follow the motion, in seconds.")] = 1000.0,
    transient: Transient = None,
    count: Annotated[int | None, Option(help="How many exponents. [default: all]")] = None,
    project: Project = False,
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    stick: Stick = False,
    tol: Tol = None,
    method: Method = "auto",
    engine: Engine = "auto",
    dtype: Dtype = "float64",
    max_steps: MaxSteps = None,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Find the Lyapunov exponents from one start, and say whether the motion is chaotic."""
    given = locals()
    system, outputs = prepare(given)
    options = _passed(given, "horizon", "transient", "count")
    options |= {"q0": options["q0"] or lifted(system), "project": project or q0 is None}
    spectrum = jp.lyapunov(system, **options)
    names = ("exponents", "stderr", "verdict", "reason", "energy_error")
    report.finish(spectrum, outputs, {x: getattr(spectrum, x) for x in names} if as_json else None)


def poincare(
    name: Name,
    q0: Annotated[
        str | None, Option(help="One start. [default: spread out, with --energy]")
    ] = None,
    v0: Rates = None,
    horizon: Horizon = None,
    transient: Transient = None,
    section: Cut = None,
    direction: Direction = None,
    period: Period = None,
    energy: Energy = None,
    solve_for: SolveFor = None,
    orbits: Annotated[int, Option(help="The starts to spread out.")] = 24,
    project: Project = False,
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    stick: Stick = False,
    tol: Tol = None,
    method: Method = "auto",
    dt: Step = None,
    order: Order = None,
    engine: Engine = "auto",
    dtype: Dtype = "float64",
    max_steps: MaxSteps = None,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Find where the motion crosses a section, or where it is once a period."""
    given = locals()
    system, outputs = prepare(given)
    options = _passed(
        given, "horizon", "direction", "solve_for", "orbits", "project", "dt", "order"
    )
    if q0 is None and energy is None:
        options |= {"q0": lifted(system), "project": True}
    found = jp.poincare(system, transient=transient or 0.0, **options)
    fields: dict[str, Any] = {
        "points": len(found.t),
        "orbits": len(found.status),
        "section": found.section,
    }
    fields["energy_error"] = found.energy_error
    report.finish(found, outputs, fields if as_json else None)


def bifurcation(
    name: Name,
    parameter: Annotated[
        str, Option(metavar="NAME:LOW:HIGH", help="What to sweep, as in A:1:1.5.")
    ],
    count: Annotated[int, Option(help="The number of values.")] = 400,
    q0: Lifted = None,
    v0: Rates = None,
    horizon: Horizon = None,
    transient: Transient = None,
    section: Cut = None,
    direction: Direction = None,
    period: Period = None,
    project: Project = False,
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    stick: Stick = False,
    tol: Tol = None,
    method: Method = "auto",
    engine: Engine = "auto",
    dtype: Dtype = "float64",
    max_steps: MaxSteps = None,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Sweep a parameter, and find the period of the motion at each value."""
    given = locals()
    system, outputs = prepare(given)
    options = _passed(given, "horizon", "transient", "direction", "count")
    options |= {"q0": options["q0"] or lifted(system), "project": project or q0 is None}
    swept: Any = values.axis("--parameter", parameter)
    diagram = jp.bifurcation(system, swept, **options)
    names = ("parameter", "values", "period", "section")
    report.finish(diagram, outputs, {x: getattr(diagram, x) for x in names} if as_json else None)


def _passed(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return the library's arguments: the named, those of every command, and the parsed."""
    options = {key: given[key] for key in (*names, "tol", "method", "engine", "dtype", "max_steps")}
    options |= {key: values.numbers(f"--{key}", given[key]) for key in ("q0", "v0")}
    options |= {
        key: values.number(f"--{key}", x) for key in ("energy", "period") if (x := given.get(key))
    }
    if text := given.get("section"):
        (name, value), *others = values.pairs("--section", [text], "theta1=0").items()
        if others:
            raise InputError(f"--section takes one name and its value, not {text!r}.")
        options["section"] = (name, values.number("--section", value))
    return options
