"""Whether a design with no intercept holds the constant in its own columns.

It does if it has a column of ones, an indicator for every level of a factor, or any other columns
of which some combination is 1 in every row. Such a model is one with an intercept, written
differently, so whatever is defined about a mean must be the same for both.
"""

import math

import numpy as np

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from .solution import Solution, least_squares

#: A combination is constant if it varies by no more than this many times its columns' rounding.
_ROUNDINGS = 10
#: A sample is tried first if it needs only one row in this many.
_SAMPLE_SHARE = 16
#: No dtype's rounding makes a constant vary by as much as this.
_ROUGHLY = 0.01


def constant_coefficients(rows: Rows) -> Array | None:
    """Return c with X·c = 1 in every row of the fit, or None if there is no such c.

    It is exactly 0 for a column that has no part in the constant, and for an aliased one. Without
    an intercept, finding it takes a fit of ones to the rows.
    """
    if rows.intercept:
        return np.eye(1, rows.layout.p)[0]
    if not (rows.costs.fetch or rows.x.sparse) and _varies_in_a_sample(rows):
        return None
    return from_fit_of_ones(least_squares(rows.viewed(_with_ones)))


def from_fit_of_ones(solution: Solution) -> Array | None:
    """Return `constant_coefficients`, given the least-squares fit to a response of ones."""
    if _clearly_varies(solution):
        return None
    units = solution.column_scales / solution.response_scales
    coef = np.nan_to_num(solution.coefficients(flat=True)) / units
    rounding = solution.lengths * solution.tolerances
    found = combination(coef, np.sqrt(solution.rss[0]), rounding, solution.inverse())
    return found * units if found.any() else None


def combination(coef: Array, residual: Array, rounding: Array, inverse: Array) -> Array:
    """Return the coefficients of a fit to ones, with 0 for those that are only rounding.

    All are 0 unless the length of the `residual` is rounding too. `rounding` is the length of that
    in each column, and `inverse` is R⁻¹. The arguments may have a leading axis for a batch.
    """
    allowed = _ROUNDINGS * (np.abs(coef) * rounding).sum(axis=-1, keepdims=True)
    matters = np.abs(coef) > allowed * np.linalg.norm(inverse, axis=-1)
    return np.where(matters & (residual[..., None] <= allowed), coef, 0.0)


def _varies_in_a_sample(rows: Rows) -> bool:
    """Return whether a few rows are enough to show that no combination is constant."""
    step = rows.x.rows // (4 * rows.layout.p + 32)
    if step < _SAMPLE_SHARE:
        return False
    x = _with_ones(rows, 0).subset(slice(None, None, step))
    sample = x.x.take(slice(None))[x.row_weights() > 0]
    sample = sample[np.isfinite(sample).all(axis=1)]
    if not len(sample):
        return False
    solution = least_squares(MemoryRows(Columns("X", sample), Columns("y", np.ones(len(sample)))))
    return _clearly_varies(solution)


def _clearly_varies(fit_of_ones: Solution) -> bool:
    return math.sqrt(fit_of_ones.rss.item(0)) > _ROUGHLY * fit_of_ones.response_lengths.item(0)


def _with_ones(rows: Rows, _: int) -> Rows:
    return rows.with_response(np.ones(rows.x.rows, np.int8))
