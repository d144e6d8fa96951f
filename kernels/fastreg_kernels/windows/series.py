"""A series as kernels see it. Rows are read by position, which counts through the groups in turn.

Everything is in scaled units: each column is multiplied by a power of two.
"""

from typing import NamedTuple

from llvmlite import ir

from ..engine.readers import DTYPES, widen
from ..jit import Bool, Floats, Ints, Record, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    at_least,
    join,
    lift,
    loop,
    prefetch,
    read,
    splat,
    total,
    vector,
    when,
    where,
)
from ..maths.elementary import exp
from ..maths.exact import two_sum
from ..sparse.entries import look_up
from .factors import MASS, MEANS, PRESENT, USED
from .shape import LANES, FactorShape

#: A column's KIND is its dtype's place in this.
KINDS = (*DTYPES, *(dtype.newbyteorder() for dtype in DTYPES if dtype.itemsize > 1))
#: The KIND of a sparse block's column. ADDRESS is the block's description, and STRIDE the column.
SPARSE = len(KINDS)
# The integers that describe a column.
ADDRESS, STRIDE, KIND, CODING = range(4)
FIELDS = 4
# A column's CODING: plain numbers; numbers times a dummy that is itself in the design; or any other
# column of a factor, such as a dummy or a contrast.
NUMERIC, INTERACTION, DUMMY = range(3)
# `Series.numbers` starts with these: a time window's length, and the logarithm of the decay.
SPAN, RATE = range(2)


class Rules(Record):
    """Which rows make a window, and what to do with it."""

    groups: int
    grouped: int  # whether positions go through `order`
    has_factors: int  # whether any column's CODING is not NUMERIC
    timed: int  # whether there are `times`
    whole_times: int  # or else real ones
    window: int  # the most rows in one
    spanned: int  # whether it is also limited in time
    ticks: int  # that limit, for whole times
    decays: int
    fades_in_time: int  # or else by positions
    min_periods: int
    levels: int  # in the tree
    leaf_bits: int  # its least blocks have two to this power of positions
    stretch: int  # the most rows that a lane takes at once
    wanted: int
    width: int  # floats of output for a window
    responses: int  # in all the bands, each with a window at every row
    band_bits: int  # a band has two to this power of responses, which is 1 or LANES
    sandwich: int  # the kind of robust covariance that is wanted, or 0
    lags: int  # its longest lag, or −1 for the default
    height: int  # the room for a column of a stretch's rows; see `sandwich`


class Series(NamedTuple):
    """The caller's columns, groups and times, with the tree of factors that is built on them."""

    columns: Ints  # the slopes' columns, y, the offset and the weight, and then `band_of`
    scales: Floats  # for the same, with 1 for y and the offset, and then `response_scale`
    tolerances: Floats  # the relative rounding in each
    numbers: Floats
    order: Ints  # the row at each position
    starts: Ints  # the first position of each group, and the end of the last
    times: Floats  # by row; whole ones are int64
    tree: Floats  # see `ranges`
    levels: Ints  # each level's first node in it


@traced
def band_of(shape: FactorShape, series: Series) -> Ints:
    """Return the bytes from y's ADDRESS to each lane's own, and then how many lanes have output."""
    return series.columns + (shape.columns + 2) * FIELDS


def response_scale(shape: FactorShape, series: Series) -> Value:
    """Return the scale of each lane's response and offset."""
    return series.scales.load(shape.columns + 2, LANES)


def load_ints(x: Floats, index: Value | int) -> Value:
    """Return a vector of integers that is kept among floats."""
    return x.load(index, LANES).cast("bitcast", I64)


def store_ints(x: Floats, index: Value | int, value: Value) -> None:
    """Keep a vector of integers among floats."""
    x.store(index, value.cast("bitcast", F64))


def gather(x: Floats | Ints, indexes: Value) -> Value:
    """Return x[indexes], for a vector of indexes or a single one."""
    if not indexes.lanes:
        return x[indexes]
    return join([x[indexes[lane]] for lane in range(LANES)])


def rows_at(rules: Rules, series: Series, positions: Value) -> Value:
    """Return the caller's row at each position."""
    rows = Variables([positions])
    with when(rules.grouped != 0):
        rows[0] = gather(series.order, positions)
    return rows[0]


def _gaps(rules: Rules, series: Series, later: Value, earlier: Value) -> tuple[Value, Value]:
    """Return the time between positions as a whole number and as a real one. Only one is valid."""
    a, b = (gather(series.times, rows_at(rules, series, at)) for at in (later, earlier))
    return a.cast("bitcast", I64) - b.cast("bitcast", I64), a - b


def decay(rules: Rules, series: Series, later: Value, earlier: Value) -> Value:
    """Return what is left at one position of a weight of 1 at an earlier one."""
    share = Variables([splat(1.0, LANES)])
    with when(rules.decays != 0):
        age = Variables([(later - earlier).cast("sitofp", F64)])
        with when(rules.fades_in_time != 0):
            whole, real = _gaps(rules, series, later, earlier)
            age[0] = where(rules.whole_times != 0, whole.cast("sitofp", F64), real)
        share[0] = exp(at_least(age[0], 0.0) * series.numbers[RATE])
    return share[0]


