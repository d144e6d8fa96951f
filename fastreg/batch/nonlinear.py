"""`fr.batch.nls`, which fits one curve to each of many problems."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..data.columns import Array, Columns, to_vector
from ..data.groups import MOST_NAMES
from ..data.lazy import NeedsMemoryError, lazy_library
from ..data.units import units_of
from ..intake.curves.inputs import find_start
from ..intake.curves.parameters import BoundsLike, FixedLike, StartLike, StartsLike, is_ready
from ..intake.curves.predictors import to_predictors
from ..intake.inputs import check_options
from ..intake.keywords import takes_formula
from ..models.nonlinear.nls import MAX_ITER, ModelLike, to_options
from ..models.robust.robust import Tuning
from ..support.frozen import quiet
from ..support.types import ColumnLike, DataLike, EachLike, KeysLike, Missing
from ..tape.model import Model, Predictors, pack_one, pack_rows
from .arguments import apply_mask, is_each, to_numbers
from .axes import Dimensions, check_labels
from .curve_fits import NonlinearBatch
from .fitters.curves import CurveFitter
from .fitters.guesses import self_started
from .fitters.joint import JointFitter, to_shared
from .intake import Arrangement, check_responses, label_stack
from .joint import JointBatch
from .problems import Problems
from .stacking import grouped, stacked, to_array, to_column
from .starts import by_parameter, to_box
from .subsets import with_response


@takes_formula
def nls(
    model: ModelLike,
    x: object,
    y: DataLike | None = None,
    start: StartLike | None = None,
    *,
    by: KeysLike | None = None,
    responses: DataLike | None = None,
    dim: Hashable = None,
    mask: EachLike | None = None,
    weights: ColumnLike | None = None,
    bounds: BoundsLike | None = None,
    fixed: FixedLike | Mapping[str, EachLike | float] | None = None,
    shared: Sequence[str] | str | None = None,
    loss: str | None = None,
    tuning: Tuning = None,
    jac: Callable[..., Any] | None = None,
    starts: StartsLike | None = None,
    absolute_sigma: bool = False,
    max_iter: int = MAX_ITER,
    tol: float | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> NonlinearBatch:
    """Fit a curve to each problem of a stack, or to each group of rows.

    Parameters
    ----------
    model, x, y
        The model is written for one problem, as for `fr.nls`. For a stack, y has the shape
        (..., n), and x is one problem's x, shared by all, or is stacked as (..., k, n). With `by`,
        x and y are as for `fr.nls`, and the model may be a formula.
    start, bounds
        As for `fr.nls` if they are shared. For each fit to have its own, give an array of shape
        (..., p), or a dict with arrays for some parameters. Plain arrays follow the order of the
        groups' keys. Series, dicts and tables are matched to the keys by their labels.
        A curve of `fr.curves` finds any starts that are left out.
    shared : names of parameters
        These have one value for all the curves, which makes the batch one joint fit: see
        `JointBatch`. Each starts from the median of its starts.
    fixed
        As for `fr.nls`, but a value may have the batch's shape, or be a series indexed by key.
    by, responses, dim, mask, weights, missing, progress
        As for `fr.batch.ols`.
    loss, tuning, jac, starts, absolute_sigma, max_iter, tol
        As for `fr.nls`.

    A model that cannot be traced takes a call of `fr.nls` for each problem.

    >>> import fastreg as fr
    >>> def saturation(x, top, half):
    ...     return top * x / (half + x)
    >>> fr.batch.nls(saturation, [1, 2, 4], [[2, 3, 4], [2, 3.2, 32 / 7]], [5, 1]).coef
    array([[6., 2.],
           [8., 3.]])
    """
    options = to_options(loss, tuning, absolute_sigma, tol, max_iter)
    check_options(True, missing)
    Arrangement(by, dim, mask, responses).check(model)
    held = dict(getattr(fixed, "items", dict)())
    if each := {name: value for name, value in held.items() if is_each(value)}:
        fixed = held | dict.fromkeys(each, 1.0)  # The model is read with a number for each.
    formula, start = model if isinstance(model, str) else None, find_start(model, y, start)
    if formula is not None:
        keys = (by if isinstance(by, list | tuple) else [by])[:MOST_NAMES]
        start = by_parameter("start", start, [key for key in keys if isinstance(key, str)])
        if by is None:
            formula, x, _ = with_response(formula, x)
        model, problems, form = _from_formula(formula, x, start, fixed, weights, by, responses, dim)
    elif by is None:
        if named := Dimensions.of(y, dim):
            x = named.arrange("x", x, "pn")
        problems, form = _stack(x, y, weights, dim)
    else:
        problems, form = _groups(x, y, weights, by)
    function, names, box = to_box(model, start, bounds, fixed, jac, problems)
    one_x = by is None and formula is None and form is not None
    if form is None:
        form = _form_of_stack(function, x, problems, box.start)
    elif one_x and _is_one_for_each(function, x, problems, box.start):
        problems, _ = _stack(to_array("x", x)[..., None, :], y, weights, dim)
        check_labels({"x": (x, "n")}, problems.axes)
        form, one_x = _form_of_stack(function, x, problems, box.start), False
    apply_mask(mask, problems)
    fitter = CurveFitter(function, names, form, shared=one_x, box=box, options=options)
    if each:
        fitter.varying = {
            names.index(name): to_numbers(
                f"fixed[{name!r}]", value, problems, "finite", np.isfinite
            )
            for name, value in each.items()
        }
    if common := to_shared(shared, fitter):
        if problems.is_in_dask:
            raise NeedsMemoryError.of("a fit with shared parameters")
        problems = problems.loaded()
    if is_ready(model):
        fitter.box = self_started(problems, fitter, common)
    fitter.box = fitter.box.with_starts(starts, fitter.names)
    fitter.formula, fitter.response_spec = formula, problems.parts["y"].spec
    fitter.column_names = problems.parts["x"].names if "x" in problems.parts else None
    fitter.weights_column = weights if isinstance(weights, str) else None
    fitter.weight_units = None if weights is None else problems.parts["weights"].units
    fitter.read_model(problems)
    if fitter.trace and fitter.trace.captured:
        problems = _with_captured(problems, fitter.trace.captured)
    if common:
        return JointBatch(problems, JointFitter(fitter, common), missing, progress)
    return NonlinearBatch(problems, fitter, missing, progress)


def _from_formula(
    formula: str, data: Any, start: Any, fixed: Any, weights: Any, by: Any, responses: Any, dim: Any
) -> tuple[Any, Problems, Predictors | None]:
    """Return the model that a formula stands for, its problems, and the form of its x."""
    from ..intake.curves.formula import read_formula

    named = weights if by is not None or isinstance(weights, str) else None
    model, form, x, y, precisions = read_formula(formula, data, start, fixed, named)
    if by is not None:
        groups = grouped({"y": y, "x": x, "weights": precisions}, by, data)
        return model, groups, form.without_rows()
    check_responses(responses, dim, x.rows)
    stack, _ = _stack(
        x.take(slice(None)).T, responses, precisions.vector() if precisions else weights, dim
    )
    stack.check_aligned([x])
    stack.parts["x"].names = x.names
    stack.parts["x"].library = x.library
    stack.parts["y"].spec = y.spec
    return model, stack, form.without_rows()


def _groups(x: Any, y: Any, weights: Any, by: Any) -> tuple[Problems, Predictors | None]:
    """Return the groups of rows of x and y, and the form of x."""
    response = to_vector("y", y)
    if lazy_library(x):
        raise NeedsMemoryError.of("x is lazy, but this call")
    form, known = to_predictors("x", x, response.rows)
    if known is None:
        raise TypeError("with by=, x must hold numbers for each row: a vector, several, or a table")
    precisions = None if weights is None else to_vector("weights", weights)
    parts = {"y": response, "x": known, "weights": precisions}
    return grouped(parts, by, None), form.without_rows()


def _stack(x: Any, y: Any, weights: Any, dim: Any) -> tuple[Problems, Predictors | None]:
    """Return the problems of a stack, with x itself if they all share it."""
    if named := Dimensions.of(y, dim):
        y, weights = named.arrange("y", y), named.arrange("weights", weights)
    if lazy_library(x) == "dask" and x.ndim < 3:
        x = x.compute()
    elif lazy_library(x) in ("polars", "pyarrow"):
        raise NeedsMemoryError.of("x is lazy, but this call")
    response, form, columns = to_column("y", y, lazy=True), None, None
    assert response is not None
    labelled, known = {"y": (y, "n"), "weights": (weights, "n")}, None
    listed = isinstance(x, list | tuple) and len(x) and _has_rows(x[0])
    like_y = hasattr(x, "columns") and x.shape == response.shape[:-1] != x.shape[::-1]
    if listed or like_y or getattr(x, "ndim", 0) > 2:
        stack = to_array("x", x, lazy=True)
        flat = stack.shape == response.shape[:-1]
        columns = stack[..., None] if flat else stack.swapaxes(-1, -2)
        labelled["x"] = x, "n" if flat else "pn"
    else:
        form, known = to_predictors("x", x, response.shape[-2])
        if known is not None:
            blocks = known.blocks
            matrix = blocks[0][0] if len(blocks) == 1 else known.take(slice(None))
            columns = matrix.reshape(known.rows, known.count)
            if getattr(x, "shape", None) == response.shape[:-1]:
                known = None  # It may have a row for each problem, which the caller checks.
    problems = stacked(
        {"y": response, "x": columns, "weights": to_column("weights", weights, True)}, lazy=True
    )
    label_stack(problems, check_labels(labelled), named)
    if weights is not None:
        problems.parts["weights"].units = units_of(weights)
    if known and known.index is not None:
        problems.check_aligned([known])
    return problems, form


def _has_rows(value: Any) -> bool:
    """Return whether a value has several axes. A list is judged by its first item."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and (isinstance(value[0], list | tuple) or np.ndim(value[0]) > 0)
    return np.ndim(value) > 1


