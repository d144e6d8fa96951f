"""Products and sums of a sparse design's rows, at a cost that follows their entries.

A row is taken in two parts, as `SparseDesign` gives it, and is whitened only after it is summed.
"""

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array

from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.score_sums import add_by_group, sum_runs
from fastreg_kernels.sparse.compressed import add_lagged_products

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...rows.factor import power_of_two
from ...rows.sparse_design import times
from ...rows.sparse_gram import SparseGram
from ..qr import triangular_factor

#: The products between chances to hear Ctrl-C.
_PRODUCTS = 1 << 26
#: A sum of products must keep this share of its terms' size.
_CANCELLED = 1e-6


def squared_lengths(design: SparseGram, state: Array, factor: Array) -> Array:
    """Return ‖F R⁻ᵀ x‖² for each row x, which has no weight."""
    dense, sparse = (part @ factor.T for part in design.inverse(state))
    rows = np.arange(design.inner.x.rows)
    found = np.empty(len(rows))
    if len(factor) > 64 + 4 * len(dense):  # Then it pays to square first, unless that cancels.
        small, squares = design.length_state(state, dense, sparse.copy())
        design.run_rows(small, outputs.LEVERAGE, None, found)
        blocks = (design.take(state, some)[1] for some in design.slices(len(rows)))
        terms = np.concatenate([block.power(2) @ squares for block in blocks])
        rows = np.flatnonzero(found < _CANCELLED * terms)
    for some in design.slices(len(rows), len(factor)):
        vectors = times(design.take(state, rows[some]), (dense, sparse))
        found[rows[some]] = np.einsum("ij,ij->i", vectors, vectors)
    return found


def sums_by_group(
    design: SparseGram,
    state: Array,
    inverse: tuple[Array, Array],
    groups: Array,
    count: int,
    factors: Array,
) -> Array:
    """Return, for each group, Σ factor·(x R⁻¹) over its rows. R⁻¹ is the design's `inverse`.

    With more groups than columns, the sums stay sparse and are factorised, so that the result is
    a square matrix with the same Gram matrix.
    """
    shape, examples = (count, len(design.sparse)), np.empty(count, np.int64)
    dense, sparse, waiting = np.zeros((count, len(design.dense))), csr_array(shape), []
    for rows in design.slices(len(factors)):
        values, entries = design.scaled(state, rows, factors[rows])
        ones = np.ones(len(values))
        add_by_group(0, *values.shape, values, ones, ones, groups[rows], dense, examples)
        waiting.append(
            (entries.data, np.repeat(groups[rows], np.diff(entries.indptr)), entries.indices)
        )
        # Adding costs as much as the sum holds, so entries wait until they are as many.
        if rows.stop == len(factors) or sum(len(part[0]) for part in waiting) > sparse.nnz + count:
            terms, *where = map(np.concatenate, zip(*waiting, strict=True))
            sparse, waiting = sparse + csr_array((terms, tuple(where)), shape), []
    on_dense, on_sparse = inverse
    if count <= design.layout.p:
        return times((dense, sparse), (on_dense, on_sparse))
    sparse.sum_duplicates()
    # Scores times columns can be so small that a QR pass would take them for rounding.
    unit, peaks = power_of_two(np.abs(factors).max()), power_of_two(np.abs(on_dense).max(axis=1))
    block = Sparse(sparse.shape[1], sparse.indices, sparse.data / unit, sparse.indptr)
    dense *= peaks / unit
    blocks = [(block, block.width), (dense, dense.shape[1])]
    sums = Columns.from_blocks("the sums", count, [pair for pair in blocks if pair[1]])
    return unit * (triangular_factor(sums) @ np.vstack([on_sparse, on_dense / peaks[:, None]]))


def lagged_factor(
    design: SparseGram, state: Array, used: Array, factors: Array, lags: int
) -> Array | None:
    """Return F, with FᵀF = Σ bartlett(i − j)·sᵢsⱼᵀ for s = factor·(x R⁻¹), over the `used` rows.

    That sum is formed in the design's own columns. The result is None if it has too few digits,
    or costs more than a QR pass over the dense scores would.
    """
    p, d = design.layout.p, len(design.dense)
    if (lags + 1) * design.typical**2 > p * p / 16:
        return None
    half, rows = np.zeros((p, p)), np.flatnonzero(used)
    size = max(next(design.slices(len(rows))).stop, 4 * lags)
    for start in range(0, len(rows), size):
        some = rows[max(start - lags, 0) : start + size + lags]
        dense, sparse = design.scaled(state, some, factors[some])
        own = slice(min(start, lags), min(min(start, lags) + size, len(some)))
        smooth = _smoothed(dense, lags)[own]
        half[:d, :d] += dense[own].T @ smooth / 2
        half[d:, :d] += sparse[own].T @ smooth
        pointers, places = sparse.indptr.astype(np.int64), sparse.indices + np.int64(d)
        owners = np.repeat(np.arange(len(some), dtype=np.float64), np.diff(pointers))
        step = 1 + int(_PRODUCTS / (lags + 1) / (1 + design.typical) ** 2)
        for first in range(own.start, own.stop, step):
            end = min(first + step, own.stop)
            add_lagged_products(first, end, lags, pointers, owners, places, sparse.data, p, half)
    return _whitened_root(half + half.T, np.vstack(design.inverse(state)))


def _smoothed(values: Array, lags: int) -> Array:
    """Return the rows smoothed with Bartlett's weights, which are those of two moving sums."""
    rows, d = values.shape
    sums, ones = np.zeros((rows + 2 * lags, d)), np.ones(rows + 2 * lags)
    sums[lags : lags + rows] = values
    for count in rows + 2 * lags, rows + lags:
        sum_runs(count, d, sums, ones, ones, lags, 0, np.zeros((2 * lags + 2, d)), sums)
    return sums[:rows] / (lags + 1)


def _whitened_root(gram: Array, inverse: Array) -> Array | None:
    """Return U·inverse, where UᵀU = gram, unless rounding in that would show in a variance."""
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
