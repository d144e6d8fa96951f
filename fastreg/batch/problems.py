"""The rows of many problems, stacked or in groups, left where they lie."""

import copy
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg_kernels.batch.rows import pick_sparse, picker

from ..data.columns import (
    Array,
    Columns,
    as_table,
    check_aligned,
    distinct_names,
    real_array,
    to_columns,
)
from ..data.frames import is_structured
from ..data.groups import MOST_NAMES, Groups, to_groups
from ..data.keys import key_list
from ..data.outcomes import to_successes
from ..data.sparse import Sparse
from ..intake.arguments import to_rows
from ..intake.inputs import Inputs, check_options
from ..rows.memory import DataChangedError
from .axes import Axes, check_labels, check_rows, row_index

#: Values in a sparse matrix that a stack will take.
_MOST_EXPANDED = 1 << 26


class Problems:
    """Each part is an argument, and its blocks are read in order.

    For groups, they have a row for each of the caller's. For a stack, each has the shape
    (problems, rows, columns), with a first axis of 1 if all problems share it.
    """

    def __init__(
        self, parts: dict[str, Columns | None], shape: tuple[int, ...], groups: Groups | None
    ) -> None:
        self.parts = {name: part for name, part in parts.items() if part is not None}
        self.shape, self.count, self.groups = shape, math.prod(shape), groups
        #: The labels of a stack.
        self.axes: Axes = {}
        #: In the caller's arrays: of each problem in a stack, or of all the groups.
        self.rows = next(iter(self.parts.values())).rows
        # Views, since the caller could reshape its own arrays.
        self.blocks = [
            (block if isinstance(block, Sparse) else block.view(), count)
            for part in self.parts.values()
            for block, count in part.blocks
        ]
        self.columns = sum(count for _, count in self.blocks)

    @property
    def starts(self) -> Array:
        """Where each problem begins and the last one ends, with their rows laid end to end."""
        return self.groups.starts if self.groups else np.arange(self.count + 1) * self.rows

    @property
    def total(self) -> int:
        return len(self.groups.order) if self.groups else self.count * self.rows

    @property
    def most_rows(self) -> int:
        return int(np.diff(self.groups.starts).max(initial=1)) if self.groups else self.rows

    @property
    def library(self) -> str | None:
        return next(filter(None, (part.library for part in self.parts.values())), None)

    def label(self, axes: Axes) -> None:
        """Keep the labels that `check_labels` found on a stack's arguments."""
        self.axes, index = axes, row_index(axes)
        for part in self.parts.values():
            part.index = index

    def check_aligned(self, others: Sequence[Any]) -> None:
        """Raise unless more arguments, such as clusters, have these rows and their labels."""
        if self.groups:
            first, *rest = self.parts.values()
            check_aligned(first, [*rest, *others])
        else:
            check_rows(next(iter(self.parts)), self.rows, others, self.axes)

    def first_column(self, name: str) -> int:
        """Among all that are read, or -1 if there is no such part."""
        if name not in self.parts:
            return -1
        return sum(part.count for part in list(self.parts.values())[: list(self.parts).index(name)])

    def without(self, name: str) -> "Problems":
        return Problems({**self.parts, name: None}, self.shape, self.groups)

    def is_shared(self, name: str) -> bool:
        return not self.groups and all(len(block) == 1 for block, _ in self.parts[name].blocks)

    def table(self) -> Array:
        """The `blocks` of `fastreg_kernels.batch.job.Job`."""
        fields = []
        for block, count in self.blocks:
            if _shape(block) not in self._shapes(count):
                raise DataChangedError
            if isinstance(block, Sparse):
                fields += [pick_sparse.address, block.description.ctypes.data, 0, 0, 0, count, 0]
                continue
            if self.groups:
                strides = [0, block.strides[0], block.strides[-1]]
            else:
                strides = [block.strides[0] if len(block) > 1 else 0, *block.strides[1:]]
            packed = not self.groups and block.dtype == np.float64 and block[0].flags.c_contiguous
            fields += [picker(block.dtype).address, block.ctypes.data, *strides, count, packed]
        return np.array(fields, np.int64)

    def _shapes(self, count: int) -> list[tuple[int, ...]]:
        """Those that the kernels can take for a block of so many columns."""
        if self.groups:
            return [(self.rows, count), *[(self.rows,)] * (count == 1)]
        return [(problems, self.rows, count) for problems in (1, self.count)]

    def rows_of(self, b: int) -> Any:
        """What to index a block with."""
        if self.groups:
            return self.groups.order[self.groups.starts[b] : self.groups.starts[b + 1]]
        return b

    def one(self, b: int) -> dict[str, Columns]:
        """The arguments of problem b, each in its own dtype."""
        rows, found = self.rows_of(b), {}
        for name, part in self.parts.items():
            shared = self.is_shared(name)
            blocks = [(_pick(block, 0 if shared else rows), count) for block, count in part.blocks]
            columns = found[name] = Columns(part.argument, np.empty((0, 0)))
            columns.rows = len(rows) if self.groups else self.rows
            columns.blocks, columns.count, columns.flat = tuple(blocks), part.count, part.flat
            columns.names, columns.library = part.names, part.library
        return found

    def only(self, b: int) -> "Problems":
        """A batch of just that problem, whose rows stay where they are."""
        other, groups = copy.copy(self), self.groups
        other.shape, other.count = (1,), 1
        if groups:
            rows = self.rows_of(b)
            other.groups = groups._replace(order=rows, starts=np.array([0, len(rows)]))
        else:
            other.blocks = [(x[b : b + 1] if _shape(x)[0] > 1 else x, n) for x, n in self.blocks]
        return other

    def in_rows(self, values: Array) -> Array:
        """From the problems' rows laid end to end, to the shape and order of the caller's y."""
        if not self.groups:
            return values.reshape(*self.shape, self.rows, *values.shape[1:])
        result = np.full((self.rows, *values.shape[1:]), np.nan)
        result[self.groups.order] = values
        return result

    def end_to_end(self, name: str) -> Array:
        """A copy of a part of one column, with the problems' rows laid end to end."""
        block = self.parts[name].blocks[0][0]
        if self.groups:
            return block[self.groups.order].astype(np.float64).ravel()
        return np.broadcast_to(block, (self.count, self.rows, 1)).astype(np.float64).ravel()

    def describe(self, b: int) -> str:
        if self.groups:
            return f"group {key_list(self.groups.keys[b : b + 1])[0]!r}"
        return f"problem {', '.join(map(str, np.unravel_index(b, self.shape)))}"


