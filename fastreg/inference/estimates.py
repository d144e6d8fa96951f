"""`Estimates`, the record that inference is made from, and the members that it gives a result."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..solvers.null_space import NullSpace
from ..support.frozen import lazy, quiet
from ..support.result import Result
from .covariance.factored import FactoredCovariance
from .hypotheses import independent_rows, parse
from .wald import WaldStatistics, WaldTest, f_tail


class Estimates(NamedTuple):
    """Coefficients and their covariance, in the caller's units and free of any solver's state.

    The arrays may have leading axes, for several responses or for the problems of a batch. The
    counts are numbers or, where they differ from problem to problem, arrays with those axes.
    """

    names: tuple[str, ...]
    #: (..., p), with NaN for an aliased column.
    coef: Array
    covariance: FactoredCovariance
    #: None if the model does not know it.
    n_obs: Any
    rank: Any
    df_resid: Any
    #: The degrees of freedom of t and F. The number infinity means that the dispersion is known.
    df_test: Any
    #: The design's null space, or None at full rank.
    null_space: NullSpace | None = None
    #: If the problems have null spaces of their own: which is each one's, or −1 for none.
    null_space_index: Array | None = None
    #: (..., p): marks the coefficients that would compare with a level that has no rows.
    confounded: Array | None = None

    def test(self, rows: Array, values: Array) -> WaldTest:
        """Test rows·coef = values by F or, if the dispersion is known, by χ².

        The rows must be independent. The test is NaN for a fit that cannot estimate them.
        """
        squares, df = self.wald(rows, values)
        if not self.covariance.kept.all():
            squares = np.where(self.inestimable(rows).any(axis=-1), np.nan, squares)
        is_chi_squared = not isinstance(self.df_test, np.ndarray) and self.df_test == math.inf
        statistic = squares if is_chi_squared else squares / df
        p_value = f_tail(squares / df, df, self.df_test)
        if squares.ndim == 0:
            return WaldTest(float(statistic), float(p_value), df, self.df_test)
        return WaldTest(statistic, p_value, df, self.df_test)

    def wald(self, rows: Array, values: Any = 0.0, partial: bool = False) -> tuple[Array, int]:
        """Return Wald's χ² for the independent equations rows·coef = values, and their number.

        With `partial`, which needs one design, the test leaves out the combinations of them that
        rest on one cluster or row, and has fewer degrees of freedom. χ² is NaN if none is left.
        Aliased coefficients count as zero, so the equations are those of the model without them.
        """
        if not len(rows):
            return np.full(self.coef.shape[:-1], np.nan), 0
        kept = self.covariance.kept
        coef = self.coef if kept.all() else np.where(kept, self.coef, 0.0)
        used = rows.any(axis=0)  # Another coefficient may have overflowed.
        return self.covariance.wald(rows, coef[..., used] @ rows[:, used].T - values, partial)

    def wald_that_zero(self, columns: Sequence[int] | Array) -> tuple[Array, int]:
        """Return the partial `wald` test that the coefficients at these positions are zero."""
        rows = np.zeros((len(columns), len(self.names)))
        rows[np.arange(len(columns)), columns] = 1
        return self.wald(rows, partial=True)

    def inestimable(self, rows: Array) -> Array:
        """Mark the coefficients that keep these equations from being tested.

        An equation may involve an aliased or confounded coefficient only if it is estimable as a
        whole (Searle, 1971), as a contrast of two levels is when the reference level has no rows.
        """
        aliased = np.isnan(self.coef)
        blank = aliased if self.confounded is None else aliased | self.confounded
        involved = rows.any(axis=0)
        found = blank & involved
        if self.null_space is not None and found.any():
            found &= ~self._is_estimable(rows) @ (rows != 0)
        return found | (involved & ~aliased & ~self.covariance.kept)

    def _is_estimable(self, rows: Array) -> Array:
        """Return whether each row is orthogonal to the null space. See `NullSpace`."""
        assert self.null_space is not None
        directions, allowance = self.null_space.directions, self.null_space.allowance
        # A multinomial model has a copy of the design's columns for each class.
        by_class = rows.reshape(-1, directions.shape[-2])
        with quiet():
            allowed = np.linalg.norm(by_class @ allowance, axis=-1, keepdims=True)
            passed = (np.abs(by_class @ directions) <= allowed).all(axis=-1)
        passed = passed.reshape(*passed.shape[:-1], len(rows), -1).all(axis=-1)
        if (index := self.null_space_index) is None:
            return passed
        return passed[index] & (index >= 0)[..., None]


def coefficient_names(
    columns: tuple[str, ...] | None, count: int, intercept: bool
) -> tuple[str, ...]:
    """Return "Intercept", if there is one, and then the columns' names or else x1, x2, ..."""
    return ("Intercept",) * intercept + (columns or tuple([f"x{j + 1}" for j in range(count)]))


class Inference(WaldStatistics, Result):
    """The members that a result has by way of its `_estimates`.

    With several responses, each has a leading axis for them.
    """

    _estimates: Estimates

    @lazy
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self._estimates.names

    @lazy
    def coef(self) -> Array:
        """The coefficients, in the order of `names`. NaN for an aliased column."""
        return self._estimates.coef.copy()

    @lazy
    def n_obs(self) -> Any:
        """The number of rows in the fit."""
        return self._estimates.n_obs

    @lazy
    def rank(self) -> int:
        """The number of coefficients that were estimated."""
        return self._estimates.rank

    @lazy
    def df_resid(self) -> Any:
        """The residual degrees of freedom: `n_obs` − `rank`."""
        return self._estimates.df_resid

    @lazy
    def df_test(self) -> float:
        """The degrees of freedom of tests and intervals. They are infinite for the normal."""
        return self._estimates.df_test

    @lazy
    def _cov_factors(self) -> FactoredCovariance:
        return self._estimates.covariance

    @lazy
    def se(self) -> Array:
        """The standard errors, of the kind that `cov=` chose."""
        return self._cov_factors.se()

    @lazy
    def cov(self) -> Array:
        """The covariance matrix of the coefficients."""
        return self._cov_factors.matrix()

    def test(self, hypothesis: str) -> WaldTest:
        """Test linear equations jointly, with the fit's own covariance.

        Equations are separated by commas, and one with no right side equals zero. Put a name in
        back-quotes if it could be read as a number. A coefficient that has no estimate may appear
        only in an equation that is estimable as a whole, such as a contrast of two levels.

        >>> import fastreg as fr
        >>> fit = fr.ols([[1, 2], [2, 1], [3, 5], [4, 3], [5, 4]], [3.1, 2.9, 8.2, 6.9, 9.0])
        >>> fit.test("x1 = x2, Intercept = 0").df
        2
        """
        estimates = self._estimates
        names = estimates.names
        rows, values = parse(hypothesis, names)
        if not estimates.covariance.kept.all() and (found := estimates.inestimable(rows)).any():
            name = names[found.argmax() % len(names)]
            raise ValueError(f"hypothesis involves {name!r}, which is aliased and has no estimate")
        return estimates.test(*independent_rows(rows, values, hypothesis))
