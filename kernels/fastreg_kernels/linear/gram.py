"""The row steps and the algebra that make R from a Gram matrix. See `fastreg.rows.dense_gram`.

A *preconditioner* is a unit upper triangle S that is mostly the identity. With [X y] = Z S, the
Gram matrix is that of Z, and R is its Cholesky factor times S. In the state, it takes R's place:
the number of columns that it changes, and for each of them its number, its *depth*, and that many
of its first entries in S. The rest of its entries above the diagonal are zero.

Those may follow entries for column 0, which S never changes, with a depth of 0 and p floats. Each
*differences* the design first: every column loses its own multiple of the one before.
"""

import math

from ..engine.gram import add_gram_in_turn
from ..engine.layout import COUNTS, ROW_BLOCK, USED, Layout, Tile
from ..engine.rank import LANES, random_probes
from ..engine.sweep import Pass, clear
from ..engine.team import await_turn, pass_on
from ..engine.tiles import column, screen, tally, weigh
from ..engine.vectors import copy, inner
from ..jit import Float, Floats, kernel, routine, traced
from ..jit.simd import Variables, fma, lift, loop, sqrt, total, where, zeros
from ..jit.target import WIDTH
from ..maths import exact

#: Where a total's products start, after the size for `merge_sums` and the counts of a QR pass.
PRODUCTS = 1 + COUNTS
# An entry of the preconditioner.
_COLUMN, _DEPTH, ENTRY = range(3)

#: A column is preconditioned if its `_column_loss` is greater, and down to a quarter of that.
_WEAK = 24.0
#: A pivot under this share of its column's square is rounding. Up to the second, it may be.
_ROUNDING, _DOUBTFUL = 1e-13, 1e-10
#: Taking away this share of a column's square changes it by a tenth of the rank's tolerance.
_NEGLIGIBLE = 1e-28
#: A response's residual sum of squares must be this share of its preconditioned square, unless
#: that is under the second share of its whole square, and so is lost in the rounding of the data.
_LEAST_RESIDUAL, _PERFECT = 1 / 8, 1e-24

#: What `assemble` finds: that R will do, or which of its parts has too few digits.
CERTIFIED, POOR_RESPONSES, POOR_DESIGN = range(3)


@routine
def _after(layout: Layout, entry: Floats) -> int:
    """Return the floats from one entry of the preconditioner to the next."""
    return ENTRY + (int(entry[_DEPTH]) if entry[_COLUMN] else layout.p)


@traced
def _subtract_earlier(layout: Layout, tile: Tile, j: int, depth: int, shares: Floats) -> None:
    """Subtract a combination of the first columns from column j."""
    lanes, x = range(0, min(8 * WIDTH, ROW_BLOCK), WIDTH), column(layout, tile, j)
    for i in loop(0, tile.rows, lanes.stop):
        rest = Variables(x.load(i + lane) for lane in lanes)
        for c in loop(0, depth):
            earlier, share = column(layout, tile, c), -shares[c]
            for a, lane in enumerate(lanes):
                rest[a] = fma(earlier.load(i + lane), share, rest[a])
        for lane, value in zip(lanes, rest, strict=True):
            x.store(i + lane, value)


@traced
def _difference(layout: Layout, tile: Tile, multiples: Floats) -> None:
    """Subtract a multiple of the one before from each column of the design."""
    for back in loop(1, layout.p):
        j = layout.p - back
        x, earlier, factor = column(layout, tile, j), column(layout, tile, j - 1), -multiples[j]
        for i in loop(0, where(factor != 0.0, tile.rows, 0), WIDTH):
            x.store(i, fma(earlier.load(i), factor, x.load(i)))


@traced
def _undo_differences(layout: Layout, r: Floats, multiples: Floats) -> None:
    """Make R that of the columns before `_difference`, in double-double lest errors build up."""
    for i in loop(0, layout.p):
        row, pair = r + i * layout.columns, zeros(2, 0)
        for j in loop(i, layout.p):
            pair[0], pair[1] = exact.multiply_add(
                multiples[j], (pair[0], pair[1]), (row[j], lift(0.0))
            )
            row[j] = pair[0] + pair[1]


@routine
def gram_step(layout: Layout, state: Floats, tile: Tile, sums: Floats, job: Pass) -> None:
    """Add to one of `job.option` copies of ZᵀZ or, for 0, to a row of it for each response."""
    if not job.shifted:
        dropped = screen(layout, tile)
        weigh(layout, state, tile, layout.p + layout.k)
        tally(layout, tile, dropped, sums + 1)
    elif await_turn(tile.team, 0, tile.turn):
        sums[1 + USED] += tile.filled
        pass_on(tile.team, 0, tile.turn)
    sums[0] = job.size - 1
    entry = state + (layout.factor + 1)
    for _ in range(int(state[layout.factor])):
        j, shares = int(entry[_COLUMN]), entry + ENTRY
        if j:
            _subtract_earlier(layout, tile, j, int(entry[_DEPTH]), shares)
        else:
            _difference(layout, tile, shares)
        entry = entry + _after(layout, entry)
    if job.option:
        add_gram_in_turn(layout, tile, sums + PRODUCTS, layout.p + layout.k, job.option)
        return
    for response in range(layout.k):
        y = column(layout, tile, layout.p + response)
        row = sums + (PRODUCTS + response * layout.columns)
        for j in range(layout.p):
            row[j] += inner(tile.rows, column(layout, tile, j), y)
        row[layout.p + response] += inner(tile.rows, y, y)


