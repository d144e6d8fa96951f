"""`scipy.optimize.curve_fit`, served by the solver of `nls`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.engine.readers import READABLE

from ..data.columns import Array, Columns
from ..data.lazy import check_in_memory
from ..intake.curves.parameters import BoundsLike, signature_of
from ..rows.memory import MemoryRows
from ..solvers.lm.curve import Curve
from ..solvers.lm.losses import Minimiser
from ..solvers.lm.scipy_like import (
    MAX_STEPS,
    estimate,
    find_unidentified,
    minpack_report,
    to_minimiser,
)
from ..support.alerts import warn
from ..support.types import ArrayLike
from ..tape.model import Model, Predictors, pack_one, pack_rows
from .curve_points import PointArguments, are_plain, usable_points
from .scipy_options import UNBOUNDED, is_within, is_x_scale, to_bounds

_TOLERANCE_OPTIONS = ("ftol", "xtol", "gtol")
_TRUST_REGION_OPTIONS = ("max_nfev", "x_scale", "loss", "f_scale")
_EPSILON = 2.0**-52


def curve_fit(
    f: Callable[..., Any],
    xdata: object,
    ydata: ArrayLike,
    p0: ArrayLike | float | None = None,
    sigma: ArrayLike | float | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: BoundsLike = UNBOUNDED,
    method: Literal["lm", "trf", "dogbox"] | None = None,
    jac: Callable[..., Any] | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: Literal["raise", "omit"] | None = None,
    **kwargs: object,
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
    points = PointArguments(f, jac, xdata, ydata, sigma)
    omit = nan_policy == "omit" and not check_finite
    if omit or not are_plain(xdata, ydata, sigma):
        check_in_memory("curve_fit, unlike nls,", xdata, ydata, sigma)
        points = usable_points(points, omit)
    try:
        problem = _to_problem(points, p0, bounds, method)
    except (ValueError, TypeError):  # SciPy has its own words for each.
        problem = None
    solve = result = None
    minimise = to_minimiser(kwargs.get("loss", "linear"), kwargs.get("f_scale", 1.0))
    if problem and minimise and nan_policy in (None, "raise", "omit"):
        curve, start = problem
        trust_region = method in ("trf", "dogbox") or curve.bounds is not None
        if not kwargs or _are_served(kwargs, trust_region, len(start)):
            calls: Any = kwargs.get("maxfev") or kwargs.get("max_nfev")
            max_steps = int(calls) // (len(start) + 1) if calls else MAX_STEPS
            # A full covariance for sigma should give the answer that its diagonal form would.
            precise = curve.model.function is not points.f
            solve = partial(estimate, curve, minimise, absolute_sigma, max_steps, precise)
            result = solve(start)
            if result is not None and full_output and not trust_region:
                return *result, *minpack_report(curve, result[0], points.sigma)
    if result is not None and not full_output:
        return result
    from scipy.optimize import curve_fit as original

    f, jac, xdata, ydata, sigma = points

    def by_scipy(first: Any) -> Any:
        found = original(
            f,
            xdata,
            ydata,
            first,
            sigma,
            absolute_sigma,
            check_finite,
            bounds,
            method,
            jac,
            full_output=True,
            nan_policy=nan_policy,
            **kwargs,
        )
        if not np.isfinite(found[2]["fvec"]).all():  # MINPACK then returns the start.
            raise ValueError(
                "the residuals are not finite: xdata or ydata has a NaN or an infinity, or f gives "
                "one at p0"
            )
        return found

    popt, pcov, *more = by_scipy(p0 if result is None else result[0])
    if solve and result is None and np.isfinite(pcov).all():
        # From a start so hard, SciPy may report success far from any minimum.
        result = solve(popt.tolist())
        if result is not None and full_output:
            more = by_scipy(result[0])[2:]
    if result is not None:
        popt, pcov = result
    elif problem and minimise:
        _review(*problem, minimise, popt, pcov)
    return (popt, pcov, *more) if full_output else (popt, pcov)


def _are_served(options: dict[str, Any], trust_region: bool, p: int) -> bool:
    """Return whether SciPy's method takes these options, and they ask no more than is done anyway.

    Its default method is MINPACK's, which takes fewer than its trust-region methods.
    """
    for name, value in options.items():
        if name in ("maxfev", "max_nfev"):
            is_count = isinstance(value, int | np.integer) and 0 < value < 2**31
            if not is_count or options.keys() >= {"maxfev", "max_nfev"}:
                return False
        if name in _TOLERANCE_OPTIONS:
            if not (isinstance(value, int | float) and value >= (_EPSILON if trust_region else 0)):
                return False
        elif name != "maxfev" and not (trust_region and name in _TRUST_REGION_OPTIONS):
            return False
    return is_x_scale(options.get("x_scale", "jac"), p)


def _review(
    curve: Curve, start: list[float], minimise: Minimiser, popt: Array, pcov: Array
) -> None:
    """Check SciPy's answer for parameters that the data do not identify.

    Its `pcov` is then made infinite, since a pseudo-inverse would give those small errors.
    """
    from scipy.optimize import OptimizeWarning

    if (inert := find_unidentified(curve, popt, minimise)) is None:
        return
    if (stuck := inert & (popt == start)).any():
        raise RuntimeError(
            f"Optimal parameters not found: at p0, f does not respond to parameter "
            f"{stuck.argmax()}, which has stayed where it began. Give a better p0."
        )
    if np.isfinite(pcov).any():
        pcov.fill(np.inf)
        warn("Covariance of the parameters could not be estimated", OptimizeWarning)


def _to_problem(
    points: PointArguments, p0: Any, bounds: Any, method: Any
) -> tuple[Curve, list[float]] | None:
    """Return the curve and its start, or None for a call that is left to SciPy."""
    f, jac, xdata, ydata, sigma = points
    y = _as_floats(ydata)
    if p0 is not None and (first := np.asarray(p0, np.float64)).ndim > 1:
        return None
    start = None if p0 is None else first.tolist() if first.ndim else [first.item()]
    p = len(signature_of(f).names if start is None else start)
    limits = None if bounds is UNBOUNDED else to_bounds(bounds, p)
    if start is None:
        start = list(map(_feasible, *limits)) if limits else [1.0] * p
    if limits and not is_within(start, limits):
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
    model, weights = Model(f, ("",) * p, {}, jac if callable(jac) else None), None
    if sigma is not None:
        sigma = np.asarray(sigma, np.float64)
        sigma = np.broadcast_to(sigma.ravel(), y.shape) if sigma.size == 1 else sigma
        if sigma.shape == y.shape * 2:
            model, y = _decorrelated(model, y, sigma)
        elif sigma.shape == y.shape and (precisions := _to_weights(sigma)) is not None:
            weights = Columns("sigma", precisions)
        else:
            return None
    if (found := _to_predictors(xdata, len(y))) is None:
        return None
    rows = MemoryRows(found[1], Columns("ydata", y), weights)
    return Curve(model, found[0], rows, limits), start


def _as_floats(values: Any) -> Array:
    """Return the caller's own array if the kernels can read it, and otherwise one of floats."""
    if type(values) is np.ndarray and values.dtype in READABLE:
        return values
    return np.asarray(values, np.float64)


