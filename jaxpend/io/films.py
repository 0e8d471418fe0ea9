"""Write a motion as a GIF or an MP4, or play it in a notebook."""

import base64
import html
import importlib.util
import io
import os
from fractions import Fraction
from pathlib import Path

import numpy as np

from jaxpend._arguments import is_traced
from jaxpend._errors import InputError
from jaxpend._text import printable
from jaxpend.mechanics.system import System
from jaxpend.results.declaration import Declared, Frames

SUFFIXES = (".gif", ".mp4")
_CLOCK = Fraction(1, 90_000)


def check_video_extra(cause: str, cure: str, *libraries: str) -> None:
    if not all(map(importlib.util.find_spec, libraries)):
        raise InputError(f'{cause} needs the video extra: pip install ".[video]". {cure}')


def check_can_be_drawn_over(path: Path) -> None:
    if path.suffix.lower() != ".mp4":
        raise InputError(f"{path}: a film with the model over a video is an .mp4. Use that suffix.")


def check_can_be_filmed(system: System | None, moves: bool) -> None:
    if not moves:
        raise InputError(
            "Only a run or a plan can be animated, and a fit that was just made of a video. Save "
            "this result as .png."
        )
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


def write(result: Declared, path: Path, scratch: Path) -> None:
    """Write the film that is meant for `path` to `scratch`."""
    if (overlay := result._over_video(path)) is not None:
        check_can_be_drawn_over(path)
        return _write_mp4(overlay, scratch)
    check_can_be_filmed(result.system, result._track() is not None)
    if path.suffix.lower() == ".gif":
        return _write_gif(result, scratch)
    from jaxpend.plot.animation import FRAMES_PER_SECOND, frames

    _write_mp4(((k / FRAMES_PER_SECOND, x) for k, x in enumerate(frames(result))), scratch)


def _write_gif(result: Declared, target: Path | io.BytesIO) -> None:
    from PIL import Image

    from jaxpend.plot.animation import FRAMES_PER_SECOND, frames

    pictures = map(Image.fromarray, frames(result))
    first = next(pictures).quantize(64)
    rest = (x.quantize(palette=first, dither=Image.Dither.NONE) for x in pictures)
    timing = {"duration": 1000 / FRAMES_PER_SECOND, "loop": 0}
    first.save(target, "GIF", save_all=True, append_images=rest, **timing)


def _write_mp4(frames: Frames, path: Path) -> None:
    import av
    import av.error

    try:
        with av.open(str(path), "w", "mp4") as file:
            stream = file.add_stream("libx264", options={"preset": "veryfast"})
            stream.codec_context.time_base = _CLOCK
            for k, (t, picture) in enumerate(frames):
                height, width = (n - n % 2 for n in picture.shape[:2])  # as players need them
                if k == 0:
                    stream.codec_context.width, stream.codec_context.height = width, height
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture[:height, :width]))
                frame.pts, frame.time_base = round(t / _CLOCK), _CLOCK
                file.mux(stream.encode(frame))
            file.mux(stream.encode())
    except av.error.FFmpegError as error:
        raise OSError(error.strerror) from None
