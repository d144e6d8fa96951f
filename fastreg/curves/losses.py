"""`Minimiser`s for the Poisson likelihood and the robust losses."""

import math

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.losses import LOSSES, PLAIN_RESIDUALS, robust_rule
from fastreg_kernels.irls.scale import median_scale, room
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear.counts import counts_rule
from fastreg_kernels.nonlinear.loop import EXHAUSTED, INVALID

from ..engine.marquardt import Marquardt
from ..engine.reweighting import output, set_median_scale
from .curve import least_squares

_MAX_ROUNDS = 200


def poisson_rule() -> Compiled:
    return counts_rule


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
    if fit.rows.weights is not None:  # The least scale is set for weights of about 1.
        exponent = math.frexp(fit.rows.peaks()[1])[1] & -2
        fit.weight_scale = math.ldexp(1.0, min(-exponent, 1022))
    stages = [(name, corners, max(math.sqrt(tol) / 30, 1e-9))]
    if name != "huber":
        stages.insert(0, ("huber", LOSSES["huber"].tuning, 1e-3))
    for loss, tuning, wanted in stages:
        fit.rule, c[irls.FIRST : irls.FIRST + len(tuning)] = robust_rule(loss, True), tuning
        c[irls.SCALE], change, share = _scale(fit), math.inf, 1.0
        for _ in range(_MAX_ROUNDS):
            loose = 1e-4 * min(abs(share * change), 1.0) ** 2
            outcome = least_squares(fit, max(tol, loose), max_steps)
            if outcome == INVALID:
                return outcome
            steps += fit.controls[s.STEPS]
            first = fit.controls[s.FIRST_DECREMENT] if first is None else first
            scale = _scale(fit)
            last, change = change, scale / c[irls.SCALE] - 1
            swings = change * last < 0 and abs(change) > 0.5 * abs(last)
            # A scale that swings to and fro is closed in on, even if it is at a jump.
            share = share / 2 if swings else min(1.2 * share, 1.0)
            settled = abs(change) * (share if swings else 1.0) <= 10 * wanted
            if (settled and loose <= max(tol, wanted**2)) or steps > max_steps:
                break
            c[irls.SCALE] = share * scale + (1 - share) * c[irls.SCALE]
        else:
            outcome = EXHAUSTED
    fit.controls[s.STEPS], fit.controls[s.FIRST_DECREMENT] = steps, first
    return EXHAUSTED if outcome == DONE and steps > max_steps else outcome


def _scale(fit: Marquardt) -> float:
    """median|r| / 0.6745, but not under the rounding in a typical fitted value."""
    c, rows = fit.rule_controls.copy(), len(fit.rows.y)
    wanted = outputs.WEIGHTED_RESIDUALS | output(PLAIN_RESIDUALS)
    typical = np.abs(fit.rows.y[:: 1 + rows // 1000].astype(np.float64)) * fit.scales[-1]
    typical = typical[typical > 0]
    c[irls.LEAST_SCALE] = 4e-16 * float(np.median(typical)) if len(typical) else 1e-100
    if fit.rows.whole:
        from ..chunks.curves import median_size

        set_median_scale(c, median_size(fit, wanted))
    else:
        sizes = np.empty(room(rows))
        values = fit.values(wanted, sizes[:rows])
        if fit.rows.weights is not None:
            values[~(fit.rows.weights > 0)] = np.nan
        unused = np.isnan(np.abs(values, out=values))
        values[unused], c[irls.ROWS] = np.inf, max(rows - np.count_nonzero(unused), 1)
        median_scale(c, rows, sizes)
    fit.rule_controls[irls.LEAST_SCALE] = c[irls.LEAST_SCALE]
    return float(c[irls.SCALE])
