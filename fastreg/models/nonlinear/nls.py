"""Nonlinear least squares."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.losses import LOSSES, robust_rule
from fastreg_kernels.irls.scale import huber_variance
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.loop import EXHAUSTED, INVALID, STALLED

from ...data.columns import Columns, check_aligned, to_vector
from ...data.faults import raise_first_fault
from ...data.lazy import exceeds_memory
from ...intake.curves import parameters
from ...intake.curves.predictors import to_predictors, vectors
from ...intake.keywords import takes_formula
from ...reports.summary import name_list
from ...rows.memory import MemoryRows
from ...solvers.irls.family import count_constant
from ...solvers.lm import losses
from ...solvers.lm.calls import finish_calls
from ...solvers.lm.curve import (
    TOLERANCES,
    Curve,
    Found,
    Minimiser,
    least_squares,
    raise_invalid_start,
    search,
)
from ...solvers.lm.driver import CurveData
from ...support.alerts import ConvergenceWarning, RankWarning, warn
from ...support.checks import check_choice, check_limits, to_flag
from ...support.errors import NoRowsError
from ...tape.model import Predictors
from .. import refits
from ..gaps import warn_dropped, warn_unconverged
from ..robust.robust import to_tuning
from .nonlinear_fit import NonlinearFit

_MAX_ITER = 2000


@takes_formula
def nls(
    model: Any,
    x: Any,
    y: Any = None,
    start: Any = None,
    *,
    weights: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    loss: str | None = None,
    tuning: Any = None,
    jac: Any = None,
    starts: Any = None,
    absolute_sigma: bool = False,
    max_iter: int = _MAX_ITER,
    tol: float | None = None,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> NonlinearFit:
    """Minimise Σ wᵢ (yᵢ − model(xᵢ, a, b, ...))² by the Levenberg–Marquardt method.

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
    if tol is not None or max_iter is not _MAX_ITER:
        check_limits(max_iter, TOLERANCES[0] if tol is None else tol)
    minimise = to_minimiser(loss, tuning, absolute_sigma)
    if missing is not None:
        check_choice("missing", missing, ("raise", "drop"))
    formula = model if isinstance(model, str) else None
    if formula is None and y is None:
        raise TypeError("y is needed, unless the model is a formula")
    if formula is not None:
        if y is not None and start is not None:
            raise TypeError("y must be left out with a formula, whose left side gives it")
        start, y = y if start is None else start, None
    drop = missing == "drop" or (missing is None and bool(formula))
    model, predictors, given, chunks = _read(model, x, y, start, fixed, weights, drop, progress)
    _, response, precisions = given
    function, point, names = parameters.to_model(model, start, fixed, jac)
    limits = None if bounds is None else parameters.to_bounds(bounds, function.names, names)
    if limits:
        parameters.check_inside("start", point, limits, function.names)
    points = [point]
    if starts is not None:
        points += parameters.more_starts(starts, point, limits, function.names)

    constant = count_constant(chunks or MemoryRows(*given, drop=drop)) if loss == "poisson" else 0.0
    row_weights = None if precisions is None else vectors(precisions)[0]
    rows = CurveData(vectors(response)[0], predictors.columns, row_weights, drop)
    tols, curve = (
        TOLERANCES if tol is None else (tol, tol),
        Curve(function, predictors, rows, limits),
    )
    if chunks:
        from ...solvers.lm import chunked as curves

        found = curves.search(curve, chunks, points, minimise, tols[0], max_iter, loss == "poisson")
    else:
        found = search(curve, points, minimise, tols, max_iter)
    if found.outcome == INVALID:
        raise_first_fault(given, nan_allowed=drop)
        raise_invalid_start(found, point, loss == "poisson")
    if not found.fit.total[irls.USED]:
        raise NoRowsError
    doubt = finish_calls(found.fit) if found.fit.supply else None
    if doubt:
        found = found._replace(outcome=STALLED)
    result = _result(found, given, loss, bool(absolute_sigma), constant, formula, names)
    result.__dict__["_weights_column"] = weights if isinstance(weights, str) else None
    final_tol = tols[0] if result.compiled else tols[1]
    result.__dict__["_refit"] = partial(refits.nonlinear, minimise, final_tol, max_iter)

    solution = result._solution
    if drop:
        warn_dropped(solution.dropped, found.fit.source.x.rows)
    if found.fit.rank < len(point):
        warn(
            f"no standard error for {name_list(result.names, ~solution.kept)}: the data cannot "
            "identify them here, as the model's derivatives in them are zero or dependent",
            RankWarning,
        )
    if doubt:
        warn(
            f"{doubt}, so neither the estimates nor their standard errors can be trusted",
            ConvergenceWarning,
        )
    elif found.outcome == EXHAUSTED:
        warn_unconverged(max_iter, max_iter)
    elif not result.converged:
        advice = "try another start, or bounds"
        cause = "no step could improve it"
        if solution.inert.any():
            cause = f"the model has stopped responding to {name_list(result.names, solution.inert)}"
        if not result.compiled:
            advice += ", and check that the model is smooth"
        warn(f"the fit did not converge, as {cause}; {advice}", ConvergenceWarning)
    return result


