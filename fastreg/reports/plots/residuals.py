"""The values that the diagnostic panels draw."""

from functools import cached_property
from typing import Any

import numpy as np

from ...data.columns import Array
from ...solvers.influence import NEARLY_ONE
from ...support.frozen import quiet
from ..protocols import GeneralisedResult, HasInfluence, ReportedWithRows


class PanelValues:
    """The residuals and diagnostics of one response or class, at the rows that are in the fit."""

    def __init__(self, fit: ReportedWithRows, outcome: int) -> None:
        self.fit: Any = fit
        self.outcome, self.rows = outcome, fit._rows()
        #: Their positions in the input.
        self.numbers = np.flatnonzero(fit._in_fit())
        self.generalised = isinstance(fit, GeneralisedResult)
        self.classified = fit._classes is not None

    def _pick(self, values: Array) -> Array:
        values = values if values.ndim == 1 else values[:, self.outcome]
        return values if len(values) == len(self.numbers) else values[self.numbers]

    def name(self, point: int) -> Any:
        """Return a row's label in the pandas index, or else its position in the input."""
        index, row = self.rows.index, self.numbers[point]
        return row if index is None else index[row : row + 1].tolist()[0]

    @cached_property
    def fitted(self) -> Array:
        """The fitted values or, for a generalised linear model, the linear predictor."""
        fit = self.fit
        return self._pick(fit._predict_own(scale="link") if self.generalised else fit.fitted)

    @cached_property
    def resid(self) -> Array:
        """The residuals, which for a generalised linear model are Pearson's."""
        return self._pick(self.fit.residuals("pearson") if self.generalised else self.fit.resid)

    @cached_property
    def standardised(self) -> Array:
        """The standardised residuals. Without `influence`, their scale is a robust estimate."""
        if isinstance(self.fit, HasInfluence):
            return self._pick(self.fit.influence().std_resid.T)
        weighted = self.resid * np.sqrt(self._pick(self.rows.row_weights()))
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
        """The leverage, which is exactly 1 where it is that but for rounding."""
        values = self._pick(self.fit.influence().leverage)
        return np.where((values > NEARLY_ONE) & np.isnan(self.cooks), 1.0, values)

    @cached_property
    def cooks(self) -> Array:
        """Cook's distances."""
        return self._pick(self.fit.influence().cooks_distance.T)


def largest(values: Array, count: int) -> Array:
    """Return the positions of the finite values that are furthest from zero, furthest first."""
    keys = np.where(np.isfinite(values), -abs(values), 0)
    found = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    found = found[np.lexsort((found, keys[found]))]
    return found[keys[found] < 0]