@kernel
def least_pivots(
    layout: Layout, state: Floats, gram: Floats, squares: Floats, least: Floats
) -> bool:
    """Note a Gram matrix's diagonal, and the least squared pivots to keep. Responses keep none.

    Returns whether all squares are finite, and too large for their products to have underflowed.
    """
    in_range = True
    for j in range(layout.p + layout.k):
        squares[j] = square = gram[j * (layout.columns + 1)]
        least[j] = _ROUNDING * square if j < layout.p else math.inf
        in_range &= (square == 0) | (1e-200 < square < math.inf)
    entry = state + (layout.factor + 1)
    for _ in range(int(state[layout.factor])):
        terms = 0.0
        for i in range(int(entry[_DEPTH])):
            terms += entry[ENTRY + i] ** 2 * squares[i]
        j = int(entry[_COLUMN])
        least[j] = max(least[j], _NEGLIGIBLE / 8 * terms)
        entry = entry + _after(layout, entry)
    return in_range


@kernel
def assemble(
    layout: Layout, state: Floats, u: Floats, squares: Floats, least: Floats, out: Floats
) -> int:
    """Write R = U S and the residual sums of squares as a QR pass would, and judge them.

    Each row of U that is zero must be negligible. The caller judges the others by their loss.
    """
    p, side, verdict = layout.p, layout.columns, CERTIFIED
    clear(out, layout.counts)
    for i in range(p):
        copy(p + layout.k - i, out + i * (side + 1), u + i * (side + 1))
    entry, differences = state + (layout.factor + 1), 0
    for _ in range(int(state[layout.factor])):
        j, depth = int(entry[_COLUMN]), int(entry[_DEPTH])
        for i in range(depth):
            out[i * side + j] += inner(depth - i, u + i * (side + 1), entry + (ENTRY + i))
        differences += j == 0
        entry = entry + _after(layout, entry)
    for j in range(p + layout.k):
        if j < p and u[j * (side + 1)]:
            continue
        explained = whole = 0.0
        for i in range(min(j, p)):
            explained += u[i * side + j] ** 2
            whole += out[i * side + j] ** 2
        if j >= p:
            out[layout.tails + j] = rest = max(squares[j] - explained, 0.0)
            if rest < _LEAST_RESIDUAL * squares[j] and squares[j] > _PERFECT * whole:
                verdict = max(verdict, POOR_RESPONSES)
        elif least[j] > _NEGLIGIBLE * whole:
            verdict = POOR_DESIGN
    for number in range(differences - 1, -1, -1):
        _undo_differences(layout, out, state + (layout.factor + 1 + number * (p + ENTRY) + ENTRY))
    return verdict


@routine
@traced
def _column_loss(u: Floats, side: int, j: int, first: int, z: Floats) -> Float:
    """Estimate column j's share of `cholesky.greatest_loss`: its squared length in D U⁻¹.

    `z` holds `engine.rank`'s probes for the earlier columns, and gets this one's. The column counts
    as orthogonal to those before `first`.
    """
    pivot, sums = u[j * (side + 1)], zeros(1, LANES)
    square = Variables([pivot * pivot])
    for i in loop(first, j):
        entry = u[i * side + j]
        sums[0] = fma(z.load(i * LANES, LANES), -entry, sums[0])
        square[0] = fma(entry, entry, square[0])
    inverse = where(pivot > 0.0, 1.0 / pivot, 0.0)
    z.store(j * LANES, fma(random_probes(j), sqrt(square[0]), sums[0]) * inverse)
    return (total(sums[0] * sums[0]) / LANES + square[0]) * inverse * inverse


@kernel
def precondition(
    layout: Layout, r: Floats, least_depth: int, budget: int, z: Floats, state: Floats
) -> int:
    """Choose S by the total of a QR pass over some rows, whose R becomes their U.

    Each response, and each weak column, is replaced by its residual from the first columns of Z.
    Their floats follow any for differences, which the state's count must include already.
    Returns the sum of the design's depths, or −1 if that is over the `budget` or if R cannot tell
    whether a column is dependent.
    """
    p, side, rows, cost = layout.p, layout.columns, r[layout.counts + USED], 0
    entry = state + (layout.factor + 1 + int(state[layout.factor]) * (p + ENTRY))
    for j in range(p + layout.k):
        depth, pivot = min(j, p), r[j * (side + 1)] if j < p else 0.0
        if pivot:
            loss = _column_loss(r, side, j, 0, z)
            if _ROUNDING * loss < 1 < _DOUBTFUL * loss:
                return -1
            weak = _WEAK * (rows / max(rows - j, rows / 2)) ** 2  # Few rows overstate the loss.
            if loss < weak and not least_depth:
                continue
            # A few columns are often enough, such as when all share a factor or are off centre.
            depth, wanted = min(max(least_depth, 1), j), weak if loss < weak else weak / 4
            while _column_loss(r, side, j, depth, z) > wanted and depth < j:
                depth = min(2 * depth, j)
        elif j < p:
            clear(z + j * LANES, LANES)
        entry[_COLUMN], entry[_DEPTH], shares, is_needed = j, depth, entry + ENTRY, False
        for i in range(depth - 1, -1, -1):
            row = r + i * side
            rest = row[j] - inner(depth - 1 - i, row + (i + 1), shares + (i + 1))
            shares[i], row[j] = rest / row[i] if row[i] else 0.0, 0.0
            is_needed |= shares[i] != 0
        if is_needed:
            state[layout.factor] += 1
            entry, cost = entry + (ENTRY + depth), cost + depth * (j < p)
        if cost > budget:
            return -1
    return cost
