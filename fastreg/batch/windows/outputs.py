"""What the passes over rolling windows return. Each array has the rows as its first axis."""

from typing import NamedTuple

import numpy as np

from ...data.columns import Array

#: The words for the kernels' verdicts, in their order, and then for a row that is in no group.
_STATUS = np.array(
    ["ok", "rank deficient", "too few rows", "infinite value", "missing key"], object
)


class Counts(NamedTuple):
    """The numbers of rows that were left out, and of windows that are not ok."""

    dropped: int
    rank_deficient: int
    infinite: int
    #: For each coefficient, whether it takes part in the linear dependence of some window.
    involved: Array


class Predictions(NamedTuple):
    """Each row's values under its own window, and its forecast from an earlier one."""

    fitted: Array
    resid: Array
    forecast: Array


class Statistics(NamedTuple):
    """Each window's standard errors and measures of fit.

    The fields are the kernels' floats, with NaN for a row that is in no group. The properties are
    computed from them at each call.
    """

    verdict: Array
    used: Array
    estimated: Array
    sigma: Array
    r2: Array
    se: Array
    #: With fading, the columns are `df_resid`, `df_test` and `df_total`.
    effective_df: Array | None
    intercept: bool

    @property
    def status(self) -> Array:
        """The word "ok", or a reason."""
        return _STATUS[_whole(self.verdict, len(_STATUS) - 1)]

    @property
    def n_obs(self) -> Array:
        """The rows that have a positive weight and no missing value."""
        return _whole(self.used)

    @property
    def rank(self) -> Array:
        """The number of coefficients that were estimated."""
        return _whole(self.estimated)

    @property
    def df_resid(self) -> Array:
        """`n_obs` − `rank` or, with fading, the expected residual sum of squares for σ = 1."""
        if self.effective_df is None:
            return self.n_obs - self.rank
        return np.nan_to_num(self.effective_df[..., 0])

    @property
    def df_test(self) -> Array:
        """`df_resid` or, with fading, Satterthwaite's (1946). It is NaN if there are none."""
        df = self.used - self.estimated if self.effective_df is None else self.effective_df[..., 1]
        return np.where((df > 0) & (self.estimated > 0), df, np.nan)

    @property
    def df_total(self) -> Array:
        """The degrees of freedom of the total sum of squares, which adjusted R² needs."""
        if self.effective_df is None:
            return self.n_obs - self.intercept
        return np.nan_to_num(self.effective_df[..., 2])


def _whole(values: Array, missing: int = 0) -> Array:
    return np.nan_to_num(values, nan=missing).astype(np.int64)
