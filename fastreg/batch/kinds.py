"""The members that only some kinds of batch have: those of an iteration, and of a likelihood."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.columns import Array
from ..inference.likelihood import InformationCriteria, gaussian_loglik
from ..support.frozen import lazy
from ..support.saved import saved
from .fit import BatchFit
from .measures import Status


@saved(None, "n_iter")
class IterativeBatch(BatchFit):
    """Fits that were found by iteration."""

    @lazy
    def converged(self) -> Array:
        """Whether each fit reached its optimum."""
        return self.ok | (self._shaped(self._measures.status) == Status.RANK_DEFICIENT)

    @lazy
    def n_iter(self) -> Array:
        """The number of steps taken by each fit."""
        return self._shaped(self._measures.n_iter).astype(np.int64)


@saved(None, "loglik")
class LikelihoodBatch(BatchFit, InformationCriteria):
    """Fits that have log-likelihoods, and so `aic` and `bic`."""

    loglik: Any
    #: The number of parameters that count besides the coefficients.
    _nuisance: Any
    if TYPE_CHECKING:  # A single fit's are numbers.
        aic: Any
        bic: Any

    @property
    def _parameters(self) -> Array:
        return self.rank + self._nuisance

    def _normal_loglik(self) -> Array:
        """Return the Gaussian log-likelihoods, from the kernels' residual sums of squares."""
        measures = self._measures
        found = gaussian_loglik(measures.objective, measures.n_obs, measures.loglik_constant)
        return self._shaped(found)
