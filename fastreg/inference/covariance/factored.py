"""The covariance of coefficients, kept as factors so that nothing is squared before it must be."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from ...rows.factor import power_of_two
from ...solvers.sandwich.scores import Meat, condensed
from ...solvers.solution import Solution
from ...support.frozen import quiet
from .satterthwaite import Satterthwaite
from .unreplicated import ORTHOGONAL, Unreplicated

#: A covariance of q equations is singular if it has a variance under q times this share of another.
_SINGULAR = 1e-14
_ONE = np.ones(1)


class Sandwich(NamedTuple):
    """A covariance that is estimated from the rows' scores."""

    #: One for each response.
    meats: Sequence[Meat]
    #: What a summary calls it.
    description: str
    #: For an estimator that is `grouped_by` a role: the number of groups, in the way of grouping
    #: that has fewest. A joint test can have one equation fewer.
    clusters: int | None = None
    #: What has no estimate of its variance because it rests on one cluster or row, if anything.
    unreplicated: Unreplicated | None = None
    #: The estimator's own degrees of freedom for tests, if they are not the fit's.
    df_test: int | None = None
    #: What gives each test degrees of freedom of its own, of which `df_test` is then the most.
    satterthwaite: Satterthwaite | None = None
    #: If the fit's own R did not whiten the meats: the one that did, with the fit's coefficients.
    basis: Solution | None = None

    def condensed(self) -> "Sandwich":
        """Return the same covariance with small factors, which a fit may keep and save."""
        for meat in self.meats:
            for _, factor in meat:
                if len(factor) > factor.shape[1] or len(meat) > 2:
                    return Sandwich(list(map(condensed, self.meats)), *self[1:])
        return self


