"""A window's coefficients and statistics, from its factor.

With V = U⁻¹, the slopes are minus V's last column, and (XᵀWX)⁻¹ is V D⁻¹ Vᵀ. The rule for aliasing
is that of `engine.rank`, but V is at hand here, so the length that it estimates is exact. With
faded weights, the covariance of the factor's estimates (see `moments`) takes the place of D⁻¹.
"""

import math
from collections.abc import Callable

from ..jit import Floats, routine, traced
from ..jit.simd import (
    F64,
    Operand,
    Value,
    Variables,
    any_of,
    at_least,
    fma,
    lift,
    loop,
    splat,
    sqrt,
    when,
    where,
    zeros,
)
from . import moments
from .factors import MASS, PRESENT, USED, from_mean, mean, rotate_in, triangle_row
from .series import CODING, DUMMY, FIELDS, INTERACTION, Rules, Series, response_scale
from .shape import LANES, FactorShape
from .work import Work, joint_of, spare_of

# A window's verdict, or status. The first two have coefficients.
FITTED, ALIASED, TOO_FEW, NOT_FINITE = range(4)
VERDICTS = 4
# What a pass writes for each row.
COEFFICIENTS, STATISTICS, COVARIANCE, FORECASTS, ROBUST_ERRORS = range(5)
# STATISTICS are these, and then the standard errors.
VERDICT, N_OBS, RANK, SIGMA, R2 = range(5)
MEASURES = 5
# With `moments`, these follow the standard errors. The last is that of the total sum of squares.
DF_RESID, DF_TEST, DF_TOTAL = range(3)
N_DF = 3
# COEFFICIENTS come after these, for the window's own row. FORECASTS have just the first.
FIT, RESIDUAL, OWN_ROW = range(3)

#: Less than this is too near underflow to be trusted.
_FAINT = 1e-250
#: The same for a number that is squared.
_FAINT_ROOT = 1e-140
#: A level has faded once its dummy's pivot is under this share of the window's weight.
_FADED_LEVEL = 1e-9
#: A factor's column is aliased once faded rows leave its pivot under this share of its squares.
_FADED_PIVOT = 1e-11


def entry(shape: FactorShape, factor: Floats, i: Value, j: Operand) -> Value:
    """Return entry (i, j) of a factor's triangle, for i ≤ j."""
    return triangle_row(shape, factor, i).load(j * LANES, LANES)


def explained(shape: FactorShape, factor: Floats, j: Value) -> Value:
    """Return the part of column j's sum of squares that lies along the columns before it."""
    squares = zeros(1, LANES)
    for i in loop(0, j):
        u = entry(shape, factor, i, j)
        squares[0] = fma(entry(shape, factor, i, i) * u, u, squares[0])
    return squares[0]


def _measure_columns(shape: FactorShape, series: Series, work: Work) -> Value:
    """Fill `rounding` with each column's squared error. Return whether all are finite."""
    window, finite = work.window, Variables([splat(0, LANES) == 0])
    for j in loop(0, shape.columns):
        centre = mean(window, j)[0]
        squares = explained(shape, window, j) + entry(shape, window, j, j)
        length = fma(window.load(MASS * LANES, LANES) * centre, centre, squares)
        finite[0] &= length < math.inf
        work.rounding.store(j * LANES, length * (series.tolerances[j] * series.tolerances[j]))
    return finite[0]


def _invert_column(shape: FactorShape, work: Work, j: Value) -> Value:
    """Fill column j of V. Return the square of what rounding could leave of a dependent one."""
    rounding = Variables([work.rounding.load(j * LANES, LANES)])
    for i in loop(0, j):
        row, value = triangle_row(shape, work.solved, i), zeros(1, LANES)
        for k in loop(i, j):
            value[0] = fma(-row.load(k * LANES, LANES), entry(shape, work.window, k, j), value[0])
        row.store(j * LANES, value[0])
        rounding[0] = fma(work.rounding.load(i * LANES, LANES) * value[0], value[0], rounding[0])
    return rounding[0]


