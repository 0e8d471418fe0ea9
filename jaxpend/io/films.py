"""Write a motion as a GIF or an MP4, or play it in a notebook."""

import base64
import contextlib
import html
import io
import itertools
import os
import subprocess
from pathlib import Path
from types import ModuleType

from jaxpend._arguments import is_traced
from jaxpend._errors import InputError
from jaxpend._text import printable
from jaxpend.mechanics.system import System
from jaxpend.results.declaration import Declared

SUFFIXES = (".gif", ".mp4")


def video_encoder() -> ModuleType:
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
    if system is None:
        raise InputError(
            "This result was loaded without its system. Use jp.load(path, system=...)."
        )
    if system.points is None:
        raise InputError(
            "The system cannot be drawn, since it does not say where its joints are. Give it "
            "points: a function points(q, t, p) in Python, or a list of [x, y] in a model file."
        )


class Animation:
    """A motion as a film. It plays in a notebook, as the last value of a cell."""

    def __init__(self, motion: Declared) -> None:
        if is_traced(motion):
            raise InputError(
                "A motion cannot be animated under jit, vmap or grad. Return it first."
            )
        check_can_be_filmed(motion.system, moves=True)
        self._motion = motion

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the film to a file.

        Args:
            path: A .gif, or with the `video` extra an .mp4.

        Raises:
            jp.Error: For another suffix, or if the file cannot be written.
        """
        if Path(path).suffix.lower() not in SUFFIXES:
            raise InputError(f"{path}: the suffix picks the format. Use {' or '.join(SUFFIXES)}.")
        self._motion.save(path)

    def __repr__(self) -> str:
        name = printable(self._motion._origin.name)
        return f"<Animation of {name}: it plays in a notebook, or save it>"

    def _repr_html_(self) -> str:
        _write_gif(self._motion, film := io.BytesIO())
        content = base64.b64encode(film.getvalue()).decode()
        name = html.escape(self._motion._origin.name)
        return f'<img alt="The motion of {name}" src="data:image/gif;base64,{content}">'


def write(result: Declared, path: Path) -> None:
    check_can_be_filmed(result.system, result._track() is not None)
    (_write_gif if path.suffix.lower() == ".gif" else _write_mp4)(result, path)


def _write_gif(result: Declared, target: Path | io.BytesIO) -> None:
    from PIL import Image

    from jaxpend.plot.animation import FRAMES_PER_SECOND, frames

    pictures = map(Image.fromarray, frames(result))
    first = next(pictures).quantize(64)
    rest = (x.quantize(palette=first, dither=Image.Dither.NONE) for x in pictures)
    timing = {"duration": 1000 / FRAMES_PER_SECOND, "loop": 0}
    first.save(target, "GIF", save_all=True, append_images=rest, **timing)


def _write_mp4(result: Declared, path: Path) -> None:
    from jaxpend.plot.animation import FRAMES_PER_SECOND, frames

    pictures = frames(result)
    first = next(pictures)
    # The package's own writer forks in a way that JAX's threads make unsafe.
    size = "{1}x{0}".format(*first.shape)
    given = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {FRAMES_PER_SECOND} -i - -pix_fmt yuv420p"
    command = [video_encoder().get_ffmpeg_exe(), "-v", "error", *given.split(), str(path)]
    encoder = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with contextlib.suppress(BrokenPipeError), encoder:
        assert encoder.stdin
        encoder.stdin.writelines(x.tobytes() for x in itertools.chain([first], pictures))
    if encoder.wait():
        raise OSError("ffmpeg failed. Check that the disk has room")
