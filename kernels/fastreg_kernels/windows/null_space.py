"""What a window with aliased columns cannot estimate.

An aliased column j gives a null vector v of the window's design: column j of V, with a 1 in place
j. A combination x of the coefficients is estimable if x·v = 0 for every such v (Searle 1971). The
allowance for rounding is that of single fits: (x·v)² may reach x's leverage times the squared
length that could be left of Xv.
"""

import math
from collections.abc import Callable

from ..jit import Bool, Floats, routine, traced
from ..jit.simd import Value, Variables, any_of, at_least, fma, loop, splat, when, where
from . import solve as s
from .factors import MASS, USED, from_mean, mean
from .series import FIELDS, IS_FACTOR, Rules, Series
from .shape import LANES, Shape
from .work import Work, allowance_of, spare_of

#: A column is known to within the larger of so many roundings and this share of its spread.
_ROUNDINGS, _SHARE = 4.0, 1e-9


@traced
def has_aliased(work: Work) -> Bool:
    """Return whether the window of any lane has an aliased column."""
    return any_of(work.verdict.load(0, LANES) == float(s.ALIASED))


def _is_aliased(work: Work, j: Value) -> Value:
    return work.inverse.load(j * LANES, LANES) == 0.0


@routine
@traced
def find_allowances(shape: Shape, work: Work) -> None:
    """Fill `allowance` with the squared length that could be left of each null vector's Xv."""
    for j in loop(0, shape.columns - 1):
        squares = s.explained(shape, work.window, j) + s.entry(shape, work.window, j, j)
        rounding = work.rounding.load(j * LANES, LANES) * _ROUNDINGS**2
        work.x.store(j * LANES, at_least(rounding, squares * _SHARE**2))
        total = Variables([work.x.load(j * LANES, LANES)])
        for i in loop(0, j):
            v = s.entry(shape, work.solved, i, j)
            total[0] = fma(work.x.load(i * LANES, LANES) * v, v, total[0])
        allowance_of(shape, work).store(j * LANES, total[0])


def _is_off_span(
    shape: Shape, work: Work, leverage: Value, along: Callable[[Value], Value],
    counts: Callable[[Value], Value],
) -> Value:  # fmt: skip
    """Return whether `along(j)`, which is x·v, is more than rounding for any j that `counts`."""
    found = Variables([splat(0, LANES) != 0])
    for j in loop(0, shape.columns - 1):
        with when(any_of(tested := _is_aliased(work, j) & counts(j))):
            gap = along(j)
            found[0] |= tested & (
                gap * gap > allowance_of(shape, work).load(j * LANES, LANES) * leverage
            )
    return found[0]


def _blank(record: Floats, place: Value | int, unknown: Value) -> None:
    record.store(place * LANES, where(unknown, math.nan, record.load(place * LANES, LANES)))


@routine
@traced
def blank_prediction(shape: Shape, work: Work, ahead: bool) -> None:
    """Make NaN what `write_prediction` gave for rows that lie off the span of their windows."""

    def centred(i: Value) -> Value:
        return from_mean(work.row, work.window, i)

    mass = work.window.load(MASS * LANES, LANES)
    leverage = Variables([where(shape.intercept != 0, 1.0 / mass, 0.0)])
    for j in loop(0, shape.columns - 1):
        z = s.along_slopes(shape, work, j, centred)
        leverage[0] = fma(z * work.inverse.load(j * LANES, LANES), z, leverage[0])
        work.x.store(j * LANES, z + centred(j))
    # A window's own row is on its span, unless it has no weight.
    outside = (work.row.load(USED * LANES, LANES) == 0.0) | ahead
    unknown = _is_off_span(
        shape, work, leverage[0], lambda j: work.x.load(j * LANES, LANES), lambda _: outside
    )
    for place in loop(where(ahead, s.FORECAST, s.FIT), where(ahead, s.FORECAST + 1, s.FORECAST)):
        _blank(work.record, place, unknown)


@routine
@traced
def blank_coefficients(shape: Shape, rules: Rules, series: Series, work: Work) -> None:
    """Make NaN the output of each coefficient that absorbs a factor's aliased column."""
    p = shape.columns - 1 + shape.intercept
    s.load_intercept(shape, work)
    for j in loop(0, where(shape.intercept != 0, shape.columns - 1, 0)):
        own = where(_is_aliased(work, j), mean(work.window, j)[0], 0.0)
        spare_of(shape, work).store(j * LANES, work.x.load(j * LANES, LANES) - own)
    for c in loop(0, p):

        def along(j: Value, c: Value = c) -> Value:
            slope = where(c - shape.intercept <= j, s.pull(shape, work, c, j), 0.0)
            return where(c < shape.intercept, spare_of(shape, work).load(j * LANES, LANES), slope)

        def is_factor(j: Value) -> Value:
            return series.columns[j * FIELDS + IS_FACTOR] != 0

        unknown = _is_off_span(shape, work, s.inverse_entry(shape, work, c, c), along, is_factor)
        with when(rules.wanted != s.COVARIANCE):
            _blank(work.record, c + where(rules.wanted == s.STATISTICS, s.MEASURES, 0), unknown)
        for other in loop(0, where(rules.wanted == s.COVARIANCE, p, 0)):
            _blank(work.record, c * p + other, unknown)
            _blank(work.record, other * p + c, unknown)
