"""Filling in a matrix of low rank."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from ...data.columns import Array, to_columns
from ...data.faults import raise_first_fault
from ...rows.factor import power_of_two
from ...solvers.toolkit.completion import KnownEntries, complete
from ...support.alerts import ConvergenceWarning, warn
from ...support.checks import to_at_least
from ...support.types import DataLike


def complete_matrix(M: DataLike, rank: int) -> Array:
    """Return the array of this `rank` that best fits, by least squares, M's entries other than NaN.

    Entries that cannot determine such an array raise ValueError: every row and every column needs
    `rank` of them. The problem is not convex, but exact data are recovered from about three times
    as many scattered entries as the array has degrees of freedom. If noisy entries cannot support
    the rank, the result is a penalised fit, with a `ConvergenceWarning`.

    >>> import fastreg as fr
    >>> fr.complete_matrix([[1, 2], [2, 4], [3, None]], rank=1).round(6)
    array([[1., 2.],
           [2., 4.],
           [3., 6.]])
    """
    rank, columns = to_at_least("rank", rank, 1), to_columns("M", M)
    if columns.sparse:
        raise TypeError("M must be dense, with NaN for the unknown entries, and not sparse")
    if columns.flat or rank > min(columns.rows, columns.count):
        shape = (columns.rows,) if columns.flat else (columns.rows, columns.count)
        raise ValueError(f"M must be a matrix with sides of at least rank={rank}, but is {shape}")
    raise_first_fault([columns], nan_allowed=True)
    matrix = columns.take(slice(None))
    known = ~np.isnan(matrix)
    unit = power_of_two(np.abs(values := matrix[known]).max(initial=0))
    entries = KnownEntries(known, values / unit)
    _check_pattern(entries, rank)
    if known.all() or not values.any():  # Eckart and Young (1936)
        u, sizes, vt = np.linalg.svd(np.nan_to_num(matrix) / unit, full_matrices=False)
        return u[:, :rank] * sizes[:rank] @ vt[:rank] * unit
    found, converged = complete(entries, rank)
    if not converged:
        warn(
            f"the fit of rank {rank} did not converge, as happens if the entries are too few or "
            "too noisy for that rank, so the result is a penalised fit; try a lower one",
            ConvergenceWarning,
        )
    return np.multiply(found, unit, out=found)


def _check_pattern(entries: KnownEntries, rank: int) -> None:
    """Raise ValueError if the places of the entries leave the completion arbitrary."""
    count, needed = len(entries.values), rank * (sum(entries.shape) - rank)
    cause = f"M has too few known entries for rank={rank}"
    by_row, by_column = entries.compressed
    for side, starts in ("row", by_row.indptr), ("column", by_column.indptr):
        if (counts := np.diff(starts)).min() < rank:
            raise ValueError(f"{cause}: {side} {counts.argmin()} has {counts.min()}")
    if count < needed:
        raise ValueError(f"{cause}: it has {count:,}, and needs at least {needed:,}")
    # The graph has a node for each row and then for each column, and an edge for each entry.
    neighbours = np.concatenate([by_row.indices + entries.shape[0], by_column.indices])
    starts = np.concatenate([by_row.indptr, count + by_column.indptr[1:]])
    graph = csr_array((np.ones(2 * count), neighbours, starts), (sum(entries.shape),) * 2)
    if len(breadth_first_order(graph, 0, return_predecessors=False)) < graph.shape[0]:
        raise ValueError(f"{cause}: they fall into blocks that share no row or column")
