"""Write a motion as a GIF or an MP4."""

import itertools
import subprocess
from pathlib import Path
from typing import Any

from jaxpend._errors import InputError
from jaxpend.control.plan import Plan
from jaxpend.mechanics.system import System
from jaxpend.simulation.result import Result
from jaxpend.simulation.run import Run


def video_encoder() -> Any:
    try:
        import imageio_ffmpeg
    except ImportError:
        raise InputError(
            'An MP4 needs the video extra: pip install ".[video]". Or save a .gif.'
        ) from None
    return imageio_ffmpeg


def check_can_be_filmed(system: System | None, moves: bool) -> None:
    if not moves:
        raise InputError("Only a run or a plan can be animated. Save this result as .png.")
    if system is None or system.points is None:
        raise InputError(
            "This system cannot be drawn. Build it with points=, a function points(q, t, p) that "
            "gives the places of its joints, and hand it to jp.load with a stored result."
        )


def write(result: Result, path: Path) -> None:
    from jaxpend.plot.animation import FRAMES_PER_SECOND, frames

    check_can_be_filmed(result.system, isinstance(result, Run | Plan))
    pictures = frames(result)
    first = next(pictures)
    if path.suffix.lower() == ".gif":
        from PIL import Image

        palette = Image.fromarray(first).quantize(64)
        rest = (
            Image.fromarray(x).quantize(palette=palette, dither=Image.Dither.NONE) for x in pictures
        )
        palette.save(
            path, save_all=True, append_images=rest, duration=1000 / FRAMES_PER_SECOND, loop=0
        )
        return
    # The package's own writer forks in a way that JAX's threads make unsafe.
    size = "{1}x{0}".format(*first.shape)
    given = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {FRAMES_PER_SECOND} -i - -pix_fmt yuv420p"
    command = [video_encoder().get_ffmpeg_exe(), "-v", "error", *given.split(), str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        encoder.stdin.writelines(x.tobytes() for x in itertools.chain([first], pictures))
    if encoder.returncode:
        raise OSError("ffmpeg failed")
