"""Results as xarray datasets, and back. docs/stored-format.md describes them."""

import json
import re
import zlib
from typing import Any, TypeVar

import jax
import numpy as np
import xarray as xr

from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend._version import __version__
from jaxpend.io.models import files as models
from jaxpend.io.models.robots import reading as robots
from jaxpend.mechanics.parameters import array_leaves, is_number
from jaxpend.mechanics.system import System
from jaxpend.results.declaration import Declared
from jaxpend.results.origin import Origin
from jaxpend.systems import _catalogue

FORMAT_VERSION = 1
VERSION_KEY, HEADER_KEY = "jaxpend_format", "jaxpend"
_LONGEST_HEADER = 2**22  # characters; a chain of 200 links needs 40,000

Kind = TypeVar("Kind", bound=Declared)


def describe(system: System) -> dict[str, Any] | None:
    """Return what restores a system without running code, if there is such a thing."""
    if text := models.describe(system):
        return {"name": "model", "options": text}
    if robot := robots.describe(system):
        return {"name": "robot", "options": robot}
    return _catalogue.describe(system)


def _rebuilt(name: str, options: dict[str, Any]) -> System:
    if name == "robot":
        return robots.from_text(**options)
    return models.from_text(**options) if name == "model" else _catalogue.build(name, options)


@in_float64
def to_dataset(result: Declared, more: dict[str, Any] | None = None) -> xr.Dataset:
    """Return the dataset, with `more` in its header."""
    origin, arrays = result._origin, result._arrays()
    dataset = xr.Dataset({name: tuple(x) for name, x in arrays.items() if x.values.size})
    # netCDF has no empty axis, so only the shape of an empty array is kept.
    empty = {name: x.values.shape for name, x in arrays.items() if not x.values.size}
    header = {"kind": result._KIND, "empty": empty, **result._header()}
    names = {"coord": origin.coords, "input": origin.inputs, "state": origin.states}
    for axis, labels in names.items():
        if labels and (axis == "coord" or axis in dataset.sizes):
            dataset.coords[axis] = np.array(labels, dtype=object)

    # Parameters are numbered, since a name may hold any character and a disk may ignore case.
    params: dict[str, list[str]] = {}
    for k, (name, value) in enumerate(result.params.items()):
        params[name] = []
        for j, leaf in enumerate(array_leaves(value)):
            key = f"param{k}_{re.sub(r'[^A-Za-z0-9]', '_', name)[:40]}" + f"_{j}" * (j > 0)
            dims = [f"{key}_axis{axis}" for axis in range(np.ndim(leaf))]
            dataset[key] = (dims, np.asarray(leaf), {"long_name": name})
            params[name].append(key)
    header |= {
        **(more or {}),
        "written_by": __version__,
        "origin": {k: x for k, x in origin._asdict().items() if k != "states" or x},
        "system": result.system and describe(result.system),
        "params": params,
        "checksum": _checksum(dataset),
    }
    dataset.attrs = {VERSION_KEY: FORMAT_VERSION, HEADER_KEY: json.dumps(header)}
    return dataset


def _checksum(dataset: xr.Dataset) -> int:
    """Return the CRC-32 of all numbers. Zarr reads a lost chunk as NaN without a word."""
    checksum = 0
    for name in sorted(map(str, dataset.variables)):
        values = dataset[name].values
        if values.dtype.kind in "iuf":
            little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
            checksum = zlib.crc32(little_endian.reshape(-1).data, checksum)
    return checksum


def read_header(dataset: xr.Dataset) -> dict[str, Any]:
    """Return the header, or raise unless it is of a result in a format that this version reads."""
    if VERSION_KEY not in dataset.attrs:
        raise InputError("It is not a result that jaxpend stored. Open it with xarray.")
    if (version := dataset.attrs[VERSION_KEY]) > FORMAT_VERSION:
        raise InputError(
            f"It has format {version}; this jaxpend reads up to {FORMAT_VERSION}. Upgrade it."
        )
    if len(dataset.attrs[HEADER_KEY]) > _LONGEST_HEADER:
        raise InputError(f"Its header is past the limit of {_LONGEST_HEADER:,} characters.")
    return json.loads(dataset.attrs[HEADER_KEY])


def from_dataset(kind: type[Kind], dataset: xr.Dataset, system: System | None) -> Kind:
    """Return the result in a dataset of the current format."""
    header = read_header(dataset)
    if header["checksum"] != _checksum(dataset):
        raise ValueError("its numbers do not match their checksum")
    told: dict[str, Any] = {
        k: tuple(x) if isinstance(x, list) else x for k, x in header["origin"].items()
    }
    origin = Origin(**told)
    leaves = {
        name: [dataset[k].values[()] for k in keys] for name, keys in header["params"].items()
    }
    if system is None and header["system"]:
        system = _rebuilt(**header["system"])
    if system is None:
        params = {name: x[0] if len(x) == 1 else x for name, x in leaves.items()}
    else:
        system = _with_stored_params(system, origin, leaves)
        params = system.params
    return kind(system=system, params=params, _origin=origin, **kind._restored(dataset, header))


def _with_stored_params(system: System, origin: Origin, leaves: dict[str, list[Any]]) -> System:
    given = {name: len(array_leaves(value)) for name, value in system.params.items()}
    if system.coords != origin.coords or given != {name: len(x) for name, x in leaves.items()}:
        raise InputError(
            f"It was made by a system with coordinates ({', '.join(origin.coords)}) and parameters "
            f"({', '.join(leaves)}), which the given one does not match. Pass that system, or none."
        )

    def refilled(value: Any, stored: list[Any]) -> Any:
        supply = iter(stored)
        return jax.tree.map(lambda leaf: next(supply) if is_number(leaf) else leaf, value)

    return system.with_params(**{k: refilled(system.params[k], x) for k, x in leaves.items()})