def _takes_vector(model: Model, x: Array, starts: Array) -> bool:
    """Return whether the model has a value for each point when its x is one vector."""
    try:
        with quiet():
            values = model.function(x.astype(np.float64), *model.arguments(starts[0]))
    except Exception:  # Any fault of its own shows again when it is fitted.
        return False
    return np.shape(values) == x.shape


def _is_one_for_each(model: Model, x: Any, problems: Problems, starts: Array) -> bool:
    """Return whether a matrix in y's shape has a row for each problem, not for each predictor."""
    part = problems.parts.get("x")
    if part is None or part.flat or (part.count,) != problems.shape or np.shape(x)[-1] != part.rows:
        return False
    return np.ndim(x) == 2 and _takes_vector(model, part.array[0, :, 0], starts)


def _form_of_stack(model: Model, given: Any, problems: Problems, starts: Array) -> Predictors:
    """Return the form of one problem's x: a vector if the model takes one, or else (k, n)."""
    x = problems.parts["x"]
    flat = x.count == 1 and _takes_vector(model, x.array[0, :, 0], starts)
    pack = pack_one if flat else pack_rows
    return Predictors([np.empty(0)] * x.count, pack, units=units_of(given))


def _with_captured(problems: Problems, captured: list[Array]) -> Problems:
    """Return the problems with the per-row arrays that their tape has captured."""
    part = Columns("model", np.column_stack(captured))
    part.blocks = ((part.array[None], part.count),)
    parts = {name: problems.parts.get(name) for name in ("y", "x", "captured", "weights")}
    return problems.with_parts(parts | {"captured": part})