@traced
def has_expired(rules: Rules, series: Series, now: int, earlier: int) -> Bool:
    """Return whether a time window that ends at position `now` has lost an earlier one."""
    whole, real = _gaps(rules, series, now, earlier)  # type: ignore[arg-type]
    return where(rules.whole_times != 0, whole >= rules.ticks, real >= series.numbers[SPAN])


@traced
def is_tied(rules: Rules, series: Series, position: int) -> Bool:
    """Return whether a position has the time of the one before it."""
    whole, real = _gaps(rules, series, position, position - 1)  # type: ignore[arg-type]
    return where(rules.whole_times != 0, whole == 0, real == 0.0)


@traced
def _goes_back(rules: Rules, series: Series, position: int) -> Bool:
    """Return whether a position's time is earlier than that of the one before it."""
    whole, real = _gaps(rules, series, position, position - 1)  # type: ignore[arg-type]
    return where(rules.whole_times != 0, whole < 0, real < 0.0)


@kernel
def first_unsorted(rules: Rules, series: Series) -> int:
    """Return the first position at which time falls within a group, or −1."""
    for group in range(rules.groups):
        for position in range(series.starts[group] + 1, series.starts[group + 1]):
            if _goes_back(rules, series, position):
                return position
    return -1


def _read_column(column: Ints, rows: Value, apart: Value, alike: Value) -> Value:
    """Return a column's values at some rows as float64, whatever its dtype.

    Each lane's column lies so many bytes `apart` from it. If `alike`, all lanes read one value.
    """
    addresses, kind = rows * column[STRIDE] + column[ADDRESS] + apart, column[KIND]
    values = Variables([splat(0.0, LANES)])

    def fetch(size: int) -> Value:
        return join([read(addresses[lane], ir.IntType(8 * size)) for lane in range(LANES)])

    with when((kind == 0) & alike):
        values[0] = splat(read(rows[0] * column[STRIDE] + column[ADDRESS], F64), LANES)
    with when((kind == 0) & ~alike):
        values[0] = widen(fetch(8), KINDS[0])
    with when(kind != 0):
        for code, dtype in enumerate(KINDS[1:], 1):
            with when(kind == code):
                values[0] = widen(fetch(dtype.itemsize), dtype)
    with when(kind == SPARSE):
        for lane in loop(0, LANES):
            own = vector(range(LANES)) == lane
            value = look_up(column[ADDRESS], total(where(own, rows, 0)), column[STRIDE])
            values[0] = where(own, value, values[0])
    return values[0]


@traced
def prefetch_rows(shape: FactorShape, rules: Rules, series: Series, position: int) -> None:
    """Prefetch LANES rows from a position on, or a band's one. The CPU cannot foresee them."""
    row = rows_at(rules, series, lift(position))
    for j in loop(0, where(rules.band_bits == 0, shape.columns + 2, 0)):
        column = series.columns + j * FIELDS
        for ahead in range(0, LANES, 4):
            prefetch((row + ahead) * column[STRIDE] + column[ADDRESS])
    with when(rules.band_bits != 0):
        y = series.columns + (shape.columns - 1) * FIELDS
        for lane in (*range(0, LANES, 8), LANES - 1):
            prefetch(row * y[STRIDE] + y[ADDRESS] + band_of(shape, series)[lane])


@routine
@traced
def read_rows(
    shape: FactorShape, rules: Rules, series: Series, positions: Floats, row: Floats
) -> None:
    """Make `row` the head of the factor of one row in each lane, and put the offsets after it.

    A lane whose position is negative gets no row. One with a missing value has no mass.
    """
    at = load_ints(positions, 0)
    rows, means = rows_at(rules, series, where(at < 0, 0, at)), row + MEANS * LANES
    present, y = Variables([at >= 0]), shape.columns - 1
    apart = join([band_of(shape, series)[lane] for lane in range(LANES)])
    for j in loop(0, shape.columns + 2):
        column = series.columns + j * FIELDS
        alike = ((column[STRIDE] == 0) | (rules.band_bits != 0)) & (j != y)
        value = _read_column(column, rows, where(j == y, apart, 0), alike)
        present[0] &= value == value
        means.store(2 * j * LANES, value * series.scales[j])
        means.store((2 * j + 1) * LANES, splat(0.0, LANES))
    response, offset, weight = (means.load(2 * (y + a) * LANES, LANES) for a in range(3))
    response, offset = (part * response_scale(shape, series) for part in (response, offset))
    means.store(2 * (y + 1) * LANES, offset)
    for half, part in enumerate(two_sum(response, -offset)):
        means.store((2 * y + half) * LANES, part)
    row.store(MASS * LANES, where(present[0], weight, 0.0))
    row.store(USED * LANES, where(present[0] & (weight > 0.0), 1.0, 0.0))
    row.store(PRESENT * LANES, where(present[0], 1.0, 0.0))
