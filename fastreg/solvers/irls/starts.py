"""Starting points for an S-estimator, of which at least one should be free of outliers.

Exact fits to random subsets (Rousseeuw, 1984) find any kind of outlier, but only with a few
columns. Fits to the central half of the rows (Hubert, Rousseeuw and Verdonck, 2012) find those that
lie far from the rest, with any number of columns. Outliers that are so many that they move the
centre show as a second cluster in some projection (Peña and Prieto, 2001).
"""

from collections.abc import Iterator

import numpy as np

from fastreg_kernels.irls.subsets import fit_subset

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ..solution import least_squares

#: Rows outside a chosen set keep this weight, so that a rare column stays in its fit.
FAINT = 1e-12
#: How often a half is replaced by the half that is nearest to it in Mahalanobis distance.
_CONCENTRATIONS = 2
#: The search for two clusters starts from at most this many directions, and takes this many steps.
_DIRECTIONS, _CLIMBS = 40, 8


def copy_rows(rows: Rows, kept: Array) -> Array:
    """Return [X, y − offset], with the intercept's column, and zeros for a column not `kept`."""
    p, every = rows.layout.p, slice(None)
    assert rows.y is not None
    data = np.ones((rows.x.rows, p + 1))
    data[:, rows.intercept : p], data[:, p:] = rows.x.take(every), rows.y.take(every)
    if rows.offset is not None:
        data[:, p:] -= rows.offset.take(every)
    data[:, :p] *= kept
    return data


def fit_to_rows(rows: Rows, chosen: Array) -> Array:
    """Return the least-squares coefficients of the rows where `chosen` is true."""
    part = least_squares(rows.reweighted(rows.row_weights() * (chosen + FAINT)))
    return np.nan_to_num(part.coefficients(flat=True))


def likely_clean_rows(data: Array) -> list[Array]:
    """Return masks of rows of [X, y], each of which leaves out one kind of outlier."""
    gaps = data - np.median(data, axis=0)
    spreads = np.median(np.abs(gaps), axis=0)
    varies = spreads > 0  # unlike a dummy
    with np.errstate(over="ignore"):
        standardised = np.clip(gaps[:, varies] / spreads[varies], -1e6, 1e6)
    if not varies.any():
        return []
    dummies = np.column_stack([np.ones(len(data)), gaps[:, ~varies & gaps.any(axis=0)] != 0])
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
        for _ in range(_CONCENTRATIONS):  # Mahalanobis distances see what no single column shows.
            shape = least_squares(points.reweighted(chosen + FAINT))
            chosen = nearest(shape.leverage(points))
        yield chosen


def _two_clusters(gaps: Array, dummies: Array) -> tuple[Array, Array]:
    """Split the rows along the direction in which they most clearly form two clusters.

    That is where the whitened rows have the greatest mean absolute value. It is climbed to from the
    columns' own directions. Clusters that the `dummies` account for are taken out first.
    """
    whitened = np.linalg.qr(np.hstack([dummies, gaps]))[0][:, -gaps.shape[1] :]
    directions = whitened.T @ gaps[:, :: -1 - gaps.shape[1] // _DIRECTIONS]
    for _ in range(_CLIMBS):
        directions = whitened.T @ np.sign(whitened @ directions)
    above = whitened @ directions[:, np.linalg.norm(directions, axis=0).argmax()] > 0
    return above, ~above


def subset_fits(data: Array, rank: int, count: int) -> Array:
    """Return `count` rows of coefficients, each of which fits `rank` random rows of [X, y]."""
    rows, p = len(data), data.shape[1] - 1
    order, work, coef = np.arange(rows + p), np.empty((p + 2) * (p + 1)), np.empty((count, p + 1))
    for seed, out in enumerate(coef):
        fit_subset(rows, p, rank, data, order, seed, work, out)
    return coef[:, :p]
