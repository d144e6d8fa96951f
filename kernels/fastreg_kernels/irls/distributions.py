"""Each distribution's unit deviance and saturated log-likelihood, for a vector of rows.

The formulas are those of McCullagh and Nelder (1989), in forms that keep their digits in the tails.
The control `shape` is the negative binomial's θ or Tweedie's power.
"""

import math
from typing import NamedTuple

from ..jit.simd import Value, Variables, any_of, at_least, splat, when, where
from ..maths.elementary import exp, expm1, log, log1p
from ..maths.special import LOG_ROOT_TAU, gamma_remainder, gamma_remainder_slopes
from .links import Mean
from .rules import Row

#: Counts under this have their `_stirling_term` in a table, which saves three logarithms.
_SMALL_COUNTS = 12


class Unit(NamedTuple):
    """One row's deviance, score and working weight, for a prior weight of 1."""

    deviance: Value
    score: Value  # (y − μ) μ′ / V
    weight: Value  # μ′² / V
    valid: Value | None = None
    working: Value | None = None  # (y − μ) / μ′, where that would be 0 / 0 in a tail
    pearson: Value | None = None  # (y − μ) / √V, where the weight may underflow


def _times(share: Value, x: Value) -> Value:
    """Return share·x, which is 0 for no share even if x is infinite."""
    return where(share > 0.0, share * x, 0.0)


def _ratio(y: Value, mean: Mean) -> tuple[Value, Value]:
    """Return q = μ/y and its logarithm. One rounding for both keeps q − 1 − log q accurate."""
    q = mean.value / y
    usable = (q > 1e-300) & (q < 1e300)
    logarithm = Variables([log(q)])
    with when(any_of(~usable & (y > 0.0))):
        logarithm[0] = where(usable, logarithm[0], mean.log - log(y))
    return q, logarithm[0]


def gaussian_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for a constant variance."""
    error = row.y - mean.value
    return Unit(error * error, error * mean.slope, mean.slope * mean.slope, pearson=error)


def y_log_y(y: Value) -> Value:
    """Return y log y, which is 0 at 0."""
    return _times(y, log(y))


def binomial_entropy(y: Value) -> Value:
    """Return y log y + (1 − y) log(1 − y), which costs nothing if every y is 0 or 1."""
    no, value = 1.0 - y, Variables([splat(0.0)])
    with when(any_of(y * no > 0.0)):
        value[0] = y_log_y(y) + y_log_y(no)
    return value[0]


def binomial_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for the variance μ (1 − μ)."""
    assert mean.rest
    y, no, (log_rest, rest_rate) = row.y, 1.0 - row.y, mean.rest
    return Unit(
        2.0 * (binomial_entropy(y) - (_times(y, mean.log) + _times(no, log_rest))),
        y * mean.rate - no * rest_rate,
        mean.rate * rest_rate,
        (mean.log <= 0.0) & (log_rest <= 0.0),
        _times(y, 1.0 / rest_rate) - _times(no, 1.0 / mean.rate),
    )


def positive_unit(row: Row, mean: Mean, half: Value, factor: Value | float) -> Unit:
    """Return the `Unit` of a positive mean, from half the unit deviance and `factor` = μ / V."""
    y, mu, rate = row.y, mean.value, mean.rate
    working = (_times(y, 1.0 / mu) - 1.0) / rate
    return Unit(2.0 * half, (y - mu) * factor * rate, mu * factor * rate * rate, working=working)


def poisson_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for the variance μ."""
    q, log_q = _ratio(row.y, mean)
    return positive_unit(row, mean, where(row.y > 0.0, row.y * (q - 1.0 - log_q), mean.value), 1.0)


def gamma_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for the variance μ²."""
    inverse = 1.0 / mean.value
    q = row.y * inverse
    return positive_unit(row, mean, q - 1.0 - log(q), inverse)


