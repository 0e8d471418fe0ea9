"""The frames of a video file, upright and with their own times. The file is not trusted."""

import contextlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self

import av
import av.error
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from jaxpend._errors import InputError

MOST_BYTES = 2**32
MOST_PIXELS = 8192 * 4352  # of a frame
MOST_FRAMES = 50_000
_LEAST_SIDE, _LONGEST_SIDE = 16, 960  # pixels; larger frames are scaled down to the second
# FFmpeg goes by a file's content, and its playlists name other files and addresses. So it gets an
# open file, no protocol, and only the containers and codecs that cameras and editors write.
_CODECS = (
    "h264,hevc,vp8,vp9,av1,libdav1d,mpeg4,mpeg2video,mpeg1video,msmpeg4v2,msmpeg4,h263,mjpeg,"
    "prores,dvvideo,wmv2,wmv3,vc1,ffv1,png,gif,rawvideo"
)
_DECODER = {"codec_whitelist": _CODECS, "max_pixels": str(MOST_PIXELS)}
_CONTAINER = {
    "format_whitelist": "mov,matroska,avi,asf,mpegts,mpeg,gif",
    "protocol_whitelist": "none",
    "codec_whitelist": _CODECS,
    "max_streams": "32",
}
# PyAV 18, the last for Python 3.11, fails on a tag that is not UTF-8. Later ones lack the option.
_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_CAPTURE_RATE = "com.android.capture.fps"
_RETIMED = 1.5  # a film that was taken so much faster or slower than it plays is retimed


@dataclass(frozen=True)
class Video:
    """A stretch of a video file. Times are in seconds from its first frame."""

    path: Path
    span: tuple[float, float]
    size: tuple[int, int] = (0, 0)  # width and height as a player shows them
    quarter_turns: int = 0  # anticlockwise, from the stored frames to those
    slowed: float = 1.0  # seconds of the film to a real one

    @classmethod
    def open(cls, path: Path, rate: float | None, span: tuple[float, float] | None) -> Self:
        """Check the file, and find its size and its clock. `rate` is the one it was taken at."""
        if (size := path.stat().st_size) > MOST_BYTES:
            _refuse_size(path, f"{size:,} bytes", MOST_BYTES)
        video = cls(path, span or (-np.inf, np.inf))
        with _container(path) as container:
            stream = container.streams.video[0]
            aspect = float(stream.sample_aspect_ratio or 1)
            stated = container.metadata.get(_CAPTURE_RATE, "")
            packets = zip(range(MOST_FRAMES + 1), container.demux(stream), strict=False)
            stamps = [x.dts if x.pts is None else x.pts for _, x in packets if x.size]
            times = np.unique([x for x in stamps if x is not None]) * float(stream.time_base or 0)
        if len(times) < 2 or not times[-1] > times[0]:
            raise InputError(f"{path} has no frames with times. Export it again, as MP4.")
        # Stamps are rounded, and frames are dropped.
        steps, median = np.diff(times), np.quantile(np.diff(times), 0.5, method="lower")
        step = float(steps[np.abs(steps / median - 1) < 0.5].mean())
        with contextlib.suppress(ValueError):
            if rate is None and 0 < float(stated) < np.inf:
                retimed = abs(np.log(float(stated) * step)) > np.log(_RETIMED)
                rate = float(stated) if retimed else None
        video = replace(video, slowed=1.0 if rate is None else rate * step)
        if len(stamps) > MOST_FRAMES and (times[-1] - times[0]) / video.slowed <= video.span[1]:
            _refuse_size(path, "more frames", MOST_FRAMES)

        with contextlib.closing(video._decoded()) as decoded:
            first = next((frame for _, frame in decoded), None)
        if first is None:
            length = (times[-1] - times[0]) / video.slowed
            raise InputError(
                f"{path} runs from 0 to {length:.4g} s, so between= leaves no frame. Give times "
                "within that, in seconds."
                if span
                else f"{path} has no frame that can be decoded. Export it again, as MP4."
            )
        turns = round(first.rotation / 90) % 4
        width, height = (round(first.width * aspect), first.height)[:: -1 if turns % 2 else 1]
        video = replace(video, size=(width, height), quarter_turns=turns)
        if min(video.working_size) < _LEAST_SIDE:
            raise InputError(f"{path} has {width} × {height} pixels, too few to show a swing.")
        return video

    @property
    def working_size(self) -> tuple[int, int]:
        """The width and height of the pictures that `frames` yields."""
        scale = min(1.0, _LONGEST_SIDE / max(self.size))
        return round(self.size[0] * scale), round(self.size[1] * scale)

    def to_full_size(self, points: np.ndarray) -> np.ndarray:
        return _rescaled(points, self.working_size, self.size)

    def to_working_size(self, points: np.ndarray) -> np.ndarray:
        return _rescaled(points, self.size, self.working_size)

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each frame's time, and its RGB picture at the working size."""
        width, height = self.working_size[:: -1 if self.quarter_turns % 2 else 1]
        scaler = VideoReformatter()
        for t, frame in self._decoded():
            scaled = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
            picture, turn = scaled.to_ndarray(), _TURNS.get(self.quarter_turns)
            yield t, picture.copy() if turn is None else cv2.rotate(picture, turn)

    def _decoded(self) -> Generator[tuple[float, av.VideoFrame], None, None]:
        with _container(self.path) as container:
            stream, start = container.streams.video[0], None
            stream.codec_context.options = dict(_DECODER)
            stream.codec_context.thread_type = "AUTO"
            # AVI stamps frames in the order of decoding, and has a constant rate.
            in_order = container.format.name == "avi"
            for count, frame in enumerate(container.decode(stream)):
                if count > 2 * MOST_FRAMES:  # a packet may hold several
                    _refuse_size(self.path, "more frames", MOST_FRAMES)
                stamp = frame.dts if in_order or frame.pts is None else frame.pts
                if stamp is None:
                    continue
                start = stamp if start is None else start
                t = float((stamp - start) * (stream.time_base or 0)) / self.slowed
                if t > self.span[1]:
                    return
                if t >= self.span[0]:
                    yield t, frame


@contextlib.contextmanager
def _container(path: Path) -> Iterator[InputContainer]:
    try:
        with (
            open(path, "rb") as file,
            av.open(
                file, "r", options=_DECODER, container_options=_CONTAINER, **_TAGS
            ) as container,
        ):
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise InputError(f"{path} holds no picture that can be read. Export it as MP4.")
            codec = container.streams.video[0].codec_context
            if codec.width * codec.height > MOST_PIXELS:
                _refuse_size(path, f"{codec.width * codec.height:,} pixels a frame", MOST_PIXELS)
            yield container
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions.") from None
    except (av.error.FFmpegError, OSError) as error:  # an empty file fails in a seek
        raise InputError(
            f"{path} is cut off, damaged, too large or no video of a usual kind ({error.strerror})."
            " Export it again, as MP4 with H.264."
        ) from None


def _refuse_size(path: Path, what: str, most: int) -> NoReturn:
    raise InputError(
        f"{path} has {what}, past the limit of {most:,}. Export a shorter or a smaller film."
    )


def _rescaled(points: np.ndarray, old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
    """Pixels' centres are at whole numbers, so a picture's corner is at −½."""
    x, y = (np.real(points) + 0.5) * new[0] / old[0], (np.imag(points) + 0.5) * new[1] / old[1]
    return x - 0.5 + 1j * (y - 0.5)
