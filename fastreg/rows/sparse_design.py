"""A design with many sparse columns, taken apart into its dense columns and its sparse ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.sparse import Sparse
from .base import Rows
from .products import multiply

#: The most values that are held at a time.
_CELLS = 1 << 19


class SparseDesign:
    """Runs of a design's rows, each as a dense array and a sparse matrix.

    The dense columns are scaled and shifted as for R, and the sparse ones are as given. Nothing
    here checks that the dense ones are unchanged, so a pass must come first.
    """

    #: Rows that hold the dense columns alone, and then one more.
    inner: Rows

    def __init__(self, rows: Rows, blocks: list[Sparse]) -> None:
        x, self.layout, self.blocks = rows.x, rows.layout, blocks
        kinds = [isinstance(block, Sparse) for block, _ in x.blocks]
        is_sparse = np.repeat([False, *kinds], [int(rows.intercept), *(n for _, n in x.blocks)])
        #: Positions in the whole design.
        self.sparse, self.dense = np.flatnonzero(is_sparse), np.flatnonzero(~is_sparse)
        #: The mean number of sparse entries in a row.
        self.typical = sum(len(block.codes) for block in blocks) / x.rows

    def take(self, state: Array, rows: Any) -> tuple[Array, Any]:
        """Return the dense and sparse parts of the rows that a slice or an array picks."""
        from scipy.sparse import csr_array

        layout, places, blocks = self.layout, self.dense, self.blocks
        given = self.inner.x.take(rows)[:, :-1]
        dense = np.ones((len(given), len(places)))
        dense[:, layout.intercept :] = given
        with np.errstate(all="ignore"):
            dense *= state[layout.scale + places]
            dense -= state[layout.shift + places]
        if blocks[0].pointers is not None:
            return dense, blocks[0].compressed(rows)
        shape, first = (len(dense), len(blocks)), 0
        codes, values, present = np.empty(shape, np.int32), np.empty(shape), np.empty(shape, bool)
        for b, block in enumerate(blocks):
            own = block.codes[rows]
            codes[:, b], present[:, b], first = own + first, own >= 0, first + block.width
            values[:, b] = 1 if block.values is None else block.values[rows]
        pointers = np.append(0, np.cumsum(present)[len(blocks) - 1 :: len(blocks)])
        return dense, csr_array((values[present], codes[present], pointers), (len(dense), first))

    def scaled(self, state: Array, rows: Any, factors: Array) -> tuple[Array, Any]:
        """Return `take` with each row times its factor. A row whose factor is 0 may hold NaN."""
        dense, sparse = self.take(state, rows)
        by_entry = np.repeat(factors, np.diff(sparse.indptr))
        dense[factors == 0] = 0
        dense *= factors[:, None]
        sparse.data = np.where(by_entry == 0, 0, sparse.data) * by_entry
        return dense, sparse

    def slices(self, rows: int, width: int = 0) -> Iterator[slice]:
        """Return runs that are small enough to take, if each row makes `width` more values."""
        size = 1 + int(_CELLS / (1 + len(self.dense) + self.typical + width))
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def times(parts: tuple[Array, Any], matrices: tuple[Array, Array]) -> Array:
    """Return the product of rows in two parts and a matrix whose rows are split in the same way."""
    product: Array = parts[1] @ matrices[1]
    product += multiply(parts[0], matrices[0])
    return product
