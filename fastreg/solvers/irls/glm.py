"""Maximum likelihood for a generalised linear model (Nelder and Wedderburn, 1972)."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import UNREFINED
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.links import LINKS, PREDICTOR
from fastreg_kernels.irls.loop import AT_BOUNDARY, EXHAUSTED, prepare
from fastreg_kernels.irls.response import ResponseSums
from fastreg_kernels.linear.factor import DONE, GRADIENT

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.repeated import are_repeated
from ..bounded import Box, least_squares_within
from ..refits import converged
from ..solution import Solution, least_squares
from ..state import StateParts
from .bounded import BoundedIRLS
from .driver import IMPRECISE, IRLS, Outcome
from .family import FamilyLink, sum_responses
from .likelihood import LikelihoodSums, likelihood_of_copies
from .null_model import NullModel
from .refits import check_refit, refit_coefficients, resume
from .search import FEW_STEPS, follow_barrier, search
from .solution import ReweightedSolution
from .theta import MAX_THETA, estimate_theta

#: Responses and weights are rescaled if their typical size is not between these.
_TINY, _HUGE = 2.0**-65, 2.0**64
#: A row is on the boundary if a typical row's deviance is this many times what would take it there.
_JAMMED = 1e8
#: Residuals need double-double if y's sum of squares is this many times theirs, as in the loop.
_FAR = 1e8
#: A fit keeps up to this many weights, if that spares it a pass for the likelihood.
_KEPT_WEIGHTS = 1 << 21


class GlmOptions(NamedTuple):
    """The arguments of `glm` that steer its search."""

    l2: float
    tol: float
    max_iter: int


class GlmEstimate(NamedTuple):
    """The maximum of a generalised linear model's likelihood, in the caller's units."""

    #: It has θ's estimate, if that was wanted.
    family: FamilyLink
    solution: ReweightedSolution
    outcome: Outcome
    deviance: float
    #: NaN if no constant mean is valid.
    null_deviance: float
    dispersion: float
    likelihood_sums: LikelihoodSums
    #: It is kept for estimating θ again.
    mean_response: float = math.nan
    #: The rows that the solution is for, if they are not those that were given.
    rows: Rows | None = None


def maximise_likelihood(
    family: FamilyLink,
    rows: Rows,
    options: GlmOptions,
    guess: Array | None = None,
    bounds: Box | None = None,
) -> GlmEstimate:
    """Check the response, and fit the model and its null model. Estimate θ if it is not given."""
    l2, tol, max_iter = options
    if family.is_linear and not l2:
        return _by_least_squares(family, rows, bounds)
    fit = (BoundedIRLS if bounds else IRLS)(rows, family.rule())
    fit.controls.shape, null = family.shape, NullModel(family, fit)
    rows.draw_sample()
    response = null.check_response()
    log_unit = set_controls(family, response, fit, l2)
    if family.is_bounded and max_iter > FEW_STEPS and not (bounds or family.many_maxima):
        fit.controls.stops_if_jammed = 1
    outcome, null_deviance = _search(response, null, fit, guess, tol, max_iter)
    if bounds and isinstance(fit, BoundedIRLS):
        outcome = fit.restrict(
            bounds, outcome, null.intercept[0], guess, tol, max_iter, family.many_maxima
        )
    outcome = _finish(family, response, fit, outcome, tol, max_iter)
    fit.controls.stops_if_jammed = 0  # No barrier follows later runs from this state.
    if family.estimates_theta and outcome.converged:
        outcome = estimate_theta(fit, family.link, response.mean, tol, max_iter).after(outcome)
        outcome = _finish(family, response, fit, outcome, tol, max_iter)
        response = null.check_response()
        null_deviance = null.deviance(response, fit.controls, tol)
    if isinstance(fit, BoundedIRLS):
        null_deviance = fit.null_deviance(null_deviance, tol)
    return to_estimate(family, fit, null, response, outcome, null_deviance, log_unit)


def to_estimate(
    family: FamilyLink,
    fit: IRLS,
    null: NullModel,
    response: ResponseSums,
    outcome: Outcome,
    null_deviance: float,
    log_unit: float,
) -> GlmEstimate:
    """Return the estimate of a finished fit, in the caller's units."""
    if family.estimates_theta:
        family = family._replace(theta=float(fit.controls.shape))
        outcome = outcome._replace(converged=outcome.converged and family.theta != MAX_THETA)
    rows, deviance, remainders, weights = fit.rows, fit.deviance, None, None
    repeated = likelihood_of_copies(family, fit, log_unit) if are_repeated(rows) else None
    if rows.weights and family.has_remainder and not repeated:
        if rows.has_at_most(_KEPT_WEIGHTS) and not rows.drop:
            weights = rows.row_weights()
        else:
            remainders = null.sum_remainders(deviance / response.used, log_unit)
    rows.release()

    terms = repeated or LikelihoodSums(
        response.saturated, deviance, response.used, log_unit, remainders, weights
    )
    df, unit = float(terms.n) - fit.rank - rows.n_absorbed, 1.0
    dispersion = variance = fit.total.item(s.PEARSON) / (df if df > 0 else math.nan)
    if null_deviance == math.inf:
        null_deviance = math.nan
    if log_unit:
        with np.errstate(all="ignore"):
            unit = float(np.exp(log_unit))
            measures = np.array([deviance, null_deviance, variance]) / unit
        deviance, null_deviance, dispersion = measures.tolist()
    if known := family.known_dispersion:
        variance, dispersion = unit, 1.0
    solution = ReweightedSolution(fit.layout, fit.finished_state(), variance, family.rule, known)
    solution.n_absorbed = rows.n_absorbed
    if repeated:
        solution.count_copies(rows, float(terms.n))
    return GlmEstimate(
        family, solution, outcome, deviance, null_deviance, dispersion, terms, response.mean
    )


