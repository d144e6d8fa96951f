"""From the totals of `moments` to correlations, and to a report on whether they can be trusted."""

import math

from ..engine.layout import Layout
from ..engine.sweep import Pass, pass_once
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import Value, at_least, at_most, intrinsic, loop, sqrt, transpose, when, where
from ..jit.target import WIDTH
from ..linear.factor import CENTRE_ROWS, begin
from .moments import MOMENTS, ROWS, XX, XY, YY, X, Y

# A report: the fewest and most rows of a pair, the least and greatest sum of squares (NaN if any
# is), and the least share of such a sum that is left about the mean.
FEWEST, MOST, LEAST_SQUARES, MOST_SQUARES, SHARE = range(5)
REPORT = 5
#: What cancels to under this share, about a good centre, is the rounding of a constant.
_CONSTANT = 1e-10


@routine
def _start(report: Floats) -> None:
    report[FEWEST] = report[LEAST_SQUARES] = math.inf
    report[MOST], report[MOST_SQUARES], report[SHARE] = 0.0, 0.0, 1.0


@routine
def _spread(rows: float, sums: float, squares: float, report: Floats) -> float:
    """Return the sum of squares about the mean, or NaN for a constant, and update the report."""
    spread = squares - sums * (sums / max(rows, 1.0))
    report[FEWEST], report[MOST] = min(report[FEWEST], rows), max(report[MOST], rows)
    report[LEAST_SQUARES] = min(report[LEAST_SQUARES], squares)
    if squares > report[MOST_SQUARES] or squares != squares:
        report[MOST_SQUARES] = squares
    if spread < report[SHARE] * squares:
        report[SHARE] = spread / squares
    return spread if spread > _CONSTANT * squares else math.nan


def _coefficient(products: Value, xx: Value, yy: Value, roots: Value) -> Value:
    """Return a correlation, which is exactly ±1 for columns that are equal or opposite."""
    return at_most(at_least(products / where(xx == yy, xx, roots), -1.0), 1.0)


@traced
def _of_pair(products: float, xx: float, yy: float) -> Float:
    return _coefficient(products, xx, yy, sqrt(xx) * sqrt(yy))  # type: ignore[arg-type]


@kernel
def finish_pairs(pairs: int, total: Floats, out: Floats, report: Floats) -> None:
    """Write each pair's correlation from the total of `pairs_step`, and the report."""
    _start(report)
    for pair in range(pairs):
        m = total + (1 + MOMENTS * pair)
        xx, yy = _spread(m[ROWS], m[X], m[XX], report), _spread(m[ROWS], m[Y], m[YY], report)
        out[pair] = _of_pair(m[XY] - m[X] * (m[Y] / max(m[ROWS], 1.0)), xx, yy)


@traced
def _fill(layout: Layout, gram: Floats, lists: Floats, out: Floats) -> None:
    """Write the correlations in square blocks of the upper triangle, each with its mirror image."""
    p = layout.filled - 1
    means, spreads, roots = (lists + a * p for a in range(3))
    for top in loop(0, p, WIDTH):
        for left in loop(top, p, WIDTH):
            mean, yy, root = (x.load(left, count=p - left) for x in (means, spreads, roots))
            block = []
            for i in (intrinsic("smin", top + a, p - 1) for a in range(WIDTH)):
                xy = gram.load((i + 1) * layout.columns + left + 1, count=p - left)
                block.append(_coefficient(xy - gram[i + 1] * mean, spreads[i], yy, roots[i] * root))
            for first, other, rows in (left, top, transpose(block)), (top, left, block):
                for a, row in enumerate(rows):
                    with when(first + a < p):
                        out.store((first + a) * p + other, row, p - other)
        end = intrinsic("smin", top + WIDTH, p)
        for i in loop(top, end):
            out[i * p + i] = where(spreads[i] > 0.0, 1.0, math.nan)
            for j in loop(top, i):
                out[i * p + j] = out[j * p + i]


@kernel
def finish_gram(layout: Layout, total: Floats, out: Floats, report: Floats) -> None:
    """Write the correlations among all columns from the total of `gram_step`, and the report.

    `report` is followed by room for three floats for each column.
    """
    gram, p, lists = total + 1, layout.filled - 1, report + REPORT
    _start(report)
    for j in range(p):
        spread = _spread(gram[0], gram[j + 1], gram[(j + 1) * (layout.columns + 1)], report)
        lists[j] = gram[j + 1] / max(gram[0], 1.0)
        lists[p + j], lists[2 * p + j] = spread, math.sqrt(spread)
    _fill(layout, gram, lists, out)


@kernel
def run(
    layout: Layout,
    table: Ints,
    state: Floats,
    rows: int,
    centre: Pass,
    job: Pass,
    total: Floats,
    work: Floats,
) -> None:
    """Begin, centre and sum a few rows on this thread. The checksum is left after the table."""
    begin(layout, table, state, False)
    pass_once(layout, table, state, min(rows, CENTRE_ROWS), centre, state + layout.shift, work)
    pass_once(layout, table, state, rows, job, total, work)
