"""A column of labels as whole-number codes, found in the library's own buffers."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine import grouping
from fastreg_kernels.engine.grouping import KEY, ROW

from ..support.jobs import Worker, run_jobs
from .columns import Array

#: Rows that a kernel codes at a time.
_BLOCK = 1 << 15
#: Threads share the strings of more blocks than this, if the first has fewer levels than this.
_MANY_BLOCKS, _FEW_LEVELS = 4, 4096
_ARROW = {
    "string": grouping.OFFSETS,
    "large_string": grouping.LONG_OFFSETS,
    "string_view": grouping.VIEWS,
}


class Labels(NamedTuple):
    """Each row's position in `levels`, or -1 if it is missing. Some levels may have no rows."""

    #: Signed integers, as narrow as the levels allow.
    codes: Array
    levels: list[Any]
    #: Whether the order of the levels is the caller's choice. If not, they are yet to be sorted.
    declared: bool

    def missing(self) -> Array | None:
        """Return a mask of the rows that have no label, or None if there are none."""
        return self.codes < 0 if len(self.codes) and self.codes.min() < 0 else None


def find_labels(column: Any, declared: bool = False) -> Labels | None:
    """Return the labels of an array or of any library's series, or None to leave it to pandas.

    `declared` says that the order of an Arrow dictionary is that of pandas categories.
    """
    library = type(column).__module__.partition(".")[0]
    if type(column) is np.ndarray:
        return _from_array(column)
    if library == "pandas" and hasattr(column, "array"):
        if hasattr(column.dtype, "categories"):
            return Labels(column.array.codes, column.dtype.categories.tolist(), True)
        if getattr(column.dtype, "storage", None) == "pyarrow":
            return _from_arrow(column.array.__arrow_array__(), declared)
        plain = isinstance(column.dtype, np.dtype) or hasattr(column.dtype, "storage")
        return _from_array(np.asarray(column.array)) if plain else None
    if library == "polars" and hasattr(column, "dtype"):
        return _from_polars(column)
    if library == "pyarrow" and hasattr(column, "chunks"):
        return _from_arrow(column, declared)
    return None


def is_signed(values: Array) -> bool:
    """Return whether kernels can read a vector as signed integers."""
    return values.ndim == 1 and values.dtype.kind == "i" and values.dtype.isnative


def renumber(values: Array, low: int, high: int, dtype: Any = np.int8) -> tuple[Array, Array]:
    """Return codes for signed integers, in the order of their first rows, and those integers.

    None is over `high`, and those under `low` get -1.
    """
    slots, block = np.zeros(max(high - low + 1, 1), np.int64), _new_block(len(values))
    codes, levels, count = np.empty(len(values), dtype), np.empty_like(slots), 0
    for start in range(0, len(values), _BLOCK):
        own = values[start : start + _BLOCK]
        count = grouping.code_integers(own, low, slots, levels, count, block)
        codes = _store(codes, start, block[: len(own)], count)
    return codes, levels[:count]


def _new_block(rows: int) -> Array:
    return np.empty(min(rows, _BLOCK), np.int64)


def _store(codes: Array, start: int, block: Array, count: int) -> Array:
    """Return `codes` with a block written at `start`, widened first if `count` levels need it."""
    if count >> (8 * codes.itemsize - 1):
        codes = codes.astype(np.min_scalar_type(-count - 1))
    codes[start : start + len(block)] = block
    return codes


#: A run of strings: the arguments of `grouping.code_bytes` up to `first`, and how many there are.
_Run = tuple[int, int, int, int, int, int, int]


