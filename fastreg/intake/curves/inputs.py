"""The way in for a curve's data: arrays, a formula's table, or either of them in chunks."""

from typing import Any

import numpy as np

from ...data.columns import Columns, to_vector
from ...data.lazy import exceeds_memory
from ...rows.base import Rows
from ...support.checks import check_choice, to_flag
from ...support.types import Missing
from ...tape.model import Predictors
from .predictors import join_columns, to_predictors


def find_start(model: Any, y: Any, start: Any) -> Any:
    """Return the start, which follows the table if the model is a formula and there is no y."""
    if not isinstance(model, str):
        if y is None:
            raise TypeError("y is needed, unless the model is a formula")
        return start
    if y is not None and start is not None:
        raise TypeError("y must be left out with a formula, whose left side gives it")
    return y if start is None else start


def read_curve(
    model: Any,
    x: Any,
    y: Any,
    weights: Any,
    start: Any,
    fixed: Any,
    missing: Missing,
    progress: Any,
) -> tuple[Any, Predictors, Rows]:
    """Return the model as a function, its x, and rows whose X holds x's columns of numbers.

    The arguments are those of `nls`. `start` and `fixed` tell a formula's parameters from columns.
    Unlike a linear model's, a mapped file is read in chunks only if it is larger than memory,
    since a model that cannot be traced needs all its rows at once.
    """
    if missing is not None:
        check_choice("missing", missing, ("raise", "drop"))
    if progress is not None:
        to_flag("progress", progress)
    is_formula = isinstance(model, str)
    drop = missing == "drop" or (missing is None and is_formula)
    first = x[0] if isinstance(x, (list, tuple)) and x else x
    if not type(first) is type(y) is np.ndarray and exceeds_memory(y, first):
        from .chunked import read_arrays, read_table

        if is_formula:
            return read_table(model, x, start, fixed, weights, drop, progress)
        return model, *read_arrays(x, y, weights, drop, progress)
    known: Columns | None
    if is_formula:
        from .formula import read_formula

        model, predictors, known, response, weights = read_formula(model, x, start, fixed, weights)
    else:
        response = to_vector("y", y)
        predictors, known = to_predictors("x", x, response.rows)
    if not response.rows:
        raise ValueError("y is empty")
    return model, predictors, join_columns(known, response, weights, drop)
