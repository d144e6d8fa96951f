"""The small algebra of a sandwich's meat and of DFBETAS, each step of it in a single call."""

import math

from ..engine.grouping import _item
from ..engine.layout import RANK, Layout
from ..engine.pair import DESCRIPTORS
from ..engine.readers import describe
from ..engine.sweep import Pass, clear, pass_once
from ..engine.vectors import add_multiple, as_ints, copy, inner
from ..jit import Floats, Ints, Strided, kernel, traced
from ..jit.simd import fma, loop, prefetch, zeros
from ..jit.target import WIDTH
from .scores import _LEAD, _along_row, eliminate


@kernel
def factor_once(
    layout: Layout, state: Floats, x: Strided, reader: int, job: Pass, r: Floats, work: Floats
) -> None:
    """Write the p rows of R for a matrix, by the QR pass `job` on this thread.

    `work` has `DESCRIPTORS` floats and the pass's total before the usual workspace.
    """
    clear(work, DESCRIPTORS)
    descriptors, total = as_ints(work), work + DESCRIPTORS
    describe(descriptors, x, reader, 0, 0, x.rows, layout.p)
    clear(total, job.size)
    pass_once(layout, descriptors, state, x.rows, job, total, total + job.size)
    for j in range(layout.p):
        copy(layout.p, r + j * layout.p, total + j * layout.columns)


@kernel
def reciprocal_lengths(p: int, matrix: Floats, out: Floats) -> None:
    """Write one over the length of each row of a square matrix."""
    for j in range(p):
        out[j] = 1 / math.sqrt(inner(p, matrix + j * p, matrix + j * p))


@traced
def _lower_gram(rows: int, p: int, factor: Floats, gram: Floats) -> None:
    """Write FᵀF, at least in its lower triangle."""
    for a in loop(0, p):
        for j in loop(0, a + 1, WIDTH):
            sums = zeros(1)
            for i in loop(0, rows * p, p):
                sums[0] = fma(factor.load(i + j, count=p - j), factor[i + a], sums[0])
            gram.store(a * p + j, sums[0], p - j)


@kernel
def lies_between(
    layout: Layout,
    state: Floats,
    rows: int,
    factor: Floats,
    least: float,
    most: float,
    gram: Floats,
) -> bool:
    """Return whether FᵀF exceeds least·I in a fit's kept columns, with a trace of at `most` that.

    It tries an LDLᵀ factorisation, in the p² floats of `gram`. It is meant for a narrow F.
    """
    p, trace = layout.p, 0.0
    _lower_gram(rows, p, factor, gram)
    for k in range(p):
        trace += gram[k * p + k]
        gram[k * p + k] += -least if state[layout.inverse + k] else 1.0
    for k in range(p):
        if not gram[k * p + k] > 0:
            return False
        eliminate(p, k, gram)
    return rows >= state[RANK] and not trace > most


@traced
def _add_row(p: int, to: Floats, factor: float, x: Floats, coming: Floats) -> None:
    """Add a multiple of x to a group's sums, and ask for those of a group that is `coming`."""
    for at in (0, p - 1):
        prefetch((coming + at).address)
    for j, lanes in _along_row(p):
        to.store(j, to.load(j, lanes) + x.load(j, lanes) * factor)


@kernel
def add_scores_by_group(
    start: int,
    stop: int,
    p: int,
    k: int,
    whitened: Floats,
    roots: Floats,
    residuals: Floats,
    codes: Strided,
    groups: int,
    sums: Floats,
    examples: Ints,
) -> None:
    """Add a block's whitened rows times their residuals to the rows of `sums` that `codes` pick.

    The block has the rows from `start` to `stop`, and those count whose weights have positive
    `roots`. `residuals` and `sums` have a leading axis for the k responses. `examples` gets the
    number, from 1, of one such row in each group.
    """
    for i in range(stop - start):
        if roots[i] > 0:
            group = max(_item(codes, start + i), 0)
            coming = max(_item(codes, min(start + i + _LEAD, stop - 1)), 0)
            for response in range(k):
                own, residual = (
                    sums + response * groups * p,
                    residuals[response * (stop - start) + i],
                )
                _add_row(p, own + group * p, residual, whitened + i * p, own + coming * p)
            examples[group] = start + i + 1


@traced
def _slide(p: int, x: Floats, factor: float, leaving: Floats, sums: Floats, out: Floats) -> None:
    """Put a multiple of x in the place of the row that is `leaving` a run, and write the sum."""
    for j, lanes in _along_row(p):
        value = x.load(j, lanes) * factor
        summed = sums.load(j, lanes) + (value - leaving.load(j, lanes))
        for to, stored in (leaving, value), (sums, summed), (out, summed):
            to.store(j, stored)


@kernel
def sum_runs(
    rows: int,
    p: int,
    whitened: Floats,
    roots: Floats,
    residuals: Floats,
    lags: int,
    seen: int,
    edges: Floats,
    out: Floats,
) -> int:
    """Write the sum of scores for each run of lags + 1 rows that ends in a block of rows.

    Only rows with positive `roots` count. So many have been `seen`, and the new number is returned.
    `edges` starts as zeros. It keeps the first `lags` scores, the last lags + 1 in a ring, and
    their sum. `out` may be `whitened`.
    """
    ring, sums, place = edges + lags * p, edges + (2 * lags + 1) * p, seen % (lags + 1)
    for i in range(rows):
        if roots[i] > 0:
            _slide(p, whitened + i * p, residuals[i], ring + place * p, sums, out)
            if seen < lags:
                copy(p, edges + seen * p, ring + place * p)
            else:
                out = out + p
            seen, place = seen + 1, place + 1 if place < lags else 0
    return seen


@kernel
def write_all_runs(
    lags: int, seen: int, p: int, edges: Floats, rows: int, inner: Floats, out: Floats
) -> None:
    """Write the sums of the runs that reach past either end, and then `inner`, over √(lags + 1).

    `edges` are those of `sum_runs`, after more than `lags` rows.
    """
    share = 1 / math.sqrt(lags + 1)
    clear(out, (2 * lags + rows) * p)
    for i in range(lags):
        heads, tails = out + i * p, out + (lags + i) * p
        if i:
            copy(p, heads, heads + -p)
            copy(p, tails, tails + -p)
        add_multiple(p, heads, share, edges + i * p)
        add_multiple(p, tails, share, edges + (lags + (seen - 1 - i) % (lags + 1)) * p)
    add_multiple(rows * p, out + 2 * lags * p, share, inner)