def inverse_gaussian_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for the variance μ³."""
    inverse = 1.0 / mean.value
    error = (row.y - mean.value) * inverse
    return positive_unit(row, mean, 0.5 * error * error / row.y, inverse * inverse)


def negative_binomial_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for the variance μ + μ² / θ."""
    y, mu, theta = row.y, at_least(mean.value, 1e-280), row.controls.shape
    u = (mu - y) / (y + theta)
    half = _times(y, log1p(-theta * u / mu)) + theta * log1p(u)
    return positive_unit(row, mean, half, theta / (theta + mu))


def tweedie_unit(row: Row, mean: Mean) -> Unit:
    """Return the `Unit` for a variance that is a power of μ other than 0, 1 and 2.

    With expm1, nothing cancels near those powers.
    """
    y, a = row.y, 1.0 - row.controls.shape
    b, (q, log_q) = a + 1.0, _ratio(y, mean)
    factor = exp(a * at_least(mean.log, -600.0))
    half = Variables([factor * y * (q - 1.0 + expm1(-a * log_q) * (1.0 / a))])
    # That short form cancels near a power of 2, and its parts can leave the range of floats.
    with when(
        any_of((y > 0.0) & ((abs(b) < 0.05) | ~(abs(log_q) * at_least(abs(a), 1.0) < 200.0)))
    ):
        half[0] = exp(b * log(y)) * (expm1(b * log_q) - expm1(a * log_q) * (b / a))
    return positive_unit(
        row, mean, where(y > 0.0, half[0], mean.value * factor) * (1.0 / b), factor
    )


def _stirling_term(x: Value) -> Value:
    """Return log x! − x log x + x."""
    return gamma_remainder(x) + 0.5 * log(x) + LOG_ROOT_TAU


def binomial_saturated(row: Row) -> Value:
    """Return the log-probability at μ = y, with the weight as the number of trials."""
    n, y, mixed = row.prior, row.y, row.y * (1.0 - row.y) > 0.0
    value = Variables([splat(0.0)])
    with when(any_of(mixed)):
        parts = _stirling_term(n) - _stirling_term(n * y) - _stirling_term(n * (1.0 - y))
        value[0] = where(mixed, parts, 0.0)
    return value[0]


def poisson_saturated(row: Row) -> Value:
    """Return the weighted Poisson log-probability at μ = y."""
    term = splat(-1.0)
    for count in range(_SMALL_COUNTS):
        known = math.log(math.factorial(count) / count**count) + count
        term = where(row.y == float(count), known, term)
    value = Variables([term])
    with when(any_of(term < 0.0)):
        value[0] = where(term < 0.0, _stirling_term(row.y), term)
    return where(row.y > 0.0, -row.prior * value[0], 0.0)


def negative_binomial_saturated(row: Row) -> Value:
    """Return the weighted negative binomial log-probability at μ = y."""
    y, theta = row.y, splat(row.controls.shape)
    spread = gamma_remainder(y + theta) - gamma_remainder(theta) - 0.5 * log1p(y / theta)
    return poisson_saturated(row) + row.prior * spread


def saddlepoint(power: float, row: Row) -> Value:
    """Return −½ log(2π y^power / w), the log-density at μ = y and a dispersion of 1.

    This saddlepoint approximation is exact for the Gaussian and the inverse Gaussian, and lacks
    only Stirling's remainder for the gamma (Jørgensen, 1997).
    """
    log_weight = Variables([splat(0.0)])
    with when(any_of((row.prior > 0.0) & (row.prior != 1.0))):
        log_weight[0] = log(row.prior)
    value = 0.5 * log_weight[0] - LOG_ROOT_TAU
    return value - (0.5 * power) * log(row.y) if power else value


def theta_slopes(y: Value, mu: Value, theta: Value) -> tuple[Value, Value]:
    """Return the negative binomial log-likelihood's first two derivatives in θ."""
    own, base = gamma_remainder_slopes(y + theta), gamma_remainder_slopes(theta)
    a, b, error = 1.0 / (y + theta), 1.0 / theta, (mu - y) / (mu + theta)
    first = error - log1p((mu - y) * a) + (own[0] - base[0]) + 0.5 * y * a * b
    return first, error * error * a + (own[1] - base[1]) - 0.5 * y * a * b * (a + b)