class _Strings:
    """The distinct strings that have been seen, in a hash table."""

    def __init__(self, rows: int, other: "_Strings | None" = None) -> None:
        """Start empty, or with the strings of another table."""
        self._slots, self._block = np.empty(0, np.int64), _new_block(rows)
        self.count: int = other.count if other else 0
        self.keys: Array = other.keys[: KEY * self.count] if other else self._slots

    def code(self, place: list[int], start: int, size: int, row: int) -> Array:
        """Return the codes of a block of a run's strings, until the next block is coded."""
        if KEY * (self.count + size) > len(self.keys):
            room, old = 1 << (self.count + size).bit_length(), self.keys[: KEY * self.count]
            self._slots, self.keys = np.zeros(2 * room, np.int64), np.empty(KEY * room, np.int64)
            self.keys[: len(old)] = old
            grouping.fill_slots(self._slots, len(self._slots) - 1, self.keys, self.count)
        table = self._slots, len(self._slots) - 1, self.keys, self.count
        self.count = grouping.code_bytes(*place, start, size, row, *table, self._block)
        return self._block[:size]


def _code_bytes(runs: Iterable[_Run], rows: int) -> tuple[Array, Array]:
    """Return codes for runs of strings, found by hashing, and the first row that has each code."""
    codes, seen, row = np.empty(rows, np.int8), _Strings(rows), 0
    for *place, first, length in runs:
        done: set[int] = set()
        for at in range(0, length, _BLOCK):
            if at == _BLOCK and length > _MANY_BLOCKS * _BLOCK and seen.count < _FEW_LEVELS:
                done = _code_known(seen, place, first, codes[row : row + length])
            if at not in done:
                block = seen.code(place, first + at, min(_BLOCK, length - at), row + at)
                codes = _store(codes, row + at, block, seen.count)
        row += length
    return codes, seen.keys[ROW : KEY * seen.count : KEY].copy()


def _code_known(seen: _Strings, place: list[int], first: int, codes: Array) -> set[int]:
    """Code a run's later blocks side by side, and return the starts of those that have been done.

    A thread gives up at a string that has not been `seen`, whose code depends on the earlier rows.
    """
    done: set[int] = set()

    def new_worker() -> Worker:
        own = _Strings(len(codes), seen)

        def work(at: int, end: int) -> None:
            if own.count == seen.count:
                block = own.code(place, first + at, end - at, 0)
                if own.count == seen.count:
                    codes[at:end] = block
                    done.add(at)

        return work

    run_jobs([*range(_BLOCK, len(codes), _BLOCK), len(codes)], new_worker, None)
    return done


def _by_bytes(values: Array) -> tuple[Array, Array]:
    run = grouping.FIXED, values.strides[0], values.ctypes.data, values.itemsize, 0, 0, len(values)
    return _code_bytes([run], len(values))


def _recode(codes: Array, places: Array) -> None:
    """Replace each code but -1 with its entry in `places`, in place and a block at a time."""
    table = np.append(places, -1).astype(codes.dtype)
    for start in range(0, len(codes), _BLOCK):
        codes[start : start + _BLOCK] = table.take(codes[start : start + _BLOCK])


def _from_array(values: Array) -> Labels | None:
    """Return the labels of a NumPy vector, or None if they are neither text nor small integers."""
    if values.ndim != 1 or not len(values):
        return None
    if is_signed(values):
        low, high = int(values.min()), int(values.max())
        if high - low < max(len(values), 1024):
            codes, levels = renumber(values, low, high)
            return Labels(codes, levels.tolist(), False)
    if values.dtype.kind in "US":
        codes, firsts = _by_bytes(values)
        return Labels(codes, values[firsts].tolist(), False)
    if values.dtype != object or 4 * len(_by_bytes(values[:_BLOCK])[1]) > min(len(values), _BLOCK):
        return None
    import pandas as pd

    # Rows mostly share a few objects, so only those with distinct addresses need be compared.
    codes, firsts = _by_bytes(values)
    try:
        places, found = pd.factorize(values[firsts])
    except TypeError:
        return None
    if len(found) < len(firsts):
        _recode(codes, places)
    return Labels(codes, found.tolist(), False)


