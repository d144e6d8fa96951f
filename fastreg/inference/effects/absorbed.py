"""Errors of averages that depend on a generalised model's absorbed effects, by the delta method.

An average moves with each row's linear predictor at some rate, the row's *share* s. To first order
its error is Σ u h, where u is a row's score and h its *influence*: with W the working weights, the
effects' fit to s / W, plus X̃ (X̃ᵀW X̃)⁻¹ g for the columns X̃ less their effects and the gradient g
along those. That is what the model with dummies gives (Frisch and Waugh, 1933; Lovell, 1963).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...data.columns import Array, Columns
from ...rows.absorbed.projection import Projection
from ...rows.absorbed.rows import absorb, project
from ...rows.memory import MemoryRows
from ...rows.repeated import copies
from ...solvers.null_space import product
from ...solvers.solution import least_squares
from ...support.frozen import quiet
from ..covariance.factored import FactoredCovariance, factored_covariance
from ..derived import DerivedEstimate

#: No working weight is taken as less than this share of the largest.
_LEAST_WEIGHT = 1e-30
#: A row whose leverage is this near to 1 is fitted exactly. So many random responses show that.
_EXACT, _PROBES = 1e-9, 3
#: To save memory, averages are taken in groups of about so many influences. Each group costs a fit,
#: so there are only a few.
_GROUP_VALUES, _MOST_GROUPS = 1 << 22, 4


@quiet()
def with_effects(fit: Any, values: Array, gradients: Array, shares: Array) -> DerivedEstimate:
    """Return some averages with their errors. The arrays have a row for each.

    `gradients` are taken with the rows' own linear predictors held still, and `shares` have a
    column for each row in the fit.
    """
    rows, solution = fit._rows(), fit._solution
    used = rows.absorbed.projection.structure.terms[0].codes > 0
    roots = np.where(used, solution.sqrt_weights(rows), 0.0)
    roots[used] = roots[used].clip(_LEAST_WEIGHT**0.5 * roots.max())
    projection = project(rows.absorbed.panel.terms, Columns("weights", roots**2))
    influences = partial(_influences, rows, projection, roots)
    se, gradients = np.full(len(values), np.nan), gradients.copy()
    if errors_of := _error_rule(fit, used, roots, influences):
        known = np.flatnonzero(np.isfinite(values))
        size = max(_GROUP_VALUES // len(used), len(known) // _MOST_GROUPS + 1)
        for some in (known[first : first + size] for first in range(0, len(known), size)):
            influence, gradients[some] = influences(shares[some].T, gradients[some].T)
            # The solution's weights are scaled, and these are the caller's.
            influence *= fit._residual_unit / solution.response_scales[0]
            se[some] = errors_of(influence)
    found: DerivedEstimate = fit._estimates.delta_method(values, gradients * solution.kept)
    has_error = np.isfinite(se) & found._covariance.kept
    covariance = FactoredCovariance.from_root(np.diag(np.where(has_error, se, 0.0)), has_error)
    return found._replace(_covariance=covariance)


def _influences(
    rows: Any, projection: Projection, roots: Array, shares: Array, gradients: Array
) -> tuple[Array, Array]:
    """Return h √W at the rows in the fit, and a row of g for each column of the arguments.

    `roots` are √W at all the rows, and 0 at those out of the fit.
    """
    used, weights, count = roots > 0, roots**2, shares.shape[1]
    y = np.zeros((len(used), count))
    y[used] = shares / weights[used, None]
    working = MemoryRows(rows.x, Columns("y", y), Columns("weights", weights))
    working = absorb(working, rows.absorbed.panel, projection)
    solution = least_squares(working)
    inverse, factor = solution.root() * solution.column_scales[:, None], solution.design_factor()
    # The fit to s / W allows for the part of g that comes from the shares.
    coef = np.nan_to_num(solution.coefficients()).T
    coef += inverse @ (inverse.T @ gradients) * solution.weight_scale
    influence = working.absorbed.at(np.vstack([-coef, np.eye(count)]))
    influence += product(rows.x, slice(0, len(used)), coef)
    influence *= roots[:, None]
    return influence[used], (factor @ coef).T @ factor / solution.weight_scale


def _error_rule(
    fit: Any, used: Array, roots: Array, influences: Callable[[Array, Array], tuple[Array, Array]]
) -> Callable[[Array], Array] | None:
    """Return what gives standard errors from columns of h √W, under the fit's `cov`.

    As with dummies there are none, and so no rule, if some effect rests on one cluster or row.
    """
    rows, estimator = fit._rows(), fit._estimator
    if estimator is None:
        return lambda influence: np.hypot.reduce(influence) * fit.dispersion**0.5
    counts = (copies(rows) * used)[used]
    residuals = fit.residuals("pearson")[used]
    if role := estimator.grouped_by:
        effects = rows.absorbed.projection.structure.terms
        if any(term.has_level_in(way.codes) for term in effects for way in rows.roles[role]):
            return None
    else:
        # Leverages need a factorisation, but a row has one of 1 if it fits any response exactly.
        noise = np.random.default_rng(0).normal(size=(len(counts), _PROBES))
        noise -= influences(noise * roots[used, None], np.zeros((len(fit.names), _PROBES)))[0]
        if (counts[np.vecdot(noise, noise) < _EXACT] == 1).any():
            return None
    if estimator.uses_leverage:
        residuals /= (1 - fit.influence().leverage[used]) ** estimator.leverage_power
        return lambda influence: np.hypot.reduce(influence * residuals[:, None])
    return partial(_sandwich_errors, fit, used, counts, residuals / np.sqrt(counts))


def _sandwich_errors(
    fit: Any, used: Array, counts: Array, residuals: Array, influence: Array
) -> Array:
    """Return the fit's sandwich errors of the sums of Pearson's residuals times h √W."""
    terms, weights = np.zeros((len(used), influence.shape[1])), np.full(len(used), np.nan)
    terms[used], weights[used] = influence * residuals[:, None], counts
    # The terms add up to zero, so they are their own residuals in a fit of their mean.
    parts = Columns.from_blocks("X", len(used)), Columns("y", terms), Columns("weights", weights)
    mean = MemoryRows(*parts, None, True, True, roles=fit._rows().roles)
    solution = least_squares(mean)
    sandwich = fit._estimator.sandwich(mean, solution, fit.df_resid, False)
    return np.asarray(factored_covariance(solution, sandwich).se()[:, 0] * counts.sum())
