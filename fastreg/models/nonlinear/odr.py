"""Orthogonal distance regression: a curve with errors in x as well as in y."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ...data.columns import Array, Columns, check_aligned, real_array, to_vector
from ...inference.influence.definitions import ONE_STEP
from ...inference.influence.measures import Influence
from ...intake.curves import parameters
from ...intake.curves.inputs import find_start, read_curve
from ...intake.curves.parameters import BoundsLike, FixedLike, StartLike, StartsLike
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...solvers.lm.curve import Curve
from ...solvers.lm.shifted_calls import moved
from ...solvers.lm.tangent import ShiftedTangent
from ...support.checks import to_number
from ...support.frozen import lazy
from ...support.saved import saved
from ...support.types import ArrayLike, ColumnLike, DataLike, Missing
from ...tape.model import Model, Predictors, pack_one, pack_rows
from ...tape.symbols import Untraceable
from ..errors_in_x import ErrorsInXFit
from .nls import MAX_ITER, ModelLike, fit_curve, to_options
from .nonlinear_fit import NonlinearFit

#: The precisions of x: whatever broadcasts to it, a column's name, or those of each named column.
XWeights: TypeAlias = ArrayLike | float | str | Mapping[str, ColumnLike | float]


@saved("odr")
class OrthogonalFit(ErrorsInXFit, NonlinearFit):
    """The result of `odr`. `fitted` and `resid` are at the fitted x, which is x − `x_resid`.

    `predict` gives the curve at an x that is known exactly. `loglik` is NaN.

    >>> import fastreg as fr
    >>> fit = fr.odr(lambda x, a, b: a + b * x, [1, 2, 3, 4], [2, 1, 4, 3], [0, 2])
    >>> fit.resid.round(6), fit.x_resid.round(6)
    (array([ 0.5, -0.5,  0.5, -0.5]), array([-0.5,  0.5, -0.5,  0.5]))
    """

    _PER_ROW = (*NonlinearFit._PER_ROW, "x_resid", "_residuals", "_shifted")

    @lazy
    def _shifted(self) -> ShiftedTangent:
        return self._solution.shifted(self._mean_square)

    @lazy
    def _residuals(self) -> Array:
        """The residuals of each predictor and then of y, which are NaN at dropped rows."""
        rows = self._rows()
        planes = self._shifted.all_residuals(rows)
        if rows.drop:
            planes[:, np.isnan(self._solution.residuals(rows)[0])] = np.nan
        return planes

    @lazy
    def resid(self) -> Array:
        """The residuals of y, unweighted: y − model(x − `x_resid`)."""
        return self._residuals[-1].copy()

    @lazy
    def x_resid(self) -> Array:
        """The observed x less the fitted x, in the shape of x, or as (n, k) for a table."""
        planes, x = self._residuals[:-1], self._curve.x
        return (planes.T if _is_by_row(x) else planes).reshape(_shape_of(x, planes.shape[1])).copy()

    @lazy
    def _influence(self) -> Influence:
        return Influence(self._rows(), self._shifted, ONE_STEP)

    def _fitted_x(self) -> Any:
        x = np.array(self._curve.x.columns, np.float64) - np.nan_to_num(self._residuals[:-1])
        return moved(self._curve.x, self._curve.rows.x, x)

    def _title(self) -> str:
        return "Orthogonal distance regression"


@takes_formula
def odr(
    model: ModelLike,
    x: object,
    y: DataLike | None = None,
    start: StartLike | None = None,
    *,
    weights: ColumnLike | float | None = None,
    x_weights: XWeights | None = None,
    absolute_sigma: bool = False,
    fixed: FixedLike | None = None,
    bounds: BoundsLike | None = None,
    starts: StartsLike | None = None,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
    missing: Missing = None,
) -> OrthogonalFit:
    """Minimise Σ w (y − model(x − δ, a, b, ...))² + Σ wₓ δ² over the parameters and each row's δ.

    The method is that of `nls`, with each δ eliminated (Boggs, Byrd and Schnabel, 1987). `se` is
    ODRPACK's `sd_beta`. The arguments that are not listed here are those of `nls`.

    Parameters
    ----------
    x : shape (n,), (k, n) or (n, k), or a table of numbers
        The model's value in a row must depend on that row of x alone.
    weights : a number, or one for each row
        The precisions of y, 1 / variance. The default is 1.
    x_weights : a number, or an array that broadcasts to x, or a number for each predictor
        The precisions of x, on the same scale. The default is 1, and infinity makes a value exact.
        For a table it may name a column, or be a dict by predictor, which leaves the others exact.

    >>> import fastreg as fr
    >>> fr.odr(lambda x, a, b: a + b * x, [1, 2, 3, 4], [3, 2, 5, 4], [0, 2]).coef.round(6)
    array([1., 1.])
    """
    options = to_options(None, None, absolute_sigma, tol, max_iter)
    start = find_start(model, y, start)
    common = weights is None or isinstance(weights, int | float | np.number)
    if common and weights is not None:
        weights = to_number("weights", weights, "positive and finite", lambda w: w > 0)
    by_row = None if common else weights
    function, predictors, rows = read_curve(model, x, y, by_row, start, fixed, missing, None)
    rows.require_memory("odr")
    if not rows.x.count:
        raise TypeError("x must be an array or a table of numbers for odr, with a row for each y")
    precisions = _to_precisions(x_weights, x, predictors, rows)
    rows, errors = _with_errors(rows, weights if common else None, precisions)
    free, point, all_names = parameters.to_model(function, start, fixed, None)
    curve = Curve(free, _traceable(free, predictors, rows), rows, x_errors=errors)
    found = fit_curve(curve, point, all_names, bounds, starts, options)
    if not found.curve.trace:
        _check_by_row(found.curve, found.tangent.coefficients(True))
    return OrthogonalFit.of(found, options, all_names, model, weights)


def _traceable(model: Model, x: Predictors, rows: Rows) -> Predictors:
    """Return a table or an (n, k) matrix by columns, if the model only picks those out of it."""
    if x.pack is None and not x.units:
        from ...intake.curves.chunked import table_predictors

        with suppress(Untraceable):
            by_column = table_predictors(x.columns, rows.x.names)
            if model.trace(by_column, rows.x.rows, in_x=True).general:
                return by_column
    return x


def _is_by_row(x: Predictors) -> bool:
    """Return whether the caller's x has its rows first, as all but a (k, n) array has."""
    return x.pack is not pack_rows


