"""Row steps that take the sparse columns S entry by entry, beside a tile of the dense ones D.

The layout is that of D and the responses. After its state come the controls of `irls.state`, the
HEADER below, and a `table` with a row for each sparse column and one more that is never used.

R for [S, D, y] takes two passes. GRAM gives SᵀWS and SᵀW[D, y], whence the coefficients Γ of
[D, y] on S. PROJECT then factorises [D, y] − SΓ, as in the theorem of Frisch and Waugh (1933).
So only the well-conditioned S is ever squared. GRAM also factorises [D, y] itself, which makes
PROJECT needless where little of D lies in S.

Nearly all of an intercept lies in the span of a factor with many levels. So least squares
factorises what is left when that factor's columns are subtracted: the indicator of its reference
level.
"""

from ..engine.householder import merge_factors, qr_update
from ..engine.layout import EXTRA, HIGH, LOW, OFFSET, RESPONSE, ROOT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill, scale_design, screen, tally, weigh
from ..engine.vectors import add_multiple, copy
from ..irls import state as irls
from ..irls.multinomial import add_blocks, pair_weights
from ..irls.rules import SCORE, SCORE_ALONE, run_rule
from ..irls.steps import OUTPUT, add_gradient, add_sums, subtract_plain, write_abs_residuals
from ..jit import Floats, Int, routine, traced
from ..jit.simd import Variables, fma, lift, loop, sqrt, total, transpose, when, where, zeros
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..linear.steps import add_exact_gradient, subtract_fit
from ..maths import exact
from .tiles import (
    LISTED,
    PACKED,
    Entries,
    add_gram,
    each_entry,
    indicator_rows,
    load_entries,
    mark_missing,
    row_entries,
    scatter_gradient,
    spare_columns,
    subtract_sparse,
)

#: The header's integers. COUNT is of the sparse columns, and PITCH that of a row of the table.
#: REFERENCE is the block whose reference level stands in for the intercept, or -1.
DESCRIPTIONS, BLOCKS, MOST, COUNT, PITCH, INCOMPLETE, PRECISE, REFERENCE = range(8)
HEADER = 8
# What `qr_step` adds. A total is two sizes for `merge`, SUMS, and then these parts in turn.
GRADIENT, GRAM, PROJECT = 1, 2, 4
#: With GRAM, where no row has two entries: SᵀWS is then kept as its diagonal alone.
DIAGONAL = 8
#: With GRAM: indicators' squares may be left out, since they are their products with the intercept.
NO_SQUARES = 16
#: With GRAM, GRADIENT and a rule: S's gradient takes the place of SᵀWy, which saves its own adds.
WITH_SCORES = 32
#: In place of GRAM, for a multinomial: SᵀW[D, y] and SᵀWS for each pair of classes, then all DᵀWD.
CLASS_PAIRS = 64
SUMS_AT = 2


@traced
def _header(layout: Layout, state: Floats, which: int) -> Int:
    """Return one of the header's integers."""
    return state.as_ints()[layout.state_size + irls.CONTROLS + which]


@traced
def coefficients_at(layout: Layout) -> Int:
    """Return where the sparse columns' coefficients start, in double-double by response."""
    return layout.state_size + irls.CONTROLS + HEADER


@traced
def _table(layout: Layout, state: Floats) -> Floats:
    """Return the table that follows the sparse columns' coefficients."""
    return state + (coefficients_at(layout) + 2 * layout.k * (_header(layout, state, COUNT) + 1))


@routine
def _load(layout: Layout, state: Floats, tile: Tile, job: Pass, forms: int) -> Entries:
    """Return a tile's entries, all finite. A missing one shows in the last dense column instead."""
    forms |= LISTED if _header(layout, state, PRECISE) else PACKED
    forms |= LISTED if _header(layout, state, INCOMPLETE) else 0
    descriptions = _header(layout, state, DESCRIPTIONS)
    blocks, most = _header(layout, state, BLOCKS), _header(layout, state, MOST)
    none, factor = _header(layout, state, COUNT), _header(layout, state, REFERENCE)
    entries = load_entries(layout, tile, descriptions, blocks, most, none, job.skip, forms)
    for i in range(tile.filled if factor >= 0 else 0):
        tile.data[i] = entries.places[factor * entries.stride + i] == none
    if _header(layout, state, INCOMPLETE):
        mark_missing(tile, entries, column(layout, tile, layout.p - 1))
    return entries


