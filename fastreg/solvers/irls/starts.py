"""Starting points for an S-estimator, of which at least one should be free of outliers.

Exact fits to random subsets (Rousseeuw, 1984) find any kind of outlier, but only with a few
columns. Fits to the central half of the rows (Hubert, Rousseeuw and Verdonck, 2012) find those that
lie far from the rest, with any number of columns. Outliers that are so many that they move the
centre show as a second cluster in some projection (Peña and Prieto, 2001).
"""

from collections.abc import Iterator

import numpy as np

from fastreg_kernels.irls.clean_rows import CLIMBS, CONCENTRATIONS
from fastreg_kernels.irls.clean_rows import FAINT as FAINT
from fastreg_kernels.irls.subsets import fit_subset

from ...data.columns import Array, Columns
from ...data.sparse import Sparse, from_entries
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...support.jobs import even_cuts, run_jobs
from ..solution import least_squares

#: The search for two clusters starts from at most this many directions.
_DIRECTIONS = 40
#: A thread takes the random subsets that have about this many values between them.
_JOB_VALUES = 1 << 17


def copy_rows(rows: Rows, kept: Array) -> Sparse:
    """Return [X, y − offset] compressed, with the intercept, and no column that is not `kept`."""
    assert rows.y is not None
    n, y = rows.x.rows, rows.y.vector() - rows.row_offsets()
    parts, first = [], 0
    for block, count in (*[(np.ones(n), 1)] * rows.intercept, *rows.x.blocks, (y, 1)):
        at, codes, values = block.entries() if isinstance(block, Sparse) else _entries(block, n)
        parts.append((at, codes + first, values))
        first += count
    at, codes, values = map(np.concatenate, zip(*parts, strict=True))
    wanted = np.append(kept, True)[codes] & (values != 0)
    return from_entries((n, first), at[wanted], codes[wanted], values[wanted])


def compress(matrix: Array) -> Sparse:
    """Return a dense matrix as compressed rows."""
    return from_entries(matrix.shape, *_entries(matrix, len(matrix)))


def _entries(block: Array, rows: int) -> tuple[Array, Array, Array]:
    matrix = block.reshape(rows, -1)
    at, codes = np.nonzero(matrix)
    return at, codes, matrix[at, codes]


def split_columns(data: Sparse) -> tuple[Array, tuple[Array, Array, Array]]:
    """Return the columns that are at least half full, and the entries of the others."""
    at, codes, values = data.entries()
    is_full = 2 * np.bincount(codes, minlength=data.width) >= data.rows
    full, inside = np.zeros((data.rows, np.count_nonzero(is_full))), is_full[codes]
    full[at[inside], (np.cumsum(is_full) - 1)[codes[inside]]] = values[inside]
    return full, (at[~inside], codes[~inside], values[~inside])


def fit_to_rows(rows: Rows, chosen: Array) -> Array:
    """Return the least-squares coefficients of the rows where `chosen` is true."""
    part = least_squares(rows.reweighted(rows.row_weights() * (chosen + FAINT)))
    return np.nan_to_num(part.coefficients(flat=True))


def likely_clean_rows(data: Sparse) -> list[Array]:
    """Return masks of rows of [X, y], each of which leaves out one kind of outlier."""
    full, (at, codes, _) = split_columns(data)
    gaps = full - np.median(full, axis=0)
    spreads = np.median(np.abs(gaps), axis=0)
    varies = spreads > 0  # unlike a dummy
    with np.errstate(over="ignore"):
        standardised = np.clip(gaps[:, varies] / spreads[varies], -1e6, 1e6)
    if not varies.any():
        return []
    unusual, columns = np.nonzero(gaps[:, ~varies])
    at, codes = np.append(at, unusual), np.append(codes, data.width + columns)
    found, codes = np.unique(codes, return_inverse=True)
    dummies = from_entries((data.rows, len(found)), at, codes, np.ones(len(at)))
    return [*_central_halves(standardised), *_two_clusters(standardised, dummies)]


def _central_halves(gaps: Array) -> Iterator[Array]:
    """Yield the half of the standardised rows that is nearest the medians, by several measures."""
    half = min((len(gaps) + gaps.shape[1] + 1) // 2, len(gaps))

    def nearest(distances: Array) -> Array:
        return distances <= np.partition(distances, half - 1)[half - 1]

    points = MemoryRows(Columns("X", gaps), Columns("y", gaps[:, -1]), intercept=True)
    sizes = np.abs(gaps)
    for distances in (sizes.max(axis=1), sizes[:, -1], np.einsum("ij,ij->i", gaps, gaps)):
        yield (chosen := nearest(distances))
        for _ in range(CONCENTRATIONS):  # Mahalanobis distances see what no single column shows.
            shape = least_squares(points.reweighted(chosen + FAINT))
            chosen = nearest(shape.leverage(points))
        yield chosen


def _two_clusters(gaps: Array, dummies: Sparse) -> tuple[Array, Array]:
    """Split the rows along the direction in which they most clearly form two clusters.

    That is where the whitened rows have the greatest mean absolute value. It is climbed to from the
    columns' own directions. Clusters that the `dummies` account for are taken out first.
    """
    x = Columns.from_blocks("X", len(gaps), [(dummies, dummies.width)] if dummies.width else [])
    rows = MemoryRows(x, Columns("y", gaps), intercept=True)
    whitened = np.linalg.qr(least_squares(rows).residuals(rows).T)[0]
    directions = whitened.T @ gaps[:, :: -1 - gaps.shape[1] // _DIRECTIONS]
    for _ in range(CLIMBS):
        directions = whitened.T @ np.sign(whitened @ directions)
    above = whitened @ directions[:, np.linalg.norm(directions, axis=0).argmax()] > 0
    return above, ~above


def subset_fits(data: Sparse, rank: int, count: int) -> Array:
    """Return `count` rows of coefficients, each of which fits `rank` random rows of [X, y]."""
    rows, p, coef = data.rows, data.width - 1, np.empty((count, data.width))
    given = rows, p, rank, data.pointers, data.codes.astype(np.int64), data.values

    def draw(first: int, end: int) -> None:
        order, work = np.arange(rows + p), np.empty((p + 2) * (p + 1))
        for seed in range(first, end):
            fit_subset(*given, order, seed, work, coef[seed])

    run_jobs(even_cuts(count, count if p < 32 else 1 + _JOB_VALUES // p**2), lambda: draw, None)
    return coef[:, :p]
