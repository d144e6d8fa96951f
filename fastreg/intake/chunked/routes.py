"""A model's arguments as rows that are read in chunks."""

from functools import partial
from typing import Any

from ...data.columns import Columns, to_columns
from ...data.lazy import lazy_library
from ...rows.base import Rows
from ...rows.chunked.reader import Parts
from ...rows.chunked.rows import rows_of
from ...rows.chunked.runner import Build, PassRunner
from ...rows.memory import MemoryRows
from ..arrays import array_rows
from ..inputs import Inputs
from .readers import open_reader, role_arguments, roles_of, with_chunk_roles


def to_chunked_rows(inputs: Inputs, binomial: bool) -> Rows:
    """Return the rows of arrays or of a formula. A `binomial` response may hold labels."""
    X, y, roles, drop = inputs.X, inputs.y, inputs.given_roles(), inputs.drops_missing
    others = {"weights": inputs.weights, "offset": inputs.offset, **role_arguments(roles)}
    whole = "absorb" not in roles  # A chunked panel builds on the passes over chunks.
    if isinstance(X, str):
        from .formula import read_formula

        return read_formula(inputs, others, whole)
    for name, value in {"y": y, **others}.items():
        if isinstance(value, str) or (name == "y" and value is None):
            to_columns(name, value)  # It raises.
    is_mapped = not roles and not any(map(lazy_library, (X, y, inputs.weights, inputs.offset)))
    whole &= not is_mapped
    reader, head = open_reader({"X": X, "y": y, **others}, None, inputs.progress, whole)
    # These have no series, so a table of one column stands for one.
    flat = lazy_library(y) in ("polars", "pyarrow")
    build: Build = partial(_from_arrays, inputs.intercept, drop, flat, tuple(roles))
    if binomial:
        from .levels import for_binomial

        build = for_binomial(reader, head, build)
    rows = rows_of(PassRunner(reader, build, head))
    if is_mapped:  # Such files can also be read in place, as reports and plots do.
        mapped = array_rows(X, y, inputs.intercept, inputs.weights, inputs.offset, drop)
        rows.x, rows.y, rows.weights, rows.offset = mapped.parts
    return rows


def _from_arrays(
    intercept: bool, drop: bool, flat: bool, roles: tuple[str, ...], parts: Parts
) -> Rows:
    """Return one chunk's rows from its parts of X, y and the other columns."""
    y: Columns = to_columns("y", parts["y"])
    y.flat |= flat and y.count == 1
    rows = array_rows(parts["X"], y, intercept, parts.get("weights"), parts.get("offset"), drop)
    return with_chunk_roles(rows, roles_of(parts, roles))


def _from_design(drop: bool, parts: Parts) -> Rows:
    """Return one chunk's rows from its part of X alone."""
    return MemoryRows(to_columns("X", parts["X"]), intercept=True, drop=drop)


def to_chunked_design(X: Any, drop: bool, progress: Any) -> Rows:
    """Return the rows of some columns, with an intercept and no response."""
    reader, head = open_reader({"X": X}, None, progress, True)
    return rows_of(PassRunner(reader, partial(_from_design, drop), head))
