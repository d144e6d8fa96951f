"""The small linear programme of a quantile fit, in coordinates that keep sparse columns sparse."""

from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import ROW_BLOCK, round_up
from fastreg_kernels.linear.factor import GRADIENT
from fastreg_kernels.linear.score_sums import add_by_group
from fastreg_kernels.quantile import simplex

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.products import multiply
from ...rows.schedule import block_rows
from ...rows.sparse_design import times
from ..qr import run_stage
from ..solution import Solution
from ..state import StateParts

#: Pivots between two chances to hear Ctrl-C take about this many products.
_PRODUCTS_AT_ONCE = 50_000_000
_NO_ENTRIES = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)


class RowGroups(NamedTuple):
    """Groups of rows, each of which the simplex method takes as one row: their weighted mean."""

    #: The means' dense coordinates, as (groups, coordinates), and a matrix of any sparse ones.
    dense: Array
    sparse: Any
    #: Each group's weight, and each row's share of that.
    totals: Array
    shares: Array | None

    @staticmethod
    def of_whitened(vectors: Array, roots: Array, kept: Array) -> "RowGroups":
        """Return each row as a group of its own, from √w X R⁻¹."""
        dense = vectors[:, kept] / np.where(roots > 0, roots, np.inf)[:, None]
        return RowGroups(dense, None, roots * roots, None)

    def means(self, values: Array, labels: Array) -> Array:
        """Return each group's mean of its rows' values."""
        if self.shares is None:
            return values
        return np.bincount(labels, self.shares * values, len(self.totals))


class Coordinates:
    """Well-conditioned coordinates for the coefficients that are not aliased.

    They are those of the whitened design, X R⁻¹. If X has many sparse columns, those stay as they
    are and come last, and only the dense ones' residuals from them are whitened.
    """

    def __init__(self, rows: Rows, plain: Solution) -> None:
        self.rows, self.plain, self.kept = rows, plain, plain.kept
        gram = self._gram = rows.gram
        self.is_sparse = gram is not None
        #: The mean number of a row's coordinates that are not zero.
        self.entries = len(gram.dense) + gram.typical if gram else plain.layout.p
        if gram:
            dense, sparse = gram.inverse(plain.state)
            axes = np.linalg.qr(dense[self.kept[gram.dense]].T)[0]
            self._to_dense = dense @ axes, multiply(sparse, axes)
            self._kept_sparse = self.kept[gram.sparse]
            columns = plain.design_factor()[:, gram.sparse[self._kept_sparse]]
            #: Each coordinate's direction among the whitened ones.
            self._axes = np.hstack([axes, columns]) * self.kept[:, None]

    def whitened(self, step: Array) -> Array:
        """Return a step in the whitened coordinates."""
        if self._gram:
            return np.einsum("ij,j", self._axes, step)
        whole = np.zeros(len(self.kept))
        whole[self.kept] = step
        return whole

    def sum_rows(self, factors: Array) -> Array:
        """Return the sum of all the rows, each times its weight and its factor. It takes a pass."""
        rows, state = self.rows.with_response(factors), self.plain.state.copy()
        layout, whitened = rows.layout, np.empty(len(self.kept))
        own = StateParts(layout, state)
        own.coef_dd[:] = 0
        own.scales[layout.p] = own.corrections[0] = 1
        run_stage(rows, state, GRADIENT)
        simplex.whiten_gradient(layout, state, whitened)
        return np.einsum("ij,i", self._axes, whitened) if self._gram else whitened[self.kept]

    def groups(self, rows: Array, weights: Array, labels: Array, count: int) -> RowGroups:
        """Return the groups that the labels make of some rows, which have those weights."""
        totals = np.bincount(labels, weights, count)
        shares, sparse = weights / np.where(totals > 0, totals, 1)[labels], None
        width = self._to_dense[0].shape[1] if self._gram else self.plain.rank
        dense, size = np.zeros((count, width)), block_rows(self.plain.layout, 1 + int(self.entries))
        factors = np.ones(len(rows)) if self._gram else shares / np.sqrt(weights)
        examples = np.empty(count, np.int64)
        for first in range(0, len(rows), size):
            run = slice(first, first + size)
            if self._gram:
                from scipy.sparse import csr_array

                parts = self._gram.scaled(self.plain.state, rows[run], shares[run])
                places = np.arange(len(parts[0]))
                merge = csr_array(
                    (np.ones(len(places)), (labels[run], places)), (count, len(places))
                )
                own, vectors = merge @ parts[1], times(parts, self._to_dense)
                sparse = own if sparse is None else sparse + own
            else:
                vectors = self.plain.per_row(self.rows.subset(rows[run]), "whitened").vectors
                vectors = vectors.compress(self.kept, axis=1)
            block = vectors, weights[run], factors[run], labels[run]
            add_by_group(0, len(vectors), width, *block, dense, examples)
        sparse = None if sparse is None else sparse[:, self._kept_sparse]
        return RowGroups(dense, sparse, totals, shares)


