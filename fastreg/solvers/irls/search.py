"""Finding a likelihood's maximum with no known start, and the remedies when that goes wrong."""

import math

from fastreg_kernels.irls import loop
from fastreg_kernels.irls import state as s
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS

from ...data.columns import Array
from ..solution import Solution
from .driver import IRLS, Outcome
from .passes import reweighted_steps

#: A sample has an eighth of the rows, within these limits, and this many for each coefficient.
_LEAST_ROWS, _AMPLE_ROWS, _ROWS_EACH = 2000, 12_000, 200
#: It saves a factor between these.
_LEAST_SAVING, _MOST_SAVING = 4, 16
#: A sample's own noise is about this large, so there is no use in going further on it.
_SAMPLE_TOLERANCE, _SAMPLE_STEPS = 1e-3, 20
#: Where passes are dear, the sample is large, and each digit that it gives saves part of one.
_FINE_TOLERANCE = 1e-8
#: There, its R serves for the first pass only if it has this many rows for each coefficient.
_FINE_ROWS_EACH = 5000
#: From this many coefficients, a QR pass that costs this many gradient passes is worth putting off.
_WIDE, _DEAR = 64, 5
#: Up to this many coefficients, Newton's fewer steps more than pay for their QR passes.
NARROW = 16
#: A caller who allows no more steps than this wants just those steps.
FEW_STEPS = 20
#: The barrier's weights, as shares of a typical row's deviance.
_BARRIERS = [10.0**-digits for digits in range(1, 13)]


