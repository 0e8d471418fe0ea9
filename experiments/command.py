"""What the studies share as commands: their `--small` flag, their pictures and what they lack."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

UNAVAILABLE = 77  # the exit status by which test harnesses know a skip
NO_RECORDINGS = "Set JAXPEND_DATA to a folder that holds multiarm/. See docs/experiments.md."


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--small", action="store_true", help="a short trial; its figures mean little"
    )
    return parser


def unavailable(reason: str) -> NoReturn:
    """End a study that cannot run on this machine."""
    print(reason, file=sys.stderr)
    sys.exit(UNAVAILABLE)


def recordings() -> Path | None:
    """Return the folder of the measured data, if it is at hand."""
    folder = Path(os.environ.get("JAXPEND_DATA", ""))
    return folder if (folder / "multiarm").is_dir() else None


def picture(name: str) -> Path:
    """Return where a picture goes, and say so."""
    path = Path("out", name)
    path.parent.mkdir(exist_ok=True)
    print(f"Saving {path}", file=sys.stderr)
    return path
