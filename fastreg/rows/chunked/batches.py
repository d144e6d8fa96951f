"""Reading one argument from start to end, a batch of rows at a time."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...data.lazy import lazy_library
from .parts import cut, length

#: Values in a batch: enough to hide the cost of Python, and few enough to hold several.
CELLS = 1 << 22
_LEAST_ROWS, _MOST_ROWS = 1 << 10, 1 << 20


def column_names(table: Any) -> list[Any]:
    """Return the names of a lazy table's columns, without reading it."""
    match lazy_library(table):
        case "polars":
            return table.collect_schema().names()
        case "pyarrow":
            return table.schema.names
    if not hasattr(table, "columns"):
        raise TypeError(f"with a formula, data must be a table, not {type(table).__name__}")
    return list(table.columns)


def batch_rows(value: Any, columns: list[Any] | None) -> int:
    """Return how many rows of an argument to read at a time."""
    if lazy_library(value):
        width = len(columns or column_names(value))
    else:
        width = int(np.prod(getattr(value, "shape", ())[1:]))
    rows = max(_LEAST_ROWS, min(CELLS // max(width, 1), _MOST_ROWS))
    return 1 << rows.bit_length() - 1  # Row groups are often a power of two as well.


def batches(value: Any, columns: list[Any] | None, rows: int) -> Iterator[Any]:
    """Yield batches of about that many rows or fewer, with only those columns if any are named."""
    match lazy_library(value):
        case "polars":
            is_all = columns is None or columns == column_names(value)
            yield from _from_polars(value if is_all else value.select(columns), rows)
        case "pyarrow":
            from .arrow import read_dataset

            yield from read_dataset(value, columns or value.schema.names, rows)
        case _:
            for start in range(0, length(value), rows):
                batch = cut(value, start, min(start + rows, length(value)))
                if isinstance(batch, np.memmap):
                    _advise(batch)
                yield batch


def _advise(batch: np.memmap[Any, Any]) -> None:
    """Let go of the pages that have been read, and have the system fetch the batch's."""
    mapping = getattr(batch, "_mmap", None)
    # The pages of a copy-on-write mapping may hold the only copy of the caller's changes.
    if mapping is None or batch.mode == "c" or not hasattr(mmap, "MADV_WILLNEED"):
        return
    origin = np.frombuffer(mapping, np.uint8).ctypes.data
    by_column = batch.ndim == 2 and abs(batch.strides[0]) < abs(batch.strides[1])
    with suppress(OSError):
        mapping.madvise(mmap.MADV_DONTNEED)
        for strip in batch.T if by_column else [batch]:
            low, high = (address - origin for address in byte_bounds(strip))
            low -= low % mmap.PAGESIZE
            mapping.madvise(mmap.MADV_WILLNEED, low, high - low)


def _from_polars(frame: Any, rows: int) -> Iterator[Any]:
    """Yield the batches of a LazyFrame from Polars's streaming engine."""
    import polars as pl

    try:
        yield from frame.collect_batches(chunk_size=rows, engine="streaming")
    except pl.exceptions.PolarsError as error:
        # It reads ahead, so the fault need not be in the chunk that the message will name.
        raise ValueError(f"Polars could not read these rows or later ones: {error}") from error
