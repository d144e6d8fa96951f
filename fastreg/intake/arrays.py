"""A source from arrays or frames in memory, whether they are all the rows or one chunk."""

from typing import Any

import numpy as np

from ..data.columns import check_aligned, to_columns, to_vector
from ..data.faults import missing_message
from ..data.labels import Grouping
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..support.errors import BadValueError


def array_source(X: Any, y: Any, intercept: bool, weights: Any, offset: Any, drop: bool) -> Rows:
    x, response = to_columns("X", X), to_columns("y", y)
    if not (x.rows and x.count and response.rows and response.count):
        empty = response if x.rows and x.count else x
        raise ValueError(
            f"{empty.argument} is empty: it has {empty.rows} rows and {empty.count} columns"
        )
    if weights is not None:
        weights = to_vector("weights", weights)
    if offset is not None:
        offset = to_vector("offset", offset)
    check_aligned(x, (response, weights, offset))
    return MemoryRows(x, response, weights, offset, intercept, drop)


def with_groupings(source: Rows, groupings: list[Grouping]) -> Rows:
    """Check cluster labels against the rows. A missing label counts as a missing value."""
    if not source.resident:  # Each chunk is checked as it is read.
        return source
    check_aligned(source.x, (source.y, source.weights, source.offset, *groupings))
    if not any(way.codes.min() < 0 for way in groupings):
        return source
    unlabelled = np.any([way.codes < 0 for way in groupings], axis=0)
    if not source.drop:
        raise BadValueError(missing_message("clusters", f"row {unlabelled.argmax()}"))
    source.raise_fault(nan_allowed=True)
    return source.reweighted(np.where(unlabelled, np.nan, source.row_weights()))
