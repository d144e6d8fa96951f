"""Variance inflation factors, for the fits whose covariance comes from a weighted design."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

import numpy as np

from ..data.columns import Array
from ..inference.inflation import inflation_factors, inflation_from_spreads
from ..solvers.constant import constant_coefficients
from ..support.frozen import lazy
from ..support.saved import saved
from .fit import Fit


@saved(None, constant="_constant?", omit="_find_constant")
class Collinearity(Fit):
    """A linear or generalised linear fit, which has `vif`."""

    #: What finds `_constant` for a fit that never had its rows.
    _find_constant: Callable[[], Array | None] | None = None

    @lazy
    def vif(self) -> Array:
        """Variance inflation factors, in the order of `names`. NaN for the intercept.

        Columns that make up a constant between them, as in "0 + g", count as an intercept. If the
        design has no constant at all, columns are not centred. A generalised linear model's rows
        have their working weights (Fox and Monette, 1992). `cov=` makes no difference.
        """
        solution = self._solution
        first = int(solution.has_intercept)
        if first or self._constant is None:  # The solver has found the spreads.
            is_held = first and solution.n_held and solution.held[0]
            spreads = solution.lengths if is_held else solution.norms
            factors = inflation_from_spreads(solution.inverse(shifted=True), spreads)
            factors[:first] = np.nan
        else:
            factor = np.triu(solution.factor[:, : solution.n_columns]) * solution.kept[:, None]
            ones = self._constant / solution.column_scales
            factors = inflation_factors(factor, solution.root(), ones)
        if solution.rank < len(factors):
            factors[~solution.kept] = np.nan
        return factors

    @lazy
    def _constant(self) -> Array | None:
        """The coefficients that make a column of ones, if any do, when there is no intercept."""
        if self._find_constant:
            return self._find_constant()
        if (constant := constant_coefficients(self._rows())) is not None:
            self._solution.verify(self._rows())
        return constant

    def compact(self) -> Self:
        """Return this fit without its rows: small to keep or pickle. It predicts and summarises.

        >>> import fastreg as fr
        >>> fr.ols([1, 2, 3], [3, 5, 7]).compact().predict([4]).round(9)
        array([9.])
        """
        if not self._solution.has_intercept:
            with suppress(ValueError, OSError):  # If the rows are gone, only `vif` is lost.
                self._constant  # noqa: B018
        return super().compact()
