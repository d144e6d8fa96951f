"""`scipy.optimize.curve_fit` on the tape."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.engine.readers import READABLE
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.loop import INVALID, STALLED, covariance
from fastreg_kernels.nonlinear.softened import SOFTENED, softened_rule

from ..data.columns import Array
from ..data.lazy import check_in_memory
from ..intake.curves.parameters import Bounds, signature_of
from ..solvers.lm.calls import finish_calls
from ..solvers.lm.curve import TOLERANCES, Curve, Minimiser, least_squares, search
from ..solvers.lm.driver import CurveData, Marquardt
from ..support.alerts import warn
from ..tape.model import Model, NotRealError, Predictors, ShapeError, pack_one, pack_rows
from .curve_points import Points, usable_points

_UNBOUNDED = (-np.inf, np.inf)
_TOLERANCE_OPTIONS = ("ftol", "xtol", "gtol")
_TRUST_REGION_OPTIONS = ("max_nfev", "x_scale", "loss", "f_scale")
_MAX_STEPS, _REVIEW_STEPS = 2000, 200
#: Python calls are dear, so with them it stops a hundred times closer than SciPy, and no more.
_TOLERANCES = (TOLERANCES[0], 1e-10)


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _UNBOUNDED,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Fit ydata ≈ f(xdata, *params), and return the parameters and their covariance.

    The arguments, results and errors are those of `scipy.optimize.curve_fit`. Every `method` is
    served by one solver, which converges further than SciPy's defaults do. SciPy itself gets any
    call with bad input or a special option, such as `diff_step`, and any fit that does not converge
    or whose covariance is undefined. For `full_output` it takes over from the answer.

    Unlike SciPy's, it leaves out masked points, refuses a `sigma` of 0 or NaN, never returns a
    start that it could not leave, and always gives unidentified parameters an infinite covariance.

    >>> import numpy as np, fastreg as fr
    >>> x = np.arange(5.0)
    >>> fr.curve_fit(lambda x, a, k: a * np.exp(-k * x), x, 3 * np.exp(-x / 2))[0]
    array([3. , 0.5])
    """
    check_in_memory("curve_fit, unlike nls,", xdata, ydata, sigma)
    omit = nan_policy == "omit" and not check_finite
    f, jac, xdata, ydata, sigma = usable_points(Points(f, jac, xdata, ydata, sigma), omit)
    try:
        problem = _to_problem(f, xdata, ydata, p0, sigma, bounds, method, jac)
    except (ValueError, TypeError):  # SciPy has its own words for each.
        problem = None
    result = minimise = None
    if problem:
        curve, start = problem
        trust_region = method in ("trf", "dogbox") or curve.bounds is not None
        minimise = _to_minimiser(kwargs)
        ordinary = nan_policy in (None, "raise", "omit")
        if minimise and ordinary and (not kwargs or _are_served(kwargs, trust_region, len(start))):
            calls = kwargs.get("maxfev") or kwargs.get("max_nfev")
            # A full covariance for sigma should give the answer that its diagonal form would.
            tols = _TOLERANCES if curve.model.function is f else TOLERANCES[:1] * 2
            max_steps = calls // (len(start) + 1) if calls else _MAX_STEPS
            result = _fit(curve, start, minimise, absolute_sigma, tols, max_steps)
    if result is not None and not full_output:
        return result
    from scipy.optimize import curve_fit as original

    popt, pcov, *more = original(
        f, xdata, ydata, p0 if result is None else result[0], sigma, absolute_sigma, check_finite,
        bounds, method, jac, full_output=True, nan_policy=nan_policy, **kwargs,
    )  # fmt: skip
    if not np.isfinite(more[0]["fvec"]).all():  # MINPACK then returns the start.
        raise ValueError(
            "the residuals are not finite: xdata or ydata has a NaN or an infinity, or f gives one "
            "at p0"
        )
    if result is not None:
        popt, pcov = result
    elif problem and minimise:
        _review(*problem, minimise, popt, pcov)
    return (popt, pcov, *more) if full_output else (popt, pcov)


