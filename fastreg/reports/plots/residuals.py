"""The values that the diagnostic panels draw."""

from functools import cached_property
from typing import Any

import numpy as np

from fastreg_kernels.linear.influence import CANCELLATION

from ...data.columns import Array
from ...inference import observed
from ...support.frozen import quiet


class Residuals:
    """For one response or class, at the rows in the fit. Each is computed when a panel asks."""

    def __init__(self, fit: Any, outcome: int) -> None:
        self.fit, self.outcome, self.source = fit, outcome, fit._rows()
        #: Their positions in the input.
        self.rows = np.flatnonzero(observed.rows_in_fit(self.source, fit.resid))
        self.generalised = hasattr(fit, "dispersion")
        self.classified = hasattr(fit, "classes")

    def _pick(self, values: Array) -> Array:
        values = values if values.ndim == 1 else values[:, self.outcome]
        return values if len(values) == len(self.rows) else values[self.rows]

    def name(self, point: int) -> Any:
        """A row's label in the pandas index, or else its position in the input."""
        index, row = observed.index_of(self.source), self.rows[point]
        return row if index is None else index[row : row + 1].tolist()[0]

    @cached_property
    def fitted(self) -> Array:
        """For a generalised linear model, the linear predictor."""
        fit = self.fit
        return self._pick(fit._predict_own(scale="link") if self.generalised else fit.fitted)

    @cached_property
    def resid(self) -> Array:
        """For a generalised linear model, Pearson's."""
        return self._pick(self.fit.residuals("pearson") if self.generalised else self.fit.resid)

    @cached_property
    def standardised(self) -> Array:
        """Without `influence`, the weighted residuals over a robust estimate of their scale."""
        if hasattr(self.fit, "influence"):
            return self._pick(self.fit.influence().std_resid.T)
        weighted = self.resid * np.sqrt(self._pick(self.source.row_weights()))
        sizes = abs(weighted - np.median(weighted))
        typical, mean = np.median(sizes), sizes.mean()
        with quiet():
            return weighted / (typical / 0.6745 if typical > 1e-9 * mean else mean / 0.7979)

    @cached_property
    def pearson(self) -> Array:
        """The standardised residuals of which Cook's distance is made."""
        if not self.generalised:
            return self.standardised
        with quiet():
            values = self.resid / np.sqrt(self.fit.dispersion * (1 - self.leverage))
        return np.where(self.leverage < 1, values, np.nan)

    @cached_property
    def leverage(self) -> Array:
        """Exactly 1 where it is that but for rounding."""
        values = self._pick(self.fit.influence().leverage)
        return np.where((values > 1 - CANCELLATION) & np.isnan(self.cooks), 1.0, values)

    @cached_property
    def cooks(self) -> Array:
        return self._pick(self.fit.influence().cooks_distance.T)


def largest(values: Array, count: int) -> Array:
    """The positions of the finite values that are furthest from zero, furthest first."""
    keys = np.where(np.isfinite(values), -abs(values), 0)
    found = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    found = found[np.lexsort((found, keys[found]))]
    return found[keys[found] < 0]