class FactoredCovariance(NamedTuple):
    """The covariance U T M Tᵀ U of some coefficients, as its factors.

    T is `root`, which is R⁻¹ for least squares. M is a sandwich's `meat`, or else `variance` times
    the identity. U is the diagonal of `column_scales` / `response_scales`: powers of two, which
    keep squares in range. A row z = x U T is called *whitened*. Every array may have leading axes,
    for responses or for the problems of a batch, and they broadcast.
    """

    #: (..., p, r). The rows of aliased columns are zero.
    root: Array
    #: (..., p): whether each coefficient has a variance in principle, as an aliased one has not.
    kept: Array
    #: (p,) and (...).
    column_scales: Array
    response_scales: Any = 1.0
    #: (...): the scaled residual variance, or dispersion.
    variance: Any = 1.0
    #: Each of its factors is (..., m, r).
    meat: Meat | None = None
    #: What rests on one cluster or row, and so has no estimate of its variance.
    unreplicated: Unreplicated | None = None
    #: (...): G clusters can test at most G − 1 equations, as their scores sum to zero.
    max_equations: Any = math.inf
    #: Whether T has a sandwich multiplied in, so that it may be singular.
    is_root_robust: bool = False
    #: What gives each test its own degrees of freedom, if they differ.
    satterthwaite: Satterthwaite | None = None

    @classmethod
    def from_root(cls, root: Array, kept: Array | None = None) -> "FactoredCovariance":
        """Return the covariance T Tᵀ, from a (p, r) matrix T in the caller's units."""
        scales = power_of_two(np.abs(root).max(axis=-1, initial=0))
        return cls(
            root / scales[:, None], np.ones(len(root), bool) if kept is None else kept, scales
        )

    @quiet()
    def se(self) -> Array:
        """Return the standard errors, with NaN for a coefficient that has none."""
        squares = self._quadratic(self.root)
        return np.sqrt(squares, squares) * self._units()

    @quiet()
    def matrix(self) -> Array:
        """Return the covariance matrix, with NaN for a coefficient that has no standard error."""
        units = self._units()
        return self.products(self.root) * (units[..., :, None] * units[..., None, :])

    @quiet()
    def of_combinations(self, rows: Array, kept: Array) -> "FactoredCovariance":
        """Return the covariance of rows·coef, for `rows` (..., m, p), still as factors.

        Only the combinations that are `kept`, and do not rest on one cluster or row, have errors.
        """
        whitened = rows * self.column_scales @ self.root
        sizes = np.abs(whitened).max(axis=-1, initial=0)
        whitened /= np.where(sizes > 0, sizes, 1)[..., None]
        if found := self.unreplicated:
            involved = ((rows != 0) & found.coefficients[..., None, :]).any(axis=-1)
            cosines = np.vecdot(whitened, found.direction[..., None, :])
            kept = kept & ~(involved & (np.abs(cosines) > ORTHOGONAL))
        return self._replace(root=whitened, kept=kept, column_scales=sizes, unreplicated=None)

    def df_of_each(self, usual: Any) -> Any:
        """Return the `usual` degrees of freedom, or Satterthwaite's in the shape of `se`."""
        if not self.satterthwaite:
            return usual
        return np.where(np.isnan(self.se()), np.nan, self.satterthwaite.of_each(self.root))

    def to_f(self, squares: Array, count: int, usual: Any, rows: Array) -> tuple[Array, Any]:
        """Return F and its denominator's degrees of freedom, from the χ² of `count` equations.

        With Satterthwaite's degrees of freedom, it is the approximate Hotelling test of the
        independent `rows` (Pustejovsky and Tipton, 2018).
        """
        if not self.satterthwaite:
            return squares / (count or math.nan), usual
        if np.isnan(squares).all():
            return squares, math.nan
        whitened = rows * self.column_scales @ self.root
        if count < len(rows):  # The others rest on one cluster.
            assert self.unreplicated
            basis = np.linalg.qr(whitened.T)[0]
            whitened = (basis @ _orthogonal_to(self.unreplicated.basis @ basis)).T
        wishart = self.satterthwaite.of_all(whitened)
        df = wishart - count + 1 if wishart > count - 1 else math.nan
        return squares * df / (wishart * count), df

    @quiet()
    def has_negative_variance(self) -> bool:
        """Return whether any coefficient that should have a standard error has none."""
        return bool(np.count_nonzero((self._quadratic(self.root) < 0) & self._has_error()))

    @quiet()
    def wald(self, rows: Array, gaps: Array, partial: bool = False) -> tuple[Array, int]:
        """Return Wald's (1943) χ² for some equations, and its degrees of freedom.

        `rows` is (q, p) and of full rank, and `gaps` (..., q) is rows·coef less its value under the
        hypothesis. χ² is NaN if their covariance is singular, or if any combination of them rests
        on one cluster or row. With `partial`, such combinations are left out of the test instead.
        """
        count = len(rows)
        undefined = np.greater(count, self.max_equations)
        if undefined.all():
            return np.full(gaps.shape[:-1], np.nan), count
        scaled = rows * self.column_scales
        sizes = np.abs(scaled).max(axis=1)
        whitened = _finite(scaled / sizes[:, None] @ self.root)
        gaps = gaps * _by_row(self.response_scales) / sizes
        # An orthonormal basis keeps the design's condition out of the matrix that is inverted.
        if self.meat is None:
            triangle: Any = np.linalg.qr(whitened.mT, mode="r")
            squares = _squares(_solve_transposed(triangle, gaps)) / self.variance
            undefined = undefined | (self.variance == 0)
        else:
            basis, triangle = np.linalg.qr(whitened.mT)
            gaps = _solve_transposed(triangle, gaps)
            squares, count = self._sandwich_wald(lambda z: z @ basis, gaps, partial)
        least = np.sqrt(_SINGULAR * _squares(whitened)) if self.is_root_robust else 0
        is_singular = (np.abs(triangle.diagonal(0, -2, -1)) <= least).any(axis=-1)
        return np.where(undefined | is_singular, np.nan, squares), count

    @quiet()
    def wald_of_effects(self, effects: Array, positions: Array) -> tuple[Array, int]:
        """Return the partial `wald` test, under a sandwich, that some `effects` are zero.

        The effects are R·coef, whose covariance is the meat itself. Those of a term are zero if it
        adds nothing to the terms before it.
        """
        if not 0 < len(positions) <= self.max_equations:
            return np.full(effects.shape[:-1], np.nan), len(positions)
        return self._sandwich_wald(lambda z: z.take(positions, -1), effects.take(positions, -1))

    def _sandwich_wald(
        self, project: Callable[[Array], Array], gaps: Array, partial: bool = True
    ) -> tuple[Array, int]:
        """Return χ² and its degrees of freedom for equations that are orthonormal when whitened.

        `project` gives the coordinates of whitened rows along those equations.
        """
        assert self.meat
        meat = [(weight, project(factor)) for weight, factor in self.meat]
        if self.unreplicated:
            cosines = project(self.unreplicated.direction[..., None, :])[..., 0, :]
            if (untestable := (np.abs(cosines) > ORTHOGONAL).any(axis=-1)).any():
                if partial and (testable := _orthogonal_to(project(self.unreplicated.basis))).size:
                    meat, gaps = [(w, factor @ testable) for w, factor in meat], gaps @ testable
                else:
                    gaps = np.where(_by_row(untestable), np.nan, gaps)
        covariance = reduce(add, [weight * (factor.mT @ factor) for weight, factor in meat])
        return mahalanobis(_finite(covariance), gaps), gaps.shape[-1]

    def _has_error(self) -> Array:
        """Mark the coefficients that are neither aliased nor resting on one cluster or row."""
        return self.kept & ~self.unreplicated.coefficients if self.unreplicated else self.kept

    def _units(self) -> Array:
        """Return the diagonal of U, with NaN for the coefficients that have no standard error."""
        scales = np.where(self._has_error(), self.column_scales, np.nan)
        return scales / _by_row(self.response_scales)

    def _quadratic(self, whitened: Array) -> Array:
        """Return zᵀM z for each whitened row z."""
        if self.meat is None:
            return _by_row(self.variance) * _squares(whitened)
        return reduce(add, [w * _squares(whitened @ f.mT) for w, f in self.meat])

    def products(self, whitened: Array) -> Array:
        """Return Z M Zᵀ for a matrix Z of whitened rows."""
        if self.meat is None:
            return _by_row(_by_row(self.variance)) * _gram(whitened)
        return reduce(add, [w * _gram(whitened @ f.mT) for w, f in self.meat])


