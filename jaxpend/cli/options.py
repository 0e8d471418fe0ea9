"""The options that the commands share, in groups, and what is checked before any job."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, TypedDict

from typer import Argument, Option
from typer.models import OptionInfo

import jaxpend as jp
from jaxpend._errors import InputError
from jaxpend.cli import inputs, values
from jaxpend.cli.spelling import BadSystemFile, as_flags

if TYPE_CHECKING:
    import numpy as np

    from jaxpend.mechanics.system import System


def text(metavar: str, help: str, *flags: str) -> OptionInfo:
    """Return an option that the command parses itself."""
    return Option(*flags, metavar=metavar, help=help)


Name = Annotated[
    str,
    Argument(
        metavar="SYSTEM",
        help="A built-in's name, MODEL.toml, a URDF or MJCF file, FILE.py:NAME or a stored fit.",
    ),
]
Sets = Annotated[list[str] | None, text("NAME=VALUE", "Set a parameter; repeatable.", "--set")]
Fitted = Annotated[Path | None, text("FILE", "Take the parameters from a stored fit.")]
Links = Annotated[int | None, Option(help="Chain: the number of links. [default: 3]")]
Kind = Annotated[str | None, Option(help="Chain: rod, point or body. [default: rod]")]
Zero = Annotated[str | None, Option(help="Chain: angle zero is down or up. [default: down]")]
Relative = Annotated[bool, Option("--relative", help="Chain: angles from the link before.")]
Cart = Annotated[
    str | None, text("[acceleration]", "Chain: hang it from a cart, driven by a force or by that.")
]
Actuated = Annotated[
    list[str] | None, Option(help="Chain or robot: the joints with a torque, as in 1,2.")
]
Stick = Annotated[bool, Option("--stick", help="Chain or robot: dry friction that sticks.")]
Limits = Annotated[
    str | None, Option(help="Robot: the joint limits that are stops: auto, all or none.")
]
Collisions = Annotated[
    str | None, Option(help="Robot: refuse one whose links can collide, or ignore that.")
]
Lag = Annotated[str | None, text("SECONDS", "Give the inputs a first-order lag, as in 0.02.")]
Tol = Annotated[
    float | None, Option(help="The tolerance of a step. [default: 1e-9; 1e-5 in float32]")
]
TightTol = Annotated[float, Option(help="The tolerance of a step.")]
_EXPLICIT = "auto (the fastest explicit one), dop853"
Method = Annotated[str, Option(help=f"{_EXPLICIT}, rk4, stiff or symplectic.")]
TangentMethod = Annotated[str, Option(help=f"{_EXPLICIT}, rk4 or stiff.")]
Step = Annotated[
    float | None, Option(help="The step of a method of fixed steps, or of noise, in seconds.")
]
Order = Annotated[int | None, Option(help="The symplectic order: 2, 4, 6 or 8. [default: 6]")]
Lifted = Annotated[
    str | None,
    text(
        "POSITION",
        "The start, as in 2,90deg or theta1=pi/2. [default: each angle at 1 rad from hanging]",
    ),
]
Project = Annotated[bool, Option("--project", help="Move the start onto the constraints.")]
Rates = Annotated[str | None, text("RATES", "Its rates, as in 0,2 or theta2=2. [default: at rest]")]
States = Annotated[
    str | None, text("STATES", "First-order states, as in current=2. [default: zero]")
]
Input = Annotated[str | None, text("VALUES", "A constant input. [default: zero]", "--input")]
Seed = Annotated[
    int | None, Option(min=0, max=2**63 - 1, help="The seed of the system's noise. [default: 0]")
]
Engine = Annotated[str, Option(help="auto, kernel or diffrax.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Threads = Annotated[int | None, Option(help="The CPU's threads. [default: one for each core]")]
Dtype = Annotated[str, Option(help="float64 or float32.")]
MaxDt = Annotated[float | None, Option(help="The longest step, in seconds.")]
MaxSteps = Annotated[
    int | None, Option(help="The most steps for a trajectory. [default: no limit]")
]
Outputs = Annotated[
    list[Path] | None,
    text("FILE", "Save as .nc, .zarr, .csv, .png, .svg, .gif, …; repeatable.", "-o", "--output"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]

Group = dict[str, tuple[object, object]]  # each option's type and default
SHAPE: Group = {
    "links": (Links, None),
    "kind": (Kind, None),
    "zero": (Zero, None),
    "relative": (Relative, False),
    "cart": (Cart, None),
    "actuated": (Actuated, None),
    "limits": (Limits, None),
    "collisions": (Collisions, None),
    "lag": (Lag, None),
}
SYSTEM: Group = {"sets": (Sets, None), "fitted": (Fitted, None), **SHAPE, "stick": (Stick, False)}
STEPS: Group = {
    "tol": (Tol, None),
    "method": (Method, "auto"),
    "dt": (Step, None),
    "engine": (Engine, "auto"),
    "dtype": (Dtype, "float64"),
    "max_dt": (MaxDt, None),
    "max_steps": (MaxSteps, None),
}
SYMPLECTIC: Group = {"order": (Order, None)}
HARDWARE: Group = {"device": (Device, "auto"), "threads": (Threads, None)}
OUTPUT: Group = {"output": (Outputs, None), "as_json": (Json, False)}


class Given(TypedDict):
    """The values of a command's groups of options. Those not listed are passed on unread."""

    flags: list[str]  # the names of all the command's options
    as_json: bool
    output: list[Path] | None
    sets: NotRequired[list[str] | None]
    fitted: NotRequired[Path | None]
    energy: NotRequired[str | None]
    period: NotRequired[str | None]
    section: NotRequired[str | None]


