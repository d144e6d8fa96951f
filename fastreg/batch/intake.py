"""The `Inputs` of a batch of models that have a design, as a stack or as groups."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, distinct_names, to_columns
from ..data.frames import is_structured
from ..data.groups import MOST_NAMES, to_groups
from ..data.lazy import check_in_memory, lazy_library
from ..data.outcomes import to_successes
from ..data.units import in_units_of, units_of
from ..intake.arguments import to_rows
from ..intake.inputs import Inputs, check_options
from ..support.types import KeysLike
from .arguments import apply_mask
from .axes import PLAIN, Axes, Axis, Dimensions, check_labels
from .lazy import LazyBlock, to_part
from .problems import Problems, Stack
from .stacking import grouped, has_columns, stacked, to_array, to_column
from .subsets import with_response


class Arrangement(NamedTuple):
    """The arguments that say what a batch's problems are. They have the meanings of `batch.ols`."""

    by: KeysLike | None
    dim: Any
    mask: Any
    responses: Any

    def check(self, model: Any) -> None:
        """Raise unless they suit each other, and a `model` or design that may be a formula."""
        if self.by is not None and (self.dim is not None or self.responses is not None):
            name = "responses" if self.dim is None else "dim"
            raise ValueError(f"{name} is for a stack, so it cannot be given with by")
        if not isinstance(model, str):
            if self.responses is not None:
                raise ValueError('responses goes with a formula, such as "~ x"; with arrays, use y')
        elif self.by is None and self.responses is None:
            raise ValueError(
                "by is needed with a formula, to say which rows belong to each fit; or give a "
                'stack of responses, with a formula such as "~ x"'
            )


def to_problems(
    inputs: Inputs, arrangement: Arrangement, binomial: bool = False
) -> tuple[Problems, bool]:
    """Return the problems, with parts X, y, weights and offset, and whether to add an intercept.

    A `binomial` response may be labels of two levels or, in a formula, counts in `cbind`.
    """
    intercept = check_options(inputs.intercept, inputs.missing)
    by, dim, mask, responses = arrangement
    arrangement.check(inputs.X)
    problems: Problems
    if by is not None:
        problems, intercept = _to_groups(inputs, by, binomial)
    elif responses is not None:
        problems, intercept = _with_shared_design(inputs, responses, dim, binomial)
    else:
        problems = _to_stack(inputs, dim, binomial)
    apply_mask(mask, problems)
    return problems, intercept


def _to_groups(inputs: Inputs, by: Any, binomial: bool) -> tuple[Problems, bool]:
    inputs = replace(inputs, X=_without_keys(inputs.X, by))
    if isinstance(inputs.X, str):  # A formula's lags need the groups too.
        check_in_memory("a batch", inputs.y)
        by = to_groups(by, inputs.y)
    rows = to_rows(
        inputs,
        response="binomial" if binomial else "single",
        in_memory="a batch",
        assume_complete=True,
        by=by,
    )
    parts = {"X": rows.x, "y": rows.y, "weights": rows.weights, "offset": rows.offset}
    return grouped(parts, by, rows.x.table), rows.intercept


def _with_shared_design(
    inputs: Inputs, responses: Any, dim: Any, binomial: bool
) -> tuple[Stack, bool]:
    """Return a stack of responses on the design of a formula that has no left side."""
    formula, table, response = with_response(str(inputs.X), inputs.y)
    named = {
        k: v if isinstance(v := getattr(inputs, k), str) else None for k in ("weights", "offset")
    }
    rows = to_rows(replace(inputs, X=formula, y=table, **named), in_memory="a batch")  # type: ignore[arg-type]
    x, weights, offset = rows.x, inputs.weights, inputs.offset
    check_responses(responses, dim, x.rows)
    weights = rows.weights.vector() if rows.weights else weights
    offset = None if named["offset"] else offset
    design = x.take(slice(None))[None] if x.count else np.empty((1, x.rows, 0))
    given = replace(inputs, X=design, y=responses, weights=weights, offset=offset)
    stack = _to_stack(given, dim, binomial, {"n": Axis("data", None, x.index)})
    if offset is not None:
        x.spec.offset = True
    if rows.offset:
        stack = _plus_offset(stack, rows.offset.take(slice(None)))
    part, stack.formula = stack.parts["X"], (x, inputs.y, response)
    part.names, part.spec, part.table, part.library = x.names, x.spec, x.table, x.library
    return stack, rows.intercept


def _plus_offset(stack: Stack, column: Array) -> Stack:
    """Return the stack with a column added to any offset that it has."""
    block: Any = column[None]
    if given := stack.parts.get("offset"):
        own = given.blocks[0][0]
        block = LazyBlock(own.array + column) if type(own) is LazyBlock else own + column
    return stack.with_parts(stack.parts | {"offset": to_part("offset", block)})


def check_responses(responses: Any, dim: Any, rows: int) -> None:
    """Raise unless a stack of responses has a value for each of a formula's rows."""
    named = Dimensions.of(responses, dim)
    shape = getattr(responses, "shape", None) or to_array("responses", responses).shape
    if len(shape) < 2 or (responses.sizes[named.rows] if named else shape[-1]) != rows:
        raise ValueError(
            f"responses must have the shape (problems, {rows}), with a value for each row of data, "
            f"but has {tuple(shape)}"
        )


def label_stack(stack: Stack, axes: Axes, named: Dimensions | None) -> None:
    """Give a stack the labels that `check_labels` found, and the layout of an xarray response."""
    stack.label(axes)
    if named:
        stack.coordinates = named.coordinates()
        if named.row_axis is not None:
            stack.row_axis = named.row_axis + len(stack.shape) - len(named.batch)


def _to_stack(inputs: Inputs, dim: Any, binomial: bool, known: Axes | None = None) -> Stack:
    """Return a stack of arrays. The rows' labels are `known` if the design is a formula's."""
    X, y, weights, offset = inputs.X, inputs.y, inputs.weights, inputs.offset
    if named := Dimensions.of(y, dim):
        X, y = X if known else named.arrange("X", X, "np"), named.arrange("y", y)
        weights, offset = named.arrange("weights", weights), named.arrange("offset", offset)
    has_labels = binomial and getattr(getattr(y, "dtype", None), "kind", "O") not in "biuf"
    design = to_array("X", X, lazy=True)
    response = to_column("y", to_successes(y) if has_labels else y, lazy=True)
    if response is None or not design.ndim:
        raise ValueError(f"{'X' if not design.ndim else 'y'} must be an array")
    rows = response.shape[-2]
    like_y = design.ndim > 1 and design.shape == response.shape[:-1] and design.shape[-2] != rows
    flat = design.ndim == 1 or (like_y and not known)
    if flat:
        design = design[..., None]
    if not (design.shape[-1] or known):
        raise ValueError("X is empty: it has 0 columns")
    if offset is not None:
        offset = in_units_of(offset, units_of(y))
    given = {"X": X, "y": y, "weights": weights, "offset": offset}
    arrays: dict[str, Array | None] = {"X": design, "y": response}
    for name in "weights", "offset":
        if given[name] is not None:
            arrays[name] = to_column(name, given[name], lazy=True)
    stack = stacked(arrays, lazy=True)
    if PLAIN.issuperset(map(type, given.values())) and not (known or is_structured(X)):
        return stack
    axes = {name: (value, "n") for name, value in given.items()}
    label_stack(stack, check_labels(axes | {"X": (X, "n" if flat else "np")}, known), named)
    for name, part in stack.parts.items():
        part.units = units_of(given[name])
    part = stack.parts["X"]
    if not lazy_library(X) and has_columns("X", X):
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
