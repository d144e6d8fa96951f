"""The result of `rolling`."""

from typing import Any

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...inference import observed
from ...inference.estimates import coefficient_names
from ...inference.params import NamedCoefficients
from ...inference.wald import WaldStatistics
from ...reports.tidying import coefficient_columns, measure_columns
from ...saving.savable import Savable
from ...support.frozen import lazy, quiet
from ...support.result import Result
from ...support.saved import saved
from ...support.types import Frame
from ...support.words import count
from .outputs import Predictions, Statistics
from .passes import Windows


@saved(
    "batch.rolling",
    "names coef se cov status n_obs rank df_resid df_test sigma r2 adj_r2 fitted resid forecast",
    library="_library",
    index="_index",
    omit="_windows _progress",
)
class RollingFit(NamedCoefficients, WaldStatistics, Savable, Result):
    """A least-squares fit for each row, to the window that ends there. It is immutable.

    Members have the rows as their first axis, in the order given. All but `coef` are computed when
    first asked for, from the caller's arrays, and raise ValueError if those have changed.

    >>> import fastreg as fr
    >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
    >>> fit.r2.round(3)
    array([  nan,   nan,   nan, 0.989, 0.992])
    """

    #: (rows, p). NaN for an aliased column, for those whose meaning changes when the window lacks a
    #: factor's reference level, and for a window that has no fit.
    coef: Array
    #: The names of the coefficients.
    names: tuple[str, ...]
    _windows: Windows
    _progress: bool | None

    def __init__(self, windows: Windows, coef: Array, progress: bool | None) -> None:
        x = windows.rows.x
        names = coefficient_names(x.names, x.count, windows.rows.intercept)
        super().__init__(coef=coef, names=names, _windows=windows, _progress=progress)

    def __repr__(self) -> str:
        rows, p = self.coef.shape
        return f"<RollingFit: {count(p, 'coefficient')}, {count(rows, 'window')}>"

    @lazy
    def _library(self) -> str:
        return observed.library_of(self._windows.rows)

    @lazy
    def _index(self) -> Any:
        return self._windows.rows.index

    @lazy
    def _statistics(self) -> Statistics:
        return self._windows.statistics(self._progress)

    @lazy
    def _predictions(self) -> Predictions:
        return self._windows.predictions(self._progress)

    @lazy
    def ok(self) -> Array:
        """Whether every coefficient has an estimate."""
        return np.logical_not(np.isnan(self.coef).any(axis=1))

    @lazy
    def status(self) -> Array:
        """One of "ok", "rank deficient", "too few rows", "infinite value" and "missing key"."""
        return self._statistics.status

    @lazy
    def n_obs(self) -> Array:
        """The number of rows in the window that have a positive weight and no missing value."""
        return self._statistics.n_obs

    @lazy
    def rank(self) -> Array:
        """The number of coefficients that were estimated."""
        return self._statistics.rank

    @lazy
    def df_resid(self) -> Array:
        """The residual degrees of freedom. With `half_life`, the expected `rss` if σ were 1."""
        return self._statistics.df_resid

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals, or NaN if there are none.

        They are `df_resid` or, with `half_life`, those of `rss` by Satterthwaite (1946).
        """
        return self._statistics.df_test

    @lazy
    def se(self) -> Array:
        """Classic standard errors. They take `weights` as precisions, but not the fading."""
        return self._statistics.se

    @lazy
    def cov(self) -> Array:
        """The covariance matrices of the coefficients, of shape (rows, p, p)."""
        return self._windows.covariances(self._progress)

    @lazy
    def sigma(self) -> Array:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._statistics.sigma

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals in the window."""
        with quiet():
            exact = (self.df_resid == 0) & (self.rank > 0)
            return np.where(exact, 0.0, self.sigma**2 * self.df_resid)

    @lazy
    def r2(self) -> Array:
        """The share of the window's variation that is explained. With no intercept, about zero."""
        return self._statistics.r2

    @lazy
    def adj_r2(self) -> Array:
        """R² adjusted for the number of coefficients."""
        total = self._statistics.df_total
        return 1 - (1 - self.r2) * total / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @lazy
    def fitted(self) -> Array:
        """Each row's value under the window that ends at it. NaN for a row with a missing value."""
        return self._predictions.fitted

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`, unweighted."""
        return self._predictions.resid

    @lazy
    def forecast(self) -> Array:
        """Each row's y as predicted by the window that ends at its group's last earlier row.

        A row of the same time, by `on` or a date index, is not earlier. A forecast needs the row's
        X but not its y, and is NaN if the window cannot estimate it.
        """
        return self._predictions.forecast

    def tidy(
        self, conf_int: bool = False, *, level: float = 0.95, exponentiate: bool = False
    ) -> Frame:
        """Return a table with a row for each row and coefficient. `row` is a position in the data.

        >>> import fastreg as fr
        >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
        >>> fit.tidy().shape
        (10, 6)
        """
        rows, p = self.coef.shape
        columns = {"row": np.arange(rows).repeat(p), "term": np.tile(self.names, rows)}
        columns |= coefficient_columns(self, conf_int, level, exponentiate)
        return make_table(columns, self._library)

    def glance(self) -> Frame:
        """Return a table of the measures of fit, with the rows (and pandas index) of the data.

        >>> import fastreg as fr
        >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
        >>> fit.glance()["nobs"].tolist()
        [1, 2, 3, 4, 4]
        """
        columns = measure_columns(self) | {"status": self.status}
        return make_table(columns, self._library, self._index)