def _pick(block: Any, rows: Any) -> Array:
    """`take` is the faster, but first copies all of an array that is not contiguous."""
    quick = np.ndim(rows) and not isinstance(block, Sparse) and block.flags.c_contiguous
    return block.take(rows, axis=0) if quick else block[rows]


def _shape(block: Any) -> tuple[int, ...]:
    return (block.rows, block.width) if isinstance(block, Sparse) else block.shape


def grouped(parts: dict[str, Columns | None], by: Any, data: Any) -> Problems:
    groups, (first, *others) = to_groups(by, data), filter(None, parts.values())
    check_aligned(first, [*others, groups])
    if not len(groups.keys):
        raise ValueError("by has no keys: all are missing")
    return Problems(parts, (len(groups.keys),), groups)


def to_array(argument: str, value: Any) -> Array:
    if isinstance(value, str):
        raise TypeError(f"{argument} can name a column only with a formula and by=")
    if type(value).__module__.startswith("scipy.sparse"):
        if math.prod(value.shape) > _MOST_EXPANDED:
            raise ValueError(
                f"{argument} is sparse, and a stack would have to expand it to {value.shape}; "
                "give fr.ols a y of several columns, or pass by="
            )
        return to_columns(argument, value).take(slice(None)).reshape(value.shape)
    if not _has_columns(argument, value):
        return real_array(argument, value)
    columns = to_columns(argument, value)
    return columns.take(slice(None)).reshape((-1,) if columns.flat else (columns.rows, -1))


