"""The data behind a fit, as the caller knows them. Reports see a source only through here."""

from typing import Any

import numpy as np

from ..data.columns import Array, Columns, as_table
from ..engine.source import Source


def whole_table(source: Source) -> Any:
    """The caller's table as a narwhals frame, if the fit was made from a formula. Else None."""
    table = getattr(source.x, "table", None)
    return None if table is None else as_table("data", table)


def library_of(source: Source) -> str:
    if (table := whole_table(source)) is not None:
        return table.implementation.value
    return source.x.library or (source.y and source.y.library) or "pandas"


def index_of(source: Source) -> Any:
    """The pandas index of the rows, or None."""
    import narwhals as nw

    if (table := whole_table(source)) is not None:
        return nw.maybe_get_index(table)
    parts = source.x, source.y, source.weights, source.offset
    return next((part.index for part in parts if part and part.index is not None), None)


def named_columns(columns: Columns, names: tuple[str, ...] | None = None) -> dict[str, Array]:
    """Views of each column, called x1, x2, ... if they have no names."""
    views = [view for block, _ in columns.blocks for view in np.atleast_2d(block[:].T)]
    names = names or columns.names or tuple(f"x{j + 1}" for j in range(len(views)))
    return dict(zip(names, views, strict=True))


def responses_of(source: Source) -> Array:
    """A column for each response. For a multinomial, each holds the class's position."""
    assert source.y is not None
    return source.y.take(slice(None))


def rows_in_fit(source: Source, resid: Array) -> Array:
    """Whether each row has a positive weight and no missing value."""
    present = ~np.isnan(resid if resid.ndim == 1 else resid[:, 0])
    return present & (source.row_weights() > 0) if source.weights else present
