"""The data of a nonlinear fit as rows in chunks, whose X holds the predictors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...data.columns import to_columns, to_vector
from ...data.lazy import NeedsMemoryError
from ...rows.base import Rows
from ...rows.chunked.reader import Parts
from ...rows.chunked.rows import ChunkedRows
from ...rows.chunked.runner import PassRunner
from ...tape.model import Predictors, pack_one, pack_rows
from ..chunked.readers import open_reader
from .predictors import join_columns, to_predictors, vectors


class _Named(NDArrayOperatorsMixin, dict[str, Any]):
    """The stand-in for a table, with which a model that takes one is traced."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __array_ufunc__(self, *_: Any, **__: Any) -> Any:
        raise TypeError(
            "x is a lazy table, so the model must take its columns by name, as in "
            f"x[{next(iter(self))!r}], and cannot compute with the whole of it"
        )


class _Matrix:
    """The stand-in for an (n, k) matrix, with which a model that takes one is traced."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self.T = tuple(columns)

    def __getitem__(self, place: Any) -> Any:
        rows, column = place
        if rows not in (slice(None), Ellipsis):
            raise IndexError("only whole columns can be traced")
        return self.T[column]


def pack_named(names: Sequence[str], columns: Sequence[Any]) -> Any:
    """Return x for a model of a table."""
    return _Named(zip(names, columns, strict=True))


def pack_matrix(columns: Sequence[Any]) -> Any:
    """Return x for a model of an (n, k) matrix."""
    return np.column_stack(columns) if isinstance(columns[0], np.ndarray) else _Matrix(columns)


def _from_arrays(drop: bool, parts: Parts) -> Rows:
    """Return one chunk's rows, from its pieces of x, y and the weights."""
    if "x" in parts:
        x: Any = to_columns("x", parts["x"])
    else:
        x = to_predictors("x", [part for name, part in parts.items() if "[" in name], None)[1]
    return join_columns(x, to_vector("y", parts["y"]), parts.get("weights"), drop)


def read_arrays(
    x: Any, y: Any, weights: Any, drop: bool, progress: Any
) -> tuple[Predictors, ChunkedRows]:
    """Return x and the rows. A matrix is (k, n) unless only (n, k) agrees with y, as in memory."""
    several = isinstance(x, list | tuple) and x and hasattr(x[0], "shape") and x[0].ndim == 1
    shape: Any = x.shape if hasattr(x, "dtype") else ()
    by_row = len(shape) == 2 and shape[1] == getattr(y, "shape", (None,))[0]
    given = (
        {f"x[{j}]": part for j, part in enumerate(x)} if several else {"x": x.T if by_row else x}
    )
    reader, head = open_reader({**given, "y": y, "weights": weights}, None, progress)
    rows = ChunkedRows(PassRunner(reader, partial(_from_arrays, drop), head))
    own = rows.head.x
    if several or by_row or own.flat:
        return Predictors(vectors(own), pack_one if own.flat else pack_rows), rows
    return table_predictors(vectors(own), own.names), rows


def table_predictors(columns: list[Any], names: tuple[str, ...] | None) -> Predictors:
    """Return the x of a lazy table or, if it has no names, of a lazy (n, k) matrix."""
    pack = partial(pack_named, names) if names else pack_matrix
    return Predictors(columns, pack, None, partial(to_columns, "new", select=names))


def _from_table(left: Any, model: Any, weights: Any, drop: bool, parts: Parts) -> Rows:
    """Return one chunk's rows, from its piece of a formula's table."""
    from ...data.table import Table
    from ...formula.model_frame import to_named
    from .formula import is_response_by_row, read_columns, read_response

    table = Table("data", parts["data"])
    if not is_response_by_row(left, table):
        raise NeedsMemoryError.of("a response that depends on other rows")
    weights = to_named("weights", parts.get("weights", weights), table)
    return join_columns(
        read_columns(model.units, model.times, table), read_response(left, table), weights, drop
    )


def read_table(
    formula: str, data: Any, start: Any, fixed: Any, weights: Any, drop: bool, progress: Any
) -> tuple[Any, Predictors, ChunkedRows]:
    """Return the model that a formula stands for, its x, and the rows of a lazy table."""
    from ..chunked.formula import open_table
    from . import formula as nonlinear

    named = weights if isinstance(weights, str) else None
    names = {*nonlinear.names_in(formula), *filter(None, [named])}
    others = {} if named else {"weights": weights}
    reader, head, table = open_table("data", data, names, others, progress)
    left, model = nonlinear.read_sides(formula, table, start, fixed)
    build = partial(_from_table, left, model, named, drop)
    rows = ChunkedRows(PassRunner(reader, build, head))
    return model, nonlinear.formula_predictors(model, rows.head.x), rows
