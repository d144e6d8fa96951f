"""Sums of a sparse design's rows by group, for clustered covariances."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from .solver import triangular_factor

if TYPE_CHECKING:
    from .shortcut import Shortcut

#: Values that are read at a time.
_CELLS = 1 << 21


def sums_by_group(
    shortcut: "Shortcut", state: Array, groups: Array, count: int, factors: Array
) -> Array:
    """For each group, Σ factor·(x R⁻¹) over its rows. Rows with a factor of 0 may hold NaN.

    With more groups than columns, the sums stay sparse and are folded, so that the result is a
    square matrix with the same Gram matrix.
    """
    dense, sparse = _sums(shortcut, state, groups, count, factors)
    on_dense, on_sparse = shortcut.inverse(state)
    if count <= shortcut.layout.p:
        return dense @ on_dense + sparse @ on_sparse
    block = Sparse(sparse.shape[1], sparse.indices, sparse.data, sparse.indptr)
    sums = Columns("the sums", dense)
    sums.blocks = ((block, block.width), *(sums.blocks if sums.count else ()))
    sums.count, sums.sparse = shortcut.layout.p, True
    return triangular_factor(sums) @ np.vstack([on_sparse, on_dense])


def _sums(
    shortcut: "Shortcut", state: Array, groups: Array, count: int, factors: Array
) -> tuple[Array, Any]:
    """Of the dense columns as they are folded, and of the sparse as given, in compressed rows."""
    from scipy.sparse import csr_array

    layout, x, places = shortcut.layout, shortcut.inner.x, shortcut.dense
    shape = count, len(shortcut.sparse)
    dense, sparse = np.zeros((count, len(places))), csr_array(shape)
    scales, shifts = state[layout.scale + places], state[layout.shift + places]
    typical = sum(len(block.codes) for block in shortcut.blocks) // x.rows
    size = 1 + _CELLS // (1 + len(places) + typical)
    for start in range(0, x.rows, size):
        rows = slice(start, start + size)
        used, by_row, own = factors[rows] != 0, factors[rows], groups[rows]
        values = np.column_stack([np.ones((len(own), layout.intercept)), x.take(rows)[:, :-1]])
        for j, terms in enumerate(((values[used] * scales - shifts) * by_row[used, None]).T):
            np.add.at(dense[:, j], own[used], terms)
        first, parts = 0, []
        for block in shortcut.blocks:
            at, codes, entries = block.triples(rows)
            parts.append((np.where(used[at], by_row[at] * entries, 0), own[at], first + codes))
            first += block.width
        terms, *where = map(np.concatenate, zip(*parts, strict=True))
        sparse = sparse + csr_array((terms, tuple(where)), shape)
    sparse.sum_duplicates()
    return dense, sparse
