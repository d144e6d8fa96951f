"""The log-likelihood of a generalised linear model, for one fit or many.

As in R, a dispersion that is not fixed is taken to be φ = deviance / n. Weights are then
precisions: row i has the dispersion φ / wᵢ, so the scale of the weights does not matter.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg_kernels.irls.family_rules import remainders

from ...data.columns import Array
from ...results.frozen import quiet
from .family import FamilyLink


def log_likelihood(
    model: FamilyLink,
    saturated: Any,
    deviance: Any,
    n: Any,
    sum_remainders: Callable[[Any], Any] | None,
    log_unit: float = 0.0,
) -> Any:
    """Return the sum of the log-densities that `Likelihood` defines, from numbers or arrays.

    `saturated` is summed over the n rows. `deviance` is the true one times exp(`log_unit`), as the
    true one may overflow. If there are weights, `sum_remainders` gives Σ remainder(wᵢ / φ) from
    1 / √φ. It is called only for a family that has a remainder.
    """
    if not (likelihood := model.likelihood):
        return deviance * math.nan
    if model.known_dispersion:
        return saturated - deviance * math.exp(-log_unit) / 2
    with quiet():
        log_dispersion = np.log(deviance / n) - log_unit
        loglik = saturated - n * (log_dispersion + 1) / 2
        if not likelihood.remainder:
            return loglik
        if sum_remainders:
            return loglik - sum_remainders(np.exp(-log_dispersion / 2))
        return loglik - n * remainder(model, np.exp(-log_dispersion))


def remainder(model: FamilyLink, precisions: Any) -> Array:
    """Return the family's `Likelihood.remainder` at each w / φ."""
    values = np.array(precisions, np.float64)
    remainders(model.kernel)(values.size, values.reshape(-1))
    return values
