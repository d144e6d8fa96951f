"""The families of generalised linear models: one record holds all that is known of each.

A new entry in `FAMILIES` serves single fits, batches and chunks alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, NamedTuple

from ..jit.simd import Value, splat, where
from ..maths.elementary import log
from ..maths.special import gamma_remainder
from . import distributions as d
from .links import LINKS, Mean
from .rules import DETAIL, Row

#: The residuals that a family's rule can write.
RESIDUALS = {"deviance": DETAIL, "pearson": DETAIL + 1, "working": DETAIL + 2}


class Range(NamedTuple):
    """The values that a response may take. Its mean lies between `least` and `most`."""

    least: float
    most: float
    allows: Callable[[Row], Value]
    #: Whether a y is at one of those two ends. None if no y may be.
    edge: Callable[[Value], Value] | None
    #: Completes "y must ..." in an error message.
    requirement: str


REAL = Range(-math.inf, math.inf, lambda row: row.y == row.y, None, "be a number")
POSITIVE = Range(0.0, math.inf, lambda row: row.y > 0.0, None, "be positive")
NOT_NEGATIVE = Range(0.0, math.inf, lambda row: row.y >= 0.0, lambda y: y == 0.0, "not be negative")
PROPORTION = Range(
    0.0,
    1.0,
    lambda row: (row.y >= 0.0) & (row.y <= 1.0),
    lambda y: (y == 0.0) | (y == 1.0),
    "lie between 0 and 1 (give counts as proportions, with the trials as weights)",
)


class Likelihood(NamedTuple):
    """The parts of a row's log-density that its deviance does not give.

    With weight w, unit deviance d and dispersion φ, the log-density is

        saturated(row) − w d / 2φ − ½ log φ − remainder(w / φ).

    So where φ is fixed at 1, `saturated` is the log-density at μ = y, weight included.
    """

    saturated: Callable[[Row], Value]
    remainder: Callable[[Value], Value] | None = None


class Entropy(NamedTuple):
    """A function h for which the null deviance is 2 Σ w (h(y) − h(ȳ)). It saves a pass."""

    of_rows: Callable[[Value], Value]
    #: From ȳ and 1 − ȳ, gives h(ȳ) and how many rounding units an error of one in ȳ moves it.
    of_mean: Callable[[float, float], tuple[float, float]]


def _off_zero(row: Row) -> Value:
    """Return y or, where that is not positive, the control `small_mean`."""
    return where(row.y > 0.0, row.y, row.controls.small_mean)


@dataclass(frozen=True, kw_only=True)
class Family:
    """An exponential dispersion family. Whatever can change a result has no default."""

    unit: Callable[[Row, Mean], d.Unit]
    response: Range
    #: "fixed" at 1, or "estimated" from the residuals.
    dispersion: Literal["fixed", "estimated"]
    #: None if there is no closed form, and then `loglik` is NaN.
    likelihood: Likelihood | None
    #: The default comes first.
    links: tuple[str, ...]
    #: The link under which Fisher scoring is Newton's method, or None if `links` lacks it.
    canonical: str | None
    #: Links under which the deviance is convex in the coefficients, and so has one minimum.
    convex_links: tuple[str, ...]
    #: Links under which the mean of any row may reach an end of its range at a finite deviance.
    open_links: tuple[str, ...]
    #: d log V / d log μ at a mean, for the variance function V. A number says that V is that power.
    elasticity: Callable[[Row, Value], Value] | float
    entropy: Entropy | None = None
    #: A first guess at a row's mean.
    start: Callable[[Row], Value] = _off_zero

    @property
    def power(self) -> float | None:
        """The power of the mean that the variance is proportional to, if there is a fixed one."""
        return None if callable(self.elasticity) else self.elasticity

    def constant(self, row: Row) -> Value:
        """Return the part of a row's log-density that no fit changes, or NaN if there is none."""
        return self.likelihood.saturated(row) if self.likelihood else splat(math.nan)


def _binomial_entropy(mean: float, rest: float) -> tuple[float, float]:
    """Return `Entropy.of_mean` for the binomial, from the smaller of ȳ and 1 − ȳ."""
    small = min(mean, rest)
    return small * math.log(small) + (1 - small) * math.log1p(-small), 0.0


_COUNT_LINKS, _INVERSE_LINKS = ("log", "identity", "sqrt"), ("inverse", "inverse_squared")
_BINOMIAL_LINKS = ("logit", "probit", "cloglog", "log", "identity")

