"""A family with its link: the checked arguments, and the ranges of the response and the mean."""

import math
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.irls import response
from fastreg_kernels.irls.averages import mean_summer
from fastreg_kernels.irls.families import (
    FAMILIES,
    POSITIVE,
    Family,
    Range,
    has_finite_edge,
    is_bounded,
    predictor_range,
)
from fastreg_kernels.irls.family_rules import family_rule
from fastreg_kernels.irls.links import LINKS, MEAN, SLOPE, transform
from fastreg_kernels.irls.outputs import link_limits
from fastreg_kernels.irls.response import ResponseSums
from fastreg_kernels.jit import Compiled

from ...data.columns import Array
from ...data.faults import first_row
from ...rows.base import Rows
from ...rows.step import Step
from ...support.checks import check_choice, to_number
from ...support.errors import NoRowsError, OneClassError, OutOfRangeError
from ...support.jobs import call_on_runs, even_cuts, run_jobs
from .driver import IRLS

#: Families with another's deviance, but an estimated dispersion and no likelihood.
_QUASI = {"quasibinomial": "binomial", "quasipoisson": "poisson"}
#: Tweedie's deviance has only a limit at these powers, which is that of another family.
_TWEEDIE_LIMITS = {0.0: "gaussian", 1.0: "poisson", 2.0: "gamma"}
_NAMES = (*FAMILIES, *_QUASI)
#: Values that a thread takes through a link at a time.
_PIECE = 1 << 16
#: More than the relative error of a linear predictor.
_ROUNDING = 1e-12


