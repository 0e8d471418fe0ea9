"""The arrays of a map, and how a file holds them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import equinox as eqx
import numpy as np

from jaxpend._arguments import check_fits_in_memory
from jaxpend._errors import check_choice
from jaxpend.chaos.catalogue import Catalogue
from jaxpend.chaos.plane import Axis
from jaxpend.results.declaration import Columns, Labelled, Stored
from jaxpend.results.maps import bands
from jaxpend.results.result import Result

if TYPE_CHECKING:
    from xarray import Dataset

# The names that a file has other uses for.
_TAKEN = (
    "[qvz]0|coord|state|attractors|catalogue|entry|column|point|state_and_number|headroom|coarse_[xy]|x|y|tiles?|figure|"
    r"excluded|param\d.*|measure\d+|.*_changed"
)
_UNITS = {"time": "s", "rate": "1/s", "angle": "rad"}


class MapLayers(Result):
    """A map without its summary and its pictures. `jp.ChaosMap` describes the fields."""

    measures: dict[str, Any]
    changes: dict[str, Any] | None
    excluded: Any
    x: Annotated[np.ndarray, Stored("x")]
    y: Annotated[np.ndarray, Stored("y")]
    q0: Annotated[np.ndarray, Stored("coord")]
    v0: Annotated[np.ndarray, Stored("coord")]
    stats: dict[str, Any]
    x_axis: Axis = eqx.field(static=True)
    y_axis: Axis = eqx.field(static=True)
    horizon: float = eqx.field(static=True)
    transient: float = eqx.field(static=True)
    _kinds: tuple[tuple[str, str], ...] = eqx.field(static=True)  # of each measure, in order
    attractors: Annotated[np.ndarray | None, Stored("point state_and_number")] = None
    headroom: Annotated[np.ndarray | None, Stored("coarse_y coarse_x")] = None
    z0: Annotated[np.ndarray | None, Stored("state")] = None
    input: str = eqx.field(static=True, default="")
    _catalogue: Catalogue | None = None

    @property
    def measure(self) -> str:
        """The name of the first measure."""
        return self._kinds[0][0]

    @property
    def values(self) -> Any:
        """The first measure."""
        return self.measures[self.measure]

    @property
    def changed(self) -> Any:
        """The first measure's `changes`."""
        return self.changes and self.changes[self.measure]

    @property
    def attractor_kinds(self) -> tuple[str, ...] | None:
        """What each attractor is, in words, such as "period 2" or "chaotic"; None unless found."""
        return self._catalogue and self._catalogue.kinds

    @property
    def _names(self) -> list[str]:
        return [name for name, _ in self._kinds]

    def _masks(self, name: str, grey: bool) -> tuple[Any, Any]:
        return self.excluded, self.changes[name] if grey and self.changes else None

    def __getitem__(self, name: str) -> Any:
        check_choice("measure", name, self.measures)
        return self.measures[name]

    def _label(self, name: str) -> str:
        unit = _UNITS.get(dict(self._kinds)[name])
        return f"{name} ({unit})" if unit else self._origin.label(name)

    def _columns(self) -> Iterator[Columns]:
        changes = self.changes or {}
        names = [*map(self._origin.label, (self.x_axis.name, self.y_axis.name))]
        names += [*map(self._label, self._names), *(f"{name} changed" for name in changes)]
        arrays = [*(self[name] for name in self._names), *changes.values()]
        for band in bands(self.values):
            for y, *row in zip(self.y[band], *(x[band] for x in arrays), strict=True):
                yield [*zip(names, np.vstack([self.x, 0 * self.x + y, *row]), strict=True)]

    def _keys(self) -> list[str]:
        """Return the variable of each measure, and then of each mask that the map has.

        A measure keeps its name where that is plain and free.
        """
        plain = [
            name if re.fullmatch(rf"(?!({_TAKEN})$)[a-z][a-z0-9_]{{0,60}}", name) else f"measure{k}"
            for k, name in enumerate(self._names)
        ]
        changes = [f"{key}_changed" for key in plain if self.changes is not None]
        return plain + ["excluded"] * (self.excluded is not None) + changes

    def _arrays(self, **instead: np.ndarray) -> dict[str, Labelled]:
        arrays = super()._arrays(**instead)
        for key, name in (("x", self.x_axis.name), ("y", self.y_axis.name)):
            attrs = {"long_name": name, "units": self._origin.unit(name)}
            arrays[key] = arrays[key]._replace(attrs=attrs)
        if self._catalogue:
            arrays["catalogue"] = Labelled(("entry", "column"), self._catalogue.table)
        if not self.measures:  # its tiles are still to come
            return arrays
        masks = [self.excluded, *map((self.changes or {}).get, self._names)]
        layers = [*map(self.__getitem__, self._names), *(x for x in masks if x is not None)]
        lazy = sum(x.nbytes for x in layers if not isinstance(x, np.ndarray))
        check_fits_in_memory("Reading the whole map", lazy, "Open its store with xarray instead.")
        for key, x in zip(self._keys(), layers, strict=True):
            values = x[:].view(np.int8) if x.dtype == bool else x[:]
            arrays[key] = Labelled(("y", "x"), values, {"units": "s"} if key == "flip_time" else {})
        return arrays

    def _header(self) -> dict[str, Any]:
        names = ("x_axis", "y_axis", "horizon", "transient", "stats", "input")
        return {name: getattr(self, name) for name in names} | {
            "catalogue": self._catalogue and self._catalogue.header(),
            "excludes": self.excluded is not None,
            "marks_changes": self.changes is not None,
            "measures": [(*x, key) for x, key in zip(self._kinds, self._keys(), strict=False)],
        }

    @classmethod
    def _restored(cls, dataset: "Dataset", header: dict[str, Any]) -> dict[str, Any]:
        """Restore the map, or for a store of tiles its outline."""
        whole = "tiles" not in header
        keys = {name: key for name, _, key in header["measures"] if whole}
        changes = excluded = catalogue = None
        if header.get("catalogue"):
            catalogue = Catalogue.restored(dataset["catalogue"].values, header["catalogue"])
        if header["marks_changes"]:
            changes = {name: dataset[f"{key}_changed"].values > 0 for name, key in keys.items()}
        if header["excludes"]:
            excluded = dataset["excluded"].values > 0 if whole else True
        return super()._restored(dataset.drop_vars(list(keys.values())), header) | {
            **{name: header[name] for name in ("horizon", "transient", "stats")},
            **{name: Axis(*header[name]) for name in ("x_axis", "y_axis")},
            "measures": {name: dataset[key].values for name, key in keys.items()},
            "input": header.get("input", ""),
            "_catalogue": catalogue,
            "changes": changes,
            "excluded": excluded,
            "_kinds": tuple((name, kind) for name, kind, _ in header["measures"]),
        }
