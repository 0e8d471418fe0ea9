"""The command that serves the explorer."""

import hashlib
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
    from jaxpend.explorer.menu import Source
    from jaxpend.explorer.view import View
    from jaxpend.mechanics.system import System

FULL_SIZE = 2048  # of the map that the copied command makes


def explore(
    name: Name,
    x: Annotated[str | None, Option("-x", "--x", help="An axis, as in theta1:-pi:pi.")] = None,
    y: Annotated[str | None, Option("-y", "--y", help="The other axis.")] = None,
    measure: Annotated[
        str | None, Option(help="[default: flip_time; lyapunov if there is no angle]")
    ] = None,
    size: Annotated[int, Option(help="Pixels a side: 64, 128, 256, 512, 768 or 1024.")] = 768,
    horizon: Annotated[
        float | None,
        Option(help="How long to follow each start, in s. [default: 10, or until basins settle]"),
    ] = None,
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
    home = first_view(name, given)
    from jaxpend.explorer.server import serving

    with serving(home, lambda view: map_command(name, given, view), port) as address:
        typer.echo(f"Exploring {home.menu.system.name} at {address}\nPress Ctrl-C to stop.")
        # With no display, a browser for the terminal would open, and it cannot show the page.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
            webbrowser.open(address)
        while True:
            time.sleep(60)


def first_view(name: str, given: Given) -> "View":
    """Return the view that the page opens on."""
    system, _ = prepare(name, given)
    from jaxpend.explorer.menu import Menu
    from jaxpend.explorer.view import check_view

    position = values.position("--q0", given.get("q0"), system) or system.hanging.tolist()
    rates = values.rates("--v0", given.get("v0"), system) or [0.0] * len(position)
    wanted: dict[str, object] = {k: values.axis(f"--{k}", given.get(k), system) for k in "xy"}
    wanted |= {k: x for k in ("size", "horizon", "measure") if (x := given.get(k)) is not None}
    device, source = given.get("device", "auto"), _source(name, given, system)
    return check_view(Menu(system, position, rates, device, source), wanted)


def _source(name: str, given: Given, system: "System") -> "Source":
    from jaxpend.cli.naming import file_of
    from jaxpend.explorer.menu import Source

    path, attribute = file_of(name)
    sets = {values.assignment(text)[0]: text for text in given.get("sets") or ()}
    sliding = frozenset(key for key in sets if isinstance(system.params[key], float))
    # Links are shared, so they name no folder.
    words = [f"{path.name}:{attribute}".removesuffix(":") if path else name.replace("_", "-")]
    words += [*_shape_words(given), *(f"--set {sets[key]}" for key in sets if key not in sliding)]
    digest = hashlib.sha256(path.read_bytes()).hexdigest() if path and path.is_file() else ""
    return Source(" ".join(words), digest, sliding)


def map_command(name: str, given: Given, view: "View") -> str:
    """Return the command that draws a view, of the system that the options in `given` name.

    For a view of one pixel it prints that pixel's value.
    """
    words = ["jaxpend", "map", *_system_words(name, given, view)]
    for flag, (axis, low, high) in (("--x", view.x), ("--y", view.y)):
        words += [flag, f"{axis}:{_exact(low)}:{_exact(high)}"]
    system, q0, v0 = view.start()
    for flag, start, usual in (("--q0", q0, system.hanging), ("--v0", v0, 0)):
        if (start != usual).any():
            words += [flag, ",".join(map(_exact, start))]
    words += ["--measure", view.measure]
    words += ["--horizon", _exact(view.horizon)] * (view.measure != "floquet")
    words += ["--tol", _exact(view.tol), "--size"]
    words += ["1"] if view.size == 1 else [str(FULL_SIZE), "-o", "map.png"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _shape_words(given: Given) -> list[str]:
    words = []
    for flag in STRUCTURE:
        value = given.get(flag)
        if isinstance(value, list):
            value = ",".join(value) or None
        if value is not None and value is not False:
            words += [f"--{flag}"] + [str(value)] * (value is not True)
    return words


def _system_words(name: str, given: Given, view: "View") -> list[str]:
    from jaxpend.cli.naming import find_system
    from jaxpend.systems._catalogue import BUILT_IN

    structure = {flag: given.get(flag) for flag in STRUCTURE}
    built_in = name.replace("_", "-") in BUILT_IN
    words = [name if built_in else str(Path(name).absolute()), *_shape_words(given)]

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