def tolerance_for(rows: Rows, tol: float) -> float:
    """Return `tol`, tightened if levels with very light rows would be lost in the deviance.

    That happens where R comes from a Gram matrix, as steps are then judged by the deviance alone.
    """
    if not (rows.weights and rows.costs.gram_rounding) or rows.costs.fetch:
        return tol
    weights = rows.row_weights()
    least, most = weights.min(initial=math.inf, where=weights > 0), np.fmax.reduce(weights)
    return tol * (max(1e6 * float(least / most), 1e-10) if 1e6 * least < most else 1.0)


def _least_squares(rows: Rows, bounds: Box | None) -> tuple[Solution, bool]:
    """Return the solution that `ols` finds, and whether it is surely the minimum."""
    return least_squares_within(rows, bounds) if bounds else (least_squares(rows, True), True)


def _by_least_squares(family: FamilyLink, rows: Rows, bounds: Box | None) -> GlmEstimate:
    """Return a linear model's estimate, in a state that the family's rule can read."""
    plain, is_minimum = _least_squares(rows, bounds)
    layout, variance, df, n = rows.layout, plain.first_variance, plain.df_resid, plain.n_obs
    rss = variance * df if df else 0.0
    state = np.zeros(s.total_at(layout))
    state[: layout.state_size], c = plain.state, s.controls_in(layout, state)
    c.values[: s.SHARED_OPTIONS], c.objective = _family_controls(family)[0], rss
    is_refined = StateParts(layout, state).corrections.item() != UNREFINED
    c.double_double = float(is_refined or plain.response_lengths.item() ** 2 > _FAR * rss)
    prepare(layout, state, GRADIENT)  # Outputs for each row take η as a pass would.
    solution = ReweightedSolution(layout, state, variance, family.rule)
    if not rss:  # Beside a standard error of 0, the rounding of a 0 would seem significant.
        solution.coef_dd[::2] *= plain.coefficients(True) != 0

    unit = plain.residual_scales.item() if plain.equilibrated else 1.0
    saturated = (plain.log_weights - n * (math.log(math.tau) + math.log(plain.weight_scale))) / 2
    return GlmEstimate(
        family,
        solution,
        Outcome(DONE if is_minimum else IMPRECISE, 1, is_minimum),
        rss / unit / unit,
        (rss + plain.explained.item()) / unit / unit,
        variance / unit / unit,
        LikelihoodSums(saturated, rss, n, 2 * math.log(unit)),
    )


