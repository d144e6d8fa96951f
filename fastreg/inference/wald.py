"""Wald's statistics, p-values and limits, for one fit or any array of fits."""

import math
from functools import cache, lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from ..data.columns import Array
from ..solvers.tails import t_tails
from ..support.frozen import lazy, quiet
from ..support.types import Measure


class WaldTest(NamedTuple):
    """A test of linear equations in the coefficients.

    It is an F test on `df` and `df_resid` degrees of freedom, the latter being the fit's `df_test`
    (under CR2, the test's own). Where that is infinite because the dispersion is known, it is a χ²
    test.

    >>> import fastreg as fr
    >>> result = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).test("x1 = 2")
    >>> round(result.p_value, 3), result.df, result.df_resid
    (0.576, 1, 2)
    """

    #: F or, if `df_resid` is infinite, χ².
    statistic: Measure
    #: The chance of so large a statistic if the equations hold.
    p_value: Measure
    #: The number of independent equations.
    df: int
    #: The degrees of freedom of F's denominator.
    df_resid: Measure


@cache
def _special() -> Any:
    """Return SciPy's special functions, which take long to import."""
    from scipy import special

    return special


def t_quantile(level: float, df: Any) -> Any:
    """Return the multiple of a standard error that gives a two-sided interval at this level.

    `df` is a number or an array. Infinity gives the normal quantile, and 0 gives NaN.
    """
    if not isinstance(level, (float, Real)) or isinstance(level, np.timedelta64):
        raise TypeError(f"level must be a number, not {level!r}")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, but is {level}")
    tail = (1 - float(level)) / 2
    if not isinstance(df, np.ndarray):
        return _one_quantile(df, tail)
    distinct = np.unique(df)  # The quantile is slow, and most fits share their degrees of freedom.
    return -_special().stdtrit(_positive(distinct), tail)[np.searchsorted(distinct, df)]


@lru_cache(maxsize=256)
def _one_quantile(df: float, tail: float) -> float:
    return float(-_special().stdtrit(df, tail)) if df else math.nan


def t_tail(statistic: Array, df: Any) -> Array:
    """Return two-sided p-values. `df` is a number, or an array with or without the last axis.

    An array is infinite throughout, for the normal distribution, or else nowhere.
    """
    if isinstance(df, np.ndarray) and not (df.size and df.item(0) == math.inf):
        by_value = statistic[..., None] if df.ndim == statistic.ndim else statistic
        return t_tails(by_value, _positive(df)).reshape(statistic.shape)
    below = -np.abs(statistic)
    return 2 * (
        _special().ndtr(below) if isinstance(df, np.ndarray) else _special().stdtr(df, below)
    )


def f_tail(statistic: Any, df: Any, df_resid: Any) -> Any:
    """Return the upper tail of F. If `df_resid` is the number infinity, that is of χ² / `df`."""
    if isinstance(df_resid, np.ndarray):
        df_resid = _positive(df_resid)
    elif df_resid == math.inf:
        return _special().chdtrc(df, df * statistic)
    return _special().fdtrc(df, df_resid, statistic)


def wald_limits(estimate: Array, se: Array, df: Any, level: float) -> Array:
    """Return `estimate` ± t·`se` along a new last axis. `df` is as for `t_tail`."""
    multiple = t_quantile(level, df)
    half = (
        multiple[..., None] if isinstance(df, np.ndarray) and df.ndim < se.ndim else multiple
    ) * se
    limits = np.empty((*half.shape, 2))
    np.subtract(estimate, half, out=limits[..., 0])
    np.add(estimate, half, out=limits[..., 1])
    return limits


def _positive(df: Array) -> Array:
    return np.where(df > 0, df, np.nan)


class WaldStatistics:
    """What follows for each coefficient from a result's `coef`, `se` and `df_test`."""

    _WALD_ONLY = 'method must be "wald" for this model, not {!r}'

    @lazy
    @quiet()
    def statistic(self: Any) -> Array:
        """The t or z statistics: `coef` / `se`."""
        return self.coef / self.se

    @lazy
    def p_values(self: Any) -> Array:
        """Two-sided p-values, from the t distribution on `df_test` degrees of freedom."""
        return t_tail(self.statistic, self.df_test)

    def conf_int(self: Any, level: float = 0.95, method: Literal["wald"] = "wald") -> Array:
        """Return lower and upper confidence limits for each coefficient, along a last axis.

        >>> import fastreg as fr
        >>> fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).conf_int()[1].round(2)
        array([1.55, 2.33])
        """
        if not isinstance(method, str) or method != "wald":
            raise ValueError(self._WALD_ONLY.format(method))
        return wald_limits(self.coef, self.se, self.df_test, level)
