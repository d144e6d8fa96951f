"""Sums of a fit's scores by group, for clustered covariances.

Each task of a pass adds to a table of its own, so the sums do not depend on the number of threads.
A table has a row of `table_width` floats for each group: the p sums, and last the number, counting
from 1, of one of the group's rows in the fit. The scores are not whitened. Each is a shifted column
over its pivot in R, times the weighted residual.
"""

from llvmlite import ir

from ..engine.layout import HIGH, PANEL, ROOT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra
from ..jit import Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    intrinsic,
    loop,
    prefetch,
    read,
    transpose,
    vector,
    when,
    where,
)
from ..linear import rows as outputs
from ..linear.scores import own_planes
from .steps import row_step as ruled_row_step

#: The plan of a pass, whose address stands in the state's gradient: the rows in a task, the floats
#: in its table and the number of groupings, and then `GROUPING` integers for each of those.
TASK_ROWS, TABLE_SIZE, GROUPINGS, HEADER = range(4)
#: The address of a grouping's contiguous codes, the bytes in one, and its first float in a table.
CODES, ITEMSIZE, START, GROUPING = range(4)
#: Rows between asking for a group's sums and adding to them.
_LEAD = 24


def table_width(p: int) -> int:
    """Return the floats in a group's row of a table."""
    return (p + PANEL) & -PANEL


@traced
def _to_scores(layout: Layout, state: Floats, tile: Tile, marks: int) -> None:
    """Turn the design into scores, and put the rows' numbers in the last column of a table."""
    residuals, root = extra(layout, tile, HIGH), extra(layout, tile, ROOT)
    numbers = column(layout, tile, table_width(layout.p) - 1)
    for i in loop(0, tile.rows, PANEL):
        places = vector(range(PANEL)) + i
        used = (root.load(i, PANEL) > 0.0) & (places < tile.filled)
        residuals.store(i, where(used, residuals.load(i, PANEL) * root.load(i, PANEL), 0.0))
        numbers.store(i, where(used, (places + marks).cast("sitofp", F64), 0.0))
    for j in loop(0, layout.p):
        x, shift, unit = column(layout, tile, j), state[layout.shift + j], state[layout.inverse + j]
        for i in loop(0, tile.rows, PANEL):
            x.store(i, (x.load(i, PANEL) - shift) * residuals.load(i, PANEL) * unit)


@traced
def _find_places(layout: Layout, tile: Tile, grouping: int, places: Ints) -> None:
    """Write where each row's group lies in a table. A row that has none adds zeros to the first."""
    codes, size, start = (read(grouping + 8 * field, I64) for field in (CODES, ITEMSIZE, START))
    for i in loop(tile.filled, tile.rows):
        places[i] = start
    for width in (1, 2, 4, 8):
        for i in loop(0, where(size == width, tile.filled, 0)):
            code = read(codes + (tile.first + i) * width, ir.IntType(8 * width)).cast("sext", I64)
            places[i] = start + intrinsic("smax", code, 0) * table_width(layout.p)


@routine
@traced
def _add_scores(layout: Layout, state: Floats, tile: Tile, tables: Floats, task: int) -> None:
    """Add the scores of a tile, whose weighted residuals are in its HIGH column, to a table."""
    plan, width = state.as_ints()[layout.gradient], table_width(layout.p)
    table = tables + task * read(plan + 8 * TABLE_SIZE, I64)
    _to_scores(layout, state, tile, tile.first + 1)
    places = extra(layout, tile, HIGH).as_ints()
    for g in loop(0, read(plan + 8 * GROUPINGS, I64)):
        _find_places(layout, tile, plan + 8 * (HEADER + GROUPING * g), places)
        for i in loop(0, _LEAD):
            prefetch((table + places[i]).address)
        for i in loop(0, tile.rows, PANEL):
            sums = [table + places[i + a] for a in range(PANEL)]
            with when(i + _LEAD < tile.rows):
                for a in range(PANEL):
                    prefetch((table + places[i + a + _LEAD]).address)
                    prefetch((table + (places[i + a + _LEAD] + (width - 1))).address)
            for j in loop(0, width, PANEL):
                block = [column(layout, tile, j + a).load(i, PANEL) for a in range(PANEL)]
                for own, row in zip(sums, transpose(block), strict=True):
                    own.store(j, _combined(own.load(j, PANEL), row, width - 1 - j))


def _combined(earlier: Value, later: Value, last: Value) -> Value:
    """Return the sum of two parts of a group's row, but the greater row number in lane `last`."""
    greater = where(later > earlier, later, earlier)
    return where(vector(range(PANEL)) == last, greater, earlier + later)


@traced
def _task_rows(layout: Layout, state: Floats) -> Int:
    return read(state.as_ints()[layout.gradient] + 8 * TASK_ROWS, I64)


@routine
def linear_step(layout: Layout, state: Floats, tile: Tile, tables: Floats, job: Pass) -> None:
    """Add a tile's scores in a least-squares fit with one response."""
    outputs.row_step(layout, state, own_planes(layout, tile), extra(layout, tile, HIGH), job)
    _add_scores(layout, state, tile, tables, tile.first // _task_rows(layout, state))


@routine
def ruled_step(layout: Layout, state: Floats, tile: Tile, tables: Floats, job: Pass) -> None:
    """Add the scores that a reweighted fit's rule gives a tile."""
    ruled_row_step(layout, state, own_planes(layout, tile), extra(layout, tile, HIGH), job)
    _add_scores(layout, state, tile, tables, tile.first // _task_rows(layout, state))


@kernel
@traced
def merge_tables(count: int, size: int, width: int, first: int, end: int, tables: Floats) -> None:
    """Add the later of `count` tables to the first, for the groups from `first` to `end`."""
    for task in loop(1, count):
        for start in loop(first * width, end * width, width):
            for j in loop(0, width, PANEL):
                own, later = tables + (start + j), tables.load(task * size + start + j, PANEL)
                own.store(0, _combined(own.load(0, PANEL), later, width - 1 - j))
