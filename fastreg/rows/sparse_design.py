"""A design with many sparse columns, taken apart into its dense columns and its sparse ones."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from fastreg_kernels.engine.layout import CONDITION

from ..data.columns import Array
from ..data.sparse import Sparse
from .base import Rows
from .factor import column_squares, invert_factor
from .products import multiply

#: The most values that are held at a time.
_CELLS = 1 << 19
#: Rounding that is magnified this much is still under the least pivot that a multinomial keeps.
_HARMLESS_INFLATION = 300.0
#: More is allowed while its product with the information's squared condition is under this.
_MOST_LOSS = 1e9


class SparseDesign:
    """Runs of a design's rows, each as a dense array and a sparse matrix.

    The dense columns are scaled and shifted as for R, and the sparse ones are as given. Nothing
    here checks that the dense ones are unchanged, so a pass must come first.
    """

    #: Rows that hold the dense columns alone, and then one more.
    inner: Rows
    #: The floats in a row of SᵀW[D, y], and in one of SᵀWS or else 0 if only its diagonal is kept.
    pitch: int
    stride: int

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

    @property
    def repays_inverse(self) -> bool:
        """Whether the rows are so many that inverting R costs less than solving with it."""
        return self.inner.x.rows >= self.layout.p

    def inverse(self, state: Array) -> tuple[Array, Array]:
        """Return the rows of R⁻¹ for the shifted dense columns, and the unscaled sparse ones."""
        whole = self.layout
        inverse = invert_factor(whole, state, shifted=True)
        sparse = inverse[self.sparse]
        inverse[0] -= np.einsum("i,ij->j", state[whole.shift + self.sparse], sparse)
        sparse *= state[whole.scale + self.sparse, None]
        return inverse[self.dense], sparse

    def whitening(self, state: Array) -> Array | None:
        """Return both parts of `inverse` as one, unless whitening a Gram matrix loses too much.

        It magnifies rounding by the columns' variance inflation factors.
        """
        if not self.repays_inverse:
            return None
        layout, inverse = self.layout, np.vstack(self.inverse(state))
        sparse = state[layout.length + self.sparse] / state[layout.scale + self.sparse]
        lengths = np.append(state[layout.norm + self.dense], sparse)
        allowed = max(_HARMLESS_INFLATION, _MOST_LOSS / max(state.item(CONDITION), 1.0) ** 2)
        return inverse if column_squares(inverse.T * lengths).max() < allowed else None

    def whiten_class_pairs(
        self, sums: Array, inverse: Array, lacks_squares: bool, total: Array
    ) -> None:
        """Make a multinomial's whitened Gram matrix from the sums of `sparse.steps.CLASS_PAIRS`."""
        k, p, d, side = self.layout.k, self.layout.p, len(self.dense), len(self.sparse) + 1
        pivots, own = self.layout.pivots, self.inner.layout.pivots
        blocks = total[: (k * pivots) ** 2].reshape(k, pivots, k, pivots)
        dense = sums[-((k * own) ** 2) :].reshape(k, own, k, own)
        pairs = list(combinations_with_replacement(range(k), 2))
        parts, blocks[:] = sums[: -dense.size].reshape(len(pairs), -1), 0
        for (a, b), part in zip(pairs, parts, strict=True):
            # The Gram matrix is the sum of a triangle and its transpose.
            half, square = np.zeros((p, p)), part[side * self.pitch :] * (1 if a == b else -1)
            half[:d, :d] = np.triu(dense[a, :d, b, :d])
            half[d:, :d] = part[: side * self.pitch].reshape(side, -1)[:-1, :d]
            if self.stride:
                half[d:, d:] = square.reshape(side, side)[:-1, :-1]
            diagonal = half.reshape(-1)[:: p + 1]
            diagonal[d:] = half[d:, 0] if lacks_squares else square[:: self.stride + 1][:-1]
            diagonal /= 2
            blocks[a, :p, b, :p] = multiply(inverse.T, multiply(half + half.T, inverse))


def times(parts: tuple[Array, Any], matrices: tuple[Array, Array]) -> Array:
    """Return the product of rows in two parts and a matrix whose rows are split in the same way."""
    product: Array = parts[1] @ matrices[1]
    product += multiply(parts[0], matrices[0])
    return product
