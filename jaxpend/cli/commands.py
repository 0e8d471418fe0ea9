"""The application, and the commands that simulate."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import jaxpend as jp
from jaxpend._errors import InputError
from jaxpend.cli import report, values
from jaxpend.cli.analysis import equations, modes
from jaxpend.cli.chaos import bifurcation, chaos_map, lyapunov, poincare
from jaxpend.cli.control import swing_up
from jaxpend.cli.fitting import fit
from jaxpend.cli.options import (
    STRUCTURE,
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

app = typer.Typer(
    help="Simulate, fit, swing up and map pendulums and small mechanisms, from one Lagrangian.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


@app.command()
def demo(
    size: Annotated[str, Option(help="Pixels, as in 512 or 800x600.")] = "768",
    device: Device = "auto",
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Draw the flip-time fractal of the double compound pendulum."""
    output = output or [Path("double-pendulum-flips.png")]
    chaos_map("double-pendulum", size=size, device=device, output=output, as_json=as_json)


@app.command()
def systems(as_json: Json = False) -> None:
    """List the built-in systems, with their coordinates, inputs and parameters."""
    jp.enable_x64()
    from jaxpend.cli.naming import find_system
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
        typer.echo(f"Shape a chain with {', '.join('--' + flag for flag in STRUCTURE)}.")
        typer.echo("Name a system of your own as MODEL.toml or FILE.py:NAME.")


@app.command()
def devices(as_json: Json = False) -> None:
    """Say which processors were found, which will be used, and how to enable the rest."""
    from jaxpend.cli import hardware

    found = hardware.survey()
    typer.echo(json.dumps(found) if as_json else hardware.describe(found))


@app.command()
def simulate(
    name: Name,
    q0: Lifted = None,
    v0: Rates = None,
    duration: Annotated[float, Option(help="In seconds.")] = 10.0,
    samples: Annotated[int, Option(help="The number of output times.")] = 1001,
    u: Annotated[str | None, Option("--input", help="A constant input. [default: zero]")] = None,
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    stick: Stick = False,
    tol: Annotated[float, Option(help="The tolerance of a step.")] = 1e-10,
    method: Method = "auto",
    dt: Step = None,
    order: Order = None,
    project: Project = False,
    check: Annotated[
        bool, Option("--check", help="Solve again, and say what can be trusted.")
    ] = False,
    engine: Engine = "auto",
    device: Device = "auto",
    dtype: Dtype = "float64",
    max_steps: MaxSteps = None,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Integrate the motion from one start."""
    system, outputs = prepare(locals(), animates=True)
    import numpy as np

    from jaxpend._arguments import check_fits_in_memory, positive_number

    if samples < 2:
        raise InputError(f"--samples must be at least 2, for the start and the end, not {samples}.")
    size = samples * 8 * (3 + 2 * len(system.coords))
    check_fits_in_memory(f"A run of {samples:,} samples", size, "Ask for fewer --samples.")
    run = jp.simulate(
        system,
        values.numbers("--q0", q0) or lifted(system),
        values.numbers("--v0", v0),
        t=np.linspace(0, positive_number("--duration", duration), samples),
        u=values.numbers("--input", u),
        tol=tol,
        method=method,
        dt=dt,
        order=order,
        project=project or q0 is None,
        engine=engine,
        device=device,
        dtype=dtype,
        max_steps=max_steps,
    )
    names = ("coords", "t_end", "q_end", "v_end", "steps", "rejected_steps", "energy_error")
    fields = {"status": jp.Status(run.status).name.lower(), "q0": run.q[0], "v0": run.v[0]}
    fields |= {key: getattr(run, key) for key in names}
    trust = run.check() if check else None
    if trust is not None:
        fields |= {key: getattr(trust, key) for key in ("believed_until", "constraint_error")}
    report.finish(run, outputs, fields if as_json else None, trust)


app.command("map")(chaos_map)
for command in (lyapunov, poincare, bifurcation, fit, swing_up, equations, modes):
    app.command()(command)
