"""`scipy.optimize.curve_fit` on the tape."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.engine.readers import READABLE
from fastreg_kernels.irls import state as irls
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear.loop import INVALID, covariance
from fastreg_kernels.nonlinear.softened import SOFTENED, softened_rule

from ..curves.curve import TOLERANCES, Curve, Minimiser, least_squares, search
from ..curves.parameters import Bounds, signature_of
from ..data.columns import Array
from ..data.lazy import check_in_memory
from ..engine.marquardt import Marquardt, Rows
from ..tape.model import Model, NotRealError, Predictors, ShapeError, pack_one, pack_rows

_UNBOUNDED = (-np.inf, np.inf)
#: SciPy's options that ask for no more than is done anyway.
_IGNORED = frozenset({"ftol", "xtol", "gtol", "x_scale", "maxfev", "max_nfev"})
_SOFTENING = frozenset({"loss", "f_scale"})
_KNOWN = _IGNORED | _SOFTENING
_MAX_STEPS = 2000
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

    >>> import numpy as np, fastreg as fr
    >>> x = np.arange(5.0)
    >>> fr.curve_fit(lambda x, a, k: a * np.exp(-k * x), x, 3 * np.exp(-x / 2))[0]
    array([3. , 0.5])
    """
    check_in_memory("curve_fit, unlike nls,", xdata, ydata, sigma)
    result = None
    bounded = bounds is not _UNBOUNDED
    if _KNOWN.issuperset(kwargs) and nan_policy in (None, "raise", "omit"):
        try:
            omit = nan_policy == "omit" and not check_finite
            problem = _to_problem(
                f, xdata, ydata, p0, sigma, bounds if bounded else None, method, jac, omit
            )
        except (ValueError, TypeError):  # SciPy has its own words for each.
            problem = None
        if problem and (minimise := _to_minimiser(kwargs, method, problem[0])):
            curve, start = problem
            calls = kwargs.get("maxfev") or kwargs.get("max_nfev")
            # A full covariance for sigma should give the answer that its diagonal form would.
            tols = _TOLERANCES if curve.model.function is f else TOLERANCES[:1] * 2
            max_steps = calls // (len(start) + 1) if calls else _MAX_STEPS
            result = _fit(curve, start, minimise, absolute_sigma, tols, max_steps)
    if result is not None and not full_output:
        return result
    from scipy.optimize import curve_fit as original

    return original(
        f, xdata, ydata, p0 if result is None else result[0], sigma, absolute_sigma, check_finite,
        bounds, method, jac, full_output=full_output, nan_policy=nan_policy, **kwargs,
    )  # fmt: skip


def _fit(
    curve: Curve, start: list[float], minimise: Minimiser, absolute: bool,
    tols: tuple[float, float], max_steps: int,
) -> tuple[Array, Array] | None:  # fmt: skip
    try:
        _, fit, outcome, _ = search(curve, (start,), minimise, tols, max_steps)
    except (ShapeError, NotRealError):
        return None
    if outcome != DONE:
        return None
    if fit.rule:
        fit.rule_controls[irls.THIRD] = 0
        with np.errstate(all="ignore"):
            if fit.run(1.0, 1.0, 0) == INVALID:
                return None
    pcov = np.empty((len(start),) * 2)
    return (fit.point.copy(), pcov) if covariance(fit.layout, fit.state, absolute, pcov) else None


def _to_minimiser(options: dict[str, Any], method: Any, curve: Curve) -> Minimiser | None:
    """None for what is left to SciPy, whose default method takes no loss."""
    if _SOFTENING.isdisjoint(options):
        return _minimise
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    if not ((method in ("trf", "dogbox") or curve.bounds) and isinstance(loss, str)):
        return None
    if loss == "linear":
        return _minimise
    usable = loss in SOFTENED and isinstance(scale, int | float) and 1e-100 < scale < 1e100
    return partial(_soften, list(SOFTENED).index(loss), scale) if usable else None


def _soften(loss: int, scale: float, fit: Marquardt, tol: float, max_steps: int) -> int:
    scale *= fit.scales.item(-1) * math.sqrt(fit.weight_scale)
    fit.rule, fit.rule_controls[irls.FIRST : irls.THIRD] = softened_rule, (scale, loss)
    for share, goal in (1.0, 1e-3), (0.02, tol):  # Safe steps, and then quick ones.
        fit.rule_controls[irls.THIRD] = share
        if (outcome := least_squares(fit, goal, max_steps)) != DONE:
            break
    return outcome


def _minimise(fit: Marquardt, tol: float, max_steps: int) -> int:
    """With MINPACK's first radius, so that of several minima it tends to find SciPy's."""
    if fit.controls[s.BOLDNESS] == 1 and not fit.bounded:
        fit.controls[s.BOLDNESS] = 100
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
    omit: bool,
) -> tuple[Curve, list[float]] | None:
    """None for what is left to SciPy."""
    y = _as_floats(ydata)
    start = None if p0 is None else np.asarray(p0, np.float64).ravel().tolist()
    p = len(signature_of(f).names if start is None else start)
    limits = None if bounds is None else _to_bounds(bounds, p)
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
    if omit:
        x = np.asarray(x, np.float64)
        keep = ~(np.isnan(x).reshape(-1, len(y)).any(axis=0) | np.isnan(y))
        x, y = x[..., keep], y[keep]
        sigma = None if sigma is None else sigma[np.ix_(*[keep] * sigma.ndim)]
        if len(y) < max(p, 2):
            return None
    model, weights = Model(f, ("",) * p, {}, jac if callable(jac) else None), None
    if sigma is not None and sigma.ndim == 2:
        model, y = _decorrelated(model, y, sigma)
    elif sigma is not None:
        with np.errstate(all="ignore"):
            weights = sigma * sigma
            np.reciprocal(weights, out=weights)
        if not weights.min() > 1e-300:
            return None
    predictors = _to_predictors(x, len(y), is_array or omit)
    if predictors is None:
        return None
    return Curve(model, predictors, Rows(y, predictors.columns, weights, False), limits), start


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
