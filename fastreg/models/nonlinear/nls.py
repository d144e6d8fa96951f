"""Nonlinear least squares."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ...intake.curves import parameters
from ...intake.curves.inputs import find_start, read_curve
from ...intake.curves.parameters import BoundsLike, FixedLike, StartLike, StartsLike
from ...intake.keywords import takes_formula
from ...reports.summary import name_list
from ...solvers.lm.curve import Curve
from ...solvers.lm.losses import ROBUST_LOSSES
from ...solvers.lm.solve import CurveOptions, CurveSolution, solve
from ...support.alerts import ConvergenceWarning, RankWarning, warn
from ...support.checks import check_choice, check_limits, to_flag
from ...support.types import ColumnLike, DataLike, Missing
from ..robust.robust import Tuning, to_tuning
from ..warnings import warn_dropped, warn_unconverged
from .nonlinear_fit import NonlinearFit

#: A function of x and then of each parameter, or a formula.
ModelLike: TypeAlias = Callable[..., Any] | str

MAX_ITER = 2000


@takes_formula
def nls(
    model: ModelLike,
    x: object,
    y: DataLike | None = None,
    start: StartLike | None = None,
    *,
    weights: ColumnLike | None = None,
    bounds: BoundsLike | None = None,
    fixed: FixedLike | None = None,
    loss: str | None = None,
    tuning: Tuning = None,
    jac: Callable[..., Any] | None = None,
    starts: StartsLike | None = None,
    absolute_sigma: bool = False,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> NonlinearFit:
    """Minimise Σ wᵢ (yᵢ − model(xᵢ, a, b, ...))² by the Levenberg–Marquardt method (Moré, 1978).

    Parameters
    ----------
    model : function or formula
        Ordinary NumPy code, read anew at each fit. It is traced to compiled code with exact
        derivatives where possible, and otherwise called in Python: see the result's `compiled`.
        With a formula such as "rate ~ Vm * conc / (K + conc)", `x` is a table and `y` is left out.
    x : shape (n,) or (k, n), or anything else that the model takes
    y, weights, missing, progress
        As for `ols`, with one response.
    start : a value for each free parameter, in order or in a dict
        A curve of `fr.curves` finds any that are left out.
    bounds : (lower, upper)
        Each is a number, a value for each parameter, or a dict for some of them.
    fixed : dict
        Parameters to hold at these values. They are not among the result's `names`.
    loss, tuning
        A loss of `robust`, or "poisson" for the likelihood of counts whose mean is the model.
    jac : function
        The (n, p) Jacobian, with the model's arguments. It is used only if tracing fails, and
        is then compared with differences at the answer.
    starts : int or list
        Further starts, or how many to use in all. The best end is kept.
    absolute_sigma : bool
        Take the weights as exactly 1 / variance, and do not estimate a scale for `cov`.
    max_iter, tol
        The fit has converged when a step would gain less than `tol` times the objective. The
        default is 1e-18, or 1e-13 for a model that is called in Python.

    >>> import fastreg as fr
    >>> def saturation(x, top, half):
    ...     return top * x / (half + x)
    >>> fit = fr.nls(saturation, [1, 2, 4, 8], [2, 3, 4, 4.8], [5, 1])
    >>> fit.names, fit.coef
    (('top', 'half'), array([6., 2.]))
    """
    options = to_options(loss, tuning, absolute_sigma, tol, max_iter)
    start = find_start(model, y, start)
    function, predictors, rows = read_curve(model, x, y, weights, start, fixed, missing, progress)
    free, point, all_names = parameters.to_model(function, start, fixed, jac)
    found = fit_curve(Curve(free, predictors, rows), point, all_names, bounds, starts, options)
    return NonlinearFit.of(found, options, all_names, model, weights)


def fit_curve(
    curve: Curve,
    point: list[float],
    all_names: tuple[str, ...],
    bounds: Any,
    starts: Any,
    options: CurveOptions,
) -> CurveSolution:
    """Check `bounds` and `starts`, fit the curve from `point`, and give any warnings."""
    names, rows = curve.model.names, curve.rows
    if bounds is not None:
        curve = curve._replace(bounds=(limits := parameters.to_bounds(bounds, names, all_names)))
        parameters.check_inside("start", point, limits, names)
    if parameters.is_ready(curve.model.function):
        from ...solvers.lm.ready import solve_ready

        found = solve_ready(curve, point, starts, options)
    else:
        found = solve(curve, parameters.with_starts([point], starts, curve.bounds, names), options)
    if rows.drop:
        warn_dropped(found.tangent.dropped, rows.x.rows)
    if not found.converged or found.tangent.rank < len(point):
        _warn(found, options.max_iter)
    return found


def to_options(
    loss: Any, tuning: Any, absolute_sigma: Any, tol: float | None, max_iter: int
) -> CurveOptions:
    """Check the arguments that say what to minimise, and how far."""
    if tol is not None or max_iter is not MAX_ITER:
        check_limits(max_iter, 1e-18 if tol is None else tol)
        tol, max_iter = None if tol is None else float(tol), int(max_iter)
    absolute_sigma = to_flag("absolute_sigma", absolute_sigma)
    if loss is not None:
        check_choice("loss", loss, (*ROBUST_LOSSES, "poisson"))
        if absolute_sigma:
            raise ValueError(f"absolute_sigma applies to least squares, not to loss={loss!r}")
        if loss != "poisson":
            return CurveOptions(loss, to_tuning(loss, tuning), False, tol, max_iter)
    if tuning is not None:
        raise ValueError("tuning applies only to a robust loss")
    return CurveOptions(loss, (), absolute_sigma, tol, max_iter)


def _warn(found: CurveSolution, max_iter: int) -> None:
    """Name the parameters that are not identified, and say why the fit did not converge."""
    tangent, names = found.tangent, found.curve.model.names
    if tangent.rank < len(names):
        warn(
            f"no standard error for {name_list(names, ~tangent.kept)}: the data cannot "
            "identify them here, as the model's derivatives in them are zero or dependent",
            RankWarning,
        )
    if found.doubt:
        warn(
            f"{found.doubt}, so neither the estimates nor their standard errors can be trusted",
            ConvergenceWarning,
        )
    elif found.exhausted:
        warn_unconverged(max_iter, max_iter)
    elif not found.converged:
        cause, advice = "no step could improve it", "try another start, or bounds"
        if tangent.inert.any():
            cause = f"the model has stopped responding to {name_list(names, tangent.inert)}"
        if found.why_not_compiled:
            advice += ", and check that the model is smooth"
        warn(f"the fit did not converge, as {cause}; {advice}", ConvergenceWarning)
