"""Tail probabilities of Student's t for many fits at once, from a compiled kernel."""

import numpy as np

from fastreg_kernels.batch import tails

from ..data.columns import Array
from ..support.jobs import even_cuts, run_jobs

_VALUES_PER_JOB = 1 << 14


def t_tails(statistic: Array, df: Array) -> Array:
    """Return two-sided p-values. `statistic` has one more axis than `df`, which may hold NaN."""
    values, p = np.array(statistic, np.float64, order="C"), statistic.shape[-1]
    rows, freedoms = values.reshape(df.size, p), df.astype(np.float64, copy=False).ravel()

    def work(first: int, stop: int) -> None:
        tails.t_tails((stop - first) * p, freedoms[first:stop].repeat(p), rows[first:stop])

    run_jobs(even_cuts(df.size, 1 + _VALUES_PER_JOB // p), lambda: work, None)
    return values
