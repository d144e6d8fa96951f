"""Pearson's and Spearman's correlations."""

from typing import Any, Literal

import numpy as np

from ...data.columns import to_columns
from ...data.lazy import check_in_memory, is_chunked
from ...intake.arguments import to_rows
from ...intake.arrays import array_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...solvers.toolkit.correlation import correlate, correlate_ranks
from ...support.checks import check_choice, to_flag
from ...support.types import DataLike, DesignLike, Missing
from ..warnings import warn_dropped


@takes_formula
def cor(
    X: DesignLike,
    y: DataLike | None = None,
    *,
    method: Literal["pearson", "spearman"] = "pearson",
    missing: Literal["raise", "drop", "pairwise"] = "raise",
    progress: bool | None = None,
) -> Any:  # The arguments' shapes, which no annotation shows, make it a float or a matrix.
    """Return the correlations among X's columns, or of each with each of y's.

    Parameters
    ----------
    X, y, progress
        As for `ols`, a formula and its table included. y is optional.
    method : "pearson" or "spearman"
        Spearman's is Pearson's of the ranks, where ties share their mean rank.
    missing : "raise", "drop" or "pairwise"
        "drop" leaves out each row that lacks any value. With "pairwise", each pair of columns
        takes its means and ranks from the rows that have both.

    Returns a number for two vectors, and otherwise a matrix with a row for each column of X. A
    pair with a constant column, or with fewer than two rows, gives NaN.

    >>> import fastreg as fr
    >>> round(fr.cor([1, 2, 3], [1, 3, 2]), 9)
    0.5
    >>> fr.cor([[1, 9], [2, 4], [3, None], [4, 1]], method="spearman", missing="pairwise")
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    check_choice("method", method, ("pearson", "spearman"))
    check_choice("missing", missing, ("raise", "drop", "pairwise"))
    if method == "spearman":
        check_in_memory('method="spearman"', X, y)
    rows = _to_rows(X, y, missing, progress, method == "spearman")
    if method == "pearson":
        matrix, dropped = correlate(rows, missing == "pairwise")
    else:
        matrix, dropped = correlate_ranks(rows, missing == "pairwise")
    warn_dropped(dropped, rows.x.rows)
    is_vector = rows.x.flat or (isinstance(X, str) and rows.x.count == 1)
    return matrix.item() if rows.y and rows.y.flat and is_vector else matrix


def _to_rows(X: Any, y: Any, missing: str, progress: Any, ranked: bool) -> Rows:
    """Return the rows with an intercept, whose products with the other columns are their sums."""
    if progress is not None:
        to_flag("progress", progress)
    if type(X) is type(y) is np.ndarray:  # Plain arrays need none of the intake's choices.
        return array_rows(X, y, True, None, None, missing == "drop")
    if isinstance(X, str) and missing == "pairwise":
        raise ValueError('missing="pairwise" needs the columns themselves, not a formula')
    if y is not None or isinstance(X, str):
        rule: Missing = "drop" if missing == "drop" else "raise"
        in_memory = "cor" if ranked else None
        inputs = Inputs(X=X, y=y, missing=rule, progress=progress)
        rows = to_rows(inputs, response="several", in_memory=in_memory)
        if rows.offset or not rows.x.count:
            raise ValueError("the formula of a correlation needs a term, and takes no offset")
        return rows
    if not ranked and is_chunked(X):
        from ...intake.chunked.routes import to_chunked_design

        return to_chunked_design(X, missing == "drop", progress)
    x = to_columns("X", X)
    if not (x.rows and x.count):
        raise ValueError(f"X is empty: it has {x.rows} rows and {x.count} columns")
    return MemoryRows(x, intercept=True, drop=missing == "drop")
