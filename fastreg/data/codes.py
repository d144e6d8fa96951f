"""A column of labels as whole-number codes, found in the library's own buffers."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine import grouping
from fastreg_kernels.engine.grouping import KEY, ROW

from ..support.jobs import LONG_RUN, map_items, map_runs, thread_runs
from .columns import Array
from .frames import library_of

#: Rows that a kernel codes at a time.
_BLOCK = 1 << 15
#: A thread that needs its own table of the levels should have this many rows for each of them.
_ROWS_FOR_LEVEL = 8
#: The code, for a while, of a level that the first rows lack.
_UNSEEN = -2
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
        return self.codes < 0 if len(self.codes) and value_range(self.codes)[0] < 0 else None


def find_labels(column: Any, declared: bool = False) -> Labels | None:
    """Return the labels of an array or of any library's series, or None to leave it to pandas.

    `declared` says that the order of an Arrow dictionary is that of pandas categories.
    """
    library = library_of(column)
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
    slots, codes = np.zeros(max(high - low + 1, 1), np.int64), np.empty(len(values), dtype)
    levels, count = np.empty(len(slots), np.int64), 0
    block = None if codes.itemsize == 8 else _new_block(len(values))
    may_share = len(values) > _ROWS_FOR_LEVEL * max(len(slots), _BLOCK)
    for start in range(0, len(values), _BLOCK):
        own, known, end = values[start : start + _BLOCK], count, start + _BLOCK
        out = codes[start:] if block is None else block
        count = grouping.code_integers(own, low, slots, levels, count, out)
        if block is not None:
            codes = _store(codes, start, block[: len(own)], count)
        if may_share and count in (known, len(slots)):  # It seems that every level has been seen.
            table, may_share = np.append(np.where(slots, slots - 1, _UNSEEN), -1), False
            if look_up(table, values[end:], codes[end:], low) != _UNSEEN:
                break
    return codes, levels[:count]


def look_up(table: Array, codes: Array, out: Array, low: int = 0) -> int:
    """Fill `out` with table[code − low], or the last entry for a lower code, on threads.

    Returns the least entry that was used, or 0.
    """
    wide = np.ascontiguousarray(table, np.int64)

    def fill(run: slice) -> int:
        return int(grouping.look_up(codes[run], low, wide, len(wide) - 1, out[run]))

    return min(map_items(fill, thread_runs(len(codes))))


def value_range(values: Array) -> tuple[int, int]:
    """Return the least and the greatest of some whole numbers."""
    if len(values) <= _BLOCK:  # Starting a reduction takes longer than these searches do.
        return values.item(values.argmin()), values.item(values.argmax())
    ends = map_runs(len(values), lambda run: (values[run].min(), values[run].max()), LONG_RUN)
    return int(min(end[0] for end in ends)), int(max(end[1] for end in ends))


def is_sorted(codes: Array) -> bool:
    """Return whether no code is less than the one before it."""

    def rises(some: Array) -> bool:
        return bool((some[1:] >= some[:-1]).all())

    return rises(codes[:: 1 + len(codes) // 256]) and all(
        map_runs(len(codes), lambda run: rises(codes[run.start : run.stop + 1]), LONG_RUN)
    )


def sort_by_code(codes: Array, low: int, groups: int) -> tuple[Array, Array]:
    """Return where each group starts and the last ends, and the rows in a stable order by group.

    A row's group is its code − low, and rows with lower codes are left out. It is a counting
    sort, in which each thread counts and then places its own run of the rows.
    """
    runs = thread_runs(len(codes), _ROWS_FOR_LEVEL * groups)
    counts = np.zeros((len(runs), groups + 16), np.int64)  # in separate cache lines
    tasks, starts = range(len(runs)), np.zeros(groups + 1, np.int64)
    map_items(lambda t: grouping.count_by_code(codes[runs[t]], low, counts[t]), tasks)
    counts[:, :groups].sum(axis=0).cumsum(out=starts[1:])
    ends, order = starts[1:], np.empty(starts[-1], np.int64)
    for own in counts[::-1, :groups]:
        ends = np.subtract(ends, own, own)

    def place(t: int) -> None:
        grouping.place_by_code(codes[runs[t]], low, runs[t].start, counts[t], order)

    map_items(place, tasks)
    return starts, order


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
    """The codes of some of a column's rows, with the distinct strings in a hash table."""

    def __init__(self, rows: slice) -> None:
        self.rows, self.count = rows, 0
        self.codes = np.empty(rows.stop - rows.start, np.int8)
        self._slots = self.keys = np.empty(0, np.int64)

    def code(self, place: list[int], start: int, size: int, row: int) -> Array:
        """Return the codes of a block of a run's strings, of which the first is in that `row`."""
        if KEY * (self.count + size) > len(self.keys):
            room, old = 1 << (self.count + size).bit_length(), self.keys[: KEY * self.count]
            self._slots, self.keys = np.zeros(2 * room, np.int64), np.empty(KEY * room, np.int64)
            self.keys[: len(old)] = old
            grouping.fill_slots(self._slots, len(self._slots) - 1, self.keys, self.count)
        table, block = (self._slots, len(self._slots) - 1, self.keys, self.count), _new_block(size)
        self.count = grouping.code_bytes(*place, start, size, row, *table, block)
        return block

    def read(self, runs: list[_Run]) -> "_Strings":
        """Code the strings of these rows."""
        row, start = 0, self.rows.start
        for *place, first, length in runs:
            end = min(row + length, self.rows.stop)
            for at in range(max(row, start), end, _BLOCK):
                block = self.code(place, first + at - row, min(_BLOCK, end - at), at)
                self.codes = _store(self.codes, at - start, block, self.count)
            row += length
        return self

    def merge(self, later: "_Strings") -> Array:
        """Take in the strings of later rows, and return the code here for each of their codes."""
        place, known = [grouping.KEYS, later.keys.ctypes.data, 0, 0, 0], self.count
        starts = range(0, later.count, _BLOCK)
        found = [self.code(place, at, min(_BLOCK, later.count - at), at) for at in starts]
        self.firsts[known:] = later.firsts[self.firsts[known:]]
        return np.concatenate([*found, [-1]])

    @property
    def firsts(self) -> Array:
        """The first row that has each code."""
        return self.keys[ROW : KEY * self.count : KEY]