STRUCTURE = (*SHAPE, "stick")
_LEAST_LIFT = 1e-9


def with_options(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options after its own. They arrive in its `**given`.

    The library's errors then name the command's flags, and not Python's arguments.
    """
    shared = {name: option for group in groups for name, option in group.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = own + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=kind)
            for name, (kind, value) in shared.items()
        ]
        flags = [parameter.name for parameter in parameters[1:]]

        @functools.wraps(command)
        def run(*arguments: object, **given: object) -> None:
            defaults = {name: value for name, (_, value) in shared.items()}
            try:
                command(*arguments, **defaults | given | {"flags": flags})
            except jp.Error as error:
                if not isinstance(error, BadSystemFile):
                    error.args = (as_flags(str(error), flags),)
                raise

        run.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportAttributeAccessIssue]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def solver_options(given: Mapping[str, object]) -> dict[str, Any]:
    """Return those that go to the library as they are."""
    return {name: x for name, x in given.items() if name in STEPS | SYMPLECTIC | HARDWARE}


def seed_for(system: "System", seed: int | None) -> int | None:
    """Return the library's `key`: None for a system with no noise."""
    if system.noise is None and seed is not None:
        raise InputError(f"{system.name} has no noise for --seed to draw. Drop it, or add noise.")
    return None if system.noise is None else seed or 0


def lifted(system: "System", energy: float | None = None) -> "np.ndarray":
    """Return the default start: each angle, or else each coordinate, at 1 from hanging.

    With an energy, the lift is halved until it leaves at least half for the motion.
    """
    import numpy as np

    lift = np.isin(system.coords, system.angles or system.coords).astype(float)
    if energy is not None:
        halfway = (system.energy(system.hanging, 0 * lift) + energy) / 2
        while lift.max() > _LEAST_LIFT and system.energy(system.hanging + lift, 0 * lift) > halfway:
            lift /= 2
    return system.hanging + lift


def start(
    system: "System",
    q0: str | None,
    v0: str | None,
    z0: str | None,
    project: bool,
    energy: float | None = None,
) -> dict[str, Any]:
    """Return the library's q0, v0, z0 and project. A start that nobody typed is made to fit."""
    position = lifted(system, energy) if q0 is None else values.position("--q0", q0, system)
    return {
        "q0": position,
        "v0": values.rates("--v0", v0, system),
        "z0": values.states("--z0", z0, system),
        "project": project or q0 is None,
    }


def prepare(
    name: str,
    options: Given,
    animates: bool = False,
    destination: Callable[[Path], Path] | None = None,
    has_video: bool = False,
) -> tuple["System", list[Path]]:
    """Return the system that a command's options name, and its outputs, checked before the job.

    `destination` checks an output that is no result's. A job that `has_video` is drawn over it.
    """
    jp.enable_x64()
    from jaxpend.cli.naming import file_of, find_system
    from jaxpend.io.files import FILMS, MODELS, check_destination, check_model_writable
    from jaxpend.io.films import check_can_be_drawn_over, check_can_be_filmed

    outputs = [(destination or check_destination)(path) for path in options.get("output") or ()]
    structure = {flag: options.get(flag) for flag in STRUCTURE}
    with inputs.files_read() as sources:
        system = find_system(name, structure, options.get("sets") or [], options.get("fitted"))
    stored = [x for x in (file_of(name)[0], options.get("fitted")) if x]  # HDF5 opens them unseen
    inputs.check_spared(outputs, [*sources, *stored], "the system's own file")
    for film in (path for path in outputs if path.suffix.lower() in FILMS):
        check_can_be_drawn_over(film) if has_video else check_can_be_filmed(system, moves=animates)
    for suffix in {path.suffix.lower() for path in outputs} & {*MODELS}:
        check_model_writable(system, suffix)
    return system, outputs


def check_off_the_axes(
    system: "System",
    axes: Iterable[str],
    given: Given,
    q0: str | None = None,
    v0: str | None = None,
    z0: str | None = None,
) -> None:
    """Raise if --set or the start names a quantity that the command varies."""
    rate_of = dict(zip(system.coords, system.rates, strict=True))
    named = {values.assignment(text)[0]: "--set" for text in given.get("sets") or ()}
    for flag, typed, renamed in (("--q0", q0, {}), ("--v0", v0, rate_of), ("--z0", z0, {})):
        if typed and "=" in typed:
            names = values.pairs(flag, [typed], f"{system.coords[0]}=1")
            named |= {renamed.get(name, name): flag for name in names}
    for name in axes:
        if name in named:
            raise InputError(
                f"{name} is an axis, so {named[name]} cannot fix it. Leave it out there."
            )
