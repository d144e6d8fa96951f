"""Deletion diagnostics in closed form (Belsley, Kuh and Welsch, 1980), for any weighted fit."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ..jit import Compiled, Float, Floats, kernel, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    any_of,
    lift,
    loop,
    read,
    repeat,
    sqrt,
    total,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH

#: A difference that keeps less than this share of its terms has lost too many digits.
CANCELLATION = 1e-6


class DeletedRow(NamedTuple):
    """What the measures are made of. Residuals and their sums are weighted."""

    leverage: Value
    one_minus_h: Value
    residual: Value
    variance: Value  # of the fit
    variance_loo: Value  # of the fit without this row
    rank: Value


def _power(x: Value, exponent: Value) -> Value:
    """Return x to a whole power, by repeated squaring."""
    values, left = Variables([x * 0.0 + 1.0, x]), Variables([exponent.cast("fptosi", I64)])
    for _ in repeat(lambda: left[0] > 0):
        values[0] *= where((left[0] & 1) != 0, values[1], 1.0)
        values[1] *= values[1]
        left[0] >>= 1
    return values[0]


def _cooks_distance(row: DeletedRow) -> Value:
    """Return Cook's distance, e² h / ((1 − h)² σ² rank)."""
    scale = row.one_minus_h * row.one_minus_h * row.variance * row.rank
    return row.residual * row.residual * row.leverage / scale


#: Each measure, and whether it needs `variance_loo`.
MEASURES: dict[str, tuple[Callable[[DeletedRow], Value], bool]] = {
    "cooks_distance": (_cooks_distance, False),
    "std_resid": (lambda r: r.residual / sqrt(r.variance * r.one_minus_h), False),
    "deleted_resid": (lambda r: r.residual / r.one_minus_h, False),
    "student_resid": (lambda r: r.residual / sqrt(r.variance_loo * r.one_minus_h), True),
    "sigma_loo": (lambda r: sqrt(r.variance_loo), True),
    "dffits": (lambda r: r.residual * sqrt(r.leverage / r.variance_loo) / r.one_minus_h, True),
    "covratio": (lambda r: _power(r.variance_loo / r.variance, r.rank) / r.one_minus_h, True),
    # Times a row's √w·(XᵀWX)⁻¹x, and over the unscaled standard errors, this gives DFBETAS.
    "dfbetas": (lambda r: r.residual / (sqrt(r.variance_loo) * r.one_minus_h), True),
}


@cache
def measure(name: str) -> Compiled:
    """Return the kernel for one of `MEASURES`.

    It takes 1 − leverage and the residual sum of squares without a row by subtraction, and returns
    the number of rows where that cancels. For those, call it again with both in `refitted`.
    """
    formula, deletes = MEASURES[name]

    def evaluate(
        rows: int,
        leverage: Floats,
        residuals: Floats,
        refitted: Floats,
        given: bool,
        rss: float,
        df: float,
        rank: float,
        out: Floats,
    ) -> Float:
        doubts, known = zeros(1), where(given, rows, 0)
        variance, share = rss / lift(df), where(df > 1.0, 1.0 / lift(df - 1.0), float("nan"))
        for i in loop(0, rows, WIDTH):
            h, e = (x.load(i, count=rows - i) for x in (leverage, residuals))
            one_minus_h, rss_loo = (
                read((refitted + at + i).address, F64, WIDTH, known - i) for at in (0, rows)
            )
            one_minus_h = where(given, one_minus_h, 1.0 - h)
            rss_loo = where(given, rss_loo, rss - e * e / one_minus_h)
            row = DeletedRow(h, one_minus_h, e, lift(variance), rss_loo * share, lift(rank))
            out.store(i, formula(row), rows - i)
            doubt = one_minus_h < CANCELLATION
            if deletes:
                doubt |= rss_loo < CANCELLATION * rss
            doubts[0] += where(doubt, 1.0, 0.0)
        return total(doubts[0])

    evaluate.__qualname__ = name
    return kernel(traced(evaluate))


@kernel
@traced
def round_up_to_one(rows: int, leverage: Floats, near: float) -> None:
    """Replace each leverage that is above `near` by 1."""
    for i in loop(0, rows, WIDTH):
        h = leverage.load(i, count=rows - i)
        with when(any_of(h > near)):
            leverage.store(i, where(h > near, 1.0, h), rows - i)