def _rests_on_faded_rows(
    shape: FactorShape, series: Series, work: Work, j: Value, has_faded: Variables
) -> Value:
    """Return whether column j is a factor's, and only faded rows set it apart from earlier ones.

    Rounding in the recent rows then moves the coefficients by about ε / (the pivot's share of the
    column's squares), the κ² term of least squares (Golub and Wilkinson 1966), while their standard
    errors stay as they were. An interaction can be as nearly collinear with nothing faded, as with
    timestamps, so it counts only after a dummy has set `has_faded`.
    """
    coding, pivot = series.columns[j * FIELDS + CODING], entry(shape, work.window, j, j)
    light = (pivot > 0.0) & (pivot < work.window.load(MASS * LANES, LANES) * _FADED_LEVEL)
    has_faded[0] |= light & (coding == DUMMY)
    cancelled = pivot < explained(shape, work.window, j) * _FADED_PIVOT
    return cancelled & ((has_faded[0] & (coding == INTERACTION)) | (coding == DUMMY))


def _remove(shape: FactorShape, work: Work, j: Value, kept: Value) -> None:
    """Where column j is not kept, make the factor that of the design without it."""
    row = triangle_row(shape, work.window, j)
    weight = where(kept, 0.0, row.load(j * LANES, LANES))
    for k in loop(j * LANES, shape.columns * LANES, LANES):
        work.x.store(k, row.load(k, LANES))
        row.store(k, where(kept, row.load(k, LANES), 0.0))
    estimates = where(shape.moments != 0, shape.columns, 0)
    y = moments.Incoming(joint_of(shape, work), estimates, j + 1)
    rotate_in(shape, work.window, work.x, j + 1, weight, y)


@routine
@traced
def solve(shape: FactorShape, rules: Rules, series: Series, work: Work) -> None:
    """Fill `solved` with V, `inverse` with D⁻¹ or 0 for an aliased column, `rank` and `verdict`.

    Any `moments` of the window must be in `joint`.
    """
    window, slopes = work.window, shape.columns - 1
    finite, used = _measure_columns(shape, series, work), window.load(USED * LANES, LANES)
    rank = Variables([splat(lift(shape.intercept).cast("sitofp", F64), LANES)])
    has_faded = Variables([splat(0, LANES) != 0])
    for j in loop(0, shape.columns):
        rounding, pivot = _invert_column(shape, work, j), entry(shape, window, j, j)
        with when(j < slopes):
            keeps = Variables([(pivot > rounding) & (pivot > _FAINT) & (rank[0] < used)])
            with when((rules.decays != 0) & (rules.has_factors != 0)):
                keeps[0] &= ~_rests_on_faded_rows(shape, series, work, j, has_faded)
                ignored = where(keeps[0], 0.0, pivot)  # It is as unknown as rounding is.
                work.rounding.store(j * LANES, work.rounding.load(j * LANES, LANES) + ignored)
            kept = keeps[0]
            rank[0] += where(kept, 1.0, 0.0)
            work.inverse.store(j * LANES, where(kept, 1.0 / pivot, 0.0))
            triangle_row(shape, work.solved, j).store(j * LANES, where(kept, 1.0, 0.0))
            with when(any_of(~kept)):
                _remove(shape, work, j, kept)
    needed, p = (lift(n).cast("sitofp", F64) for n in (rules.min_periods, slopes + shape.intercept))
    few = window.load(PRESENT * LANES, LANES) < needed
    few |= window.load(MASS * LANES, LANES) < _FAINT
    verdict = where(finite, where(rank[0] < p, float(ALIASED), float(FITTED)), float(NOT_FINITE))
    work.verdict.store(0, where(few, float(TOO_FEW), verdict))
    work.rank.store(0, rank[0])


def _defined(work: Work, value: Value) -> Value:
    """Return a value where the window has a fit, and NaN elsewhere."""
    return where(work.verdict.load(0, LANES) <= ALIASED, value, math.nan)


def along_slopes(
    shape: FactorShape, work: Work, j: Operand, term: Callable[[Value], Value]
) -> Value:
    """Return Σ V[i, j]·term(i), over the slopes."""
    total = zeros(1, LANES)
    for i in loop(0, where(j < shape.columns - 1, j + 1, j)):
        total[0] = fma(entry(shape, work.solved, i, j), term(i), total[0])
    return total[0]


