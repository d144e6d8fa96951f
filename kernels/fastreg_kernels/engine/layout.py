"""Where things lie in a tile and in a model's state.

A tile holds up to `height` rows, column by column, in float64:

    [intercept] X | y | padding | weight offset hole root response scratch scratch
    ╰──── p ────╯ ╰k╯           ╰─ starts at `columns`

The state is one array of floats: the header below, then the parts that `Layout` gives offsets for.
It ends with the total of a fold, which is R (`pivots` rows of `columns`), each later column's sum
of squares, and the counts.
"""

from functools import lru_cache
from typing import NamedTuple

from ..jit import Floats, Ints, Record

#: Reflectors that are applied together. Columns are padded to a multiple of it.
PANEL = 4
#: Tiles start at, and are padded to, a multiple of this many rows.
ROW_BLOCK = 32
#: Taller tiles amortise the sums across lanes; at 384, two panels fit a 32 kB first-level cache.
MAX_HEIGHT = 384
#: Floats that describe one reflector.
NOTE = 8

# The tile's extra columns, after `columns`.
WEIGHT, OFFSET, HOLE, ROOT, RESPONSE, HIGH, LOW = range(7)
EXTRA = 7
# The state's header.
RANK, CONDITION, STEPS, RECENTRED, SURVEYED = range(5)
HEADER = 8
# The counts of a fold.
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
    pace: int  # bytes to prefetch for each row in each loop of the fold
    # Offsets into the state.
    scale: int  # a power of two for each tile column
    shift: int  # subtracted from each scaled column before it is folded
    norm: int  # of each shifted column, about its mean if there is an intercept
    length: int  # of each column as given
    tolerance: int  # relative rounding in each design column
    inverse: int  # 1 / R[j, j], or 0 for an aliased column
    coef: int  # k × p, in the caller's units
    exact: int  # the same in scaled units, as pairs of floats
    rss: int
    moved: int  # size of each response's last correction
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
    """Rows on their way through a pass, and the thread's means of handling them."""

    data: Floats
    first: int  # position within the pass
    filled: int  # real rows
    rows: int  # rows with the padding
    extent: int  # rows in the pass
    notes: Floats  # the reflectors of the fold in progress
    ahead: Ints  # memory to prefetch meanwhile
    team: Ints  # shared by the threads of the pass
    turn: int  # the tile's place in a relay, or -1


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _height(pivots: int, columns: int) -> int:
    """Many responses make a tile short."""
    budget = max(2 * MAX_HEIGHT * pivots, 1 << 16)
    return min(MAX_HEIGHT, round_up(budget // columns + 1, ROW_BLOCK))


def _pace(pivots: int, columns: int) -> int:
    """Spread the next tile's traffic over the whole fold. In bursts, it would stall the loops."""
    loops = pivots + (pivots // PANEL) * ((2 * columns - pivots) // PANEL - 1)
    return next((pace for pace in (1, 2, 4) if pace * loops >= 7.5 * columns), 8)


@lru_cache(maxsize=256)
def plan(
    rows: int, p: int, k: int, intercept: bool, weights: bool, offset: bool, drop: bool,
    later: int, spare: int,
) -> Layout:  # fmt: skip
    """The layout for tiles of at most `rows` rows. The state's part depends on p and k alone.

    `later` columns are read after the design: k, none for new rows, or more for a step to use.
    `spare` columns of workspace follow the extra ones.
    """
    pivots, columns = round_up(p, PANEL), round_up(p + max(k, later), PANEL)
    height = min(round_up(rows, ROW_BLOCK), _height(pivots, columns))
    stride = height + 8  # so that columns fall into different cache sets
    tails = pivots * columns
    sizes = {
        "scale": columns + EXTRA,
        "shift": columns + EXTRA,
        "norm": columns,
        "length": columns,
        "tolerance": columns + EXTRA,
        "inverse": pivots,
        "coef": k * p,
        "exact": 2 * k * p,
        "rss": k,
        "moved": k,
        "gradient": 2 * k * (p + 1),
        "factor": tails + columns + COUNTS,
    }
    offsets, end = {}, HEADER
    for name, size in sizes.items():
        offsets[name], end = end, end + size
    notes = stride * (columns + EXTRA + spare)
    ahead = notes + NOTE * pivots
    return Layout(
        p=p,
        k=k,
        intercept=intercept,
        weights=weights,
        offset=offset,
        drop=drop,
        plain=not (weights or offset or drop),
        filled=p + later,
        pivots=pivots,
        columns=columns,
        height=height,
        stride=stride,
        pace=_pace(pivots, columns),
        **offsets,
        tails=tails,
        counts=tails + columns,
        state_size=end,
        notes=notes,
        ahead=ahead,
        work_size=ahead + 2 * columns + 32,  # with room to align the tile
    )