def _to_weights(sigma: Array) -> Array | None:
    """Return 1 / sigma², or None if that is out of range."""
    sizes = np.abs(sigma)
    if not 1e-154 < sizes.item(sizes.argmin()) <= sizes.item(sizes.argmax()) < 1e150:
        return None
    return np.reciprocal(np.square(sizes, sizes), sizes)


def _to_predictors(x: Any, rows: int) -> tuple[Predictors, Columns] | None:
    """Return x for the model, and its columns if it has any. An x that is not finite gives None."""
    if isinstance(x, np.ndarray | list | tuple):
        x = _as_floats(x)
        if x.shape == (rows,):
            return Predictors([x], pack_one), Columns("xdata", x)
        if x.shape[1:] == (rows,) and 0 < len(x) < rows:
            return Predictors(list(x), pack_rows), Columns("xdata", x.T)
        if not np.isfinite(x := np.asarray(x, np.float64)).all():
            return None
    return Predictors([], None, x), Columns.from_blocks("xdata", rows)


def _feasible(low: float, high: float) -> float:
    """Return the start that SciPy takes between these bounds, where none is given."""
    if math.isfinite(low):
        return (low + high) / 2 if math.isfinite(high) else low + 1
    return high - 1 if math.isfinite(high) else 1.0


def _decorrelated(model: Model, y: Array, sigma: Array) -> tuple[Model, Array]:
    """Return the model and y multiplied by the inverse of a covariance's Cholesky factor."""
    from scipy.linalg import solve_triangular

    factor = np.linalg.cholesky(sigma)

    def white(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: solve_triangular(
            factor, function(*args), lower=True, check_finite=False
        )

    jac = model.jac and white(model.jac)
    white_y = solve_triangular(factor, y, lower=True)
    return model._replace(function=white(model.function), jac=jac), white_y
