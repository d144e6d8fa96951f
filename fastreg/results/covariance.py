"""The covariance of coefficients, kept as factors so that nothing is squared before it must be."""

from collections.abc import Sequence

import numpy as np

from ..data.columns import Array
from ..engine.solution import Solution
from .frozen import lazy, quiet

#: Σ weight·FᵀF over its (weight, F): the covariance of one response's R·coef, in scaled units.
Meat = Sequence[tuple[float, Array]]


class Covariance:
    """T M Tᵀ for each response, where T is R⁻¹ and M a sandwich's meat, or else σ²I.

    Results have a leading axis for the responses, and NaN for aliased columns.
    """

    def __init__(self, solution: Solution, meats: Sequence[Meat] | None) -> None:
        self.solution, self.meats = solution, meats

    @lazy
    def inverse(self) -> Array:
        return self.solution.inverse()

    @lazy
    def _units(self) -> Array:
        solution = self.solution
        with quiet():
            units = solution.column_scales / solution.response_scales[:, None]
        return np.where(solution.kept, units, np.nan)

    def variances(self, vectors: Array) -> Array:
        """zᵀM z for each row z."""
        if self.meats is None:
            return np.outer(self.solution.variance, _squares(vectors))
        return np.array([sum(w * _squares(vectors @ f.T) for w, f in meat) for meat in self.meats])

    def _products(self, vectors: Array) -> Array:
        if self.meats is None:
            return self.solution.variance[:, None, None] * (vectors @ vectors.T)
        return np.array([sum(w * _gram(vectors @ f.T) for w, f in meat) for meat in self.meats])

    def se(self) -> Array:
        with quiet():
            return np.sqrt(self.variances(self.inverse)) * self._units

    def matrix(self) -> Array:
        with quiet():
            return self._products(self.inverse) * (
                self._units[:, :, None] * self._units[:, None, :]
            )

    def wald(self, rows: Array, values: Array) -> Array:
        """The χ² statistic for rows·coef = values. The rows must be independent."""
        solution, kept = self.solution, self.solution.kept
        rows, count = rows[:, kept], len(rows)
        scaled = rows * solution.column_scales[kept]
        size = np.abs(scaled).max(axis=1, keepdims=True)
        # An orthonormal basis keeps the design's condition out of the matrix that is inverted.
        basis, triangle = np.linalg.qr((scaled / size @ self.inverse[kept]).T)
        gaps = (
            (rows @ solution.coefficients()[:, kept].T - values[:, None])
            * solution.response_scales
            / size
        )
        statistics = []
        for gap, middle in zip(
            np.linalg.solve(triangle.T, gaps).T, self._products(basis.T), strict=True
        ):
            spread, axes = np.linalg.eigh(np.nan_to_num(middle))
            usable = spread[0] > count * 1e-14 * spread[-1]
            statistics.append(np.sum((gap @ axes) ** 2 / spread) if usable else np.nan)
        return np.array(statistics)


def _squares(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors)


def _gram(vectors: Array) -> Array:
    return vectors @ vectors.T
