"""The `x` of a nonlinear model, which may be anything that the model understands."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..data.columns import Array, Columns, check_aligned, to_columns
from ..results.tables import make_table
from ..tape.model import Predictors, pack_one, pack_rows


def vectors(columns: Columns) -> list[Array]:
    """Views of each column."""
    return [
        view for block, _ in columns.blocks for view in ((block,) if block.ndim == 1 else block.T)
    ]


def to_predictors(argument: str, x: Any, rows: int | None) -> tuple[Predictors, Columns | None]:
    """With the columns as the caller knows them, if x has numeric ones. `rows` may be unknown.

    Arrays reach the model as float64, and (k, n) is preferred to (n, k). Anything else is passed on.
    """
    if isinstance(x, (list, tuple)) and len(x) and all(np.ndim(part) == 1 for part in x[:2]):
        if rows is None or len(x[0]) == rows:
            return _from_rows(argument, x)
    if (
        x is None
        or isinstance(x, Mapping)
        or not hasattr(x, "__len__")
        or len(getattr(x, "shape", ())) > 2
    ):
        return Predictors(
            [], None, np.asarray(x, np.float64) if isinstance(x, np.ndarray) else x
        ), None
    if hasattr(x, "columns"):  # a table, whose columns the model takes by name
        with suppress(TypeError):
            columns = to_columns(argument, x)
            return Predictors(vectors(columns), None, x), columns
        return Predictors([], None, x), None
    columns = to_columns(argument, x)
    if columns.flat:
        return Predictors(vectors(columns), pack_one), columns
    matrix = columns.blocks[0][0]
    if rows is None or columns.count == rows:
        return Predictors(list(matrix), pack_rows), Columns(argument, matrix.T)
    return Predictors(vectors(columns), None, np.asarray(matrix, np.float64)), columns


def _from_rows(argument: str, x: Any) -> tuple[Predictors, Columns]:
    parts = [to_columns(f"{argument}[{j}]", part) for j, part in enumerate(x)]
    check_aligned(parts[0], parts[1:])
    columns = Columns(argument, np.empty((parts[0].rows, 0)))
    columns.blocks, columns.count = (
        tuple(block for part in parts for block in part.blocks),
        len(parts),
    )
    columns.index = next((part.index for part in parts if part.index is not None), None)
    return Predictors(vectors(columns), pack_rows), columns


def like(old: Predictors, new: Any) -> tuple[Predictors, Columns | None]:
    """New values in the form of those that a fit had. `Columns` have a column for each predictor."""
    if old.pack is None and isinstance(new, Columns):
        return Predictors(vectors(new), None, _as_given(new)), new
    if old.reader and not isinstance(new, Columns):
        new = old.reader(new)
    if isinstance(new, Columns):
        return Predictors(vectors(new), old.pack), new
    if old.pack is None:
        by_column = old.columns and np.shape(new)[1:] == (len(old.columns),)
        return to_predictors("new", new, len(new) if by_column else None)
    x, known = to_predictors("new", np.atleast_1d(new) if np.isscalar(new) else new, None)
    if len(x.columns) != len(old.columns) or x.pack is not old.pack:
        shape = "(n,)" if old.pack is pack_one else f"({len(old.columns)}, n)"
        raise ValueError(f"new must have shape {shape}, as x had")
    return x, known


def _as_given(columns: Columns) -> Any:
    """For a model that took a table or an (n, k) array."""
    if columns.names is None:
        return columns.take(slice(None))
    return make_table(dict(zip(columns.names, vectors(columns), strict=True)), columns.library)
