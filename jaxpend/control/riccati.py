"""Gains of the linear-quadratic regulator, in continuous time or for a held input."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.linalg

from jaxpend._arguments import real_array
from jaxpend._errors import InputError, check_choice
from jaxpend.mechanics.system import System

_RANK = 1e-8  # of a matrix's size, below which a singular value is rounding


def check_weights(
    system: System, Q: Any, R: Any, usual_Q: np.ndarray, usual_R: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return (
        _check_weight("Q", Q, usual_Q, system.coords + system.rates, definite=False),
        _check_weight("R", R, usual_R, system.inputs, definite=True),
    )


def _check_weight(
    name: str, value: Any, default: np.ndarray, names: tuple[str, ...], definite: bool
) -> np.ndarray:
    """Return a weight, given as a number, a diagonal, some of that by name, or a matrix."""
    if isinstance(value, Mapping):
        for key in value:
            check_choice(f"name in {name}:", key, names)
        value = [value.get(key, usual) for key, usual in zip(names, np.diag(default), strict=True)]
    size, weight = len(default), default if value is None else real_array(name, value)
    if weight.shape not in ((), (size,), (size, size)):
        raise InputError(
            f"{name} must be a number, {size} numbers or a {size} × {size} matrix, not of shape "
            f"{weight.shape}."
        )
    weight = weight if weight.ndim == 2 else np.eye(size) * weight
    lowest = np.linalg.eigvalsh(weight)[0]
    if (
        not np.allclose(weight, weight.T)
        or lowest < -1e-12 * abs(weight).max()
        or (definite and lowest <= 0)
    ):
        raise InputError(
            f"{name} must be symmetric and positive {'' if definite else 'semi'}definite."
        )
    return (weight + weight.T) / 2


def stabilisability(
    A: np.ndarray, B: np.ndarray, sizes: np.ndarray | None = None
) -> tuple[float, complex, np.ndarray]:
    """Return how near an undamped mode is to having no input, with that mode's rate and shape.

    The measure is the least singular value of [A − λI, B], relative to the largest, by the test of
    Popov, Belevitch and Hautus. It is 1 if every mode decays. `sizes` are those of the columns
    of B that count as whole; by default their own.
    """
    # Rates count in units of the fastest motion, so that the unit of time does not matter.
    pace = np.abs(np.linalg.eigvals(A)).max()
    scale = np.repeat([1.0, pace if pace > 1e-6 else 1.0], len(A) // 2)
    A = A * scale / scale[:, None]
    size, whole = np.linalg.norm(A, 2), np.linalg.norm(B, axis=0) if sizes is None else sizes
    B, worst = size * B / np.where(whole > 0, whole, 1), (1.0, 0j, np.zeros(len(A)))
    for rate in np.linalg.eigvals(A):
        if rate.real >= -1e-7 * size:
            shapes, values, _ = np.linalg.svd(np.hstack([A - rate * np.eye(len(A)), B]))
            if values[-1] / size < worst[0]:
                worst = (values[-1] / size, complex(rate), np.abs(shapes[:, -1]))
    return worst


def check_stabilisable(A: np.ndarray, B: np.ndarray, coords: tuple[str, ...], where: str) -> None:
    margin, rate, shape = stabilisability(A, B)
    if margin < _RANK:
        sizes = np.hypot(*np.split(shape, 2))
        names = ", ".join(
            name for name, x in zip(coords, sizes, strict=True) if x > 0.3 * sizes.max()
        )
        how = f"grows at {rate.real:.3g}/s" if rate.real > 1e-6 else "does not decay"
        raise InputError(
            f"The pair (A, B) {where} cannot be stabilised: a motion of {names} {how}, and no "
            "input acts on it. Add an input, or change the parameters that make it so."
        )


def held(A: np.ndarray, B: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return A and B of one step under a held input. Leading axes are a batch."""
    size = A.shape[-1]
    whole = np.zeros((*A.shape[:-2], *[size + B.shape[-1]] * 2))
    whole[..., :size, :] = np.concatenate([A, B], axis=-1)
    moved = scipy.linalg.expm(whole * step)[..., :size, :]
    return moved[..., :size], moved[..., size:]


def steady(
    A: np.ndarray, B: np.ndarray, Q: np.ndarray, R: np.ndarray, step: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain K and the cost to go P, for samples `step` apart or for none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)  # the result is checked
            if step is None:
                P = scipy.linalg.solve_continuous_are(A, B, Q, R)
                K = np.linalg.solve(R, B.T @ P)
            else:
                A, B = held(A, B, step)
                P = scipy.linalg.solve_discrete_are(A, B, Q * step, R * step)
                K = np.linalg.solve(R * step + B.T @ P @ B, B.T @ P @ A)
        poles = np.linalg.eigvals(A - B @ K)
        if (poles.real < 0).all() if step is None else (np.abs(poles) < 1).all():
            return K, P
    except (ValueError, np.linalg.LinAlgError):
        pass
    raise InputError(
        "The Riccati equation has no stabilising solution. Give every coordinate some weight in Q, "
        "raise the sample rate, or check that the inputs can stabilise the pair (A, B)."
    )


def poles(A: np.ndarray, B: np.ndarray, K: np.ndarray, step: float | None) -> np.ndarray:
    """Return the closed loop's poles, the slowest first; for a sampled one, log z / step."""
    A, B = (A, B) if step is None else held(A, B, step)
    found = np.linalg.eigvals(A - B @ K).astype(complex)
    if step is not None:
        found = np.log(np.where(found == 0, np.finfo(float).tiny, found)) / step
    return found[np.argsort(-np.real(found), kind="stable")]


def varying(
    A: np.ndarray, B: np.ndarray, Q: np.ndarray, R: np.ndarray, P: np.ndarray, step: float
) -> np.ndarray:
    """Return the gain of each of many steps, from the cost to go P after the last."""
    gains, (A, B) = np.empty((len(A), *B.shape[:0:-1])), held(A, B, step)
    for k in reversed(range(len(A))):
        gains[k] = K = np.linalg.solve(R * step + B[k].T @ P @ B[k], B[k].T @ P @ A[k])
        closed = A[k] - B[k] @ K
        P = (Q + K.T @ R @ K) * step + closed.T @ P @ closed
    return gains


def survives_delay(A: np.ndarray, B: np.ndarray, K: np.ndarray, step: float, delay: float) -> bool:
    """Tell whether the sampled loop is stable when each command acts `delay` later."""
    (size, inputs), whole = B.shape, int(delay / step)
    (before, old), (after, new) = (
        held(A, B, delay - whole * step),
        held(A, B, (whole + 1) * step - delay),
    )
    # The state, then the commands of this sample and of those before it.
    commands = np.vstack(
        [
            np.pad(-K, [(0, 0), (0, inputs * (whole + 1))]),
            np.eye(inputs * (whole + 1), size + inputs * (whole + 1), size),
        ]
    )
    moved = np.pad(after @ before, [(0, 0), (0, inputs * (whole + 1))])
    moved += np.hstack([new, after @ old]) @ commands[-2 * inputs :]
    return bool((np.abs(np.linalg.eigvals(np.vstack([moved, commands[:-inputs]]))) < 1).all())
