"""A chaos map as a dataset."""

import re
from typing import Any

import numpy as np
import xarray as xr

from jaxpend._arguments import check_fits_in_memory
from jaxpend.chaos.plane import Axis
from jaxpend.chaos.result import ChaosMap

_SMALL = {"q0": ("coord",), "v0": ("coord",)}
_SMALL |= {"attractors": ("point", "state_and_number"), "headroom": ("coarse_y", "coarse_x")}
_TAKEN = "|".join(
    [
        *_SMALL,
        *(dim for dims in _SMALL.values() for dim in dims),
        "x|y|tiles?|figure|excluded",
        r"param\d.*|measure\d+|.*_changed",
    ]
)


def keys(chaos: ChaosMap) -> list[str]:
    """Return the variable of each measure, and then of each mask that the map has.

    A measure keeps its name where that is plain and free.
    """
    plain = [
        name if re.fullmatch(rf"(?!({_TAKEN})$)[a-z][a-z0-9_]{{0,60}}", name) else f"measure{k}"
        for k, name in enumerate(chaos._names)
    ]
    changes = [f"{key}_changed" for key in plain if chaos.changes is not None]
    return plain + ["excluded"] * (chaos.excluded is not None) + changes


def to_dataset(chaos: ChaosMap) -> tuple[xr.Dataset, dict[str, Any]]:
    """A map whose tiles are still to come has no measures yet, and its arrays are left out."""
    variables: dict[str, Any] = {
        name: (dims, x) for name, dims in _SMALL.items() if (x := getattr(chaos, name)) is not None
    }
    if chaos.measures:
        arrays = [
            *(chaos[name] for name in chaos._names),
            *[chaos.excluded] * (chaos.excluded is not None),
        ]
        arrays += [chaos.changes[name] for name in chaos._names] if chaos.changes else []
        lazy = sum(x.nbytes for x in arrays if not isinstance(x, np.ndarray))
        check_fits_in_memory("Reading the whole map", lazy, "Open its store with xarray instead.")
        for key, array in zip(keys(chaos), arrays, strict=True):
            variables[key] = (
                ("y", "x"),
                array[:].view(np.int8) if array.dtype == bool else array[:],
            )
    axes = {"x": (chaos.x, chaos.x_axis), "y": (chaos.y, chaos.y_axis)}
    coords = {
        key: (key, centres, {"long_name": axis.name, "units": chaos._origin.unit(axis.name)})
        for key, (centres, axis) in axes.items()
    }
    header = {
        name: getattr(chaos, name) for name in ("x_axis", "y_axis", "horizon", "transient", "stats")
    }
    header |= {"kind": "chaos_map", "excludes": chaos.excluded is not None}
    header["marks_changes"] = chaos.changes is not None
    header["measures"] = [
        (*pair, key) for pair, key in zip(chaos._kinds, keys(chaos), strict=False)
    ]
    return xr.Dataset(variables, coords), header


def from_dataset(dataset: xr.Dataset, header: dict[str, Any], shared: dict[str, Any]) -> ChaosMap:
    """Return the map, or for a store of tiles its outline."""
    whole = "tiles" not in header
    arrays = {name: key for name, _, key in header["measures"] if whole}
    changes = excluded = None
    if header["marks_changes"]:
        changes = {name: dataset[f"{key}_changed"].values > 0 for name, key in arrays.items()}
    if header["excludes"]:
        excluded = dataset["excluded"].values > 0 if whole else True
    return ChaosMap(
        **shared,
        **{name: dataset[name].values if name in dataset else None for name in ("x", "y", *_SMALL)},  # pyright: ignore[reportArgumentType]
        **{name: header[name] for name in ("horizon", "transient", "stats")},
        changes=changes,
        excluded=excluded,
        measures={name: dataset[key].values for name, key in arrays.items()},
        x_axis=Axis(*header["x_axis"]),
        y_axis=Axis(*header["y_axis"]),
        _kinds=tuple((name, kind) for name, kind, _ in header["measures"]),
    )
