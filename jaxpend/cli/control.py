"""The command that plans a swing-up."""

from typing import Annotated, Any

from typer import Option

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


def swing_up(
    name: Name,
    duration: Annotated[str, Option(help="In seconds, or the shortest and longest, as in 2:4.")],
    max_input: Annotated[str | None, Option(help="The largest size of each input.")] = None,
    max_input_rate: Annotated[str | None, Option(help="That of its change per second.")] = None,
    bounds: Annotated[
        list[str] | None, Option(metavar="NAME=LOW:HIGH", help="As in x=-1.5:1.5.")
    ] = None,
    start: Annotated[str | None, Option(help="As in 0,90deg or x=-1. [default: hanging]")] = None,
    goal: Annotated[str | None, Option(help="As in 1,pi or x=1. [default: upright]")] = None,
    knots: Annotated[int | None, Option(help="Times in the plan. [default: as needed]")] = None,
    starts: Annotated[int | None, Option(help="Guesses to try. [default: up to 264]")] = None,
    seed: Annotated[int, Option(help="Of the random guesses.")] = 0,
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
    """Find the input of least effort that takes the system from hanging to upright."""
    system, outputs = prepare(locals(), animates=True)
    times = [values.number("--duration", part) for part in duration.split(":")]
    if len(times) > 2:
        raise InputError(f"--duration takes a time, or two as in 2:4, not {duration!r}.")

    def sizes(option: str, text: str | None) -> Any:
        numbers = values.numbers(option, text)
        return numbers[0] if numbers and len(numbers) == 1 else numbers

    plan = jp.swing_up(
        system,
        (times[0], times[-1]),
        sizes("--max-input", max_input),
        values.ranges("--bounds", bounds, "x=-1.5:1.5"),
        values.position("--start", start),
        values.position("--goal", goal),
        max_input_rate=sizes("--max-input-rate", max_input_rate),
        knots=knots,
        starts=starts,
        seed=seed,
    )
    names = ("cost", "duration", "problems", "miss", "binding", "starts")
    fields = {
        key: getattr(plan, key)
        for key in (*names, "interval_error", "replay_error", "tracked_error")
    }
    fields |= {"coords": plan.coords, "q_end": plan.q[-1], "peak_input": abs(plan.u).max(axis=0)}
    report.finish(plan, outputs, fields if as_json else None)
