"""The triangular factor R of some rows: the steps that make it, and its inverse."""

import numpy as np

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.engine.layout import COUNTS, OFFSET, ROW_BLOCK, Layout, round_up
from fastreg_kernels.engine.peaks import merge_peaks, peak_step
from fastreg_kernels.engine.triangular import invert, unshift
from fastreg_kernels.linear import steps
from fastreg_kernels.sparse.factor import PANEL, eliminate

from ..data.columns import Array
from .base import Rows
from .schedule import PIPELINE_COLUMNS
from .step import Step

#: Past this, inverting R is worth waking LAPACK's threads.
_FEW_COLUMNS = 512


def qr_step(layout: Layout) -> Step:
    """Return the step that updates R by Householder reflections, a tile of rows at a time.

    Factors of separate runs of rows are merged, as in TSQR (Demmel, Grigori, Hoemmen and Langou,
    2012).
    """
    return Step(
        steps.plain_qr_step if layout.plain else steps.weighted_qr_step,
        cost=layout.columns * (0.5 + 0.02 * layout.pivots),
        merge=merge_factors,
        size=layout.counts + COUNTS,
        shifted=bool(layout.plain),
        pipelined=layout.pivots > PIPELINE_COLUMNS,
    )


def find_peaks(rows: Rows, state: Array) -> Array:
    """Return the largest absolute value in each of a tile's columns, up to the offset."""
    peaks = np.empty(rows.layout.columns + OFFSET + 1)
    rows.reduce(Step(peak_step, 0.5 * len(peaks), merge_peaks, len(peaks)), state, peaks)
    return peaks


def factor_of(layout: Layout, state: Array) -> Array:
    """Return [R, Qᵀy] of the scaled and shifted columns, as a view of the state."""
    factor = state[layout.factor : layout.factor + layout.p * layout.columns]
    return factor.reshape(layout.p, layout.columns)[:, : layout.p + layout.k]


def invert_factor(layout: Layout, state: Array, shifted: bool) -> Array:
    """Return R⁻¹ for the scaled columns, which may be `shifted` too. Aliased rows are zero."""
    p = layout.p
    if p > _FEW_COLUMNS:
        from scipy.linalg.lapack import dtrtri

        kept = state[layout.inverse :][:p] != 0
        inverse, aliased = factor_of(layout, state)[:, :p] * kept, np.flatnonzero(~kept)
        inverse[aliased], inverse[aliased, aliased] = 0, 1
        inverse = np.ascontiguousarray(dtrtri(inverse.T, lower=True, overwrite_c=True)[0].T)
        inverse[aliased] = 0
    else:
        stride, inverse = round_up(p, ROW_BLOCK) + 8, np.empty((p, p))
        invert(layout, state, np.zeros((layout.pivots + 1) * stride), stride, inverse)
    if not shifted:
        unshift(layout, state, inverse)
    return inverse


def column_squares(matrix: Array) -> Array:
    """Return the sum of squares of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)


def eliminate_all(count: int, side: int, u: Array, least: Array) -> None:
    """Overwrite a Gram matrix with its Cholesky factor, with zeros for pivots under `least`.

    It goes a panel at a time, so that Ctrl-C is heard.
    """
    for first in range(0, count, PANEL):
        eliminate(count, side, u, least, first)
