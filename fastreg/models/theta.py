"""The negative binomial's θ, by maximum likelihood.

θ and the coefficients are orthogonal, so maximising over each in turn takes only a few rounds.
"""

import math

from fastreg_kernels.irls import response
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.families import theta_rule
from fastreg_kernels.linear.factor import DONE

from ..engine.reweighting import Reweighting

#: Stands for infinity, where the fit is Poisson's.
MAX_THETA = 1e30


def estimate_theta(
    fit: Reweighting, link: str, sums: list[float], tol: float, max_iter: int
) -> tuple[int, bool, int]:
    """From a converged fit. Returns the last outcome, whether all converged, and the steps."""
    steps, c = 0, fit.controls
    for _ in range(max_iter):
        before = c[s.FIRST]
        change = _maximise(fit, link, sums[response.TOTAL] / sums[response.MASS])
        if change < 10 * math.sqrt(tol):
            c[s.FIRST] = before
            return DONE, before < MAX_THETA, steps
        outcome = fit.run(tol, max_iter)
        converged, steps = fit.settle(outcome), steps + int(c[s.STEPS])
        if not converged:
            return outcome, False, steps
    return DONE, False, steps


def _maximise(fit: Reweighting, link: str, mean: float) -> float:
    """Newton's method in log θ, inside a bracket. Returns how far log θ has moved."""
    first = at = math.log(fit.controls[s.FIRST])
    low, high, top = -math.inf, math.inf, math.log(MAX_THETA)
    for _ in range(100):
        theta, sums = math.exp(at), fit.sums(theta_rule(link))
        slope = theta * sums[s.MOMENTS]
        bend = slope + theta * theta * sums[s.MOMENTS + 1]
        low, high = (at, high) if slope > 0 else (low, at)
        step = max(-2, min(2, -slope / bend)) if bend < 0 else math.copysign(2, slope)
        if not low <= at + step <= high:
            step = (low + high) / 2 - at
        if slope > 0 and theta > 1e6 * max(1.0, mean):  # Rounding would soon hide the slope.
            step = top
        at = min(at + step, top)
        fit.controls[s.FIRST] = MAX_THETA if at == top else math.exp(at)
        if abs(step) < max(1e-5, 0.02 * abs(at - first)) or at == top:
            break
    return abs(at - first)
