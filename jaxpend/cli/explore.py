"""The command that serves the explorer."""

import importlib.util
import os
import shlex
import subprocess
import sys
import time
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

from jaxpend._errors import InputError
from jaxpend.cli import values
from jaxpend.cli.options import (
    STRUCTURE,
    Actuated,
    Cart,
    Collisions,
    Device,
    Given,
    Kind,
    Lag,
    Limits,
    Links,
    Name,
    Rates,
    Relative,
    Sets,
    Stick,
    Zero,
    prepare,
)

if TYPE_CHECKING:
    from jaxpend.explorer.view import View

FULL_SIZE = 2048  # of the map that the copied command makes


def explore(
    name: Name,
    x: Annotated[str | None, Option("-x", "--x", help="An axis, as in theta1:-pi:pi.")] = None,
    y: Annotated[str | None, Option("-y", "--y", help="The other axis.")] = None,
    measure: Annotated[
        str | None, Option(help="[default: flip_time; lyapunov if there is no angle]")
    ] = None,
    size: Annotated[int, Option(help="Pixels a side: 64, 128, 256, 512, 768 or 1024.")] = 768,
    horizon: Annotated[float, Option(help="How long to follow each start, in seconds.")] = 10.0,
    q0: Annotated[str | None, Option(help="The start off the axes. [default: hanging]")] = None,
    v0: Rates = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 for any free one.")] = 8765,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    device: Device = "auto",
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = None,
    actuated: Actuated = None,
    limits: Limits = None,
    collisions: Collisions = None,
    stick: Stick = False,
    lag: Lag = None,
) -> None:
    """Pan, zoom and click a chaos map, on a local page."""
    given = cast(Given, locals())
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise InputError(
            "The explorer needs jaxpend's explore extra. Install it with "
            "pip install starlette uvicorn."
        )
    system, _ = prepare(name, given)
    from jaxpend.explorer.menu import Menu
    from jaxpend.explorer.server import serving
    from jaxpend.explorer.view import check_view

    position = values.position("--q0", q0, system) or system.hanging.tolist()
    rates = values.rates("--v0", v0, system) or [0.0] * len(position)
    wanted = {"x": values.axis("--x", x, system), "y": values.axis("--y", y, system), "size": size}
    wanted |= {"horizon": horizon} | ({} if measure is None else {"measure": measure})
    home = check_view(Menu(system, position, rates, device), wanted)
    with serving(home, lambda view: map_command(name, given, view), port) as address:
        typer.echo(f"Exploring {system.name} at {address}\nPress Ctrl-C to stop.")
        # With no display, a browser for the terminal would open, and it cannot show the page.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
            webbrowser.open(address)
        while True:
            time.sleep(60)


def map_command(name: str, given: Given, view: "View") -> str:
    """Return the command that draws a view, of the system that the options in `given` name."""
    words = ["jaxpend", "map", *_system_words(name, given, view)]
    for flag, (axis, low, high) in (("--x", view.x), ("--y", view.y)):
        words += [flag, f"{axis}:{_exact(low)}:{_exact(high)}"]
    system, q0, v0 = view.start()
    for flag, start, usual in (("--q0", q0, system.hanging), ("--v0", v0, 0)):
        if (start != usual).any():
            words += [flag, ",".join(map(_exact, start))]
    words += ["--measure", view.measure]
    words += ["--horizon", _exact(view.horizon)] * (view.measure != "floquet")
    words += ["--tol", _exact(view.tol), "--size", str(FULL_SIZE), "-o", "map.png"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _system_words(name: str, given: Given, view: "View") -> list[str]:
    from jaxpend.cli.naming import find_system
    from jaxpend.systems._catalogue import BUILT_IN

    structure = {flag: given.get(flag) for flag in STRUCTURE}
    built_in = name.replace("_", "-") in BUILT_IN
    words = [name if built_in else str(Path(name).absolute())]
    for flag, value in structure.items():
        if isinstance(value, list):
            value = ",".join(value) or None
        if value is not None and value is not False:
            words += [f"--{flag}"] + [str(value)] * (value is not True)

    sets = {values.assignment(text)[0]: text for text in given.get("sets") or ()}
    made, axes = view.menu.system.params, {view.x.name, view.y.name}
    wanted = {key: x for key, x in view.values.items() if key in made and key not in axes}
    if axes & sets.keys():
        sets = {key: text for key, text in sets.items() if key not in axes}
        made = find_system(name, structure, [*sets.values()]).params if built_in else made
    # Some defaults of a built-in follow from other parameters, and must then be set back.
    while changes := {key: f"{key}={_exact(x)}" for key, x in wanted.items() if made[key] != x}:
        if changes.items() <= sets.items():
            break
        sets |= changes
        made = find_system(name, structure, [*sets.values()]).params if built_in else wanted
    return words + [word for text in sets.values() for word in ("--set", text)]


def _exact(number: float) -> str:
    """Return the shortest text that reads back as the same float."""
    return repr(float(number)).removesuffix(".0")
