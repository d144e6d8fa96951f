"""The negative binomial's θ, by maximum likelihood.

θ and the coefficients are orthogonal, so maximising over each in turn takes only a few rounds
(Lawless, 1987).
"""

import math

from fastreg_kernels.irls.family_rules import theta_rule
from fastreg_kernels.irls.loop import EXHAUSTED
from fastreg_kernels.linear.factor import DONE

from .driver import IRLS, Outcome

#: Stands for infinity, where the fit is Poisson's.
MAX_THETA = 1e30


def estimate_theta(fit: IRLS, link: str, mean: float, tol: float, max_iter: int) -> Outcome:
    """Move a converged fit to the joint maximum, given the `mean` response.

    If θ has no finite estimate, it is left at MAX_THETA.
    """
    outcome, c = Outcome(DONE, 0, True), fit.controls
    for _ in range(max_iter):
        before = c.shape
        change = _maximise(fit, link, mean)
        if change < 10 * math.sqrt(tol):
            c.shape = before
            return outcome
        outcome = fit.finish(fit.run(tol, max_iter)).after(outcome)
        if not outcome.converged:
            return outcome
    return Outcome(EXHAUSTED, outcome.steps, False)


def _maximise(fit: IRLS, link: str, mean: float) -> float:
    """Take Newton's steps in log θ inside a bracket, and return how far log θ has moved."""
    first = at = math.log(fit.controls.shape)
    low, high, top = -math.inf, math.inf, math.log(MAX_THETA)
    for _ in range(100):
        theta, sums = math.exp(at), fit.sums(theta_rule(link))
        slope = theta * sums.first_moment
        curvature = slope + theta * theta * sums.second_moment
        low, high = (at, high) if slope > 0 else (low, at)
        step = max(-2, min(2, -slope / curvature)) if curvature < 0 else math.copysign(2, slope)
        if not low <= at + step <= high:
            step = (low + high) / 2 - at
        if slope > 0 and theta > 1e6 * max(1.0, mean):  # Rounding would soon hide the slope.
            step = top
        at = min(at + step, top)
        fit.controls.shape = MAX_THETA if at == top else math.exp(at)
        if abs(step) < max(1e-5, 0.02 * abs(at - first)) or at == top:
            break
    return abs(at - first)
