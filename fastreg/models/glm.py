"""Generalised linear models."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.irls import response
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.families import FAMILIES
from fastreg_kernels.irls.links import LINKS, PREDICTOR
from fastreg_kernels.irls.loop import AT_EDGE
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE

from ..alerts import ConvergenceWarning, warn
from ..data.columns import Array, to_vector
from ..engine.reweighting import Estimate, Reweighting
from ..engine.source import Source
from ..formula import Binomial
from ..results import sandwich
from . import refits
from .arguments import check_limits, to_number, to_single_source, with_groupings
from .family import Family, log_likelihood, survey_response, to_family
from .gaps import warn_of_gaps, warn_separated, warn_unconverged
from .glm_fit import GeneralisedFit
from .theta import MAX_THETA, estimate_theta

#: η is the mean to this power.
_LINK_POWERS = {"identity": 1, "inverse": -1, "inverse_squared": -2, "sqrt": 0.5}
#: Responses and weights are rescaled if their typical size is past two to this power.
_EXTREME = 64
#: A row is at an edge if the deviance of a typical row is this many times what would take it there.
_JAMMED = 1e8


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
    if isinstance(X, str) and model.kernel == "binomial":
        X = Binomial(X)
    source = to_single_source(X, y, intercept, weights, offset, missing, clusters, progress, None)
    request = None
    if type(cov) is not str or cov != "classic" or clusters is not None or lags is not None:
        request = sandwich.check_request(cov, clusters, lags, source.x.table, source.resident)
        source = with_groupings(source, request.groupings)
    guess = None if start is None else to_start(start, source.layout.p)
    return fit_family(model, source, request, l2, tol, max_iter, guess)


def fit_family(
    model: Family,
    source: Source,
    request: sandwich.Request | None,
    l2: float,
    tol: float,
    max_iter: int,
    guess: Array | None = None,
    silent: bool = False,
) -> GeneralisedFit:
    """`glm`, on checked arguments."""
    null, main = (
        Reweighting(source.without_design(), model.rule()),
        Reweighting(source, model.rule()),
    )
    null.controls[s.FIRST] = model.theta or model.power or 1.0
    source.draw_sample()
    sums = survey_response(model, null, source)
    log_unit = set_controls(model, sums, null, main, l2)
    outcome, null_deviance = _search(model, sums, null, main, guess, tol, max_iter)
    converged, n_iter = main.settle(outcome), int(main.controls[s.STEPS])
    estimated = model.name == "negative_binomial" and model.theta is None
    if estimated:
        start_theta = main.controls[s.FIRST]
        if converged:
            outcome, converged, more = estimate_theta(main, model.link, sums, tol, max_iter)
            n_iter += more
        model = model._replace(theta=float(main.controls[s.FIRST]))
        if model.theta != start_theta:
            null.controls[s.FIRST] = model.theta
            sums = survey_response(model, null, source)
            null_deviance = _fit_null(model, sums, null, source.intercept, tol)

    source.release()
    at_edge = _at_edge(main, outcome)
    converged &= not at_edge
    fit = _result(model, main, request, sums, null_deviance, log_unit, estimated, converged, n_iter)
    refit = partial(refits.generalised, sums if estimated else None, tol, max_iter)
    fit.__dict__.update(_request=request, _refit=refit)
    fit.__dict__.update(_settings=(l2, tol, max_iter), _free_theta=estimated)
    if silent:
        return fit
    warn_of_gaps(fit, source)
    if estimated and model.theta == MAX_THETA:
        message = 'theta has no finite estimate, as y is not overdispersed; use family="poisson"'
        warn(message, ConvergenceWarning)
    elif not (at_edge or converged):
        warn_unconverged(n_iter, max_iter)
    elif at_edge and _separated(model, fit):
        warn_separated("Remove or merge the columns that cause it, or set l2")
    elif at_edge:
        warn(
            "the likelihood is greatest where some fitted means reach the end of their range, so "
            f"standard errors are not valid; a link other than {model.link!r} may avoid that",
            ConvergenceWarning,
        )
    return fit


def _search(
    model: Family,
    sums: list[float],
    null: Reweighting,
    main: Reweighting,
    guess: Array | None,
    tol: float,
    max_iter: int,
) -> tuple[int, float]:
    """Why the fit stopped, and the null deviance.

    The null model is the point to fall back on. Where passes are dear, the fit first tries to do
    without that, so that the two can share their passes.
    """
    unfitted = null.state.copy()

    def fit_null() -> float:
        null.state[:] = unfitted
        return _fit_null(model, sums, null, main.source.intercept, tol)

    null_fit = main.source.alongside(fit_null)
    if main.chunks and guess is None:
        outcome = main.search(0.0, math.inf, None, tol, max_iter)
        if outcome == DONE or (outcome == AT_EDGE and main.controls[s.ABSOLUTE]):
            return outcome, null_fit()
    null_deviance, base = null_fit(), np.zeros(len(main.pairs))
    base[:2] = null.pairs
    return main.search(base, null_deviance, guess, tol, max_iter), null_deviance


def _at_edge(fit: Reweighting, outcome: int) -> bool:
    """Steps can also jam against an end of η's range, before they have stopped gaining."""
    if outcome in (DONE, AT_EDGE) or fit.controls[s.ABSOLUTE]:
        return outcome == AT_EDGE
    typical = float(fit.controls[s.FIRST_OBJECTIVE] / fit.total[s.USED])
    return float(fit.total[s.EDGE]) * typical > _JAMMED


