"""Tests and intervals for many fits at once. Degrees of freedom are NaN where there are none."""

from typing import Any

import numpy as np

from fastreg_kernels.batch import tails

from ..data.columns import Array
from ..inference.wald import t_quantile
from ..support.jobs import even_cuts, run_jobs

#: Values in a job.
_JOB = 1 << 14


def t_tails(statistic: Array, df: Array) -> Array:
    """Two-sided. `statistic` has one more axis than `df`."""
    values, p = np.array(statistic, np.float64, order="C"), statistic.shape[-1]
    rows, freedoms = values.reshape(df.size, p), df.astype(np.float64, copy=False).ravel()

    def work(first: int, stop: int) -> None:
        tails.t_tails((stop - first) * p, freedoms[first:stop].repeat(p), rows[first:stop])

    run_jobs(even_cuts(df.size, 1 + _JOB // p), lambda: work, None)
    return values


def f_tails(statistic: Array, df: Any, df_resid: Array) -> Array:
    from scipy.special import fdtrc

    return fdtrc(df, df_resid, statistic)


def t_quantiles(level: float, df: Array) -> Array:
    """The multiple of a standard error for each interval, found once for each distinct `df`."""
    from scipy.special import stdtrit

    t_quantile(level, 0)  # to check it
    distinct = np.unique(df)
    return -stdtrit(distinct, (1 - float(level)) / 2)[np.searchsorted(distinct, df)]


def limits(coef: Array, se: Array, multiples: Array) -> Array:
    """Lower and upper, along a last axis."""
    result, half = np.empty((*coef.shape, 2)), multiples[..., None] * se
    np.subtract(coef, half, out=result[..., 0])
    np.add(coef, half, out=result[..., 1])
    return result