@routine
def _evaluate(
    layout: Layout, state: Floats, tile: Tile, entries: Entries, a: int, keep: bool
) -> None:
    """Put y − η or −η in a response's column."""
    y, size = column(layout, tile, layout.p + a), 2 * (_header(layout, state, COUNT) + 1)
    copy(tile.rows, extra(layout, tile, RESPONSE), y)
    if not keep:
        fill(y, tile, 0.0)
    precise = _header(layout, state, PRECISE) != 0
    if precise:
        subtract_fit(layout, state, tile, a)
    else:
        pairs, plain = state + (layout.coef_dd + 2 * a * layout.p), tile.notes + 1
        first = tile.notes  # the intercept of the shifted columns
        first[0], first[1] = pairs[0], pairs[1]
        for j in range(1, layout.p):
            exact.accumulate(first, state[layout.shift + j], pairs[2 * j], pairs[2 * j + 1])
            plain[j] = pairs[2 * j]
        plain[0] = first[0]
        if layout.offset:
            add_multiple(tile.rows, y, -state[layout.scale + layout.p], extra(layout, tile, OFFSET))
        subtract_plain(layout, state, tile, plain, y)
    coef = state + (coefficients_at(layout) + a * size)
    subtract_sparse(layout, tile, entries, coef, y, precise)


@routine
def _apply_rule(
    layout: Layout, state: Floats, tile: Tile, entries: Entries, rule: int, sums: Floats, kind: int
) -> None:
    """Find each η, and replace it by that kind of the rule's output."""
    keep = irls.controls_of(layout, state).sees_residual != 0
    for a in range(layout.k):  # The first comes last, as it leaves its y in RESPONSE.
        _evaluate(layout, state, tile, entries, layout.k - 1 - a, keep)
    run_rule(rule, layout, state, tile, sums, kind)


@traced
def _row_buffer(layout: Layout, state: Floats, tile: Tile) -> Floats:
    """Return the room for a copy of the dense columns that is stored row by row."""
    return column(
        layout, tile, layout.columns + EXTRA + spare_columns(_header(layout, state, MOST))
    )


@routine
@traced
def _transpose(layout: Layout, state: Floats, tile: Tile, back: bool) -> None:
    """Copy the weighted dense columns to rows of PITCH floats, or back."""
    rows, pitch = _row_buffer(layout, state, tile), _header(layout, state, PITCH)
    for j in loop(0, pitch, WIDTH):
        columns = [(column(layout, tile, j + a), j + a < layout.p + layout.k) for a in range(WIDTH)]
        for i in loop(0, where(back, 0, tile.rows), WIDTH):
            for a, row in enumerate(transpose([where(own, x.load(i), 0.0) for x, own in columns])):
                rows.store((i + a) * pitch + j, row)
        for i in loop(0, where(back, tile.rows, 0), WIDTH):
            block = transpose([rows.load((i + a) * pitch + j) for a in range(WIDTH)])
            for (x, own), values in zip(columns, block, strict=True):
                with when(own):
                    x.store(i, values)


@routine
@traced
def _combine(
    layout: Layout, state: Floats, tile: Tile, entries: Entries, table: Floats, sign: float
) -> None:
    """Add to each row `sign` times its entries' rows of the table or, for 0, add it to those."""
    rows, pitch = _row_buffer(layout, state, tile), _header(layout, state, PITCH)
    roots = extra(layout, tile, ROOT)
    for j in loop(0, pitch, WIDTH):
        with when(sign == 0.0):
            for i, places in indicator_rows(tile, entries):
                row = rows.load(i * pitch + j) * roots[i]
                for place in places:
                    table.store(place * pitch + j, table.load(place * pitch + j) + row)
        with when(~lift(entries.are_indicators) & (sign == 0.0)):
            for e, i in each_entry(tile, entries):
                at, factor = entries.places[e] * pitch + j, roots[i] * entries.values[e]
                table.store(at, fma(rows.load(i * pitch + j), factor, table.load(at)))
        for i in loop(0, where(sign == 0.0, 0, tile.filled)):
            root, sums = roots[i], Variables([rows.load(i * pitch + j)])
            for e in row_entries(entries, i):
                factor = sign * root * entries.values[e]
                sums[0] = fma(table.load(entries.places[e] * pitch + j), factor, sums[0])
            rows.store(i * pitch + j, sums[0])


