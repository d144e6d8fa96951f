"""What the kernels of a batch of curves need for a robust loss."""

import numpy as np

from fastreg_kernels.batch.curves import RobustLoss
from fastreg_kernels.batch.robust_curves import conclude_robust, minimise_robust
from fastreg_kernels.batch.robust_lanes import Robust, loss_lanes
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls.losses import LOSSES, PLAIN_RESIDUALS, robust_rule
from fastreg_kernels.irls.state import SUMS
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.linear.rows import WEIGHTED_RESIDUALS
from fastreg_kernels.nonlinear.steps import row_step

from ...data.columns import Array
from ...rows.buffers import bundle
from ...rows.step import Step
from ...solvers.irls.solution import output
from ...solvers.lm.driver import Marquardt
from ...solvers.lm.losses import COVARIANCE_TOLERANCE
from ...solvers.lm.solve import CurveOptions
from ..lanes import to_points

_NONE = np.zeros((1, 1))
NOT_ROBUST = bundle(RobustLoss, 0, 0, *[Pass()] * 4, _NONE, 0, to_points(_NONE), _NONE)


def _stages(options: CurveOptions) -> list[tuple[str, Array]]:
    """Return Huber's loss and then the one that was asked for, each with three constants."""
    stages = ("huber", LOSSES["huber"].tuning), (str(options.loss), options.tuning)
    return [(name, np.resize(np.array(tuning, float), 3)) for name, tuning in stages]


def robust_row_step(loss: str, wanted: int) -> Step:
    """Return the row step that writes one of a robust rule's outputs."""
    return Step(row_step, 0, option=WEIGHTED_RESIDUALS | output(wanted), rule=robust_rule(loss))


def for_lanes(options: CurveOptions) -> tuple[Robust, Robust, bool]:
    """Return the two losses as the lanes take them, and whether the second's weights jump."""
    # A single fit's scale has no more digits.
    limits = max(options.tolerances[0], COVARIANCE_TOLERANCE), int(min(options.max_iter, 1 << 20))
    huber, own = (
        bundle(Robust, loss_lanes(name).address, own, *limits) for name, own in _stages(options)
    )
    return huber, own, options.loss == "talwar"


def for_loop(options: CurveOptions, fit: Marquardt, scales: Array | None) -> RobustLoss:
    """Return the loss as one thread's general loop takes it, with any `scales` that are known."""
    (huber, loss), corners = zip(*_stages(options), strict=True)
    rules = robust_rule(huber, True), robust_rule(loss, True), robust_rule(loss)
    return bundle(
        RobustLoss,
        minimise_robust.address,
        conclude_robust.address,
        *(fit.passes(rule)[QR_PASS].job for rule in rules),
        robust_row_step(loss, PLAIN_RESIDUALS).job,
        np.concatenate(corners),
        int(loss == huber),
        to_points(_NONE if scales is None else scales[:, None]),
        np.empty(SUMS),
    )
