"""The windows of a run of positions, without ever subtracting a row.

Each lane takes a *stretch* of positions whose windows all reach back to its first one:

    ├── suffix ──┼──── core ────┼── stretch ──┤
             start of the     first          end
             last window

Going backwards from the core gives a suffix factor for every start. Going forwards from the core
gives a prefix factor for every end. A window is the merge of one of each, so a row costs two
updates and one merge however long its window is.
"""

from ..engine.vectors import as_ints
from ..jit import Floats, Int, indirect, kernel, routine, traced
from ..jit.simd import any_of, at_least, largest, loop, splat, vector, when, where
from . import moments
from . import solve as s
from .factors import PRESENT, duplicate, empty, fade
from .null_space import (
    blank_coefficients,
    blank_prediction,
    find_allowances,
    has_aliased,
    has_new_dependence,
    mark_dependences,
)
from .ranges import add_rows, factor_range, merge, select_rows
from .series import (
    Rules,
    Series,
    band_of,
    decay,
    gather,
    has_expired,
    is_tied,
    load_ints,
    prefetch_rows,
    read_rows,
    store_ints,
)
from .shape import LANES, FactorShape
from .work import Work, divide, joint_of

#: A tally counts the windows with each verdict, and then the rows with a missing value. From
#: INVOLVED on, it marks each coefficient that takes part in some window's linear dependence.
MISSING = s.VERDICTS
INVOLVED = MISSING + 1


@routine
def _group_of(rules: Rules, series: Series, position: int) -> int:
    """Return the group that a position lies in, by bisection."""
    low, high = 0, rules.groups
    while high - low > 1:
        middle = (low + high) // 2
        if series.starts[middle] <= position:
            low = middle
        else:
            high = middle
    return low


@routine
def _first_in_time(rules: Rules, series: Series, position: int, low: int) -> int:
    """Return the first position from `low` on that is within the time window of `position`."""
    high = position
    while low < high:
        middle = (low + high) // 2
        if has_expired(rules, series, position, middle):
            low = middle + 1
        else:
            high = middle
    return low


@traced
def _share_stretch(work: Work) -> None:
    """Give every lane the stretch of the first."""
    for part in work.first, work.end, work.core:
        part.store(0, splat(part[0], LANES))
    for step in loop(0, at_least(_longest(work), 1)):
        work.starts.store(step * LANES, splat(work.starts[step * LANES], LANES))


@routine
def _plan(rules: Rules, series: Series, work: Work, position: int, end: int) -> int:
    """Give each lane its stretch, from `position` on, and return the first position that is left.

    A stretch ends with its group, at its greatest length, or once a window would start too late to
    share the core.
    """
    starts = as_ints(work.starts)
    for lane in range(LANES >> rules.band_bits):
        first, group = position, _group_of(rules, series, position)
        stop = min(end, first + rules.stretch, series.starts[group + 1])
        start = core = (
            max(series.starts[group], first - rules.window + 1) if first < stop else first
        )
        if rules.spanned and first < stop:
            start = core = _first_in_time(rules, series, first, start)
        limit = min(first, start + rules.stretch)
        while position < stop:
            start = max(start, position - rules.window + 1)
            while rules.spanned and start <= limit and has_expired(rules, series, position, start):
                start += 1
            if start > limit:
                break
            starts[(position - first) * LANES + lane] = core = start
            position += 1
        if position == first:
            starts[lane] = core
        as_ints(work.first)[lane], as_ints(work.end)[lane] = first, position
        as_ints(work.core)[lane] = core
    if rules.band_bits:
        _share_stretch(work)
    return position


@traced
def _longest(work: Work) -> Int:
    """Return the number of positions in the longest of the lanes' stretches."""
    return largest(load_ints(work.end, 0) - load_ints(work.first, 0))


@traced
def _count_back(work: Work, steps: int) -> Int:
    """Turn each window's start into the number of rows from it to the core. Return the most."""
    core, lengths = load_ints(work.core, 0), load_ints(work.end, 0) - load_ints(work.first, 0)
    for step in loop(0, steps):
        back = core - load_ints(work.starts, step * LANES)
        store_ints(work.starts, step * LANES, where(lengths > step, back, 0))
    return largest(load_ints(work.starts, 0))


@traced
def _select_earlier(rules: Rules, series: Series, work: Work, back: int) -> None:
    """Select the row that lies `back` positions before the core, in the lanes that need it."""
    at, wanted = load_ints(work.core, 0) - back, load_ints(work.starts, 0) >= back
    select_rows(rules, series, work, at, wanted, load_ints(work.first, 0))


@traced
def _select_next(shape: FactorShape, rules: Rules, series: Series, work: Work, step: int) -> None:
    """Fade the prefix by one position, and select the row at this step of the stretch."""
    at = load_ints(work.first, 0) + step
    wanted = at < load_ints(work.end, 0)
    with when(rules.decays != 0):
        now, before = where(wanted, at, 0), where(wanted & (at > 0), at - 1, 0)
        fade(shape, work.prefix, decay(rules, series, now, before))
    store_ints(work.positions, 0, where(wanted, at, -1))
    work.share.store(0, where(wanted, 1.0, 0.0))


@traced
def _pick_suffixes(shape: FactorShape, rules: Rules, series: Series, work: Work, step: int) -> Int:
    """Return which suffix factor this step's windows need, if that is the same for all.

    Otherwise gather each lane's own into `picked`, and return −1.
    """
    back, at = load_ints(work.starts, step * LANES), load_ints(work.positions, 0)
    wanted, most = at >= 0, largest(back)
    first = where(wanted, load_ints(work.first, 0), 0)
    work.share.store(0, decay(rules, series, where(wanted, at, 0), first))
    ragged = any_of(wanted & (back != most))
    with when(ragged):
        places = back * shape.size + vector(range(LANES))
        for i in loop(0, shape.size, LANES):
            work.picked.store(i, gather(work.suffixes + i, places))
    return where(ragged, -1, most)