def _code_bytes(runs: list[_Run], rows: int) -> tuple[Array, Array]:
    """Return codes for runs of strings, found by hashing, and the first row that has each code.

    Threads code their own rows, and their tables are merged in order, so the codes always follow
    the order of the first rows.
    """
    parts = thread_runs(rows)
    if len(parts) > 1:
        # The rarer repeats are in a sample, the more levels there may be for a thread to merge.
        sample = _BLOCK // 4
        found = _Strings(slice(0, sample)).read(runs).count
        levels = found * sample // (sample - found + 1)
        parts = thread_runs(rows, 6 * levels)
    whole, *others = tables = map_items(lambda part: _Strings(part).read(runs), parts)
    if not others:
        return whole.codes, whole.firsts.copy()
    places = [np.append(np.arange(whole.count), -1), *map(whole.merge, others)]
    codes = np.empty(rows, np.min_scalar_type(-whole.count - 1))

    def recode(t: int) -> None:
        grouping.look_up(tables[t].codes, 0, places[t], len(places[t]) - 1, codes[parts[t]])

    map_items(recode, range(len(parts)))
    return codes, whole.firsts.copy()


def _by_bytes(values: Array) -> tuple[Array, Array]:
    run = grouping.FIXED, values.strides[0], values.ctypes.data, values.itemsize, 0, 0, len(values)
    return _code_bytes([run], len(values))