def _are_served(options: dict[str, Any], trust_region: bool, p: int) -> bool:
    """Return whether SciPy's method takes these options, and they ask no more than is done anyway.

    Its default method is MINPACK's, which takes fewer than its trust-region methods.
    """
    known = (*_TOLERANCE_OPTIONS, "maxfev", *(_TRUST_REGION_OPTIONS if trust_region else ()))
    if not options.keys() <= set(known) or options.keys() >= {"maxfev", "max_nfev"}:
        return False
    least = np.finfo(float).eps if trust_region else 0.0
    tolerances = (options.get(name, 1.0) for name in _TOLERANCE_OPTIONS)
    if not all(isinstance(tol, int | float) and tol >= least for tol in tolerances):
        return False
    calls = options.get("maxfev", options.get("max_nfev", 1))
    if not (isinstance(calls, int | np.integer) and 0 < calls < 2**31):
        return False
    if isinstance(scale := options.get("x_scale", "jac"), str):
        return scale == "jac"
    sizes = np.asarray(scale)
    numeric = sizes.dtype.kind in "iuf" and sizes.shape in ((), (p,))
    return numeric and bool(((sizes > 0) & (sizes < np.inf)).all())


def _review(
    curve: Curve, start: list[float], minimise: Minimiser, popt: Array, pcov: Array
) -> None:
    """Check SciPy's answer for parameters that the data do not identify.

    Its `pcov` is then made infinite, since a pseudo-inverse would give those small errors.
    """
    from scipy.optimize import OptimizeWarning

    try:
        _, fit, outcome, _ = search(curve, (popt.tolist(),), minimise, _TOLERANCES, _REVIEW_STEPS)
    except (ShapeError, NotRealError):
        return
    if outcome == INVALID or fit.rank == len(popt):
        return
    stuck = fit.tangent(1.0, None, True).inert & (popt == start)
    if outcome == STALLED and stuck.any():
        raise RuntimeError(
            f"Optimal parameters not found: at p0, f does not respond to parameter "
            f"{stuck.argmax()}, which has stayed where it began. Give a better p0."
        )
    if np.isfinite(pcov).any():
        pcov.fill(np.inf)
        warn("Covariance of the parameters could not be estimated", OptimizeWarning)


def _fit(
    curve: Curve, start: list[float], minimise: Minimiser, absolute: bool,
    tols: tuple[float, float], max_steps: int,
) -> tuple[Array, Array] | None:  # fmt: skip
    try:
        _, fit, outcome, _ = search(curve, (start,), minimise, tols, max_steps)
    except (ShapeError, NotRealError):
        return None
    if fit.supply and curve.model.jac and outcome != INVALID and finish_calls(fit):
        by_differences = curve._replace(model=curve.model._replace(jac=None))
        return _fit(by_differences, start, minimise, absolute, tols, max_steps)
    if outcome != DONE:
        return None
    if fit.rule:
        fit.rule_controls.slope_share = 0
        with np.errstate(all="ignore"):
            if fit.run(1.0, 1.0, 0) == INVALID:
                return None
    pcov = np.empty((len(start),) * 2)
    return (fit.point.copy(), pcov) if covariance(fit.layout, fit.state, absolute, pcov) else None


def _to_minimiser(options: dict[str, Any]) -> Minimiser | None:
    """Return None for a loss that is left to SciPy."""
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    if not isinstance(loss, str):
        return None
    if loss == "linear":
        return _minimise
    usable = loss in SOFTENED and isinstance(scale, int | float) and 1e-100 < scale < 1e100
    return partial(_soften, list(SOFTENED).index(loss), scale) if usable else None


def _soften(loss: int, scale: float, fit: Marquardt, tol: float, max_steps: int) -> int:
    scale *= fit.scales.item(-1) * math.sqrt(fit.weight_scale)
    fit.rule, fit.rule_controls.tuning, fit.rule_controls.loss_number = softened_rule, scale, loss
    for share, goal in (1.0, 1e-3), (0.02, tol):  # Safe steps, and then quick ones.
        fit.rule_controls.slope_share = share
        if (outcome := least_squares(fit, goal, max_steps)) != DONE:
            break
    return outcome


