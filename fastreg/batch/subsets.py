"""One group's rows of the caller's own tables and vectors, for that group's single fit."""

from collections.abc import Mapping
from typing import Any

from ..data.columns import Array, Columns
from ..data.labels import take_rows


def attach_formula(part: Columns, whole: Columns, rows: Array | slice) -> None:
    """Give some `rows` of a formula's design that formula, and their own rows of its table.

    A fit to `part` then has the terms, levels and bases that were learnt from the `whole` table.
    """
    from ..data.table import Table

    part.spec = whole.spec
    part.index = None if whole.index is None else whole.index[rows]
    if Table("data", whole.table).rows != whole.rows:
        part.table = whole.table  # It has changed, and whatever reads it will say so.
        return
    if isinstance(whole.table, Mapping):
        part.table = {
            name: take_rows(column, rows) if _has_rows(column, whole.rows) else column
            for name, column in whole.table.items()
        }
    else:
        part.table = take_rows(whole.table, rows)
    table, part.inputs = Table("data", part.table), {}
    for name, column in (whole.inputs or {}).items():
        own = take_rows(column, rows)
        # A column is held in another form if only the other groups have its missing values.
        held = table.variable(name, "the formula").held if name in table.keys else own
        part.inputs[name] = own if type(own) is type(held) else held


def _has_rows(column: Any, rows: int) -> bool:
    """Return whether an entry of a dict has a value for each row."""
    if isinstance(column, str | bytes | Mapping) or getattr(column, "ndim", 1) == 0:
        return False
    return hasattr(column, "__len__") and len(column) == rows
