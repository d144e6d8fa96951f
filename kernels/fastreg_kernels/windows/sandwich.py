"""A window's robust covariance: HC0 (White 1980), HC1, or HAC (Newey and West 1987).

Each row's *influence* on the coefficients is u = (XᵀWX)⁻¹ x·w·e, and the covariance is Σ u uᵀ.
Bartlett's weights for L lags come from first summing every run of L + 1 rows. The residuals e
change with each window, so its rows are read again: running sums of their fourth powers would
cost less in a long window, but cancel the digits of a close fit.

A lane's usable rows are *packed* once for each stretch, latest first. The windows then take turns,
and vectors run down the rows of one.
"""

import math
from collections.abc import Iterable
from functools import reduce
from operator import mul, or_
from typing import NamedTuple

from ..engine.vectors import as_ints
from ..jit import Bool, Float, Floats, Int, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    fma,
    lift,
    loop,
    splat,
    sqrt,
    total,
    vector,
    when,
    where,
    zeros,
)
from . import solve as s
from .factors import MASS, MEANS, USED, triangle_row
from .series import Rules, Series, band_of, decay, load_ints, read_rows, store_ints
from .shape import LANES, FactorShape
from .work import Work

#: The kinds of `Rules.sandwich`. HC0 is HAC with no lags.
UNADJUSTED, HC1 = 1, 2
#: A row whose leverage is this near to 1 has a residual of nothing but rounding.
_LEVERAGE_ONE = 1 - 1e-10
#: A coefficient rests on such a row if it has more than this share of its classic variance from it.
_RESTS = 1e-12
#: A combination of columns is zero if it is under this share of its terms.
_CANCELLED = 1e-4
#: A row with less of its weight left cannot keep a coefficient from resting on another row.
_FADED = 1e-5
#: Rows are packed until they have faded to the first, and summed until their fading is under the
#: second times the window's least pivot.
_GONE, _NEGLIGIBLE = 1e-290, 1e-20
#: No row is packed that is older than this, which is a little beyond `_GONE`.
HALF_LIVES = 1000
#: The vectors of rows that go through the triangular products together.
_UNROLL = 4
_BLOCK = _UNROLL * LANES
#: Flags of a block: earlier rows have not faded away; one of its own rows has a leverage of 1.
_MORE, _ALONE = 1, 2


class _Room(NamedTuple):
    """The workspace that follows the suffix factors. Long columns are `Rules.height` apart."""

    skipped: Floats  # a vector of how many packed rows are later than the window
    packed_rows: Floats  # and one of how many there are
    resting: Floats  # a vector for each coefficient: whether it rests on one row
    classic: Floats  # and one of the diagonal of (XᵀWX)⁻¹
    moves: Floats  # a block for each coefficient: √w (XᵀWX)⁻¹x at rows of leverage 1, or else 0
    centred: Floats  # a block of rows for each column
    whitened: Floats  # the same
    influence: Floats  # a long column for each coefficient
    packed: Floats  # for each lane, long columns of X, y, the weight and the position


def column_height(rows: int, lags: int) -> int:
    """Return the room for a column of so many rows, with zeros for the lags at both ends."""
    return (rows + 2 * lags + 3 * _BLOCK) // LANES * LANES


def room_size(shape: FactorShape, rules: Rules) -> int:
    """Return the floats that `write_sandwich` needs after the usual workspace."""
    small = (2 + 2 * shape.columns) * LANES + 3 * shape.columns * _BLOCK
    return small + (shape.columns + LANES * (shape.columns + 2)) * rules.height


@routine
def _divide(shape: FactorShape, rules: Rules, work: Work) -> _Room:
    """Divide the rest of a thread's memory."""
    at, block = work.suffixes + (rules.stretch + 1) * shape.size, shape.columns * _BLOCK
    classic = at + (2 + shape.columns) * LANES
    moves = classic + shape.columns * LANES
    centred = moves + block
    influence = centred + 2 * block
    packed = influence + shape.columns * rules.height
    return _Room(
        at, at + LANES, at + 2 * LANES, classic, moves, centred, centred + block, influence, packed
    )


