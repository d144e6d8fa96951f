"""Refits: a fit's coefficients when each row is repeated some number of times.

A model joins `bootstrap` by giving its result a `_refit(fit, counts)`, which returns coefficients
in the order of `fit.coef`, with NaN for aliased columns, or raises `RefitError`. It gives no
warning and computes nothing else. `counts` has a whole float for every row of the data. It must be
picklable, and safe in threads.
"""

import numpy as np

from ..data.columns import Array
from ..rows.base import Rows
from ..solvers.bounded import bounded_least_squares
from ..solvers.solution import Solution, least_squares
from .base_fit import BaseFit
from .fit import Fit


def counted(fit: BaseFit, counts: Array) -> Rows:
    """Return the fit's rows in place, for a model that minimises a weighted sum over them."""
    return with_counts(fit._rows(), counts)


def with_counts(rows: Rows, counts: Array) -> Rows:
    """Return the rows with their weights multiplied by the counts."""
    return rows.reweighted(counts * rows.row_weights() if rows.weights else counts)


def identified(fit: Fit, coef: Array, design: Solution) -> Array:
    """Blank the coefficients whose meaning changed with the columns that a resample has lost.

    `design` is least squares on that resample.
    """
    if design.rank == np.count_nonzero(~fit._solution.aliased):
        return coef
    space = design.null_space(lost=~fit._solution.aliased)
    return coef if space is None else np.where(space.confounded, np.nan, coef)


def bounded(fit: Fit, counts: Array) -> Array:
    """Refit by least squares within the fit's bounds."""
    return bounded_least_squares(counted(fit, counts), fit._bounds).coefficients()


def linear(fit: Fit, counts: Array) -> Array:
    """Refit by least squares. Its coefficients have already been through `identified`."""
    solution = least_squares(counted(fit, counts))
    return identified(fit, solution.coefficients(), solution)
