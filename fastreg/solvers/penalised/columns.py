"""The deviance of a design that is held by columns: wide or sparse rows, or the folds' factors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import ROW_BLOCK, round_up
from fastreg_kernels.shrinkage import products
from fastreg_kernels.shrinkage.deviance import HESSIANS, SATURATED, SCORES, family_terms
from fastreg_kernels.shrinkage.sparse_products import gram_times

from ...data.columns import Array
from ...support.jobs import even_cuts, run_jobs

#: Multiplications in one job for a thread.
_JOB = 1 << 22
#: The most values of linear predictors that are held at a time.
_CELLS = 1 << 20
#: With more columns than this, a sparse design's Hessian is used only to multiply by. A dense one
#: needs more than the second number, and 200 more than twice its rows, as a lasso hardly ever has.
_MOST_DIRECT, _MOST_DENSE = 1000, 700


class Evaluation(NamedTuple):
    """Some fits' sums over the rows."""

    #: Minus the gradient of half the training set's deviance.
    scores: Array
    training: Array
    held_out: Array


class Operator(NamedTuple):
    """A Hessian that is too large to factorise."""

    #: Multiplies a vector. The product's entries are needed only where a second vector is not 0.
    times: Callable[[Array, Array], Array]
    diagonal: Array
    #: Whether it has far more columns than rows, and so is of low rank.
    is_wide: bool = False


def _in_pieces(count: int, cost: float, unit: int, work: Callable[[int, int], Any]) -> None:
    """Do independent items on threads, in whole numbers of a `unit`."""
    if count:
        run_jobs(even_cuts(count, round_up(1 + int(_JOB / max(cost, 1)), unit)), lambda: work, None)


class Selection:
    """Some columns of a design, in a given order, and products with them."""

    def __init__(self, dense: Array, sparse: Any, columns: Array) -> None:
        self.dense, self.columns, self.rows = dense, columns, dense.shape[1]
        #: The length of a vector with a value for each row, and padding.
        self.pitch = round_up(self.rows, ROW_BLOCK)
        self._is_dense = columns < len(dense)
        self._picks, others = columns[self._is_dense], columns[~self._is_dense] - len(dense)
        self.sparse: Any = sparse[:, others] if len(others) else None

    def _vectors(self, first: int = 0, end: int | None = None, row: int = 0) -> tuple[Any, ...]:
        picks = self._picks[first:end]
        return self.dense.ravel()[row:], self.rows, picks, len(picks)

    def times(self, coef: Array) -> Array:
        """Return the linear predictors, in a padded row for each row of coefficients."""
        count, eta = len(coef), np.zeros((len(coef), self.pitch))
        own = np.ascontiguousarray(coef if self.sparse is None else coef[:, self._is_dense])

        def add(first: int, end: int) -> None:
            x, out = self._vectors(row=first), eta.ravel()[first:]
            products.combine(end - first, x, own, 1, own.shape[1], 1.0, count, out, self.pitch)

        _in_pieces(self.rows, own.size, 96, add)
        if self.sparse is not None:
            eta[:, : self.rows] += (self.sparse @ coef[:, ~self._is_dense].T).T
        return eta

    def cross(self, vectors: Array) -> Array:
        """Return the columns' products with each padded row of `vectors`."""
        count, found = len(vectors), np.zeros((len(vectors), len(self._picks)))

        def add(first: int, end: int) -> None:
            x, out = self._vectors(first, end), found.ravel()[first:]
            products.cross(self.rows, x, count, vectors, self.pitch, out, found.shape[1])

        _in_pieces(len(self._picks), self.rows * max(count, 6), 4, add)
        if self.sparse is None:
            return found
        return self._joined(found, (self.sparse.T @ vectors[:, : self.rows].T).T)

    def _joined(self, dense: Array, sparse: Array) -> Array:
        whole = np.empty((len(dense), len(self.columns)))
        whole[:, self._is_dense], whole[:, ~self._is_dense] = dense, sparse
        return whole

    def moments(self, weights: Array) -> Array:
        """Return the columns' weighted products with the intercept's, and their sums of squares."""
        found, first_column = np.empty((len(self._picks), 2)), weights[: self.rows] * self.dense[0]

        def fill(first: int, end: int) -> None:
            products.moments(
                self.rows, self._vectors(first, end), first_column, weights, found[first:]
            )

        _in_pieces(len(found), 8 * self.rows, 1, fill)
        if self.sparse is None:
            return found.T
        sums = self.sparse.T @ first_column, self.sparse.power(2).T @ weights[: self.rows]
        return self._joined(found.T, np.array(sums))

    def gram(self, weights: Array, out: Array, known: int = 0) -> None:
        """Fill a matrix of zeros with XᵀWX. It may have the first `known` columns' already."""
        size, is_dense = len(self._picks), self._is_dense
        dense, known = (out, known) if self.sparse is None else (np.zeros((size, size)), 0)

        def add(first: int, end: int) -> None:
            rows, scratch = (known + first, known + end), np.empty(products.GRAM_SCRATCH)
            products.add_gram(self.rows, self._vectors(), *rows, weights, dense, scratch)

        _in_pieces(size - known, self.rows * size, products.GROUP, add)
        products.mirror(size, known, dense)
        if self.sparse is not None:
            weighted = self._weighted(weights)
            between = weighted.T @ self.dense[self._picks].T
            out[is_dense] = self._joined(dense, between.T)
            out[~is_dense] = self._joined(between, (weighted.T @ self.sparse).toarray())

    def _weighted(self, weights: Array) -> Any:
        weighted = self.sparse.copy()
        weighted.data *= weights[weighted.indices]
        return weighted

    def operator(self, weights: Array) -> Operator:
        """Return XᵀWX as products with X or, if that is quicker, with its own nonzero entries."""
        diagonal, is_dense = self.moments(weights)[1], self._is_dense
        if self.sparse is None:
            return Operator(
                lambda b, _: self.cross(self.times(b[None]) * weights)[0], diagonal, True
            )
        entries = np.bincount(self.sparse.indices)
        if len(self._picks) > 200 or entries @ entries > 4 * self.sparse.nnz:
            return Operator(self._through_rows(weights), diagonal)
        padded = np.zeros((len(self._picks), self.pitch))
        padded[:, : self.rows] = self.dense[self._picks] * weights[: self.rows]
        border, corner = self.cross(padded), self._weighted(weights).T @ self.sparse

        def times(b: Array, _: Array) -> Array:
            product = np.einsum("i,ij->j", b[is_dense], border)
            product[is_dense] = np.einsum("ij,j->i", border, b)
            product[~is_dense] += corner @ b[~is_dense]
            return product

        return Operator(times, diagonal)

    def _through_rows(self, weights: Array) -> Callable[[Array, Array], Array]:
        """Return an `Operator`'s product as one with X and then one with Xᵀ."""
        order = np.argsort(np.diff(self.sparse.indptr), kind="stable")
        by_length, dense, eta = self.sparse[:, order], self._vectors(), np.empty(self.pitch)
        places = np.append(np.flatnonzero(self._is_dense), np.flatnonzero(~self._is_dense)[order])
        pointers, rows = by_length.indptr.astype(np.int64), by_length.indices.astype(np.int32)

        def times(b: Array, wanted: Array) -> Array:
            sparse, out = (len(order), pointers, rows.ctypes.data, by_length.data), np.empty(len(b))
            gram_times(self.rows, dense, sparse, places, weights, b, wanted, eta, out)
            return out

        return times


