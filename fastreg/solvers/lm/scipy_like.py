"""Curves fitted as `scipy.optimize.curve_fit` defines them: its losses and its covariance."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.loop import INVALID, STALLED, covariance
from fastreg_kernels.nonlinear.scipy_losses import SCIPY_LOSSES, scipy_loss_rule

from ...data.columns import Array
from ...support.frozen import quiet
from ...tape.model import NotRealError, ShapeError
from .calls import is_jac_wrong
from .curve import Curve
from .driver import Marquardt
from .losses import Minimiser, least_squares
from .search import TOLERANCES, search
from .tape_rows import response

#: Python calls are dear, so with them a fit stops a hundred times closer than SciPy's, and no more.
_TOLERANCES, _PRECISE = (TOLERANCES[0], 1e-10), (TOLERANCES[0], TOLERANCES[0])
MAX_STEPS, _REVIEW_STEPS = 2000, 200


def to_minimiser(loss: object, scale: object) -> Minimiser | None:
    """Return the minimiser for SciPy's `loss` and `f_scale`, or None if it is left to SciPy."""
    if not isinstance(loss, str):
        return None
    if loss == "linear":
        return _as_minpack
    if loss in SCIPY_LOSSES and isinstance(scale, int | float) and 1e-100 < scale < 1e100:
        return partial(_robust, list(SCIPY_LOSSES).index(loss), scale)
    return None


def _as_minpack(fit: Marquardt, tol: float, max_steps: int) -> int:
    """Minimise squares from MINPACK's first radius, so as to find SciPy's of several minima."""
    if fit.controls.initial_radius == 1 and not fit.bounded:
        fit.controls.initial_radius = 100
    return fit.run(tol, 1e-11 if tol == TOLERANCES[0] else max(tol, 1e-8), max_steps)


def _robust(loss: int, scale: float, fit: Marquardt, tol: float, max_steps: int) -> int:
    """Minimise one of SciPy's robust losses, first by safe steps and then by quick ones."""
    scale *= fit.scales.item(-1) * math.sqrt(fit.weight_scale)
    fit.rule, fit.rule_controls.tuning, fit.rule_controls.loss_number = scipy_loss_rule, scale, loss
    trials = steps = 0.0
    for share, goal in (1.0, 1e-3), (0.02, tol):
        fit.rule_controls.slope_share = share
        outcome = least_squares(fit, goal, max_steps)
        trials, steps = trials + fit.controls.trials, steps + fit.controls.steps
        if outcome != DONE:
            break
    fit.controls.trials, fit.controls.steps = trials, steps
    return outcome


def converged_fit(
    curve: Curve, start: list[float], minimise: Minimiser, max_steps: int, precise: bool
) -> Marquardt | None:
    """Return the fit if it converges.

    If it is `precise`, Python calls converge as far as a tape does. A wrong `jac` is set aside.
    """
    tols = _PRECISE if precise else _TOLERANCES
    _, fit, outcome, _ = search(curve, (start,), minimise, tols, max_steps)
    if fit.supply and curve.model.jac and outcome != INVALID and is_jac_wrong(fit):
        by_differences = curve._replace(model=curve.model._replace(jac=None))
        _, fit, outcome, _ = search(by_differences, (start,), minimise, tols, max_steps)
    return fit if outcome == DONE else None


def estimate(
    curve: Curve,
    minimise: Minimiser,
    absolute_sigma: bool,
    max_steps: int,
    precise: bool,
    start: list[float],
) -> tuple[Array, Array] | None:
    """Return the parameters and their covariance, or None unless the fit has both."""
    try:
        fit = converged_fit(curve, start, minimise, max_steps, precise)
    except (ShapeError, NotRealError):
        return None
    if not fit:
        return None
    if fit.rule:  # The covariance takes the loss's own curvature.
        fit.rule_controls.slope_share = 0
        with quiet():
            if not fit.factorise():
                return None
    cov = np.empty((len(start), len(start)))
    is_defined = covariance(fit.layout, fit.state, absolute_sigma, cov)
    return (fit.point.copy(), cov) if is_defined else None


def minpack_report(curve: Curve, point: Array, sigma: Any) -> tuple[dict[str, Any], str, int]:
    """Return the `infodict`, `mesg` and `ier` of MINPACK, when it is started at the answer."""
    from scipy.optimize import leastsq

    model, x, y = curve.model, curve.x.real(), response(curve.rows)
    # A matrix `sigma` is already in the model and y, and gives no weights.
    roots = 1 / np.asarray(sigma, np.float64).ravel() if curve.rows.weights else 1.0
    call = model.caller(x, len(y))

    def residuals(at: Array) -> Array:
        return (call(at.flat) - y) * roots

    def jacobian(at: Array) -> Array:
        return (model.call_jac(x, list(at), len(y)).T * roots).T

    return leastsq(residuals, point, Dfun=model.jac and jacobian, full_output=True)[2:]


def find_unidentified(curve: Curve, point: Array, minimise: Minimiser) -> Array | None:
    """Return None if the data identify the parameters near this point.

    Otherwise, return a mask of those which the model has stopped responding to, short of a minimum.
    """
    try:
        _, fit, outcome, _ = search(curve, (point.tolist(),), minimise, _TOLERANCES, _REVIEW_STEPS)
    except (ShapeError, NotRealError):
        return None
    if outcome == INVALID or fit.rank == len(point):
        return None
    return fit.tangent().inert & (outcome == STALLED)
