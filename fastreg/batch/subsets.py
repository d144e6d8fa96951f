"""One problem's part of the caller's own table, for that problem's single fit after a formula."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.columns import Array, Columns, as_table
from ..data.frames import is_structured
from ..data.labels import take_rows
from ..data.lazy import check_in_memory
from ..data.new_tables import extend_table, free_names


def with_response(formula: str, data: Any) -> tuple[str, Any, str]:
    """Give a formula a left side. Return it, a table with that column of zeros, and its name."""
    from ..data.table import Table

    if not formula.lstrip().startswith("~"):
        raise ValueError(
            f'with responses, a formula has no left side, as in "~ x", but got {formula!r}'
        )
    check_in_memory("a batch", data)
    table = Table("data", data)
    name = free_names(["y"], [*table.keys, *re.findall(r"\w+", formula)])[0]
    return f"{name} {formula.strip()}", _with_column(data, name, np.zeros(table.rows)), name


def _with_column(table: Any, name: str, values: Array) -> Any:
    if is_structured(table):
        table = {field: table[field] for field in table.dtype.names}
    if isinstance(table, Mapping):
        return {**table, name: values}
    return extend_table(as_table("data", table), {name: values})


def with_own_response(design: Columns, data: Any, name: str, y: Array) -> Columns:
    """Return a stack's design, with one problem's response in its table in place of the zeros."""
    own = copy.copy(design)
    own.table, own.inputs = _with_column(data, name, y), {**(design.inputs or {}), name: y}
    return own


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
