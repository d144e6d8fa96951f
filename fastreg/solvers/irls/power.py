"""The minimum of Σ w |residual|^p for p > 1, by Newton's method with continuation.

The path from least squares raises a high power by stages. Under a low one, the corner at zero is
smoothed, less at each stage.
"""

import math
from functools import lru_cache

import numpy as np

from fastreg_kernels.irls.loop import STALLED
from fastreg_kernels.irls.losses import power_rule
from fastreg_kernels.irls.scale import order_statistic
from fastreg_kernels.linear.factor import DONE

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ..refits import converged
from ..solution import Solution, least_squares
from .driver import IRLS, Outcome
from .norm_covariance import NormCovariance, power_summary, weighted_power_sandwich
from .quantile import NormEstimate
from .residual_fit import start_from
from .search import NARROW
from .solution import on_design

_MAX_STEPS, _LEAST_SMOOTHING = 200, 1e-11
#: Smoothing under this share of the usual residual does not show in the objective.
_FINE = 1e-8
#: Ties can make the median residual zero, so the usual one is at least this many roundings of y.
_UNTIED = 1e14
#: Beside a far row, a stage is repeated if it has divided the usual residual by this.
_COLLAPSED = 10
#: Past this share of the residuals, the rounding of y would pass for the end of the descent.
#: Under a low power, the rows at the corner magnify it.
_OFFSET = 1e-13
#: Outside these powers, the rows' weights span many orders of magnitude.
_GENTLE, _STEEP = 1.25, 8
#: From this power up, the corner is mild and residuals keep roughly their least-squares sizes.
_DIRECT = 1.5
#: A row is light if it adds under this share of what the largest does to the objective.
_LIGHT = 1e-9
#: A direction that moves a row by under this share of the most does so only by rounding.
_UNMOVED = 1e-9
#: Limits on such directions, for which there is a value in each row and a level of recursion.
_MOST_FREE, _MOST_VALUES = 200, 50_000_000
#: More rows than this for each coefficient are many.
_ROWS_EACH = 100
#: A higher power is solved as this one. Its minimiser differs by a share of about 1 / p, and one
#: rounding of a residual would change that row's weight many times over.
_MOST_POWER = 1e13


def minimise_power(rows: Rows, p: float) -> NormEstimate:
    """Return the ℓp estimate with its covariance."""
    plain = least_squares(rows)
    fit = start_from(rows, plain, power_rule)
    outcome = _descend(fit, plain, p)
    objective, variance, covariance = _summarise(fit, plain, p)
    solution = on_design(plain, fit.coef_dd, variance)
    return NormEstimate(solution, covariance, objective, outcome.converged, outcome.steps)


def refit_power(rows: Rows, p: float) -> Array:
    """Return just the coefficients, or raise `RefitError`."""
    plain = least_squares(rows)
    fit = start_from(rows, plain, power_rule)
    done = _descend(fit, plain, p).converged
    return converged(on_design(plain, fit.coef_dd).coefficients(), done)


@lru_cache(maxsize=16)
def _stages(p: float, many: bool) -> list[tuple[float, float, float]]:
    """Return the powers, smoothing widths and tolerances that lead from least squares to p.

    Newton's method crawls on a high power, and overshoots on the sharp corner of a low one.
    Where the rows are `many`, they round that corner off between them.
    """
    if many and _GENTLE <= p <= 4:
        easier = [(p, 1e-4, 1e-8)] if p < 2 else []
    elif p >= _DIRECT:
        easier = [(2.0**i, _LEAST_SMOOTHING, 1e-3) for i in range(2, math.ceil(math.log2(p)))]
    else:
        widths = [10.0**-digits for digits in range(1, 11, 1 if p < _GENTLE else 3)]
        easier = [(p, width, max(0.01 * width**2, 1e-16)) for width in widths]
    return [*easier, (p, _LEAST_SMOOTHING, 1e-18)]


def _descend(fit: IRLS, plain: Solution, p: float) -> Outcome:
    """Move the fit from least squares to the minimum, through the `_stages`."""
    c, outcome, settled = fit.controls, Outcome(DONE, 0, True), None
    if plain.has_exact_fit:
        return outcome
    p = min(p, _MOST_POWER)
    stages = _stages(p, plain.n_obs > _ROWS_EACH * plain.rank)
    roots, moved, todo = _sqrt_weights(fit, plain), True, stages[::-1]
    root = 1.0 if roots is None else float(np.median(roots[roots > 0]))
    rounding, middle = float(c.least_scale) / root, (plain.n_obs + plain.rank - 1) // 2
    # A few far rows may be fitted closely, and their rounding then counts too.
    coarsest = max(rounding, 2e-16 * plain.response_lengths.item(0) / root / plain.n_obs**0.5)
    if 2 <= p <= _STEEP:
        c.exact_hessian, c.refactor_above = 1, 0 if plain.rank <= NARROW else c.refactor_above

    def median() -> float:
        return order_statistic(fit.rows.x.rows, _abs_residuals(fit, roots), middle)

    while todo:
        power, width, tol = stage = todo.pop()
        if moved:  # A low power all but zeroes `rank` residuals. A high one must stay in range.
            sizes = _abs_residuals(fit, roots)
            own = _in_fit(sizes, fit)
            largest = own.item(own.argmax())
            size = largest if p > 2 else order_statistic(fit.rows.x.rows, sizes, middle)
            c.scale = scale = max(size, rounding)
            usual = max(size, _UNTIED * rounding)
        elif p >= _GENTLE and todo:
            continue
        # One far row may make up nearly all of the sum. The tolerance is for the others' share.
        share = min(plain.n_obs * (usual / largest) ** p, 1.0) if p < 2 and largest > usual else 1.0
        c.power, c.best_rank = power, 0
        c.smoothing = max(width, rounding / scale) if p < 2 else width
        if coarsest > _OFFSET * scale:
            c.exact_residuals = c.double_double = c.double_double or not todo
        last = fit.run(tol * share, _MAX_STEPS)
        if power > _STEEP and not fit.sums().loss <= c.objective * (1 + 1e-13 * power):
            fit.coef_dd[:] = fit.accepted()  # Rows of no weight did not hold the last step back.
        outcome, moved = last.after(outcome), p > 2 or last.steps > 2
        if not last.converged and settled is not None:  # Ties have shrunk the scale to no purpose.
            fit.coef_dd[:] = settled
            return Outcome(DONE, outcome.steps, True)
        if share < 1 and _COLLAPSED * max(median(), _UNTIED * rounding) < usual:
            todo, moved = [*todo, stage], True  # Its smoothing was far too wide for the answer.
        elif p < 2 and last.converged and c.smoothing * scale < _FINE * usual:
            settled = fit.coef_dd.copy()
    outcome = fit.finish(outcome)
    if p > 4 and outcome.converged and (rest := _fit_light_rows(fit, plain, p)):
        return rest.after(outcome)
    return outcome


