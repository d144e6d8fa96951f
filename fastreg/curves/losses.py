"""`Minimiser`s for the Poisson likelihood and the robust losses."""

import math

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.families import family_rule
from fastreg_kernels.irls.losses import LOSSES, PLAIN_RESIDUALS, robust_rule
from fastreg_kernels.irls.scale import median_scale, room
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear.loop import EXHAUSTED, INVALID

from ..engine.marquardt import Marquardt
from ..engine.reweighting import output
from .curve import least_squares

_MAX_ROUNDS = 200


def poisson_rule() -> Compiled:
    return family_rule("poisson", "identity")


def poisson(fit: Marquardt, tol: float, max_steps: int) -> int:
    fit.rule, fit.rule_controls[irls.KEEP_RESPONSE] = poisson_rule(), 0
    return least_squares(fit, tol, max_steps)


def robust(
    name: str, corners: tuple[float, ...], fit: Marquardt, tol: float, max_steps: int
) -> int:
    """Minimise at a fixed scale, take the scale from the new residuals, and repeat.

    Huber's loss goes first. Least squares could be carried off by one outlier, and a loss that
    gives way could reject whatever the start does not fit.
    """
    c, steps, first = fit.rule_controls, 0.0, None
    stages = [("huber", LOSSES["huber"].tuning, 1e-3)] * (name != "huber") + [
        (name, corners, math.sqrt(tol))
    ]
    for loss, tuning, wanted in stages:
        fit.rule, c[irls.FIRST : irls.FIRST + len(tuning)] = robust_rule(loss, True), tuning
        change, c[irls.SCALE] = 1.0, _scale(fit)
        for _ in range(_MAX_ROUNDS):
            outcome = least_squares(fit, max(tol, 1e-4 * change**2), max_steps)
            if outcome == INVALID:
                return outcome
            steps, before = steps + fit.controls[s.STEPS], c[irls.SCALE]
            first = fit.controls[s.FIRST_DECREMENT] if first is None else first
            tight, scale = 1e-4 * change**2 <= max(tol, wanted**2), _scale(fit)
            change = abs(scale / before - 1)
            if (tight and change <= 10 * wanted) or steps > max_steps:
                break
            c[irls.SCALE] = scale
        else:
            outcome = EXHAUSTED
    fit.controls[s.STEPS], fit.controls[s.FIRST_DECREMENT] = steps, first
    return EXHAUSTED if outcome == DONE and steps > max_steps else outcome


def _scale(fit: Marquardt) -> float:
    """median|r| / 0.6745, but not under the rounding in a typical fitted value."""
    c, rows = fit.rule_controls.copy(), len(fit.rows.y)
    sizes = np.empty(room(rows))
    values = fit.values(outputs.WEIGHTED_RESIDUALS | output(PLAIN_RESIDUALS), sizes[:rows])
    if fit.rows.weights is not None:
        values[~(fit.rows.weights > 0)] = np.nan
    unused = np.isnan(np.abs(values, out=values))
    values[unused], c[irls.ROWS] = np.inf, max(rows - np.count_nonzero(unused), 1)
    typical = np.abs(fit.rows.y[:: 1 + rows // 1000].astype(np.float64)) * fit.scales[-1]
    typical = typical[typical > 0]
    c[irls.LEAST_SCALE] = 4e-16 * float(np.median(typical)) if len(typical) else 1e-100
    median_scale(c, rows, sizes)
    fit.rule_controls[irls.LEAST_SCALE] = c[irls.LEAST_SCALE]
    return float(c[irls.SCALE])
