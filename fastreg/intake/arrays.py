"""Rows from arrays or frames in memory, whether they are all the data or one chunk."""

from typing import Any

import numpy as np

from ..data.columns import Array, check_aligned, to_columns, to_vector
from ..data.faults import missing_message, raise_first_fault
from ..data.frequencies import FREQUENCIES
from ..data.labels import Roles
from ..data.units import in_units_of
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..support.errors import BadValueError
from ..support.frozen import quiet


def array_rows(X: Any, y: Any, intercept: bool, weights: Any, offset: Any, drop: bool) -> Rows:
    """Return the rows of these arguments, once their shapes and indexes are seen to agree."""
    x, response = to_columns("X", X), to_columns("y", y)
    has_design = x.rows and (x.count or (x is X and intercept))  # A batch's formula may be "y ~ 1".
    if not (has_design and response.rows and response.count):
        empty = response if has_design else x
        raise ValueError(
            f"{empty.argument} is empty: it has {empty.rows} rows and {empty.count} columns"
        )
    if weights is not None:
        weights = to_vector("weights", weights)
    if offset is not None:
        offset = to_vector("offset", in_units_of(offset, response.units))
    check_aligned(x, (response, weights, offset))
    return MemoryRows(x, response, weights, offset, intercept, drop)


def with_roles(rows: Rows, roles: Roles) -> Rows:
    """Attach columns of labels to rows in memory. A missing label counts as a missing value.

    Frequencies are multiplied into the weights.
    """
    if not roles:
        return rows
    ways = [way for own in roles.values() for way in own]
    check_aligned(rows.x, (rows.y, rows.weights, rows.offset, *ways))
    if gapped := [way for way in ways if way.codes.item(way.codes.argmin()) < 0]:
        unlabelled = np.any([way.codes < 0 for way in gapped], axis=0)
        if not rows.drop:
            raise BadValueError(missing_message(gapped[0].argument, f"row {unlabelled.argmax()}"))
        rows.raise_fault(nan_allowed=True)
        rows = rows.reweighted(np.where(unlabelled, np.nan, rows.row_weights()))
    if FREQUENCIES in roles:
        rows = _repeated(rows, roles[FREQUENCIES][0].codes)
    rows.roles = roles
    return rows


def _repeated(rows: Rows, counts: Array) -> Rows:
    """Return the rows with the weight of all their copies together."""
    given, weights = rows.weights, rows.row_weights()
    raise_first_fault([given], nan_allowed=rows.drop)
    with quiet():
        weights *= counts
    if given and np.isinf(weights).any():
        raise BadValueError("weights times frequencies overflow; rescale the weights")
    rows = rows.reweighted(weights)
    if given and rows.weights:
        rows.weights.units, rows.weights.index = given.units, given.index
    return rows
