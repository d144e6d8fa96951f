"""Generalised linear models."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.irls import response
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.families import is_bounded
from fastreg_kernels.irls.links import LINKS, PREDICTOR
from fastreg_kernels.irls.loop import AT_BOUNDARY
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE

from ...data.columns import Array, to_vector
from ...inference.covariance import sandwich
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...solvers.irls.driver import IRLS, Outcome, ReweightedSolution, least_positive
from ...solvers.irls.family import FamilyLink, to_family
from ...solvers.irls.likelihood import LikelihoodSums
from ...solvers.irls.null_model import NullModel
from ...solvers.irls.search import FEW_STEPS, follow_barrier, search
from ...solvers.irls.theta import MAX_THETA, estimate_theta
from ...support.alerts import ConvergenceWarning, warn
from ...support.checks import check_limits, to_number
from .. import refits
from ..gaps import warn_of_gaps, warn_of_separation, warn_unconverged
from .glm_fit import GeneralisedFit

#: Responses and weights are rescaled if their typical size is past two to this power.
_EXTREME = 64
#: A row is at an edge if the deviance of a typical row is this many times what would take it there.
_JAMMED = 1e8


@takes_formula
def glm(
    X: Any,
    y: Any,
    family: str,
    *,
    link: str | None = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    theta: float | None = None,
    power: float | None = None,
    l2: float = 0.0,
    start: Any = None,
    cov: str = "classic",
    clusters: Any = None,
    lags: int | None = None,
    max_iter: int = 100,
    tol: float = 1e-16,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> GeneralisedFit:
    """Fit link(E y) = offset + X·coef by maximum likelihood.

    Parameters
    ----------
    X, y, intercept, offset, cov, clusters, lags, missing, progress
        As for `ols`, with one response.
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
        Tweedie's variance is proportional to μ to this power.
    l2 : float
        Adds l2·‖slopes‖² to the deviance.
    start : one value for each coefficient
        A first guess, in the order of `names`. None is needed, and a bad one is abandoned.
    max_iter, tol
        The fit has converged when a step would lower the deviance by less than `tol` times itself.

    If the likelihood has no finite maximum, there is a `SeparationWarning`.

    >>> import fastreg as fr
    >>> fit = fr.glm([0, 0, 1, 1], [2, 4, 5, 7], "poisson")
    >>> fit.coef.round(4), fit.predict([1])
    (array([1.0986, 0.6931]), array([6.]))
    """
    model = to_family(family, link, theta, power)
    l2 = to_number("l2", l2, "zero or positive", lambda x: x >= 0)
    check_limits(max_iter, tol)
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        roles={"clusters": clusters},
        progress=progress,
    )
    source = to_rows(inputs, response="binomial" if model.is_proportion else "single")
    request = None
    if type(cov) is not str or cov != "classic" or clusters is not None or lags is not None:
        request = sandwich.check_request(cov, clusters, lags, roles=source.roles)
    guess = None if start is None else to_start(start, source.layout.p)
    if source.shortcut and source.weights:
        tol *= _share_for_light_rows(source.row_weights())
    return fit_family(model, source, request, l2, tol, max_iter, guess)


def _share_for_light_rows(weights: Array) -> float:
    """Of the tolerance. Sparse passes judge a step by the deviance, where light levels are lost."""
    least, most = least_positive(weights), float(np.fmax.reduce(weights))
    return max(1e6 * (least / most), 1e-10) if 1e6 * least < most else 1.0


def fit_family(
    model: FamilyLink,
    source: Rows,
    request: sandwich.Request | None,
    l2: float,
    tol: float,
    max_iter: int,
    guess: Array | None = None,
    silent: bool = False,
) -> GeneralisedFit:
    """`glm`, on checked arguments."""
    main = IRLS(source, model.rule())
    main.controls.shape, null = model.shape, NullModel(model, main)
    source.draw_sample()
    sums = null.survey()
    log_unit = set_controls(model, sums, None, main, l2)
    outcome, null_deviance = _search(sums, null, main, guess, tol, max_iter)
    outcome = _finish(model, sums, main, outcome, tol, max_iter)
    estimated = model.estimates_theta
    if estimated and outcome.converged:
        outcome = estimate_theta(main, model.link, sums, tol, max_iter).after(outcome)
        outcome = _finish(model, sums, main, outcome, tol, max_iter)
        sums = null.survey()
        null_deviance = null.deviance(sums, main.controls, tol)
    if estimated:
        model = model._replace(theta=float(main.controls.shape))
        outcome = outcome._replace(converged=outcome.converged and model.theta != MAX_THETA)
    terms = LikelihoodSums(sums[response.CONSTANT], main.deviance, sums[response.USED], log_unit)
    if source.weights and model.has_remainder:
        terms = terms._replace(remainders=null.sum_remainders(terms.log_dispersion))
    source.release()
    fit = _result(model, main, request, terms, null_deviance, estimated, outcome)
    refit = partial(refits.generalised, sums if estimated else None, tol, max_iter)
    fit.__dict__.update(_request=request, _refit=refit)
    fit.__dict__.update(_settings=(l2, tol, max_iter), _free_theta=estimated)
    if silent:
        return fit
    warn_of_gaps(fit, source)
    if estimated and model.theta == MAX_THETA:
        message = 'theta has no finite estimate, as y is not overdispersed; use family="poisson"'
        warn(message, ConvergenceWarning)
    elif not (outcome.at_boundary or outcome.converged):
        warn_unconverged(outcome.steps, max_iter)
    elif outcome.at_boundary and _separated(model, fit):
        warn_of_separation(fit, "Remove or merge the columns that cause it, or set l2")
    elif outcome.at_boundary:
        warn(
            "the likelihood is greatest where some fitted means reach the end of their range, so "
            f"standard errors are not valid; a link other than {model.link!r} may avoid that",
            ConvergenceWarning,
        )
    return fit


def _search(
    sums: list[float],
    null: NullModel,
    main: IRLS,
    guess: Array | None,
    tol: float,
    max_iter: int,
) -> tuple[Outcome, float]:
    """Returns the null deviance too.

    The null model is the point to fall back on. Where passes are dear, the fit first tries to do
    without that, so that the two can share their passes.
    """
    null_fit = main.source.fuse(partial(null.deviance, sums, main.controls.copy(), tol))
    sampled = not null.model.many_maxima  # A sample's maximum may lead to a worse one.
    if main.chunks and guess is None:
        outcome = search(main, 0.0, math.inf, None, tol, max_iter, sampled=sampled)
        if outcome.converged or (outcome.at_boundary and main.controls.absolute_eta):
            return outcome, null_fit()
    null_deviance, base = null_fit(), np.zeros(len(main.pairs))
    base[:2] = null.intercept
    return search(main, base, null_deviance, guess, tol, max_iter, sampled=sampled), null_deviance


def _finish(
    model: FamilyLink,
    sums: list[float],
    fit: IRLS,
    outcome: Outcome,
    tol: float,
    max_iter: int,
) -> Outcome:
    """Settle the fit. Where an end of η's range may have held it up, try a barrier first."""
    if outcome.stop == DONE:
        return outcome
    c = fit.controls
    if is_bounded(model.kernel, model.link) and max_iter > FEW_STEPS:
        weight = fit.state[fit.layout.scale + fit.layout.columns + WEIGHT]
        mean = 10 * c.small_mean
        c.typical_eta = 1.0 if model.is_proportion else model.convert([mean], PREDICTOR)[0]
        outcome = follow_barrier(
            fit, outcome, tol, weight * sums[response.MASS] / sums[response.USED]
        )
    outcome = fit.settle(outcome)
    if outcome.stop in (DONE, AT_BOUNDARY) or c.absolute_eta:
        return outcome
    # Steps can also jam against an end of η's range, before they have stopped gaining.
    jammed = fit.total.item(s.EDGE) * float(c.first_objective) / fit.total.item(s.USED) > _JAMMED
    return Outcome(AT_BOUNDARY, outcome.steps, False) if jammed else outcome


