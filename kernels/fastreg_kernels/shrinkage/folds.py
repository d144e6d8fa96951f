"""Dealing rows to the folds of a cross-validation, each of which keeps its own factor."""

from ..engine.householder import merge_factors
from ..engine.layout import COUNTS, ROW_BLOCK, Layout, Tile
from ..engine.sweep import Pass, run_step
from ..jit import Floats, Ints, kernel, routine


@routine
def fold_of(item: int, folds: int) -> int:
    """Return an item's fold. Items go round the folds, from a pseudo-random one in each round.

    So each fold has its share of every stretch of sorted data, and no period in the data can
    line up with the folds.
    """
    turn = item // folds
    bits = (turn * 0x2545F491 + 0x3C6EF372) & 0x7FFFFFFF
    bits = ((bits ^ bits >> 15) * 0x2C1B3C6D) & 0x7FFFFFFF
    bits = ((bits ^ bits >> 12) * 0x297A2D39) & 0x7FFFFFFF
    return (item + (bits ^ bits >> 15)) % folds


@kernel
def deal(items: int, folds: int, out: Ints) -> None:
    """Write the fold of each item."""
    for item in range(items):
        out[item] = fold_of(item, folds)


@routine
def deal_step(layout: Layout, state: Floats, tile: Tile, totals: Floats, job: Pass) -> None:
    """Deal runs of `job.option` rows to the folds, whose factors the step `job.rule` updates.

    The first float of `totals` is the number of folds, for the merge. After the state comes the
    number of the pass's first row.
    """
    size = layout.counts + COUNTS
    folds, top = (job.size - 1) // size, 0
    totals[0], first = folds, tile.first + int(state[layout.state_size])
    while top < tile.filled:
        run = (first + top) // job.option
        end = min(((run + 1) * job.option - first + ROW_BLOCK - 1) & -ROW_BLOCK, tile.rows)
        filled = min(end, tile.filled) - top
        piece = Tile(
            tile.data + top, 0, filled, end - top, 0, tile.notes, tile.ahead, tile.team, -1
        )
        run_step(job.rule, layout, state, piece, totals + (1 + fold_of(run, folds) * size), job)
        top = end


@routine
def merge_folds(layout: Layout, spare: Tile, totals: Floats, other: Floats) -> None:
    """Merge two totals of `deal_step`, each fold's factor with its like."""
    totals[0] = max(totals[0], other[0])
    for fold in range(int(totals[0])):
        at = 1 + fold * (layout.counts + COUNTS)
        merge_factors(layout, spare, totals + at, other + at)
