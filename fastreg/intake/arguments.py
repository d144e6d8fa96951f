"""The one way in for data: arrays, formulas and chunks, checked and joined into rows."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from ..data.columns import Array, Columns
from ..data.labels import to_classes, to_roles
from ..data.lazy import check_in_memory, is_chunked
from ..data.outcomes import holds_labels, successes
from ..formula import Binomial
from ..rows.base import Rows
from ..support.checks import check_choice, to_flag
from ..support.types import DataLike, KeysLike
from .absorbed import absorbed_rows
from .arrays import array_rows, with_roles
from .inputs import Inputs, check_options


def to_rows(
    inputs: Inputs,
    *,
    response: Literal["several", "single", "binomial"] = "single",
    in_memory: str | None = None,
    assume_complete: bool = False,
    absorbs: bool = False,
    family: Any = None,
    by: KeysLike | None = None,
    rolling: bool = False,
    times: Array | None = None,
) -> Rows:
    """Return a model's rows. Shapes and types are checked here, and values by the first pass.

    The keywords say what the model can take:

    response
        "several" allows more than one column. "binomial" allows labels of two levels and, in a
        formula, `cbind(successes, failures)`.
    in_memory
        The name of a model that cannot read its rows in chunks, for the error that says so.
    assume_complete
        Whether the search for missing values may be left to the first pass of least squares.
    absorbs, family
        Whether it can absorb effects. For a generalised model's `family`, levels that are separated
        are dropped, and the effects are left to be found under the working weights.
    by, rolling, times
        A formula's lags stay within the groups of `by`. If the fit is `rolling`, a term that would
        use later rows is refused, as is one that would read a row of the same time.
    """
    X, y, weights, offset = inputs.X, inputs.y, inputs.weights, inputs.offset
    if type(inputs.intercept) is not bool or inputs.missing is not None:
        inputs.intercept = check_options(inputs.intercept, inputs.missing)
    if inputs.progress is not None:
        to_flag("progress", inputs.progress)
    if type(inputs.singletons) is not str or inputs.singletons != "drop":
        check_choice("singletons", inputs.singletons, ("drop", "keep"))
    is_formula, binomial = isinstance(X, str), response == "binomial"
    if absorbs and (is_formula or inputs.absorb is not None):
        read = partial(to_rows, response=response, assume_complete=assume_complete)
        if absorbed := absorbed_rows(inputs, family, read):
            return absorbed
    if binomial and is_formula:
        inputs = replace(inputs, X=Binomial(X))
    plain = type(X) is np.ndarray and type(y) is np.ndarray and weights is None and offset is None
    is_large = not plain and (is_chunked(y) if is_formula else is_chunked(X, y, weights, offset))
    if is_large and in_memory:
        check_in_memory(in_memory, X, y, weights, offset)

    rows: Rows
    if is_large and not in_memory:
        from .chunked.routes import to_chunked_rows

        rows = to_chunked_rows(inputs, binomial)
    elif is_formula:
        from .formula import formula_rows

        rows, _ = formula_rows(
            inputs, assume_complete=assume_complete, by=by, rolling=rolling, times=times
        )
    else:
        rows = _from_arrays(inputs, binomial)
    if response != "several":
        _require_one_response(rows)
    return rows


def to_class_rows(inputs: Inputs) -> tuple[Array, Columns, Rows]:
    """For a response of labels, return the classes in order, each row's class, and the rows."""
    check_in_memory("this model", inputs.X, inputs.y)
    if not isinstance(inputs.X, str):
        classes, labels = to_classes("y", inputs.y)
        coded = replace(inputs, y=cast(DataLike, labels))
        return classes, labels, to_rows(coded, in_memory="this model")
    from .formula import formula_rows

    inputs.intercept = check_options(inputs.intercept, inputs.missing)
    rows, found = formula_rows(inputs, labelled=True)
    assert found is not None and rows.y is not None
    return found, rows.y, rows


def _from_arrays(inputs: Inputs, binomial: bool) -> Rows:
    """Return the rows of arrays or frames in memory. A `binomial` response may hold labels."""
    X, y, weights, offset = inputs.X, inputs.y, inputs.weights, inputs.offset
    drop = inputs.missing == "drop"
    try:
        rows = array_rows(X, y, inputs.intercept, weights, offset, drop)
    except TypeError:
        if not (binomial and holds_labels(y)):
            raise
        rows = array_rows(X, successes(y), inputs.intercept, weights, offset, drop)
    return with_roles(rows, to_roles(inputs.given_roles())) if inputs.roles else rows


def _require_one_response(rows: Rows) -> None:
    assert rows.y is not None
    if rows.y.count != 1:
        raise ValueError(
            f"{rows.y.argument} must have one value per row, but has {rows.y.count} columns"
        )
    rows.y.flat = True
