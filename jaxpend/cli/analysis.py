"""The commands that write the equations, and find the modes."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import jaxpend as jp
from jaxpend._errors import check_choice
from jaxpend.cli import report, values
from jaxpend.cli.options import (
    Actuated,
    Cart,
    Json,
    Kind,
    Links,
    Name,
    Outputs,
    Relative,
    Sets,
    Zero,
    prepare,
)

_MOST_LISTED = 16


def equations(
    name: Name,
    language: Annotated[
        str, Option("--format", help="text, latex, c, matlab, wolfram or numpy.")
    ] = "text",
    replace: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=FORMULA",
            help="Replace a parameter, as in r1=l1/2 or k1=0; repeatable.",
        ),
    ] = None,
    about: Annotated[
        str | None, Option(help="The position about which K is taken, as in 0,pi. [default: zero]")
    ] = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    files: Annotated[
        list[Path] | None,
        Option("-o", "--output", help="Save as .tex, .c, .m, .wl, .py or .txt; repeatable."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the equations of motion in symbols: M, C, K and the input's matrix."""
    system, _ = prepare(locals() | {"output": None})
    from jaxpend.io import languages
    from jaxpend.systems._catalogue import with_terms

    check_choice("format", language.lower(), languages.LANGUAGES)
    paths = [languages.check_destination(path) for path in files or ()]
    formulas = values.pairs("--set", replace, "r1=l1/2")
    found = jp.equations(
        with_terms(system, formulas),
        about and [values.formula(part) for part in about.split(",")],
        replace={key: values.formula(text) for key, text in formulas.items()},
    )
    for path in paths:
        found.save(path)
    if as_json:
        fields = {
            key: list(map(str, getattr(found, key)))
            for key in ("q", "v", "u", "params", "about", "gravity", "remainder")
        }
        for key in ("M", "C", "K", "coriolis", "damping", "input_matrix"):
            fields[key] = [list(map(str, row)) for row in getattr(found, key).tolist()]  # pyright: ignore[reportArgumentType]
        typer.echo(
            json.dumps({"ok": True, "L": str(found.L), **fields, "files": list(map(str, paths))})
        )
    else:
        typer.echo(
            "\n".join(f"Saved {path.resolve()}" for path in paths)
            or found.export(language).rstrip()
        )


def modes(
    name: Name,
    at: Annotated[
        str | None, Option(help="The equilibrium, as in 0,pi. [default: the first stable one]")
    ] = None,
    u: Annotated[str | None, Option("--input", help="A constant input. [default: zero]")] = None,
    time: Annotated[
        float | None, Option(help="When to freeze a system that reads the time.")
    ] = None,
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """List the equilibria, and the normal modes about one."""
    system, outputs = prepare(locals())
    constant, q = values.numbers("--input", u), values.numbers("--at", at)
    found = jp.equilibria(system, constant, t=time)
    if not found and q is None:
        typer.echo(
            json.dumps({"ok": False, "equilibria": [], "problems": [repr(found)]})
            if as_json
            else repr(found)
        )
        raise typer.Exit(report.FAILED)
    result = jp.normal_modes(system, q or found[0].q, constant, t=time or 0.0)
    names = (
        "coords",
        "q",
        "omega_squared",
        "frequencies",
        "damping_ratios",
        "damped_frequencies",
        "shapes",
    )
    fields = {key: getattr(result, key) for key in names}
    fields["equilibria"] = [{"q": x.q, "stable": x.stable} for x in found]
    if not as_json:
        more = [f"and {len(found) - _MOST_LISTED:,} more"] * (len(found) > _MOST_LISTED)
        typer.echo(
            "\n  ".join(
                [
                    f"Equilibria ({', '.join(system.coords)})",
                    *map(repr, found[:_MOST_LISTED]),
                    *more,
                ]
            )
        )
    report.finish(result, outputs, fields if as_json else None)