@traced
def _whiten_scores(layout: Layout, tile: Tile, is_wanted: bool) -> None:
    """Make the response the weighted scores over the roots of the weights, or else zero."""
    for i in loop(0, tile.rows, WIDTH):
        score, root = extra(layout, tile, HIGH).load(i), extra(layout, tile, ROOT).load(i)
        column(layout, tile, layout.p).store(i, where((root > 0.0) & is_wanted, score / root, 0.0))


@traced
def _take_roots(tile: Tile, x: Floats) -> None:
    """Replace each value in a column by the root of its size."""
    for i in loop(0, tile.rows, WIDTH):
        x.store(i, sqrt(abs(x.load(i))))


@routine
def _add_class_pairs(
    layout: Layout, state: Floats, tile: Tile, entries: Entries, total: Floats, option: int
) -> int:
    """Add a tile that holds its scores to the sums of CLASS_PAIRS, and return their number.

    The weights of two different classes are negative, and their SᵀWS is left without that sign.
    """
    side, roots, at = _header(layout, state, COUNT) + 1, extra(layout, tile, ROOT), 0
    stride = 0 if option & DIAGONAL else side
    scale_design(layout, state, tile, layout.p)
    _transpose(layout, state, tile, False)
    for a in range(layout.k):
        for b in range(a, layout.k):
            pair_weights(layout, tile, a, b, roots)  # whole, since the copied rows have none
            _combine(layout, state, tile, entries, total + at, 0.0)
            at += side * _header(layout, state, PITCH)
            _take_roots(tile, roots)
            add_gram(layout, tile, entries, stride, total + at, not option & NO_SQUARES)
            at += (side - 1) * stride + side
    add_blocks(layout, tile, total + at)
    return at + layout.k * layout.pivots * layout.k * layout.pivots


@routine
def qr_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add a tile to the parts of a total that `job.option` names.

    The weights are those of the objective in `job.rule`, or else those of least squares.
    """
    is_weighted = job.option & (GRAM | PROJECT | CLASS_PAIRS)
    forms = PACKED if is_weighted else 0
    forms |= 0 if job.option & NO_SQUARES else LISTED
    entries, sums = _load(layout, state, tile, job, forms), total + SUMS_AT
    side, pitch = _header(layout, state, COUNT) + 1, _header(layout, state, PITCH)
    dropped, at = screen(layout, tile), SUMS_AT + irls.SUMS
    if job.rule:
        _apply_rule(
            layout, state, tile, entries, job.rule, sums, SCORE if is_weighted else SCORE_ALONE
        )
        sums[irls.DROPPED] += dropped
    for a in range(layout.k if job.option & GRADIENT else 0):
        if job.rule:
            fill(extra(layout, tile, LOW), tile, 0.0)
        else:
            _evaluate(layout, state, tile, entries, a, True)
        precise = _header(layout, state, PRECISE) != 0
        if precise:
            add_exact_gradient(layout, tile, a, total + at)
        else:  # It is then that of the shifted dense columns.
            add_gradient(layout, state, tile, a, total + at)
        if not job.option & WITH_SCORES:
            scatter_gradient(layout, tile, entries, total + (at + 2 * (layout.p + 1)), precise)
        at += 2 * (layout.p + 1 + side)
    total[0] = at
    if job.option & CLASS_PAIRS:
        at += _add_class_pairs(layout, state, tile, entries, total + at, job.option)
    if job.option & (GRAM | PROJECT):
        if job.rule:
            scale_design(layout, state, tile, layout.p)
            _whiten_scores(layout, tile, job.option & WITH_SCORES != 0)
        else:
            weigh(layout, state, tile, layout.p + layout.k)
        _transpose(layout, state, tile, False)
        if job.rule:
            fill(column(layout, tile, layout.p), tile, 0.0)
        if job.option & PROJECT:
            _combine(layout, state, tile, entries, _table(layout, state), -1.0)
        _combine(layout, state, tile, entries, total + at, 0.0)
        at += side * pitch
    if job.option & GRAM:
        stride = 0 if job.option & DIAGONAL else side
        add_gram(layout, tile, entries, stride, total + at, not job.option & NO_SQUARES)
        at += (side - 1) * stride + side
    total[1] = -at if job.option & (GRAM | PROJECT) else at
    if job.option & PROJECT:
        _transpose(layout, state, tile, True)
    if job.option & (GRAM | PROJECT):
        tally(layout, tile, dropped, total + (at + layout.counts))
        qr_update(layout, tile, total + at)


@routine
def merge(layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Merge two totals of `qr_step`.

    The first two floats say where the double-double sums and the plain ones end. If the second is
    negative, R follows.
    """
    pairs, end = int(total[0]), int(abs(total[1]))
    add_sums(total + SUMS_AT, other + SUMS_AT)
    exact.add_pairs(total, other, SUMS_AT + irls.SUMS, pairs)
    add_multiple(end - pairs, total + pairs, 1.0, other + pairs)
    if total[1] < 0:
        merge_factors(layout, spare, total + end, other + end)


