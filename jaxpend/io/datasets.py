"""Results as xarray datasets, and back. This is the stored format; docs/formats.md describes it."""

import json
import re
import zlib
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxpend._errors import InputError
from jaxpend._version import __version__
from jaxpend.chaos.result import ChaosMap
from jaxpend.io import map_datasets, plain_kinds
from jaxpend.io.models import files as models
from jaxpend.mechanics.parameters import array_leaves, is_number
from jaxpend.mechanics.system import System
from jaxpend.simulation.result import Origin, Result
from jaxpend.simulation.run import Run
from jaxpend.systems import _catalogue

FORMAT_VERSION = 1
VERSION_KEY, HEADER_KEY = "jaxpend_format", "jaxpend"

# The axes of each array of a run, after the batch axis.
_RUN_ARRAYS = {
    "q": ("t", "coord"),
    "v": ("t", "coord"),
    "u": ("t", "input"),
    "multipliers": ("t", "constraint"),
    "constraint_force": ("t", "coord"),
    "q_end": ("coord",),
    "v_end": ("coord",),
    "event_counts": ("event",),
    "event_times": ("event", "occurrence"),
} | dict.fromkeys(
    ("status", "t_end", "steps", "rejected_steps", "energy_start", "energy_end", "work"), ()
)
_UNITS: dict[str, str] = dict.fromkeys(("t", "t_end", "event_times", "flip_time"), "s")
_UNITS |= dict.fromkeys(("energy_start", "energy_end", "work"), "J")


def describe(system: System) -> dict[str, Any] | None:
    """Return what restores a system without running code, if there is such a thing."""
    if text := models.describe(system):
        return {"name": "model", "options": text}
    return _catalogue.describe(system)


def _rebuilt(name: str, options: dict[str, Any]) -> System:
    return models.from_text(**options) if name == "model" else _catalogue.build(name, options)


def to_dataset(result: Result, more: dict[str, Any] | None = None) -> xr.Dataset:
    """Return the dataset, with `more` in its header."""
    origin = result._origin
    if isinstance(result, Run):
        dataset, header = _run_dataset(result)
    elif isinstance(result, ChaosMap):
        dataset, header = map_datasets.to_dataset(result)
    else:
        dataset, header = plain_kinds.to_dataset(result)
    dataset.coords["coord"] = np.array(origin.coords, dtype=object)
    for name in _UNITS.keys() & dataset.variables.keys():
        dataset[name].attrs["units"] = _UNITS[str(name)]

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
        "origin": origin._asdict(),
        "system": result.system and describe(result.system),
        "params": params,
        "checksum": _checksum(dataset),
    }
    dataset.attrs = {VERSION_KEY: FORMAT_VERSION, HEADER_KEY: json.dumps(header)}
    return dataset


def _run_dataset(run: Run) -> tuple[xr.Dataset, dict[str, Any]]:
    if np.ndim(run.t) != 1:
        raise InputError(
            "This run was batched by jax.vmap and cannot be stored. Give simulate the batch itself."
        )
    batch = ("trajectory",) * np.ndim(run.status)
    given = {name: getattr(run, name) for name in _RUN_ARRAYS if name != "event_times"}
    arrays = {name: np.asarray(x) for name, x in given.items() if x is not None}
    longest = max((times.shape[-1] for times in run.event_times), default=0)
    arrays["event_times"] = np.full((*arrays["event_counts"].shape, longest), np.nan)
    for k, times in enumerate(run.event_times):
        arrays["event_times"][..., k, : times.shape[-1]] = times
    # netCDF has no empty axis, so empty arrays are left out.
    variables = {name: (batch + _RUN_ARRAYS[name], x) for name, x in arrays.items() if x.size}
    dataset = xr.Dataset(variables, coords={"t": np.asarray(run.t)})
    if run._origin.inputs:
        dataset.coords["input"] = np.array(run._origin.inputs, dtype=object)
    return dataset, {"kind": "run"}


def _checksum(dataset: xr.Dataset) -> int:
    """Return the CRC-32 of all numbers. Zarr reads a lost chunk as NaN without a word."""
    checksum = 0
    for name in sorted(map(str, dataset.variables)):
        values = dataset[name].values
        if values.dtype.kind in "iuf":
            little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
            checksum = zlib.crc32(little_endian.reshape(-1).data, checksum)
    return checksum


def from_dataset(dataset: xr.Dataset, system: System | None) -> Result:
    """Return the result in a dataset of the current format."""
    header = json.loads(dataset.attrs[HEADER_KEY])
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
    shared: dict[str, Any] = {"system": system, "params": params, "_origin": origin}
    if header["kind"] == "run":
        return Run(**shared, **_run_fields(dataset))
    if header["kind"] != "chaos_map":
        return plain_kinds.from_dataset(dataset, header, shared)
    return map_datasets.from_dataset(dataset, header, shared)


def _run_fields(dataset: xr.Dataset) -> dict[str, Any]:
    batch = dataset["status"].shape
    fields: dict[str, Any] = {"t": dataset["t"].values}
    for name, dims in _RUN_ARRAYS.items():
        if name in dataset:
            fields[name] = dataset[name].values[()]
        elif name in ("multipliers", "constraint_force"):
            fields[name] = None
        else:
            shape = (*batch, *(dataset.sizes.get(dim, 0) for dim in dims))
            fields[name] = np.zeros(shape, int if name == "event_counts" else dataset["q"].dtype)
    by_event = np.moveaxis(fields["event_times"], -2, 0)
    fields["event_times"] = tuple(times if batch else times[~np.isnan(times)] for times in by_event)
    return fields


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