def _shape_of(x: Predictors, rows: int) -> tuple[int, ...]:
    """Return the shape of the caller's x. A formula's one predictor counts as a vector."""
    k = len(x.columns)
    return (
        (k, rows)
        if not _is_by_row(x)
        else (rows,)
        if k == 1 and x.pack in (pack_one, tuple)
        else (rows, k)
    )


def _to_precisions(given: object, table: object, x: Predictors, rows: Rows) -> list[Array]:
    """Return the precisions of each predictor: a vector, or an array of one for all the rows."""
    n, k, names = rows.x.rows, rows.x.count, rows.x.names or ()
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            known = ", ".join(names) or "not named"
            raise ValueError(f"x_weights names {unknown[0]!r}, but the predictors are {known}")
        return [_to_column(given.get(name, math.inf), table, rows) for name in names or [""] * k]
    if isinstance(given, str) or hasattr(type(given), "to_frame"):
        return [_to_column(given, table, rows)] * k
    array = np.asarray(real_array("x_weights", 1.0 if given is None else given), np.float64)
    if array.size == 1 or (array.shape == (k,) and k != n):
        return list(np.broadcast_to(array.reshape(-1, 1), (k, 1)))
    try:
        whole = np.broadcast_to(array, shape := _shape_of(x, n))
    except ValueError:
        raise ValueError(f"x_weights has shape {array.shape}, but x has shape {shape}") from None
    return list(whole.reshape(n, k).T if _is_by_row(x) else whole)


def _to_column(given: object, table: object, rows: Rows) -> Array:
    """Return one predictor's precisions, from a number, a vector or the name of a column."""
    if isinstance(given, int | float | np.number):
        return np.array([given], np.float64)
    if isinstance(given, str):
        if not rows.x.names:
            raise TypeError("x_weights must be numbers, unless x is a table")
        from ...data.table import Table
        from ...formula.model_frame import to_named

        given = to_named("x_weights", given, Table("data", table))
    column = given if isinstance(given, Columns) else to_vector("x_weights", given)
    check_aligned(rows.x, [column])
    return np.asarray(column.vector(), np.float64)


def _with_errors(rows: Rows, common: Any, precisions: list[Array]) -> tuple[Rows, list[Array]]:
    """Return the rows with weights for y, and the standard deviations of x.

    A row whose x has no precision says nothing about the curve, so it gets a weight of zero.
    """
    n, weights, errors = rows.x.rows, rows.weights, []
    weights = weights or Columns(
        "weights", np.broadcast_to(np.float64(1 if common is None else common), n)
    )
    for column in precisions:
        if not column.min() > 0:
            if (bad := (column < 0) if rows.drop else ~(column >= 0)).any():
                row = int(bad.argmax())
                raise ValueError(f"x_weights must be 0 or more, but is {column[row]} in row {row}")
            known = column > 0
            weights = Columns("weights", weights.vector() * np.sign(column))
            column = np.where(known, column, math.inf)
        errors.append(np.broadcast_to(1 / np.sqrt(column), n))
    return MemoryRows(rows.x, rows.y, weights, drop=rows.drop), errors


def _check_by_row(curve: Curve, point: Array) -> None:
    """Raise if a model that Python calls joins rows, since all their x are moved at once."""
    from ...intake.curves.other_rows import is_by_row  # It needs pandas.

    if not is_by_row(curve.model, curve.x.real(), curve.rows.x.rows, point):
        raise ValueError(
            "model must give each row's value from that row of x alone for odr; work out any "
            "summary of x, such as its mean, outside the model"
        )
