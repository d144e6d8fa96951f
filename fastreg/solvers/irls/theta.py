"""The negative binomial's θ, by maximum likelihood.

θ and the coefficients are orthogonal, so maximising over each in turn takes only a few rounds
(Lawless, 1987).
"""

import numpy as np

from fastreg_kernels.irls.family_rules import theta_rule
from fastreg_kernels.irls.loop import EXHAUSTED
from fastreg_kernels.irls.theta import MAX_THETA as MAX_THETA
from fastreg_kernels.irls.theta import (
    MOST_STEPS,
    ThetaSearch,
    advance_theta,
    begin_theta,
    has_settled,
)
from fastreg_kernels.linear.factor import DONE

from ...data.columns import Array
from .driver import IRLS, Outcome


def estimate_theta(fit: IRLS, link: str, mean: float, tol: float, max_iter: int) -> Outcome:
    """Move a converged fit to the joint maximum, given the `mean` response.

    If θ has no finite estimate, it is left at MAX_THETA.
    """
    outcome, c = Outcome(DONE, 0, True), fit.controls
    for _ in range(max_iter):
        before = c.shape
        if has_settled(_maximise(fit, link, mean), tol):
            c.shape = before
            return outcome
        outcome = fit.finish(fit.run(tol, max_iter)).after(outcome)
        if not outcome.converged:
            return outcome
    return Outcome(EXHAUSTED, outcome.steps, False)


def _maximise(fit: IRLS, link: str, mean: float) -> Array:
    """Move θ to its maximum at the present means, and return the finished `ThetaSearch`."""
    search = ThetaSearch(np.empty(len(ThetaSearch.POSITIONS)))
    begin_theta(search.values, fit.controls.shape)
    for _ in range(MOST_STEPS):
        sums = fit.sums(theta_rule(link))
        is_last = advance_theta(search.values, sums.first_moment, sums.second_moment, mean)
        fit.controls.shape = search.theta
        if is_last:
            break
    return np.asarray(search.values)