def _has_columns(argument: str, value: Any) -> bool:
    """Return whether `value` is a table, a series or a structured array."""
    if isinstance(value, np.ndarray | list | tuple):
        return is_structured(value)
    return as_table(argument, value) is not None


def stacked(arrays: dict[str, Array | None], shape: tuple[int, ...] = ()) -> Problems:
    """From arrays of shape (..., rows, columns) whose leading axes broadcast, with `shape` too."""
    given = {name: array for name, array in arrays.items() if array is not None}
    first, rows = next((name, array.shape[-2]) for name, array in given.items())
    for name, array in given.items():
        if array.shape[-2] != rows:
            raise ValueError(
                f"{name} has {array.shape[-2]} rows in each problem, but {first} has {rows}"
            )
        try:
            own = array.shape[:-2]
            shape = own if shape in ((), own) else np.broadcast_shapes(shape, own)
        except ValueError:
            raise ValueError(
                f"{name} holds a stack of shape {array.shape[:-2]}, which does not match {shape}"
            ) from None
    if not shape:
        raise ValueError(
            "y holds just one problem; give it the shape (problems, rows), or pass by="
        )
    if not rows * math.prod(shape):
        raise ValueError(f"{first} is empty: it has {math.prod(shape)} problems of {rows} rows")
    parts: dict[str, Columns | None] = {}
    for name, array in given.items():
        count, stack = array.shape[-1], array.shape[:-2]
        if array.size and not any(array.strides[:-2]):
            array, stack = array[(0,) * len(stack)], ()
        if math.prod(stack) != 1 and stack != shape:
            array, stack = np.broadcast_to(array, (*shape, rows, count)), shape
        part = parts[name] = Columns(name, np.empty((rows, 0)))
        part.blocks, part.count = ((array.reshape(math.prod(stack), rows, count), count),), count
        part.flat = name in ("y", "weights", "offset", "clusters")
    return Problems(parts, shape, None)


def to_column(argument: str, value: Any) -> Array | None:
    """A value for each row, of shape (..., rows), as `stacked` takes it."""
    if value is None:
        return None
    array = to_array(argument, value)
    if not array.ndim:
        raise ValueError(f"{argument} must have a value for each row, not just {array}")
    return array[..., None]


def _without_keys(X: Any, by: Any) -> Any:
    """In a formula, "." does not stand for the columns that hold the keys."""
    if not isinstance(X, str) or not re.search(r"[~+(\s]\.(?![\w.])", X):
        return X
    names = [by] if isinstance(by, str) else by if isinstance(by, list | tuple) else []
    if len(names) > MOST_NAMES or not all(isinstance(name, str) for name in names):
        return X
    return type(X)(X + "".join(f" - `{name}`" for name in names))


def linear_problems(
    X: Any,
    y: Any,
    by: Any,
    intercept: Any,
    weights: Any,
    offset: Any,
    missing: Any,
    binomial: bool = False,
) -> tuple[Problems, bool]:
    """For the models with a design. Also returns whether there is an intercept."""
    intercept = check_options(intercept, missing)
    if by is not None:
        inputs = Inputs(
            X=_without_keys(X, by),
            y=y,
            intercept=intercept,
            weights=weights,
            offset=offset,
            missing=missing,
        )
        source = to_rows(
            inputs,
            response="binomial" if binomial else "single",
            in_memory="a batch",
            assume_complete=True,
            by=by,
        )
        parts = {"X": source.x, "y": source.y, "weights": source.weights, "offset": source.offset}
        return grouped(parts, by, source.x.table), source.intercept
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
    others = {"weights": to_column("weights", weights), "offset": to_column("offset", offset)}
    problems = stacked({"X": design, "y": response, **others})
    vectors = {"y": (y, "n"), "weights": (weights, "n"), "offset": (offset, "n")}
    problems.label(check_labels({"X": (X, "n" if flat else "np"), **vectors}))
    part = problems.parts["X"]
    if _has_columns("X", X):
        if (columns := to_columns("X", X)).count == part.count:
            part.names, part.library = columns.names, columns.library
    elif "p" in problems.axes and (labels := problems.axes["p"].labels) is not None:
        part.names = distinct_names("X", labels)
    return problems, intercept
