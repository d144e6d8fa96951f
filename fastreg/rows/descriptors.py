"""Telling kernels where arrays lie and how to read them.

It is done again for each pass, since the caller may have reshaped or resized an array in place.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastreg_kernels.engine.pair import Reader
from fastreg_kernels.engine.readers import BLOCK, READABLE, describe, reader
from fastreg_kernels.sparse.entries import expand

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from .base import DataChangedError


@cache
def reader_of(dtype: np.dtype[Any]) -> Reader:
    """Return how kernels read a dtype."""
    if dtype not in READABLE:
        raise DataChangedError
    digits = np.finfo(dtype if dtype.kind == "f" else np.float64).nmant
    return Reader(reader(dtype).address, digits, dtype.itemsize)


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
