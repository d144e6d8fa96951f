"""The multinomial logit's rule and curvature. Class 0 has η = 0, and RESPONSE holds the class.

QR on the k rows that each row of data gives would cost k³p². So the design is whitened by
its own R, which leaves a well-conditioned Gram matrix to be summed (k²p²/2) and factored as UᵀU.
"""

import math

from ..engine.layout import CONDITION, HIGH, OFFSET, PANEL, RESPONSE, ROOT, WEIGHT, Layout, Tile
from ..engine.sweep import clear
from ..engine.team import COUNTERS
from ..engine.tiles import column, extra
from ..engine.triangular import solve_rows
from ..engine.vectors import add_multiple, as_ints, copy, inner
from ..jit import Floats, kernel, routine, traced
from ..jit.simd import F64, Value, Variables, at_least, fma, lift, loop, splat, totals, where, zeros
from ..jit.target import COLUMNS, WIDTH
from ..linear.cholesky import BLOCK_ROWS, eliminate
from ..maths.elementary import exp, log_near_one
from .rules import SCORE, Tally
from .state import LOSS, SIZE, USED

#: A pivot that keeps less than this share of its diagonal entry is rounding.
_LOST = 1e-13


def _is_class(codes: Value, response: int) -> Value:
    """Say which rows are of the class that a response stands for."""
    return codes == lift(response + 1).cast("sitofp", F64)


@routine
@traced
def multinomial_rule(layout: Layout, _: Floats, tile: Tile, sums: Floats, wanted: int) -> None:
    """Replace each class's −η by its score or, for any other output, by its probability.

    The probability of class 0 then goes in the ROOT column.
    """
    tally = Tally()
    for i in loop(0, tile.rows, WIDTH):
        codes, prior = extra(layout, tile, RESPONSE).load(i), extra(layout, tile, WEIGHT).load(i)
        used, top, own = prior > 0.0, zeros(1), zeros(1)
        for a in loop(0, layout.k):
            eta = -column(layout, tile, layout.p + a).load(i)
            tally.check(eta)
            top[0], own[0] = at_least(eta, top[0]), where(_is_class(codes, a), eta, own[0])
        first = exp(-top[0])
        # Keeping the observed class apart gives 1 − π without a subtraction.
        odds = Variables([first, where(codes == 0.0, 0.0, first), first])
        for a in loop(0, layout.k):
            x, observed = column(layout, tile, layout.p + a), _is_class(codes, a)
            e = exp(-x.load(i) - top[0])
            x.store(i, e)
            odds[0], odds[1] = where(observed, e, odds[0]), odds[1] + where(observed, 0.0, e)
            odds[2] = where(e < odds[2], e, odds[2])
        mine, others, least = odds
        share = 1.0 / (mine + others)
        for a in loop(0, layout.k):
            x = column(layout, tile, layout.p + a)
            score = where(used, where(_is_class(codes, a), others, -x.load(i)), 0.0)
            x.store(i, where(wanted <= SCORE, score, x.load(i)) * share)
        root = where(wanted <= SCORE, where(used, 1.0, 0.0), first * share)
        extra(layout, tile, ROOT).store(i, root)
        loss = log_near_one(mine + others, (mine - 1.0) + others) + (top[0] - own[0])
        size = top[0] + 1.0
        tally.add(USED, used, splat(1.0))
        tally.add(LOSS, used, 2.0 * prior * loss)
        tally.add(SIZE, used, prior * others * share * size * size)
        tally.edge(used, prior * least * share)
    tally.finish(sums)


@traced
def pair_weights(layout: Layout, tile: Tile, a: int, b: int, to: Floats) -> None:
    """Write each row's weight w π_a (δ_ab − π_b) for two classes, from the scores."""
    for i in loop(0, tile.rows, WIDTH):
        codes = extra(layout, tile, RESPONSE).load(i)
        s, t = (column(layout, tile, layout.p + c).load(i) for c in (a, b))
        first, second = (where(_is_class(codes, c), 1.0, 0.0) - x for c, x in ((a, s), (b, t)))
        weight = where(a == b, abs(s) * (1.0 - abs(s)), -first * second)
        to.store(i, weight * extra(layout, tile, WEIGHT).load(i))


