"""The factor of any range of positions, in a time that barely grows with its length.

A tree holds the factors of aligned blocks of positions, of eight such blocks, and so on. Each
has its weights as they are at its last position. A band has a node for each response in turn.
"""

from ..jit import Bool, Floats, kernel, routine, traced
from ..jit.simd import Value, Variables, any_of, intrinsic, lift, loop, splat, vector, when, where
from .factors import add_head, add_row_with_moments, add_triangle, empty, merge_with_moments
from .series import Rules, Series, decay, gather, load_ints, read_rows, store_ints
from .shape import LANES, FactorShape
from .work import Work, divide, joint_of

FAN_BITS = 3


def select_rows(
    rules: Rules, series: Series, work: Work, at: Value, wanted: Value, now: Value
) -> None:
    """Choose the position that each `wanted` lane reads next, weighted as at position `now`."""
    store_ints(work.positions, 0, where(wanted, at, -1))
    work.share.store(0, decay(rules, series, where(wanted, now, 0), where(wanted, at, 0)))


@routine
def add_rows(shape: FactorShape, rules: Rules, series: Series, work: Work, factor: Floats) -> None:
    """Add the rows that were selected to a factor."""
    read_rows(shape, rules, series, work.positions, work.row)
    if shape.moments:
        add_row_with_moments(shape, factor, work.row, work.share, work.x, joint_of(shape, work))
    else:
        add_head(shape, factor, work.row, work.share, work.x)


@routine
def merge(shape: FactorShape, work: Work, factor: Floats, other: Floats) -> None:
    """Add another factor to this one, with its weights times `share`."""
    if shape.moments:
        merge_with_moments(shape, factor, other, work.share, work.x, joint_of(shape, work))
    else:
        add_head(shape, factor, other, work.share, work.x)
        add_triangle(shape, factor, other, work.share, work.x)


@traced
def _next_rows(rules: Rules, series: Series, work: Work, levels: int) -> Bool:
    """Select the next row of each lane that cannot take a node. Return whether any did."""
    at, end = load_ints(work.core, 0), load_ints(work.first, 0)
    leaf = lift(1) << rules.leaf_bits
    wanted = (at < end) & (((at & leaf - 1) != 0) | (end - at < leaf) | (levels == 0))
    select_rows(rules, series, work, at, wanted, end - 1)
    store_ints(work.core, 0, where(wanted, at + 1, at))
    return any_of(wanted)


@traced
def _next_nodes(shape: FactorShape, rules: Rules, series: Series, work: Work, levels: int) -> Bool:
    """Fetch the largest node that each lane can take. Return whether any lane has one."""
    at, end = load_ints(work.core, 0), load_ints(work.first, 0)
    node, after = Variables([splat(0, LANES)]), Variables([at])
    response = vector(range(LANES)) & (lift(1) << rules.band_bits) - 1
    for level in loop(0, levels):
        bits = rules.leaf_bits + FAN_BITS * level
        fits = ((at >> bits << bits) == at) & ((end - at) >> bits > 0)
        own = (at >> bits << rules.band_bits) + response + series.levels[level]
        node[0] = where(fits, own, node[0])
        after[0] = where(fits, (at >> bits) + 1 << bits, after[0])
    wanted = after[0] > at
    select_rows(rules, series, work, after[0] - 1, wanted, end - 1)
    store_ints(work.core, 0, after[0])
    entries = shape.size >> LANES.bit_length() - 1
    with when(any_of(wanted)):
        for i in loop(0, entries):
            values = gather(series.tree + i, node[0] * entries)
            work.picked.store(i * LANES, where(wanted, values, 0.0))
    return any_of(wanted)


@routine
def factor_range(shape: FactorShape, rules: Rules, series: Series, work: Work, levels: int) -> None:
    """Make `prefix` the factor of the positions from `core` to `first` − 1. It moves `core`."""
    empty(shape, work.prefix)
    while _next_rows(rules, series, work, levels):
        add_rows(shape, rules, series, work, work.prefix)
    while _next_nodes(shape, rules, series, work, levels):
        merge(shape, work, work.prefix, work.picked)
    while _next_rows(rules, series, work, levels):
        add_rows(shape, rules, series, work, work.prefix)


@traced
def _cover_nodes(rules: Rules, work: Work, level: int, node: int, end: int) -> None:
    """Set each lane's range to the positions of one node, from `node` on."""
    nodes, bits = vector(range(LANES)) + node, rules.leaf_bits + FAN_BITS * level
    block, blocks = nodes >> rules.band_bits, end >> rules.band_bits
    store_ints(work.core, 0, intrinsic("smin", block, blocks) << bits)
    store_ints(work.first, 0, intrinsic("smin", block + 1, blocks) << bits)


@kernel
def build_nodes(
    shape: FactorShape,
    rules: Rules,
    series: Series,
    level: int,
    first: int,
    end: int,
    memory: Floats,
) -> None:
    """Fill some nodes of a level, from the levels below it."""
    work, entries = divide(shape, rules, memory), shape.size // LANES
    for node in range(first, end, LANES):
        _cover_nodes(rules, work, level, node, end)
        factor_range(shape, rules, series, work, level)
        for lane in range(min(LANES, end - node)):
            to = series.tree + (series.levels[level] + node + lane) * entries
            for i in range(entries):
                to[i] = work.prefix[i * LANES + lane]