FAMILIES = {
    "gaussian": Family(
        unit=d.gaussian_unit,
        response=REAL,
        dispersion="estimated",
        likelihood=Likelihood(partial(d.saddlepoint, 0)),
        links=("identity", "log", "inverse", "sqrt"),
        canonical="identity",
        convex_links=("identity",),
        open_links=("sqrt",),
        elasticity=0.0,
    ),
    "binomial": Family(
        unit=d.binomial_unit,
        response=PROPORTION,
        dispersion="fixed",
        likelihood=Likelihood(d.binomial_saturated),
        links=_BINOMIAL_LINKS,
        canonical="logit",
        convex_links=_BINOMIAL_LINKS,
        open_links=(),
        elasticity=lambda _, mu: (1.0 - 2.0 * mu) / (1.0 - mu),
        entropy=Entropy(d.binomial_entropy, _binomial_entropy),
        start=lambda row: 0.25 + 0.5 * row.y,
    ),
    "poisson": Family(
        unit=d.poisson_unit,
        response=NOT_NEGATIVE,
        dispersion="fixed",
        likelihood=Likelihood(d.poisson_saturated),
        links=_COUNT_LINKS,
        canonical="log",
        convex_links=_COUNT_LINKS,
        open_links=(),
        elasticity=1.0,
        entropy=Entropy(d.y_log_y, lambda mean, _: (mean * math.log(mean), mean)),
    ),
    "gamma": Family(
        unit=d.gamma_unit,
        response=POSITIVE,
        dispersion="estimated",
        likelihood=Likelihood(partial(d.saddlepoint, 2), gamma_remainder),
        links=("inverse", "log", "identity", "sqrt"),
        canonical="inverse",
        convex_links=("inverse", "log"),
        open_links=(),
        elasticity=2.0,
        entropy=Entropy(lambda y: -log(y), lambda mean, _: (-math.log(mean), 1.0)),
    ),
    "inverse_gaussian": Family(
        unit=d.inverse_gaussian_unit,
        response=POSITIVE,
        dispersion="estimated",
        likelihood=Likelihood(partial(d.saddlepoint, 3)),
        links=("inverse_squared", "inverse", "log", "identity"),
        canonical="inverse_squared",
        convex_links=("inverse_squared",),
        open_links=_INVERSE_LINKS,
        elasticity=3.0,
    ),
    "negative_binomial": Family(
        unit=d.negative_binomial_unit,
        response=NOT_NEGATIVE,
        dispersion="fixed",
        likelihood=Likelihood(d.negative_binomial_saturated),
        links=_COUNT_LINKS,
        canonical=None,
        convex_links=("log",),
        open_links=(),
        elasticity=lambda row, mu: 1.0 + mu / (mu + row.controls.shape),
    ),
    # From a power of 2 on, y must be positive and no link is convex.
    "tweedie": Family(
        unit=d.tweedie_unit,
        response=NOT_NEGATIVE._replace(
            allows=lambda row: (row.y > 0.0) | (row.y == 0.0) & (row.controls.shape < 2.0)
        ),
        dispersion="estimated",
        likelihood=None,
        links=(*_COUNT_LINKS, *_INVERSE_LINKS),
        canonical=None,
        convex_links=("log",),
        open_links=_INVERSE_LINKS,
        elasticity=lambda row, _: row.controls.shape,
    ),
}


@cache
def predictor_range(family_name: str, link_name: str) -> tuple[float, float]:
    """Return the least and the greatest η that the link maps to a mean of the family."""
    response, link = FAMILIES[family_name].response, LINKS[link_name]
    positive = link.is_power and (response.least == 0 or link.power not in (1, -1))
    most = {"identity": 1.0, "log": 0.0}.get(link_name) if response.most == 1 else None
    return 0.0 if positive else -math.inf, math.inf if most is None else most


def needs_positive(family_name: str, link_name: str) -> bool:
    """Say whether η must be positive."""
    return predictor_range(family_name, link_name)[0] == 0


def is_bounded(family_name: str, link_name: str) -> bool:
    """Say whether the range of η has an end."""
    return predictor_range(family_name, link_name) != (-math.inf, math.inf)


def has_finite_edge(family_name: str, link_name: str) -> bool:
    """Say whether a finite η can fit a y at an end of its range, as the identity link fits a 0."""
    is_rising = (LINKS[link_name].power or 1) > 0
    return (
        bool(FAMILIES[family_name].response.edge)
        and is_rising
        and is_bounded(family_name, link_name)
    )
