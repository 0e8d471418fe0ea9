"""The rate of a swing from the three axes of a gyroscope, which is never mounted quite square."""

from pathlib import PurePath

import numpy as np

from jaxpend._errors import InputError
from jaxpend.io.reading import vocabulary
from jaxpend.io.reading.table import Column, RawTable

AXES = ("x", "y", "z")
_DOMINANT = 2  # how much more it must turn about the swing's axis than about any across it


def are_axes(columns: list[Column]) -> bool:
    """Tell whether these are named alike but for a last x, y and z."""
    words = [vocabulary.words(column.name) for column in columns]
    lasts, stems = [x[-1:] for x in words], {x[:-1] for x in words}
    distinct = len(set(lasts)) == len(lasts) > 1
    return distinct and len(stems) == 1 and all(x and x[0] in AXES for x in lasts)


def unnamed_axes(table: RawTable, columns: list[Column]) -> list[Column]:
    """Return plain x, y and z, in a file that is named after a gyroscope."""
    found = [x for x in columns if vocabulary.words(x.name) in [(axis,) for axis in AXES]]
    words = vocabulary.words(PurePath(table.source).name)
    named = any(word.startswith("gyr") for word in words)
    return found if named and len(found) == len(AXES) else []


def about_the_swing(source: str, role: str, rates: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the rate about the axis of the most motion, (T, 1), and a note on that axis."""
    known = rates[np.isfinite(rates).all(axis=1)]
    if len(known) < len(AXES):
        raise InputError(f"{source} has too few rows with every axis of {role}. Name one column.")
    _, sizes, axes = np.linalg.svd(known - known.mean(axis=0), full_matrices=False)
    if sizes[0] < _DOMINANT * sizes[1]:
        raise InputError(
            f"{source}: the gyroscope turns about more than one axis, so it is not clear which is "
            f"{role}. Keep only the swing with between=, hang the sensor so that it cannot twist, "
            "or name one axis with columns=."
        )
    axis = axes[0] * np.sign(axes[0, np.abs(axes[0]).argmax()])
    listed = ", ".join(f"{x + 0.0:.2f}" for x in axis.round(2))
    return rates @ axis[:, None], f"{role} is the rate about the axis of the swing, ({listed})."