@traced
def _select_packed(rules: Rules, series: Series, work: Work, room: _Room, back: int) -> Bool:
    """Select the row `back` places before each stretch's end. Return whether any lane has one.

    A lane stops once it has all the rows of its first window, or they have faded away.
    """
    first, end = load_ints(work.first, 0), load_ints(work.end, 0)
    at, earlier = end - back, load_ints(room.packed_rows, 0) - load_ints(room.skipped, 0)
    needed = (work.window.load(USED * LANES, LANES)).cast("fptosi", at.element)
    wanted = (first < end) & (at >= 0) & ((at > first) | (earlier < needed))
    share = decay(rules, series, where(wanted, first, 0), where(wanted, at, 0))
    wanted &= share > _GONE
    # The lanes of a band read the same row. Rows beyond a lane's needs do no harm.
    wanted |= any_of(wanted) & (rules.band_bits != 0)
    store_ints(work.x, 0, where(wanted, at, -1))
    return any_of(wanted)


@routine
def _pack(shape: FactorShape, rules: Rules, series: Series, work: Work, room: _Room) -> None:
    """Copy the rows of the stretch's windows that have a weight and no missing value."""
    skipped, counts, height = as_ints(room.skipped), as_ints(room.packed_rows), rules.height
    for lane in range(LANES):
        skipped[lane] = counts[lane] = 0
    back = 1
    while _select_packed(rules, series, work, room, back):
        read_rows(shape, rules, series, work.x, work.row)
        for lane in range(LANES):
            if work.row[USED * LANES + lane]:
                to = room.packed + (lane * (shape.columns + 2) * height + counts[lane])
                for j in range(shape.columns):
                    to[j * height] = work.row[(MEANS + 2 * j) * LANES + lane]
                to[shape.columns * height] = work.row[MASS * LANES + lane]
                position = as_ints(work.x)[lane]
                as_ints(to)[(shape.columns + 1) * height] = position
                counts[lane] += 1
                skipped[lane] += position > as_ints(work.first)[lane]
        back += 1


@traced
def _is_confined(
    shape: FactorShape, rules: Rules, b: Floats, rows: Floats, count: int, row: int
) -> Bool:
    """Return whether X·b is zero in the first `count` packed `rows`, but for one `row`."""
    sums, first = zeros(2, LANES), where(shape.intercept != 0, b[0], 0.0)
    for at in loop(0, count, LANES):
        own = Variables([splat(first, LANES), splat(abs(first), LANES)])
        for j in loop(0, shape.columns - 1):
            term = rows.load(j * rules.height + at, LANES) * b[(j + shape.intercept) * _BLOCK]
            own[0], own[1] = own[0] + term, own[1] + abs(term)
        places = vector(range(LANES)) + at
        for i, value in enumerate(own):
            sums[i] += where((places < count) & (places != row), abs(value), 0.0)
    return ~(total(sums[0]) > _CANCELLED * total(sums[1]))


@traced
def _count_unfaded(
    shape: FactorShape, rules: Rules, series: Series, now: int, rows: Floats, count: int
) -> Int:
    """Return how many of a window's packed `rows` have not _FADED by the position `now`."""
    positions, unfaded = rows + (shape.columns + 1) * rules.height, Variables([lift(0)])
    for at in loop(0, count, LANES):
        inside = vector(range(LANES)) + at < count
        own = where(inside, load_ints(positions, at), now)
        unfaded[0] += total(
            where(inside & (decay(rules, series, splat(now, LANES), own) > _FADED), 1, 0)
        )
    return unfaded[0]


@routine
def _mark_resting(
    shape: FactorShape, rules: Rules, room: _Room, lane: int, rows: Floats, count: int, done: int
) -> None:
    """Mark the coefficients that a block's rows of leverage 1 move, unless other rows bear on them.

    Any of the first `count` may do so, as they do if the leverage is only that of a wild value.
    """
    p = shape.columns - 1 + shape.intercept
    for i in range(_BLOCK):
        b, is_alone = room.moves + i, False
        for c in range(p):
            if not b[c * _BLOCK] ** 2 > _RESTS * room.classic[c * LANES + lane]:
                b[c * _BLOCK] = 0.0
            is_alone |= b[c * _BLOCK] != 0
        if is_alone and _is_confined(shape, rules, b, rows, count, done + i):
            for c in range(p):
                room.resting[c * LANES + lane] += b[c * _BLOCK] != 0


