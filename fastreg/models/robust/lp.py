"""Least powers of the residuals."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.loop import STALLED
from fastreg_kernels.irls.losses import power_rule
from fastreg_kernels.irls.scale import order_statistic
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE

from ...data.columns import Array, Columns
from ...inference.covariance.factored import Sandwich
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...rows.memory import MemoryRows
from ...solvers.irls.driver import IRLS, Outcome
from ...solvers.irls.residual_fit import on_design, start_from
from ...solvers.irls.search import NARROW
from ...solvers.solution import Solution, least_squares
from ...support.checks import to_number
from .. import refits
from ..gaps import warn_of_gaps, warn_unconverged
from .norm_covariance import power_variance, weighted_power_sandwich
from .quantile import NormFit, fit_quantile

_MAX_STEPS, _LEAST_BLUR = 200, 1e-11
#: A blur under this share of the mean residual does not show in the objective.
_FINE = 1e-8
#: Past this share of the residuals, the rounding of y would pass for the end of the descent.
#: Under a low power, the rows at the corner magnify it.
_OFFSET = 1e-13
#: Outside these powers, the rows' weights span many orders of magnitude.
_GENTLE, _STEEP = 1.25, 8
#: A row is light if it adds under this share of what the largest does to the objective.
_LIGHT = 1e-9
#: A direction that moves a row by under this share of the most does so only by rounding.
_UNMOVED = 1e-9
#: Limits on such directions, for which there is a value in each row and a level of recursion.
_MOST_FREE, _MOST_VALUES = 200, 50_000_000
#: More rows than this for each coefficient are many.
_ROWS_EACH = 100


@takes_formula
def lp(
    X: Any,
    y: Any,
    p: float,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
) -> NormFit:
    """Minimise Σ wᵢ |rᵢ|^p, for a finite p ≥ 1.

    The other arguments are those of `ols`, with one response. Standard errors assume that the
    errors share one distribution, whose scale may follow the weights. At p = 1 they are those of
    `lad`, and at p = 2 those of `ols`.

    >>> import fastreg as fr
    >>> fr.lp([-1, -1, 1, 1], [0, 2, 4, 6], p=4).coef.round(6)
    array([3., 2.])
    """
    p = to_number("p", p, "finite and at least 1", lambda x: x >= 1)
    source, description = (
        to_rows(
            Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing),
            in_memory="this model",
        ),
        f"L{p:g} regression",
    )
    if p == 1:
        return fit_quantile(source, 0.5, 2, description)
    plain = least_squares(source)
    fit = start_from(source, plain, power_rule)
    outcome = _descend(fit, plain, p)
    objective, variance, sandwich = _summarise(fit, plain, p)
    result = NormFit(
        source,
        on_design(plain, fit.pairs, variance),
        sandwich,
        _refit=partial(_refit, p),
        _description=description,
        objective=objective,
        converged=outcome.converged,
        n_iter=outcome.steps,
    )
    warn_of_gaps(result, source)
    if not outcome.converged:
        warn_unconverged(outcome.steps)
    return result


def _refit(p: float, fit: NormFit, counts: Array) -> Array:
    source = refits.counted(fit, counts)
    plain = least_squares(source)
    refit = start_from(source, plain, power_rule)
    done = _descend(refit, plain, p).converged
    return refits.converged(on_design(plain, refit.pairs, math.nan).coefficients(), done)


def _stages(p: float, many: bool) -> list[tuple[float, float, float]]:
    """Powers, blurs and tolerances that lead from least squares to p.

    Newton's method crawls on a high power, and overshoots on the sharp corner of a low one.
    Where the rows are `many`, they round that corner off between them.
    """
    if many and _GENTLE <= p <= 4:
        easier = [(p, 1e-4, 1e-10)] if p < 2 else []
    elif p >= 2:
        easier = [(2.0**i, _LEAST_BLUR, 1e-3) for i in range(2, math.ceil(math.log2(p)))]
    else:
        blurs = [10.0**-digits for digits in range(1, 11, 1 if p < _GENTLE else 3)]
        easier = [(p, blur, max(0.01 * blur**2, 1e-16)) for blur in blurs]
    return [*easier, (p, _LEAST_BLUR, 1e-18)]


def _descend(fit: IRLS, plain: Solution, p: float) -> Outcome:
    """Go through the stages."""
    c, outcome, settled = fit.controls, Outcome(DONE, 0, True), None
    if not plain.rss[0]:
        return outcome
    stages = _stages(p, plain.n_obs > _ROWS_EACH * plain.rank)
    roots, moved = _roots(fit, plain), True
    root = 1.0 if roots is None else float(np.median(roots[roots > 0]))
    rounding, middle = float(c.least_scale) / root, (plain.n_obs + plain.rank - 1) // 2
    if 2 <= p <= _STEEP:
        c.exact_hessian, c.refactor_above = 1, 0 if plain.rank <= NARROW else c.refactor_above
    for stage in stages:
        power, blur, tol = stage
        if moved:  # A low power all but zeroes `rank` residuals. A high one must stay in range.
            sizes = _sizes(fit, roots)
            if p > 2:
                size, mean = _in_fit(sizes, fit).max(), 0.0
            else:
                mean = _in_fit(sizes, fit).mean() if p < 2 else 0.0
                size = order_statistic(fit.source.x.rows, sizes, middle)
            c.scale = scale = max(size, rounding)
        elif p >= _GENTLE and stage is not stages[-1]:
            continue
        c.power, c.best_rank = power, 0
        c.smoothing = max(blur, rounding / scale) if p < 2 else blur
        if rounding > _OFFSET * scale:
            c.exact_residuals = c.double_double = c.double_double or stage is stages[-1]
        last = fit.run(tol, _MAX_STEPS)
        if power > _STEEP and not fit.sums()[s.LOSS] <= c.objective * (1 + 1e-13 * power):
            fit.pairs[:] = fit.accepted()  # Rows of no weight did not hold the last step back.
        outcome, moved = last.after(outcome), p > 2 or last.steps > 2
        if not last.converged and settled is not None:  # Ties have shrunk the scale to no purpose.
            fit.pairs[:] = settled
            return Outcome(DONE, outcome.steps, True)
        if last.converged and c.smoothing * scale < _FINE * mean:
            settled = fit.pairs.copy()
    outcome = fit.settle(outcome)
    if p > 4 and outcome.converged and (rest := _fit_light_rows(fit, plain, p)):
        return rest.after(outcome)
    return outcome


def _fit_light_rows(fit: IRLS, plain: Solution, p: float) -> Outcome | None:
    """Minimise again along any directions that move only rows with next to no share in the sum.

    Under a high power, a group with smaller residuals than the rest is lost in their rounding.
    """
    source, current = fit.source, on_design(plain, fit.pairs, math.nan)
    values = current.rows(source, outputs.RESIDUALS | outputs.SQRT_WEIGHTS)
    used = values.roots > 0
    r, w = np.where(used, values.responses[0], 0.0), np.where(used, values.roots, 0.0) ** 2
    if not r.any():
        return None
    shares = w * np.abs(r / np.abs(r).max()) ** p
    heavy = shares >= _LIGHT * shares.max()
    part = least_squares(source.subset(np.flatnonzero(heavy)))
    free = np.flatnonzero(plain.kept & ~part.kept)
    if not len(free):
        return None
    if len(free) > _MOST_FREE or len(free) * len(r) > _MOST_VALUES:
        return Outcome(STALLED, 0, False) if p > _STEEP else None
    directions = -(part.inverse() @ part.factor[:, free]).T  # which the heavy rows cannot see
    directions[:, 0] -= part.state[part.layout.shift + free]
    directions[np.arange(len(free)), free] += 1
    directions *= part.column_scales

    new_rows, pairs = (
        MemoryRows(source.x, None, None, None, source.intercept, k=1),
        fit.pairs.copy(),
    )
    moves = np.zeros((len(free), len(r)))
    for direction, move in zip(directions, moves, strict=True):
        fit.set_coefficients(direction)
        change = on_design(plain, fit.pairs, math.nan).rows(new_rows, outputs.FITTED).responses[0]
        change[~used | heavy] = 0
        np.copyto(move, change, where=np.abs(change) > _UNMOVED * np.abs(change).max())
    fit.pairs[:], rows = pairs, np.flatnonzero(moves.any(axis=0))
    if not len(rows):
        return None
    light = MemoryRows(
        Columns("X", moves[:, rows].T), Columns("y", r[rows]), Columns("weights", w[rows])
    )
    start = least_squares(light)
    rest = start_from(light, start, power_rule)
    outcome = _descend(rest, start, p)
    fit.set_coefficients(fit.coefficients() + rest.coefficients() @ directions)
    return outcome


def _roots(fit: IRLS, plain: Solution) -> Array | None:
    if fit.source.weights is None:
        return None
    return np.fmax(plain.rows(fit.source, outputs.SQRT_WEIGHTS).roots, 0)


def _sizes(fit: IRLS, roots: Array | None) -> Array:
    """As `fit.sizes`, without the weights."""
    sizes = fit.sizes()
    if roots is not None:
        np.divide(sizes[: len(roots)], roots, out=sizes[: len(roots)], where=roots > 0)
    return sizes


def _in_fit(sizes: Array, fit: IRLS) -> Array:
    sizes = sizes[: fit.source.x.rows]
    return sizes if fit.controls.n_obs == len(sizes) else sizes[sizes < np.inf]


def _summarise(fit: IRLS, plain: Solution, p: float) -> tuple[float, float, Sandwich | None]:
    """Return the objective, the variance that goes with R, and a sandwich if there are weights."""
    roots = _roots(fit, plain)
    every = _sizes(fit, roots)[: fit.source.x.rows]
    sizes, weights = _in_fit(every, fit), None if roots is None else roots[roots > 0] ** 2
    if not (largest := float(sizes.max())):
        return 0.0, 0.0 if plain.df_resid else math.nan, None
    sizes, unit = sizes / largest, plain.response_scales[0]
    powers = sizes**p
    with np.errstate(
        all="ignore"
    ):  # The factors may be out of range although their product is not.
        exponent = p * np.log2(largest / unit) + 2 * np.log2(unit / plain.residual_scales[0])
        total = (powers if weights is None else powers * weights).sum()
        objective = float(np.exp2(np.log2(total) + exponent))
    if p == 2 or not (plain.df_resid and plain.rank):
        return objective, float(plain.variance[0]), None
    variance = power_variance(sizes, powers, weights, p, plain.rank) * largest * largest
    if roots is None:
        return objective, variance, None
    return (
        objective,
        variance,
        weighted_power_sandwich(fit.source, plain, p, sizes, roots, variance),
    )
