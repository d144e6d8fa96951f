"""One pass over rows. Every thread runs `sweep`, and takes runs of rows until none is left.

A model supplies a *step*, which does its work on one tile, and a *merge* for the totals of two
tasks. Tasks and the tree that merges them depend on the data's shape alone, so the result is
the same to the bit for any number of threads.

Totals that are too large to copy are shared in a *pipeline* instead: each task is one tile, and it
follows the tile before it through R, block by block.
"""

from ..jit import Floats, Ints, Record, indirect, kernel, routine, traced
from ..jit.simd import Variables, intrinsic, lift, loop, where
from .layout import ROW_BLOCK, Layout, Tile
from .readers import (
    ADDRESS,
    BLOCK,
    COLUMN_STRIDE,
    COUNT,
    ITEMSIZE,
    READER,
    ROW_STRIDE,
    read_block,
)
from .team import CANCELLED, CHECKSUM, COUNTERS, NEXT, fetch_add, peek
from .tiles import complete
from .vectors import as_ints


class Pass(Record):
    """A step as kernels take it: what a pass is to do with each tile."""

    step: int  # address of a `run_step`
    merge: int  # address of a `run_merge`, or 0
    size: int  # floats in a total
    shifted: int  # whether the step wants its columns shifted already
    option: int  # for the step's own use
    pipelined: int
    rule: int  # address of a routine that the step calls, or 0
    skip: int  # rows to pass over after each tile, for a sample


@indirect
def run_step(
    step: int, layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass
) -> None:
    """Add a tile to a total or, in a pass whose totals have no size, write its rows of output."""


@indirect
def run_merge(merge: int, layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Add `other` to `total`."""


@traced
def aligned(work: Floats) -> Floats:
    """Return the part of a workspace that starts on a cache line."""
    return work + ((-work.address & 63) >> 3)


@routine
def spare_tile(layout: Layout, work: Floats, team: Ints) -> Tile:
    """Return an empty tile in a thread's workspace, with nothing to prefetch."""
    data = aligned(work)
    ahead = as_ints(data + layout.ahead)
    ahead[0] = ahead[1] = 0
    return Tile(data, 0, 0, 0, 0, data + layout.notes, ahead, team, -1)


@traced
def clear(x: Floats, size: int) -> None:
    """Set the first floats of a span to zero."""
    for i in loop(0, size):
        x[i] = 0.0


@traced
def _look_ahead(layout: Layout, descriptors: Ints, tile: Tile, start: int, rows: int) -> None:
    """List the strips of memory that hold the given rows, for the step to prefetch.

    ahead[0] is the place of the next strip and ahead[1] that of the last, a harmless one.
    """
    end, limit = Variables([lift(2)]), 2 * layout.columns + 8
    for b in loop(0, where(rows > 0, descriptors[0], 0)):
        block = descriptors + (1 + BLOCK * b)
        down, size, count = block[ROW_STRIDE], block[ITEMSIZE], block[COUNT]
        dense = (down > 0) & (down <= 16 * count) & ((block[COLUMN_STRIDE] > 0) | (count == 1))
        by_column = (down == size) & (count > 1)
        step = where(by_column, block[COLUMN_STRIDE], 8 * tile.rows)
        strips = Variables([where(by_column, count, 0)])
        for _ in loop(0, where(dense & (by_column ^ 1), rows * down, 0), 8 * tile.rows):
            strips[0] += 1
        for s in loop(0, intrinsic("smin", strips[0], limit - end[0])):
            tile.ahead[end[0]] = block[ADDRESS] + start * down + s * step
            end[0] += 1
    tile.ahead[0], tile.ahead[1], tile.ahead[end[0]] = 2 * 8, end[0] * 8, tile.data.address


@kernel
def sweep(
    layout: Layout,
    descriptors: Ints,
    state: Floats,
    job: Pass,
    start: int,
    stop: int,
    task_rows: int,
    totals: Floats,
    team: Ints,
    work: Floats,
) -> None:
    """Run `job` over rows `start` to `stop`. The result is left in the first of `totals`."""
    tile = spare_tile(layout, work, team)
    data, notes, ahead = tile.data, tile.notes, tile.ahead
    tasks = (stop - start + task_rows - 1) // task_rows
    size, last = 0 if job.pipelined else job.size, -1
    while True:
        task = fetch_add(team, NEXT, 1)
        if task >= tasks:
            return
        total, turn = totals + task * size, task if job.pipelined else -1
        clear(total, size)
        row = start + task * task_rows
        end, checksum = min(row + task_rows, stop), 0
        while row < end:
            if peek(team, CANCELLED):
                return
            filled = min(layout.height, end - row)
            rows = (filled + ROW_BLOCK - 1) & -ROW_BLOCK
            tile = Tile(data, row - start, filled, rows, stop - start, notes, ahead, team, turn)
            for b in range(descriptors[0]):
                block = descriptors + (1 + BLOCK * b)
                checksum += read_block(block[READER], layout, state, tile, block, row, job.shifted)
            complete(layout, tile)
            row += filled + job.skip
            coming, limit = row, end
            if job.pipelined:  # Threads take turns, so the next tile is as far on as this one was.
                coming, limit, last = start + (2 * task - last) * task_rows, stop, task
            _look_ahead(layout, descriptors, tile, coming, min(layout.height, limit - coming))
            run_step(job.step, layout, state, tile, total, job)
        fetch_add(team, CHECKSUM, checksum)

        # Climb the tree. Whoever finishes the second half of a pair merges it.
        gap = 1
        while job.merge and gap < tasks:
            task &= -2 * gap
            if task + gap < tasks:
                if fetch_add(team, COUNTERS + task + gap, 1) == 0:
                    break
                total = totals + task * size
                run_merge(job.merge, layout, tile, total, total + gap * size)
            gap *= 2


@kernel
def pass_once(
    layout: Layout,
    descriptors: Ints,
    state: Floats,
    rows: int,
    job: Pass,
    total: Floats,
    work: Floats,
) -> None:
    """Sweep the first rows on this thread. The counters and checksum follow the descriptors."""
    team = descriptors + (1 + BLOCK * descriptors[0])
    team[NEXT] = team[CHECKSUM] = 0
    sweep(layout, descriptors, state, job, 0, rows, rows, total, team, work)


@kernel
def merge_totals(
    layout: Layout, merge: int, total: Floats, other: Floats, team: Ints, work: Floats
) -> None:
    """Add `other` to `total` by the `run_merge` at that address."""
    run_merge(merge, layout, spare_tile(layout, work, team), total, other)
