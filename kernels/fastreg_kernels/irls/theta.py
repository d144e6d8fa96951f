"""Newton's method for the negative binomial's log θ, inside a bracket, at fixed means."""

import math

from ..jit import Fields, Real, kernel

#: Stands for infinity, where the fit is Poisson's.
MAX_THETA = 1e30
#: The most steps of one search.
MOST_STEPS = 100


class ThetaSearch(Fields):
    """The progress of one search."""

    theta: Real
    #: The logarithms of the first θ and of the present one.
    first: Real
    at: Real
    #: The bracket of log θ.
    low: Real
    high: Real


@kernel
def begin_theta(search: ThetaSearch, theta: float) -> None:
    """Start a search from this θ."""
    search.first = search.at = math.log(theta)
    search.theta, search.low, search.high = theta, -math.inf, math.inf


@kernel
def advance_theta(search: ThetaSearch, first: float, second: float, mean: float) -> bool:
    """Take a step, given the likelihood's two derivatives in θ. Return whether it is the last."""
    at, top, theta = search.at, math.log(MAX_THETA), search.theta
    slope = theta * first
    curvature = slope + theta * theta * second
    search.low, search.high = (at, search.high) if slope > 0 else (search.low, at)
    step = max(-2.0, min(2.0, -slope / curvature)) if curvature < 0 else math.copysign(2.0, slope)
    if not search.low <= at + step <= search.high:
        step = (search.low + search.high) / 2 - at
    if slope > 0 and theta > 1e6 * max(1.0, mean):  # Rounding would soon hide the slope.
        step = top
    search.at = at = min(at + step, top)
    search.theta = MAX_THETA if at == top else math.exp(at)
    return abs(step) < max(1e-5, 0.02 * abs(at - search.first)) or at == top


@kernel
def has_settled(search: ThetaSearch, tol: float) -> bool:
    """Return whether a finished search has moved θ too little for the fit to be renewed."""
    return abs(search.at - search.first) < 10 * math.sqrt(tol)
