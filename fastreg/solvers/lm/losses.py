"""The objectives of a curve: least squares, the Poisson deviance and the robust losses."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg_kernels.irls.losses import LOSSES, PLAIN_RESIDUALS, robust_rule
from fastreg_kernels.irls.scale import LEAST_SCALE, median_scale, room
from fastreg_kernels.irls.state import Controls
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.counts import counts_rule
from fastreg_kernels.nonlinear.loop import EXHAUSTED, INVALID, STALLED
from fastreg_kernels.nonlinear.scales import (
    MOST_ROUNDS,
    NEARLY_EXACT,
    ScaleSearch,
    advance_scale,
    begin_scale,
)

from ...data.columns import Array
from ...intake.curves.predictors import vectors
from ...rows.base import Rows
from ...rows.step import Step
from ..irls.driver import set_median_scale
from ..irls.solution import output
from .curve import MANY_ROWS
from .driver import Marquardt
from .tape_rows import response

#: Iterates from `fit.point` with a tolerance and a most steps, and returns why it stopped.
Minimiser = Callable[[Marquardt, float, int], int]

ROBUST_LOSSES = tuple(LOSSES)
#: For few rows, the share of the objective left to gain at which R gives the covariance.
COVARIANCE_TOLERANCE = 1e-16
_ALL = slice(None)
_RESIDUALS = outputs.WEIGHTED_RESIDUALS | output(PLAIN_RESIDUALS)


def least_squares(fit: Marquardt, tol: float, max_steps: int) -> int:
    """Minimise the sum of squares, or the fit's `rule`. R may lag more where passes are dear."""
    lag = 1e-8 if fit.supply else 1e-11 if fit.rows.x.rows > 1000 else COVARIANCE_TOLERANCE
    return fit.run(tol, max(tol, lag), max_steps)


def poisson_rule() -> Compiled:
    """Return the rule for counts, which cannot itself be pickled."""
    return counts_rule


def poisson(fit: Marquardt, tol: float, max_steps: int) -> int:
    """Minimise the Poisson deviance, by Fisher scoring within the trust region."""
    fit.rule, fit.rule_controls.sees_residual = poisson_rule(), 0
    return least_squares(fit, tol, max_steps)


def robust(
    name: str, tuning_constants: tuple[float, ...], fit: Marquardt, tol: float, max_steps: int
) -> int:
    """Find an M-estimate: minimise at a fixed scale, take the MAD of the residuals, and repeat.

    Huber's loss goes first. Least squares could be carried off by one outlier, and a loss that
    gives way could reject whatever the start does not fit.
    """
    c, steps, first = fit.rule_controls, 0.0, None
    if fit.rows.weights:  # The least scale is set for weights of about 1.
        exponent = math.frexp(fit.peaks().weight)[1] & -2
        fit.weight_scale = math.ldexp(1.0, min(-exponent, 1022))
    c.least_scale = least = _least_scale(fit)
    search = ScaleSearch(np.empty(len(ScaleSearch.POSITIONS)))
    for loss, tuning in {"huber": LOSSES["huber"].tuning, name: tuning_constants}.items():
        fit.rule = robust_rule(loss, True)
        c.set_tuning(tuning)
        begin_scale(search.values, _set_scale(fit, c), tol, loss == name)
        for _ in range(MOST_ROUNDS):
            outcome = least_squares(fit, search.tolerance, max_steps)
            if outcome == INVALID:
                return outcome
            steps += fit.controls.steps
            first = fit.controls.first_decrement if first is None else first
            is_settled = advance_scale(search.values, _set_scale(fit, c), bool(steps > max_steps))
            c.scale = search.scale
            if is_settled:
                break
        else:
            outcome = EXHAUSTED
    if max_steps and c.scale < NEARLY_EXACT * least:
        outcome = _review_exact_fit(fit, NEARLY_EXACT * least, outcome)
    fit.controls.steps, fit.controls.first_decrement = steps, first
    return EXHAUSTED if outcome == DONE and steps > max_steps else outcome


