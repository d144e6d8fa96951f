"""Kernels that sum rows by group, and over runs of consecutive rows.

A block holds `p` values for each of its rows in turn.
"""

import math

from ..engine.grouping import _item
from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy
from ..jit import Floats, Ints, Strided, kernel, traced
from ..jit.simd import prefetch
from .scores import along_row

#: Rows between asking for a group's sums and adding to them.
_LEAD = 16


@traced
def _add_row(p: int, to: Floats, factor: float, x: Floats, coming: Floats) -> None:
    """Add a multiple of x to a group's sums, and ask for those of a group that is `coming`."""
    for at in (0, p - 1):
        prefetch((coming + at).address)
    for j, lanes in along_row(p):
        to.store(j, to.load(j, lanes) + x.load(j, lanes) * factor)


@kernel
def add_by_group(
    start: int,
    stop: int,
    p: int,
    x: Floats,
    weights: Floats,
    factors: Floats,
    codes: Strided,
    sums: Floats,
    examples: Ints,
) -> None:
    """Add a block's rows of positive weight, times their factors, to the sums of their groups.

    The block has the rows of `codes` from `start` to `stop`. `examples` gets the number, from 1,
    of one such row in each group.
    """
    for i in range(stop - start):
        if weights[i] > 0:
            group = max(_item(codes, start + i), 0)
            coming = max(_item(codes, min(start + i + _LEAD, stop - 1)), 0)
            _add_row(p, sums + group * p, factors[i], x + i * p, sums + coming * p)
            examples[group] = start + i + 1


@traced
def _slide(p: int, x: Floats, factor: float, leaving: Floats, sums: Floats, out: Floats) -> None:
    """Put a multiple of x in the place of the row that is `leaving` a run, and write the sum."""
    for j, lanes in along_row(p):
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

    `edges` are those of `sum_runs`, after it has `seen` so many rows.
    """
    share = 1 / math.sqrt(lags + 1)
    clear(out, (2 * lags + rows) * p)
    for i in range(lags):
        heads, tails = out + i * p, out + (lags + i) * p
        if i:
            copy(p, heads, heads + -p)
        add_multiple(p, heads, share, edges + i * p)
        if i < seen:  # The runs that reach past both ends are among the heads.
            if i:
                copy(p, tails, tails + -p)
            add_multiple(p, tails, share, edges + (lags + (seen - 1 - i) % (lags + 1)) * p)
    add_multiple(rows * p, out + 2 * lags * p, share, inner)
