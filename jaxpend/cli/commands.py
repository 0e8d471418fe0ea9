"""The application, and the commands that take no system."""

import json
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

import jaxpend as jp
from jaxpend._errors import InputError
from jaxpend.cli import report
from jaxpend.cli.analysis import equations, modes
from jaxpend.cli.chaos import bifurcation, chaos_map, lyapunov, poincare
from jaxpend.cli.control import swing_up
from jaxpend.cli.design import control
from jaxpend.cli.explore import explore
from jaxpend.cli.fitting import fit
from jaxpend.cli.options import STRUCTURE, Device, Json, Outputs
from jaxpend.cli.periodic import continuation, manifolds, periodic_orbit
from jaxpend.cli.simulation import simulate

app = typer.Typer(
    help="Simulate, fit, swing up and map pendulums and small mechanisms, from one Lagrangian.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Command(TyperCommand):
    """A command that refuses a second value for an option, where Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Typer has no option whose value may be left out, as that of --cart may.
        args = [
            "--cart=force" if word == "--cart" and after not in ("force", "acceleration") else word
            for word, after in zip_longest(args, args[1:])
        ]
        *_, typed = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(typed).items():
            switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or switch or ctx.resilient_parsing):
                name = "/".join([option.opts[-1], *option.secondary_opts])
                raise InputError(f"{name} is given {count} times, but takes one value. Keep one.")
        return super().parse_args(ctx, args)


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"jaxpend {jp.__version__}")
        raise typer.Exit


@app.callback()
def _(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(cls=Command)
def demo(
    size: Annotated[str, Option(help="Pixels, as in 512 or 800x600.")] = "768",
    device: Device = "auto",
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Draw the flip-time fractal of the double compound pendulum."""
    output = output or [Path("double-pendulum-flips.png")]
    chaos_map("double-pendulum", size=size, device=device, output=output, as_json=as_json)


@app.command(cls=Command)
def systems(as_json: Json = False) -> None:
    """List the built-in systems and their parameters."""
    jp.enable_x64()
    from jaxpend.cli.naming import ONLY_OF_ROBOTS, find_system
    from jaxpend.systems._catalogue import BUILT_IN

    listed = {}
    for name, (_, description) in BUILT_IN.items():
        system = find_system(name, {}, [])
        listed[name] = {"description": description, "coords": system.coords}
        listed[name] |= {"inputs": system.inputs, "params": system.params}
        if not as_json:
            params = " ".join(f"{key}={value:g}" for key, value in system.params.items())
            typer.echo(f"{name}\n  {description}\n  coordinates  {' '.join(system.coords)}")
            typer.echo(
                f"  inputs       {' '.join(system.inputs) or 'none'}\n  parameters   {params}\n"
            )
    if as_json:
        typer.echo(json.dumps(report.plain(listed)))
    else:
        flags = ["--" + x for x in STRUCTURE if x not in ("lag", *ONLY_OF_ROBOTS)]
        typer.echo(f"Shape a chain with {', '.join(flags)}.")
        typer.echo(
            "Name a system of your own as MODEL.toml, ROBOT.urdf, ROBOT.xml or FILE.py:NAME."
        )


@app.command(cls=Command)
def devices(as_json: Json = False) -> None:
    """Say which processors were found and will be used."""
    from jaxpend.cli import hardware

    found = hardware.survey()
    typer.echo(json.dumps(found) if as_json else hardware.describe(found))


app.command(cls=Command)(simulate)
app.command("map", cls=Command)(chaos_map)
for command in (explore, lyapunov, poincare, bifurcation, fit, swing_up, control, equations, modes):
    app.command(cls=Command)(command)
for command in (periodic_orbit, continuation, manifolds):
    app.command(cls=Command)(command)
