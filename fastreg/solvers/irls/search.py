"""Finding a likelihood's maximum with no known start, and the remedies when that goes wrong."""

import math

from fastreg_kernels.irls import loop
from fastreg_kernels.irls import state as s
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS

from ...data.columns import Array
from ..solution import Solution
from .driver import IRLS, Outcome, reweighted_steps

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
#: From this many coefficients, a fold that costs this many gradient passes is worth putting off.
_WIDE, _DEAR = 64, 5
#: Up to this many coefficients, Newton's fewer steps more than pay for their folds.
NARROW = 16
#: A caller who allows no more steps than this wants just those steps.
FEW_STEPS = 20
#: The barrier's weights, as shares of a typical row's deviance.
_BARRIERS = [10.0**-digits for digits in range(1, 13)]


def sample_spacing(fit: IRLS) -> int:
    """How sparse a sample of tiles would still give a good start. 1 means that none would."""
    if fit.controls.skip_final_qr:  # Its first R is also its last.
        return 1
    if fit.chunks:
        return fit.chunks.spacing
    rows, least = fit.source.x.rows, max(_LEAST_ROWS, _ROWS_EACH * fit.layout.p * fit.layout.k)
    every = min(rows // max(least, min(rows // 8, _AMPLE_ROWS)), _MOST_SAVING)
    return every if every >= _LEAST_SAVING else 1


def patience(fit: IRLS) -> float:
    """How many gradient passes to try before folding again."""
    if fit.layout.p * fit.layout.k < _WIDE or fit.chunks or fit.source.shortcut:
        return 0
    passes = reweighted_steps(fit.layout, fit.rule, None, fit.classes, 1)
    worth = passes[QR_PASS].cost / passes[GRADIENT].cost
    return worth * (1 + fit.classes) if worth > _DEAR else 0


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

    `base` holds the pairs to fall back on, and `objective` is theirs or else infinite. With
    `curved`, the fit already has their curvature.
    """
    c, every, first = fit.controls, sample_spacing(fit) if sampled else 1, QR_PASS
    c.passes_per_qr = patience(fit)
    coarse = _FINE_TOLERANCE if fit.chunks else _SAMPLE_TOLERANCE

    def restart() -> None:
        fit.pairs[:] = base if fit.classes else 0
        c.start_weight, c.best_rank, c.first_objective = not fit.classes, 0, 0
        fall_back()

    def fall_back() -> None:
        if objective < math.inf:
            fit.anchor(base, objective)
            fit.inside = base

    restart()
    if guess is not None:  # The rows' own start still decides the rank, as a guess may be wild.
        # With no intercept, the null model is too poor to show up a bad guess.
        fit.run(tol, 0 if fit.layout.intercept else 2)
        if c.objective < objective:
            base, objective = fit.accepted(), float(c.objective)
        fit.set_coefficients(guess * Solution(fit.layout, fit.state).kept)
        c.start_weight = 0
    elif every == 1:
        outcome = fit.run(tol, max_steps, GRADIENT if curved else QR_PASS)
        return _search_inside(fit, tol, max_steps) if c.start_weight else outcome
    elif not fit.run(coarse, _SAMPLE_STEPS, every=every).converged:
        restart()
    elif fit.rank == fit.layout.p * fit.layout.k:
        fine = fit.total[s.USED] >= _FINE_ROWS_EACH * fit.rank
        first = GRADIENT if fine or not fit.chunks else QR_PASS
        narrow = fit.rank <= NARROW and not (fit.classes or fit.chunks)
        if narrow and c.exact_hessian:
            c.refactor_above, first = 0, QR_PASS if fit.total[s.USED] < _AMPLE_ROWS else GRADIENT
    fall_back()
    outcome = fit.run(tol, max_steps, first)
    misled = guess is not None and not outcome.converged and max_steps > FEW_STEPS
    if outcome.stop == loop.STALLED or misled:
        restart()
        outcome = fit.run(tol, max_steps)
    return _search_inside(fit, tol, max_steps) if c.start_weight else outcome


def _search_inside(fit: IRLS, tol: float, max_steps: int) -> Outcome:
    """For a `search` that was drawn to an edge before it had found any valid coefficients.

    With y moved off the ends of its range, the maximum is inside, and serves as a start.
    """
    c = fit.controls
    factor = c.response_factor
    c.response_factor, c.response_shift = factor / 2, 5 * c.small_mean  # halfway to its mean
    fit.pairs[:], c.start_weight, c.best_rank = 0, 1, 0
    outcome = fit.run(_SAMPLE_TOLERANCE, 100)
    c.response_factor, c.response_shift, c.first_objective = factor, 0, 0
    if c.start_weight + c.base_start_weight:
        c.start_weight = 1
        return Outcome(loop.STALLED, outcome.steps, False)
    fit.pairs[:] = fit.inside = fit.accepted()
    return fit.run(tol, max_steps)


def follow_barrier(fit: IRLS, failed: Outcome, tol: float, weight: float) -> Outcome:
    """For a fit that has `failed` to converge where η's range has an end.

    Scoring crawls near such an end and jams against it. The maxima under a shrinking barrier lead
    to the true one, whether that is inside or at the end. If they do no better, nothing changes.
    The control `typical_eta` must be set, and `weight` is a typical prior weight.
    """
    c, before, steps = fit.controls, fit.state.copy(), 0
    reached, typical = c.objective, c.first_objective / fit.total[s.USED]
    rank, settings = c.best_rank, c.values[: s.OPTIONS].copy()
    if c.start_weight or not 0 < typical < math.inf:
        return failed
    if fit.inside is not None:
        fit.pairs += 0.1 * (fit.inside - fit.pairs)
    first, c.check_weight_lag, c.exact_hessian, c.passes_per_qr = QR_PASS, 0, 0, 0
    for share in _BARRIERS:
        c.barrier, c.best_rank = share * typical / weight, 0
        fine = 1e-4 * tol if share == _BARRIERS[-1] else 0.01 * share / fit.total[s.USED]
        stage = fit.run(fine, 50, first)
        # From a maximum, its own R predicts the next one, where a new R would overshoot.
        steps, first = steps + stage.steps, GRADIENT if stage.converged else QR_PASS
    c.values[: s.OPTIONS], c.best_rank = settings, 0
    limit, outcome = fit.pairs.copy(), fit.run(tol, FEW_STEPS)
    if not outcome.converged or fit.rank < rank:
        fit.pairs[:], c.best_rank = limit, 0
        outcome = Outcome(loop.AT_BOUNDARY if fit.total[s.EDGE] else failed.stop, 0, False)
    # Under separation the two differ by nothing, and the first is not so far out.
    slack = (-1e-9 if failed.at_boundary and outcome.at_boundary else 1e-9) * typical
    if (outcome.converged or fit.look()) and c.objective <= reached + slack:
        return outcome._replace(steps=failed.steps + steps + outcome.steps)
    fit.state[:] = before
    return failed
