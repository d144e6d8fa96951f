"""The triangular factor R of some rows: the steps that make it, and its inverse."""

from typing import Any

import numpy as np

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.engine.layout import COUNTS, OFFSET, WEIGHT, Layout
from fastreg_kernels.engine.peaks import merge_peaks, peak_step
from fastreg_kernels.engine.rank import LANES
from fastreg_kernels.engine.triangular import unshift
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import cholesky, steps

from ..data.columns import Array
from .base import Rows
from .schedule import PIPELINE_COLUMNS, run_team
from .step import Step

#: The most that a Cholesky factor may magnify rounding, if standard errors are to keep 14 digits.
MOST_LOSS = 160.0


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
    factor = state[layout.factor : layout.factor + layout.tails]
    return factor.reshape(-1, layout.columns)[: layout.p, : layout.p + layout.k]


def weight_scale_at(layout: Layout) -> int:
    """Return where a state has the power of four that multiplies the weights."""
    return layout.scale + layout.columns + WEIGHT


def invert_triangle(count: int, side: int, r: Array, inverse_pivots: Array) -> Array:
    """Return the inverse of an upper triangle in rows of `side` floats, less aliased columns."""
    inverse = np.empty((count, count))
    _run_blocks(cholesky.invert, (count, side, r, inverse_pivots, inverse))
    return inverse


def invert_factor(layout: Layout, state: Array, shifted: bool) -> Array:
    """Return R⁻¹ for the scaled columns, which may be `shifted` too. Aliased rows are zero."""
    r, pivots = state[layout.factor :], state[layout.inverse :]
    inverse = invert_triangle(layout.p, layout.columns, r, pivots)
    if not shifted:
        unshift(layout, state, inverse)
    return inverse


def column_squares(matrix: Array) -> Array:
    """Return the sum of squares of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)


def eliminate_all(count: int, side: int, u: Array, least: Array) -> None:
    """Overwrite a Gram matrix with its Cholesky factor, with zeros for pivots under `least`."""
    _run_blocks(cholesky.eliminate, (count, side, u, least))


def keeps_digits(gram: Array, u: Array, squares: Array, loss: float = MOST_LOSS) -> bool:
    """Return whether `u`, the Cholesky factor of `gram`, magnifies rounding by at most `loss`.

    `squares` is the diagonal D of that matrix G as it was summed, before anything was taken from
    it. The loss is the greatest eigenvalue of D G⁻¹, so it is small enough exactly if G − D / loss
    has a Cholesky factor too (Rump, 2006). Columns without a pivot in `u` are not judged.
    """
    count, side = len(squares), gram.shape[1]
    lowered, is_kept = gram[:count].flatten(), u.diagonal()[:count] > 0
    pivots = lowered[:: side + 1]
    pivots -= squares / loss
    eliminate_all(count, side, lowered, np.where(is_kept, 0.0, np.inf))
    return bool(np.count_nonzero(pivots) == np.count_nonzero(is_kept))


def estimate_loss(u: Array, squares: Array) -> float:
    """Return an estimate, from below, of the loss that `keeps_digits` bounds."""
    count = len(squares)
    return float(cholesky.greatest_loss(count, u.shape[1], u, squares, np.empty(LANES * count)))


def _run_blocks(kernel: Compiled, shared: tuple[Any, ...]) -> None:
    """Run a kernel that takes n³/3 operations on blocks of a matrix of order n = `shared[0]`."""
    blocks = 1 + shared[0] // cholesky.BLOCK_ROWS
    run_team(kernel, shared, blocks, blocks, shared[0] ** 3 / 100)


def power_of_two(sizes: Any) -> Array:
    """Return a power of two near each size, by which it can be divided without rounding."""
    return np.ldexp(1.0, np.frexp(sizes)[1] - 1)
