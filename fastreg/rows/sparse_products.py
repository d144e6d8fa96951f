"""Products and sums of a sparse design's rows, at a cost that follows their entries.

A row is taken in two parts: its dense columns as they are folded, and its sparse ones as given.
Nothing here checks that the dense ones are unchanged, so a pass must come first.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array

from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.scores import add_by_group, sum_windows
from fastreg_kernels.sparse.compressed import add_lagged_products

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from ..solvers.qr import triangular_factor
from ..solvers.solution import RowValues, Solution
from .base import Rows
from .sparse_gram import SparseGram

#: Values that are held at a time, and products between chances to hear Ctrl-C.
_CELLS, _PRODUCTS = 1 << 19, 1 << 26
#: A sum of products must keep this share of its terms' size.
_CANCELLED = 1e-6


def _take(shortcut: SparseGram, state: Array, rows: Any) -> tuple[Array, Any]:
    """A slice or an array of rows."""
    layout, places, blocks = shortcut.layout, shortcut.dense, shortcut.blocks
    given = shortcut.inner.x.take(rows)[:, :-1]
    dense = np.ones((len(given), len(places)))
    dense[:, layout.intercept :] = given
    with np.errstate(all="ignore"):
        dense *= state[layout.scale + places]
        dense -= state[layout.shift + places]
    if blocks[0].pointers is not None:
        return dense, blocks[0].compressed(rows)
    codes, values = (
        np.empty((len(dense), len(blocks)), np.int32),
        np.empty((len(dense), len(blocks))),
    )
    present, first = np.empty(codes.shape, bool), 0
    for b, block in enumerate(blocks):
        own = block.codes[rows]
        codes[:, b], present[:, b], first = own + first, own >= 0, first + block.width
        values[:, b] = 1 if block.values is None else block.values[rows]
    pointers = np.append(0, np.cumsum(present)[len(blocks) - 1 :: len(blocks)])
    return dense, csr_array((values[present], codes[present], pointers), (len(dense), first))


def _scaled(shortcut: SparseGram, state: Array, rows: Any, factors: Array) -> tuple[Array, Any]:
    """Each row times its factor. One whose factor is 0 may hold NaN."""
    dense, sparse = _take(shortcut, state, rows)
    by_entry = np.repeat(factors, np.diff(sparse.indptr))
    dense[factors == 0] = 0
    dense *= factors[:, None]
    sparse.data = np.where(by_entry == 0, 0, sparse.data) * by_entry
    return dense, sparse


def _slices(shortcut: SparseGram, rows: int, width: int = 0) -> Iterator[slice]:
    """`width` is that of what is made from each row."""
    size = 1 + int(_CELLS / (1 + len(shortcut.dense) + shortcut.typical + width))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def _times(parts: tuple[Array, Any], matrices: tuple[Array, Array]) -> Array:
    product: Array = parts[1] @ matrices[1]
    product += parts[0] @ matrices[0]
    return product


def row_blocks(solution: Solution, source: Rows, wanted: int) -> Iterator[tuple[slice, RowValues]]:
    """`Solution.row_blocks`, for outputs with a value for each column."""
    shortcut, state = source.shortcut, solution.state
    assert shortcut
    planes = solution.rows(source, wanted & ~outputs.PER_COLUMN | outputs.SQRT_WEIGHTS)
    dense, sparse = shortcut.inverse(state)
    if wanted & outputs.DFBETA_ROWS:
        inverse = Solution(source.layout, state).inverse()
        dense, sparse = dense @ inverse.T, sparse @ inverse.T
    for rows in _slices(shortcut, source.x.rows, source.layout.p):
        roots = planes.roots[rows]
        vectors = _times(_scaled(shortcut, state, rows, np.nan_to_num(roots)), (dense, sparse))
        yield rows, RowValues(planes.responses[:, rows], roots, planes.leverage[rows], vectors)


def robust_variances(
    shortcut: SparseGram, state: Array, meats: Sequence[Sequence[tuple[float, Array]]]
) -> Array:
    """`Covariance.variances` of the whitened rows."""
    return np.array([sum(w * _squared_lengths(shortcut, state, f) for w, f in m) for m in meats])


def _squared_lengths(shortcut: SparseGram, state: Array, factor: Array) -> Array:
    """‖F R⁻ᵀ x‖² for each row x, which has no weight."""
    dense, sparse = (part @ factor.T for part in shortcut.inverse(state))
    rows = np.arange(shortcut.inner.x.rows)
    found = np.empty(len(rows))
    if len(factor) > 64 + 4 * len(dense):  # Then it pays to square first, unless that cancels.
        small, squares = shortcut.length_state(state, dense, sparse.copy())
        shortcut.run_rows(small, outputs.LEVERAGE, None, found)
        blocks = (_take(shortcut, state, some)[1] for some in _slices(shortcut, len(rows)))
        terms = np.concatenate([block.power(2) @ squares for block in blocks])
        rows = np.flatnonzero(found < _CANCELLED * terms)
    for some in _slices(shortcut, len(rows), len(factor)):
        vectors = _times(_take(shortcut, state, rows[some]), (dense, sparse))
        found[rows[some]] = np.einsum("ij,ij->i", vectors, vectors)
    return found


def sums_by_group(
    shortcut: SparseGram, state: Array, groups: Array, count: int, factors: Array
) -> Array:
    """For each group, Σ factor·(x R⁻¹) over its rows.

    With more groups than columns, the sums stay sparse and are folded, so that the result is a
    square matrix with the same Gram matrix.
    """
    shape = count, len(shortcut.sparse)
    dense, sparse, waiting = np.zeros((count, len(shortcut.dense))), csr_array(shape), []
    for rows in _slices(shortcut, len(factors)):
        values, entries = _scaled(shortcut, state, rows, factors[rows])
        add_by_group(*values.shape, values, groups[rows], dense)
        waiting.append(
            (entries.data, np.repeat(groups[rows], np.diff(entries.indptr)), entries.indices)
        )
        # Adding costs as much as the sum holds, so entries wait until they are as many.
        if rows.stop == len(factors) or sum(len(part[0]) for part in waiting) > sparse.nnz + count:
            terms, *where = map(np.concatenate, zip(*waiting, strict=True))
            sparse, waiting = sparse + csr_array((terms, tuple(where)), shape), []
    on_dense, on_sparse = shortcut.inverse(state)
    if count <= shortcut.layout.p:
        return _times((dense, sparse), (on_dense, on_sparse))
    sparse.sum_duplicates()
    # Scores times columns can be so small that a fold would take them for rounding.
    unit, peaks = _power_of_two(np.abs(factors).max()), _power_of_two(np.abs(on_dense).max(axis=1))
    block = Sparse(sparse.shape[1], sparse.indices, sparse.data / unit, sparse.indptr)
    dense *= peaks / unit
    sums = Columns("the sums", dense)
    sums.blocks = ((block, block.width), *(sums.blocks if sums.count else ()))
    sums.count, sums.sparse = shortcut.layout.p, True
    return unit * (triangular_factor(sums) @ np.vstack([on_sparse, on_dense / peaks[:, None]]))


def _power_of_two(sizes: Array) -> Array:
    """Near each size, or 1 for 0."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def lagged_factor(
    shortcut: SparseGram, state: Array, used: Array, factors: Array, lags: int
) -> Array | None:
    """F, with FᵀF = Σ bartlett(i − j)·sᵢsⱼᵀ for s = factor·(x R⁻¹), over the rows that are `used`.

    That sum is formed in the design's own columns. None if it has too few digits, or costs more
    than folding would.
    """
    p, d = shortcut.layout.p, len(shortcut.dense)
    if (lags + 1) * shortcut.typical**2 > p * p / 16:
        return None
    half, rows = np.zeros((p, p)), np.flatnonzero(used)
    size = max(next(_slices(shortcut, len(rows))).stop, 4 * lags)
    for start in range(0, len(rows), size):
        some = rows[max(start - lags, 0) : start + size + lags]
        dense, sparse = _scaled(shortcut, state, some, factors[some])
        own = slice(min(start, lags), min(min(start, lags) + size, len(some)))
        smooth = _smoothed(dense, lags)[own]
        half[:d, :d] += dense[own].T @ smooth / 2
        half[d:, :d] += sparse[own].T @ smooth
        pointers, places = sparse.indptr.astype(np.int64), sparse.indices + np.int64(d)
        owners = np.repeat(np.arange(len(some), dtype=np.float64), np.diff(pointers))
        step = 1 + int(_PRODUCTS / (lags + 1) / (1 + shortcut.typical) ** 2)
        for first in range(own.start, own.stop, step):
            end = min(first + step, own.stop)
            add_lagged_products(first, end, lags, pointers, owners, places, sparse.data, p, half)
    return _whitened_root(half + half.T, np.vstack(shortcut.inverse(state)))


