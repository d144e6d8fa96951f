"""The result of `rolling`."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, SupportsIndex

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...inference import observed
from ...reports.tidying import measure_columns
from ...support.frozen import lazy, quiet
from ...support.saved import saved
from ...support.types import Frame
from ...support.words import count
from ..many import ManyFits
from .passes import Statistics, Windows

#: The words for the kernels' verdicts, in their order, and then for a row that is in no group.
_STATUS = "ok", "rank deficient", "too few rows", "infinite value", "missing key"


def _whole(values: Array, missing: int = 0) -> Array:
    return np.nan_to_num(values, nan=missing).astype(np.int64)


def _by_series(compute: Callable[[Any], Array]) -> lazy[Array]:
    """Return a lazy member, which one series of many takes from the fit to them all."""

    @wraps(compute)
    def member(fit: Any) -> Array:
        if fit._source is None:
            return compute(fit)
        whole, place = fit._source
        return getattr(whole, compute.__name__)[:, place]

    return lazy(member)


@saved(
    "batch.rolling",
    "keys names coef se cov status n_obs rank df_resid df_test sigma r2 adj_r2 "
    "fitted resid forecast",
    library="_library",
    index="_index",
    omit="_windows _progress _source _places",
)
class RollingFit(ManyFits):
    """A least-squares fit for each row, to the window that ends there. It is immutable.

    Members have the rows as their first axis, in the order given, and then the series if y has a
    column for each. All but `coef`, `fitted` and `resid` are computed when first asked for, from
    the caller's arrays, and raise ValueError if those have changed.

    >>> import fastreg as fr
    >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
    >>> fit.r2.round(3)
    array([  nan,   nan,   nan, 0.989, 0.992])
    """

    #: (rows, p) or (rows, series, p). NaN for an aliased column, for those whose meaning changes
    #: when the window lacks a factor's reference level, and for a window that has no fit.
    coef: Array
    #: Each row's value under the window that ends at it. NaN for a row with a missing value.
    fitted: Array
    #: The residuals, y − `fitted`, unweighted.
    resid: Array
    #: The names of the coefficients.
    names: tuple[str, ...]
    #: The labels of y's columns, in their order, or None if it has none.
    keys: Array | None = None
    _windows: Windows
    _progress: bool | None
    #: For one series of many: the fit to them all, and its place there.
    _source: tuple["RollingFit", int] | None = None

    def __repr__(self) -> str:
        rows, *series, p = self.coef.shape
        each = f" in each of {series[0]:,} series" if series else ""
        return f"<RollingFit: {count(p, 'coefficient')}, {count(rows, 'window')}{each}>"

    def __getitem__(self, which: SupportsIndex | Hashable) -> "RollingFit":
        """Return one series of many, by its label or its position. An integer is a position.

        >>> import fastreg as fr
        >>> fits = fr.batch.rolling([0, 1, 2], [[1, 0], [3, 5], [5, 9]], 2)
        >>> fits[1].coef[:, 1]
        array([nan,  5.,  4.])
        """
        if self.coef.ndim < 3:
            raise TypeError("this rolling fit has one series; index its members, as in coef[row]")
        if isinstance(which, int | np.integer) and not isinstance(which, bool):
            place = int(which)
            if not -(series := self.coef.shape[1]) <= place < series:
                raise IndexError(f"there is no position {place} among {series:,} series")
        elif (place := self._places.get(which, -1) if isinstance(which, Hashable) else -1) < 0:
            raise KeyError(f"no series has the label {which!r}; give one of keys, or a position")
        common = {name: getattr(self, name) for name in ("names", "_library", "_index")}
        own = {name: getattr(self, name)[:, place] for name in ("coef", "fitted", "resid")}
        return RollingFit(**common, **own, _windows=None, _progress=None, _source=(self, place))

    @lazy
    def _places(self) -> dict[Hashable, int]:
        return {} if self.keys is None else {key: i for i, key in enumerate(self.keys)}

    def _key_columns(self, fits: Array) -> dict[str, Any]:
        if self.coef.ndim == 2:
            return {"row": fits}
        rows, series = np.divmod(fits, self.coef.shape[1])
        return {"row": rows, "response": series if self.keys is None else self.keys[series]}

    @lazy
    def _library(self) -> str:
        return observed.library_of(self._windows.rows)

    @lazy
    def _index(self) -> Any:
        return self._windows.rows.index

    @lazy
    def _statistics(self) -> Statistics:
        return self._windows.statistics(self._progress)

    def _df(self, which: int, plain: Array) -> Array:
        """Return one of the `effective_df` if weights fade, and else the `plain` count."""
        effective = self._statistics.effective_df
        return np.nan_to_num(effective[..., which]) if effective.shape[-1] else plain

    @lazy
    def ok(self) -> Array:
        """Whether every coefficient has an estimate."""
        return np.logical_not(np.isnan(self.coef).any(axis=-1))

    @_by_series
    def status(self) -> Array:
        """One of "ok", "rank deficient", "too few rows", "infinite value" and "missing key"."""
        return np.array(_STATUS, object)[_whole(self._statistics.verdict, len(_STATUS) - 1)]

    @_by_series
    def n_obs(self) -> Array:
        """The number of rows in the window that have a positive weight and no missing value."""
        return _whole(self._statistics.n_obs)

    @_by_series
    def rank(self) -> Array:
        """The number of coefficients that were estimated."""
        return _whole(self._statistics.rank)

    @_by_series
    def df_resid(self) -> Array:
        """The residual degrees of freedom. With `half_life`, the expected `rss` if σ were 1."""
        return self._df(0, self.n_obs - self.rank)

    @_by_series
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals, or NaN if there are none.

        They are `df_resid` or, with `half_life`, those of `rss` by Satterthwaite (1946).
        """
        df = self._df(1, self.df_resid)
        return np.where((df > 0) & (self.rank > 0), df, np.nan)

    @_by_series
    def se(self) -> Array:
        """The standard errors that `cov=` chose. Classic ones take only `weights` as precisions."""
        if self._windows.robust:
            return self._windows.robust_errors(self._progress)
        return self._statistics.se

    @_by_series
    def cov(self) -> Array:
        """The covariance matrices of the coefficients, along two last axes."""
        return self._windows.covariances(self._progress)

    @_by_series
    def sigma(self) -> Array:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._statistics.sigma

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals in the window."""
        with quiet():
            exact = (self.df_resid == 0) & (self.rank > 0)
            return np.where(exact, 0.0, self.sigma**2 * self.df_resid)

    @_by_series
    def r2(self) -> Array:
        """The share of the window's variation that is explained. With no intercept, about zero."""
        return self._statistics.r2

    @_by_series
    def adj_r2(self) -> Array:
        """R² adjusted for the number of coefficients."""
        total = self._df(2, self.n_obs - self._windows.rows.intercept)
        return 1 - (1 - self.r2) * total / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @_by_series
    def forecast(self) -> Array:
        """Each row's y as predicted by the window that ends at its group's last earlier row.

        A row of the same time, by `on` or a date index, is not earlier. A forecast needs the row's
        X but not its y, and is NaN if the window cannot estimate it.
        """
        return self._windows.forecasts(self._progress)

    def summary(self) -> str:
        """Return the spread of each coefficient among the windows that are `ok`, in all series.

        >>> import fastreg as fr
        >>> fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4).summary().splitlines()[0]
        '5 windows (ok: 2)'
        """
        return self._quartiles(f"{count(self.ok.size, 'window')} (ok: {self.ok.sum():,})")

    def glance(self) -> Frame:
        """Return a table of the measures of fit, with the rows (and pandas index) of the data.

        With many series it has a row for each `row` and `response` instead.

        >>> import fastreg as fr
        >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
        >>> fit.glance()["nobs"].tolist()
        [1, 2, 3, 4, 4]
        """
        columns = measure_columns(self) | {"status": self.status}
        if self.coef.ndim == 2:
            return make_table(columns, self._library, self._index)
        flat = {name: values.flatten() for name, values in columns.items()}
        return self._table(np.arange(self.ok.size), flat)
