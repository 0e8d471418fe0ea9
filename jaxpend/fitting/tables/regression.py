"""Weighted least squares of a table's turning points."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from jaxpend._errors import InputError
from jaxpend.fitting.losses import LOSSES, Loss
from jaxpend.fitting.smoothing import MAD_TO_DEVIATION
from jaxpend.fitting.tables.table import TurningTable
from jaxpend.fitting.tables.turning import TurningPoints
from jaxpend.fitting.uncertainty import FitUncertainty
from jaxpend.fitting.unknowns import Unknowns
from jaxpend.mechanics.definition import with_raw_params
from jaxpend.mechanics.structure import unflatten
from jaxpend.mechanics.system import System

_ROUNDS = 4  # of fitting, and of weighing the channels by their residuals
_FIRST_NOISE, _LEAST_NOISE = 0.01, 1e-7  # of a channel's size
_TETHER = 0.01  # keeps what the table cannot tell where it was
_NO_EFFECT, _NULL = 1e-2, 1e-5  # as in a fit to a recording, but for Newton's errors in the times


class TableSolution(NamedTuple):
    regression: "Regression"
    w: np.ndarray
    residuals: np.ndarray  # measured less modelled
    deviations: np.ndarray  # of each channel's
    uncertainty: FitUncertainty
    converged: bool

    @property
    def system(self) -> System:
        """The system with the fitted values."""
        given, params = (
            self.regression.system,
            unflatten(self.regression.turns.structure, self.w).params,
        )
        return with_raw_params(given, {name: params[name] for name in given.params})


@dataclass(frozen=True)
class Regression:
    system: System
    table: TurningTable
    turns: TurningPoints
    unknowns: Unknowns
    loss: Loss

    def first_slopes(self) -> np.ndarray:
        """Return the Jacobian at the guess, in shares of the channels' sizes, (free, values)."""
        y, J = self.table.predict(self.turns, self.unknowns.guess, self.unknowns.free)
        if not (np.isfinite(y).all() and np.isfinite(J).all()):
            raise InputError(
                f"With its present parameters, {self.turns.system.name} does not swing to and fro "
                f"as {self.table.source} does. Give a first guess with less friction."
                + " If the file's angles are in degrees, say units='deg'."
                * bool(self.turns.system.angles)
            )
        return (J / self.table.sizes).reshape(len(J), -1)

    def solve(self) -> TableSolution:
        table, unknowns, free = self.table, self.unknowns, self.unknowns.free
        if (spare := table.measured.size - len(free)) < 1:
            raise InputError(
                f"{table.source} has too few rows for {len(free)} free numbers. Measure more, or "
                "free fewer parameters."
            )
        # SciPy's tolerances are absolute. Count a number of unknown size by its effect.
        effect = np.abs(self.first_slopes()).max(axis=1)
        unit = np.where(
            unknowns.size[free] > 0, unknowns.size[free], 1 / np.where(effect, effect, 1)
        )
        w, weights = (
            unknowns.guess.copy(),
            np.ones_like(table.measured) / table.sizes / _FIRST_NOISE,
        )
        lower = np.where(unknowns.positive, np.maximum(unknowns.lower, 1e-6 * w), unknowns.lower)
        room, priors = (
            (lower[free] / unit, unknowns.upper[free] / unit),
            unknowns.prior_weight[free],
        )

        @functools.lru_cache(1)
        def model(x: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            w[free] = unit * x
            return table.predict(self.turns, w, free)

        def misfit(x: np.ndarray, anchor: np.ndarray) -> np.ndarray:
            errors = (model(tuple(x))[0] - table.measured) * weights
            strains = priors * (unit * x - unknowns.prior_mean[free])
            return np.r_[errors.ravel(), strains, _TETHER * (x - anchor)]

        def jacobian(x: np.ndarray, anchor: np.ndarray) -> np.ndarray:
            J = np.nan_to_num(model(tuple(x))[1] * weights).reshape(len(x), -1).T
            return np.vstack([J * unit, np.diag(priors * unit), _TETHER * np.eye(len(x))])

        x, robust = w[free] / unit, self.loss != LOSSES["squared"]
        residuals, deviations, converged = table.measured, table.sizes, False
        for _ in range(_ROUNDS * (1 + robust)):
            found = least_squares(misfit, x, jacobian, room, "dogbox", max_nfev=60, args=[x])  # pyright: ignore[reportArgumentType]
            x, converged = found.x, bool(found.success)
            residuals = table.measured - model(tuple(x))[0]
            spread = np.sqrt(np.mean(residuals**2, axis=0))
            spread = MAD_TO_DEVIATION * np.median(np.abs(residuals), axis=0) if robust else spread
            deviations = np.maximum(
                spread * np.sqrt(residuals.size / spare), _LEAST_NOISE * table.sizes
            )
            weights = np.sqrt(self.loss.weight(residuals / deviations)) / deviations
        w[free] = np.clip(unit * x, unknowns.lower[free], unknowns.upper[free])

        J, signal = jacobian(x, x)[: -len(x)] / unit, np.linalg.norm(weights * table.sizes)
        sizes = np.where(unknowns.size > 0, np.maximum(unknowns.size, np.abs(w)), np.inf)[free]
        scales = np.maximum(np.linalg.norm(J, axis=0), _NO_EFFECT * signal / sizes)
        plain = _inverse(J, np.where(scales > 0, scales, 1.0))
        widths = np.r_[np.tile(_widening(residuals), len(residuals)), np.ones(len(free))]
        moves = plain[0] @ J.T * widths
        covariance, variances = moves @ moves.T, np.diag(plain[0])
        widening = np.sqrt(np.diag(covariance) / np.where(variances > 0, variances, np.inf))
        uncertainty = FitUncertainty(covariance, plain[1], np.where(widening > 1.05, widening, 1.0))
        return TableSolution(self, w, residuals, deviations, uncertainty, converged)


def _inverse(J: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pseudo-inverse of JᵀJ, and the null directions of J."""
    _, sizes, axes = np.linalg.svd(J / scales, full_matrices=False)
    axes, seen = axes.T / scales[:, None], sizes > _NULL
    return (axes[:, seen] / sizes[seen] ** 2) @ axes[:, seen].T, axes[:, ~seen]


def _widening(residuals: np.ndarray) -> np.ndarray:
    """Return how much a correlation between neighbouring rows widens each channel's errors."""
    count, squares = len(residuals), np.sum(residuals**2, axis=0) + 1e-300
    correlation = np.sum(residuals[1:] * residuals[:-1], axis=0) / squares
    correlation *= correlation > 2 / np.sqrt(count)
    return np.sqrt(np.minimum((1 + correlation) / (1 - correlation), count))
