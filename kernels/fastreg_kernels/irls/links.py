"""Link functions. Each gives the mean in every form that a family needs, safe in the tails.

Code is traced, so the forms that a family does not use cost nothing.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from ..jit import Compiled, Floats, kernel, traced
from ..jit.simd import Value, at_least, at_most, fma, loop, splat, sqrt, when, where
from ..jit.target import WIDTH
from ..maths.elementary import exp, expm1, log, log1p, log_near_one, polynomial
from ..maths.special import LOG_ROOT_TAU, mills, normal_density


class Mean(NamedTuple):
    """The mean μ at some η, with its derivative and logarithm."""

    value: Value
    slope: Value  # dμ/dη
    log: Value
    rate: Value  # d log μ / dη
    #: The last two for 1 − μ, with the rate's sign changed. For links of a probability.
    rest: tuple[Value, Value] | None = None


class Link(NamedTuple):
    """A link function, as its inverse and itself."""

    mean: Callable[..., Mean]
    predictor: Callable[[Value], Value]  # only for starting values, so it may be rough
    #: η is μ to this power, if to any.
    power: float | None = None
    #: The slow functions that `mean` begins with, each of the value before. It may be given theirs.
    first_steps: Sequence[Callable[[Value], Value]] = ()

    @property
    def is_power(self) -> bool:
        """Whether η is a power of μ, and so must be positive if μ is."""
        return self.power is not None


def _identity(eta: Value) -> Mean:
    """Return μ = η."""
    return Mean(eta, splat(1.0), log(eta), 1.0 / eta, (log1p(-eta), 1.0 / (1.0 - eta)))


def _log(eta: Value, known: Value | None = None) -> Mean:
    """Return μ = exp η, which may be `known` already."""
    mu, rest = exp(eta) if known is None else known, -expm1(eta)
    return Mean(mu, mu, eta, splat(1.0), (log_near_one(rest, -mu), mu / rest))


def _power(exponent: float, function: Callable[[Value], Value]) -> Callable[[Value], Mean]:
    """Return the inverse link for μ = η^exponent, which `function` computes."""

    def mean(eta: Value) -> Mean:
        mu, rate = function(eta), exponent / eta
        return Mean(mu, mu * rate, exponent * log(eta), rate)

    return mean


def _symmetric(
    eta: Value, tail: Value, slope: Value, small: tuple[Value, Value], large: tuple[Value, Value]
) -> Mean:
    """Return the mean of a symmetric link, from its smaller tail.

    `small` and `large` are the logarithms and rates of the smaller and the larger of μ and 1 − μ.
    """
    low = eta < 0.0
    own = [where(low, a, b) for a, b in zip(small, large, strict=True)]
    other = [where(low, b, a) for a, b in zip(small, large, strict=True)]
    return Mean(where(low, tail, 1.0 - tail), slope, own[0], own[1], (other[0], other[1]))


def _log1p_of_share(x: Value) -> Value:
    """Return log(1 + x) for x from 0 to 1, in half the time of `log1p`.

    It is 2 atanh(x / (2 + x)), whose series needs no range reduction there.
    """
    s = x / (2.0 + x)
    return fma(s, fma(s * s, polynomial(s * s, [2 / i for i in range(3, 35, 2)]), -x), x)


def _smaller_odds(eta: Value) -> Value:
    """Return the lesser of the odds and their reciprocal, which cannot overflow."""
    return exp(-abs(eta))


def _logit(eta: Value, *known: Value) -> Mean:
    """Return the logistic distribution function."""
    odds = known[0] if known else _smaller_odds(eta)
    body, log_body = 1.0 / (1.0 + odds), -(known[1] if known else _log1p_of_share(odds))
    tail = odds * body
    return _symmetric(eta, tail, tail * body, (log_body - abs(eta), body), (log_body, tail))


def _probit(eta: Value) -> Mean:
    """Return the normal distribution function, by way of Mills's ratio."""
    density, ratio = normal_density(eta), mills(abs(eta))
    tail = density * ratio
    small = log(ratio) - 0.5 * eta * eta - LOG_ROOT_TAU, 1.0 / ratio
    body = 1.0 / (1.0 - tail)
    large = -_log1p_of_share(tail * body), density * body
    return _symmetric(eta, tail, density, small, large)


def _cloglog(eta: Value) -> Mean:
    """Return μ = 1 − exp(−exp η)."""
    hazard = exp(at_most(eta, 600.0))
    mu, rest, rare = -expm1(-hazard), exp(-hazard), eta < -40.0
    slope = hazard * rest
    log_mu = where(rare, eta, log_near_one(mu, -rest))
    return Mean(mu, slope, log_mu, where(rare, 1.0, slope / mu), (-hazard, hazard))


def _log_odds(mu: Value) -> Value:
    """Return the logit of μ."""
    return log(mu / (1.0 - mu))


def _rough_probit(mu: Value) -> Value:
    """Return about Φ⁻¹(μ), from Pólya's approximation Φ(x)·Φ(−x) ≈ exp(−2x²/π) / 4."""
    size = sqrt(at_least(log(4.0 * mu * (1.0 - mu)) * (-math.pi / 2), 0.0))
    return where(mu < 0.5, -size, size)


LINKS = {
    "identity": Link(_identity, lambda mu: mu, 1),
    "log": Link(_log, log, first_steps=[exp]),
    "logit": Link(_logit, _log_odds, first_steps=[_smaller_odds, _log1p_of_share]),
    "probit": Link(_probit, _rough_probit),
    "cloglog": Link(_cloglog, lambda mu: log(-log1p(-mu))),
    "inverse": Link(_power(-1.0, lambda eta: 1.0 / eta), lambda mu: 1.0 / mu, -1),
    "inverse_squared": Link(
        _power(-0.5, lambda eta: 1.0 / sqrt(eta)), lambda mu: 1.0 / (mu * mu), -2
    ),
    "sqrt": Link(_power(2.0, lambda eta: eta * eta), sqrt, 0.5),
}

# What `transform` computes.
MEAN, SLOPE, PREDICTOR = range(3)


@cache
def transform(name: str) -> Compiled:
    """Return the kernel that replaces each η by μ or dμ/dη, or each μ by a starting η."""
    link = LINKS[name]

    def apply(count: int, values: Floats, wanted: int) -> None:
        for i in loop(0, count, WIDTH):
            x = values.load(i, count=count - i)
            with when(wanted == PREDICTOR):
                values.store(i, link.predictor(x), count - i)
            with when(wanted != PREDICTOR):
                mean = link.mean(x)
                values.store(i, where(wanted == MEAN, mean.value, mean.slope), count - i)

    apply.__qualname__ = f"transform_{name}"
    return kernel(traced(apply))
