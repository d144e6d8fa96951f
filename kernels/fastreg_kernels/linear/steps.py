"""The row steps of a least-squares fit: find a centre, update R, and take the exact gradient."""

from ..engine.householder import qr_update
from ..engine.layout import HIGH, LOW, OFFSET, USED, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.team import await_turn, pass_on
from ..engine.tiles import column, extra, fetch_ahead, screen, tally, weigh
from ..jit import Floats, routine, traced
from ..jit.simd import Variables, fma, lift, loop, splat, total, when, where, zeros
from ..jit.target import COLUMNS, WIDTH
from ..maths import exact


@traced
def _means(layout: Layout, state: Floats, tile: Tile, means: Floats) -> None:
    """Write the weighted mean of each column of a screened tile."""
    weight, offset = extra(layout, tile, WEIGHT), extra(layout, tile, OFFSET)
    heaviest, mass = Variables([lift(0)]), zeros(1)
    for i in loop(0, where(layout.plain != 0, 0, tile.filled)):
        heaviest[0] = where(weight[i] > weight[heaviest[0]], i, heaviest[0])
    for i in loop(0, tile.rows, WIDTH):
        mass[0] += weight.load(i)
    share = 1.0 / total(mass[0])
    with when(total(mass[0]) > 1e-300):
        for j in loop(1, layout.p + layout.k):
            x, scale = column(layout, tile, j), where(j < layout.p, 0.0, -state[layout.scale + j])
            # Averaging differences from one row gives a constant column its value exactly.
            origin, sums = fma(offset[heaviest[0]], scale, x[heaviest[0]]), zeros(1)
            for i in loop(0, tile.rows, WIDTH):
                value = fma(offset.load(i), scale, x.load(i))
                sums[0] = fma(value - origin, weight.load(i), sums[0])
            means[j] = fma(total(sums[0]), share, origin)


@routine
def centre_step(layout: Layout, state: Floats, tile: Tile, means: Floats, _: Pass) -> None:
    """Write the weighted means of one tile. Any point among the rows will do as their shift."""
    screen(layout, tile)
    _means(layout, state, tile, means)


@routine
def plain_qr_step(layout: Layout, state: Floats, tile: Tile, total: Floats, _: Pass) -> None:
    """Update R with a tile that is already shifted, and has no weights, offset or NaN."""
    if await_turn(tile.team, 0, tile.turn):
        total[layout.counts + USED] += tile.filled
        pass_on(tile.team, 0, tile.turn)
        qr_update(layout, tile, total)


@routine
def weighted_qr_step(layout: Layout, state: Floats, tile: Tile, total: Floats, _: Pass) -> None:
    """Drop a tile's incomplete rows, shift and weight the others, and update R with them."""
    dropped = screen(layout, tile)
    weigh(layout, state, tile, layout.p + layout.k)
    tally(layout, tile, dropped, total + layout.counts)
    qr_update(layout, tile, total)


@routine
@traced
def subtract_fit(layout: Layout, state: Floats, tile: Tile, response: int) -> None:
    """Replace a response in a screened tile by y − offset − X·coef. LOW gets the next 16 digits."""
    coef, j = state + (layout.coef_dd + 2 * response * layout.p), layout.p + response
    y, low, offset = column(layout, tile, j), extra(layout, tile, LOW), extra(layout, tile, OFFSET)
    lanes, scale = range(0, COLUMNS * WIDTH, WIDTH), -state[layout.scale + j]
    for i in loop(0, tile.rows, COLUMNS * WIDTH):
        sums = [zeros(2) for _ in lanes]
        for c in loop(0, layout.p):
            factor = splat(-coef[2 * c]), splat(-coef[2 * c + 1])
            for a, pair in zip(lanes, sums, strict=True):
                fetch_ahead(tile.ahead, c, i + a)
                x = column(layout, tile, c).load(i + a)
                pair[0], pair[1] = exact.multiply_add(x, factor, (pair[0], pair[1]))
        for a, pair in zip(lanes, sums, strict=True):
            given = exact.two_sum(y.load(i + a), offset.load(i + a) * scale)
            rounded, rest = exact.two_sum(*exact.add((pair[0], pair[1]), given))
            y.store(i + a, rounded)
            low.store(i + a, rest)


@routine
@traced
def add_exact_gradient(layout: Layout, tile: Tile, response: int, sums: Floats) -> None:
    """Add XᵀW r and rᵀW r as pairs, where r is in the response's column."""
    weight, high, low = (extra(layout, tile, which) for which in (WEIGHT, HIGH, LOW))
    residual = column(layout, tile, layout.p + response)
    for i in loop(0, tile.rows, WIDTH):
        w = weight.load(i)
        # A row with no weight may hold junk whose residual overflows.
        r, rest = (where(w > 0.0, x.load(i), 0.0) for x in (residual, low))
        product, lost = exact.two_product(w, r)
        residual.store(i, r)
        high.store(i, product)
        low.store(i, fma(w, rest, lost))
    for j in loop(0, layout.p + 1):
        x, pair = column(layout, tile, where(j < layout.p, j, j + response)), zeros(2)
        for i in loop(0, tile.rows, WIDTH):
            factor = high.load(i), low.load(i)
            pair[0], pair[1] = exact.multiply_add(x.load(i), factor, (pair[0], pair[1]))
        result = exact.add(exact.total((pair[0], pair[1])), (sums[2 * j], sums[2 * j + 1]))
        sums[2 * j], sums[2 * j + 1] = exact.two_sum(*result)


@routine
def gradient_step(layout: Layout, state: Floats, tile: Tile, total: Floats, _: Pass) -> None:
    """Add XᵀW r and rᵀW r for each unfinished response, in double-double, from the raw data."""
    screen(layout, tile)
    for response in range(layout.k):
        if state[layout.moved + response] > 0:
            subtract_fit(layout, state, tile, response)
            add_exact_gradient(layout, tile, response, total + 2 * response * (layout.p + 1))


@routine
def merge_gradients(layout: Layout, _: Tile, total: Floats, other: Floats) -> None:
    """Add two gradients in double-double."""
    exact.add_pairs(total, other, 0, 2 * layout.k * (layout.p + 1))
