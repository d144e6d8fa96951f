"""Dealing rows to the folds of a cross-validation, each of which keeps its own factor."""

from ..engine.householder import merge_factors
from ..engine.layout import COUNTS, OFFSET, Layout, Tile
from ..engine.sweep import Pass, aligned, run_step
from ..engine.tiles import column
from ..engine.vectors import as_ints
from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import join, loop, splat, vector, where
from ..jit.target import WIDTH
from ..sparse.entries import entry_code

# The integers that `sort_step` finds in place of R, after a 0 that is for its rule: the address of
# each run's fold, the rows in a run and those of the first that precede the pass, the number of
# folds, the floats in each one's total, the multiple to which the rule's tiles are padded, and the
# number that the merge wants first in the totals.
CODES, RUN, LEAD, FOLDS, SIZE, PADDING, FIRST = range(1, 8)


@kernel
def deal(items: int, folds: int, out: Ints) -> None:
    """Write each item's fold. Items go round the folds, from a pseudo-random one in each round.

    So each fold has its share of every stretch of sorted data, and no period in the data can
    line up with the folds.
    """
    for item in range(items):
        bits = (item // folds * 0x2545F491 + 0x3C6EF372) & 0x7FFFFFFF
        bits = ((bits ^ bits >> 15) * 0x2C1B3C6D) & 0x7FFFFFFF
        bits = ((bits ^ bits >> 12) * 0x297A2D39) & 0x7FFFFFFF
        out[item] = (item + (bits ^ bits >> 15)) % folds


@routine
def merge_folds(layout: Layout, spare: Tile, totals: Floats, other: Floats) -> None:
    """Merge two totals of `sort_step`, each fold's factor with its like."""
    totals[0] = max(totals[0], other[0])
    for fold in range(int(totals[0])):
        at = 1 + fold * (layout.counts + COUNTS)
        merge_factors(layout, spare, totals + at, other + at)


@routine
@traced
def _gather(layout: Layout, tile: Tile, picks: Ints, piece: Tile) -> None:
    """Copy the picked rows of a tile to another, with their weights and offsets."""
    end = where(layout.plain != 0, layout.columns, layout.columns + OFFSET + 1)
    for i in loop(0, piece.rows, WIDTH):
        real = vector(range(WIDTH)) < piece.filled - i
        rows = [picks[where(i + a < piece.filled, i + a, 0)] for a in range(WIDTH)]
        for j in loop(0, end):
            values = join([column(layout, tile, j)[row] for row in rows])
            column(layout, piece, j).store(i, where(real, values, splat(0.0)))


@routine
def sort_step(layout: Layout, state: Floats, tile: Tile, totals: Floats, job: Pass) -> None:
    """Hand each fold's rows of a tile to the step `job.rule`, with that fold's total.

    After their first float and the folds' own, the totals have room for a tile and two columns.
    """
    header = as_ints(state + layout.factor)
    totals[0], padding = header[FIRST], header[PADDING]
    spare = aligned(totals + (1 + header[FOLDS] * header[SIZE]))
    codes = as_ints(spare + layout.notes)
    picks = codes + layout.stride
    run, place = divmod(header[LEAD] + tile.first, header[RUN])
    for i in range(tile.filled):
        codes[i] = entry_code(header[CODES], run)
        run, place = (run + 1, 0) if place + 1 == header[RUN] else (run, place + 1)
    for top in range(tile.filled):
        fold, count = codes[top], 0
        if fold < 0:
            continue
        for i in range(top, tile.filled):
            picks[count] = i
            count += codes[i] == fold
        for i in range(count):
            codes[picks[i]] = -1
        rows, end = (count + padding - 1) & -padding, picks[count - 1] + 1
        is_run = (end - top == count) & (top % padding == 0)
        in_place = is_run & ((rows == count) | (end == tile.filled))
        data = tile.data + top if in_place else spare
        piece = Tile(data, 0, count, rows, 0, tile.notes, tile.ahead, tile.team, -1)
        if not in_place:
            _gather(layout, tile, picks, piece)
        run_step(job.rule, layout, state, piece, totals + (1 + fold * header[SIZE]), job)
