"""Generalised linear models."""

from functools import partial
from typing import Any, Unpack

import numpy as np

from ...data.columns import Array, to_vector
from ...inference.covariance.estimator import CovEstimator
from ...inference.covariance.registry import CovName, CovOptions, choose_covariance
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs, Singletons
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...solvers.bounded import TOO_DEPENDENT, Box
from ...solvers.irls.driver import IMPRECISE, Outcome
from ...solvers.irls.family import FamilyLink, to_family
from ...solvers.irls.glm import (
    GlmOptions,
    at_final_weights,
    is_separated,
    tolerance_for,
)
from ...solvers.irls.theta import MAX_THETA
from ...solvers.irls.tweedie import POWER_LIMITS, estimate_power
from ...support.alerts import ConvergenceWarning, warn
from ...support.checks import check_limits, to_number
from ...support.types import ArrayLike, ColumnLike, DataLike, DesignLike, KeysLike, Missing
from ..per_coefficient import Bounds, Coefficients
from ..warnings import warn_of_omissions, warn_of_separation, warn_unconverged
from .absorbed_fit import AbsorbedGeneralisedFit
from .glm_fit import GeneralisedFit


@takes_formula
def glm(
    X: DesignLike,
    y: DataLike,
    family: str,
    *,
    link: str | None = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    frequencies: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    absorb: KeysLike | None = None,
    singletons: Singletons = "drop",
    theta: float | None = None,
    power: float | None = None,
    l2: float = 0.0,
    bounds: Bounds = None,
    start: ArrayLike | None = None,
    cov: CovName = "classic",
    max_iter: int = 100,
    tol: float = 1e-16,
    missing: Missing = None,
    progress: bool | None = None,
    **cov_options: Unpack[CovOptions],
) -> GeneralisedFit:
    """Fit link(E y) = offset + X·coef by maximum likelihood.

    Parameters
    ----------
    X, y, intercept, frequencies, offset, absorb, singletons, missing, progress
        As for `ols`, with one response. So are `cov`, `clusters`, `time` and `lags`.
    family : str
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial",
        "tweedie", "quasibinomial" or "quasipoisson".
    link : str
        "identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared" or "sqrt", as
        the family allows. The default is R's, and "log" for "tweedie".
    weights : shape (n,)
        Precisions. For binomial proportions, the numbers of trials.
    theta : float
        The negative binomial's variance is μ + μ²/θ. By default θ is estimated.
    power : float
        Tweedie's variance is proportional to μ to this power. By default the power is estimated
        between 1 and 2, by maximum likelihood.
    l2 : float
        Adds l2·‖slopes‖² to the deviance.
    bounds : (lower, upper)
        As for `ols`, but not with absorbed effects.
    start : one value for each coefficient
        A first guess, in the order of `names`. None is needed, and a bad one is abandoned.
    max_iter, tol
        The fit has converged when a step would lower the deviance by less than `tol` times itself.

    Without `l2`, the Gaussian identity model is solved as `ols` solves it, in one step.
    If the likelihood has no finite maximum, there is a `SeparationWarning`.

    >>> import fastreg as fr
    >>> fit = fr.glm([0, 0, 1, 1], [2, 4, 5, 7], "poisson")
    >>> fit.coef.round(4), fit.predict([1])
    (array([1.0986, 0.6931]), array([6.]))
    """
    model = to_family(family, link, theta, power)
    l2 = to_number("l2", l2, "zero or positive", lambda x: x >= 0)
    check_limits(max_iter, tol)
    estimator, roles = choose_covariance("glm", cov, cov_options, frequencies)
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        roles=roles,
        progress=progress,
        absorb=absorb,
        singletons=singletons,
    )
    response: Any = "binomial" if model.is_proportion else "single"
    rows = to_rows(inputs, response=response, absorbs=True, family=model)
    guess = None if start is None else to_start(start, rows.layout.p)
    box = None if bounds is None else Coefficients.of(rows).read_bounds(bounds)
    tol = tolerance_for(rows, tol)
    return fit_family(model, rows, estimator, l2, tol, max_iter, guess, bounds=box)


def fit_family(
    family: FamilyLink,
    rows: Rows,
    estimator: CovEstimator[Any] | None,
    l2: float,
    tol: float,
    max_iter: int,
    guess: Array | None = None,
    silent: bool = False,
    bounds: Box | None = None,
) -> GeneralisedFit:
    """Do what `glm` does, on checked arguments. If it is `silent`, give no warnings."""
    options = GlmOptions(l2, tol, max_iter)
    kind = AbsorbedGeneralisedFit if rows.absorbed else GeneralisedFit
    if family.estimates_power:
        maximise = partial(kind._maximise, bounds=bounds)
        maximum, loglik = estimate_power(family, rows, options, guess, maximise)
    else:
        maximum, loglik = kind._maximise(family, rows, options, guess, bounds), None
    solution, rows = maximum.solution, maximum.rows or rows
    if estimator and estimator.uses_leverage and solution.rank:
        solution = at_final_weights(solution, rows)
    fit = kind(
        rows,
        solution,
        estimator.estimate(rows, solution, least_squares=False) if estimator else None,
        deviance=maximum.deviance,
        null_deviance=maximum.null_deviance,
        dispersion=maximum.dispersion,
        converged=maximum.outcome.converged,
        n_iter=maximum.outcome.steps,
        _family=maximum.family,
        _free_theta=family.estimates_theta,
        _likelihood_sums=maximum.likelihood_sums,
        _mean_response=maximum.mean_response,
        _estimator=estimator,
        _settings=options,
        _bounds=bounds,
    )
    if loglik is not None:
        fit = fit._replace(loglik=loglik, _free_power=True)
    if not silent:
        warn_of_omissions(fit, rows)
        if not fit.converged:
            _warn_of_no_maximum(fit, maximum.outcome)
    return fit


def _warn_of_no_maximum(fit: GeneralisedFit, outcome: Outcome) -> None:
    """Say why a fit has not converged to an ordinary maximum."""
    at_boundary = outcome.at_boundary
    if outcome.stop == IMPRECISE:
        warn(TOO_DEPENDENT, ConvergenceWarning)
    elif fit._free_theta and fit.theta == MAX_THETA:
        message = 'theta has no finite estimate, as y is not overdispersed; use family="poisson"'
        warn(message, ConvergenceWarning)
    elif fit._free_power and fit.power in POWER_LIMITS and not at_boundary:
        nearest = "quasipoisson" if fit.power == POWER_LIMITS[0] else "gamma"
        warn(
            f"the likelihood is greatest at power={fit.power}, the end of the range that is "
            f'searched; give power, or consider family="{nearest}"',
            ConvergenceWarning,
        )
    elif not at_boundary:
        warn_unconverged(fit.n_iter, fit._settings.max_iter)
    elif is_separated(fit._family, fit._solution, fit._rows()):
        warn_of_separation(fit, "Remove or merge the columns that cause it, or set l2")
    else:
        warn(
            "the likelihood is greatest where some fitted means reach the end of their range, so "
            f"standard errors are not valid; a link other than {fit.link!r} may avoid that",
            ConvergenceWarning,
        )


def to_start(start: ArrayLike, p: int) -> Array:
    """Check a first guess at p coefficients."""
    values = to_vector("start", start).vector()
    if len(values) != p:
        raise ValueError(f"start must have {p} values, one for each coefficient, not {len(values)}")
    if np.isinf(values).any():
        raise ValueError(f"start has an infinite value at position {np.isinf(values).argmax()}")
    return np.nan_to_num(values)  # as an earlier fit has for aliased columns
