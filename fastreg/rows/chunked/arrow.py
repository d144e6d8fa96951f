"""Reading an Arrow data set in batches, as its own scanner would but in less memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import types

#: A file with no more values than this is quickest to decode with no threads and no buffers.
_FEW_VALUES = 1 << 17


def read_dataset(dataset: Any, columns: list[str], rows: int) -> Iterator[Any]:
    """Yield tables of those columns, with at most that many rows each."""
    try:
        for batch in _read_batches(dataset, columns, rows):
            yield pa.Table.from_batches([batch])
    except pa.ArrowException as error:
        raise ValueError(f"Arrow could not read the data: {error}") from error


def _read_batches(dataset: Any, columns: list[str], rows: int) -> Iterator[Any]:
    """Go file by file, since a scan of them all reads far ahead of a slow reader."""
    options = {"columns": columns, "batch_size": rows, "batch_readahead": 1}
    check = _SchemaCheck(dataset.schema, columns)
    try:
        fragments = dataset.get_fragments()
    except ValueError:  # A filtered data set shows them only as it is scanned.
        for batch, fragment in dataset.scanner(fragment_readahead=1, **options).scan_batches():
            check(fragment)
            yield batch
        return
    for fragment in fragments:
        check(fragment)
        if isinstance(fragment, ds.ParquetFileFragment) and not _is_encrypted(fragment):
            yield from _read_pages(fragment, dataset.schema, columns, rows)
        else:
            yield from fragment.to_batches(dataset.schema, **options)


def _is_encrypted(fragment: Any) -> bool:
    """Return whether a Parquet file is read with decryption, which only the scanner can do."""
    scan = fragment.format.default_fragment_scan_options
    keys = ("parquet_decryption_config", "decryption_properties")
    try:
        return any(getattr(scan, name, None) is not None for name in keys)
    except NotImplementedError:  # This build of Arrow cannot decrypt.
        return False


def _read_pages(fragment: Any, schema: Any, columns: list[str], rows: int) -> Iterator[Any]:
    """Decode Parquet page by page. The data set's own scanner would hold several row groups."""
    groups = [group.id for group in fragment.row_groups if group.num_rows]
    if not groups:
        return
    wanted = schema
    if columns != schema.names:
        wanted = pa.schema([schema.field(name) for name in columns], schema.metadata)
    partition = ds.get_partition_keys(fragment.partition_expression)
    keys = [name for name in columns if name in partition]
    stored = [name for name in columns if name not in keys]
    # One row of the partition's keys, with the types and dictionaries that Arrow gives them.
    key_row = fragment.scanner(schema, columns=keys).head(1) if keys else None
    is_large = fragment.metadata.num_rows * len(stored) > _FEW_VALUES
    scan, reading = fragment.format.default_fragment_scan_options, fragment.format.read_options
    local = getattr(fragment.filesystem, "type_name", "local") == "local"
    with (
        fragment.open() as file,
        pq.ParquetFile(
            file,
            metadata=fragment.metadata,
            # A page that is larger than the buffer skips a copy. A remote file needs few requests.
            buffer_size=(1 << 13 if local else 1 << 20) if is_large else 0,
            pre_buffer=False,
            read_dictionary=[name for name in stored if name in reading.dictionary_columns],
            coerce_int96_timestamp_unit=reading.coerce_int96_timestamp_unit,
            page_checksum_verification=scan.page_checksum_verification,
            thrift_string_size_limit=scan.thrift_string_size_limit,
            thrift_container_size_limit=scan.thrift_container_size_limit,
        ) as own,
    ):
        for batch in own.iter_batches(rows, groups, stored, use_threads=is_large):
            if batch.schema.equals(wanted, check_metadata=True):
                yield batch
                continue
            arrays = {name: batch[name] for name in stored}
            if key_row is not None:
                repeated = key_row.take(np.zeros(batch.num_rows, np.int32))
                arrays |= {name: repeated[name].combine_chunks() for name in keys}
            yield pa.RecordBatch.from_pydict(arrays, schema=wanted)  # which casts them


class _SchemaCheck:
    """A check for files whose columns Arrow would fill with nulls, turn to text or round."""

    def __init__(self, schema: Any, columns: list[str]) -> None:
        self.schema, self.columns = schema, columns
        #: The first file's schema. The user has asked for any cast that it needs.
        self.first: Any = None

    def __call__(self, fragment: Any) -> None:
        own, path = fragment.physical_schema, getattr(fragment, "path", "a fragment")
        self.first = own if self.first is None else self.first
        if own.equals(self.schema):
            return
        found, first = (dict(zip(s.names, s.types, strict=True)) for s in (own, self.first))
        keys = ds.get_partition_keys(fragment.partition_expression)
        for name in self.columns:
            if name in keys:
                continue
            if name not in found:
                raise ValueError(f"the schema changes: column {name!r} is absent from {path}")
            wanted = self.schema.field(name).type
            if found[name] != first.get(name) and not _converts(found[name], wanted):
                raise ValueError(
                    f"the schema changes: column {name!r} is {found[name]} in {path}, not {wanted}"
                    "; Arrow takes the first file's types unless the data set is given a schema"
                )


def _converts(found: Any, wanted: Any) -> bool:
    """Return whether the values keep their meaning. Arrow itself refuses to round a fraction."""
    found, wanted = (t.value_type if types.is_dictionary(t) else t for t in (found, wanted))
    if found == wanted or types.is_null(found):
        return True
    if types.is_floating(found) and types.is_floating(wanted):
        return bool(found.bit_width <= wanted.bit_width)
    numbers = all(types.is_integer(t) or types.is_floating(t) for t in (found, wanted))
    return numbers or all("string" in str(t) for t in (found, wanted))
