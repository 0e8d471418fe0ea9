"""The weights Q and R of a quadratic cost."""

from collections.abc import Mapping

import numpy as np

from jaxpend._arguments import real_array
from jaxpend._errors import InputError, check_choice
from jaxpend._types import ArrayLike
from jaxpend.mechanics.system import System

Weight = ArrayLike | Mapping[str, float] | None
Weights = tuple[np.ndarray, np.ndarray]

_ASYMMETRY, _ROUNDING = 1e-5, 1e-12  # of a weight whose diagonal is scaled to one


def check_weights(system: System, Q: Weight, R: Weight, usual: np.ndarray) -> Weights:
    """Return Q and R. `usual` has the default weight of each part of x, and then of u."""
    of_x, of_u = np.split(usual, [system._layout.size])
    return (
        _check_weight("Q", Q, of_x, system.variables, definite=False),
        _check_weight("R", R, of_u, system.inputs, definite=True),
    )


def _check_weight(
    name: str, value: Weight, default: np.ndarray, names: tuple[str, ...], definite: bool
) -> np.ndarray:
    """Return a weight, given as a number, a diagonal, some of that by name, or a matrix."""
    weight, size = by_name(name, value, names, default), len(names)
    if weight.shape not in ((), (size,), (size, size)):
        raise InputError(
            f"{name} must be a number, {size} numbers or a {size} × {size} matrix, not of shape "
            f"{weight.shape}."
        )
    weight = weight if weight.ndim == 2 else np.eye(size) * weight
    roots = np.sqrt(np.abs(np.diag(weight)))
    unit = weight / np.where(np.outer(roots, roots) > 0, np.outer(roots, roots), 1)
    if (
        weight[np.outer(roots, roots) == 0].any()
        or np.abs(unit - unit.T).max() > _ASYMMETRY
        or np.linalg.eigvalsh(unit)[0] <= (0 if definite else -_ROUNDING)
    ):
        raise InputError(
            f"{name} must be symmetric and positive {'' if definite else 'semi'}definite."
        )
    return (weight + weight.T) / 2


def by_name(name: str, value: Weight, names: tuple[str, ...], usual: np.ndarray) -> np.ndarray:
    """Return `value` as an array. None is `usual`, and a dict changes some of that."""
    if isinstance(value, Mapping):
        for key in value:
            check_choice(f"name in {name}:", key, names)
        value = [value.get(key, x) for key, x in zip(names, usual, strict=True)]
    return usual if value is None else real_array(name, value)
