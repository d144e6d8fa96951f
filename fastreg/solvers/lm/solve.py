"""Fitting a curve, fitting it again to a resample, and profiling it."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.losses import robust_rule
from fastreg_kernels.irls.scale import huber_variance
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.loop import EXHAUSTED, INVALID

from ...data.columns import Array
from ...rows.base import Rows
from ...support.errors import NoRowsError
from ...support.frozen import quiet
from ..irls.family import count_constant
from ..likelihood.limits import profile_limits
from ..refits import DEFICIENT, RefitError, converged, repeated
from . import losses
from .calls import finish_calls
from .curve import Curve
from .driver import Marquardt
from .search import TOLERANCES, Starts, best_of, raise_invalid_start, search
from .tangent import Tangent
from .tape_rows import log_weights


class CurveOptions(NamedTuple):
    """What to minimise, and how far. The fields are the arguments of `nls`, once checked."""

    #: None for least squares, "poisson", or a robust loss.
    loss: str | None
    #: A robust loss's constants.
    tuning: tuple[float, ...]
    absolute_sigma: bool
    tol: float | None
    max_iter: int

    @property
    def is_robust(self) -> bool:
        """Whether the loss is that of an M-estimator."""
        return self.loss not in (None, "poisson")

    def require_robust(self, member: str) -> None:
        """Raise AttributeError for a result's member unless the loss is robust."""
        if not self.is_robust:
            raise AttributeError(f"{member} needs a robust loss")

    @property
    def minimiser(self) -> losses.Minimiser:
        """The function that minimises this loss."""
        if self.loss is None:
            return losses.least_squares
        return partial(losses.robust, self.loss, self.tuning) if self.is_robust else losses.poisson

    @property
    def tolerances(self) -> tuple[float, float]:
        """The tolerance with a tape, and with Python calls."""
        return TOLERANCES if self.tol is None else (self.tol, self.tol)


class CurveMeasures(NamedTuple):
    """How well a curve fits. Those that its loss does not have are NaN."""

    #: The weighted sum of squared residuals, in the solution's scaled units.
    squares: float
    #: Σ log w for least squares, or the saturated model's log-likelihood for counts.
    loglik_constant: float = math.nan
    #: The Poisson deviance.
    deviance: float = math.nan
    #: A robust fit's residual scale.
    scale: float = math.nan


class CurveSolution(NamedTuple):
    """A fitted curve."""

    #: With its tape, if that was used.
    curve: Curve
    #: The rows that the tangents' per-row outputs need.
    rows: Rows
    #: The estimates, with the R and the variance that give their covariance.
    tangent: Tangent
    #: The same with the loss's own weights, from which influence comes.
    weighted: Tangent
    measures: CurveMeasures
    converged: bool
    #: Whether it stopped because it had taken `max_iter` steps.
    exhausted: bool
    n_iter: int
    #: What the model did that kept it from being compiled, if anything.
    why_not_compiled: str | None
    #: What is wrong with a model that was called in Python, or with its `jac`, if anything.
    doubt: str | None


def solve(curve: Curve, starts: Starts, options: CurveOptions) -> CurveSolution:
    """Return the best fit from any of the starts, or raise if the first is not valid."""
    constant = count_constant(curve.rows) if options.loss == "poisson" else math.nan
    curve, fit, outcome, why_not_compiled = search(
        curve, starts, options.minimiser, options.tolerances, options.max_iter
    )
    if outcome == INVALID:
        raise_invalid_start(curve, fit, starts[0])
    if not fit.n_used:
        raise NoRowsError
    doubt = finish_calls(fit) if fit.supply else None
    n_iter, objective = max(int(fit.controls.steps) - 1, 1), max(float(fit.controls.objective), 0.0)
    if options.loss is None:
        variance = objective / (fit.n_used - fit.rank or math.nan)
        if options.absolute_sigma:
            variance = float(fit.weight_scale * fit.scales[-1] ** 2)
        weighted = tangent = fit.tangent(variance, None, options.absolute_sigma)
        if not curve.x_errors:  # With them, each x is a parameter, so the likelihood is of no use.
            constant = curve.totals.log_weights if curve.totals else log_weights(curve.rows)
        measures = CurveMeasures(objective, constant)
    elif options.loss == "poisson":
        weighted = tangent = fit.tangent(1.0, losses.poisson_rule, True)
        measures = CurveMeasures(fit.loss(None), constant, deviance=objective)
    else:
        tangent, weighted, measures = _robust_tangents(fit, options.loss)
    ending = outcome == DONE and not doubt, outcome == EXHAUSTED, n_iter, why_not_compiled, doubt
    return CurveSolution(curve, fit.rows, tangent, weighted, measures, *ending)


