"""Least powers of the residuals."""

import math
from functools import partial

import numpy as np

from ...data.columns import Array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...solvers.irls.power import minimise_power, refit_power
from ...solvers.refits import converged
from ...solvers.simplex.minimax import minimise_maximum
from ...support.checks import to_number
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from .quantile import MINIMAX, NormFit, fit_quantile, norm_fit


@takes_formula
def lp(
    X: DesignLike,
    y: DataLike,
    p: float,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
) -> NormFit:
    """Minimise Σ wᵢ |rᵢ|^p, for p ≥ 1. With `p=np.inf`, minimise max wᵢ |rᵢ| exactly.

    The other arguments are those of `ols`, with one response. Standard errors assume that the
    errors share one distribution, whose scale may follow the weights. At p = 1 they are those of
    `lad`, and at p = 2 those of `ols`. A minimax fit has none, and if its minimiser is not unique,
    it is one of the corners.

    >>> import fastreg as fr
    >>> fr.lp([-1, -1, 1, 1], [0, 2, 4, 6], p=4).coef.round(6)
    array([3., 2.])
    >>> fr.lp([0, 1, 2, 3], [0, 1, 4, 9], float("inf")).coef.round(9)
    array([-1.,  3.])
    """
    is_minimax = isinstance(p, float | np.floating) and p == math.inf
    p = p if is_minimax else to_number("p", p, "finite and at least 1, or inf", lambda x: x >= 1)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    rows, description = to_rows(inputs, in_memory="this model"), f"L{p:g} regression"
    if is_minimax:
        return norm_fit(rows, minimise_maximum(rows), MINIMAX, _refit_minimax)
    if p == 1:
        return fit_quantile(rows, 0.5, 2, description)
    return norm_fit(rows, minimise_power(rows, p), description, partial(_refit, p))


def _refit(p: float, fit: NormFit, counts: Array) -> Array:
    return refit_power(refits.counted(fit, counts), p)


def _refit_minimax(fit: NormFit, counts: Array) -> Array:
    found = minimise_maximum(refits.counted(fit, np.sign(counts)))  # Repeats change no maximum.
    return converged(found.solution.coefficients(), found.converged)
