"""The log-likelihood of a generalised linear model, for one fit or many.

As in R, a dispersion that is not fixed is taken to be φ = deviance / n. Weights are then
precisions: row i has the dispersion φ / wᵢ, so the scale of the weights does not matter.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.irls.family_rules import remainders
from fastreg_kernels.irls.repeated import sum_saturated

from ...data.columns import Array
from ...support.frozen import quiet
from ..repeated import sum_over_copies
from ..solution import Solution
from .driver import IRLS
from .family import FamilyLink


class LikelihoodSums(NamedTuple):
    """The sums over rows that give a log-likelihood: numbers for one fit, or arrays for a batch."""

    #: The sum of `Likelihood.saturated`.
    saturated: float | Array
    #: The true deviance times exp(`log_unit`), as the true one may overflow.
    deviance: float | Array
    n: float | Array
    log_unit: float = 0.0
    #: Σ remainder(wᵢ / φ), if there are weights and the family has a remainder.
    remainders: float | Array | None = None
    #: In its place, a copy of one fit's weights, so that the sum can wait until it is wanted.
    weights: Array | None = None

    @property
    def log_dispersion(self) -> Any:
        """The logarithm of φ, which is −∞ for an exact fit."""
        if isinstance(self.deviance, float) and (dispersion := self.deviance / self.n) > 0:
            return math.log(dispersion) - self.log_unit  # A small fit would notice NumPy's time.
        with quiet():
            return np.log(self.deviance / self.n) - self.log_unit

    def log_likelihood(self, model: FamilyLink) -> float | Array:
        """Return the sum of the log-densities that `Likelihood` defines, or NaN if it has none."""
        if not model.has_likelihood:
            return self.deviance * math.nan
        if model.known_dispersion:
            return self.saturated - self.deviance * math.exp(-self.log_unit) / 2
        log_dispersion = self.log_dispersion
        loglik = self.saturated - self.n * (log_dispersion + 1) / 2
        if not model.has_remainder:
            return loglik
        with quiet():
            if self.remainders is not None:
                return loglik - self.remainders
            if self.weights is None:
                return loglik - self.n * remainder(model, np.exp(-log_dispersion))
            weights = self.weights
            if self.n < len(weights):
                weights = weights[weights > 0]
            root = np.exp(-log_dispersion / 2)  # 1 / φ itself may overflow.
            return loglik - np.add.reduce(remainder(model, weights * root * root))


def remainder(model: FamilyLink, precisions: Array) -> Array:
    """Return the family's `Likelihood.remainder` at each w / φ."""
    values = np.array(precisions, np.float64)
    remainders(model.kernel)(values.size, values.reshape(-1))
    return values


def likelihood_of_copies(family: FamilyLink, fit: IRLS, log_unit: float) -> LikelihoodSums:
    """Return the sums of a finished fit, in which every copy of a row has its own density."""
    rows, plain = fit.rows, Solution(fit.layout, fit.finished_state())
    constants = partial(_constants, family.kernel, fit.controls.values.copy())
    saturated, n = sum_over_copies(rows, plain, constants).tolist()
    sums = LikelihoodSums(saturated, fit.deviance, n, log_unit)
    if not family.has_remainder:
        return sums
    remainders = partial(_remainders, family, sums.log_dispersion)
    return sums._replace(remainders=float(sum_over_copies(rows, plain, remainders)))


def _constants(
    kernel: str, controls: Array, y: Array, weights: Array, counts: Array
) -> tuple[float, float]:
    return sum_saturated(kernel)(controls, len(y), y, weights, counts), counts.sum()


@quiet()
def _remainders(
    family: FamilyLink, log_dispersion: float, _y: Array, weights: Array, counts: Array
) -> float:
    root = np.exp(-log_dispersion / 2)  # 1 / φ itself may overflow.
    return float((counts * remainder(family, weights * root * root)).sum(where=counts > 0))