def _robust_tangents(fit: Marquardt, loss: str) -> tuple[Tangent, Tangent, CurveMeasures]:
    """Return an M-estimate with the covariance of Huber (1981), with its weights, and its scale."""
    scale, n_used = float(fit.rule_controls.scale), fit.n_used
    if scale <= float(fit.rule_controls.least_scale):  # Most rows lie on the curve.
        scale = 0.0
    sums = fit.sums(robust_rule(loss))
    weighted = fit.tangent(scale**2, partial(robust_rule, loss))
    squares = float(fit.sums(None)[irls.LOSS])
    tangent = fit.tangent(huber_variance(sums, n_used, fit.rank, scale))
    scale = float(scale / tangent.residual_scales[0])
    return tangent, weighted, CurveMeasures(squares, scale=scale)


def refit(curve: Curve, tangent: Tangent, options: CurveOptions, counts: Array) -> Array:
    """Return the parameters when each row is repeated `counts` times, or raise `RefitError`."""
    rows = curve.rows
    if options.tuning:  # A robust scale is a median, which weights do not repeat.
        curve = curve.subset(repeated(counts))
    else:
        weights = counts * rows.row_weights() if rows.weights else counts
        errors = [column / np.sqrt(np.maximum(counts, 1)) for column in curve.x_errors]
        curve = curve._replace(rows=rows.reweighted(weights), totals=None, x_errors=errors)
    fit, start = curve.new_fit(), tangent.coefficients(True).tolist()
    tol = options.tol or TOLERANCES[curve.trace is None]
    done = best_of(fit, [start], options.minimiser, tol, options.max_iter) == DONE
    if done and (rank := fit.rank) < len(start) and rank < tangent.rank:
        raise RefitError(DEFICIENT)
    return converged(fit.point.copy(), done)


def profile(curve: Curve, tangent: Tangent, options: CurveOptions, multiple: float) -> Array:
    """Return the limits at which the profile t statistic equals `multiple` (Bates and Watts, 1988).

    The search is in the fit's scaled units, where the covariance cannot overflow.
    """
    fit, variance, inverse = curve.new_fit(), tangent.variance[0], tangent.inverse()
    fit.state[: fit.layout.shift] = tangent.state[: fit.layout.shift]
    (lower, upper), bounds = fit.bounds, np.array(fit.bounds)
    units, minimise = tangent.column_scales / tangent.response_scales, options.minimiser
    cov = np.where(tangent.kept, variance * inverse @ inverse.T, np.nan)

    def constrained(j: int, start: Array) -> tuple[float, Array]:
        lower[:], upper[:] = bounds
        fit.point[:] = np.clip(start * units, lower, upper)
        lower[j] = upper[j] = fit.point[j]
        with quiet():
            valid = minimise(fit, 1e-13, 200) != INVALID
        rise = (fit.controls.objective - tangent.objective) / variance if valid else math.inf
        return rise, fit.point / units

    best = tangent.coefficients(True) / units
    return profile_limits(constrained, best, cov, multiple, bounds / units, True) * units[:, None]