@routine
@traced
def _find_influence(
    shape: FactorShape,
    rules: Rules,
    series: Series,
    work: Work,
    room: _Room,
    lane: int,
    rows: Floats,
    count: int,
    out: Floats,
) -> Int:
    """Write the influence of a block of packed rows, of which `count` are in the lane's window.

    Return the flags _MORE and _ALONE.
    """
    height, y, parts = rules.height, shape.columns - 1, range(0, _BLOCK, LANES)
    inside = [vector(range(at, at + LANES)) < count for at in parts]

    def load(column: Floats) -> list[Value]:
        return [column.load(at, LANES) for at in parts]

    def store(column: Floats, values: Iterable[Value]) -> None:
        for at, value in zip(parts, values, strict=True):
            column.store(at, value)

    def add(sums: Variables, multiple: Value, column: Floats) -> None:
        for i, value in enumerate(load(column)):
            sums[i] = fma(value, multiple, sums[i])

    def v(i: Value, j: Value) -> Value:
        return triangle_row(shape, work.solved, i)[j * LANES + lane]

    inverse_mass = where(shape.intercept != 0, 1.0 / work.window[MASS * LANES + lane], 0.0)
    leverage = Variables([splat(inverse_mass, LANES)] * _UNROLL)
    heaviest = Variables([inverse_mass])
    for j in loop(0, shape.columns):
        high, low = (work.window[(MEANS + 2 * j + half) * LANES + lane] for half in range(2))
        values = zip(inside, load(rows + j * height), strict=True)
        whitened = Variables([where(own, x - high - low, 0.0) for own, x in values])
        store(room.centred + j * _BLOCK, whitened)
        for i in loop(0, j):
            add(whitened, v(i, j), room.centred + i * _BLOCK)
        inverse = where(j < y, work.inverse[j * LANES + lane], 1.0)
        store(room.whitened + j * _BLOCK, [z * inverse for z in whitened])
        with when(j < y):
            heaviest[0] = at_least(heaviest[0], inverse)
            for i, z in enumerate(whitened):
                leverage[i] = fma(z * inverse, z, leverage[i])

    weights = Variables(
        [where(*pair, 0.0) for pair in zip(inside, load(rows + (y + 1) * height), strict=True)]
    )
    matters = Variables([lift(count) > _BLOCK])
    with when(rules.decays != 0):
        now = splat(as_ints(work.positions)[lane], LANES)
        for at in loop(0, _BLOCK, LANES):
            own = where(
                vector(range(LANES)) + at < count, load_ints(rows + (y + 2) * height, at), now
            )
            room.centred.store(at, decay(rules, series, now, own))
        for i, share in enumerate(load(room.centred)):
            weights[i] *= share
        matters[0] &= room.centred[_BLOCK - 1] * heaviest[0] > _NEGLIGIBLE
    alone = [w * h > _LEVERAGE_ONE for w, h in zip(weights, leverage, strict=True)]
    any_alone = any_of(reduce(or_, alone))
    store(room.centred, map(mul, weights, load(room.whitened + y * _BLOCK)))
    for c in loop(0, y + shape.intercept):
        i = c - shape.intercept
        moves = Variables([splat(where(i < 0, inverse_mass, 0.0), LANES)] * _UNROLL)
        for j in loop(at_least(i, 0), y):
            entry = where(i < 0, work.x[j * LANES + lane], v(at_least(i, 0), j))
            add(moves, entry, room.whitened + j * _BLOCK)
        store(out + c * height, map(mul, moves, load(room.centred)))
        with when(any_alone):
            pulls = (
                where(a, sqrt(w) * h, 0.0) for a, w, h in zip(alone, weights, moves, strict=True)
            )
            store(room.moves + c * _BLOCK, pulls)
    return where(matters[0], _MORE, 0) | where(any_alone, _ALONE, 0)


@traced
def _sum_runs(column: Floats, count: int, lags: int) -> None:
    """Replace each of `count` values by its sum with the next `lags`."""
    for at in loop(0, count, _BLOCK):
        sums = zeros(_UNROLL, LANES)
        for lag in loop(0, lags + 1):
            for i in range(_UNROLL):
                sums[i] += column.load(at + lag + i * LANES, LANES)
        for i, value in enumerate(sums):
            column.store(at + i * LANES, value)


@traced
def _clear(column: Floats, count: int) -> None:
    """Zero at least `count` values, in whole vectors."""
    for at in loop(0, count, LANES):
        column.store(at, splat(0.0, LANES))


@traced
def _dot(a: Floats, b: Floats, count: int) -> Float:
    """Return the product of two columns that go on with zeros for a block."""
    sums = zeros(2, LANES)
    for at in loop(0, count, 2 * LANES):
        for i in range(2):
            sums[i] = fma(a.load(at + i * LANES, LANES), b.load(at + i * LANES, LANES), sums[i])
    return total(sums[0] + sums[1])


