"""Sums of a fit's scores by group, for clustered covariances.

Each task of a pass adds to a table of its own, so the sums do not depend on the number of threads.
A table has a row of `table_width` floats for each group: the p sums, and last the number, counting
from 1, of one of the group's rows in the fit. The scores are not whitened. Each is a shifted column
over its pivot in R, times the weighted residual.
"""

from llvmlite import ir

from ..engine.layout import HIGH, LOW, PANEL, ROOT, UNREFINED, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, screen
from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    current,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    transpose,
    vector,
    when,
    where,
)
from ..linear.rows import subtract_unrefined
from ..linear.steps import subtract_fit
from .steps import row_step

#: The plan of a pass, whose address stands in the state's gradient: the rows in a task and the
#: number of groupings, and then `GROUPING` integers for each of those.
TASK_ROWS, GROUPINGS, HEADER = range(3)
#: The address of a grouping's contiguous codes, the bytes in one, the first float of its first
#: task's table, and the floats from there to the next task's.
CODES, ITEMSIZE, START, STRIDE, GROUPING = range(5)
#: Rows between asking for a group's sums and adding to them.
_LEAD = 24


def table_width(p: int) -> int:
    """Return the floats in a group's row of a table."""
    return (p + PANEL) & -PANEL


@traced
def _weigh_residuals(layout: Layout, tile: Tile, factors: Floats) -> None:
    """Put the response times `factors` in HIGH, and the rows' numbers in a table's last column."""
    residuals, high = column(layout, tile, layout.p), extra(layout, tile, HIGH)
    numbers = column(layout, tile, table_width(layout.p) - 1)
    number = Variables([(vector(range(PANEL)) + (tile.first + 1)).cast("sitofp", F64)])
    last = lift(tile.first + tile.filled).cast("sitofp", F64)
    for i in loop(0, tile.rows, PANEL):
        factor = factors.load(i, PANEL)
        used = (factor > 0.0) & (number[0] <= last)
        high.store(i, where(used, residuals.load(i, PANEL) * factor, 0.0))
        numbers.store(i, where(used, number[0], 0.0))
        number[0] += PANEL


@traced
def _find_places(tile: Tile, width: int, grouping: int, task: int, places: Ints) -> None:
    """Write where each row's group lies in a table. A row that has none adds zeros to the first."""
    codes, size, start, stride = (read(grouping + 8 * field, I64) for field in range(GROUPING))
    start += task * stride
    for item in (1, 2, 4, 8):
        for i in loop(0, where(size == item, tile.filled, 0)):
            code = read(codes + (tile.first + i) * item, ir.IntType(8 * item)).cast("sext", I64)
            places[i] = start + intrinsic("smax", code, 0) * width
    for i in loop(tile.filled, tile.rows):
        places[i] = places[0]


def _combined(earlier: Value, later: Value, last: Value) -> Value:
    """Return the sum of two parts of a group's row, but the greater row number in lane `last`."""
    greater = where(later > earlier, later, earlier)
    return where(vector(range(PANEL)) == last, greater, earlier + later)


def _add_panel(
    layout: Layout, state: Floats, tile: Tile, table: Floats, j: int, is_last: bool
) -> None:
    """Add the scores of the columns from j on. The last panel ends with the rows' numbers."""
    residuals, places = extra(layout, tile, HIGH), extra(layout, tile, LOW).as_ints()
    columns = [column(layout, tile, j + a) for a in range(PANEL)]
    shifts, table = [state[layout.shift + j + a] for a in range(PANEL)], table + j
    units = where(vector(range(PANEL)) + j < layout.p, state.load(layout.inverse + j, PANEL), 1.0)
    for i in loop(0, tile.rows, PANEL):
        with when(i + _LEAD < tile.rows):
            for a in range(PANEL):
                prefetch((table + places[i + a + _LEAD]).address)
        block, residual = [x.load(i, PANEL) for x in columns], residuals.load(i, PANEL)
        for a in range(PANEL - is_last):
            block[a] = (block[a] - shifts[a]) * residual
        for own, row in zip([places[i + a] for a in range(PANEL)], transpose(block), strict=True):
            old, row = table.load(own, PANEL), row * units
            table.store(own, _combined(old, row, lift(PANEL - 1)) if is_last else old + row)


@routine
@traced
def _add_scores(layout: Layout, state: Floats, tile: Tile, factors: Floats, table: Floats) -> None:
    """Add a tile's scores to a table. They are its design times its response and `factors`."""
    plan, width = state.as_ints()[layout.gradient], table_width(layout.p)
    task = Value(current.builder.udiv(lift(tile.first).code, read(plan + 8 * TASK_ROWS, I64).code))
    _weigh_residuals(layout, tile, factors)
    for g in loop(0, read(plan + 8 * GROUPINGS, I64)):
        grouping = plan + 8 * (HEADER + GROUPING * g)
        _find_places(tile, width, grouping, task, extra(layout, tile, LOW).as_ints())
        for j in loop(0, width - PANEL, PANEL):
            _add_panel(layout, state, tile, table, j, False)
        _add_panel(layout, state, tile, table, width - PANEL, True)


@routine
def linear_step(layout: Layout, state: Floats, tile: Tile, tables: Floats, _: Pass) -> None:
    """Add a tile's scores in a least-squares fit to its task's table."""
    screen(layout, tile)
    if layout.weights or state[layout.moved] != UNREFINED:
        subtract_fit(layout, state, tile, 0)
    else:
        subtract_unrefined(layout, state, tile, 0, 1)
    _add_scores(layout, state, tile, extra(layout, tile, WEIGHT), tables)


@routine
def ruled_step(layout: Layout, state: Floats, tile: Tile, tables: Floats, job: Pass) -> None:
    """Add the scores that a reweighted fit's rule gives a tile."""
    row_step(layout, state, tile, tables, job)  # It is asked to write nothing.
    _add_scores(layout, state, tile, extra(layout, tile, ROOT), tables)


@kernel
@traced
def merge_tables(count: int, size: int, width: int, first: int, end: int, tables: Floats) -> None:
    """Add the later of `count` tables to the first, for the groups from `first` to `end`."""
    for task in loop(1, count):
        for start in loop(first * width, end * width, width):
            for j in loop(0, width, PANEL):
                own, later = tables + (start + j), tables.load(task * size + start + j, PANEL)
                own.store(0, _combined(own.load(0, PANEL), later, width - 1 - j))
