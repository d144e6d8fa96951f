"""A family with its link: the checked arguments, the response's range, and the likelihood."""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.irls import response
from fastreg_kernels.irls.families import FAMILIES, family_rule
from fastreg_kernels.irls.links import LINKS, transform
from fastreg_kernels.jit import Compiled

from ...checks import check_choice, to_number
from ...data.columns import Array
from ...data.faults import BadValueError, first_row
from ...engine.jobs import even_cuts, run_jobs
from ...engine.reweighting import Reweighting
from ...engine.solver import NO_ROWS
from ...engine.source import Source, Step

#: Families that another's kernels serve.
_QUASI = {"quasibinomial": "binomial", "quasipoisson": "poisson"}
#: The variance is the mean to this power.
_POWERS = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}
_KNOWN_DISPERSION = ("binomial", "poisson", "negative_binomial")
_NAMES = (*FAMILIES, *_QUASI)
#: Values that a thread takes through a link at a time.
_PIECE = 1 << 16


class Family(NamedTuple):
    name: str  # as the caller gave it
    kernel: str
    link: str
    power: float | None
    theta: float | None

    @property
    def known_dispersion(self) -> bool:
        return self.name in _KNOWN_DISPERSION

    @property
    def allows_zero(self) -> bool:
        """Whether y may be at the lower end of the mean's range."""
        return bool(FAMILIES[self.kernel].edge) and (self.power or 0) < 2

    @property
    def many_maxima(self) -> bool:
        """Whether the likelihood often has local maxima, so that the start matters."""
        concave = (
            self.kernel in ("binomial", "poisson") or self.link == FAMILIES[self.kernel].canonical
        )
        return LINKS[self.link].is_power and not concave

    def rule(self) -> Compiled:
        return family_rule(self.kernel, self.link)

    def convert(self, values: Any, wanted: int, reuse: bool = False) -> Array:
        """`values` through the link (see `irls.links.transform`), in a copy unless `reuse`."""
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


def to_family(name: Any, link: Any, theta: Any, power: Any) -> Family:
    check_choice("family", name, _NAMES)
    kernel = _QUASI.get(name, name)
    if link is None:
        link = FAMILIES[kernel].links[0]
    check_choice("link", link, FAMILIES[kernel].links, f" for the {name} family")
    if theta is not None:
        if name != "negative_binomial":
            raise ValueError(f'theta applies to family="negative_binomial", not to {name!r}')
        theta = to_number("theta", theta, "positive and finite", lambda x: x > 0)
    if (power is None) == (name == "tweedie"):
        raise ValueError('power and family="tweedie" must be given together')
    if power is None:
        return Family(name, kernel, link, _POWERS.get(kernel), theta)
    power = to_number("power", power, "0, or at least 1", lambda x: x == 0 or x >= 1)
    if power in (0, 1, 2):  # Tweedie's deviance has only a limit there.
        kernel = next(other for other, own in _POWERS.items() if own == power)
    return Family(name, kernel, link, power, None)


def survey_response(family: Family, fit: Reweighting, whole: Source) -> list[float]:
    """The sums of `fastreg_kernels.irls.response`. Raises if the response cannot be fitted.

    `fit` is the null model of `whole` or, if no rows can be dropped, any fit to it.
    """
    sums, source = (
        fit.fold(_response_step(family.kernel), np.empty(response.SUMS)).tolist(),
        fit.source,
    )
    if sums[response.BAD]:
        whole.raise_fault(nan_allowed=source.drop)
        if fit.chunks:
            fit.chunks.reduce(partial(_check_range, family, fit.state), max)
        _raise_out_of_range(family, source)
    if not sums[response.USED]:
        raise ValueError(NO_ROWS)
    if FAMILIES[family.kernel].edge:
        for value, rest in enumerate((sums[response.SIZE], sums[response.REST])):
            if not rest and (value == 0 or family.kernel == "binomial"):
                raise ValueError(
                    f"y is {value} in every row (one class only), so a {family.name} fit has no "
                    "finite estimate"
                )
    return sums


def _check_range(family: Family, state: Array, source: Source) -> bool:
    """For one chunk of a null model's rows."""
    sums = np.empty(response.SUMS)
    source.fold(_response_step(family.kernel), state, sums)
    if sums[response.BAD]:
        _raise_out_of_range(family, source)
    return True


@cache
def _response_step(kernel: str) -> Step:
    return Step(response.response_step(kernel), 3, response.merge_responses, response.SUMS)


def _raise_out_of_range(family: Family, source: Source) -> None:
    assert source.y is not None
    if family.kernel == "binomial":
        rule = "lie between 0 and 1 (give counts as proportions, with the trials as weights)"
        least, most = 0.0, 1.0
    elif family.allows_zero:
        rule, least, most = "not be negative", 0.0, math.inf
    else:
        rule, least, most = "be positive", math.ulp(0.0), math.inf

    def outside(y: Array, weights: Array) -> Array:
        return ((y[:, 0] < least) | (y[:, 0] > most)) & (weights > 0) & ~np.isnan(y).any(axis=1)

    row = first_row(source.y, source.weights, outside)
    value = source.y.take([row])[0, 0]
    raise BadValueError(f"y must {rule} for the {family.name} family, but is {value} at row {row}")


def log_likelihood(family: Family, sums: list[float], deviance: float, log_unit: float) -> float:
    """As R's: where there is a dispersion, it is taken to be the deviance per unit of weight.

    `deviance` is the true one times exp(`log_unit`), as the true one may overflow.
    """
    constant, mass, n = sums[response.CONSTANT], sums[response.MASS], sums[response.USED]
    if family.known_dispersion:
        return constant - deviance * math.exp(-log_unit) / 2
    if family.name != family.kernel or family.name == "tweedie":
        return math.nan
    if not deviance:
        return math.inf
    count = n if family.name == "gaussian" else mass
    log_dispersion = math.log(deviance / count) - log_unit
    normal = -count * (math.log(math.tau) + log_dispersion + 1) / 2
    if family.name == "gaussian":
        return normal + constant / 2
    if family.name == "inverse_gaussian":
        return normal - 1.5 * constant
    shape = math.exp(-log_dispersion)
    remainder = (
        math.lgamma(shape) - (shape - 0.5) * math.log(shape) + shape - math.log(math.tau) / 2
        if shape < 200
        else (1 - 1 / (30 * shape * shape)) / (12 * shape)
    )
    return normal - mass * remainder - constant


def count_constant(source: Source) -> float:
    """The saturated Poisson log-likelihood. Raises if the response does not hold counts."""
    family = to_family("poisson", "identity", None, None)
    null = Reweighting(source.without_design(), family.rule())
    return survey_response(family, null, source)[response.CONSTANT]