def _from_polars(series: Any) -> Labels | None:
    """Return the labels of a Polars series, or None if its dtype has no quick way."""
    import polars as pl

    dtype = series.dtype
    if dtype == pl.String and "pyarrow" in sys.modules:
        return _from_arrow(series.to_arrow(compat_level=pl.CompatLevel.newest()), False)
    if dtype == pl.String:
        series = series.cast(pl.Enum(series.unique().drop_nulls()))
    elif str(dtype) in ("Int128", "UInt128"):  # which NumPy lacks
        codes = series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
        return Labels(codes, series.drop_nulls().unique().sort().to_list(), False)
    elif not isinstance(dtype, pl.Enum | pl.Categorical):
        whole = dtype.is_signed_integer() and not series.null_count()
        return _from_array(series.to_numpy()) if whole else None
    codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    if isinstance(series.dtype, pl.Enum):
        return Labels(codes, series.dtype.categories.to_list(), dtype != pl.String)
    # The codes of a Categorical are shared across the process, so most may be unused.
    codes, used = renumber(codes, 0, int(codes.max(initial=0)))
    examples = np.empty(len(used) + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    return Labels(codes, series.gather(examples[:-1]).to_list(), False)


def _from_arrow(column: Any, declared: bool) -> Labels | None:
    """Return the labels of an Arrow column, or None if its type has no quick way."""
    import pyarrow as pa

    chunks = getattr(column, "chunks", [column])
    if pa.types.is_dictionary(column.type):
        return _from_dictionaries(chunks, len(column), declared or column.type.ordered)
    if (kind := _ARROW.get(str(column.type))) is None:
        whole = pa.types.is_signed_integer(column.type) and not column.null_count
        return _from_array(column.to_numpy()) if whole else None
    codes, firsts = _code_bytes(_runs(chunks, kind), len(column))
    if kind == grouping.VIEWS or len(firsts) < 64:  # `take` lacks views, and is slow to start.
        return Labels(codes, [column[row].as_py() for row in firsts.tolist()], False)
    return Labels(codes, column.take(firsts).to_pylist(), False)


def _runs(chunks: list[Any], kind: int) -> Iterator[_Run]:
    """Yield the addresses of the strings in each of an Arrow column's chunks."""
    for chunk in chunks:
        validity, index, *data = (buffer.address if buffer else 0 for buffer in chunk.buffers())
        listed = np.array(data, np.int64)  # which lives until the next run is asked for
        start = listed.ctypes.data if kind == grouping.VIEWS else data[0]
        yield kind, index, start, 0, validity if chunk.null_count else 0, chunk.offset, len(chunk)


def _from_dictionaries(chunks: list[Any], rows: int, declared: bool) -> Labels:
    """Return the labels of an Arrow dictionary column.

    Each chunk may have its own dictionary, which may hold a null, or a value twice.
    """
    places: dict[Any, int] = {}
    codes, start, last = np.empty(rows, np.int8), 0, None
    for chunk in chunks:
        if last is None or not chunk.dictionary.equals(last):
            last = chunk.dictionary
            found = [
                -1 if level is None or level != level else places.setdefault(level, len(places))
                for level in last.to_pylist()
            ]
            table = np.array([*found, -1], np.int32)
        indices = chunk.indices
        if indices.null_count:
            indices = indices.cast("int32").fill_null(-1)
        codes = _store(codes, start, table.take(indices.to_numpy()), len(places))
        start += len(chunk)
    return Labels(codes, list(places), declared)


def group_codes(column: Any) -> Array | None:
    """Return int64 codes in the order of the labels' first rows, or None as `find_labels` does."""
    if type(column) is np.ndarray and is_signed(column) and len(column):
        low, high = int(column.min()), int(column.max())
        return renumber(column, low, high, np.int64)[0] if high - low < 4 * len(column) else None
    found = find_labels(column)
    return found and renumber(found.codes, 0, len(found.levels), np.int64)[0]