@routine
def _sum_window(
    shape: FactorShape, rules: Rules, series: Series, work: Work, room: _Room, lane: int
) -> None:
    """Put a lane's variances or covariance matrix in `record`, in scaled units."""
    p, height = shape.columns - 1 + shape.intercept, rules.height
    n_obs, skipped = int(work.window[USED * LANES + lane]), as_ints(room.skipped)[lane]
    lags = rules.lags if rules.lags >= 0 else min(int(4 * (n_obs / 100) ** (2 / 9)), n_obs - 1)
    df_resid = n_obs - work.rank[lane]
    if work.verdict[lane] > s.ALIASED or df_resid <= 0 or lags >= n_obs:
        return
    for c in range(p):
        _clear(room.influence + c * height, lags)
    rows = room.packed + (lane * (shape.columns + 2) * height + skipped)
    count, done, found = min(n_obs, as_ints(room.packed_rows)[lane] - skipped), 0, _MORE
    while found & _MORE:
        out = room.influence + (lags + done)
        found = _find_influence(
            shape, rules, series, work, room, lane, rows + done, count - done, out
        )
        if found & _ALONE:
            recent = _count_unfaded(
                shape, rules, series, as_ints(work.positions)[lane], rows, count
            )
            _mark_resting(shape, rules, room, lane, rows, recent, done)
        done += _BLOCK
    length = lags + min(done, count)
    for c in range(p if lags else 0):
        _clear(room.influence + (c * height + length), lags + _BLOCK)
        _sum_runs(room.influence + c * height, length, lags)
    multiple = (n_obs / df_resid if rules.sandwich == HC1 else 1.0) / (lags + 1)
    for a in range(p):
        for b in range(0 if rules.wanted == s.COVARIANCE else a, a + 1):
            value = multiple * _dot(
                room.influence + a * height, room.influence + b * height, length
            )
            work.record[(a * p + b if rules.wanted == s.COVARIANCE else a) * LANES + lane] = value


@routine
@traced
def _unscale(shape: FactorShape, rules: Rules, series: Series, work: Work, room: _Room) -> None:
    """Take `record` to the caller's units, with NaN for a coefficient that rests on one row."""
    p, record = shape.columns - 1 + shape.intercept, work.record
    for a in loop(0, p):
        rests = room.resting.load(a * LANES, LANES) > 0.0
        unit = where(rests, math.nan, s.units(shape, series, work, a))
        room.resting.store(a * LANES, unit)
        with when(rules.wanted != s.COVARIANCE):
            record.store(a * LANES, sqrt(record.load(a * LANES, LANES)) * unit)
        for b in loop(0, where(rules.wanted == s.COVARIANCE, a + 1, 0)):
            value = record.load((a * p + b) * LANES, LANES) * unit
            for place in a * p + b, b * p + a:
                record.store(place * LANES, value * room.resting.load(b * LANES, LANES))


@traced
def _is_first_step(work: Work) -> Bool:
    """Return whether the lanes are at the start of their stretches."""
    return any_of(load_ints(work.positions, 0) == load_ints(work.first, 0))


@traced
def _reset(shape: FactorShape, rules: Rules, work: Work, room: _Room) -> None:
    """Start a step's windows with no variances and nothing resting on one row."""
    _clear(room.resting, shape.columns * LANES)
    for at in loop(0, rules.width * LANES, LANES):
        work.record.store(at, splat(math.nan, LANES))
    s.load_intercept(shape, work)
    for a in loop(0, shape.columns - 1 + shape.intercept):
        room.classic.store(a * LANES, s.inverse_entry(shape, work, a, a))


@routine
def write_sandwich(shape: FactorShape, rules: Rules, series: Series, work: Work) -> None:
    """Put the robust standard errors or covariance matrix in `record`, at each step in turn."""
    room = _divide(shape, rules, work)
    if _is_first_step(work):
        _pack(shape, rules, series, work, room)
    else:
        for lane in range(LANES):
            as_ints(room.skipped)[lane] -= int(work.row[USED * LANES + lane])
    _reset(shape, rules, work, room)
    for lane in range(band_of(shape, series)[LANES]):
        if as_ints(work.positions)[lane] >= 0:
            _sum_window(shape, rules, series, work, room, lane)
    _unscale(shape, rules, series, work, room)
