"""The null spaces of two halves of a design, which bound what can rest on one group of rows.

If X·b is zero outside one group, and the groups are dealt into two halves, then b is a null vector
of the half that lacks the group. That also holds for any subset of the half's rows, so a few rows
of one chunk can show that there is no such b.
"""

import operator
from functools import partial

import numpy as np

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...support.errors import NoRowsError
from ...support.frozen import quiet
from ..solution import Solution, least_squares

#: The rows for each column that are taken from each half of a dense design.
_ROWS_PER_COLUMN = 16
#: A large prime, so that the rows taken follow no pattern in the design.
_STRIDE = 2654435761
#: A half with a higher condition may owe its rank to rounding, and so shows nothing.
_CLEAR_RANK = 1e5
#: A term under this share of a column's length is no part of it.
_ROUNDING = 1e-13
#: Unless a column has a wild value, two rows seldom differ by under this share of its usual size.
_SLIGHT = 1e-5


def may_have_wild_values(rows: Rows, unweighted: Solution) -> bool:
    """Return whether a few rows differ by far less than some column's root mean square in a fit."""
    sizes = unweighted.lengths / unweighted.column_scales / unweighted.n_obs**0.5
    return bool(rows.map_reduce(partial(_has_steps_under, _SLIGHT * sizes), operator.or_))


@quiet()
def _has_steps_under(limits: Array, chunk: Rows) -> bool:
    x = chunk.x
    steps = np.abs(np.diff(x.take(np.arange(0, x.rows, 1 + x.rows // 64)), axis=0))
    return bool(((steps > 0) & (steps < limits[len(limits) - x.count :])).any())


def null_vectors_of_halves(rows: Rows, role: str, way: int, kept: Array) -> Array:
    """Return rows whose span holds every such b, in the caller's units.

    The groups are those of one way of a role. Only the `kept` columns of the design count.
    """
    found: Array = rows.map_reduce(partial(_of_chunk, role, way, kept), partial(min, key=len))
    return found


def _of_chunk(role: str, way: int, kept: Array, chunk: Rows) -> Array:
    codes = chunk.roles[role][way].codes
    try:
        design = chunk.with_response(np.ones(len(codes), np.int8), weighted=False)
    except NoRowsError:  # A chunk that has none in the fit rules out no vector.
        return np.eye(len(kept))
    return np.concatenate([_null_vectors(design, codes & 1 == parity, kept) for parity in (0, 1)])


def _some_rows(design: Rows, half: Array) -> Rows:
    """Return enough of a half's rows to show its rank, unless some column is rarely non-zero."""
    if design.gram or design.n_absorbed:  # A copy would be dense, or lack the effects.
        return design.reweighted(design.row_weights() * half)
    positions = (half & (design.row_weights() > 0) if design.weights else half).nonzero()[0]
    if len(positions) > (most := _ROWS_PER_COLUMN * design.layout.p):
        positions = positions[np.arange(most) * _STRIDE % len(positions)]
    x, y = Columns("X", design.x.take(positions)), Columns("y", np.ones(len(positions)))
    return MemoryRows(x, y, None, None, design.intercept, design.drop)


def _null_vectors(design: Rows, half: Array, kept: Array) -> Array:
    """Return a null vector for each kept column that some rows of this half make dependent."""
    try:
        some = _some_rows(design, half)
        solution = least_squares(some) if some.x.rows else None
    except NoRowsError:
        solution = None
    if not (solution and solution.condition < _CLEAR_RANK):
        return np.eye(len(kept))
    return lost_vectors(solution, kept)


def lost_vectors(solution: Solution, kept: Array) -> Array:
    """Return a null vector, in the caller's units, for each `kept` column that a fit has lost."""
    if not len(lost := (kept & ~solution.kept).nonzero()[0]):
        return np.empty((0, len(kept)))
    # Each lost column is a combination of the others, whose multiples R gives.
    multiples = (solution.inverse() @ solution.design_factor()[:, lost]).T
    # A wild x among other rows would magnify a multiple that is only rounding.
    least = _ROUNDING * (solution.lengths / solution.column_scales)[lost, None]
    multiples *= np.abs(multiples) * solution.lengths > least
    vectors = -multiples * solution.column_scales
    vectors[np.arange(len(lost)), lost] = 1
    return vectors
