"""The slope of Deming's (1943) line, and the row step of its jackknife.

x and y are centred and have sums of squares of at most 1. With b as the slope at which their errors
count equally, and m as the lesser of b and 1 / b, the weights below are m·b and m / b.
"""

import math

from ..engine.layout import WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, screen
from ..engine.vectors import copy
from ..jit import Fields, Float, Floats, Real, kernel, routine, traced
from ..jit.simd import Value, fma, loop, sqrt, total, where, zeros
from ..jit.target import WIDTH
from ..linear.errors import unless_negligible

#: A smaller correlation than this is rounding.
_UNCORRELATED = 1e-15
#: Of the changes in the line's height and slope, a and b: Σa, Σb, Σaa, Σab and Σbb. Last comes the
#: count of rows without which less than CANCELLED of x's or y's squares is left.
SUMS = 6
CANCELLED = 1e-5


class Line(Fields):
    """A Deming line."""

    #: The means of the scaled and shifted columns.
    x_mean: Real
    y_mean: Real
    #: What takes those columns to the units above.
    x_gain: Real
    y_gain: Real
    #: The sum of the rows' weights, and their sums of products. That of x is 1.
    mass: Real
    xy: Real
    yy: Real
    x_weight: Real
    y_weight: Real
    slope: Real
    #: The variance of the vertical residuals, in scaled units.
    variance: Real
    #: The standard deviations of the errors, in the caller's units.
    sigma_x: Real
    sigma_y: Real


def _slope(xx: Value | float, xy: Value, yy: Value, line: Line) -> Value:
    """Return the root of Deming's quadratic, in whichever of its two forms does not cancel."""
    across, up = xy * line.x_weight, xy * line.y_weight
    half = (yy * line.y_weight - xx * line.x_weight) * 0.5
    size = sqrt(fma(half, half, across * up)) + abs(half)
    return where(half > 0.0, size, across) / where(half > 0.0, up, size)


@traced
def _line_in(layout: Layout, state: Floats) -> Line:
    """Return the line in the state of the jackknife's pass."""
    return Line(state + layout.factor)


@traced
def _whole_slope(line: Line) -> Float:
    """Return the slope for all the rows."""
    return _slope(1.0, line.xy, line.yy, line)


@kernel
def find_line(layout: Layout, state: Floats, df: int, root_ratio: float, out: Floats) -> bool:
    """Give a least-squares line Deming's coefficients, or return False if no line is best.

    `out` becomes the state of the jackknife's pass.
    """
    copy(layout.factor, out, state)
    line, coef_dd = _line_in(layout, out), state + layout.coef_dd
    r, scales, shifts = state + layout.factor, state + layout.scale, state + layout.shift
    spread, effect = r[layout.columns + 1], r[layout.columns + 2]
    effect *= unless_negligible(layout, state, effect * effect) != 0
    rss = unless_negligible(layout, state, state[layout.rss]) if df else 0.0
    balance = root_ratio * (scales[2] / scales[1])
    if abs(effect) <= _UNCORRELATED * math.sqrt(rss) and math.sqrt(rss) >= balance * abs(spread):
        return False
    length = math.sqrt(effect * effect + rss)
    unit = length or balance * spread
    b = balance * spread / unit
    line.x_mean, line.y_mean, line.mass = r[1] / r[0], r[2] / r[0], r[0] * r[0]
    line.x_gain, line.y_gain = 1 / spread, 1 / unit
    line.xy, line.yy = effect / unit, (length / unit) * (length / unit)
    line.x_weight, line.y_weight = (1.0, 1 / b / b) if b > 1 else (b * b, 1.0)
    line.slope = _whole_slope(line)
    coef_dd[2] = slope = line.slope * unit / spread
    coef_dd[0] = (shifts[2] + line.y_mean) - slope * (shifts[1] + line.x_mean)
    coef_dd[1] = coef_dd[3] = 0.0
    line.variance = (rss + (effect - slope * spread) * (effect - slope * spread)) / (df or math.nan)
    error, weight = math.sqrt(line.variance), math.sqrt(scales[layout.columns + WEIGHT])
    if abs(slope) > balance:  # The larger share is found first, since the other's may underflow.
        line.sigma_x = error / math.hypot(slope, balance) / scales[1] / weight
        line.sigma_y = line.sigma_x * root_ratio
    else:
        line.sigma_y = error / math.hypot(1.0, slope / balance) / scales[2] / weight
        line.sigma_x = line.sigma_y / root_ratio
    return True


@traced
def _add_changes(layout: Layout, state: Floats, tile: Tile, out: Floats) -> None:
    line, weight, sums = _line_in(layout, state), extra(layout, tile, WEIGHT), zeros(SUMS)
    for i in loop(0, tile.rows, WIDTH):
        x, y = (column(layout, tile, j).load(i) - state[layout.shift + j] for j in (1, 2))
        dx, dy = (x - line.x_mean) * line.x_gain, (y - line.y_mean) * line.y_gain
        w = weight.load(i)
        share = w / (line.mass - w)
        lost_x, lost_y = -line.mass * share * dx, -line.mass * share * dy
        rest = fma(lost_x, dx, 1.0), fma(lost_x, dy, line.xy), fma(lost_y, dy, line.yy)
        slope = _slope(*rest, line)
        a, b = (where(w > 0.0, v, 0.0) for v in (share * fma(slope, dx, -dy), slope - line.slope))
        sums[5] += where((rest[0] < CANCELLED) | (rest[2] < CANCELLED * line.yy), 1.0, 0.0)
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


@kernel
def factor_sums(line: Line, total: Floats, count: int, factor: Floats) -> None:
    """Write the Cholesky factor of the changes' centred products, from a pass over `count` rows.

    Its columns are in the whitened units of the least-squares line.
    """
    a, b = total[1], total[2]
    aa, ab, bb = total[3] - a * a / count, total[4] - a * b / count, total[5] - b * b / count
    shared = ab / math.sqrt(aa) if aa > 0 else 0.0
    factor[0] = math.sqrt(0.0 if aa < 0 else aa) * math.sqrt(line.mass) / line.y_gain
    factor[1], factor[2], rest = shared / line.y_gain, 0.0, bb - shared * shared
    factor[3] = math.sqrt(0.0 if rest < 0 else rest) / line.y_gain
