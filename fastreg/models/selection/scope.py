"""Which fits can be taken apart, and which of their terms must stay together."""

from typing import Any

from ..generalised.glm_fit import GeneralisedFit
from ..linear.linear_fit import LinearFit
from .linear import LinearSubmodels
from .submodels import GeneralisedSubmodels, Submodels


def check_fit(argument: str, fit: Any) -> None:
    """Raise unless the terms of this fit can be compared by tests."""
    if not isinstance(fit, LinearFit | GeneralisedFit):
        raise TypeError(f"{argument} must come from ols or glm, but is a {type(fit).__name__}")
    if fit._bounds:
        raise ValueError(
            f"{argument} has bounds, under which these tests are not valid; compare aic, or use "
            "fr.bootstrap"
        )
    if not fit._flat and len(fit.coef) > 1:
        raise ValueError(f"{argument} has {len(fit.coef)} responses; fit them one at a time")
    if isinstance(fit, GeneralisedFit) and fit._settings[0]:
        raise ValueError(f"{argument} has an l2 penalty, so its deviance gives no valid test")


def submodels_of(fit: Any, free_theta: bool = False) -> Submodels:
    """Return the submodels of a fit. See `GeneralisedSubmodels` for `free_theta`."""
    check_fit("fit", fit)
    if isinstance(fit, LinearFit):
        return LinearSubmodels(fit)
    return GeneralisedSubmodels(fit, free_theta)


def margins(fit: Any) -> list[set[int]]:
    """Return, for each term, the others that it contains: a and b for a:b."""
    factors = [frozenset(term.factors) for term in fit.terms]
    return [
        {i for i, other in enumerate(factors) if other < own} if len(own) > 1 else set()
        for own in factors
    ]


def supports(fit: Any) -> list[set[int]]:
    """Return, for each term, its `margins` and any other term that it was coded against.

    In "y ~ g + h - 1", h loses a level only because g's indicators sum to one. Without g, the
    columns of h would not be the model that its name suggests.
    """
    needed, spec = margins(fit), fit._spec
    if spec is None:
        return needed
    terms = [frozenset(term) for term in spec.parsed.terms]
    present = {*terms, *[frozenset()] * fit._solution.has_constant}
    for i, products in enumerate(spec.products):
        rests = {terms[i] - {factor} for product in products for factor, cut in product if cut}
        for rest in rests - present:
            covering = (
                j
                for j, other in enumerate(terms[:i])
                if rest < other and other - rest <= spec.codings.keys()
            )
            needed[i].add(next(covering, i))
        needed[i].discard(i)
    return needed
