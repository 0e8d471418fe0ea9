"""The commands that study chaos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import typer
from typer import Option

import jaxpend as jp
from jaxpend._errors import InputError
from jaxpend.cli import options, report, values
from jaxpend.cli.forcing import INPUT, given_input
from jaxpend.cli.options import Lifted, Name, Project, Rates, States, text, with_options

if TYPE_CHECKING:
    from jaxpend.mechanics.system import System

Transient = Annotated[float | None, Option(help="The seconds to leave out at first.")]
_HOW_LONG = "How long to follow each start, in seconds"
Horizon = Annotated[
    float | None,
    Option(help=f"{_HOW_LONG}; negative for the past. [default: 10, or until basins settle]"),
]
OwnHorizon = Annotated[float | None, Option(help=f"{_HOW_LONG}; negative for the past.")]
LaterHorizon = Annotated[float | None, Option(help=f"{_HOW_LONG}.")]
Energy = Annotated[str | None, text("VALUE", "Start at this energy, as in 1/8.")]
SolveFor = Annotated[str | None, text("RATE", "The rate that is set to reach the energy.")]
Cut = Annotated[str | None, text("NAME=VALUE", "The section, as in theta1=0.")]
Direction = Annotated[int | None, Option(help="Cross it upward (1), downward (-1) or both (0).")]
Period = Annotated[str | None, text("TIME", "Or take the state once in this time, as in 3pi.")]
DrivePeriod = Annotated[str | None, text("TIME", "For basin and floquet: that of the drive.")]

_ENERGY: options.Group = {"energy": (Energy, None), "solve_for": (SolveFor, None)}
_SECTION: options.Group = {
    "section": (Cut, None),
    "direction": (Direction, None),
    "period": (Period, None),
}
_SEED: options.Group = {"seed": (options.Seed, None)}
_BATCH = (
    INPUT,
    options.SYSTEM,
    options.STEPS,
    options.SYMPLECTIC,
    options.HARDWARE,
    options.OUTPUT,
)
_AXIS = "NAME:LOW:HIGH"
_SHARED_FIELDS = ("q0", "v0", "z0", "horizon", "transient", "input", "energy_error")
_OF_BASINS = ("numbers", "kinds", "shares", "share_errors", "entropy", "boundary_entropy")
_OF_BASINS += ("uncertainty_exponent", "exponent_error")


@with_options({"period": (DrivePeriod, None)}, _ENERGY, *_BATCH)
def chaos_map(
    name: Name,
    x: Annotated[
        str | None, text(_AXIS, "An axis, as in theta1:-pi:pi. [default: first angle]", "-x", "--x")
    ] = None,
    y: Annotated[
        str | None, text(_AXIS, "The other axis. [default: next angle]", "-y", "--y")
    ] = None,
    measure: Annotated[
        list[str] | None,
        Option(
            help="Some of flip_time, flips, lyapunov, ftle, megno, sali, gali3, descriptor, "
            "arc_length, floquet, final, basin; repeatable. [default: flip_time]"
        ),
    ] = None,
    size: Annotated[str, Option(help="Pixels, as in 512 or 800x600.")] = "512",
    horizon: Horizon = None,
    transient: Transient = None,
    q0: Annotated[
        str | None, text("POSITION", "The start off the axes. [default: hanging]")
    ] = None,
    v0: Rates = None,
    z0: States = None,
    attractor: Annotated[
        list[str] | None, text("VALUES", "For basin: find; or a position or a state, repeatable.")
    ] = None,
    basins: Annotated[
        Path | None, text("FILE", "Save the shares, the entropy and the uncertainty exponent.")
    ] = None,
    verify: Annotated[
        bool | None, Option(help="Solve every pixel again, or none. [default: a sample]")
    ] = None,
    store: Annotated[Path | None, Option(help="A .zarr to write by tiles, or to resume.")] = None,
    scheduler: Annotated[str | None, text("ADDRESS", "Of a Dask cluster.")] = None,
    tile: Annotated[int | None, Option(help="The side of a tile, in pixels.")] = None,
    bare: Annotated[bool, Option("--bare", help="Write a .png as one pixel a start.")] = False,
    **given: Unpack[options.Given],
) -> None:
    """Map the flip time, or other measures, over a plane."""
    system, outputs = options.prepare(name, given)
    if bare and not any(path.suffix.lower() == ".png" for path in outputs):
        raise InputError("--bare is a way to write a picture. Add one, as in -o map.png.")
    if store and any(path.resolve() == store.expanduser().resolve() for path in outputs):
        raise InputError("--store already keeps the map there. Drop that -o.")
    measures = list(dict.fromkeys(values.listed(measure or ["flip_time"])))
    if basins:
        basins = _check_basins_file(basins, measures, [*outputs, *filter(None, [store])])
    x_axis, y_axis = values.axis("--x", x, system), values.axis("--y", y, system)
    axes = [axis[0] for axis in (x_axis, y_axis) if axis]
    axes += [angle for angle in system.angles if angle not in axes]  # the defaults
    options.check_off_the_axes(system, axes[:2], given, q0, v0, z0)
    chaos = jp.chaos_map(
        system,
        x_axis,
        y_axis,
        values.size(size),
        measures,
        horizon,
        values.position("--q0", q0, system),
        values.rates("--v0", v0, system),
        z0=values.states("--z0", z0, system),
        transient=transient or 0.0,
        attractors=_attractors(attractor or []),
        verify="sample" if verify is None else verify,
        store=store,
        client=scheduler,
        tile=tile,
        **_passed(system, given, outputs),
    )
    fields = {"measures": chaos._names, "shape": chaos.values.shape}
    fields |= report.picked(chaos, "x_axis", "y_axis", *_SHARED_FIELDS, "stats")
    if "basin" in measures:
        fields["basins"] = report.picked(figures := chaos.basins(), *_OF_BASINS)
        if basins:
            figures.save(basins)
            typer.echo(f"Saved {basins.resolve()}", err=True)
    if not (outputs or given["as_json"] or store or basins):
        typer.echo("Nothing is saved without -o, as in -o map.png.", err=True)
    report.finish(chaos, outputs, given, fields, bare=bare)


def _attractors(typed: list[str]) -> Any:
    if typed == ["find"]:
        return "find"
    if "find" in typed:
        raise InputError("--attractor find searches for them all. Give it alone.")
    return [values.numbers("--attractor", x) or [] for x in typed] or None


def _check_basins_file(path: Path, measures: list[str], others: list[Path]) -> Path:
    from jaxpend.io.files import FILMS, check_destination

    if "basin" not in measures:
        raise InputError("--basins belongs to --measure basin. Add that, or drop it.")
    if (path := check_destination(path)).suffix.lower() in (*FILMS, ".toml"):
        raise InputError("--basins writes a .nc, .zarr, .csv, .png, .pdf or .svg.")
    if any(path.resolve() == other.expanduser().resolve() for other in others):
        raise InputError(f"The map itself goes to {path}. Give --basins another name.")
    return path


@with_options(
    _ENERGY,
    INPUT,
    _SEED,
    options.SYSTEM,
    options.STEPS | {"method": (options.TangentMethod, "auto")},
    options.HARDWARE,
    options.OUTPUT,
)
def lyapunov(
    name: Name,
    q0: Lifted = None,
    v0: Rates = None,
    z0: States = None,
    horizon: OwnHorizon = None,
    transient: Transient = None,
    count: Annotated[int | None, Option(help="How many exponents. [default: all]")] = None,
    project: Project = False,
    **given: Unpack[options.Given],
) -> None:
    """Find the Lyapunov exponents, and tell chaos from order."""
    system, outputs = options.prepare(name, given)
    passed = _passed(system, given, outputs)
    start = options.start(system, q0, v0, z0, project, passed.get("energy"))
    found = jp.lyapunov(
        system, horizon=horizon, transient=transient, count=count, **start, **passed
    )
    fields = report.picked(found, "exponents", "stderr", "verdict", "reason", *_SHARED_FIELDS)
    report.finish(found, outputs, given, fields)


@with_options(_SECTION, _ENERGY, _SEED, *_BATCH)
def poincare(
    name: Name,
    q0: Annotated[
        str | None, text("POSITION", "One start. [default: spread out, with --energy]")
    ] = None,
    v0: Rates = None,
    z0: States = None,
    horizon: OwnHorizon = None,
    transient: Transient = None,
    orbits: Annotated[int | None, Option(help="The starts to spread out. [default: 24]")] = None,
    project: Project = False,
    **given: Unpack[options.Given],
) -> None:
    """Find where the motion crosses a section."""
    system, outputs = options.prepare(name, given)
    start = options.start(system, q0, v0, z0, project)
    if q0 is None and given.get("energy") is not None:
        start |= {"q0": None, "project": project} | ({} if orbits is None else {"orbits": orbits})
    elif orbits not in (None, 1):
        raise InputError("--orbits spreads starts over an energy. Give --energy, and no --q0.")
    found = jp.poincare(
        system,
        horizon=horizon,
        transient=transient or 0.0,
        **start,
        **_passed(system, given, outputs),
    )
    fields = {"points": len(found.t), "orbits": len(found.status)}
    report.finish(found, outputs, given, fields | report.picked(found, "section", *_SHARED_FIELDS))


@with_options(_SECTION, *_BATCH)
def bifurcation(
    name: Name,
    parameter: Annotated[str, text(_AXIS, "What to sweep, as in A:1:1.5.")],
    count: Annotated[int, Option(help="The number of values.")] = 400,
    follow: Annotated[
        bool, Option("--follow", help="Sweep up and down, each value from the last one's end.")
    ] = False,
    exponent: Annotated[
        bool | None, Option(help="Find the largest Lyapunov exponents. [default: yes]")
    ] = None,
    q0: Lifted = None,
    v0: Rates = None,
    z0: States = None,
    horizon: LaterHorizon = None,
    transient: Transient = None,
    project: Project = False,
    **given: Unpack[options.Given],
) -> None:
    """Sweep a parameter, and find the period at each value."""
    system, outputs = options.prepare(name, given)
    swept: Any = values.axis("--parameter", parameter, system)
    options.check_off_the_axes(system, swept[:1], given)
    start = options.start(system, q0, v0, z0, project)
    found = jp.bifurcation(
        system,
        swept,
        horizon=horizon,
        transient=transient,
        count=count,
        follow=follow,
        exponent=exponent,
        **start,
        **_passed(system, given, outputs),
    )
    fields = report.picked(found, "parameter", "values", "period", "section", *_SHARED_FIELDS)
    fields |= report.picked(found, "exponent", "exponent_error", "sweep", "hysteresis")
    report.finish(found, outputs, given, {"points": len(found.t)} | fields)


def _passed(system: "System", given: options.Given, outputs: list[Path]) -> dict[str, Any]:
    """Return the library's arguments that come from the groups of options."""
    passed = options.solver_options(given) | {"u": given_input(system, given, outputs)}
    passed |= {key: x for key, x in given.items() if key in ("solve_for", "direction")}
    if "seed" in given:
        passed["key"] = options.seed_for(system, given.get("seed"))
    for key in ("energy", "period"):
        if (typed := given.get(key)) is not None:
            passed[key] = values.number(f"--{key}", typed)
    if (section := given.get("section")) is not None:
        passed["section"] = values.section(section)
    return passed
