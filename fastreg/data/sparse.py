"""A block of columns that are mostly zero. Kernels read it without its being expanded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.sparse.compressed import count_extremes, is_ordered
from fastreg_kernels.sparse.entries import MISSING

from ..support.frozen import once

Array = NDArray[Any]
#: Sizes between this and its inverse can be squared and summed.
_MODERATE = 1e50


class Sparse:
    """Columns held as one code for each row, or as compressed sparse rows if there are `pointers`.

    `fastreg_kernels.sparse.entries` describes the layout. The arrays must be copies, so that they
    cannot change. Values are finite, or NaN for a missing one. Within a row, codes rise.
    """

    def __init__(
        self,
        width: int,
        codes: Array,
        values: Array | None = None,
        pointers: Array | None = None,
        dtype: Any = np.float64,
    ) -> None:
        """Take the arrays. `dtype` is the one whose rounding the values have."""
        self.width, self.dtype = width, np.dtype(dtype)
        self.codes = np.ascontiguousarray(codes, np.int32)
        self.values = None if values is None else np.ascontiguousarray(values, np.float64)
        self.pointers = None if pointers is None else np.ascontiguousarray(pointers, np.int64)
        self.rows = len(codes) if pointers is None else len(pointers) - 1
        self._describe()

    def __setstate__(self, members: dict[str, Any]) -> None:
        self.__dict__.update(members)
        self._describe()

    def _describe(self) -> None:
        """Make the array of addresses that kernels read, once, before any thread can ask for it."""
        arrays = self.codes, self.values, self.pointers
        addresses = [0 if array is None else array.ctypes.data for array in arrays]
        self.description = np.array([*addresses, self.width], np.int64)

    @once
    def most(self) -> int:
        """The greatest number of entries in a row."""
        return 1 if self.pointers is None else int(np.diff(self.pointers).max(initial=1))

    @once
    def is_ordinary(self) -> bool:
        """Whether the values are all finite and moderate, as one quick pass shows."""
        return self.values is None or not count_extremes(len(self.values), self.values, _MODERATE)

    @once
    def is_moderate(self) -> bool:
        """Whether the values can be squared and summed as they are."""
        if self.values is None or self.is_ordinary:
            return True
        known = self.values[~np.isnan(self.values)]
        return not count_extremes(len(known), known, _MODERATE)

    @once
    def missing(self) -> tuple[Array, Array]:
        """The row and column of each missing value."""
        if self.pointers is None:
            complete = self.codes.min(initial=0) > MISSING
            rows = np.flatnonzero(() if complete else self.codes == MISSING)
            return rows, np.zeros_like(rows)
        assert self.values is not None
        entries = np.flatnonzero(() if self.is_ordinary else np.isnan(self.values))
        return self._rows_of(entries), self.codes[entries]

    def compressed(self, rows: Any) -> Any:
        """Return some rows of a block that has pointers, as a SciPy matrix."""
        from scipy.sparse import csr_array

        part = self.subset(rows)
        return csr_array((part.values, part.codes, part.pointers), (part.rows, self.width))

    def subset(self, rows: Any) -> "Sparse":
        """Return the rows that a slice or an array of numbers picks."""
        entries, ends = rows, None
        if self.pointers is not None:
            picks = np.arange(*rows.indices(self.rows)) if isinstance(rows, slice) else rows
            first = self.pointers[:-1][picks]
            counts = self.pointers[1:][picks] - first
            ends = np.append(0, np.cumsum(counts))
            entries = np.arange(ends[-1]) + np.repeat(first - ends[:-1], counts)
        values = None if self.values is None else self.values[entries]
        return Sparse(self.width, self.codes[entries], values, ends)

    def entries(self) -> tuple[Array, Array, Array]:
        """Return the row, column and value of each entry, row by row."""
        at = np.flatnonzero(self.codes >= 0)
        values = np.ones(len(at)) if self.values is None else self.values[at]
        if self.pointers is None:
            return at, self.codes[at], values
        return np.repeat(np.arange(self.rows), np.diff(self.pointers)), self.codes, values

    def column(self, j: int) -> Array:
        """Return one column as a dense vector."""
        dense, entries = np.zeros(self.rows), np.flatnonzero(self.codes == j)
        rows = entries if self.pointers is None else self._rows_of(entries)
        dense[rows] = 1 if self.values is None else self.values[entries]
        return dense

    def _rows_of(self, entries: Any) -> Any:
        assert self.pointers is not None
        return np.searchsorted(self.pointers, entries, "right") - 1

    def __getitem__(self, rows: Any) -> Array:
        """Return some rows as a dense matrix."""
        if self.pointers is not None:
            return self.compressed(rows).toarray()
        codes = self.codes[rows]
        dense, at = np.zeros((len(codes), self.width)), np.flatnonzero(codes >= 0)
        dense[at, codes[at]] = 1 if self.values is None else self.values[rows][at]
        dense[codes == MISSING, 0] = np.nan
        return dense


def from_codes(width: int, codes: Array, values: Array | None, missing: Array | None) -> Sparse:
    """Return a block with at most one entry in each row, in which some rows may be `missing`."""
    rows = np.flatnonzero(() if missing is None else missing)
    codes = codes if missing is None else np.where(missing, np.int32(MISSING), codes)
    block = Sparse(width, codes, values)
    vars(block)["missing"] = rows, np.zeros_like(rows)  # which then needs no search
    return block


def from_entries(shape: tuple[int, ...], rows: Array, codes: Array, values: Array) -> Sparse:
    """Return compressed rows from entries in any order of rows, but of rising codes within each."""
    order = np.argsort(rows, kind="stable")
    pointers = np.append(0, np.cumsum(np.bincount(rows, minlength=shape[0])))
    return Sparse(shape[1], codes[order], values[order], pointers)


def from_scipy(argument: str, matrix: Any) -> Sparse:
    """Return a SciPy sparse matrix of any format as compressed rows, after checking it."""
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must hold real numbers, not {matrix.dtype}")
    if matrix.ndim not in (1, 2) or matrix.shape[-1] >= 2**31:
        raise ValueError(
            f"{argument} must be a matrix of under 2**31 columns, but has shape {matrix.shape}"
        )
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    dtype = matrix.dtype if matrix.dtype in (np.float16, np.float32) else np.float64
    block = _copy_if_canonical(matrix, dtype) if matrix.format == "csr" else None
    if block is None:
        rows = _to_canonical(argument, matrix)
        block = Sparse(rows.shape[1], rows.indices, rows.data, rows.indptr, dtype)
    assert block.values is not None
    if not block.is_ordinary and (infinite := np.isinf(block.values)).any():
        entry = int(infinite.argmax())
        place = f"row {block._rows_of(entry)}, column {block.codes[entry]}"
        raise ValueError(f"{argument} has an infinite value ({block.values[entry]}) at {place}")
    return block


def _copy_if_canonical(matrix: Any, dtype: Any) -> Sparse | None:
    """Return a copy of compressed rows if they are valid and in order, as most are, or None."""
    (rows, width), codes, pointers = matrix.shape, matrix.indices, matrix.indptr.astype(np.int64)
    if pointers.shape != (rows + 1,) or not codes.shape == matrix.data.shape == (pointers[-1],):
        return None
    if pointers[0] or (pointers[1:] < pointers[:-1]).any():
        return None
    if codes.dtype != np.int32 and not 0 <= codes.min(initial=0) <= codes.max(initial=0) < width:
        return None
    block = Sparse(width, codes.astype(np.int32), matrix.data.astype(np.float64), pointers, dtype)
    return block if is_ordered(rows, width, pointers, block.codes.ctypes.data) else None


def _to_canonical(argument: str, matrix: Any) -> Any:
    """Return a matrix as compressed rows in order, or raise ValueError if its indices are bad.

    SciPy's own routines trust the indices, as the kernels will.
    """
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.copy().check_format(full_check=True)
        elif matrix.format == "coo":  # whose constructor checks them
            matrix = type(matrix)((matrix.data, (matrix.row, matrix.col)), matrix.shape)
        rows = matrix.tocsr(copy=True)
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{argument} is not a valid sparse matrix: {error}") from None
    rows.sum_duplicates()
    return rows