def _minimise(fit: Marquardt, tol: float, max_steps: int) -> int:
    """With MINPACK's first radius, so that of several minima it tends to find SciPy's."""
    if fit.controls.initial_radius == 1 and not fit.bounded:
        fit.controls.initial_radius = 100
    return fit.run(tol, 1e-11 if tol == TOLERANCES[0] else max(tol, 1e-8), max_steps)


def _as_floats(values: Any) -> Array:
    if type(values) is np.ndarray and values.dtype in READABLE:
        return values
    return np.asarray(values, np.float64)


def _to_problem(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any,
    sigma: Any,
    bounds: Any,
    method: Any,
    jac: Any,
) -> tuple[Curve, list[float]] | None:
    """None for what is left to SciPy."""
    y = _as_floats(ydata)
    first = None if p0 is None else np.asarray(p0, np.float64)
    if first is not None and first.ndim > 1:
        return None
    start = None if first is None else first.ravel().tolist()
    p = len(signature_of(f).names if start is None else start)
    limits = None if bounds is _UNBOUNDED else _to_bounds(bounds, p)
    if start is None:
        start = list(map(_feasible, *limits)) if limits else [1.0] * p
    if limits and not all(
        low <= x <= high and low < high for x, low, high in zip(start, *limits, strict=True)
    ):
        return None
    if y.size == 1 and type(xdata) is np.ndarray and xdata.ndim == 1:  # SciPy broadcasts it.
        y = np.broadcast_to(y.ravel(), xdata.shape)
    if y.ndim != 1 or not 0 < p <= len(y) or len(y) == 1 or not math.isfinite(sum(start)):
        return None
    if method not in (None, "trf", "dogbox") and (method != "lm" or limits):
        return None
    schemes = ("2-point", "3-point", "cs") if limits or method in ("trf", "dogbox") else ()
    if not (jac is None or callable(jac) or jac in schemes):
        return None
    is_array = isinstance(xdata, (np.ndarray, list, tuple))
    x = _as_floats(xdata) if is_array else xdata
    if sigma is not None:
        sigma = np.asarray(sigma, np.float64)
        sigma = np.broadcast_to(sigma.ravel(), y.shape) if sigma.size == 1 else sigma
        if sigma.shape not in (y.shape, y.shape * 2):
            return None
    model, weights = Model(f, ("",) * p, {}, jac if callable(jac) else None), None
    if sigma is not None and sigma.ndim == 2:
        model, y = _decorrelated(model, y, sigma)
    elif sigma is not None:
        with np.errstate(all="ignore"):
            weights = sigma * sigma
            np.reciprocal(weights, out=weights)
        if not np.vdot(sigma, sigma) < 1e300:
            return None
    predictors = _to_predictors(x, len(y), is_array)
    if predictors is None:
        return None
    return Curve(model, predictors, CurveData(y, predictors.columns, weights, False), limits), start


def _to_predictors(x: Any, rows: int, is_array: bool) -> Predictors | None:
    if not is_array:
        return Predictors([], None, x)
    if x.shape == (rows,):
        return Predictors([x], pack_one)
    if x.shape[1:] == (rows,) and 0 < len(x) < rows:
        return Predictors(list(x), pack_rows)
    return Predictors([], None, np.asarray(x, np.float64)) if np.isfinite(x).all() else None


def _to_bounds(bounds: Any, p: int) -> Bounds | None:
    sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if not {np.shape(side) for side in sides} <= {(), (p,)}:
        raise ValueError("bounds must have a value for each parameter")
    lower, upper = ((np.asarray(side, np.float64) + np.zeros(p)).tolist() for side in sides)
    return None if max(lower) == -math.inf and min(upper) == math.inf else (lower, upper)


def _feasible(low: float, high: float) -> float:
    """SciPy's start where none is given."""
    if math.isfinite(low):
        return (low + high) / 2 if math.isfinite(high) else low + 1
    return high - 1 if math.isfinite(high) else 1.0


def _decorrelated(model: Model, y: Array, sigma: Array) -> tuple[Model, Array]:
    from scipy.linalg import solve_triangular

    factor = np.linalg.cholesky(sigma)

    def white(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: solve_triangular(
            factor, function(*args), lower=True, check_finite=False
        )

    jac = model.jac and white(model.jac)
    white_y = solve_triangular(factor, y, lower=True)
    return model._replace(function=white(model.function), jac=jac), white_y