def _search(
    response: ResponseSums,
    null: NullModel,
    fit: IRLS,
    guess: Array | None,
    tol: float,
    max_iter: int,
) -> tuple[Outcome, float]:
    """Search for the maximum, and return how that ended and the null deviance.

    The null model is the point to fall back on. Where passes are dear, the fit first tries to do
    without that, so that the two can share their passes.
    """
    sampled = not null.family.many_maxima  # A sample's maximum may lead to a worse one.
    if fit.is_fetching and guess is None:
        fused = fit.rows.fuse(partial(null.deviance, response, fit.controls.copy(), tol))
        outcome = search(fit, 0.0, math.inf, None, tol, max_iter, sampled=sampled)
        null_deviance = fused()
        if outcome.converged or (outcome.at_boundary and fit.controls.absolute_eta):
            return outcome, null_deviance
    else:
        null_deviance = null.deviance(response, fit.controls, tol)
    base = np.zeros(len(fit.coef_dd))
    base[0], base[1] = null.intercept
    return search(fit, base, null_deviance, guess, tol, max_iter, sampled=sampled), null_deviance


def _finish(
    family: FamilyLink,
    response: ResponseSums,
    fit: IRLS,
    outcome: Outcome,
    tol: float,
    max_iter: int,
) -> Outcome:
    """Finish a run. If an end of η's range may have held it up, try the barrier method first."""
    if outcome.stop in (DONE, IMPRECISE):
        return outcome
    c = fit.controls
    if family.is_bounded and max_iter > FEW_STEPS:
        mean = 10 * c.small_mean
        c.typical_eta = 1.0 if family.is_proportion else family.convert([mean], PREDICTOR)[0]
        typical_weight = fit.scales[1] * response.weight / response.used
        failed, outcome = outcome, follow_barrier(fit, outcome, tol, typical_weight)
        if outcome is failed and failed.stop == EXHAUSTED and c.stops_if_jammed:
            c.stops_if_jammed = 0  # The barrier did no better, so take the steps that were left.
            outcome = fit.run(tol, max_iter - failed.steps).after(failed)
    outcome = fit.finish(outcome)
    if outcome.stop in (DONE, AT_BOUNDARY) or c.absolute_eta:
        return outcome
    # Steps can also jam against an end of η's range, before they have stopped gaining.
    sums = fit.last_sums
    is_jammed = sums.edge * float(c.first_objective) / sums.used > _JAMMED
    return Outcome(AT_BOUNDARY, outcome.steps, False) if is_jammed else outcome


def _exponent(size: float) -> int:
    """Return the even power of two that brings an extreme size near 1, or 0 for any other size."""
    return 0 if _TINY <= size < _HUGE else min(-(math.frexp(size)[1] & -2), 1022)


@lru_cache(maxsize=64)
def _family_controls(family: FamilyLink) -> tuple[Array, bool]:
    """Return the first controls as a family sets them, and whether its scoring is Newton's method.

    A small fit would notice the time that it takes to set them one by one.
    """
    c, is_canonical = s.Controls(np.zeros(s.SHARED_OPTIONS)), family.link == family.family.canonical
    c.shape, c.response_factor, c.exact_hessian = family.shape, 1.0, is_canonical
    c.absolute_eta = not (LINKS[family.link].is_power or family.is_bounded)
    c.eta_ceiling = family.is_proportion and family.link == "identity"
    c.skip_final_qr, c.check_weight_lag = family.is_linear, not family.is_linear
    return c.values, is_canonical


def set_controls(family: FamilyLink, response: ResponseSums, fit: IRLS, l2: float) -> float:
    """Set the fit's controls and scales. Return the log of the factor this puts on a deviance."""
    c, size, log_unit, eta = fit.controls, response.abs_y / response.weight or 1.0, 0.0, 0.0
    c.values[: s.SHARED_OPTIONS], is_newton = _family_controls(family)
    weight = _exponent(response.weight / response.used)
    shift = 0 if family.power is None else _exponent(size)
    c.small_mean = 0.1 * math.ldexp(size, shift)
    if weight or shift:
        eta = shift * (LINKS[family.link].power or 0)
        if max(abs(eta), abs(shift - eta)) > 1000:
            raise ValueError(f"y is too large or too small for the {family.link} link; rescale it")
        log_unit = math.log(2) * (weight + shift * (2 - (family.power or 0)))
        c.response_factor = 2.0 ** (shift - eta)
        c.eta_shift = shift * math.log(2) if family.link == "log" else 0.0
        fit.set_scales(2.0**eta, 2.0**weight)
    # For so few rows, or for rows that must be fetched, a QR pass costs no more than a gradient.
    if is_newton and (fit.is_fetching or c.double_double):
        c.refactor_above = 0
    if l2:  # The deviance is then not stationary, so it must be taken very near the answer.
        c.ridge = l2 * math.exp(log_unit - 2 * eta * math.log(2))
        c.exact_hessian = 0
    return log_unit


