"""Results that are stored field by field: the arrays as variables, and the rest in the header."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from jaxpend.analysis.modes import Modes
from jaxpend.chaos.orbits import Bifurcation, Section
from jaxpend.chaos.spectrum import Spectrum
from jaxpend.control.plan import Plan
from jaxpend.fitting.result import Fit
from jaxpend.results.result import Result

# Each kind's class, and its arrays by their axes.
_KINDS: dict[str, tuple[type[Result], dict[str, str]]] = {
    "fit": (
        Fit,
        {
            "sample": "t run",
            "sample channel": "measured residuals",
            "sample coord": "q v",
            "fitted": "widening",
            "fitted fitted_again": "covariance",
        },
    ),
    "modes": (
        Modes,
        {
            "coord": "q",
            "mode": "omega_squared damping_ratios damped_frequencies",
            "coord mode": "shapes",
        },
    ),
    "lyapunov": (
        Spectrum,
        {"t": "t", "exponent": "exponents stderr", "t exponent": "history", "coord": "q0 v0"},
    ),
    "poincare": (
        Section,
        {"point": "t orbit", "point coord": "q v", "start coord": "q0 v0", "start": "status"},
    ),
    "bifurcation": (
        Bifurcation,
        {
            "point": "t orbit",
            "point coord": "q v",
            "value": "values period status",
            "value coord": "q0 v0",
        },
    ),
    "plan": (
        Plan,
        {
            "t": "t",
            "t coord": "q v",
            "t input": "u",
            "t input state": "K",
            "state": "miss",
            "input": "max_input",
            "variable": "sizes",
        },
    ),
}
_SHARED = [field.name for field in dataclasses.fields(Result)]


def _axes(kind: str) -> dict[str, list[str]]:
    return {name: axes.split() for axes, names in _KINDS[kind][1].items() for name in names.split()}


def to_dataset(result: Result) -> tuple[xr.Dataset, dict[str, Any]]:
    kind = next(kind for kind, (cls, _) in _KINDS.items() if isinstance(result, cls))
    axes = _axes(kind)
    names = [field.name for field in dataclasses.fields(result) if field.name not in _SHARED]
    arrays = {name: np.asarray(getattr(result, name)) for name in axes}
    # netCDF has no empty axis, so only the shape of an empty array is kept.
    header = {"kind": kind, "empty": {name: x.shape for name, x in arrays.items() if not x.size}}
    header["fields"] = {name: _as_json(getattr(result, name)) for name in names if name not in axes}
    return xr.Dataset({name: (axes[name], x) for name, x in arrays.items() if x.size}), header


def from_dataset(dataset: xr.Dataset, header: dict[str, Any], shared: dict[str, Any]) -> Result:
    cls, axes = _KINDS[header["kind"]][0], _axes(header["kind"])
    empty = header["empty"]
    arrays = {
        name: np.zeros(empty[name]) if name in empty else dataset[name].values for name in axes
    }
    return cls(**shared, **arrays, **{name: _from_json(x) for name, x in header["fields"].items()})


def _as_json(value: Any) -> Any:
    """Return a field in JSON's types. A dict and an array are each wrapped, to be told apart."""
    if isinstance(value, dict):
        return {"dict": {key: _as_json(item) for key, item in value.items()}}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        if "array" in value:
            return np.array(value["array"], dtype=float)
        return {key: _from_json(item) for key, item in value["dict"].items()}
    return tuple(map(_from_json, value)) if isinstance(value, list) else value