@traced
def add_blocks(layout: Layout, tile: Tile, gram: Floats) -> None:
    """For each pair of classes a ≤ b, add the upper triangle of their block."""
    side, white, weights = layout.k * layout.pivots, tile.data, extra(layout, tile, HIGH)
    for a in loop(0, layout.k):
        for b in loop(a, layout.k):
            pair_weights(layout, tile, a, b, weights)
            block = gram + (a * side + b) * layout.pivots
            for top in loop(0, layout.p, PANEL):
                for left in loop(top, layout.p, COLUMNS):
                    sums = zeros(PANEL * COLUMNS)
                    for i in loop(0, tile.rows, WIDTH):
                        w = weights.load(i)
                        x = [white.load((left + c) * layout.stride + i) * w for c in range(COLUMNS)]
                        for r in range(PANEL):
                            value = white.load((top + r) * layout.stride + i)
                            for c in range(COLUMNS):
                                sums[r * COLUMNS + c] = fma(value, x[c], sums[r * COLUMNS + c])
                    for r in range(PANEL):
                        row = block + ((top + r) * side + left)
                        found = totals([sums[r * COLUMNS + c] for c in range(COLUMNS)])
                        row.store(0, row.load(0, COLUMNS) + found)


@routine
def add_gram(layout: Layout, state: Floats, tile: Tile, gram: Floats) -> None:
    """Whiten a shifted tile that holds its scores, and add it to the Gram matrix."""
    # Whitening clears the design's last panel. The three columns from OFFSET are free by now.
    first, spare = column(layout, tile, layout.p), extra(layout, tile, OFFSET)
    shared = (layout.pivots - layout.p) * layout.stride
    copy(shared, spare, first)
    solve_rows(layout, state, tile.data, layout.stride, tile.rows, False, tile.ahead)
    copy(shared, first, spare)
    add_blocks(layout, tile, gram)


@routine
def factor_gram(layout: Layout, state: Floats, gram: Floats, u: Floats) -> int:
    """Make the Cholesky factor U of a Gram matrix, which is overwritten, and return its rank.

    U has the inverses of its diagonal entries in their places, or 0 for a row that is lost. A weak
    pivot raises CONDITION, since a float64 gradient would not see its rows.
    """
    p, size, side = layout.p, layout.k * layout.p, layout.k * layout.pivots
    for a in range(layout.k):
        for b in range(a, layout.k):
            block = gram + (a * side + b) * layout.pivots
            for r in range(p):
                for c in range(p):
                    u[(a * p + r) * size + b * p + c] = block[min(r, c) * side + max(r, c)]
    least, team, rank = gram, gram + size, 0
    for j in range(size):
        least[j] = _LOST * u[j * (size + 1)]
    clear(team, COUNTERS + 1 + size // BLOCK_ROWS)
    eliminate(size, size, u, least, as_ints(team))
    for j in range(size):
        pivot = u[j * (size + 1)]
        if pivot:
            u[j * (size + 1)], rank = 1 / pivot, rank + 1
            state[CONDITION] = max(state[CONDITION], math.sqrt(least[j] / _LOST) / pivot)
    return rank


@kernel
def solve_gram(size: int, u: Floats, z: Floats, transposed: bool) -> None:
    """Replace z by U⁻¹z or U⁻ᵀz."""
    for step in range(size):
        j = step if transposed else size - 1 - step
        later, count = u + (j * size + j + 1), size - 1 - j
        if transposed:
            z[j] *= u[j * size + j]
            add_multiple(count, z + (j + 1), -z[j], later)
        else:
            z[j] = (z[j] - inner(count, later, z + (j + 1))) * u[j * size + j]


@kernel
@traced
def softmax(rows: int, k: int, log_odds: Floats, shares: Floats) -> None:
    """Turn k planes of log odds against the first class into k + 1 planes of probabilities."""
    for i in loop(0, rows, WIDTH):
        left, peak = rows - i, zeros(1)
        for a in loop(0, k):
            peak[0] = at_least(peak[0], log_odds.load(a * rows + i, count=left))
        whole = Variables([exp(-peak[0])])
        shares.store(i, whole[0], left)
        for a in loop(0, k):
            part = exp(log_odds.load(a * rows + i, count=left) - peak[0])
            shares.store((a + 1) * rows + i, part, left)
            whole[0] += part
        for a in loop(0, k + 1):
            shares.store(a * rows + i, shares.load(a * rows + i, count=left) / whole[0], left)