class FamilyLink(NamedTuple):
    """A family, its link and its parameters, as one model has them."""

    name: str  # as the caller gave it
    kernel: str  # the key in `FAMILIES` of the family whose deviance it has
    link: str
    power: float | None  # the variance is proportional to the mean to this power
    theta: float | None
    #: Whether the dispersion is fixed at 1.
    known_dispersion: bool
    #: Whether there is a likelihood, and whether that has a term in each row's w / φ.
    has_likelihood: bool
    has_remainder: bool
    #: Whether y lies between 0 and 1.
    is_proportion: bool
    #: Whether `student_resid` is divided by a deleted σ. As in R's `rstudent`, it is for every
    #: family but the binomial and the Poisson, even one whose dispersion is fixed.
    is_studentised: bool
    #: Whether the range of η has an end.
    is_bounded: bool
    #: Whether the likelihood often has local maxima, so that the start matters.
    many_maxima: bool

    @property
    def family(self) -> Family:
        """The record of the family whose deviance it has."""
        return FAMILIES[self.kernel]

    @property
    def is_linear(self) -> bool:
        """Whether the deviance is a linear model's residual sum of squares."""
        return self.kernel == "gaussian" and self.link == "identity"

    @property
    def estimates_theta(self) -> bool:
        """Whether the negative binomial's θ is still to be estimated."""
        return self.name == "negative_binomial" and self.theta is None

    @property
    def estimates_power(self) -> bool:
        """Whether Tweedie's power is still to be estimated."""
        return self.name == "tweedie" and self.power is None

    @property
    def shape(self) -> float:
        """The kernels' parameter: θ, its starting value, or the variance's power."""
        return self.theta or self.power or 1.0

    @property
    def response(self) -> Range:
        """The range of y. No distribution with a variance power of 2 or more has zeros."""
        return POSITIVE if (self.power or 0) >= 2 else self.family.response

    @property
    def can_separate(self) -> bool:
        """Whether y may be at an end of its range, which only an infinite η fits."""
        return bool(self.response.edge) and not has_finite_edge(self.kernel, self.link)

    def rule(self) -> Compiled:
        """Return the routine that gives each row's deviance, score and working weight."""
        return family_rule(self.kernel, self.link)

    def convert(self, values: Any, wanted: int, reuse: bool = False) -> Array:
        """Return `values` through `irls.links.transform`, in a copy unless told to `reuse`."""
        result: Array = (np.asarray if reuse else np.array)(values, np.float64, order="C")
        apply, size = transform(self.link), result.size
        if size < 2 * _PIECE:
            apply(size, result, wanted)
        else:
            apply.load()  # here, where Ctrl-C can stop a compilation

            def piece(first: int, end: int) -> None:
                apply(end - first, result.reshape(-1)[first:], wanted)

            run_jobs(even_cuts(size, _PIECE), lambda: piece, None)
        return result

    def is_inside(self, eta: Array) -> bool:
        """Say whether every η is known to lie in its range, which is the usual case."""
        if not (self.is_bounded and eta.size):
            return True
        least, most = predictor_range(self.kernel, self.link)
        # On a few values, `argmin` takes a fraction of the time of `min`.
        return eta.item(eta.argmin()) >= least and (
            most == math.inf or eta.item(eta.argmax()) <= most
        )

    def means(self, eta: Array, coef: Array | None) -> Array:
        """Return the means of the `_confined` η, in its own memory."""
        return self.convert(self._confined(eta, coef), MEAN, True)

    def _confined(self, eta: Array, coef: Array | None) -> Array:
        """Return η, after making it NaN where it is outside its range.

        A fit may have rows at an end of that range, so η may pass it by the intercept's rounding.
        The coefficients are needed for that alone, and may be None if η `is_inside`.
        """
        if coef is not None and self.is_bounded:
            least, most = predictor_range(self.kernel, self.link)
            size = np.fmax.reduce(np.abs(coef[..., :1]), None, initial=float(self.is_proportion))
            eta[(eta < least - _ROUNDING * size) | (eta > most + _ROUNDING * size)] = np.nan
            eta.clip(least, most, out=eta)
        return eta

    def sum_means(self, eta: Array, weights: Array, coef: Array) -> tuple[Array, Array]:
        """Return Σ w μ for each row of η, and w·dμ/dη in the memory of `eta`."""
        add, eta = mean_summer(self.link), self._confined(np.ascontiguousarray(eta), coef)
        return np.array([add(len(weights), weights, row) for row in eta]), eta

    def derivatives(self, eta: Array, coef: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of the `means` with respect to η."""
        means, slopes = self.means(eta.copy(), coef), self.convert(eta, SLOPE)
        slopes[np.isnan(means)] = np.nan
        match self.link:
            case "log":
                curvatures = slopes
            case "logit":
                curvatures = slopes * (1 - 2 * means)
            case "probit":
                curvatures = -slopes * eta
            case "cloglog":
                curvatures = np.where(slopes > 0, -slopes * np.expm1(eta), slopes)
            case _:
                exponent = 1 / (LINKS[self.link].power or 1)
                curvatures = exponent * (exponent - 1) * eta ** (exponent - 2)
        return slopes, curvatures

    def to_response(self, parts: list[Array], coef: Array | None) -> list[Array]:
        """Map the members of a `Prediction`, or just the first, from η to the mean, in place.

        The limits enclose the means of all the valid η between the link's limits. Where a mean may
        have either sign, those on the two sides of a pole run off to both infinities.
        """
        if len(parts) == 1:
            return [self.means(parts[0], coef)]
        eta, se, lower, upper = map(np.ascontiguousarray, parts)
        spans_pole = None
        if (LINKS[self.link].power or 0) < 0:
            spans_pole = None if self.is_bounded else (lower <= 0) & (upper >= 0)
            lower, upper = upper, lower
        least, most = predictor_range(self.kernel, self.link)
        call_on_runs(eta.size, link_limits(self.link), least, most, eta, se, lower, upper)
        if spans_pole is not None:
            lower[spans_pole], upper[spans_pole] = -np.inf, np.inf
        means = self.means(eta, coef)
        if coef is not None and self.is_bounded:
            unknown = np.isnan(means)
            se[unknown] = lower[unknown] = upper[unknown] = np.nan
        return [means, se, lower, upper]


def to_family(name: str, link: str | None, theta: float | None, power: float | None) -> FamilyLink:
    """Check those arguments of `glm`, and fill in the default link."""
    check_choice("family", name, _NAMES)
    kernel = _QUASI.get(name, name)
    if link is None:
        link = FAMILIES[kernel].links[0]
    check_choice("link", link, FAMILIES[kernel].links, f" for the {name} family")
    if theta is not None:
        if name != "negative_binomial":
            raise ValueError(f'theta applies to family="negative_binomial", not to {name!r}')
        theta = to_number("theta", theta, "positive and finite", lambda x: x > 0)
    if power is not None:
        if name != "tweedie":
            raise ValueError(f'power applies to family="tweedie", not to {name!r}')
        power = to_number("power", power, "0, or at least 1", lambda x: x == 0 or x >= 1)
        kernel = _TWEEDIE_LIMITS.get(power, kernel)
    return _family_link(name, kernel, link, power, theta)


@lru_cache(maxsize=64)
def _family_link(
    name: str, kernel: str, link: str, power: float | None, theta: float | None
) -> FamilyLink:
    """Return the record for checked arguments, with all that follows from them."""
    family = FAMILIES[kernel]
    likelihood = family.likelihood if name == kernel else None
    return FamilyLink(
        name,
        kernel,
        link,
        family.power if power is None else power,
        theta,
        known_dispersion=name == kernel and family.dispersion == "fixed",
        has_likelihood=likelihood is not None,
        has_remainder=bool(likelihood and likelihood.remainder),
        is_proportion=family.response.most == 1,
        is_studentised=name not in ("binomial", "poisson"),
        is_bounded=is_bounded(kernel, link),
        many_maxima=LINKS[link].is_power and link not in family.convex_links,
    )


def sum_responses(family: FamilyLink, fit: IRLS, whole: Rows) -> ResponseSums:
    """Return the sums over y, or raise if it is outside the family's range.

    `fit` is the null model of `whole` or, if no rows can be dropped, any fit to it.
    """
    total = fit.reduce(_response_step(family.kernel), np.empty(response.SUMS))
    sums = ResponseSums._make(total.tolist())
    if sums.bad:
        whole.raise_fault(nan_allowed=fit.rows.drop)
        fit.rows.map_reduce(partial(_check_range, family, fit.state), max)
    return sums


def check_response(
    family: FamilyLink, fit: IRLS, whole: Rows, allows_one_class: bool = False
) -> ResponseSums:
    """Return `sum_responses`, or raise if the family cannot fit y."""
    sums = sum_responses(family, fit, whole)
    if not sums.used:
        raise NoRowsError
    is_at_an_end = not sums.abs_y or (family.is_proportion and not sums.abs_complement)
    if is_at_an_end and family.response.edge and not allows_one_class:
        raise OneClassError(
            f"y is {1 if sums.abs_y else 0} in every row (one class only), so a {family.name} fit "
            "has no finite estimate"
        )
    return sums


def _check_range(family: FamilyLink, state: Array, chunk: Rows) -> bool:
    """Raise if one chunk of a null model's rows has a y that the family does not allow."""
    total = np.empty(response.SUMS)
    chunk.reduce(_response_step(family.kernel), state, total)
    if ResponseSums._make(total).bad:
        _raise_out_of_range(family, chunk)
    return True


@cache
def _response_step(kernel: str) -> Step:
    """Return the row step that gives a family's `ResponseSums`."""
    return Step(response.response_step(kernel), 3, response.merge_responses, response.SUMS)


def _raise_out_of_range(family: FamilyLink, rows: Rows) -> None:
    """Raise an error that names the first row whose y is outside the family's range."""
    assert rows.y is not None
    least, most, _, edge, rule = family.response
    if not edge:
        least = math.nextafter(least, most)

    def outside(y: Array, weights: Array) -> Array:
        return ((y[:, 0] < least) | (y[:, 0] > most)) & (weights > 0) & ~np.isnan(y).any(axis=1)

    row = first_row(rows.y, rows.weights, outside)
    value = rows.y.take([row])[0, 0]
    raise OutOfRangeError(
        f"y must {rule} for the {family.name} family, but is {value} at row {row}"
    )


def count_constant(rows: Rows) -> float:
    """Return the saturated Poisson log-likelihood, or raise if y does not hold counts."""
    family = to_family("poisson", "identity", None, None)
    null = IRLS(rows.without_design(), family.rule())
    return check_response(family, null, rows).saturated