def factored_covariance(
    solution: Solution, sandwich: Sandwich | None = None, flat: bool = False
) -> FactoredCovariance:
    """Return the covariance of a solver's coefficients: the sandwich, or else σ² (XᵀWX)⁻¹.

    It has a leading axis for the responses, unless `flat` says that the response was a vector.
    """
    basis = basis_of(solution, sandwich)
    root = basis.inverse() if sandwich else solution.root()
    kept, columns = solution.kept, basis.column_scales
    scales: Any = solution.response_scales
    # Beside a sandwich, the classic variance serves only as a scale for what is unreplicated.
    variance: Any = _ONE if sandwich and not sandwich.unreplicated else solution.variance
    if flat:
        scales, variance = scales.item(0), variance.item(0)
    if sandwich is None:
        return FactoredCovariance(root, kept, columns, scales, variance, None, None, root.shape[1])
    meat = sandwich.meats[0] if flat else _stacked(sandwich.meats)
    most = sandwich.clusters - 1 if sandwich.clusters else math.inf
    own = sandwich.unreplicated, most, False, sandwich.satterthwaite
    return FactoredCovariance(root, kept, columns, scales, variance, meat, *own)


def basis_of(solution: Solution, sandwich: Sandwich | None) -> Solution:
    """Return the solution whose R whitens rows for this covariance."""
    return (sandwich and sandwich.basis) or solution


def df_for_tests(solution: Solution, sandwich: Sandwich | None) -> float:
    """Return the degrees of freedom of t and F. They are infinite if the dispersion is known."""
    if sandwich and sandwich.df_test is not None and not solution.known_variance:
        return sandwich.df_test
    return solution.df_test


def projected(sandwich: Sandwich, narrow: Solution, scores: Array) -> Sandwich:
    """Return the sandwich of a `narrow` fit, whose whitened scores are a wider one's @ `scores`."""
    meats = [[(weight, factor.dot(scores)) for weight, factor in meat] for meat in sandwich.meats]
    resting = sandwich.unreplicated and sandwich.unreplicated.within(narrow, scores)
    return sandwich._replace(meats=meats, unreplicated=resting).condensed()


def _stacked(meats: Sequence[Meat]) -> Meat:
    """Return the responses' meats as one with a leading axis. Short factors get rows of zeros."""
    stacked = []
    for parts in zip(*meats, strict=True):
        weight, first = parts[0]
        factors = np.zeros((len(parts), max(len(f) for _, f in parts), first.shape[1]))
        for factor, (own_weight, own) in zip(factors, parts, strict=True):
            factor[: len(own)] = own if own_weight == weight else own * (own_weight / weight) ** 0.5
        stacked.append((weight, factors))
    return stacked


def _orthogonal_to(cosines: Array) -> Array:
    """Return orthonormal columns c with `cosines`·c = 0: a basis of the null space."""
    vectors, sizes, _ = np.linalg.svd(cosines.T, full_matrices=cosines.shape[1] > len(cosines))
    return vectors[:, max(1, np.count_nonzero(sizes > ORTHOGONAL)) :]


def mahalanobis(covariance: Array, gaps: Array) -> Array:
    """Return gᵀC⁻¹g for each covariance C and vector g, or NaN if C is not positive definite."""
    from scipy.linalg.lapack import dpstrf, dtrtrs

    count = gaps.shape[-1]
    if covariance.ndim > 2:  # NumPy's Cholesky factors of a stack cannot show their ranks.
        spread, axes = np.linalg.eigh(covariance)
        squares = ((gaps[..., None, :] @ axes)[..., 0, :] ** 2 / spread).sum(axis=-1)
        return np.where(spread[..., 0] > count * _SINGULAR * spread[..., -1], squares, np.nan)
    root, order, rank, _ = dpstrf(covariance.T, count * _SINGULAR * covariance.diagonal().max())
    if rank < count:
        return np.array(np.nan)
    return _squares(dtrtrs(root, gaps.take(order - 1), trans=True)[0])


def _solve_transposed(triangles: Array, sides: Array) -> Array:
    """Return R⁻ᵀ s for each upper triangle R and vector s, by forward substitution."""
    solved = np.empty_like(sides)
    for i in range(sides.shape[-1]):
        known = np.vecdot(triangles[..., :i, i], solved[..., :i]) if i else 0
        solved[..., i] = (sides[..., i] - known) / triangles[..., i, i]
    return solved


def _finite(values: Array) -> Array:
    """Put zeros for NaN and infinities in place, since LAPACK may refuse them."""
    values[~np.isfinite(values)] = 0
    return values


def _by_row(values: Any) -> Any:
    """Return a number as it is, or an array with one more axis."""
    return values if type(values) is float else values[..., None]


def _squares(vectors: Array) -> Array:
    return np.vecdot(vectors, vectors)


def _gram(vectors: Array) -> Array:
    # NumPy multiplies a stack of small matrices much faster if the second is contiguous.
    return vectors @ (vectors.T if vectors.ndim == 2 else vectors.mT.copy())