def _separated(model: FamilyLink, fit: GeneralisedFit) -> bool:
    """Whether the edge that a fit has reached is at infinite coefficients, and fits its rows."""
    if not (model.is_proportion and model.link == "log"):  # That alone has edges of both kinds.
        return model.can_separate
    blocks = fit._solution.row_blocks(fit._rows(), outputs.FITTED | outputs.SQRT_WEIGHTS)
    return not any((rows.responses[0, rows.roots > 0] > -1e-4).any() for _, rows in blocks)


def to_start(start: Any, p: int) -> Array:
    values = to_vector("start", start).take(slice(None))[:, 0]
    if len(values) != p:
        raise ValueError(f"start must have {p} values, one for each coefficient, not {len(values)}")
    if np.isinf(values).any():
        raise ValueError(f"start has an infinite value at position {np.isinf(values).argmax()}")
    return np.nan_to_num(values)  # as an earlier fit has for aliased columns


def _exponent(size: float) -> int:
    """Of an even power of two that brings an extreme size near 1, or else 0."""
    exponent = math.frexp(size)[1]
    return min(-(exponent & -2), 1022) if abs(exponent) > _EXTREME else 0


def set_controls(
    model: FamilyLink, sums: list[float], null: IRLS | None, main: IRLS, l2: float
) -> float:
    """Set the fits' controls. Returns the logarithm of the factor that units put on a deviance."""
    size = sums[response.SIZE] / sums[response.MASS] or 1.0
    weight = _exponent(sums[response.MASS] / sums[response.USED])
    shift = 0 if model.power is None else _exponent(size)
    eta = shift * (LINKS[model.link].power or 0)
    if max(abs(eta), abs(shift - eta)) > 1000:
        raise ValueError(f"y is too large or too small for the {model.link} link; rescale it")
    log_unit = math.log(2) * (weight + shift * (2 - (model.power or 0)))
    c = main.controls
    c.shape, c.small_mean = model.shape, 0.1 * math.ldexp(size, shift)
    c.absolute_eta = not (LINKS[model.link].is_power or is_bounded(model.kernel, model.link))
    c.eta_ceiling = model.is_proportion and model.link == "identity"
    c.exact_hessian = newton = model.link == model.family.canonical
    linear = newton and model.kernel == "gaussian"
    c.skip_final_qr, c.check_weight_lag = linear, not linear
    if weight or shift:
        c.response_factor = 2.0 ** (shift - eta)
        c.eta_shift = shift * math.log(2) if model.link == "log" else 0.0
        for fit in filter(None, (null, main)):
            layout = fit.layout
            fit.state[layout.scale + layout.p] = 2.0**eta
            fit.state[layout.scale + layout.columns + WEIGHT] = 2.0**weight
    if null:
        null.controls.values[: s.SHARED_OPTIONS] = c.values[: s.SHARED_OPTIONS]
    # For so few rows, or for rows that must be fetched, a fold costs no more than a gradient.
    if newton and (c.double_double or main.chunks):
        c.refactor_above = 0
    if l2:  # The deviance is then not stationary, so it must be taken very near the answer.
        c.ridge = l2 * math.exp(log_unit - 2 * eta * math.log(2))
        c.exact_hessian = 0
    return log_unit


