"""The options that the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import jaxpend as jp

if TYPE_CHECKING:
    from jaxpend.mechanics.system import System

Name = Annotated[
    str, Argument(metavar="SYSTEM", help="A built-in's name, MODEL.toml or FILE.py:NAME.")
]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Set a parameter; repeatable.")
]
Links = Annotated[int | None, Option(help="Chain: the number of links. [default: 3]")]
Kind = Annotated[str | None, Option(help="Chain: rod, point or body. [default: rod]")]
Zero = Annotated[str | None, Option(help="Chain: angle zero is down or up. [default: down]")]
Relative = Annotated[bool, Option("--relative", help="Chain: angles from the link before.")]
Cart = Annotated[bool, Option("--cart", help="Chain: hang it from a cart.")]
Actuated = Annotated[str | None, Option(help="Chain: the joints with a torque, as in 1,2.")]
Stick = Annotated[bool, Option("--stick", help="Chain: dry friction c1, c2, … that sticks.")]
Method = Annotated[str, Option(help="auto, stiff or symplectic.")]
Step = Annotated[float | None, Option(help="The step of the symplectic method.")]
Order = Annotated[int | None, Option(help="Its order: 2, 4, 6 or 8. [default: 6]")]
Lifted = Annotated[
    str | None,
    Option(help="The start, as in 2,2 or 90deg,pi/2. [default: each angle at 1 rad from hanging]"),
]
Project = Annotated[bool, Option("--project", help="Move the start onto the constraints.")]
Rates = Annotated[str | None, Option(help="The starting rates. [default: at rest]")]
Engine = Annotated[str, Option(help="auto, kernel or diffrax.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Dtype = Annotated[str, Option(help="float64 or float32.")]
MaxSteps = Annotated[
    int | None, Option(help="The most steps for a trajectory. [default: no limit]")
]
Outputs = Annotated[
    list[Path] | None,
    Option("-o", "--output", help="Save as .nc, .zarr, .csv, .png, .svg, .gif, …; repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]

STRUCTURE = ("links", "kind", "zero", "relative", "cart", "actuated", "stick")


def lifted(system: "System") -> Any:
    """Return the default start: each angle, or else each coordinate, at 1 from hanging."""
    moved = system.angles or system.coords
    return [x + (name in moved) for name, x in zip(system.coords, system.hanging, strict=True)]


def prepare(options: dict[str, Any], animates: bool = False) -> tuple["System", list[Path]]:
    """Return the system that a command's options name, and its outputs, checked before the job."""
    jp.enable_x64()
    from jaxpend.cli.naming import find_system
    from jaxpend.io.files import FILMS, check_destination
    from jaxpend.io.films import check_can_be_filmed
    from jaxpend.io.models.files import check_writable

    outputs = [check_destination(path) for path in options["output"] or ()]
    structure = {flag: options.get(flag) for flag in STRUCTURE}
    system = find_system(options["name"], structure, options.get("sets") or [])
    if any(path.suffix.lower() in FILMS for path in outputs):
        check_can_be_filmed(system, moves=animates)
    if any(path.suffix.lower() == ".toml" for path in outputs):
        check_writable(system)
    return system, outputs
