"""The design of a block of rows, and the sums over its rows that averages are made of."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from ...data.columns import Array
from ...formula.design import Numeric, Part, multiply
from ...formula.spec import ModelSpec
from ...formula.values import Value
from ...rows import products


class BlockDesign(NamedTuple):
    """Some columns of a block's design or of its derivative. The other columns are zero."""

    #: Dense or sparse matrices, each after the position of its first column among the coefficients.
    pieces: list[tuple[int, Any]]
    offset: Array

    def predictor(self, coef: Array) -> Array:
        """Return offset + X·coef, with a row for each row of `coef`."""
        total = None
        for first, matrix in self.pieces:
            part = _times(coef[:, first : first + matrix.shape[1]], matrix.T)
            total = np.add(part, self.offset if total is None else total, part)
        return np.tile(self.offset, (len(coef), 1)) if total is None else total

    def column_sums(self, weights: Array, width: int) -> Array:
        """Return the weighted sum of each of `width` columns, for each row of `weights`."""
        total = np.zeros((*weights.shape[:-1], width))
        for first, matrix in self.pieces:
            total[..., first : first + matrix.shape[1]] += _times(weights, matrix)
        return total

    def pair_sums(self, left: Array, right: Array, width: int) -> Array:
        """Return the `column_sums` whose weights are a row of `left` times a row of `right`."""
        total = np.zeros((len(left), len(right), width))
        for first, matrix in self.pieces:
            own = total[..., first : first + matrix.shape[1]]
            if issparse(matrix) or matrix.shape[1] > len(right):
                pairs = (left[:, None] * right).reshape(-1, left.shape[1])
                own += _times(pairs, matrix).reshape(own.shape)
            else:
                own += np.stack(
                    [products.inner_products(left * x, right) for x in matrix.T], axis=2
                )
        return total


def _times(a: Array, b: Any) -> Array:
    """Return a·b. Products of several rows are made side by side, so they avoid BLAS's threads."""
    if issparse(b):
        return np.ascontiguousarray(a @ b)
    if a.ndim == 1 or len(a) == 1:
        return a @ b if len(b) > 1 else a.dot(b)
    return (
        products.multiply(a, b)
        if len(b) < b.shape[1] or b.flags.c_contiguous
        else products.inner_products(a, b.T)
    )


class ScaledDesigns(NamedTuple):
    """Designs of the same rows, in which each column is a multiple of one in a shared design."""

    shared: BlockDesign
    #: Which shared column that is.
    sources: Array
    #: A row for each design.
    multiples: Array

    @staticmethod
    def of_one(design: BlockDesign) -> "ScaledDesigns":
        """Return a whole design as the only one."""
        width = sum(matrix.shape[1] for _, matrix in design.pieces)
        return ScaledDesigns(design, np.arange(width), np.ones((1, width)))

    @property
    def width(self) -> int:
        """The number of shared columns."""
        return sum(matrix.shape[1] for _, matrix in self.shared.pieces)

    def coefficients(self, coef: Array) -> Array:
        """Return, for each design, the coefficients that give its X·coef from the shared one."""
        places, shape = np.arange(len(self.sources) + 1), (len(self.sources), self.width)
        each = (csr_array((own, self.sources, places), shape) for own in coef)
        return np.stack([self.multiples @ own for own in each], axis=1)


def factor_out(
    spec: ModelSpec, own: Sequence[Value], offset: Array, fixed: Mapping[int, Value], count: int
) -> ScaledDesigns:
    """Return `count` designs, in each of which the `fixed` factors have one value for all rows.

    A column is a product of one from each of its term's factors. Those of the fixed factors give
    the multiple, and those of the others, with the rows' `own` values, give the shared column.
    """
    values, rows = [fixed.get(i, value) for i, value in enumerate(own)], len(offset)
    each_product = [()] * spec.parsed.intercept + [one for term in spec.products for one in term]
    matrices: list[Any] = []
    sources, multiples = [], []
    for product in each_product:
        name = ":".join(spec.parsed.factors[i].label for i, _ in product)
        places, scales, others = np.zeros(1, int), np.ones((count, 1)), []
        for key in product:  # The first factor's columns change fastest.
            axis = spec.axis(values, None, *key)
            if key[0] in fixed:
                factor = to_matrix(next(multiply(name, [axis], count, None)))
                factor = factor.toarray() if issparse(factor) else factor.reshape(count, -1)
                steps = np.zeros(factor.shape[1], int)
            else:
                others.append(axis)
                steps = np.arange(len(axis if isinstance(axis, dict) else axis.names))
                factor = np.ones((count, len(steps)))
            places = np.add.outer(steps * (places.max(initial=0) + 1), places).ravel()
            scales = (factor[:, :, None] * scales[:, None]).reshape(count, -1)
        if len(places):
            sources.append(places + sum(matrix.shape[1] for matrix in matrices))
            multiples.append(scales)
            matrices += map(to_matrix, multiply(name, others or [{"": np.ones(rows)}], rows, None))
    pieces, first = [], 0
    for is_sparse, run in groupby(matrices, issparse):  # Fewer, larger products are quicker.
        same = list(run)
        matrix = hstack(same, "csr") if is_sparse else np.vstack([one.T for one in same]).T
        pieces.append((first, matrix))
        first += matrix.shape[1]
    return ScaledDesigns(BlockDesign(pieces, offset), np.concatenate(sources), np.hstack(multiples))


def to_matrix(part: Part) -> Any:
    """Return a part of a design as a matrix, which is sparse for indicators."""
    if isinstance(part, Numeric):
        columns = part.columns
        return np.asarray(columns[0][None] if len(columns) == 1 else columns, np.float64).T
    count, present = len(part.codes), part.codes >= 0
    entries = np.where(present, 1.0 if part.multiplier is None else part.multiplier, 0.0)
    return csr_array(
        (entries, part.codes * present, np.arange(count + 1)), (count, len(part.names))
    )