def _result(
    model: FamilyLink,
    main: IRLS,
    request: sandwich.Request | None,
    terms: LikelihoodSums,
    null_deviance: float,
    estimated_theta: bool,
    outcome: Outcome,
) -> GeneralisedFit:
    source, deviance, log_unit = main.source, terms.deviance, terms.log_unit
    df, unit = main.total.item(s.USED) - main.rank, 1.0
    variance = main.total.item(s.PEARSON) / (df if df > 0 else math.nan)
    measures = [deviance, null_deviance, variance]
    if log_unit:
        with np.errstate(all="ignore"):
            unit = float(np.exp(log_unit))
            measures = (np.array(measures) / unit).tolist()
    if model.known_dispersion:
        variance, measures[2] = unit, 1.0
    solution = ReweightedSolution(
        source.layout, main.finished_state(), variance, model.rule, model.known_dispersion
    )
    if request and request.kind in ("HC2", "HC3"):
        solution = solution.refolded(source)
    return GeneralisedFit(
        source,
        solution,
        request and sandwich.estimate(request, source, solution),
        _family=model,
        _root_unit=math.exp(log_unit / 2),
        _parameters=solution.rank + (estimated_theta or not model.known_dispersion),
        deviance=measures[0],
        null_deviance=measures[1] if null_deviance < math.inf else math.nan,
        dispersion=measures[2],
        _likelihood_sums=terms,
        converged=outcome.converged,
        n_iter=outcome.steps,
    )
