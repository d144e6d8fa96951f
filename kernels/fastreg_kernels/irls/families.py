"""Exponential families. FIRST is the negative binomial's θ or Tweedie's power."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from ..jit import Compiled
from ..jit.simd import Value, Variables, any_of, at_least, at_most, splat, sqrt, when, where
from ..maths.elementary import exp, expm1, log, log1p
from ..maths.special import LOG_ROOT_TAU, gamma_remainder, gamma_remainder_slopes
from .links import LINKS, Link, Mean
from .rules import DETAIL, Row, Terms, make_rule
from .state import BARRIER, FIRST, SECOND, THIRD

#: The residuals that a family's rule can write.
RESIDUALS = {"deviance": DETAIL, "pearson": DETAIL + 1, "working": DETAIL + 2}


class Unit(NamedTuple):
    """For a prior weight of 1."""

    deviance: Value
    score: Value  # (y − μ) μ′ / V
    weight: Value  # μ′² / V
    valid: Value | None = None
    working: Value | None = None  # (y − μ) / μ′, where that would be 0 / 0 in a tail
    pearson: Value | None = None  # (y − μ) / √V, where the weight may underflow


class Family(NamedTuple):
    unit: Callable[[Row, Mean], Unit]
    links: tuple[str, ...]  # the default first
    canonical: str | None
    allows: Callable[[Row], Value]
    #: What the log-likelihood needs besides the deviance, weight included. For a count, that is
    #: the saturated log-likelihood.
    constant: Callable[[Row], Value]
    #: d log V / d log μ.
    elasticity: Callable[[Row, Value], Value | float]
    edge: Callable[[Value], Value] | None = None
    #: A function h for which the null deviance is 2 Σw (h(y) − h(ȳ)), or else NaN.
    entropy: Callable[[Value], Value] = lambda _: splat(math.nan)
    start: Callable[[Row], Value] = lambda row: _off_zero(row)
    positive: bool = True  # the mean must be
    #: Links under which the mean of any row may reach an end of its range at a finite deviance.
    open_links: tuple[str, ...] = ()


def _off_zero(row: Row) -> Value:
    """SECOND is a small mean."""
    return where(row.y > 0.0, row.y, row.controls[SECOND])


def _times(share: Value, x: Value) -> Value:
    """share·x, which is 0 for no share even if x is infinite."""
    return where(share > 0.0, share * x, 0.0)


def _ratio(y: Value, mean: Mean) -> tuple[Value, Value]:
    """μ/y and its logarithm. Using one rounding for both keeps q − 1 − log q accurate near 1."""
    q = mean.value / y
    usable = (q > 1e-300) & (q < 1e300)
    logarithm = Variables([log(q)])
    with when(any_of(~usable & (y > 0.0))):
        logarithm[0] = where(usable, logarithm[0], mean.log - log(y))
    return q, logarithm[0]


def _gaussian(row: Row, mean: Mean) -> Unit:
    error = row.y - mean.value
    return Unit(error * error, error * mean.slope, mean.slope * mean.slope, pearson=error)


def _binomial_entropy(y: Value) -> Value:
    no, value = 1.0 - y, Variables([splat(0.0)])
    with when(any_of(y * no > 0.0)):
        value[0] = _times(y, log(y)) + _times(no, log(no))
    return value[0]


def _binomial(row: Row, mean: Mean) -> Unit:
    assert mean.rest
    y, no, (log_rest, rest_rate) = row.y, 1.0 - row.y, mean.rest
    return Unit(
        2.0 * (_binomial_entropy(y) - (_times(y, mean.log) + _times(no, log_rest))),
        y * mean.rate - no * rest_rate,
        mean.rate * rest_rate,
        (mean.log <= 0.0) & (log_rest <= 0.0),
        _times(y, 1.0 / rest_rate) - _times(no, 1.0 / mean.rate),
    )


def _positive(row: Row, mean: Mean, half: Value, factor: Value | float) -> Unit:
    """From half the deviance and μ / V."""
    y, mu, rate = row.y, mean.value, mean.rate
    working = (_times(y, 1.0 / mu) - 1.0) / rate
    return Unit(2.0 * half, (y - mu) * factor * rate, mu * factor * rate * rate, working=working)


def _poisson(row: Row, mean: Mean) -> Unit:
    q, log_q = _ratio(row.y, mean)
    return _positive(row, mean, where(row.y > 0.0, row.y * (q - 1.0 - log_q), mean.value), 1.0)


def _gamma(row: Row, mean: Mean) -> Unit:
    inverse = 1.0 / mean.value
    q = row.y * inverse
    return _positive(row, mean, q - 1.0 - log(q), inverse)


def _inverse_gaussian(row: Row, mean: Mean) -> Unit:
    inverse = 1.0 / mean.value
    error = (row.y - mean.value) * inverse
    return _positive(row, mean, 0.5 * error * error / row.y, inverse * inverse)


def _negative_binomial(row: Row, mean: Mean) -> Unit:
    y, mu, theta = row.y, at_least(mean.value, 1e-280), row.controls[FIRST]
    u = (mu - y) / (y + theta)
    half = _times(y, log1p(-theta * u / mu)) + theta * log1p(u)
    return _positive(row, mean, half, theta / (theta + mu))


def _tweedie(row: Row, mean: Mean) -> Unit:
    """For a power other than 0, 1 and 2. With expm1, nothing cancels near those."""
    y, a = row.y, 1.0 - row.controls[FIRST]
    b, (q, log_q) = a + 1.0, _ratio(y, mean)
    factor = exp(a * at_least(mean.log, -600.0))
    half = Variables([factor * y * (q - 1.0 + expm1(-a * log_q) * (1.0 / a))])
    # That short form cancels near a power of 2, and its parts can leave the range of floats.
    with when(
        any_of((y > 0.0) & ((abs(b) < 0.05) | ~(abs(log_q) * at_least(abs(a), 1.0) < 200.0)))
    ):
        half[0] = exp(b * log(y)) * (expm1(b * log_q) - expm1(a * log_q) * (b / a))
    return _positive(row, mean, where(y > 0.0, half[0], mean.value * factor) * (1.0 / b), factor)


def _stirling_term(x: Value) -> Value:
    """log x! − x log x + x."""
    return gamma_remainder(x) + 0.5 * log(x) + LOG_ROOT_TAU


def _binomial_constant(row: Row) -> Value:
    n, y, mixed = row.prior, row.y, row.y * (1.0 - row.y) > 0.0
    value = Variables([splat(0.0)])
    with when(any_of(mixed)):
        parts = _stirling_term(n) - _stirling_term(n * y) - _stirling_term(n * (1.0 - y))
        value[0] = where(mixed, parts, 0.0)
    return value[0]


def _poisson_constant(row: Row) -> Value:
    return where(row.y > 0.0, -row.prior * _stirling_term(row.y), 0.0)


def _negative_binomial_constant(row: Row) -> Value:
    y, theta = row.y, splat(row.controls[FIRST])
    spread = gamma_remainder(y + theta) - gamma_remainder(theta) - 0.5 * log1p(y / theta)
    return _poisson_constant(row) + row.prior * spread


def _is_zero(y: Value) -> Value:
    return y == 0.0


def _log_response(row: Row) -> Value:
    return row.prior * log(row.y)


def _not_negative(row: Row) -> Value:
    return row.y >= 0.0


_COUNT_LINKS, _INVERSE_LINKS = ("log", "identity", "sqrt"), ("inverse", "inverse_squared")

FAMILIES = {
    "gaussian": Family(
        _gaussian,
        ("identity", "log", "inverse", "sqrt"),
        "identity",
        allows=lambda row: row.y == row.y,
        constant=lambda row: log(row.prior),
        elasticity=lambda *_: 0.0,
        positive=False,
        open_links=("sqrt",),
    ),
    "binomial": Family(
        _binomial,
        ("logit", "probit", "cloglog", "log", "identity"),
        "logit",
        allows=lambda row: (row.y >= 0.0) & (row.y <= 1.0),
        constant=_binomial_constant,
        elasticity=lambda _, mu: (1.0 - 2.0 * mu) / (1.0 - mu),
        entropy=_binomial_entropy,
        edge=lambda y: (y == 0.0) | (y == 1.0),
        start=lambda row: 0.25 + 0.5 * row.y,
    ),
    "poisson": Family(
        _poisson,
        _COUNT_LINKS,
        "log",
        allows=_not_negative,
        constant=_poisson_constant,
        elasticity=lambda *_: 1.0,
        edge=_is_zero,
        entropy=lambda y: _times(y, log(y)),
    ),
    "gamma": Family(
        _gamma,
        ("inverse", "log", "identity", "sqrt"),
        "inverse",
        allows=lambda row: row.y > 0.0,
        constant=_log_response,
        elasticity=lambda *_: 2.0,
        entropy=lambda y: -log(y),
    ),
    "inverse_gaussian": Family(
        _inverse_gaussian,
        ("inverse_squared", "inverse", "log", "identity"),
        "inverse_squared",
        allows=lambda row: row.y > 0.0,
        constant=_log_response,
        elasticity=lambda *_: 3.0,
        open_links=_INVERSE_LINKS,
    ),
    "negative_binomial": Family(
        _negative_binomial,
        _COUNT_LINKS,
        None,
        allows=_not_negative,
        constant=_negative_binomial_constant,
        elasticity=lambda row, mu: 1.0 + mu / (mu + row.controls[FIRST]),
        edge=_is_zero,
    ),
    "tweedie": Family(
        _tweedie,
        (*_COUNT_LINKS, *_INVERSE_LINKS),
        None,
        allows=lambda row: (row.y > 0.0) | (row.y == 0.0) & (row.controls[FIRST] < 2.0),
        constant=lambda row: splat(math.nan),
        elasticity=lambda row, _: row.controls[FIRST],
        edge=_is_zero,
        open_links=_INVERSE_LINKS,
    ),
}


def residuals(row: Row, mean: Mean, unit: Unit) -> list[Value]:
    """In the order of `RESIDUALS`."""
    score = where(mean.slope < 0.0, -unit.score, unit.score)
    size = sqrt(row.prior * at_least(unit.deviance, 0.0))
    pearson = where(score == 0.0, 0.0, score / sqrt(unit.weight))
    if unit.pearson is not None:
        score = pearson = unit.pearson
    weighted = where(score < 0.0, -size, size), pearson * sqrt(row.prior)
    working = (row.y - mean.value) / mean.slope if unit.working is None else unit.working
    return [*(where(row.prior > 0.0, value, 0.0) for value in weighted), working]


def needs_positive(family: str, link: str) -> bool:
    """Whether η must be positive."""
    return LINKS[link].is_power and (FAMILIES[family].positive or link == "sqrt")


def is_bounded(family: str, link: str) -> bool:
    """Whether the range of η has an end."""
    return needs_positive(family, link) or (family, link) == ("binomial", "log")


def _with_barrier(family: Family, link: Link, row: Row, mean: Mean, unit: Unit) -> Unit:
    """While BARRIER is set, add that multiple of u − 1 − log u where u < 1, with u the gap to an
    end of η's range over THIRD.

    The weight is then the observed second derivative. Near an end, the expected one is far too
    large for a y that is there too, and far too small for one that is not.
    """
    eta, t, typical = row.value, row.controls[BARRIER], row.controls[THIRD]
    parts = Variables([unit.deviance, unit.score, unit.weight])
    with when(t > 0.0):
        bend = mean.rate * (1.0 - family.elasticity(row, mean.value))
        bend = bend - 1.0 / eta if link.is_power else bend
        parts[2] = at_least(unit.weight - unit.score * bend, 0.0)
        gaps = [(eta, 1.0)] if link.is_power else [(-eta, -1.0)]
        if link.is_power and family.unit is _binomial:
            gaps.append((1.0 - eta, -1.0))
        for gap, sign in gaps:
            u, push = at_most(gap / typical, 1.0), t / gap
            parts[0] += 2.0 * t * (u - 1.0 - log(u))
            parts[1] += sign * push * (1.0 - u)
            parts[2] += push / gap
    return unit._replace(deviance=parts[0], score=parts[1], weight=parts[2])


@cache
def family_rule(family_name: str, link_name: str) -> Compiled:
    family, link = FAMILIES[family_name], LINKS[link_name]

    def terms(row: Row) -> Terms:
        eta, mean = row.value, link.mean(row.value)
        unit = family.unit(row, mean)
        if is_bounded(family_name, link_name):
            unit = _with_barrier(family, link, row, mean, unit)
        valid = unit.valid
        if valid is None and needs_positive(family_name, link_name):
            valid = eta > 0.0

        details = partial(residuals, row, mean, unit)
        size = eta if link.is_power else abs(eta) + 1.0
        edge, room = family.edge(row.y) if family.edge else None, None
        if link_name in family.open_links:
            edge, room = row.prior > 0.0, unit.weight * size * size
        elif not family.positive and link_name != "identity":  # No mean can fit such a y.
            edge, room = row.y <= 0.0, mean.value * mean.value
        if edge is not None and is_bounded(family_name, link_name):
            edge &= row.controls[BARRIER] == 0.0
        parts = unit.deviance, unit.score, unit.weight, size, valid, edge
        return Terms(*parts, details=details, room=room, pearson=unit.pearson)

    def start(row: Row) -> Value:
        signed = link.is_power and not needs_positive(family_name, link_name)
        mu = family.start(row)
        return link.predictor(where(row.y < 0.0, row.y, mu) if signed else mu)

    return make_rule(f"{family_name}_{link_name}", terms, start)


def theta_slopes(y: Value, mu: Value, theta: Value) -> tuple[Value, Value]:
    """The negative binomial log-likelihood's two derivatives in θ."""
    own, base = gamma_remainder_slopes(y + theta), gamma_remainder_slopes(theta)
    a, b, error = 1.0 / (y + theta), 1.0 / theta, (mu - y) / (mu + theta)
    first = error - log1p((mu - y) * a) + (own[0] - base[0]) + 0.5 * y * a * b
    return first, error * error * a + (own[1] - base[1]) - 0.5 * y * a * b * (a + b)


@cache
def theta_rule(link_name: str) -> Compiled:
    """A rule whose MOMENTS are the negative binomial log-likelihood's two derivatives in θ."""
    link = LINKS[link_name]

    def terms(row: Row) -> Terms:
        first, second = theta_slopes(row.y, link.mean(-row.value).value, splat(row.controls[FIRST]))
        zero = splat(0.0)
        return Terms(zero, zero, zero, zero, moments=(row.prior * first, row.prior * second))

    return make_rule(f"theta_{link_name}", terms)