def units(shape: FactorShape, series: Series, work: Work, c: Value) -> Value:
    """Return what takes coefficient c to the caller's units, or NaN if it has no estimate."""
    j, unit = c - shape.intercept, Variables([splat(1.0, LANES)])
    with when(j >= 0):
        unit[0] = where(work.inverse.load(j * LANES, LANES) > 0.0, series.scales[j], math.nan)
    return _defined(work, unit[0] / response_scale(shape, series))


@routine
@traced
def write_coefficients(shape: FactorShape, series: Series, work: Work) -> None:
    """Put the coefficients in `record`."""
    y = shape.columns - 1
    for c in loop(0, y + shape.intercept):
        value = zeros(1, LANES)
        with when(c < shape.intercept):
            high, low = mean(work.window, y)
            change = along_slopes(shape, work, y, lambda i: mean(work.window, i)[0])
            value[0] = (high + change) + low
        with when(c >= shape.intercept):
            value[0] = 0.0 - entry(shape, work.solved, c - shape.intercept, y)
        work.record.store((OWN_ROW + c) * LANES, value[0] * units(shape, series, work, c))


def _df_resid(shape: FactorShape, work: Work) -> Value:
    """Return the expected residual sum of squares for σ = 1."""
    df = Variables([work.window.load(USED * LANES, LANES) - work.rank.load(0, LANES)])
    with when(shape.moments != 0):
        trace = joint_of(shape, work).load(moments.TRACE * LANES, LANES)
        df[0] = where((df[0] > 0.0) & (trace > _FAINT_ROOT), trace, 0.0)
    return df[0]


def _variance(shape: FactorShape, work: Work) -> Value:
    """Return the scaled estimate of σ², or NaN with no residual degrees of freedom."""
    y, df = lift(shape.columns - 1), _df_resid(shape, work)
    return where(df > 0.0, entry(shape, work.window, y, y) / df, math.nan)


def load_intercept(shape: FactorShape, work: Work) -> None:
    """Put the intercept's own row of V in `x`."""
    for j in loop(0, where(shape.intercept != 0, shape.columns - 1, 0)):
        value = along_slopes(shape, work, j, lambda i: mean(work.window, i)[0])
        work.x.store(j * LANES, -value)


def v_entry(shape: FactorShape, work: Work, c: Value, j: Value) -> Value:
    """Return coefficient c's entry in column j of V, from its diagonal on. See `load_intercept`."""
    i = c - shape.intercept
    return where(
        i < 0, work.x.load(j * LANES, LANES), entry(shape, work.solved, where(i < 0, 0, i), j)
    )


def _first_column(shape: FactorShape, c: Value) -> Value:
    return where(c < shape.intercept, 0, c - shape.intercept)


def inverse_entry(shape: FactorShape, work: Work, a: Value, b: Value) -> Value:
    """Return the entry of (XᵀWX)⁻¹ for coefficients a ≤ b."""
    total = Variables(
        [where(b < shape.intercept, 1.0 / work.window.load(MASS * LANES, LANES), 0.0)]
    )
    for j in loop(_first_column(shape, b), shape.columns - 1):
        weighted = v_entry(shape, work, a, j) * work.inverse.load(j * LANES, LANES)
        total[0] = fma(weighted, v_entry(shape, work, b, j), total[0])
    return total[0]


def _combine(shape: FactorShape, work: Work, c: Value, values: Floats) -> Value:
    """Combine a value for each of the factor's estimates as coefficient c combines those."""
    total = Variables([where(c < shape.intercept, values.load(0, LANES), 0.0)])
    for j in loop(_first_column(shape, c), shape.columns - 1):
        term = v_entry(shape, work, c, j) * values.load((j + 1) * LANES, LANES)
        total[0] += where(work.inverse.load(j * LANES, LANES) > 0.0, term, 0.0)
    return total[0]


