"""What the models that minimise a function of the residuals share. All start from least squares."""

import math

from fastreg_kernels.irls.scale import LEAST_SCALE, order_statistic
from fastreg_kernels.jit import Compiled

from ...rows.base import Rows
from ..solution import Solution
from .driver import IRLS

#: A loss that gives way may have several minima. Plain steps lead to the one that R finds.
ROBUST_REFACTOR_ABOVE = 1e-4
#: Reading this many values of X to no purpose costs less than making rows without them.
_FEW_VALUES = 100_000


def start_from(rows: Rows, plain: Solution, rule: Compiled) -> IRLS:
    """Return a fit at least squares, whose `least_scale` is the rounding of a typical response."""
    fit = IRLS(rows, rule, plain.state)
    n, reader = plain.n_obs, fit
    if not (fit.is_fetching or rows.drop or rows.x.rows * fit.layout.p < _FEW_VALUES):
        reader = IRLS(rows.without_design(), rule)
        reader.set_scales(*fit.scales)
    for c in reader.controls, fit.controls:
        c.sees_residual, c.n_obs, c.data_checked = 1, n, 1
    start, reader.coef_dd[:] = fit.coef_dd.copy(), 0
    typical = reader.typical_residual(n)
    c.least_scale, fit.coef_dd[:] = LEAST_SCALE * (typical if typical < math.inf else 1e-100), start
    return fit


def start_robust(rows: Rows, plain: Solution, rule: Compiled) -> IRLS:
    """Return such a fit for a robust loss, whose reweighting steps need no line search."""
    fit = start_from(rows, plain, rule)
    fit.controls.majorised, fit.controls.refactor_above = 1, ROBUST_REFACTOR_ABOVE
    return fit


def residual_quantile(fit: IRLS, share: float) -> float:
    """Return the √w·|residual| that this share of rows lie under, or the least scale if more."""
    place = math.floor(share * (fit.controls.n_obs - 1))
    return max(
        order_statistic(fit.rows.x.rows, fit.abs_residuals(), place), fit.controls.least_scale
    )
