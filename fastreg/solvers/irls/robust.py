"""M-estimates (Huber, 1973) and MM-estimates (Yohai, 1987), by reweighting from a start."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls.loop import EXHAUSTED
from fastreg_kernels.irls.losses import LOSSES, robust_rule
from fastreg_kernels.irls.rules import LOST
from fastreg_kernels.irls.scale import huber_variance, median_scale

from ...data.columns import Array
from ...rows.base import Rows
from ..refits import converged
from ..solution import Solution, least_squares
from .driver import IRLS, Outcome
from .high_breakdown import s_estimate
from .residual_fit import ROBUST_REFACTOR_ABOVE, start_robust
from .solution import ReweightedSolution, on_design

#: Each loss's default tuning constant, or its three corners.
DEFAULT_TUNING = {name: loss.tuning for name, loss in LOSSES.items()}
#: Steps between looks for a cycle. Most short periods divide it.
_ROUND = 24
#: The tolerance of a fit that is only the start of another.
_START_TOLERANCE = 1e-10


class RobustOptions(NamedTuple):
    """The checked arguments that choose a robust estimate."""

    method: str
    loss: str
    tuning: tuple[float, ...]
    tol: float
    max_iter: int


class RobustEstimate(NamedTuple):
    """A robust estimate, and the last weighted least-squares fit that led to it."""

    #: Its R and variance give the estimate's covariance.
    solution: ReweightedSolution
    weighted: ReweightedSolution
    outcome: Outcome
    #: The residuals' scale, in the caller's units.
    scale: float
    #: Marks the columns that only rejected rows determine, if there are any.
    lost: Array | None


def minimise_loss(rows: Rows, options: RobustOptions) -> RobustEstimate:
    """Return the estimate with Huber's (1981) covariance.

    For an MM-estimate, each row of X in that formula has its robust weight over their mean (Yohai,
    Stahel and Zamar, 1991). Otherwise rejected leverage points would seem to make the fit precise.
    """
    rows.draw_sample()
    plain = least_squares(rows)
    fit, outcome, lost = _search(rows, plain, options)
    rows.release()
    scale, n_obs = float(fit.controls.scale), plain.n_obs
    if not scale > fit.controls.least_scale:
        scale = 0.0
    variance = huber_variance(fit.total, n_obs, plain.rank, scale)
    rule = partial(robust_rule, options.loss)
    weighted = ReweightedSolution(fit.layout, fit.finished_state(), scale**2, rule)
    if options.method == "mm" and lost is None and scale:
        mean_weight = float(np.nansum(weighted.rule_output(rows, "robust_weights"))) / n_obs
        state = weighted.state[: len(plain.state)]
        solution = ReweightedSolution(plain.layout, state, variance * mean_weight)
    else:
        solution = on_design(plain, fit.coef_dd, variance)
    response_scale, weight_scale = fit.scales
    scale = scale / response_scale / math.sqrt(weight_scale)
    return RobustEstimate(solution, weighted, outcome, scale, lost)


def _lost_columns(plain: Solution, fit: IRLS) -> Array | None:
    """Mark the columns that the weights have made dependent on the others, if there are any."""
    weighted = Solution(fit.layout, fit.state)
    pivots = zip(plain.inverse_pivots.tolist(), weighted.inverse_pivots.tolist(), strict=True)
    lost = [own != 0 and not 0 < abs(other) * LOST < abs(own) for own, other in pivots]
    return np.array(lost) if any(lost) else None


def _search(
    rows: Rows, plain: Solution, options: RobustOptions
) -> tuple[IRLS, Outcome, Array | None]:
    """Return the fit at its estimate, how the last run ended, and any `_lost_columns`."""
    method, loss, tuning, tol, max_iter = options
    fit, has_start = start_robust(rows, plain, robust_rule(loss)), True

    def run(loss: str, tuning: tuple[float, ...], tol: float) -> Outcome:
        fit.rule = robust_rule(loss)
        fit.controls.set_tuning(tuning)
        fit.rescale = median_scale if method == "m" else None
        if loss == "talwar" and method == "m":
            return fit.finish(_run_past_cycles(fit, tol, max_iter))
        return fit.finish(fit.run(tol, max_iter))

    if method == "mm":
        has_start = s_estimate(fit, plain, max_iter)
    outcome = run(loss, tuning, tol)
    lost = _lost_columns(plain, fit)
    if method == "m" and lost is not None:
        # Outliers can pull least squares so far from a small group that all its rows are rejected.
        # Huber's loss rejects none, and leads to the group's majority.
        outcome = run("huber", DEFAULT_TUNING["huber"], _START_TOLERANCE).after(outcome)
        outcome, lost = run(loss, tuning, tol).after(outcome), _lost_columns(plain, fit)
    return fit, outcome if has_start else Outcome(EXHAUSTED, max_iter, False), lost


def _run_past_cycles(fit: IRLS, tol: float, max_iter: int) -> Outcome:
    """Iterate under a loss whose weights jump, so that a row and the scale may flip each other.

    A scale that has come round again is held, and then every step lowers the loss.
    """
    outcome, seen = Outcome(EXHAUSTED, 0, False), list[float]()
    while outcome.stop == EXHAUSTED and outcome.steps < max_iter:
        outcome = fit.run(tol, min(_ROUND, max_iter - outcome.steps)).after(outcome)
        scale = float(fit.controls.scale)
        if any(math.isclose(scale, earlier) for earlier in seen):
            fit.rescale = None
        seen.append(scale)
    return outcome


def refit_robust(rows: Rows, options: RobustOptions) -> Array:
    """Return just the coefficients, or raise `RefitError`."""
    plain = least_squares(rows)
    fit, outcome, _ = _search(rows, plain, options)
    return converged(on_design(plain, fit.coef_dd).coefficients(), outcome.converged)


def fit_for_batch(rows: Rows, loss: str, tuning: tuple[float, ...]) -> IRLS:
    """Return an M-estimate's fit, with the controls that a batch's loop starts from."""
    fit = IRLS(rows, robust_rule(loss))
    c, fit.rescale = fit.controls, median_scale
    c.sees_residual, c.majorised, c.refactor_above = 1, 1, ROBUST_REFACTOR_ABOVE
    c.set_tuning(tuning)
    return fit