def _covariance_with(shape: FactorShape, work: Work, b: Value) -> Callable[[Value], Value]:
    """Return what gives the covariance of a coefficient a ≤ b with b, for σ = 1."""
    for i in loop(0, where(shape.moments != 0, shape.columns, 0)):
        row = moments.joint_row(shape, joint_of(shape, work), moments.COVARIANCE, i)
        spare_of(shape, work).store(i * LANES, _combine(shape, work, b, row))

    def covariance(a: Value) -> Value:
        value = zeros(1, LANES)
        with when(shape.moments == 0):
            value[0] = inverse_entry(shape, work, a, b)
        with when(shape.moments != 0):
            value[0] = _combine(shape, work, a, spare_of(shape, work))
        return value[0]

    return covariance


def _write_df(shape: FactorShape, work: Work, record: Floats) -> None:
    """Write the effective degrees of freedom, which are 0 for a window that has no fit."""
    df = _df_resid(shape, work)
    total = Variables([df])
    for j in loop(0, shape.columns - 1):
        row = moments.joint_row(shape, joint_of(shape, work), moments.COVARIANCE, j + 1)
        total[0] = fma(entry(shape, work.window, j, j), row.load((j + 1) * LANES, LANES), total[0])
    test = at_least(
        df * df / joint_of(shape, work).load(moments.TRACE_OF_SQUARE * LANES, LANES), 1.0
    )
    known = (work.verdict.load(0, LANES) <= ALIASED) & (df > 0.0)
    for place, value in ((DF_RESID, df), (DF_TEST, test), (DF_TOTAL, total[0])):
        record.store(place * LANES, where(known, value, 0.0))


@routine
@traced
def write_statistics(shape: FactorShape, series: Series, work: Work) -> None:
    """Put the measures of fit and the standard errors in `record`."""
    y, deviation = lift(shape.columns - 1), sqrt(_variance(shape, work))
    gain, rss = explained(shape, work.window, y), entry(shape, work.window, y, y)
    measures = {
        VERDICT: work.verdict.load(0, LANES),
        N_OBS: work.window.load(USED * LANES, LANES),
        RANK: where(work.verdict.load(0, LANES) <= ALIASED, work.rank.load(0, LANES), 0.0),
        SIGMA: _defined(
            work, deviation / response_scale(shape, series) / sqrt(series.scales[y + 2])
        ),
        R2: _defined(work, gain / (gain + rss)),
    }
    for place, value in measures.items():
        work.record.store(place * LANES, value)
    load_intercept(shape, work)
    for c in loop(0, y + shape.intercept):
        se = deviation * sqrt(_covariance_with(shape, work, c)(c))
        work.record.store((MEASURES + c) * LANES, se * units(shape, series, work, c))
    with when(shape.moments != 0):
        _write_df(shape, work, work.record + (MEASURES + y + shape.intercept) * LANES)


@routine
@traced
def write_covariance(shape: FactorShape, series: Series, work: Work) -> None:
    """Put the covariance matrix in `record`."""
    p, variance = shape.columns - 1 + shape.intercept, _variance(shape, work)
    load_intercept(shape, work)
    for b in loop(0, p):
        covariance = _covariance_with(shape, work, b)
        for a in loop(0, b + 1):
            value = variance * covariance(a) * units(shape, series, work, a)
            value *= units(shape, series, work, b)
            work.record.store((a * p + b) * LANES, value)
            work.record.store((b * p + a) * LANES, value)


@routine
@traced
def write_prediction(shape: FactorShape, series: Series, work: Work, ahead: bool) -> None:
    """Put the FIT and RESIDUAL of `row` in `record`. A row that is `ahead` may lack its y."""
    y, row, window = shape.columns - 1, work.row, work.window
    change = -along_slopes(shape, work, y, lambda i: from_mean(row, window, i))
    (high, low), offset = mean(window, y), mean(row, y + 1)[0]
    present = (row.load(PRESENT * LANES, LANES) > 0.0) | ahead
    unit = where(present, _defined(work, 1.0 / response_scale(shape, series)), math.nan)
    work.record.store(FIT * LANES, ((high + offset) + (change + low)) * unit)
    work.record.store(RESIDUAL * LANES, (from_mean(row, window, y) - change) * unit)
