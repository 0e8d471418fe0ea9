"""A run as a dataset."""

from typing import Any

import numpy as np
import xarray as xr

from jaxpend._errors import InputError
from jaxpend.simulation.run import Run

# The axes of each array of a run, after the batch axis.
_ARRAYS = {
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


def to_dataset(run: Run) -> tuple[xr.Dataset, dict[str, Any]]:
    if np.ndim(run.t) != 1:
        raise InputError(
            "This run was batched by jax.vmap and cannot be stored. Give simulate the batch itself."
        )
    batch = ("trajectory",) * np.ndim(run.status)
    given = {name: getattr(run, name) for name in _ARRAYS if name != "event_times"}
    arrays = {name: np.asarray(x) for name, x in given.items() if x is not None}
    longest = max((times.shape[-1] for times in run.event_times), default=0)
    arrays["event_times"] = np.full((*arrays["event_counts"].shape, longest), np.nan)
    for k, times in enumerate(run.event_times):
        arrays["event_times"][..., k, : times.shape[-1]] = times
    # netCDF has no empty axis, so empty arrays are left out.
    variables = {name: (batch + _ARRAYS[name], x) for name, x in arrays.items() if x.size}
    dataset = xr.Dataset(variables, coords={"t": np.asarray(run.t)})
    if run._origin.inputs:
        dataset.coords["input"] = np.array(run._origin.inputs, dtype=object)
    return dataset, {"kind": "run"}


def from_dataset(dataset: xr.Dataset, shared: dict[str, Any]) -> Run:
    batch = dataset["status"].shape
    fields: dict[str, Any] = {"t": dataset["t"].values}
    for name, dims in _ARRAYS.items():
        if name in dataset:
            fields[name] = dataset[name].values[()]
        elif name in ("multipliers", "constraint_force"):
            fields[name] = None
        else:
            shape = (*batch, *(dataset.sizes.get(dim, 0) for dim in dims))
            fields[name] = np.zeros(shape, int if name == "event_counts" else dataset["q"].dtype)
    by_event = np.moveaxis(fields["event_times"], -2, 0)
    fields["event_times"] = tuple(times if batch else times[~np.isnan(times)] for times in by_event)
    return Run(**shared, **fields)
