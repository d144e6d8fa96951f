"""The result of `rolling`."""

from typing import Any

import numpy as np

from fastreg_kernels.windows import solve

from ...data.columns import Array
from ...data.new_tables import make_table
from ...inference import observed
from ...reports.summary import count
from ...support.frozen import Frozen, lazy, quiet
from ..inference import limits, t_quantiles, t_tails
from .passes import Windows

_STATUS = {
    solve.FITTED: "ok",
    solve.ALIASED: "rank deficient",
    solve.TOO_FEW: "too few rows",
    solve.NOT_FINITE: "infinite value",
    solve.VERDICTS: "missing key",
}


class RollingFit(Frozen):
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
    #: Of the coefficients.
    names: tuple[str, ...]
    _windows: Windows
    _progress: bool | None

    def __init__(self, windows: Windows, coef: Array, progress: bool | None) -> None:
        x = windows.source.x
        columns = x.names or tuple(f"x{j + 1}" for j in range(x.count))
        names = ("Intercept",) * windows.source.intercept + columns
        self.__setstate__(
            {"coef": coef, "names": names, "_windows": windows, "_progress": progress}
        )

    def __repr__(self) -> str:
        rows, p = self.coef.shape
        return f"<RollingFit: {count(p, 'coefficient')}, {count(rows, 'window')}>"

    @lazy
    def _statistics(self) -> Array:
        return self._windows.run(solve.STATISTICS, self._progress)[0]

    @lazy
    def _predictions(self) -> Array:
        return self._windows.run(solve.PREDICTIONS, self._progress)[0]

    def _whole(self, place: int, keyless: int = 0) -> Array:
        return np.nan_to_num(self._statistics[:, place], nan=keyless).astype(np.int64)

    @lazy
    def ok(self) -> Array:
        """Whether every coefficient has an estimate."""
        return np.logical_not(np.isnan(self.coef).any(axis=1))

    @lazy
    def status(self) -> Array:
        """One of "ok", "rank deficient", "too few rows", "infinite value" and "missing key"."""
        words = np.array([_STATUS[verdict] for verdict in sorted(_STATUS)], object)
        return words[self._whole(solve.VERDICT, solve.VERDICTS)]

    @lazy
    def n_obs(self) -> Array:
        """Rows in the window that have a positive weight and no missing value."""
        return self._whole(solve.N_OBS)

    @lazy
    def rank(self) -> Array:
        """How many coefficients were estimated."""
        return self._whole(solve.RANK)

    @lazy
    def df_resid(self) -> Array:
        """`n_obs` − `rank` or, with `half_life`, the expected `rss` for a `sigma` of 1."""
        return self._effective(solve.DF_RESID) if self._fades else self.n_obs - self.rank

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals, or NaN if there are none.

        They are `df_resid` or, with `half_life`, those of `rss` by Satterthwaite (1946).
        """
        df = self._effective(solve.DF_TEST) if self._fades else self.df_resid
        return np.where((df > 0) & (self.rank > 0), df, np.nan)

    @property
    def _fades(self) -> bool:
        return self._windows.limits.half_life is not None

    def _effective(self, place: int) -> Array:
        """Return one kind of effective degrees of freedom, which are 0 without a fit."""
        return np.nan_to_num(self._statistics[:, place - solve.FREEDOMS])

    @lazy
    def se(self) -> Array:
        """Classic standard errors. They take `weights` as precisions, but not the fading."""
        return self._statistics[:, solve.MEASURES : solve.MEASURES + len(self.names)]

    @lazy
    def cov(self) -> Array:
        """(rows, p, p)."""
        flat = self._windows.run(solve.COVARIANCE, self._progress)[0]
        return flat.reshape(*self.coef.shape, -1)

    @lazy
    def statistic(self) -> Array:
        """`coef` / `se`."""
        with quiet():
            return self.coef / self.se

    @lazy
    def p_values(self) -> Array:
        """Two-sided, from t on `df_test` degrees of freedom."""
        return t_tails(self.statistic, self.df_test)

    def conf_int(self, level: float = 0.95) -> Array:
        """Lower and upper confidence limits, of shape (rows, p, 2).

        >>> import fastreg as fr
        >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
        >>> fit.conf_int()[-1, 1].round(1)
        array([2. , 3.4])
        """
        return limits(self.coef, self.se, t_quantiles(level, self.df_test))

    @lazy
    def sigma(self) -> Array:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._statistics[:, solve.SIGMA]

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals in the window."""
        with quiet():
            exact = (self.df_resid == 0) & (self.rank > 0)
            return np.where(exact, 0.0, self.sigma**2 * self.df_resid)

    @lazy
    def r2(self) -> Array:
        """The share of the window's variation that is explained. With no intercept, about zero."""
        return self._statistics[:, solve.R2]

    @lazy
    def adj_r2(self) -> Array:
        """R² adjusted for the number of coefficients."""
        intercept = self._windows.source.intercept
        total = self._effective(solve.DF_TOTAL) if self._fades else self.n_obs - intercept
        return 1 - (1 - self.r2) * total / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @lazy
    def fitted(self) -> Array:
        """Each row's value under the window that ends at it. NaN for a row with a missing value."""
        return self._predictions[:, solve.FIT]

    @lazy
    def resid(self) -> Array:
        """y − `fitted`, unweighted."""
        return self._predictions[:, solve.RESIDUAL]

    @lazy
    def forecast(self) -> Array:
        """Each row's y as predicted by the window that ends at its group's last earlier row.

        A row of the same time, by `on` or a date index, is not earlier. A forecast needs the row's
        X but not its y, and is NaN if the window cannot estimate it.
        """
        return self._predictions[:, solve.FORECAST]

    def tidy(self) -> Any:
        """A table with a row for each row and coefficient. `row` is the position in the data.

        >>> import fastreg as fr
        >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
        >>> fit.tidy().shape
        (10, 6)
        """
        rows, p = self.coef.shape
        members = {
            "estimate": self.coef,
            "std_error": self.se,
            "statistic": self.statistic,
            "p_value": self.p_values,
        }
        columns = {"row": np.arange(rows).repeat(p), "term": np.tile(self.names, rows)}
        columns |= {name: values.ravel() for name, values in members.items()}
        return make_table(columns, observed.library_of(self._windows.source))

    def glance(self) -> Any:
        """A table of the measures of fit, with the rows (and any pandas index) of the data.

        >>> import fastreg as fr
        >>> fit = fr.batch.rolling([0, 1, 2, 3, 4], [1, 3, 5, 8, 11], 4)
        >>> fit.glance()["nobs"].tolist()
        [1, 2, 3, 4, 4]
        """
        source = self._windows.source
        columns = {
            "r_squared": self.r2,
            "adj_r_squared": self.adj_r2,
            "sigma": self.sigma,
            "deviance": self.rss,
            "df_residual": self.df_resid,
            "nobs": self.n_obs,
            "status": self.status,
        }
        return make_table(columns, observed.library_of(source), observed.index_of(source))
