"""Print a result, write its files, and set the exit status."""

import json
import math
from pathlib import Path
from typing import Any

import typer

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def finish(
    result: Any, outputs: list[Path], fields: dict[str, Any] | None, more: Any = None, **saving: Any
) -> None:
    """Save to each output, and print the summary or, given `fields`, one JSON object."""
    if fields is None:
        typer.echo(result.summary() + ("" if more is None else f"\n{more}"))
    for path in outputs:
        result.save(path, **saving)
        if fields is None:
            typer.echo(f"Saved {path.resolve()}")
    if fields is not None:
        shared = {
            "ok": result.ok,
            "engine": result.engine,
            "device": result.device,
            "tol": result.tol,
        }
        typer.echo(json.dumps(plain(shared | fields | {"files": list(map(str, outputs))})))
    if not result.ok:
        raise typer.Exit(FAILED)


def plain(value: Any) -> Any:
    """Return `value` in JSON's own types, with null for what is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