def _fit_light_rows(fit: IRLS, plain: Solution, p: float) -> Outcome | None:
    """Minimise again along any directions that move only rows with next to no share in the sum.

    Under a high power, a group with smaller residuals than the rest is lost in their rounding.
    """
    rows, current = fit.rows, on_design(plain, fit.coef_dd)
    values = current.per_row(rows, "residuals", "sqrt_weights")
    used = values.sqrt_weights > 0
    r, w = np.where(used, values.responses[0], 0.0), np.where(used, values.sqrt_weights, 0.0) ** 2
    if not r.any():
        return None
    shares = w * np.abs(r / np.abs(r).max()) ** p
    heavy = shares >= _LIGHT * shares.max()
    part = least_squares(rows.subset(np.flatnonzero(heavy)))
    free = np.flatnonzero(plain.kept & ~part.kept)
    if not len(free):
        return None
    if len(free) > _MOST_FREE or len(free) * len(r) > _MOST_VALUES:
        return Outcome(STALLED, 0, False) if p > _STEEP else None
    directions = -(part.inverse() @ part.factor[:, free]).T  # which the heavy rows cannot see
    directions[:, 0] -= part.shifts[free]
    directions[np.arange(len(free)), free] += 1
    directions *= part.column_scales

    new_rows, before = MemoryRows(rows.x, intercept=rows.intercept, k=1), fit.coef_dd.copy()
    moves = np.zeros((len(free), len(r)))
    for direction, move in zip(directions, moves, strict=True):
        fit.set_coefficients(direction)
        change = on_design(plain, fit.coef_dd).fitted(new_rows)[0]
        change[~used | heavy] = 0
        np.copyto(move, change, where=np.abs(change) > _UNMOVED * np.abs(change).max())
    fit.coef_dd[:], moved = before, np.flatnonzero(moves.any(axis=0))
    if not len(moved):
        return None
    light = MemoryRows(
        Columns("X", moves[:, moved].T), Columns("y", r[moved]), Columns("weights", w[moved])
    )
    start = least_squares(light)
    rest = start_from(light, start, power_rule)
    outcome = _descend(rest, start, p)
    fit.set_coefficients(fit.coefficients() + rest.coefficients() @ directions)
    return outcome


def _sqrt_weights(fit: IRLS, plain: Solution) -> Array | None:
    """Return the roots of the scaled weights, with 0 for a row that is left out, or else None."""
    if fit.rows.weights is None:
        return None
    return np.fmax(plain.sqrt_weights(fit.rows), 0)


def _abs_residuals(fit: IRLS, roots: Array | None) -> Array:
    """Return `fit.abs_residuals` without the weights in them."""
    sizes = fit.abs_residuals()
    if roots is not None:
        np.divide(sizes[: len(roots)], roots, out=sizes[: len(roots)], where=roots > 0)
    return sizes


def _in_fit(sizes: Array, fit: IRLS) -> Array:
    """Return the absolute residuals of just the rows in the fit."""
    sizes = sizes[: fit.rows.x.rows]
    return sizes if fit.controls.n_obs == len(sizes) else sizes[sizes < np.inf]


def _summarise(fit: IRLS, plain: Solution, p: float) -> tuple[float, float, NormCovariance | None]:
    """Return the objective, the variance that goes with R, and a sandwich if there are weights."""
    roots = _sqrt_weights(fit, plain)
    every = _abs_residuals(fit, roots)[: fit.rows.x.rows]
    sizes, weights = _in_fit(every, fit), None if roots is None else roots[roots > 0] ** 2
    if not (largest := sizes.item(sizes.argmax())):
        return 0.0, 0.0 if plain.df_resid else math.nan, None
    is_classic = p == 2 or not (plain.df_resid and plain.rank)
    rank = 0 if is_classic else plain.rank
    total, variance = power_summary(sizes, largest, weights, min(p, _MOST_POWER), rank)
    # The factors may be out of range although their product is not.
    fraction, binary = math.frexp(largest)
    size = math.log2(fraction) + (binary - math.log2(plain.response_scales.item(0)))
    exponent = math.log2(total) + p * size - math.log2(plain.weight_scale)
    objective = 2.0**exponent if exponent < 1024 else math.inf
    if is_classic:
        return objective, float(plain.variance[0]), None
    if roots is None:
        return objective, variance, None
    return (
        objective,
        variance,
        weighted_power_sandwich(fit.rows, plain, p, sizes / largest, roots, variance),
    )
