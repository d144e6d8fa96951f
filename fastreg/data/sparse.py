"""A block of columns that are mostly zero. Kernels read it without its being expanded."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.sparse.entries import MISSING

Array = NDArray[Any]


class Sparse:
    """See `fastreg_kernels.sparse.entries`. Its arrays are its own, so they cannot change.

    Values are finite, or NaN for a missing one. Within a row, codes rise.
    """

    def __init__(
        self, width: int, codes: Array, values: Array | None = None, pointers: Array | None = None,
        dtype: Any = np.float64,
    ) -> None:  # fmt: skip
        """`dtype` is the one whose rounding the values have."""
        self.width, self.dtype = width, np.dtype(dtype)
        self.codes = np.ascontiguousarray(codes, np.int32)
        self.values = None if values is None else np.array(values, np.float64)
        self.pointers = None if pointers is None else np.ascontiguousarray(pointers, np.int64)
        self.rows = len(codes) if pointers is None else len(pointers) - 1
        self._describe()

    def __setstate__(self, members: dict[str, Any]) -> None:
        self.__dict__.update(members)
        self._describe()

    def _describe(self) -> None:
        """Kernels keep this array's address, so it is made once, before any thread can ask."""
        arrays = self.codes, self.values, self.pointers
        addresses = [0 if array is None else array.ctypes.data for array in arrays]
        self.description = np.array([*addresses, self.width], np.int64)

    @cached_property
    def most(self) -> int:
        """Entries in a row."""
        return 1 if self.pointers is None else int(np.diff(self.pointers).max(initial=1))

    @cached_property
    def is_moderate(self) -> bool:
        """Whether the values can be squared and summed as they are."""
        if self.values is None:
            return True
        sizes = np.abs(self.values)
        return not (np.any(sizes > 1e50) or np.any((sizes < 1e-50) & (sizes > 0)))

    @cached_property
    def missing(self) -> tuple[Array, Array]:
        """The row and column of each missing value."""
        if self.pointers is None:
            rows = np.flatnonzero(self.codes == MISSING)
            return rows, np.zeros_like(rows)
        assert self.values is not None
        entries = np.flatnonzero(np.isnan(self.values))
        return np.searchsorted(self.pointers, entries, "right") - 1, self.codes[entries]

    def triples(self, rows: slice) -> tuple[Array, Array, Array | float]:
        """The row within the slice, the column and the value of each entry."""
        start, stop, _ = rows.indices(self.rows)
        if self.pointers is None:
            found = np.flatnonzero(self.codes[rows] >= 0)
            return (
                found,
                self.codes[rows][found],
                1.0 if self.values is None else self.values[rows][found],
            )
        assert self.values is not None
        ends = self.pointers[start : stop + 1]
        entries = slice(ends[0], ends[-1])
        return (
            np.repeat(np.arange(stop - start), np.diff(ends)),
            self.codes[entries],
            self.values[entries],
        )

    def column(self, j: int) -> Array:
        """One column, expanded."""
        rows, codes, values = self.triples(slice(None))
        dense, own = np.zeros(self.rows), codes == j
        dense[rows[own]] = np.broadcast_to(values, own.shape)[own]
        return dense

    def __getitem__(self, rows: Any) -> Array:
        """Some rows, expanded."""
        picks = np.arange(*rows.indices(self.rows)) if isinstance(rows, slice) else np.asarray(rows)
        dense = np.zeros((len(picks), self.width))
        if self.pointers is None:
            at, entries = np.arange(len(picks)), picks
        else:
            first, counts = self.pointers[picks], self.pointers[picks + 1] - self.pointers[picks]
            at = np.repeat(np.arange(len(picks)), counts)
            entries = np.arange(len(at)) + (first - (np.cumsum(counts) - counts))[at]
        codes = self.codes[entries]
        dense[at[codes >= 0], codes[codes >= 0]] = (
            1 if self.values is None else self.values[entries][codes >= 0]
        )
        dense[at[codes == MISSING], 0] = np.nan
        return dense


def from_scipy(argument: str, matrix: Any) -> Sparse:
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must hold real numbers, not {matrix.dtype}")
    if matrix.ndim not in (1, 2) or matrix.shape[-1] >= 2**31:
        raise ValueError(
            f"{argument} must be a matrix of under 2**31 columns, but has shape {matrix.shape}"
        )
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    try:  # SciPy's own routines trust the indices, as the kernels will.
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.copy().check_format(full_check=True)
        elif matrix.format == "coo":  # whose constructor checks them
            matrix = type(matrix)((matrix.data, (matrix.row, matrix.col)), matrix.shape)
        rows = matrix.tocsr(copy=True)
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{argument} is not a valid sparse matrix: {error}") from None
    rows.sum_duplicates()
    if (infinite := np.isinf(rows.data)).any():
        entry = int(infinite.argmax())
        place = (
            f"row {np.searchsorted(rows.indptr, entry, 'right') - 1}, column {rows.indices[entry]}"
        )
        raise ValueError(f"{argument} has an infinite value ({rows.data[entry]}) at {place}")
    dtype = rows.dtype if rows.dtype in (np.float16, np.float32) else np.float64
    return Sparse(rows.shape[1], rows.indices, rows.data, rows.indptr, dtype)
