"""Telling kernels where arrays lie and how to read them.

It is done again for each pass, since the caller may have reshaped or resized an array in place.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastreg_kernels.engine.layout import UNREFINED, Layout
from fastreg_kernels.engine.pair import DESCRIPTORS, Reading
from fastreg_kernels.engine.readers import BLOCK, READABLE, READER, describe, reader
from fastreg_kernels.linear import streaming
from fastreg_kernels.sparse.entries import expand

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from .base import DataChangedError, Rows

#: The second of a `Pair` that has only one array.
NO_ARRAY: tuple[Any, ...] = (b"", Reading(0, 0, 1), 0, 0)


@cache
def reader_of(dtype: np.dtype[Any]) -> Reading:
    """Return how kernels read a dtype."""
    if dtype not in READABLE:
        raise DataChangedError
    digits = np.finfo(dtype if dtype.kind == "f" else np.float64).nmant
    return Reading(reader(dtype).address, digits, dtype.itemsize)


@lru_cache(maxsize=256)
def summing_plan(
    layout: Layout, dtype: np.dtype[Any], as_dd: bool
) -> tuple[Layout, Reading, int] | None:
    """Return the layout, X's reader and the floats of `sweep_pair`'s work for a streamed step.

    It is None if the rows have weights, an offset or missing values, or if their dtype has no
    reader that sums as it reads. With `as_dd` the sums are in double-double.
    """
    found = streaming.READERS.get((dtype, as_dd, layout.filled > layout.p))
    if not (found and layout.plain and layout.k == 1):
        return None
    summing = Reading(found.address, 0, dtype.itemsize)
    return streaming.unpadded(layout), summing, DESCRIPTORS + layout.work_size


def describe_places(places: list[tuple[Columns, int]], rows: int) -> Array:
    """Return the descriptors of some columns, each given with its first column in a tile."""
    size = 1  # for the counters of a small pass
    for columns, _ in places:
        size += len(columns.blocks)
    descriptors = np.zeros(BLOCK * size, np.int64)
    for columns, first in places:
        for array, count in columns.blocks:
            address, digits, _ = reader_of(array.dtype)
            if type(array) is Sparse:
                address = expand.address
                array = as_strided(array.description, (rows, count), (0, 0))
            if not describe(descriptors, array, address, digits, first, rows, count):
                raise DataChangedError
            first += count
    return descriptors


def summing_descriptors(rows: Rows, state: Array) -> Array | None:
    """Return descriptors whose readers sum X·coef as they read, or None if there are none."""
    layout, x = rows.layout, rows.x
    if x.sparse or rows.absorbed or not x.blocks:
        return None
    as_dd = state.item(layout.moved) != UNREFINED
    plans = [summing_plan(layout, block.dtype, as_dd) for block, _ in x.blocks]
    if None in plans:
        return None
    descriptors = rows.block_descriptors()
    for b, found in enumerate(plans):
        descriptors[1 + BLOCK * b + READER] = found and found[1].address
    return descriptors
