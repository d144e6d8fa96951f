"""Whether a design with no intercept holds the constant in its own columns.

It does if it has a column of ones, an indicator for every level of a factor, or any other columns
of which some combination is 1 in every row. Such a model is one with an intercept, written
differently, so whatever is defined about a mean must be the same for both.
"""

import numpy as np

from ..data.columns import Array
from .solution import least_squares
from .source import Source

#: A combination is constant if it varies by no more than this many times its columns' rounding.
_ROUNDINGS = 10


def constant_coefficients(source: Source) -> Array | None:
    """Return c with X·c = 1 in every row of the fit, or None if there is no such c.

    It is exactly 0 for a column that has no part in the constant, and for an aliased one. Without
    an intercept, finding it takes a fit of ones to the rows.
    """
    if source.intercept:
        return np.eye(1, source.layout.p)[0]
    solution = least_squares(source.viewed(_with_ones))
    layout, state = solution.layout, solution.state
    coef = np.nan_to_num(solution.coefficients(flat=True))
    scaled = np.abs(coef) / solution.column_scales * solution.response_scales
    lengths = scaled * state[layout.length :][: layout.p]
    rounding = _ROUNDINGS * float(lengths @ state[layout.tolerance :][: layout.p])
    if not np.sqrt(solution.rss[0]) <= rounding:
        return None
    inverse = solution.inverse()
    return np.where(scaled > rounding * np.linalg.norm(inverse, axis=1), coef, 0.0)


def _with_ones(source: Source, _: int) -> Source:
    return source.with_response(np.broadcast_to(1.0, source.x.rows))
