"""What the models that minimise a function of the residuals share. All start from least squares."""

import math

from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.scale import order_statistic
from fastreg_kernels.jit import Compiled

from ...data.columns import Array
from ...engine.reweighting import Estimate, Reweighting
from ...engine.solution import Solution
from ...engine.source import Source

#: A loss that gives way may have several minima. Plain steps lead to the one that R finds.
ROBUST_FAR = 1e-4


def start_from(source: Source, plain: Solution, rule: Compiled) -> Reweighting:
    """A fit at the coefficients of `plain`. LEAST_SCALE is the rounding in a typical response."""
    fit = Reweighting(source, rule, plain.state)
    c, pairs, n = fit.controls, fit.pairs.copy(), plain.n_obs
    c[s.KEEP_RESPONSE], c[s.ROWS], c[s.CHECKED], fit.pairs[:] = 1, n, 1, 0
    typical = fit.typical_size(n)
    c[s.LEAST_SCALE], fit.pairs[:] = 4e-16 * (typical if typical < math.inf else 1e-100), pairs
    return fit


def start_robust(source: Source, plain: Solution, rule: Compiled) -> Reweighting:
    fit = start_from(source, plain, rule)
    fit.controls[s.MAJORISED], fit.controls[s.FAR] = 1, ROBUST_FAR
    return fit


def residual_size(fit: Reweighting, share: float) -> float:
    """The √w·|residual| that this share of the rows lie under, or the least scale if more."""
    place = math.floor(share * (fit.controls[s.ROWS] - 1))
    return max(order_statistic(fit.source.x.rows, fit.sizes(), place), fit.controls[s.LEAST_SCALE])


def on_design(plain: Solution, pairs: Array, variance: float) -> Estimate:
    """Other coefficients, with the R of least squares."""
    layout, state = plain.layout, plain.state.copy()
    state[layout.exact : layout.rss] = pairs
    return Estimate(layout, state, variance)
