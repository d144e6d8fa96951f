"""Errors of averages that depend on a generalised model's absorbed effects, by the delta method.

An average moves with each row's linear predictor at some rate, the row's *share* s. To first order
its error is Σ u h, where u is a row's score and h its *influence*: with W the working weights, the
effects' fit to s / W, plus X̃ (X̃ᵀW X̃)⁻¹ g for the columns X̃ less their effects and the gradient g
along those. That is what the model with dummies gives (Frisch and Waugh, 1933; Lovell, 1963).
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from ...data.columns import Array, Columns
from ...rows.absorbed.rows import absorb, project
from ...rows.memory import MemoryRows
from ...rows.repeated import copies
from ...solvers.solution import least_squares
from ...support.frozen import quiet
from ..covariance.factored import FactoredCovariance, factored_covariance
from ..derived import DerivedEstimate

#: No working weight is taken as less than this share of the largest.
_LEAST_WEIGHT = 1e-30
#: A row whose leverage is this near to 1 is fitted exactly.
_EXACT = 1e-9


@quiet()
def with_effects(fit: Any, values: Array, gradients: Array, shares: Array) -> DerivedEstimate:
    """Return some averages with their errors. The arrays have a row for each.

    `gradients` are taken with the rows' own linear predictors held still, and `shares` have a
    column for each row in the fit.
    """
    rows, solution = fit._rows(), fit._solution
    used, kept = rows.absorbed.projection.structure.terms[0].codes > 0, solution.kept
    roots = np.where(used, solution.sqrt_weights(rows), 0.0)
    roots[used] = roots[used].clip(_LEAST_WEIGHT**0.5 * roots.max())
    shares = np.where(np.isfinite(values)[:, None], shares, 0.0)
    y, weights = np.zeros((len(used), len(values))), Columns("weights", roots**2)
    y[used] = shares.T / roots[used, None] ** 2
    panel = rows.absorbed.panel
    working = absorb(
        MemoryRows(rows.x, Columns("y", y), weights), panel, project(panel.terms, weights)
    )
    numbers, p = np.flatnonzero(used), len(kept)
    within = working.subset(numbers).x.take(slice(None))[:, kept]
    gradients = gradients * kept
    gradients[:, kept] += shares @ within
    triangle = np.linalg.qr(within * roots[used, None], "r")
    influence = working.absorbed.at(np.eye(p + len(values))[:, p:], numbers)
    influence += within @ cho_solve((triangle, False), gradients[:, kept].T, check_finite=False)
    influence *= roots[used, None]
    # The solution's weights are scaled, and these are the caller's.
    influence *= fit._residual_unit / solution.response_scales[0]
    if fit._estimator is None:
        se = np.hypot.reduce(influence) * fit.dispersion**0.5
    else:
        se = _robust_errors(fit, influence, used)
    found: DerivedEstimate = fit._estimates.delta_method(values, gradients)
    has_error = np.isfinite(se) & found._covariance.kept
    covariance = FactoredCovariance.from_root(np.diag(np.where(has_error, se, 0.0)), has_error)
    return found._replace(_covariance=covariance)


def _robust_errors(fit: Any, influence: Array, used: Array) -> Array:
    """Return the fit's sandwich errors of the sums of Pearson's residuals times h √W.

    As with dummies, they are NaN if some effect rests on one cluster or row.
    """
    rows, estimator = fit._rows(), fit._estimator
    counts, terms = copies(rows) * used, np.zeros((len(used), influence.shape[1]))
    terms[used] = influence * (fit.residuals("pearson") / np.sqrt(counts))[used, None]
    if role := estimator.grouped_by:
        effects = rows.absorbed.projection.structure.terms
        is_lost = any(term.has_level_in(way.codes) for term in effects for way in rows.roles[role])
    else:
        room = np.where(used, 1 - fit.influence().leverage, 1.0)
        is_lost = room.min() < _EXACT
    if is_lost:
        return np.full(terms.shape[1], np.nan)
    if estimator.uses_leverage:
        return np.asarray(
            np.hypot.reduce(terms * (counts**0.5 / room**estimator.leverage_power)[:, None])
        )
    # The terms add up to zero, so they are their own residuals in a fit of their mean.
    nothing, weights = (
        Columns.from_blocks("X", len(used)),
        Columns("weights", np.where(used, counts, np.nan)),
    )
    mean = MemoryRows(nothing, Columns("y", terms), weights, None, True, True, roles=rows.roles)
    solution = least_squares(mean)
    sandwich = estimator.sandwich(mean, solution, fit.df_resid, False)
    return np.asarray(factored_covariance(solution, sandwich).se()[:, 0] * counts.sum())
