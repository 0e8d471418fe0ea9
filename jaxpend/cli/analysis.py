"""The commands that write the equations, and find the modes."""

from pathlib import Path
from typing import Annotated, Any, Unpack

import typer
from typer import Option

import jaxpend as jp
from jaxpend._errors import InputError, check_choice
from jaxpend.cli import options, report, values
from jaxpend.cli.options import Input, Name, text, with_options

Files = Annotated[
    list[Path] | None,
    text("FILE", "Save as .tex, .c, .m, .wl, .py or .txt; repeatable.", "-o", "--output"),
]


@with_options(options.SHAPE, options.OUTPUT | {"output": (Files, None)})
def equations(
    name: Name,
    language: Annotated[
        str | None,
        Option("--format", help="text (the default), latex, c, matlab, wolfram or numpy."),
    ] = None,
    formulas: Annotated[
        list[str] | None,
        text("NAME=FORMULA", "Replace a parameter, as in r1=l1/2 or k1=0; repeatable.", "--set"),
    ] = None,
    about: Annotated[
        str | None,
        text("POSITION", "Where K is taken, as in 0,pi or upright. [default: zero]"),
    ] = None,
    **given: Unpack[options.Given],
) -> None:
    """Write the equations of motion in symbols or as code."""
    from jaxpend.symbolic import languages
    from jaxpend.systems._catalogue import with_terms

    system, paths = options.prepare(name, given, destination=languages.check_destination)
    if language is not None:
        check_choice("format", language := language.lower(), languages.LANGUAGES)
        written = [languages.LANGUAGES[languages.SUFFIXES[x.suffix.lower()]] for x in paths]
        if (paths or given["as_json"]) and languages.LANGUAGES[language] not in written:
            raise InputError(
                f"--format {language} would go unused: the suffix of -o picks a file's language, "
                "and --json has its own. Leave it out."
            )
    replaced = values.pairs("--set", formulas, "r1=l1/2")
    system = with_terms(system, replaced)
    if about is None or "=" in about or about.strip().lower() in values.POSITIONS:
        origin = values.position("--about", about, system)
    else:
        origin = [values.formula(part) for part in about.split(",")]
    found = jp.equations(
        system, origin, replace={k: values.formula(x) for k, x in replaced.items()}
    )
    for path in paths:
        found.save(path)
    if not given["as_json"]:
        saved = "\n".join(f"Saved {path.resolve()}" for path in paths)
        typer.echo(saved or found.export(language or "text").rstrip())
        return
    fields: dict[str, Any] = {"params": found.values, "L": str(found.L)}
    for key in ("q", "v", "z", "u", "about", "gravity", "remainder", "rates", "cz"):
        fields[key] = list(map(str, getattr(found, key)))
    for key in ("M", "C", "K", "coriolis", "damping", "input_matrix", "G", "Az", "Bz"):
        fields[key] = [list(map(str, row)) for row in getattr(found, key).tolist()]
    report.print_json(system, (), fields, paths)


@with_options(options.SYSTEM, options.OUTPUT)
def modes(
    name: Name,
    at: Annotated[
        str | None,
        text("POSITION", "The equilibrium, as in 0,pi or upright. [default: the first stable one]"),
    ] = None,
    u: Input = None,
    time: Annotated[
        float | None, Option(help="When to freeze a system that reads the time.")
    ] = None,
    **given: Unpack[options.Given],
) -> None:
    """List the equilibria, and the normal modes about one."""
    system, outputs = options.prepare(name, given)
    if time is None and system._time_dependent:
        raise InputError(f"{system.name} reads the time. Freeze it at one instant, as in --time 0.")
    constant, q = values.numbers("--input", u), values.position("--at", at, system)
    found = jp.equilibria(system, constant, t=time)
    listed = {
        "equilibria": [report.picked(x, "q", "z", "stable", "neutral", "isolated") for x in found]
    }
    result = None
    if found or q is not None:
        q, z = (q, None) if q else (found[0].q, found[0].z)
        result = jp.normal_modes(system, q, constant, z=z, t=time or 0.0)
    if not given["as_json"]:
        typer.echo(repr(found))
    if result is None:
        if given["as_json"]:
            report.print_json(system, [repr(found)], listed)
        raise typer.Exit(report.FAILED)
    fields = report.picked(result, "q", "z", "omega_squared", "frequencies", "damping_ratios")
    fields |= report.picked(result, "damped_frequencies", "shapes")
    report.finish(result, outputs, given, fields | listed)