@traced
def _leverage(layout: Layout, state: Floats, tile: Tile, entries: Entries, to: Floats) -> None:
    """Start on the leverage ‖d L + s A‖² + s H sᵀ, where the table is A, and L and H follow it."""
    rows, table = _row_buffer(layout, state, tile), _table(layout, state)
    side, pitch = _header(layout, state, COUNT) + 1, _header(layout, state, PITCH)
    mixing, roots = table + side * pitch, extra(layout, tile, ROOT)
    rest = mixing + layout.p * pitch
    for i in loop(0, tile.filled):
        for j in loop(0, pitch, WIDTH):
            row = zeros(1)
            for c in loop(0, layout.p):
                row[0] = fma(mixing.load(c * pitch + j), column(layout, tile, c)[i], row[0])
            rows.store(i * pitch + j, row[0])
        sparse = Variables([lift(0.0)])
        for e in row_entries(entries, i):
            line, factor = rest + entries.places[e] * side, entries.values[e]
            for other in row_entries(entries, i):
                sparse[0] = fma(
                    factor * entries.values[other], line[entries.places[other]], sparse[0]
                )
        to[i] = sparse[0] * roots[i] * roots[i]


@traced
def _add_squares(layout: Layout, state: Floats, tile: Tile, to: Floats) -> None:
    """Add the sum of squares of each row in the row buffer."""
    rows, pitch = _row_buffer(layout, state, tile), _header(layout, state, PITCH)
    for i in loop(0, tile.filled):
        squares = zeros(1)
        for j in loop(i * pitch, (i + 1) * pitch, WIDTH):
            squares[0] = fma(rows.load(j), rows.load(j), squares[0])
        to[i] += total(squares[0])


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the outputs of `linear.rows.row_step` or, with a rule, of `irls.steps.row_step`."""
    entries, wanted = _load(layout, state, tile, job, LISTED), job.option % OUTPUT
    screen(layout, tile)
    responses = layout.k if wanted & outputs.PER_RESPONSE else 0
    if job.rule:
        _apply_rule(layout, state, tile, entries, job.rule, tile.notes, job.option // OUTPUT)
        scale_design(layout, state, tile, layout.p)
        for a in range(responses):
            plane = out + a * tile.extent
            outputs.write_plane(layout, tile, column(layout, tile, layout.p + a), 1.0, 0, plane)
    else:
        for a in range(responses):
            _evaluate(layout, state, tile, entries, a, not wanted & outputs.FITTED)
        outputs.write_responses(layout, state, tile, out, wanted)
    out = out + responses * tile.extent
    if wanted & outputs.SQRT_WEIGHTS:
        outputs.write_plane(layout, tile, extra(layout, tile, ROOT), 1.0, 0, out)
        out = out + tile.extent
    if wanted & outputs.LEVERAGE:
        leverage = extra(layout, tile, HIGH)
        _leverage(layout, state, tile, entries, leverage)
        _combine(layout, state, tile, entries, _table(layout, state), 1.0)
        _add_squares(layout, state, tile, leverage)
        outputs.write_plane(layout, tile, leverage, 1.0, 0, out)


@routine
def abs_residual_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the output of `irls.steps.abs_residual_step`."""
    entries, controls = _load(layout, state, tile, job, 0), irls.controls_of(layout, state)
    screen(layout, tile)
    _evaluate(layout, state, tile, entries, 0, controls.sees_residual != 0)
    write_abs_residuals(layout, tile, out)
