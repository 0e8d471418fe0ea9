"""Which numbers the data cannot separate, and which combinations of them they do fix."""

from typing import NamedTuple

import numpy as np

from jaxpend.fitting import gauss_newton, uncertainty
from jaxpend.fitting.joining import Joined
from jaxpend.fitting.uncertainty import FitUncertainty

_NUDGE, _REACH = 30, 100  # standard errors
_LARGEST_SIMPLE = 12  # any large float is a whole number
_ROUNDING, _NEGLIGIBLE = 1e-6, 1e-3


class Combination(NamedTuple):
    formula: str
    value: float
    stderr: float
    exact: bool  # otherwise the formula holds only near the fitted values


def undetermined(joined: Joined, found: FitUncertainty) -> np.ndarray:
    """Tell which free numbers move along a direction that changes nothing."""
    shooting, point = joined.shooting, joined.point
    unknowns, stderr = shooting.model.unknowns, np.sqrt(np.diag(found.covariance))
    moving = moving_along(found.null, point.w[unknowns.free], stderr)
    # Friction of zero stays zero as all masses grow, yet its error bar would not.
    small = (np.abs(point.w[unknowns.free]) < _NUDGE * stderr) & ~moving
    small &= unknowns.size[unknowns.free] == 0
    if found.null.size and small.any():
        w = point.w.copy()
        w[unknowns.free] += small * _NUDGE * stderr
        if solved := gauss_newton.at(shooting, point._replace(w=w), joined.weights):
            null = uncertainty.decompose(shooting, solved, solved.reduced())[1]
            moving |= moving_along(null, w[unknowns.free], stderr)
    return moving


def _relative(null: np.ndarray, values: np.ndarray, stderr: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return an orthonormal basis of the null directions, in units of each number's own size."""
    reach = np.maximum(np.abs(values), _REACH * stderr)
    reach = np.where(reach > 0, reach, 1.0)
    return np.linalg.qr(null / reach[:, None])[0], reach


def moving_along(null: np.ndarray, values: np.ndarray, stderr: np.ndarray) -> np.ndarray:
    basis, reach = _relative(null, values, stderr)
    share = np.linalg.norm(basis, axis=1)
    return (share > _ROUNDING) & (share * reach > 0.3 * stderr)


def combinations(
    names: list[str],
    values: np.ndarray,
    sizes: np.ndarray,
    found: FitUncertainty,
    weights: np.ndarray,
) -> list[Combination]:
    """Write each undetermined number together with a few others, so that the whole is fixed.

    A number that has ended far below its usual size, in `sizes`, stands only in sums. What
    involves the `weights` of a network is left out.
    """
    stderr = np.sqrt(np.diag(found.covariance))
    vanishing = np.abs(values) <= _NEGLIGIBLE * sizes
    basis, reach = _relative(found.null, np.where(vanishing, sizes, values), stderr)
    held, rest = [], basis.copy()
    for _ in range(basis.shape[1]):  # the first that will do, since masses tend to come first
        share = np.linalg.norm(rest, axis=1)
        held.append(int(np.argmax(share > 0.2 * share.max())))
        rest -= np.outer(rest @ rest[held[-1]], rest[held[-1]]) / share[held[-1]] ** 2
    listed = []
    for k in np.setdiff1d(np.flatnonzero(moving_along(found.null, reach, stderr)), held):
        slope = np.eye(len(values))[k]
        slope[held] = -np.linalg.solve(basis[held].T, basis[k])
        slope = np.where(np.abs(slope) > _ROUNDING, slope, 0) * reach[k] / reach
        error = float(np.sqrt(max(slope @ found.covariance @ slope, 0)))
        terms = [k, *(j for j in held if slope[j])]
        parts = ([names[j] for j in terms], values[terms], slope[terms])
        if not weights[terms].any():
            listed.append(_written(*parts, error, may_multiply=not vanishing[terms].any()))
    return listed


def _written(
    names: list[str], x: np.ndarray, factors: np.ndarray, error: float, may_multiply: bool
) -> Combination:
    """Return the product of powers, or the sum, whose slopes are these factors."""

    def simple(numbers: np.ndarray) -> bool:
        halves = np.abs(2 * numbers - np.round(2 * numbers)).max() < 1e-4
        return bool(halves and numbers.round(2).all() and np.abs(numbers).max() <= _LARGEST_SIMPLE)

    powers = factors * x / x[0] if may_multiply else np.zeros(len(x))
    exact = simple(powers) and not (simple(factors) and (factors > 0).all())
    if exact or (may_multiply and not simple(factors) and (x > 0).all()):
        powers = np.round(2 * powers) / 2 if exact else powers
        value = float(np.prod(np.sign(x) ** powers.round() * np.abs(x) ** powers))
        above, below = [], []
        for name, p in zip(names, powers, strict=True):
            if p:
                (above if p > 0 else below).append(name if abs(p) == 1 else f"{name}^{abs(p):.3g}")
        divisor = f"/({' '.join(below)})" if len(below) > 1 else "".join(f"/{s}" for s in below)
        return Combination(" ".join(above) + divisor, value, abs(error * value / x[0]), exact)
    text = names[0]
    for name, factor in zip(names[1:], factors[1:], strict=True):
        text += f" {'+' if factor > 0 else '−'} " + f"{abs(factor):.3g} {name}".removeprefix("1 ")
    return Combination(text, float(factors @ x), error, simple(factors))