def _separated(model: Family, fit: GeneralisedFit) -> bool:
    """Whether the edge that a fit has reached is at infinite coefficients, and fits its rows."""
    if model.link in ("identity", "sqrt") or not model.allows_zero:
        return False
    if (model.kernel, model.link) != ("binomial", "log"):
        return True
    blocks = fit._solution.row_blocks(fit._rows(), outputs.FITTED | outputs.ROOTS)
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
    return -(exponent & -2) if abs(exponent) > _EXTREME else 0


def set_controls(
    model: Family, sums: list[float], null: Reweighting, main: Reweighting, l2: float
) -> float:
    """Set both fits' controls. Returns the logarithm of the factor that units put on a deviance."""
    size = sums[response.SIZE] / sums[response.MASS] or 1.0
    weight = _exponent(sums[response.MASS] / sums[response.USED])
    shift = 0 if model.power is None else _exponent(size)
    eta = shift * _LINK_POWERS.get(model.link, 0)
    if max(abs(eta), abs(shift - eta)) > 1000:
        raise ValueError(f"y is too large or too small for the {model.link} link; rescale it")
    log_unit = math.log(2) * (weight + shift * (2 - (model.power or 0)))
    c, bounded = null.controls, model.kernel == "binomial" and model.link == "log"
    c[s.SECOND] = 0.1 * math.ldexp(size, shift)
    c[s.ABSOLUTE] = not (LINKS[model.link].is_power or bounded)
    c[s.CEILING] = model.kernel == "binomial" and model.link == "identity"
    c[s.NEWTON] = model.link == FAMILIES[model.kernel].canonical
    if weight or shift:
        c[s.Y_FACTOR] = 2.0 ** (shift - eta)
        c[s.ETA_SHIFT] = shift * math.log(2) if model.link == "log" else 0.0
        for fit in (null, main):
            layout = fit.layout
            fit.state[layout.scale + layout.p] = 2.0**eta
            fit.state[layout.scale + layout.columns + WEIGHT] = 2.0**weight
    main.controls[: s.CLASSES] = c[: s.CLASSES]
    # For so few rows, or for rows that must be fetched, a fold costs no more than a gradient.
    if c[s.NEWTON] and (main.controls[s.PRECISE] or main.chunks):
        main.controls[s.FAR] = 0
    if l2:  # The deviance is then not stationary, so it must be taken very near the answer.
        main.controls[s.RIDGE] = l2 * math.exp(log_unit - 2 * eta * math.log(2))
        main.controls[s.NEWTON] = 0
    return log_unit


def _fit_null(
    model: Family, sums: list[float], null: Reweighting, intercept: bool, tol: float
) -> float:
    """The deviance with no slopes, or infinity if that gives no valid mean."""
    source, mean = null.source, sums[response.TOTAL] / sums[response.MASS]
    if not intercept:
        return float(null.sums()[s.LOSS])
    if source.offset is None:
        null.set_coefficients(model.convert([mean], PREDICTOR))
        return null.minimum(tol)
    null.search(0.0, math.inf, None, tol, 100)
    return float(null.controls[s.OBJECTIVE])


def _result(
    model: Family,
    main: Reweighting,
    request: sandwich.Request | None,
    sums: list[float],
    null_deviance: float,
    log_unit: float,
    estimated_theta: bool,
    converged: bool,
    n_iter: int,
) -> GeneralisedFit:
    source, deviance = main.source, main.deviance
    df = main.total[s.USED] - main.rank
    with np.errstate(all="ignore"):
        unit = np.exp(log_unit)
        variance = (
            unit if model.known_dispersion else main.total[s.PEARSON] / (df if df > 0 else math.nan)
        )
        measures = [float(x / unit) for x in (deviance, null_deviance, variance)]
    solution = Estimate(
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
        loglik=log_likelihood(model, sums, deviance, log_unit),
        converged=converged,
        n_iter=n_iter,
    )
