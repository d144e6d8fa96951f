"""The sums over a fit's rows that weights cannot give when those rows are repeated."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.linear.rows import SQRT_WEIGHTS

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.repeated import copies, count_present
from ..support.jobs import map_runs
from .predictor import LinearPredictor

#: Takes the responses, the weights of one copy and the frequencies of some rows. A row that
#: is not in the fit has a weight of 1, a frequency of 0 and any response.
Summand = Callable[[Array, Array, Array], Any]


def sum_over_copies(rows: Rows, solution: LinearPredictor, summand: Summand) -> Any:
    """Return the total of a function over runs of the rows in a fit."""
    return rows.map_reduce(partial(_sum_chunk, solution, summand), np.add)


def _sum_chunk(solution: LinearPredictor, summand: Summand, chunk: Rows) -> Any:
    y, weights = chunk.y, chunk.weights
    assert y is not None and weights is not None
    roots = solution.rows(chunk, SQRT_WEIGHTS).sqrt_weights if solution.dropped else None

    def total(run: slice) -> Any:
        counts = copies(chunk, run)
        each = weights.array[run].ravel() / counts
        idle = np.flatnonzero(~((each if roots is None else roots[run]) > 0))
        each[idle], counts[idle] = 1, 0
        return summand(y.take(run)[:, 0], each, counts)

    return np.sum(map_runs(chunk.x.rows, total), axis=0)


def _counts(_y: Array, weights: Array, counts: Array) -> tuple[float, float]:
    return counts.sum(), 0.0 if (weights == 1).all() else (counts * np.log(weights)).sum()


def _count_missing(solution: LinearPredictor, chunk: Rows) -> int:
    return count_present(chunk, np.isnan(solution.rows(chunk, SQRT_WEIGHTS).sqrt_weights))


def count_missing(rows: Rows, solution: LinearPredictor) -> int:
    """Return the number of dropped rows, less those that have no copies and so lack nothing."""
    return rows.map_reduce(partial(_count_missing, solution), np.add)


def sum_counts(rows: Rows, solution: LinearPredictor) -> tuple[float, float]:
    """Return the number of copies in a fit, and the sum of their scaled weights' logarithms."""
    n_obs, log_weights = sum_over_copies(rows, solution, _counts)
    return n_obs, log_weights + n_obs * math.log(solution.weight_scale)