@traced
def _add_to_tally(work: Work, tally: Floats) -> None:
    """Count this step's windows by verdict, and its rows that have a missing value."""
    wanted = load_ints(work.positions, 0) >= 0
    cases = {verdict: work.verdict.load(0, LANES) == verdict for verdict in range(s.VERDICTS)}
    cases[MISSING] = work.row.load(PRESENT * LANES, LANES) == 0.0
    for place, case in cases.items():
        tally.store(
            place * LANES, tally.load(place * LANES, LANES) + where(case & wanted, 1.0, 0.0)
        )


@routine
def _emit(shape: FactorShape, rules: Rules, series: Series, work: Work, out: Floats) -> None:
    """Copy each lane's record to the output of its row."""
    for lane in range(band_of(shape, series)[LANES]):
        position = as_ints(work.positions)[lane]
        if position >= 0:
            row = series.order[position] if rules.grouped else position
            to = out + (row * rules.responses + (lane if rules.band_bits else 0)) * rules.width
            for i in range(rules.width):
                to[i] = work.record[i * LANES + lane]


@routine
def _look_ahead(rules: Rules, series: Series, work: Work, tied: bool) -> bool:
    """Move each lane on to the next row of its group, and return whether any has one.

    That row must be `tied` in time with the lane's own or, if not, be later.
    """
    positions, found = as_ints(work.positions), False
    for lane in range(LANES):
        following = positions[lane] + 1
        wanted = following > 0
        if wanted and following >= as_ints(work.end)[lane]:
            wanted = following < series.starts[_group_of(rules, series, following - 1) + 1]
        if wanted and rules.timed:
            wanted = is_tied(rules, series, following) == tied
        positions[lane] = following if wanted else -1
        found |= wanted
    return found


@routine
def _write_forecasts(
    shape: FactorShape, rules: Rules, series: Series, work: Work, out: Floats
) -> None:
    """Write each window's forecasts, if it is the last window of its time."""
    more = _look_ahead(rules, series, work, False)
    while more:
        read_rows(shape, rules, series, work.positions, work.row)
        s.write_prediction(shape, series, work, True)
        if has_aliased(work):
            find_allowances(shape, work)
            blank_prediction(shape, work, True)
        _emit(shape, rules, series, work, out)
        more = rules.timed != 0 and _look_ahead(rules, series, work, True)


@indirect
def _call_sandwich(
    address: int, shape: FactorShape, rules: Rules, series: Series, work: Work
) -> None:
    """Call `sandwich.write_sandwich` by its address, so that other fits need not compile it."""


@routine
def _review_aliased(
    shape: FactorShape, rules: Rules, series: Series, work: Work, marks: Floats
) -> None:
    """Blank what aliased windows cannot estimate, and mark the columns of any new dependence."""
    find_allowances(shape, work)
    if rules.wanted == s.COEFFICIENTS:
        blank_prediction(shape, work, False)
        if has_new_dependence(shape, work, marks):
            mark_dependences(shape, work, marks)
    if rules.has_factors:
        blank_coefficients(shape, rules, series, work)


@kernel
def roll(
    shape: FactorShape,
    rules: Rules,
    series: Series,
    position: int,
    end: int,
    memory: Floats,
    robust: int,
    tally: Floats,
    out: Floats,
) -> None:
    """Write the output of the windows that end at some positions.

    `tally` has a vector for each of its counts. `robust` is the address of `write_sandwich`, if the
    rules call for it. `out` starts at the band's first response.
    """
    work = divide(shape, rules, memory)
    empty(shape, work.suffixes)
    while position < end:
        position = _plan(rules, series, work, position, end)
        steps = _longest(work)
        for back in range(1, _count_back(work, steps) + 1):
            suffix = work.suffixes + back * shape.size
            duplicate(shape, suffix, suffix + -shape.size)
            _select_earlier(rules, series, work, back)
            add_rows(shape, rules, series, work, suffix)
        factor_range(shape, rules, series, work, rules.levels)
        for step in range(steps):
            ahead = position + (step * LANES >> rules.band_bits)
            prefetch_rows(shape, rules, series, min(ahead, end - 1))
            _select_next(shape, rules, series, work, step)
            add_rows(shape, rules, series, work, work.prefix)
            duplicate(shape, work.window, work.prefix)
            back = _pick_suffixes(shape, rules, series, work, step)
            if back:
                suffix = work.picked if back < 0 else work.suffixes + back * shape.size
                merge(shape, work, work.window, suffix)
            if shape.moments:
                moments.load(shape, joint_of(shape, work), work.window)
            s.solve(shape, rules, series, work)
            if rules.wanted == s.FORECASTS:
                _write_forecasts(shape, rules, series, work, out)
                continue
            if rules.wanted == s.COEFFICIENTS:
                _add_to_tally(work, tally)
                s.write_prediction(shape, series, work, False)
                s.write_coefficients(shape, series, work)
            elif rules.wanted == s.STATISTICS:
                s.write_statistics(shape, series, work)
            elif rules.sandwich:
                _call_sandwich(robust, shape, rules, series, work)
            else:
                s.write_covariance(shape, series, work)
            if has_aliased(work):
                _review_aliased(shape, rules, series, work, tally + INVOLVED * LANES)
            _emit(shape, rules, series, work, out)