def _review_exact_fit(fit: Marquardt, wide_scale: float, outcome: int) -> int:
    """Judge the parameters again, at a scale where the loss is quadratic over the review's moves.

    The answer stays as it is. Returns the outcome, which the earlier review may have spoilt.
    """
    point, scale = fit.point.copy(), fit.rule_controls.scale
    fit.rule_controls.scale = wide_scale
    reviewed = least_squares(fit, 1e-13, 50)
    fit.point[:], fit.rule_controls.scale = point, scale
    fit.factorise()
    return DONE if (outcome, reviewed) == (STALLED, DONE) else outcome


def _set_scale(fit: Marquardt, controls: Controls) -> float:
    """Set the rule's scale to the MAD, median|r| / 0.6745, or to its least scale, and return it."""
    rows = fit.rows.x.rows
    if fit.totals:  # The rows come in chunks.
        sizes_of = partial(_chunk_abs_residuals, fit.value_step(_RESIDUALS), fit.state.copy())
        set_median_scale(controls, fit.rows.select(sizes_of, max(fit.totals.n_used - 1, 0) / 2))
    elif rows >= MANY_ROWS and not fit.supply and (median := _streamed_median(fit)) is not None:
        set_median_scale(controls, median)
    else:
        buffer = np.empty(room(rows))
        sizes, used = _to_absolute(fit, fit.values(_RESIDUALS, buffer[:rows]), _ALL), rows
        if math.isnan(sizes.item(sizes.argmax())):  # which is quicker than a test of each
            used -= np.count_nonzero(unused := np.isnan(sizes))
            sizes[unused] = np.inf
        controls.n_obs = max(used, 1)
        median_scale(controls.values, rows, buffer)
    return float(controls.scale)


def _least_scale(fit: Marquardt) -> float:
    """Return the rounding in a typical fitted value."""
    return LEAST_SCALE * (fit.rows.on_sample(_typical_response) * fit.scales.item(-1)) or 1e-100


def _typical_response(chunk: Rows) -> float:
    """Return the median of the positive |y| at up to a thousand evenly spread rows, or else 0."""
    sizes = np.abs(response(chunk)[:: 1 + chunk.x.rows // 1000], dtype=np.float64)
    (sizes := sizes[sizes > 0]).sort()
    middle = len(sizes) // 2
    return 0.5 * sizes.item(middle) + 0.5 * sizes.item(~middle) if len(sizes) else 0.0


def _chunk_abs_residuals(step: Step, state: Array, chunk: Rows) -> Array:
    """Return |r| for each row, or infinity if it is not in the fit."""
    sizes = np.abs(chunk.map(step, state, 1))
    sizes[np.isnan(sizes) | ~chunk.used()] = math.inf
    return sizes


def _to_absolute(fit: Marquardt, residuals: Array, rows: slice) -> Array:
    """Turn the residuals of these rows into |r| in place, or NaN if they are not in the fit."""
    if weights := fit.rows.weights:
        residuals[~(vectors(weights)[0][rows] > 0)] = np.nan
    return np.abs(residuals, residuals)


def _streamed_median(fit: Marquardt) -> float | None:
    """Return median|r| from only the values in a sample's bracket (Floyd and Rivest, 1975).

    It is None if the bracket misses the median.
    """
    spacing = round(fit.rows.x.rows ** (1 / 3) / 2) | 1
    sample = _to_absolute(fit, fit.spaced_values(_RESIDUALS, spacing), slice(None, None, spacing))
    sample = sample[~np.isnan(sample)]
    middle, margin = len(sample) // 2, int(3 * math.sqrt(len(sample))) + 1  # six deviations
    if middle <= margin:
        return None
    sample.partition(ends := [middle - margin, middle + margin])
    (low, high), counts, kept = sample[ends], np.zeros(4, int), []
    for rows, block in fit.value_blocks(_RESIDUALS):
        sizes = _to_absolute(fit, block, rows)
        near = sizes[(above := sizes >= low) & (sizes <= high)]
        kept.append(near[(low < near) & (near < high)])  # Any number of rows may tie at the ends.
        counts += [*map(np.count_nonzero, (sizes < low, near == low, above)), len(near)]
    below, lowest, rest, inside = counts.tolist()
    ranks = np.array([below + rest - 1, below + rest]) // 2 - below
    if ranks[0] < 0 or ranks[1] >= inside:
        return None
    ordered = np.sort(np.concatenate([[low, high], *kept]))
    return float(ordered[np.clip(ranks - lowest + 1, 0, len(ordered) - 1)].mean())
