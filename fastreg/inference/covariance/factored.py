"""The covariance of coefficients, kept as factors so that nothing is squared before it must be."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ...solvers.solution import Solution
from ...support.frozen import lazy, quiet
from .unreplicated import ORTHOGONAL, Unreplicated

#: Σ weight·FᵀF over its (weight, F): the covariance of one response's R·coef, in scaled units.
Meat = Sequence[tuple[float, Array]]


class Sandwich(NamedTuple):
    """A covariance that is estimated from the rows' scores."""

    #: One for each response.
    meats: Sequence[Meat]
    #: What a summary calls it.
    description: str
    #: The number of clusters, in the way of clustering that has fewest. None for other kinds.
    clusters: int | None = None
    #: What has no estimate of its variance because it rests on one cluster or row, if anything.
    unreplicated: Unreplicated | None = None


class Covariance:
    """T M Tᵀ for each response, where T is R⁻¹ and M a sandwich's meat, or else σ²I.

    Results have a leading axis for the responses, and NaN for aliased columns.
    """

    def __init__(self, solution: Solution, sandwich: Sandwich | None) -> None:
        self.solution, self.meats = solution, sandwich.meats if sandwich else None
        self.unreplicated = sandwich.unreplicated if sandwich else None
        #: Of the t and F distributions behind tests and intervals. It is infinite for the normal.
        self.df_test = solution.df_test
        self._most_equations = math.inf
        if sandwich and sandwich.clusters:  # The clusters' scores sum to zero, which costs one.
            self._most_equations = sandwich.clusters - 1
            if not solution.known_variance:
                self.df_test = sandwich.clusters - 1

    @lazy
    def inverse(self) -> Array:
        return self.solution.inverse()

    @lazy
    def _units(self) -> Array:
        solution = self.solution
        with quiet():
            units = solution.column_scales / solution.response_scales[:, None]
        if self.unreplicated:
            units[:, self.unreplicated.coefficients] = np.nan
        return np.where(solution.kept, units, np.nan)

    def variances(self, vectors: Array) -> Array:
        """Return zᵀM z for each whitened row z, or NaN where that rests on one cluster or row."""
        found = self._quadratic(vectors)
        if self.unreplicated:
            found[:, self._is_unreplicated(vectors)] = np.nan
        return found

    def wald_that_zero(self, columns: Array) -> Array:
        """Return Wald's χ² for the hypothesis that the coefficients at these positions are zero."""
        solution = self.solution
        if not 0 < len(columns) <= self._most_equations or np.isnan(self._units[:, columns]).any():
            return np.full(solution.layout.k, np.nan)
        rows = np.zeros((len(columns), solution.layout.p))
        rows[np.arange(len(columns)), columns] = 1
        return self.wald(rows, np.zeros(len(columns)))

    def _is_unreplicated(self, vectors: Array) -> Array:
        assert self.unreplicated
        return (vectors @ self.unreplicated.direction) ** 2 > ORTHOGONAL**2 * _squares(vectors)

    def _quadratic(self, vectors: Array) -> Array:
        if self.meats is None:
            return np.outer(self.solution.variance, _squares(vectors))
        return np.array([sum(w * _squares(vectors @ f.T) for w, f in meat) for meat in self.meats])

    def products(self, vectors: Array) -> Array:
        """Return Z M Zᵀ for a matrix Z of whitened rows."""
        if self.meats is None:
            return self.solution.variance[:, None, None] * (vectors @ vectors.T)
        return np.array([sum(w * _gram(vectors @ f.T) for w, f in meat) for meat in self.meats])

    def se(self) -> Array:
        with quiet():
            return np.sqrt(self._quadratic(self.inverse)) * self._units

    def has_negative_variance(self) -> bool:
        """Return whether any coefficient that should have a standard error has none."""
        return bool(((self._quadratic(self.inverse) < 0) & ~np.isnan(self._units)).any())

    def matrix(self) -> Array:
        with quiet():
            return self.products(self.inverse) * (self._units[:, :, None] * self._units[:, None, :])

    def wald(self, rows: Array, values: Array) -> Array:
        """Return Wald's χ² for rows·coef = values, or NaN if their covariance is singular.

        The rows must be independent.
        """
        solution, kept = self.solution, self.solution.kept
        rows, count = rows[:, kept], len(rows)
        if count > self._most_equations:
            return np.full(solution.layout.k, np.nan)
        scaled = rows * solution.column_scales[kept]
        size = np.abs(scaled).max(axis=1, keepdims=True)
        # An orthonormal basis keeps the design's condition out of the matrix that is inverted.
        basis, triangle = np.linalg.qr((scaled / size @ self.inverse[kept]).T)
        if self.unreplicated and self._is_unreplicated(basis.T).any():
            return np.full(solution.layout.k, np.nan)
        gaps = (
            (rows @ solution.coefficients()[:, kept].T - values[:, None])
            * solution.response_scales
            / size
        )
        statistics = []
        for gap, middle in zip(
            np.linalg.solve(triangle.T, gaps).T, self.products(basis.T), strict=True
        ):
            spread, axes = np.linalg.eigh(np.nan_to_num(middle))
            usable = spread[0] > count * 1e-14 * spread[-1]
            statistics.append(np.sum((gap @ axes) ** 2 / spread) if usable else np.nan)
        return np.array(statistics)


def _squares(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors)


def _gram(vectors: Array) -> Array:
    return vectors @ vectors.T
