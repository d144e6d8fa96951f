"""The `Inputs` of a batch of models that have a design, as a stack or as groups."""

import re
from dataclasses import replace
from typing import Any

from ..data.columns import distinct_names, to_columns
from ..data.frames import is_structured
from ..data.groups import MOST_NAMES
from ..data.outcomes import to_successes
from ..data.units import in_units_of, units_of
from ..intake.arguments import to_rows
from ..intake.inputs import Inputs, check_options
from ..support.types import KeysLike
from .axes import PLAIN, check_labels
from .problems import Problems, Stack, grouped, has_columns, stacked, to_array, to_column


def to_problems(
    inputs: Inputs, by: KeysLike | None, binomial: bool = False
) -> tuple[Problems, bool]:
    """Return the problems, with parts X, y, weights and offset, and whether to add an intercept.

    A `binomial` response may be labels of two levels or, in a formula, counts in `cbind`.
    """
    intercept = check_options(inputs.intercept, inputs.missing)
    if by is None:
        return _to_stack(inputs, binomial), intercept
    rows = to_rows(
        replace(inputs, X=_without_keys(inputs.X, by)),
        response="binomial" if binomial else "single",
        in_memory="a batch",
        assume_complete=True,
        by=by,
    )
    parts = {"X": rows.x, "y": rows.y, "weights": rows.weights, "offset": rows.offset}
    return grouped(parts, by, rows.x.table), rows.intercept


def _to_stack(inputs: Inputs, binomial: bool) -> Stack:
    X, y, weights, offset = inputs.X, inputs.y, inputs.weights, inputs.offset
    if isinstance(X, str):
        raise ValueError("by is needed with a formula, to say which rows belong to each fit")
    design, response = to_array("X", X), to_column("y", to_successes(y) if binomial else y)
    if response is None or not design.ndim:
        raise ValueError(f"{'X' if not design.ndim else 'y'} must be an array")
    rows = response.shape[-2]
    flat = design.ndim == 1 or (design.shape == response.shape[:-1] and design.shape[-2] != rows)
    if flat:
        design = design[..., None]
    if not design.shape[-1]:
        raise ValueError("X is empty: it has 0 columns")
    if offset is not None:
        offset = in_units_of(offset, units_of(y))
    others = {"weights": to_column("weights", weights), "offset": to_column("offset", offset)}
    stack = stacked({"X": design, "y": response, **others})
    given = {"X": X, "y": y, "weights": weights, "offset": offset}
    if PLAIN.issuperset(map(type, given.values())) and not is_structured(X):
        return stack
    axes = {name: (value, "n") for name, value in given.items()}
    stack.label(check_labels(axes | {"X": (X, "n" if flat else "np")}))
    for name, part in stack.parts.items():
        part.units = units_of(given[name])
    part = stack.parts["X"]
    if has_columns("X", X):
        if (columns := to_columns("X", X)).count == part.count:
            part.names, part.library = columns.names, columns.library
    elif "p" in stack.axes and (labels := stack.axes["p"].labels) is not None:
        part.names = distinct_names("X", labels)
    return stack


def _without_keys(X: Any, by: Any) -> Any:
    """Return a formula whose "." does not stand for the columns that hold the keys."""
    if not isinstance(X, str) or not re.search(r"[~+(\s]\.(?![\w.])", X):
        return X
    names = [by] if isinstance(by, str) else by if isinstance(by, list | tuple) else []
    if len(names) > MOST_NAMES or not all(isinstance(name, str) for name in names):
        return X
    return type(X)(X + "".join(f" - `{name}`" for name in names))
