"""Where things lie in a tile and in a model's state.

A tile holds up to `height` rows, column by column, in float64:

    [intercept] X | y | padding | weight offset hole root response scratch scratch
    ╰──── p ────╯ ╰k╯           ╰─ starts at `columns`

The state is one array of floats: the header below, then the parts that `Layout` gives offsets for.
It ends with the total of a QR pass, which is R (`pivots` rows of `columns`), each later column's
sum of squares, and the counts.
"""

from functools import lru_cache
from typing import NamedTuple

from ..jit import Floats, Ints, Record

#: Reflectors that are applied together. Columns are padded to a multiple of it.
PANEL = 4
#: Columns that take a panel's reflectors together.
SPAN = 8
#: Tiles start at, and are padded to, a multiple of this many rows.
ROW_BLOCK = 32
#: Taller tiles amortise the sums across lanes; at 384, two panels fit a 32 kB first-level cache.
MAX_HEIGHT = 384
#: Floats that describe one reflector.
NOTE = 8

# The tile's extra columns, after `columns`. HOLE is NaN at a dropped row and 0 elsewhere, ROOT is
# √weight, RESPONSE is a copy of y, and HIGH and LOW hold one double-double number for each row.
WEIGHT, OFFSET, HOLE, ROOT, RESPONSE, HIGH, LOW = range(7)
EXTRA = 7
# The state's header. EQUILIBRATED says that the columns' scales have been chosen.
RANK, CONDITION, STEPS, RECENTRED, EQUILIBRATED = range(5)
HEADER = 8
#: In `moved`, for a response whose coefficients were accurate enough as the QR pass left them.
UNREFINED = -1.0
# The counts of a QR pass.
USED, DROPPED, LOG_WEIGHTS = range(3)
COUNTS = 3


class Layout(Record):
    """The shape of a problem. Kernels index by it without checking."""

    p: int  # design columns, the intercept included
    k: int  # responses
    intercept: int
    weights: int
    offset: int
    drop: int  # leave out rows with NaN
    plain: int  # none of the last three
    filled: int  # columns that are read or implied; for new rows, that is without the responses
    pivots: int
    columns: int
    height: int
    stride: int
    pace: int  # bytes to prefetch for each row in each loop of the QR update
    # Offsets into the state.
    scale: int  # a power of two for each tile column
    shift: int  # subtracted from each scaled column before it is factorised
    norm: int  # of each shifted column, about its mean if there is an intercept
    length: int  # of each column as given
    tolerance: int  # relative rounding in each design column
    inverse: int  # 1 / R[j, j], or 0 for an aliased column
    coef: int  # k × p, in the caller's units
    coef_dd: int  # the same in scaled units, in double-double
    rss: int
    moved: int  # size of each response's last correction, 0 after the last, or UNREFINED
    gradient: int  # k × (p + 1) pairs
    factor: int
    tails: int  # from `factor`
    counts: int  # from `factor`
    state_size: int
    # Offsets into a thread's workspace.
    notes: int
    ahead: int
    work_size: int


class Tile(NamedTuple):
    """A few hundred rows in a thread's cache, with the workspace that a step needs for them."""

    data: Floats
    first: int  # position within the pass
    filled: int  # real rows
    rows: int  # rows with the padding
    extent: int  # rows in the pass
    notes: Floats  # the reflectors of the QR update in progress
    ahead: Ints  # memory to prefetch meanwhile
    team: Ints  # shared by the threads of the pass
    turn: int  # the tile's place in a pipeline, or -1


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple that is not under `count`."""
    return -(-count // multiple) * multiple


def arrange(layout: Layout, rows: int, later: int, spare: int) -> None:
    """Fill in the fields after `drop`. This runs as Python, and is also compiled for `serve`."""
    p, k = layout.p, layout.k
    layout.plain = not (layout.weights or layout.offset or layout.drop)
    layout.filled = p + later
    layout.pivots = pivots = (p + PANEL - 1) & -PANEL
    layout.columns = columns = (p + max(k, later) + PANEL - 1) & -PANEL
    affordable = max(2 * MAX_HEIGHT * pivots, 1 << 16) // columns + 1  # Many responses cut it.
    layout.height = (min(rows, affordable, MAX_HEIGHT) + ROW_BLOCK - 1) & -ROW_BLOCK
    layout.stride = layout.height + 8  # so that columns fall into different cache sets

    # Spread the next tile's traffic over the whole update. In bursts, it would stall the loops.
    loops = pivots + (pivots // PANEL) * ((2 * columns - pivots) // PANEL - 1)
    layout.pace = 1
    while layout.pace < 8 and layout.pace * loops < 7.5 * columns:
        layout.pace *= 2

    layout.scale = HEADER
    layout.shift = layout.scale + columns + EXTRA
    layout.norm = layout.shift + columns + EXTRA
    layout.length = layout.norm + columns
    layout.tolerance = layout.length + columns
    layout.inverse = layout.tolerance + columns + EXTRA
    layout.coef = layout.inverse + pivots
    layout.coef_dd = layout.coef + k * p
    layout.rss = layout.coef_dd + 2 * k * p
    layout.moved = layout.rss + k
    layout.gradient = layout.moved + k
    layout.factor = layout.gradient + 2 * k * (p + 1)
    layout.tails = pivots * columns
    layout.counts = layout.tails + columns
    layout.state_size = layout.factor + layout.counts + COUNTS

    layout.notes = layout.stride * (columns + EXTRA + spare)
    layout.ahead = layout.notes + NOTE * pivots + PANEL * SPAN
    layout.work_size = layout.ahead + 2 * columns + 32  # with room to align the tile


@lru_cache(maxsize=256)
def plan(
    rows: int,
    p: int,
    k: int,
    intercept: bool,
    weights: bool,
    offset: bool,
    drop: bool,
    later: int,
    spare: int,
) -> Layout:
    """Return the layout for tiles of at most `rows` rows.

    The state's part depends on p and k alone.

    `later` columns are read after the design: k, none for new rows, or more for a step to use.
    `spare` columns of workspace follow the extra ones.
    """
    layout = Layout(p, k, intercept, weights, offset, drop)
    arrange(layout, rows, later, spare)
    return layout
