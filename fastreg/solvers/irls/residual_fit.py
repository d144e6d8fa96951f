"""What the models that minimise a function of the residuals share. All start from least squares."""

import math

from fastreg_kernels.irls.scale import order_statistic
from fastreg_kernels.jit import Compiled

from ...data.columns import Array
from ...rows.base import Rows
from ..solution import Solution
from .driver import IRLS, ReweightedSolution

#: A loss that gives way may have several minima. Plain steps lead to the one that R finds.
ROBUST_FAR = 1e-4


def start_from(source: Rows, plain: Solution, rule: Compiled) -> IRLS:
    """A fit at the coefficients of `plain`. `least_scale` is the rounding in a typical response."""
    fit = IRLS(source, rule, plain.state)
    c, pairs, n = fit.controls, fit.pairs.copy(), plain.n_obs
    c.sees_residual, c.n_obs, c.data_checked, fit.pairs[:] = 1, n, 1, 0
    typical = fit.typical_size(n)
    c.least_scale, fit.pairs[:] = 4e-16 * (typical if typical < math.inf else 1e-100), pairs
    return fit


def start_robust(source: Rows, plain: Solution, rule: Compiled) -> IRLS:
    fit = start_from(source, plain, rule)
    fit.controls.majorised, fit.controls.refactor_above = 1, ROBUST_FAR
    return fit


def residual_size(fit: IRLS, share: float) -> float:
    """The √w·|residual| that this share of the rows lie under, or the least scale if more."""
    place = math.floor(share * (fit.controls.n_obs - 1))
    return max(order_statistic(fit.source.x.rows, fit.sizes(), place), fit.controls.least_scale)


def on_design(plain: Solution, pairs: Array, variance: float) -> ReweightedSolution:
    """Other coefficients, with the R of least squares."""
    layout, state = plain.layout, plain.state.copy()
    state[layout.exact : layout.rss] = pairs
    return ReweightedSolution(layout, state, variance)
