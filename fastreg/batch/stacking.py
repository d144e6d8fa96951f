"""A batch's arrays as `Problems`: stacked along leading axes, or in groups."""

import math
from typing import Any

import numpy as np

from ..data.columns import Array, Columns, as_table, check_aligned, real_array, to_columns
from ..data.frames import is_structured
from ..data.groups import to_groups
from ..data.lazy import lazy_library
from ..support.checks import LONGEST
from .lazy import to_block, to_lazy, to_part
from .problems import Grouped, Stack

#: Values in a sparse matrix that a stack will take.
_MOST_EXPANDED = 1 << 26


def grouped(parts: dict[str, Columns | None], by: Any, data: Any) -> Grouped:
    """Return the problems of the keys in `by`, which may name columns of `data`."""
    groups, (first, *others) = to_groups(by, data), filter(None, parts.values())
    check_aligned(first, [*others, groups])
    if not len(groups.keys):
        raise ValueError("by has no keys: all are missing")
    return Grouped(parts, groups)


def to_array(argument: str, value: Any, lazy: bool = False) -> Array:
    """Return an argument of a stack as an array of real numbers, with any number of axes.

    If it may be `lazy`, a Dask array stays as it is.
    """
    if type(value) is np.ndarray and value.dtype == np.float64 and value.size < LONGEST:
        return value
    if isinstance(value, str):
        raise TypeError(f"{argument} can name a column only with a formula")
    if lazy and (array := to_lazy(argument, value)) is not None:
        return array
    if type(value).__module__.startswith("scipy.sparse"):
        if math.prod(value.shape) > _MOST_EXPANDED:
            raise ValueError(
                f"{argument} is sparse, and a stack would have to expand it to {value.shape}; "
                "give fr.ols a y of several columns, or pass by="
            )
        return to_columns(argument, value).take(slice(None)).reshape(value.shape)
    if not has_columns(argument, value):
        return real_array(argument, value)
    columns = to_columns(argument, value)
    return columns.take(slice(None)).reshape((-1,) if columns.flat else (columns.rows, -1))


def has_columns(argument: str, value: Any) -> bool:
    """Return whether `value` is a table, a series or a structured array."""
    if isinstance(value, np.ndarray | list | tuple):
        return is_structured(value)
    return as_table(argument, value) is not None


def stacked(
    arrays: dict[str, Array | None], shape: tuple[int, ...] = (), lazy: bool = False
) -> Stack:
    """Stack arrays of shape (..., rows, columns), whose leading axes broadcast with `shape`.

    If it may be `lazy`, a large array whose axes do not merge is left to be read in blocks.
    """
    given = {name: array for name, array in arrays.items() if array is not None}
    rows = given[first := next(iter(given))].shape[-2]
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
        if array.shape[:-2] != shape or type(array) is not np.ndarray or not array.strides[0]:
            array = _shared_or_spread(array, shape)
        count = math.prod(array.shape[:-2])
        parts[name] = to_part(
            name, to_block(array) if lazy else array.reshape(count, *array.shape[-2:])
        )
    return Stack(parts, shape)


def _shared_or_spread(array: Any, shape: tuple[int, ...]) -> Any:
    """Return one problem's matrix if all have the same, and else an array with the batch's axes."""
    stack = array.shape[:-2]
    if math.prod(stack) == 1:
        return np.asarray(array)
    if not lazy_library(array) and array.size and not any(array.strides[:-2]):
        return array[(0,) * len(stack)]
    return array if stack == shape else np.broadcast_to(array, shape + array.shape[-2:])


def to_column(argument: str, value: Any, lazy: bool = False) -> Array | None:
    """Return a value for each row, of shape (..., rows), as `stacked` takes it."""
    if value is None:
        return None
    array = to_array(argument, value, lazy)
    if not array.ndim:
        raise ValueError(f"{argument} must have a value for each row, not just {array}")
    return array[..., None]
