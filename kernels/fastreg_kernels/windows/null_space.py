"""What a window with aliased columns cannot estimate.

An aliased column j gives a null vector v of the window's design: column j of V, with a 1 in place
j. A combination x of the coefficients is estimable if x·v = 0 for every such v (Searle 1971). The
allowance for rounding is that of single fits: (x·v)² may reach x's leverage times the squared
length that could be left of Xv.

Fading can make a leverage so large that this allows anything. But whether a dummy takes part in a
dependence does not depend on its weight, so a coefficient is then tested on the dummies' own scale.
"""

import math
from collections.abc import Callable

from ..jit import Bool, Floats, routine, traced
from ..jit.simd import Value, Variables, any_of, at_least, fma, loop, splat, when, where
from . import solve as s
from .factors import MASS, USED, from_mean, mean
from .series import CODING, FIELDS, NUMERIC, Rules, Series, load_ints
from .shape import LANES, FactorShape
from .work import Work, allowance_of, spare_of

#: A column is known to within the larger of so many roundings and this share of its spread.
_ROUNDINGS, _SHARE = 4.0, 1e-9
#: With fading, the largest square of a null vector's entry that counts as zero, in scaled units.
#: It is also the most of an aliased column's effect that a coefficient may be able to absorb.
_NEGLIGIBLE = 1e-4


@traced
def has_aliased(work: Work) -> Bool:
    """Return whether the window of any lane has an aliased column."""
    return any_of(work.verdict.load(0, LANES) == float(s.ALIASED))


def _is_aliased(work: Work, j: Value) -> Value:
    return work.inverse.load(j * LANES, LANES) == 0.0


@routine
@traced
def find_allowances(shape: FactorShape, work: Work) -> None:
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


def _fails_any(
    shape: FactorShape,
    work: Work,
    counts: Callable[[Value], Value],
    fails: Callable[[Value], Value],
) -> Value:
    """Return whether the null vector of any aliased column j that `counts` also `fails`."""
    found = Variables([splat(0, LANES) != 0])
    for j in loop(0, shape.columns - 1):
        with when(any_of(tested := _is_aliased(work, j) & counts(j))):
            found[0] |= tested & fails(j)
    return found[0]


def _exceeds_rounding(
    shape: FactorShape, work: Work, j: Value, product: Value, leverage: Value
) -> Value:
    """Return whether the `product` x·v with column j's null vector is more than rounding."""
    return product * product > allowance_of(shape, work).load(j * LANES, LANES) * leverage


def _blank(record: Floats, place: Value | int, unknown: Value) -> None:
    record.store(place * LANES, where(unknown, math.nan, record.load(place * LANES, LANES)))


@routine
@traced
def blank_prediction(shape: FactorShape, work: Work, ahead: bool) -> None:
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

    def is_off_span(j: Value) -> Value:
        return _exceeds_rounding(shape, work, j, work.x.load(j * LANES, LANES), leverage[0])

    unknown = _fails_any(shape, work, lambda _: outside, is_off_span)
    for place in s.FIT, s.RESIDUAL:
        _blank(work.record, place, unknown)


def _load_null_vectors(shape: FactorShape, work: Work) -> None:
    """Put each null vector's entry for the intercept in `spare_of`, for `_null_entry`."""
    s.load_intercept(shape, work)
    for j in loop(0, where(shape.intercept != 0, shape.columns - 1, 0)):
        own = where(_is_aliased(work, j), mean(work.window, j)[0], 0.0)
        spare_of(shape, work).store(j * LANES, work.x.load(j * LANES, LANES) - own)


def _null_entry(shape: FactorShape, work: Work, c: Value, j: Value) -> Value:
    """Return coefficient c's entry in the null vector of column j, but for the 1 in its place."""
    slope = where(c - shape.intercept <= j, s.v_entry(shape, work, c, j), 0.0)
    return where(c < shape.intercept, spare_of(shape, work).load(j * LANES, LANES), slope)


def _is_deficient(work: Work) -> Value:
    """Return whether each lane has a window, and it has an aliased column."""
    return (work.verdict.load(0, LANES) == float(s.ALIASED)) & (load_ints(work.positions, 0) >= 0)


@traced
def has_new_dependence(shape: FactorShape, work: Work, marks: Floats) -> Bool:
    """Return whether any window aliases a column that `mark_dependences` has not yet marked."""

    def is_unmarked(j: Value) -> Value:
        return marks.load((j + shape.intercept) * LANES, LANES) == 0.0

    return any_of(_fails_any(shape, work, lambda _: _is_deficient(work), is_unmarked))


@routine
@traced
def mark_dependences(shape: FactorShape, work: Work, marks: Floats) -> None:
    """Set to 1 the vector in `marks` of each coefficient that takes part in a dependence."""
    _load_null_vectors(shape, work)
    for c in loop(0, shape.columns - 1 + shape.intercept):
        leverage = s.inverse_entry(shape, work, c, c)

        def takes_part(j: Value, c: Value = c, leverage: Value = leverage) -> Value:
            own = _null_entry(shape, work, c, j)
            return _exceeds_rounding(shape, work, j, own, leverage) | (j + shape.intercept == c)

        involved = _fails_any(shape, work, lambda _: _is_deficient(work), takes_part)
        marks.store(c * LANES, where(involved, 1.0, marks.load(c * LANES, LANES)))


@routine
@traced
def blank_coefficients(shape: FactorShape, rules: Rules, series: Series, work: Work) -> None:
    """Make NaN the output of each coefficient that absorbs a factor's aliased column."""
    p = shape.columns - 1 + shape.intercept
    _load_null_vectors(shape, work)

    def is_factor(j: Value) -> Value:
        return series.columns[j * FIELDS + CODING] != NUMERIC

    for c in loop(0, p):
        leverage = s.inverse_entry(shape, work, c, c)

        def absorbs(j: Value, c: Value = c, leverage: Value = leverage) -> Value:
            own = _null_entry(shape, work, c, j)
            # A column as light as what was left of column j may take part without showing it.
            hidden = work.rounding.load(j * LANES, LANES) * leverage
            if_faded = (at_least(own * own, hidden) > _NEGLIGIBLE) & (rules.decays != 0)
            return _exceeds_rounding(shape, work, j, own, leverage) | if_faded

        unknown = _fails_any(shape, work, is_factor, absorbs)
        with when(rules.wanted != s.COVARIANCE):
            first = where(rules.wanted == s.STATISTICS, s.MEASURES, rules.width - p)
            _blank(work.record, first + c, unknown)
        for other in loop(0, where(rules.wanted == s.COVARIANCE, p, 0)):
            _blank(work.record, c * p + other, unknown)
            _blank(work.record, other * p + c, unknown)