class Optimum(NamedTuple):
    """Where the simplex method has ended."""

    #: Each group's side of the plane, or 0 if it is on it.
    signs: Array
    step: Array
    #: Zeros or, if the objective has no minimum, a direction in which it never rises.
    ray: Array
    #: Whether it ended for want of an edge to follow, and not of time.
    solved: bool


def solve_groups(
    groups: RowGroups, centres: Array, linear: Array | float, q: float, noise: float, seed: int
) -> Optimum:
    """Minimise the check loss of groups whose mean residuals are `centres`, less `linear` · step.

    For `noise` and `seed`, see `simplex.start`.
    """
    count, dense = groups.dense.shape
    rows = round_up(count + 1, ROW_BLOCK)
    lengths = np.einsum("ij,ij->j", groups.dense, groups.dense)
    lengths[lengths <= 1e-24 * lengths.max(initial=0)] = 0  # These columns are only rounding.
    table, entries = np.zeros((dense + simplex.EXTRA, rows)), _NO_ENTRIES
    units = 1 / np.sqrt(np.where(lengths > 0, lengths, 1))
    np.multiply(groups.dense.T, (units * (lengths > 0))[:, None], out=table[:dense, :count])
    if groups.sparse is not None:
        entries, more = _compress_twice(groups.sparse, rows, dense)
        units = np.append(units, more)
    p, extras = len(units), table[dense:, :count]
    extras[simplex.CENTRES], extras[simplex.WEIGHTS] = centres, groups.totals
    edges, basis = np.zeros((p + simplex.VECTORS) * p + 2), np.full(p, simplex.FREE)
    vectors = edges[p * p : -2].reshape(simplex.VECTORS, p)
    vectors[simplex.LINEAR] = linear * units
    simplex.start(rows, dense, p, table, edges, noise, seed)
    most, solved = 1000 + 200 * p, False
    at_once = min(10 + _PRODUCTS_AT_ONCE // (table.size + len(entries[2]) + p * p), most)
    for _ in range(0, most, at_once):
        if solved := simplex.pivot(rows, dense, p, q, table, edges, *entries, basis, at_once):
            break
    step, ray = vectors[simplex.STEP] * units, vectors[simplex.RAY] * units
    return Optimum(extras[simplex.SIGNS], step, ray, solved)


def _compress_twice(matrix: Any, rows: int, first: int) -> tuple[tuple[Array, Array, Array], Array]:
    """Return columns from `first` on as `simplex.pivot` takes them, and what they are scaled by."""
    lengths = np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
    units = 1 / np.sqrt(np.where(lengths > 0, lengths, 1))
    matrix.data *= units[matrix.indices]
    other, size = matrix.tocsc(), matrix.nnz
    gap = np.full(rows + first - len(matrix.indptr), size)
    pointers = np.concatenate([matrix.indptr, gap, size + other.indptr], dtype=np.int64)
    places = np.concatenate([first + matrix.indices, other.indices], dtype=np.int64)
    return (pointers, places, np.append(matrix.data, other.data)), units
