"""The command that fits."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxpend as jp
from jaxpend._errors import InputError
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
    Stick,
    Zero,
    prepare,
)

Pairs = list[str] | None


def fit(
    name: Name,
    files: Annotated[
        list[Path], Argument(help="The recordings: text, spreadsheets, .mat or .npz.")
    ],
    free: Annotated[list[str], Option(help="The parameters to fit, as in l,b.")],
    columns: Annotated[
        Pairs, Option(metavar="ROLE=COLUMN", help="As in theta=Angle, t=0 or markers=1,2.")
    ] = None,
    units: Annotated[
        Pairs, Option(metavar="ROLE=UNIT", help="As in theta=deg, or deg for all angles.")
    ] = None,
    rate: Annotated[
        float | None, Option(help="Samples a second, for a file with no times.")
    ] = None,
    select: Annotated[str | None, Option(help="The sheet or the variable to read.")] = None,
    split: Annotated[bool, Option("--split", help="Start a new run where time goes back.")] = False,
    validate: Annotated[
        list[Path] | None, Option(help="A recording to predict, and not to fit.")
    ] = None,
    offsets: Annotated[
        str, Option(help="Sensors whose zero is fitted: auto, all, none or names.")
    ] = "auto",
    bounds: Annotated[Pairs, Option(metavar="NAME=LOW:HIGH", help="As in l=0.2:0.4.")] = None,
    priors: Annotated[Pairs, Option(metavar="NAME=MEAN:SD", help="As in m=0.1:0.002.")] = None,
    loss: Annotated[str, Option(help="squared, or huber or cauchy against outliers.")] = "squared",
    sets: Sets = None,
    links: Links = None,
    kind: Kind = None,
    zero: Zero = None,
    relative: Relative = False,
    cart: Cart = False,
    actuated: Actuated = None,
    stick: Stick = False,
    output: Outputs = None,
    as_json: Json = False,
) -> None:
    """Fit parameters to recordings. --set gives the first guess and the known values."""
    system, outputs = prepare(locals())
    for path in outputs:
        if path.exists() and any(
            x.exists() and path.samefile(x) for x in (*files, *(validate or ()))
        ):
            raise InputError(f"-o {path} would overwrite the recording. Choose another name.")
    roles: dict[str, Any] = values.pairs("--columns", columns, "theta=Angle")
    for role, text in roles.items():
        several = role in ("markers", "pivot") and role not in system.coords
        roles[role] = text.split(",") if several else text or None
    one_unit = units and len(units) == 1 and "=" not in units[0]
    stated = units[0] if units and one_unit else values.pairs("--units", units, "theta=deg")

    def read(paths: list[Path]) -> list[Any]:
        options: dict[str, Any] = {"rate": rate, "select": select, "split": split, "quiet": True}
        return [jp.read(path, system, columns=roles, units=stated, **options) for path in paths]

    result = jp.fit(
        system,
        read(files),
        [part.strip() for text in free for part in text.split(",") if part.strip()],
        offsets={"auto": "auto", "all": True, "none": False}.get(offsets, offsets.split(",")),
        bounds=values.ranges("--bounds", bounds, "l=0.2:0.4"),
        priors=values.ranges("--priors", priors, "m=0.1:0.002"),
        loss=loss,
        validation=read(validate) if validate else None,
    )
    names = (
        *("params", "stderr", "sensor", "names", "correlation", "unidentifiable", "combinations"),
        *("at_bound", "problems", "noise", "rms_residual", "prediction_error", "horizon", "notes"),
    )
    report.finish(
        result, outputs, {key: getattr(result, key) for key in names} if as_json else None
    )