def deviance_at(family: FamilyLink, y: Array, eta: Array, weights: Array) -> float:
    """Return the deviance at given values of η, as that of a model with only an offset."""
    vectors = Columns("y", y), Columns("weights", weights), Columns("offset", eta)
    rows = MemoryRows(Columns.from_blocks("X", len(y)), *vectors, intercept=True)
    fit = IRLS(rows, family.rule())
    fit.controls.shape = family.shape
    log_unit = set_controls(family, sum_responses(family, fit, rows), fit, 0.0)
    return float(fit.sums().loss / np.exp(log_unit))


def fits_for_batch(family: FamilyLink, rows: Rows, l2: float) -> tuple[IRLS, IRLS]:
    """Return the null fit and the main one, with the controls that a batch's loop starts from."""
    null, main = IRLS(rows.without_design(), family.rule()), IRLS(rows, family.rule())
    main.controls.double_double = 0
    ordinary = ResponseSums._make([1.0] * len(ResponseSums._fields))
    set_controls(family, ordinary, main, 0.0)
    null.controls.values[: s.SHARED_OPTIONS] = main.controls.values[: s.SHARED_OPTIONS]
    set_controls(family, ordinary, main, l2)
    return null, main


def is_separated(family: FamilyLink, solution: Solution, rows: Rows) -> bool:
    """Say whether a fit on the boundary is there because its coefficients go to infinity."""
    if not (family.is_proportion and family.link == "log"):  # That alone has ends of both kinds.
        return family.can_separate
    blocks = solution.per_row_blocks(rows, "fitted", "sqrt_weights")
    return not any(
        (block.responses[0, block.sqrt_weights > 0] > -1e-4).any() for _, block in blocks
    )


def at_final_weights(solution: ReweightedSolution, rows: Rows) -> ReweightedSolution:
    """Return the solution with R from its final working weights.

    The fit's own weights lag by a step, which shows in one minus a leverage.
    """
    assert solution.rule
    if s.controls_in(solution.layout, solution.state).skip_final_qr:  # The weights never change.
        return solution
    fit = IRLS(rows, solution.rule(), solution.state)
    c, checks_lag = fit.controls, fit.controls.check_weight_lag
    c.best_rank = c.guessed = c.check_weight_lag = 0  # These weights have no lag to bound.
    if not fit.refactorise() or fit.rank != solution.rank:
        return solution
    c.check_weight_lag = checks_lag  # for a refit that starts from this state
    variance, known = solution.variance.item(), solution.known_variance
    final = ReweightedSolution(fit.layout, fit.finished_state(), variance, solution.rule, known)
    final.n_absorbed = solution.n_absorbed
    final.recount(solution.n_obs)
    final.uncount_dropped(final.dropped - solution.dropped)
    return final


def refit_glm(
    rows: Rows,
    family: FamilyLink,
    whole: Solution,
    options: GlmOptions,
    mean_response: float,
    bounds: Box | None,
) -> Array:
    """Return the coefficients for the same rows under other weights, from the `whole` fit's."""
    l2, tol, max_iter = options
    if family.is_linear and not l2:
        plain, is_minimum = _least_squares(rows, bounds)
        return converged(plain.coefficients(), is_minimum)
    fit = BoundedIRLS(rows, family.rule(), whole.state)
    fit.bounds = bounds
    if family.estimates_theta and fit.controls.shape == MAX_THETA:  # The likelihood is flat there.
        fit.controls.shape = 1.0
    resume(fit, tol, max_iter)
    if family.estimates_theta:
        check_refit(fit, estimate_theta(fit, family.link, mean_response, tol, max_iter))
    held = Solution(fit.layout, fit.state).held
    return refit_coefficients(fit, whole.rank + int(whole.held.sum() - held.sum()))
