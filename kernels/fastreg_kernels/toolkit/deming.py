"""The slope of Deming's (1943) line, and the row step of its jackknife.

x and y are centred and have sums of squares of at most 1. With b as the slope at which their errors
count equally, and m as the lesser of b and 1 / b, the weights below are m·b and m / b.
"""

from ..engine.layout import WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, screen
from ..jit import Float, Floats, kernel, routine, traced
from ..jit.simd import Value, fma, loop, sqrt, total, where, zeros
from ..jit.target import WIDTH

# The line, which follows `layout.factor` in the state. Means are of the shifted columns, and
# gains take those to the units above.
X_MEAN, Y_MEAN, X_GAIN, Y_GAIN, MASS, XY, YY, X_WEIGHT, Y_WEIGHT, SLOPE = range(10)
#: Of the changes in the line's height and slope, a and b: Σa, Σb, Σaa, Σab and Σbb. Last comes the
#: count of rows without which less than CANCELLED of x's or y's squares is left.
SUMS = 6
CANCELLED = 1e-5


def _slope(xx: Value | float, xy: Value, yy: Value, line: Floats) -> Value:
    """Return the root of Deming's quadratic, in whichever of its two forms does not cancel."""
    across, up = xy * line[X_WEIGHT], xy * line[Y_WEIGHT]
    half = (yy * line[Y_WEIGHT] - xx * line[X_WEIGHT]) * 0.5
    size = sqrt(fma(half, half, across * up)) + abs(half)
    return where(half > 0.0, size, across) / where(half > 0.0, up, size)


@kernel
@traced
def find_slope(line: Floats) -> Float:
    """Store and return the slope for all the rows."""
    line[SLOPE] = _slope(1.0, line[XY], line[YY], line)
    return line[SLOPE]


@traced
def _add_changes(layout: Layout, state: Floats, tile: Tile, out: Floats) -> None:
    line, weight, sums = state + layout.factor, extra(layout, tile, WEIGHT), zeros(SUMS)
    for i in loop(0, tile.rows, WIDTH):
        x, y = (column(layout, tile, j).load(i) - state[layout.shift + j] for j in (1, 2))
        dx, dy = (x - line[X_MEAN]) * line[X_GAIN], (y - line[Y_MEAN]) * line[Y_GAIN]
        w = weight.load(i)
        share = w / (line[MASS] - w)
        lost_x, lost_y = -line[MASS] * share * dx, -line[MASS] * share * dy
        rest = fma(lost_x, dx, 1.0), fma(lost_x, dy, line[XY]), fma(lost_y, dy, line[YY])
        slope = _slope(*rest, line)
        a, b = (where(w > 0.0, v, 0.0) for v in (share * fma(slope, dx, -dy), slope - line[SLOPE]))
        sums[5] += where((rest[0] < CANCELLED) | (rest[2] < CANCELLED * line[YY]), 1.0, 0.0)
        for at, (u, v) in enumerate([(a, 1.0), (b, 1.0), (a, a), (a, b), (b, b)]):
            sums[at] = fma(u, v, sums[at])  # type: ignore[arg-type]
    for at, value in enumerate(sums):
        out[1 + at] += total(value)


@routine
def jackknife_step(layout: Layout, state: Floats, tile: Tile, out: Floats, _: Pass) -> None:
    """Add the changes in the line when each row is left out, which have a closed form."""
    screen(layout, tile)
    out[0] = SUMS
    _add_changes(layout, state, tile, out)