def _from_array(values: Array) -> Labels | None:
    """Return the labels of a NumPy vector of text, objects or small integers, or else None."""
    if values.ndim != 1 or not len(values):
        return None
    if is_signed(values):
        low, high = value_range(values)
        if high - low < max(len(values), 1024):
            codes, levels = renumber(values, low, high)
            return Labels(codes, levels.tolist(), False)
    if values.dtype.kind in "US":
        codes, firsts = _by_bytes(values)
        return Labels(codes, values[firsts].tolist(), False)
    if values.dtype == object:
        with suppress(TypeError):
            codes, found = hash_values(values)
            return Labels(codes, found.tolist(), False)
    return None


def hash_values(values: Any, sort: bool = False) -> tuple[Array, Any]:
    """Return `pandas.factorize` of a vector or a series.

    If many rows repeat a few values or objects, threads first find the rows whose bytes differ, and
    pandas need only compare those.
    """
    import pandas as pd

    if len(values) < _BLOCK or not isinstance(values.dtype, np.dtype) or values.dtype.kind == "T":
        return pd.factorize(values, sort=sort)
    if 4 * len(_by_bytes(np.asarray(values)[:_BLOCK])[1]) > _BLOCK:
        return pd.factorize(values, sort=sort)
    repeats, firsts = _by_bytes(np.asarray(values))
    places, found = pd.factorize(values.take(firsts), sort=sort)
    look_up(places, repeats, codes := np.empty(len(values), np.intp))
    return codes, found


def _from_polars(series: Any) -> Labels | None:
    """Return the labels of a Polars series, or None if its dtype has no quick way."""
    import polars as pl

    dtype = series.dtype
    if dtype == pl.String and "pyarrow" in sys.modules:
        views = series.to_arrow(compat_level=pl.CompatLevel.newest())
        return _from_arrow(views, False, series.gather)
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


def _from_arrow(column: Any, declared: bool, take: Any = None) -> Labels | None:
    """Return the labels of an Arrow column, or None if its type has no quick way.

    `take` is a Polars series' own way to pick rows.
    """
    import pyarrow as pa

    chunks = getattr(column, "chunks", [column])
    if pa.types.is_dictionary(column.type):
        return _from_dictionaries(chunks, len(column), declared or column.type.ordered)
    if (kind := _ARROW.get(str(column.type))) is None:
        whole = pa.types.is_signed_integer(column.type) and not column.null_count
        return _from_array(column.to_numpy()) if whole else None
    buffers = [np.array([b.address if b else 0 for b in c.buffers()], np.int64) for c in chunks]
    runs = [_run(chunk, kind, own) for chunk, own in zip(chunks, buffers, strict=True)]
    codes, firsts = _code_bytes(runs, len(column))
    if len(firsts) >= 64 and take:
        return Labels(codes, take(firsts).to_list(), False)
    if kind == grouping.VIEWS or len(firsts) < 64:  # `take` lacks views, and is slow to start.
        return Labels(codes, [column[row].as_py() for row in firsts.tolist()], False)
    return Labels(codes, column.take(firsts).to_pylist(), False)


def _run(chunk: Any, kind: int, buffers: Array) -> _Run:
    """Return the run of an Arrow chunk, given its buffers' addresses, which must outlive it."""
    start = buffers[2:].ctypes.data if kind == grouping.VIEWS else buffers.item(2)
    validity = buffers.item(0) if chunk.null_count else 0
    return kind, buffers.item(1), start, 0, validity, chunk.offset, len(chunk)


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
    if library_of(column) == "pandas" and isinstance(column.dtype, np.dtype):
        column = column.to_numpy()
    if type(column) is np.ndarray and is_signed(column) and len(column):
        low, high = value_range(column)
        if high - low < 4 * len(column):
            return renumber(column, low, high, np.int64)[0]
    found = find_labels(column)
    return found and renumber(found.codes, 0, len(found.levels) - 1, np.int64)[0]
