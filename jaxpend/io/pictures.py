"""Figures and bare images as files."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DOTS_PER_INCH = 150


def write(
    path: Path,
    panels: Sequence[Callable[["Axes"], object]],
    size: tuple[float, float],
    least_dpi: int = 0,
) -> None:
    """Draw a grid of panels, each of `size` inches, with no window and without pyplot."""
    from matplotlib.figure import Figure

    columns = grid_columns(len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(columns * size[0], rows * size[1]), layout="constrained")
    for k, draw in enumerate(panels, 1):
        draw(figure.add_subplot(rows, columns, k))
    # Matplotlib's PDF writer hides a full disk behind an error of its own.
    picture, dpi = io.BytesIO(), max(_DOTS_PER_INCH, least_dpi)
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=dpi)
    path.write_bytes(picture.getbuffer())


def grid_columns(panels: int) -> int:
    return math.ceil(math.sqrt(panels))


def write_indexed(
    path: Path, shape: tuple[int, int], palette: np.ndarray, rows: Iterable[np.ndarray]
) -> None:
    """Write a PNG from rows of indices into `palette`, one at a time, so that any size fits."""
    import png

    writer = png.Writer(shape[1], shape[0], palette=list(map(tuple, palette[:, :3].tolist())))
    with open(path, "wb") as file:
        writer.write_packed(file, rows)