def _read(
    model: Any, x: Any, y: Any, start: Any, fixed: Any, weights: Any, drop: bool, progress: Any
) -> tuple[Any, Predictors, tuple[Columns, Columns, Columns | None], Any]:
    """The model, its x, and then x, y and the weights as the caller knows them.

    Data that come in chunks are last, and the others then hold only their head.
    """
    if progress is not None:
        to_flag("progress", progress)
    plain = type(x) is np.ndarray and type(y) is np.ndarray
    if not plain and exceeds_memory(y, *(x[:1] if isinstance(x, list | tuple) else [x])):
        from ...intake.curves.chunked import read_arrays, read_table

        if isinstance(model, str):
            model, predictors, chunks = read_table(model, x, start, fixed, weights, drop, progress)
        else:
            predictors, chunks = read_arrays(x, y, weights, drop, progress)
        assert chunks.head.y is not None
        return model, predictors, (chunks.head.x, chunks.head.y, chunks.head.weights), chunks
    known: Columns | None
    if isinstance(model, str):
        from ...intake.curves.formula import read_formula

        model, predictors, known, response, weights = read_formula(model, x, start, fixed, weights)
    else:
        response = to_vector("y", y)
        predictors, known = to_predictors("x", x, response.rows)
    if not response.rows:
        raise ValueError("y is empty")
    precisions, response.flat = None if weights is None else to_vector("weights", weights), True
    check_aligned(response, (known, precisions))
    given = known or Columns("x", np.empty((response.rows, 0))), response, precisions
    return model, predictors, given, None


def to_minimiser(loss: Any, tuning: Any, absolute_sigma: Any) -> Minimiser:
    to_flag("absolute_sigma", absolute_sigma)
    if loss is not None:
        check_choice("loss", loss, (*LOSSES, "poisson"))
        if absolute_sigma:
            raise ValueError(f"absolute_sigma applies to least squares, not to loss={loss!r}")
    if loss in LOSSES:
        return partial(losses.robust, loss, to_tuning(loss, tuning))
    if tuning is not None:
        raise ValueError("tuning applies only to a robust loss")
    return losses.poisson if loss else least_squares


def _result(
    found: Found,
    given: tuple[Columns, Columns, Columns | None],
    loss: str | None,
    absolute: bool,
    constant: float,
    formula: str | None,
    names: tuple[str, ...],
) -> NonlinearFit:
    fit = found.fit
    members: dict[str, Any] = {}
    n_iter = max(int(fit.controls.steps) - 1, 1)
    unit = float(fit.weight_scale * fit.scales[-1] ** 2) if absolute else 1.0
    objective = max(float(fit.controls.objective), 0.0)
    n, rank = int(fit.total[irls.USED]), fit.rank
    df = n - rank or math.nan
    if loss is None:
        solution = fit.tangent(unit if absolute else objective / df, None, absolute)
        weighted, squares = solution, objective
    elif loss == "poisson":
        weighted = solution = fit.tangent(1.0, losses.poisson_rule, True)
        squares = fit.loss(None)
        members = {"deviance": objective, "loglik": constant - objective / 2}
    else:
        c = fit.rule_controls
        scale = float(c.scale) if c.scale > c.least_scale else 0.0
        sums = fit.measure(robust_rule(loss))
        weighted = fit.tangent(scale**2, partial(robust_rule, loss), False)
        squares = float(fit.measure(None)[irls.LOSS])
        solution = fit.tangent(huber_variance(sums, n, fit.rank, scale), None, False)
        members = {"scale": float(scale / solution.residual_scales[0]), "loglik": math.nan}
    if fit.source.resident:
        fit.source.x, fit.source.y, fit.source.weights = given
    return NonlinearFit(
        fit.source,
        solution,
        None,
        names=found.curve.model.names,
        _formula=formula,
        converged=found.outcome == DONE,
        n_iter=n_iter,
        _curve=found.curve,
        _weighted=weighted,
        _loss=loss,
        _squares=squares,
        _log_weights=0.0 if loss else found.curve.rows.log_weights(),
        _all_names=names,
        _why_not_compiled=found.why_not_compiled,
        **members,
    )
