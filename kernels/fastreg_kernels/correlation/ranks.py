"""Ranks from a sorted order, which is found once and serves every subset of the rows."""

import math

from ..engine.sweep import clear
from ..engine.vectors import inner
from ..jit import Floats, Ints, kernel


@kernel
def rank_rows(rows: int, x: Floats, order: Ints, partner: Floats, out: Floats) -> None:
    """Rank x among the rows where neither it nor `partner` is NaN. Other rows get 0.

    `order` sorts x, with NaN last. Ties share their mean rank, and the ranks are centred.
    """
    count = 0
    for i in range(rows):
        count += (x[i] == x[i]) & (partner[i] == partner[i])
    clear(out, rows)
    below, start = 0, 0
    while below < count and start < rows:
        end, tied, value = start, 0, x[order[start]]
        while end < rows and (end == start or x[order[end]] == value):
            tied += partner[order[end]] == partner[order[end]]
            end += 1
        for i in range(start, end):
            present = partner[order[i]] == partner[order[i]]
            out[order[i]] = (below + (tied - count) / 2) * present
        below, start = below + tied, end


@kernel
def correlate_pair(
    rows: int, x: Floats, x_order: Ints, y: Floats, y_order: Ints, work: Floats
) -> float:
    """Return Spearman's correlation over the rows that have both. `work` holds two columns."""
    a, b = work, work + rows
    rank_rows(rows, x, x_order, y, a)
    rank_rows(rows, y, y_order, x, b)
    return inner(rows, a, b) / math.sqrt(inner(rows, a, a) * inner(rows, b, b))
