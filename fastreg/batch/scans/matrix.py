"""The matrix of a scan, which gives a few columns at a time and is never copied whole."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, groupby
from numbers import Real
from typing import Any

import numpy as np

from ...data.columns import Array, Columns, real_array, to_columns
from ...support.frozen import quiet

#: The entries that are searched for missing ones at a time.
_COUNTED = 1 << 18


class Matrix:
    """The argument G, in memory or mapped, with the value that marks its missing entries."""

    def __init__(self, G: Any, code: float | None) -> None:
        self.code: Any = code
        sparse = type(G).__module__.startswith("scipy.sparse")
        if (sparse or np.ma.isMA(G)) and G.ndim == 2 and not G.dtype.names:
            # These would be expanded, so they wait until their columns are wanted.
            self.columns = Columns("G", G.tocsc() if sparse else G)
        else:
            self.columns = to_columns("G", G)
        self.rows, self.count = self.columns.rows, self.columns.count
        self._parts = [part[:, None] if part.ndim == 1 else part for part, _ in self.columns.blocks]
        self._starts = [0, *accumulate(part.shape[1] for part in self._parts)]
        self.dtypes = {self._dense(part[:0]).dtype for part in self._parts}
        #: Whether kernels can read any range of columns where it lies.
        self.is_by_columns = all(
            type(part) is np.ndarray and part.strides[0] == part.itemsize for part in self._parts
        )
        self.itemsize: int = max((dtype.itemsize for dtype in self.dtypes), default=1)

    def check_code(self) -> None:
        """Raise unless the code for missing entries is a number that some column could hold."""
        if (code := self.code) is None:
            return
        if not isinstance(code, Real) or isinstance(code, bool | np.timedelta64):
            raise TypeError(f"missing_code must be a number, not {code!r:.40}")
        if code == code and all(math.isnan(self.code_in(dtype)) for dtype in self.dtypes):
            kinds = " or ".join(sorted(map(str, self.dtypes)))
            raise ValueError(f"missing_code is {code!r:.40}, which G cannot hold as {kinds}")

    def code_in(self, dtype: np.dtype[Any]) -> float:
        """Return the code as a dtype holds it, or NaN if it cannot or there is none."""
        code = self.code.item() if isinstance(self.code, np.generic) else self.code
        if code is None or (isinstance(code, int) and abs(code) > 1e308):
            return math.nan
        if dtype.kind == "f":
            with quiet():
                held = float(dtype.type(code))
            return held if math.isinf(held) == math.isinf(code) else math.nan
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return float(code) if low <= code <= high and code == int(code) else math.nan

    def blocks(self, first: int, stop: int) -> Iterator[Array]:
        """Yield a range of columns as dense matrices. Neighbours of one dtype are joined."""
        places = range(bisect_right(self._starts, first) - 1, bisect_right(self._starts, stop - 1))
        cuts = ((self._parts[k], self._starts[k]) for k in places)
        pieces = (self._dense(part[:, max(first - at, 0) : stop - at]) for part, at in cuts)
        for dtype, run in groupby(pieces, lambda piece: piece.dtype):
            if len(same := list(run)) == 1:
                yield same[0]
            else:
                out = np.empty((self.rows, sum(piece.shape[1] for piece in same)), dtype, "F")
                yield np.concatenate(same, axis=1, out=out)

    @staticmethod
    def _dense(piece: Any) -> Array:
        """Return some columns as a plain array that kernels can read."""
        if np.ma.isMA(piece) and piece.dtype.kind in "biu":  # Masked entries will be NaN.
            piece = piece.astype(np.float64)
        return real_array("G", piece if isinstance(piece, np.ndarray) else piece.toarray("F"))

    def count_present(self, rows: Array) -> Array:
        """Return how many of these rows each column has."""
        counts, width = [], 1 + _COUNTED // len(rows)
        for part in self._parts:
            for first in range(0, part.shape[1], width):
                piece = self._dense(part[:, first : first + width][rows])
                counts.append(np.sum((piece == piece) & (piece != self.code_in(piece.dtype)), 0))
        return np.concatenate(counts)

    def column(self, j: int) -> Array:
        """Return one column as floats of its own precision, with NaN where it is missing."""
        (block,) = self.blocks(j, j + 1)
        values = block[:, 0].astype(block.dtype if block.dtype.kind == "f" else np.float64)
        values[values == self.code_in(block.dtype)] = np.nan
        return values