def _smoothed(values: Array, lags: int) -> Array:
    """Bartlett's weights on each side of a row are those of two moving sums."""
    d = values.shape[1]
    sums = np.vstack([values, np.zeros((lags, d))])
    for _ in range(2):
        sum_windows(len(sums), d, sums, 0, lags + 1, np.zeros((lags + 2, d)))
    return sums[lags:] / (lags + 1)


def _whitened_root(gram: Array, inverse: Array) -> Array | None:
    """U·inverse, where UᵀU = gram, unless rounding in that would show in a variance."""
    sizes = np.sqrt(np.abs(np.diagonal(gram)))
    if not np.isfinite(sizes).all():
        return None
    units = np.where(sizes > 0, sizes, 1)
    gram /= units
    gram /= units[:, None]
    root, order, rank, _ = dpstrf(gram.T, 1e-15, overwrite_a=True)
    factor: Array = np.triu(root[:rank]) @ (inverse * units[:, None])[order - 1]
    probes = np.random.default_rng(0).normal(size=(len(gram), 8))
    rounded = inverse @ (inverse.T @ (sizes[:, None] * probes))
    whole = inverse @ (factor.T @ probes[:rank])
    kept = np.square(whole).sum(axis=1) >= _CANCELLED * np.square(rounded).sum(axis=1)
    return factor if kept.all() else None
