"""Reading one argument from start to end, a batch of rows at a time."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..data.lazy import lazy_library
from .parts import cut, length

#: Values in a batch: enough to hide the cost of Python, and few enough to hold several.
CELLS = 1 << 22
_LEAST_ROWS, _MOST_ROWS = 1 << 10, 1 << 20


def column_names(table: Any) -> list[Any]:
    """Of a lazy table, without reading it."""
    match lazy_library(table):
        case "polars":
            return table.collect_schema().names()
        case "pyarrow":
            return table.schema.names
    if not hasattr(table, "columns"):
        raise TypeError(f"with a formula, data must be a table, not {type(table).__name__}")
    return list(table.columns)


def batch_rows(value: Any, columns: list[Any] | None) -> int:
    if lazy_library(value):
        width = len(columns or column_names(value))
    else:
        width = int(np.prod(getattr(value, "shape", ())[1:]))
    rows = max(_LEAST_ROWS, min(CELLS // max(width, 1), _MOST_ROWS))
    return 1 << rows.bit_length() - 1  # Row groups are often a power of two as well.


def batches(value: Any, columns: list[Any] | None, rows: int) -> Iterator[Any]:
    """Of about that many rows or fewer, and of those columns if any are named."""
    match lazy_library(value):
        case "polars":
            yield from _from_polars(value if columns is None else value.select(columns), rows)
        case "pyarrow":
            yield from _from_dataset(value, columns or value.schema.names, rows)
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
    import polars as pl

    try:
        yield from frame.collect_batches(chunk_size=rows)
    except pl.exceptions.PolarsError as error:
        # It reads ahead, so the fault need not be in the chunk that the message will name.
        raise ValueError(f"Polars could not read these rows or later ones: {error}") from error


def _from_dataset(dataset: Any, columns: list[str], rows: int) -> Iterator[Any]:
    """File by file, since a scan of them all reads far ahead of a slow reader."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    options = {"columns": columns, "batch_size": rows, "batch_readahead": 1}
    try:
        fragments = dataset.get_fragments()
    except ValueError:  # A filtered data set does not show them.
        fragments = None

    def scans() -> Iterator[Any]:
        if fragments is None:
            yield dataset.to_batches(fragment_readahead=1, **options)
        for fragment in fragments or ():
            _check_schema(fragment, dataset.schema, columns)
            if isinstance(fragment, ds.ParquetFileFragment):
                yield _from_parquet(fragment, dataset.schema, columns, rows)
            else:
                yield fragment.to_batches(dataset.schema, **options)

    try:
        for scan in scans():
            for batch in scan:
                yield pa.Table.from_batches([batch])
    except pa.ArrowException as error:
        raise ValueError(f"Arrow could not read the data: {error}") from error


def _from_parquet(fragment: Any, schema: Any, columns: list[str], rows: int) -> Iterator[Any]:
    """Page by page. The data set's own scanner would hold several whole row groups."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    wanted = pa.schema([schema.field(name) for name in columns], schema.metadata)
    keys, present = (
        ds.get_partition_keys(fragment.partition_expression),
        set(fragment.physical_schema.names),
    )
    stored = [name for name in columns if name in present]
    groups = [group.id for group in fragment.row_groups]
    # A page that is larger than the buffer skips a copy. A remote file needs few requests instead.
    buffer = 1 << 13 if getattr(fragment.filesystem, "type_name", "local") == "local" else 1 << 20
    with (
        fragment.open() as file,
        pq.ParquetFile(
            file, metadata=fragment.metadata, buffer_size=buffer, pre_buffer=False
        ) as own,
    ):
        for batch in own.iter_batches(rows, groups, stored) if groups else ():
            if batch.schema.equals(wanted, check_metadata=True):
                yield batch
                continue
            arrays = [
                batch[name] if name in present else pa.repeat(keys[name], batch.num_rows)
                for name in columns
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema=wanted)  # which casts them


def _check_schema(fragment: Any, schema: Any, columns: list[str]) -> None:
    """Arrow would fill an absent column with nulls, and turn numbers to text or round them."""
    import pyarrow.dataset as ds

    own, path = fragment.physical_schema, getattr(fragment, "path", "a fragment")
    if own.equals(schema):
        return
    present = set(own.names)
    for name in columns:
        if name in present:
            found, wanted = own.field(name).type, schema.field(name).type
            if not _converts(found, wanted):
                raise ValueError(
                    f"the schema changes: column {name!r} is {found} in {path}, not {wanted}"
                )
        elif name not in ds.get_partition_keys(fragment.partition_expression):
            raise ValueError(f"the schema changes: column {name!r} is absent from {path}")


def _converts(found: Any, wanted: Any) -> bool:
    """Whether the values keep their meaning. Arrow itself refuses a fraction as an integer."""
    from pyarrow import types

    found, wanted = (t.value_type if types.is_dictionary(t) else t for t in (found, wanted))
    if found == wanted or types.is_null(found):
        return True
    if types.is_floating(found) and types.is_floating(wanted):
        return bool(found.bit_width <= wanted.bit_width)
    numbers = all(types.is_integer(t) or types.is_floating(t) for t in (found, wanted))
    return numbers or all("string" in str(t) for t in (found, wanted))
