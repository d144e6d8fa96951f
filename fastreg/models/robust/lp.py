"""Least powers of the residuals."""

from functools import partial

from ...data.columns import Array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...solvers.irls.power import minimise_power, refit_power
from ...support.checks import to_number
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from .quantile import NormFit, fit_quantile, norm_fit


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
    """Minimise Σ wᵢ |rᵢ|^p, for a finite p ≥ 1.

    The other arguments are those of `ols`, with one response. Standard errors assume that the
    errors share one distribution, whose scale may follow the weights. At p = 1 they are those of
    `lad`, and at p = 2 those of `ols`.

    >>> import fastreg as fr
    >>> fr.lp([-1, -1, 1, 1], [0, 2, 4, 6], p=4).coef.round(6)
    array([3., 2.])
    """
    p = to_number("p", p, "finite and at least 1", lambda x: x >= 1)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    rows, description = to_rows(inputs, in_memory="this model"), f"L{p:g} regression"
    if p == 1:
        return fit_quantile(rows, 0.5, 2, description)
    return norm_fit(rows, minimise_power(rows, p), description, partial(_refit, p))


def _refit(p: float, fit: NormFit, counts: Array) -> Array:
    return refit_power(refits.counted(fit, counts), p)