class ColumnDeviance:
    """The deviance of coefficients on columns in memory, of which the first is the intercept's.

    `dense` has a row for each of the first columns, and the rest are a SciPy matrix by columns.
    Each fit leaves out the rows of one fold, or of none if that is −1.
    """

    #: The rows of a `TileDeviance`.
    tall_rows = 0

    def __init__(self, family: str, dense: Array, sparse: Any, *outcomes: Array | float) -> None:
        """`outcomes` are y, the weights, the offsets and the folds."""
        self.family, self.dense, self.sparse = family, dense, sparse
        self.size = len(dense) + (0 if sparse is None else sparse.shape[1])
        self.all = self.select(np.arange(self.size))
        self._outcomes = tuple(np.zeros((5, self.all.pitch)))
        for padded, values in zip(self._outcomes[:4], outcomes, strict=True):
            padded[: self.all.rows] = values
        family_terms(family)(self.all.pitch, self._outcomes, 0.0, dense, SATURATED, np.zeros(2))

    def select(self, columns: Array) -> Selection:
        """Return those columns, in the form that the other methods take."""
        return Selection(self.dense, self.sparse, columns)

    def weights(self, left_out: int) -> Array:
        """Return the weights of a training set's rows, and 0 for the others."""
        return np.where(self._outcomes[3] == left_out, 0.0, self._outcomes[1])

    def y_squares(self) -> float:
        """Return the weighted sum of the squares of the shifted y."""
        y, weights = self._outcomes[:2]
        return float(np.einsum("i,i,i->", y, y, weights))

    def is_iterative(self, x: Selection) -> bool:
        """Return whether so many columns are to be solved for without a factorisation."""
        most = _MOST_DIRECT if x.sparse is not None else max(_MOST_DENSE, 2 * x.rows + 200)
        return len(x.columns) > most

    def _terms(self, x: Selection, coef: Array, left_out: Array, wanted: int, sums: Array) -> Array:
        eta, terms = x.times(coef), family_terms(self.family)
        for fold, own, deviances in zip(left_out.tolist(), eta, sums, strict=True):
            terms(x.pitch, self._outcomes, fold, own, wanted, deviances)
        return eta

    def evaluate(
        self, x: Selection, coef: Array, left_out: Array, targets: Selection | None
    ) -> Evaluation:
        """Return the deviances of each row of coefficients, and its scores for any `targets`."""
        scores, sums, count = [], np.zeros((len(coef), 2)), max(_CELLS // x.pitch, 1)
        for first in range(0, len(coef), count):
            some = slice(first, first + count)
            terms = self._terms(x, coef[some], left_out[some], SCORES, sums[some])
            scores.append(targets.cross(terms) if targets else np.empty((len(terms), 0)))
        return Evaluation(np.concatenate(scores) if scores[1:] else scores[0], *sums.T)

    def working_weights(self, x: Selection, coef: Array, left_out: Array) -> Array:
        """Return the weights, in a row for each fit, whose XᵀWX is its Hessian."""
        if self.family == "gaussian":
            return np.array([self.weights(fold) for fold in left_out])
        return self._terms(x, coef, left_out, HESSIANS, np.zeros((len(coef), 2)))

    def hessians(self, x: Selection, coef: Array, left_out: Array) -> Array:
        """Return the Hessian of half the deviance for each fit."""
        found = np.zeros((len(coef), len(x.columns), len(x.columns)))
        for weights, out in zip(self.working_weights(x, coef, left_out), found, strict=True):
            x.gram(weights, out)
        return found