def _sample_stride(fit: IRLS) -> int:
    """Return how sparse a sample of tiles would still give a good start, or 1 if none would."""
    if fit.controls.skip_final_qr:  # Its first R is also its last.
        return 1
    rows, least = fit.rows.x.rows, max(_LEAST_ROWS, _ROWS_EACH * fit.layout.p * fit.layout.k)
    stride = min(rows // max(least, min(rows // 8, _AMPLE_ROWS)), _MOST_SAVING)
    return fit.rows.sample_spacing(stride if stride >= _LEAST_SAVING else 1)


def passes_per_qr(fit: IRLS) -> float:
    """Return how many gradient passes to try before R is renewed, or 0 if that is cheap enough."""
    if fit.layout.p * fit.layout.k < _WIDE or fit.rows.costs.qr_ratio < math.inf:
        return 0
    passes = reweighted_steps(fit.layout, fit.rule, None, fit.multinomial, 1)
    worth = passes[QR_PASS].cost / passes[GRADIENT].cost
    return worth * (1 + fit.multinomial) if worth > _DEAR else 0


def search(
    fit: IRLS,
    base: Array | float,
    objective: float,
    guess: Array | None,
    tol: float,
    max_steps: int,
    *,
    curved: bool = False,
    sampled: bool = True,
) -> Outcome:
    """Run from each row's own η, and first on a sample if that pays and it may be `sampled`.

    `base` holds the coefficients to fall back on, and `objective` is theirs or else infinite.
    With `curved`, the fit already has the information matrix at that point.
    """
    c, stride, first = fit.controls, 1, QR_PASS
    if not fit.rows.has_at_most(_LEAST_ROWS) and sampled:
        stride = _sample_stride(fit)
    if fit.layout.p * fit.layout.k >= _WIDE:
        c.passes_per_qr = passes_per_qr(fit)
    coarse = _FINE_TOLERANCE if fit.is_fetching else _SAMPLE_TOLERANCE
    _restart(fit, base, objective)
    if guess is not None:  # The rows' own start still decides the rank, as a guess may be wild.
        # With no intercept, the null model is too poor to show up a bad guess.
        fit.run(tol, 0 if fit.layout.intercept else 2)
        if c.objective < objective:
            base, objective = fit.accepted(), float(c.objective)
        fit.set_coefficients(guess * Solution(fit.layout, fit.state).kept)
        c.start_weight = 0
    elif stride == 1:
        outcome = fit.run(tol, max_steps, GRADIENT if curved else QR_PASS)
        return _search_inside(fit, tol, max_steps) if c.start_weight else outcome
    elif not fit.run(coarse, _SAMPLE_STEPS, stride=stride).converged:
        _restart(fit, base, objective)
    elif fit.rank == fit.layout.p * fit.layout.k:
        fine = fit.last_sums.used >= _FINE_ROWS_EACH * fit.rank
        first = GRADIENT if fine or not fit.is_fetching else QR_PASS
        narrow = fit.rank <= NARROW and not (fit.multinomial or fit.is_fetching)
        if narrow and c.exact_hessian:
            c.refactor_above, first = 0, QR_PASS if fit.last_sums.used < _AMPLE_ROWS else GRADIENT
    _fall_back(fit, base, objective)
    outcome = fit.run(tol, max_steps, first)
    misled = guess is not None and not outcome.converged and max_steps > FEW_STEPS
    if outcome.stop == loop.STALLED or misled:
        _restart(fit, base, objective)
        outcome = fit.run(tol, max_steps)
    return _search_inside(fit, tol, max_steps) if c.start_weight else outcome


def _restart(fit: IRLS, base: Array | float, objective: float) -> None:
    """Go back to each row's own η or, for a multinomial, to the `base`."""
    c, fit.coef_dd[:] = fit.controls, base if fit.multinomial else 0.0
    c.start_weight, c.best_rank, c.first_objective = 1.0 - fit.multinomial, 0.0, 0.0
    _fall_back(fit, base, objective)


def _fall_back(fit: IRLS, base: Array | float, objective: float) -> None:
    """Make the `base` the point that the fit falls back on, if it is valid."""
    if objective < math.inf:
        fit.set_fallback(base, objective)
        fit.valid_point = base


def _search_inside(fit: IRLS, tol: float, max_steps: int) -> Outcome:
    """Start again after a `search` that reached the boundary before any valid coefficients.

    With y moved off the ends of its range, the maximum is inside, and serves as a start.
    """
    c = fit.controls
    factor = c.response_factor
    c.response_factor, c.response_shift = factor / 2, 5 * c.small_mean  # halfway to its mean
    fit.coef_dd[:], c.start_weight, c.best_rank = 0, 1, 0
    outcome = fit.run(_SAMPLE_TOLERANCE, 100)
    c.response_factor, c.response_shift, c.first_objective = factor, 0, 0
    if c.start_weight + c.base_start_weight:
        c.start_weight = 1
        return Outcome(loop.STALLED, outcome.steps, False)
    fit.coef_dd[:] = fit.valid_point = fit.accepted()
    return fit.run(tol, max_steps)


def follow_barrier(fit: IRLS, failed: Outcome, tol: float, weight: float) -> Outcome:
    """Try the barrier method on a fit that has `failed` to converge where η's range has an end.

    Fisher scoring crawls near such an end and jams against it. The maxima under a shrinking
    logarithmic barrier lead to the true one, whether that is inside or at the end (Fiacco and
    McCormick, 1968). If they do no better, nothing changes.
    The control `typical_eta` must be set, and `weight` is a typical prior weight.
    """
    c, before, steps = fit.controls, fit.state.copy(), 0
    reached, typical = c.objective, c.first_objective / fit.last_sums.used
    rank, settings = c.best_rank, c.values[: s.OPTIONS].copy()
    if c.start_weight or not 0 < typical < math.inf:
        return failed
    if fit.valid_point is not None:
        fit.coef_dd += 0.1 * (fit.valid_point - fit.coef_dd)
    first, c.check_weight_lag, c.exact_hessian, c.passes_per_qr = QR_PASS, 0, 0, 0
    for share in _BARRIERS:
        c.barrier, c.best_rank = share * typical / weight, 0
        fine = 1e-4 * tol if share == _BARRIERS[-1] else 0.01 * share / fit.last_sums.used
        stage = fit.run(fine, 50, first)
        if share == _BARRIERS[0] and not stage.steps:  # The valid point was on the boundary too.
            stage = _search_inside(fit, fine, 50)
        if not fit.sums().loss < math.inf:  # The last step, which no pass tried, went too far.
            fit.coef_dd[:] = fit.accepted()
        # From a maximum, its own R predicts the next one, where a new R would overshoot.
        steps, first = steps + stage.steps, GRADIENT if stage.converged else QR_PASS
    c.values[: s.OPTIONS], c.best_rank = settings, 0
    limit, outcome = fit.coef_dd.copy(), fit.run(tol, FEW_STEPS)
    if not outcome.converged or fit.rank < rank:
        fit.coef_dd[:], c.best_rank = limit, 0
        outcome = Outcome(loop.AT_BOUNDARY if fit.last_sums.edge else failed.stop, 0, False)
    # Under separation the two differ by nothing, and the first is not so far out.
    margin = (-1e-9 if failed.at_boundary and outcome.at_boundary else 1e-9) * typical
    if (outcome.converged or fit.refactorise()) and c.objective <= reached + margin:
        return outcome._replace(steps=failed.steps + steps + outcome.steps)
    fit.state[:] = before
    return failed
