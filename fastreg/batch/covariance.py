"""The covariances of a batch's coefficients, kept as factors, with a leading axis of problems."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.columns import Array
from ..inference.covariance.factored import FactoredCovariance
from ..inference.covariance.unreplicated import ORTHOGONAL
from ..support.frozen import quiet

#: Equations whose robust covariance leaves one of them under this share of its error are dependent.
_SINGULAR = 1e-7


class BatchCovariance:
    """T Tᵀ − N Nᵀ for each problem, in the caller's units. Rows of aliased columns are zero."""

    def __init__(self, roots: Array, is_robust: bool) -> None:
        #: T, of shape (problems, p, p).
        self.roots, self.is_robust = roots, is_robust
        #: N, which only two-way clustering needs. None if it is zero for every problem.
        self.deficits: Array | None = None
        #: For each problem, a b as in `results.unreplicated`, about a standard error long. It is
        #: zero if nothing rests on one cluster or row, and None if that is so of every problem.
        self.unreplicated: Array | None = None

    def set_problem(self, b: int, single: FactoredCovariance) -> None:
        """Take one problem's from its single fit, without squaring anything that has units."""
        middle = single._products(np.eye(len(single.root)))
        if not np.isfinite(middle).all():
            self.roots[b] = np.nan
            return
        sizes, axes = np.linalg.eigh(middle)
        inverse = (single.column_scales / single.response_scales)[:, None] * single.root
        self.roots[b] = inverse @ (axes * np.sqrt(np.maximum(sizes, 0)))
        if single.meat and len(single.meat) > 1 and sizes[0] < 0:
            if self.deficits is None:
                self.deficits = np.zeros(self.roots.shape)
            self.deficits[b] = inverse @ (axes * np.sqrt(np.maximum(-sizes, 0)))
        if single.unreplicated:
            if self.unreplicated is None:
                self.unreplicated = np.zeros(self.roots.shape[:2])
            direction = single.unreplicated.direction * np.sqrt(single.variance)
            self.unreplicated[b] = single.unreplicated.coefficients * (inverse @ direction)

    def matrices(self) -> Array:
        """Return the covariance matrices."""
        with quiet():
            return _gram(self.roots) - (0 if self.deficits is None else _gram(self.deficits))

    def errors(self, lengths: Array, evaluate: Callable[[Array, Array], Any]) -> Array:
        """Return the standard errors of x·coef for some rows x, from their `lengths` ‖x T‖.

        `evaluate(b, M)` gives x·b and ‖x M‖ for the same rows.
        """
        if self.deficits is None and self.unreplicated is None:
            return lengths
        along, deficits = evaluate(
            np.zeros(self.roots.shape[:2]) if self.unreplicated is None else self.unreplicated,
            np.zeros(self.roots.shape) if self.deficits is None else self.deficits,
        )
        with quiet():
            errors = lengths * np.sqrt(1 - np.where(deficits > 0, deficits / lengths, 0) ** 2)
        return np.where(np.abs(along) > ORTHOGONAL * lengths, np.nan, errors)

    def wald(self, rows: Array, gaps: Array) -> Array:
        """Return Wald's χ² for rows·coef = values, from each problem's rows·coef − values.

        It is NaN where their covariance is singular or cannot be estimated.
        """
        spread = np.nan_to_num(rows @ self.roots)
        triangles: Any = np.linalg.qr(spread.transpose(0, 2, 1), mode="r")
        with quiet():
            whitened = _solve_transposed(triangles, gaps[:, :, None])
            squares = np.einsum("bik,bik->b", whitened, whitened)
            if self.deficits is not None:
                shares = _solve_transposed(triangles, rows @ self.deficits)
                lost, axes = np.linalg.eigh(np.nan_to_num(_gram(shares), posinf=1, neginf=1))
                along = np.einsum("bij,bik->bj", axes, whitened)
                squares = (along**2 / np.where(lost < 1, 1 - lost, np.nan)).sum(axis=1)
        pivots = np.abs(np.diagonal(triangles, axis1=1, axis2=2))
        lengths = np.abs(spread).max(axis=2)
        undefined = pivots <= _SINGULAR * self.is_robust * lengths
        if self.unreplicated is not None:
            undefined |= np.abs(self.unreplicated @ rows.T) > ORTHOGONAL * lengths
        return np.where(undefined.any(axis=1), np.nan, squares)


def _gram(factors: Array) -> Array:
    return factors @ factors.transpose(0, 2, 1).copy()


def _solve_transposed(triangles: Array, sides: Array) -> Array:
    """Return R⁻ᵀ S for each problem's upper triangle R and matrix S, by forward substitution."""
    solved = np.empty_like(sides)
    for i in range(sides.shape[1]):
        known = np.einsum("bj,bjk->bk", triangles[:, :i, i], solved[:, :i])
        solved[:, i] = (sides[:, i] - known) / triangles[:, i, i, None]
    return solved
