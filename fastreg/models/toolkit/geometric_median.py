"""The point with the least total distance to others."""

from typing import Literal

import numpy as np

from ...data.columns import Array, Columns, check_aligned, to_columns, to_vector
from ...data.faults import raise_first_fault
from ...rows.memory import MemoryRows
from ...solvers.toolkit.geometric_median import MAX_STEPS, median_in_place, median_of_copy
from ...support.checks import check_choice
from ...support.errors import NoRowsError
from ...support.types import ArrayLike
from ..warnings import warn_dropped, warn_unconverged


def geometric_median(
    points: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Array:
    """Return the m, of shape (d,), that minimises Σ wᵢ ‖pointᵢ − m‖ for `points` of shape (n, d).

    Each step is Weiszfeld's reweighted mean, lengthened as the last step suggests. If the answer is
    one of the points, it is returned exactly. Collinear points may have a stretch of minimisers,
    of which this is one.

    >>> import fastreg as fr
    >>> fr.geometric_median([[0, 0], [4, 0], [0, 4], [90, 90]]).round(9)
    array([2., 2.])
    """
    check_choice("missing", missing, ("raise", "drop"))
    x = to_columns("points", points)
    given = None if weights is None else to_vector("weights", weights)
    if not (x.rows and x.count):
        raise ValueError(f"points is empty: it has {x.rows} rows and {x.count} columns")
    check_aligned(x, (given,))
    rows = MemoryRows(x, None, given, drop=missing == "drop") if x.count > 1 else None
    if rows and (median := median_in_place(rows)):
        warn_dropped(median.dropped, x.rows)
        return median.point
    values, w = _to_points(x, given, missing)
    median = median_of_copy(values, w, weighted=given is not None)
    if not median.converged:
        warn_unconverged(MAX_STEPS, MAX_STEPS + 1)
    return median.point


def _to_points(x: Columns, given: Columns | None, missing: str) -> tuple[Array, Array]:
    """Return a (d, n) copy of the complete points of positive weight, and their weights."""
    values = np.ascontiguousarray(x.take(slice(None)).T)
    w = given.vector() if given else np.ones(x.rows)
    complete = np.isfinite(values).all(axis=0) & np.isfinite(w)
    if (used := complete & (w > 0)).all():
        return values, w
    raise_first_fault((x, given), nan_allowed=missing == "drop")
    if not used.any():
        raise NoRowsError
    warn_dropped(x.rows - int(complete.sum()), x.rows)
    return values.compress(used, axis=1), w[used]
