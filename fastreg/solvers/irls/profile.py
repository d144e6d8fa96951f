"""Profile-likelihood confidence limits for a reweighted fit."""

from fastreg_kernels.linear.factor import GRADIENT

from ...data.columns import Array
from ...rows.base import Rows
from ..likelihood import limits
from .driver import IRLS
from .solution import ReweightedSolution

_TOLERANCE, _QUICK_STEPS = 1e-13, 8
#: A gain that is under this many variances is known well enough from the decrement.
_GAIN = 1e-7


def profile_limits(
    rows: Rows, solution: ReweightedSolution, rise: float, at_boundary: bool
) -> Array:
    """Return where each coefficient's profile deviance, over the dispersion, has risen by rise²."""
    assert solution.rule
    fit = IRLS(rows, solution.rule(), solution.state)
    inverse, variance = solution.inverse(), solution.variance[0]
    c = fit.controls
    c.check_weight_lag, c.skip_final_qr, rank = 0, not at_boundary, fit.rank
    if not fit.is_fetching:
        c.refactor_above = max(c.refactor_above, 1e-4)
    least = c.objective - (c.decrement if c.qr_is_current else 0)
    near = max(_GAIN * variance / least, 1e-16) if least > 0 and variance > 0 else _TOLERANCE
    high, low = fit.coef_dd[::2], fit.coef_dd[1::2]

    def constrained(j: int, start: Array) -> tuple[float, Array]:
        """Return the rise and the minimiser, with coefficient j held where `start` has it."""
        high[:] = start
        low.fill(0.0)
        c.fixed_coefficient, c.best_rank = j + 1.0, 0.0
        if not at_boundary and fit.rank == rank:  # The last R nearly always serves.
            outcome = fit.run(near, _QUICK_STEPS, GRADIENT)
            if outcome.converged:
                return (c.objective - c.decrement - least) / variance, high.copy()
            high[:], low[:], c.best_rank = start, 0.0, 0.0
        return (fit.minimum(_TOLERANCE) - least) / variance, high.copy()

    cov = variance * inverse @ inverse.T
    found = limits.profile_limits(constrained, high.copy(), cov, rise, None, at_boundary)
    return found * (solution.column_scales / solution.response_scales)[:, None]
