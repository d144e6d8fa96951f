"""The Gaussian log-likelihood and the information criteria, for one fit or many."""

import math
from typing import Any

import numpy as np

from ..support.frozen import lazy, quiet
from ..support.types import Measure


@quiet()
def gaussian_loglik(rss: Any, n_obs: Any, log_weights: Any = 0.0, scale: Any = 1.0) -> Any:
    """Return the normal log-likelihood at its maximum, where the variance is `rss` / `n_obs`.

    `log_weights` is Σ log wᵢ. If the residuals were multiplied by `scale` to keep `rss` in range,
    the result is still in the caller's units. The arguments broadcast.
    """
    log_variance = np.log(math.tau * rss / n_obs) - 2 * np.log(scale)
    return (log_weights - n_obs * (log_variance + 1)) / 2


class InformationCriteria:
    """AIC and BIC for a result that has `loglik`, `n_obs` and a count of its `_parameters`."""

    @lazy
    def aic(self: Any) -> Measure:
        """Akaike's (1974) criterion. As in R, an estimated variance counts as a parameter."""
        return -2 * self.loglik + 2 * self._parameters

    @lazy
    def bic(self: Any) -> Measure:
        """Schwarz's (1978) criterion. It is NaN if the number of rows is unknown."""
        if isinstance(n_obs := self.n_obs, np.ndarray):
            with quiet():
                return -2 * self.loglik + np.log(n_obs) * self._parameters
        return -2 * self.loglik + math.log(n_obs or math.nan) * self._parameters
