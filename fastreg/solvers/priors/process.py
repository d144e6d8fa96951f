"""A Gaussian process's marginal likelihood, its gradient and its predictions, at given scales.

Points have a row for each coordinate. C is their matrix of correlations, and the *ratio* is the
noise's variance over the process's, so that y has the covariance amplitude² (C + ratio·I).
"""

import math
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastreg_kernels.toolkit.stationary import (
    SMOOTHNESS,
    add_band_derivatives,
    add_derivatives,
    correlate,
)

from ...data.columns import Array
from ...rows.factor import eliminate_all, invert_triangle
from ...rows.products import multiply
from ...support.jobs import even_cuts, map_items, map_runs
from ...support.pool import threads
from ..qr import triangular_factor
from ..symmetric import divide

#: What is added to the diagonal of the inducing points' correlations.
JITTER = 1e-10
#: Rows of an n × n matrix in one job, and the rows of data in one QR factorisation.
_BAND, _BLOCK = 48, 4096
#: A job that multiplies by an m × m matrix takes about this many products.
_PRODUCTS = 1 << 27


class Correlation(NamedTuple):
    """A kernel, with a length scale for each coordinate."""

    kernel: str
    lengths: Array

    def _arguments(self, a: Array, b: Array) -> tuple[float, int, int, Array, int, Array]:
        lengths = self.lengths[:, None]
        a, b = np.divide(a, lengths, order="C"), np.divide(b, lengths, order="C")
        return float(SMOOTHNESS[self.kernel]), len(a), a.shape[1], a, b.shape[1], b

    def between(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """Return the correlations, with a row for each point of a."""
        out = np.empty((a.shape[1], b.shape[1])) if out is None else out
        correlate(*self._arguments(a, b), out, -len(out))
        return out

    def derivatives(self, a: Array, b: Array, weights: Array) -> Array:
        """Return those of Σ weights·correlations in the log lengths. It may overwrite `weights`."""
        out = np.zeros(len(a))
        add_derivatives(*self._arguments(a, b), np.ascontiguousarray(weights), out)
        return out

    def factor(self, points: Array, ridge: float) -> Array:
        """Return the Cholesky factor U of C + ridge·I, with junk below its diagonal."""
        n = points.shape[1]
        matrix = np.zeros((n, n))

        def fill(run: slice) -> None:
            correlate(*self._arguments(points[:, run], points), matrix[run], run.start)

        map_runs(n, fill, 4 * _BAND)
        matrix.ravel()[:: n + 1] = 1 + ridge
        eliminate_all(n, n, matrix, np.zeros(n))
        return matrix


def inverse_of(u: Array) -> Array:
    """Return the inverse of a square matrix's upper triangle. A zero pivot leaves its row zero."""
    reciprocals = np.divide(1, u.diagonal(), out=np.zeros(len(u)), where=u.diagonal() != 0)
    return invert_triangle(len(u), len(u), np.ascontiguousarray(u), reciprocals)


def run_length(m: int) -> int:
    """Return how many points to take at once beside m others."""
    return min(max(_PRODUCTS // m**2, 24), _BLOCK)


class MarginalLikelihood(NamedTuple):
    """The likelihood at some scales, and what predictions need there."""

    loglik: float
    #: The mean at a point is the sum of these times its correlations with the process's points.
    weights: Array
    #: The derivatives in the logarithms of the amplitude, the noise and then any lengths.
    gradient: Array
    #: With inducing points: F, where their uncertainty adds amplitude² ‖F c‖² to the variance at a
    #: point that has the correlations c with them.
    spread: Array | None = None
    #: The share of the process's variance at the rows that they leave out.
    omitted: float = 0.0


def _loglik(n: int, variance: float, log_determinant: float, squares: float) -> float:
    return -(n * math.log(math.tau * variance) + log_determinant + squares / variance) / 2


class Exact:
    """The likelihood by Cholesky's method (Rasmussen and Williams, 2006, sections 2.2 and 5.4)."""

    def __init__(self, x: Array, y: Array) -> None:
        self.points, self.y = np.ascontiguousarray(x), y
        #: Under this ratio, rounding could make the matrix indefinite.
        self.least_ratio = 2.0**-50 * max(len(y), 16)

    def evaluate(
        self, correlation: Correlation, amplitude: float, ratio: float, derivatives: int
    ) -> MarginalLikelihood:
        """Return the likelihood, with at least this many of its derivatives."""
        x, y, n = self.points, self.y, len(self.y)
        u = correlation.factor(x, ratio)
        if np.count_nonzero(pivots := u.diagonal()) < n:
            return MarginalLikelihood(-math.inf, np.zeros(n), np.zeros(derivatives))
        weights = divide(u, y[:, None])[:, 0]
        squares = float(y.dot(weights))
        loglik = _loglik(n, amplitude**2, 2 * float(np.add.reduce(np.log(pivots))), squares)
        if not derivatives:
            return MarginalLikelihood(loglik, weights, np.empty(0))
        inverse, scaled = invert_triangle(n, n, u, 1 / pivots), weights / amplitude
        smoothness, points = float(SMOOTHNESS[correlation.kernel]), x / correlation.lengths[:, None]
        # A small matrix is not worth threads, and low bands then follow its triangle closely.
        size, height = (_BAND, _BAND) if n > 3 * _BAND else (n, _BAND // 4)

        def band_derivatives(run: slice) -> Array:
            problem, out = (smoothness, len(x), n, points, inverse, scaled), np.zeros(1 + len(x))
            band = np.empty(height * n)
            add_band_derivatives(*problem, run.start, run.stop, height, np.arange(n), band, out)
            return out

        if derivatives > 2:
            trace, *lengths = (-reduce(np.add, map_runs(n, band_derivatives, size))).tolist()
        else:  # With the lengths given, C⁻¹ need not be formed.
            trace, lengths = scaled.dot(scaled) - np.einsum("ij,ij", inverse, inverse), []
        gradient = squares / amplitude**2 - n - ratio * trace, ratio * trace, *lengths
        return MarginalLikelihood(loglik, weights, np.array(gradient))


class Variational:
    """Titsias's (2009) lower bound on the likelihood, from some inducing points.

    Let U be the Cholesky factor of their correlations, and A the rows' correlations with them times
    U⁻¹. The bound is that of ridge regression on A, less a penalty for the variance that A leaves
    out. One QR pass over the correlations gives all of it, for any amplitude and noise.
    """

    least_ratio = JITTER / 100

    def __init__(self, x: Array, y: Array, points: Array) -> None:
        self.x, self.y, self.points = x, y, points
        self._lengths, self._reduced = np.empty(0), (np.empty(0), np.empty(0))

    def _reduce(self, correlation: Correlation) -> tuple[Array, Array]:
        """Return U⁻¹, and the triangular factor of [A, y]."""
        if np.array_equal(correlation.lengths, self._lengths):
            return self._reduced
        m, n = self.points.shape[1], len(self.y)

        def factor(run: slice) -> Array:
            block = np.empty((m + 1, run.stop - run.start))
            block[m] = self.y[run]
            correlation.between(self.points, self.x[:, run], block[:m])
            with threads(1):
                return triangular_factor(block.T)

        r = np.empty((0, m + 1))
        for first, end in pairwise(even_cuts(n, 16 * _BLOCK)):
            runs = [
                slice(first + a, first + b) for a, b in pairwise(even_cuts(end - first, _BLOCK))
            ]
            r = triangular_factor(np.vstack([r, *map_items(factor, runs)])).copy()
        inverse = inverse_of(correlation.factor(self.points, JITTER))
        r[:, :m] = multiply(r[:, :m], inverse)
        self._lengths, self._reduced = correlation.lengths, (inverse, r)
        return self._reduced

    def evaluate(
        self, correlation: Correlation, amplitude: float, ratio: float, derivatives: int
    ) -> MarginalLikelihood:
        """Return the bound, with at least this many of its derivatives."""
        (inverse, r), n = self._reduce(correlation), len(self.y)
        m, variance = len(inverse), ratio * amplitude**2
        ridge = triangular_factor(np.vstack([r, math.sqrt(ratio) * np.eye(m, m + 1)]))
        root = inverse_of(ridge[:m, :m]) * math.sqrt(ratio)  # of ratio·(AᵀA + ratio·I)⁻¹
        coef, squares = root @ ridge[:m, m] / math.sqrt(ratio), ridge[m, m] ** 2
        omitted = max(n - np.einsum("ij,ij", r[:, :m], r[:, :m]), 0.0)
        log_determinant = -2 * np.log(np.abs(root.diagonal())).sum()
        loglik = _loglik(n, variance, log_determinant, squares) - omitted / ratio / 2
        in_ratio = m - np.sum(root**2) - coef @ coef / amplitude**2 + omitted / ratio
        weights, gradient = inverse @ coef, [-in_ratio, squares / variance - n + in_ratio]
        if derivatives > 2:
            # The derivative in A is A·mix + y·coefᵀ / variance, and in C it is −½ U⁻¹ Aᵀ(that) U⁻ᵀ.
            learnt, outer = np.eye(m) - multiply(root, root.T), np.outer(coef, coef) / variance
            mix, lower = multiply(inverse, learnt / ratio - outer), inverse.T.copy()
            inner = multiply(r[:, :m].T, r[:, :m]) / ratio - learnt + ratio * outer
            in_own = multiply(multiply(inverse, inner), lower) / -2

            def run_derivatives(run: slice) -> Array:
                x = self.x[:, run]
                slopes = multiply(mix, multiply(lower, correlation.between(self.points, x)))
                slopes += np.multiply.outer(weights / variance, self.y[run])
                return correlation.derivatives(self.points, x, slopes)

            own = correlation.derivatives(self.points, self.points, in_own)
            gradient += list(sum(map_runs(n, run_derivatives, run_length(m) // 4), own))
        spread = multiply(root.T, inverse.T)
        return MarginalLikelihood(loglik, weights, np.array(gradient), spread, omitted / n)


def greedy_points(correlation: Correlation, x: Array, most: int, enough: float) -> Array:
    """Choose points one by one, each where the others leave the most variance, up to `enough`.

    That is Cholesky's method with pivoting (Burt, Rasmussen and van der Wilk, 2020).
    """
    remaining, chosen = np.ones(x.shape[1]), [int(np.argmin(np.abs(x).sum(axis=0)))]
    factor = np.empty((min(most, x.shape[1]), x.shape[1]))
    for k in range(len(factor) - 1):
        last = chosen[-1]
        row = correlation.between(x[:, [last]], x)[0] - np.einsum(
            "i,ij", factor[:k, last], factor[:k]
        )
        factor[k] = row / math.sqrt(remaining[last])
        remaining -= factor[k] ** 2
        if remaining.max() <= max(enough, JITTER):
            break
        chosen.append(int(remaining.argmax()))
    return x[:, chosen]
