"""How soon the command line answers, from the start of its process."""

import os
import subprocess
import sys
import tempfile

from experiments.speed.timing import best_of, on_cores, shown, table

_HELP = "from jaxpend.cli import main; main(['--help'])"
_FIRST_TILE = """
import os
from jaxpend.chaos.tiles import Job
from jaxpend.cli import main
tile = Job.tile
def first(job, *rest):
    done = tile(job, *rest)
    return done if job.settings.max_steps == 1 else os._exit(0)
Job.tile = first
main(["map", "double-pendulum", "--size", "1024", "--tile", "64", "-o", "map.png"])
"""


def run(small: bool) -> None:
    with tempfile.TemporaryDirectory() as folder, on_cores():
        environment = os.environ | {"JAXPEND_CACHE": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(code: str, turns: int) -> list[str]:
            def job() -> None:
                program = [sys.executable, "-c", code]
                subprocess.check_output(program, cwd=folder, env=environment)

            return shown(best_of(1 if small else turns, job), " s")

        rows = {
            "`jaxpend --help`": seconds(_HELP, 5),
            "`jaxpend map`, to the end of its first 64 × 64 tile": seconds(_FIRST_TILE, 1),
            "the same command again": seconds(_FIRST_TILE, 5),
        }
    table(["", "measured"], rows)
