"""The covariances of a batch's coefficients, as one record with the batch's axes in front."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.batch.products import LARGEST, multiply_each
from fastreg_kernels.batch.unreplicated_lanes import UNAFFECTED

from ..data.columns import Array
from ..inference.covariance.factored import FactoredCovariance, mahalanobis
from ..inference.covariance.registry import ESTIMATORS
from ..inference.covariance.unreplicated import ORTHOGONAL
from ..support.frozen import quiet
from .measures import Measures

#: An eigenvalue of a meat is not negative unless it is under minus this share of the largest.
_ROUNDING = 1e-14
#: A meat's factor may be singular if a singular value is under this share of its norm.
_DOUBTFUL = 1e-6


class BatchUnreplicated(NamedTuple):
    """The fields of `Unreplicated` for each problem, with zeros where nothing rests on one row."""

    coefficients: Array
    direction: Array


class Factors(NamedTuple):
    """The covariances T M Tᵀ of the problems that need more than one factor each."""

    roots: Array
    middles: Array
    #: A matrix whose columns span R·b for every b that rests on one cluster or row.
    resting: Array
    #: The classic variance, which is the scale of what rests on one.
    variances: Array


def is_grouped(cov: str) -> bool:
    """Return whether a kind of covariance sums scores in groups, which limit its joint tests."""
    return cov != "classic" and ESTIMATORS[cov].grouped_by is not None


@quiet()
def from_sandwiches(
    planes: Array, measures: Measures, alone: Array, is_signed: bool, is_penalised: Any
) -> tuple[Array, Array, Factors]:
    """Return each problem's T from the kernels' planes, and the places and factors of some.

    Those are the problems that one T cannot serve, leaving out any that were fitted `alone`. A meat
    that `is_signed` was written as a matrix, and any other as a factor. A problem that
    `is_penalised` keeps dependent columns, so its meat may be singular though R is not.
    """
    roots, meats, resting = planes
    has_errors = measures.has_estimates & (measures.n_obs > measures.rank)
    has_errors[alone], roots[~has_errors] = False, np.nan
    is_special = (measures.rank < roots.shape[-1]) | (np.einsum("bii->b", resting) > 0) | is_signed
    if np.any(is_penalised):
        # With a norm of 1, the determinant is at most the least singular value.
        norms = np.linalg.norm(meats, axis=(1, 2), keepdims=True)
        is_special |= is_penalised & (np.abs(np.linalg.det(meats / norms)) < _DOUBTFUL)
    places = np.flatnonzero(is_special & has_errors)
    middles = meats[places] if is_signed else meats[places] @ meats[places].mT
    factors = Factors(roots[places], middles, resting[places], measures.variance[places])
    return _multiply(roots, meats, False), places, factors


def _multiply(a: Array, b: Array, transposed: bool) -> Array:
    """Return A B, or A Bᵀ, for each pair of square matrices."""
    if (p := a.shape[-1]) > LARGEST:
        return a @ (b.mT.copy() if transposed else b)
    out, a, b = np.empty(a.shape), np.ascontiguousarray(a, float), np.ascontiguousarray(b, float)
    multiply_each(math.prod(a.shape[:-2]), p, a, b, transposed, out)
    return out


@quiet()
def to_matrices(covariance: FactoredCovariance) -> Array:
    """Return each problem's covariance matrix. A batch's factors are in the caller's units."""
    root = covariance.root
    return covariance.products(root) if covariance.meat else _multiply(root, root, True)


def with_single_fits(
    places: Array, factors: Factors | None, fits: Iterable[tuple[int, Any]], kept: Array
) -> tuple[Array, Factors]:
    """Add the places and factors of some single fits, and note which columns each has `kept`."""
    p = kept.shape[-1]
    found: list[tuple[Array, ...]] = [
        (places, *(factors or (*np.zeros((3, 0, p, p)), np.zeros(0))))
    ]
    for b, fit in fits:
        single = fit._cov_factors
        root = (single.column_scales / single.response_scales)[:, None] * single.root
        basis = single.unreplicated.basis if single.unreplicated else np.zeros((0, p))
        own = b, root, single.products(np.eye(p)), basis.T @ basis, single.variance
        found.append(tuple(np.array([value]) for value in own))
        kept[b] = single.kept
    places, *parts = map(np.concatenate, zip(*found, strict=True))
    return places, Factors(*parts)


@quiet()
def with_factors(
    batch: FactoredCovariance, places: Array, factors: Factors
) -> tuple[FactoredCovariance, dict[int, Array]]:
    """Return the covariance T Tᵀ with these factors in place of some problems'.

    A problem's M is multiplied into T, unless it has a negative part, is singular with no aliased
    column, or something rests on one cluster or row. Only then does the batch get a meat, the
    identity for the other problems. The second result has the three matrices of each problem whose
    slopes need `partial_wald`.
    """
    shape, p = batch.kept.shape[:-1], batch.kept.shape[-1]
    roots, middles, resting, variances = factors
    is_finite = np.isfinite(middles).all(axis=(1, 2))
    roots[~is_finite], middles[~is_finite] = np.nan, 0
    sizes, axes = np.linalg.eigh(middles)
    positive, negative = (axes * np.sqrt(np.maximum(s * sizes, 0))[:, None] for s in (1, -1))
    is_negative = sizes[:, 0] < -_ROUNDING * sizes[:, -1]
    is_resting = np.linalg.trace(resting) > 0
    is_full = batch.kept.reshape(-1, p)[places].all(axis=1)
    # In T, the design's condition would magnify the rounding in a singular M until it hid that.
    has_meat = is_negative | is_resting | (is_full & (sizes[:, 0] < _DOUBTFUL**2 * sizes[:, -1]))
    batch.root.reshape(-1, p, p)[places] = np.where(
        has_meat[:, None, None], roots, roots @ positive
    )

    def spread(values: Array, chosen: Array, usual: Any) -> Array:
        """Return the chosen problems' values along the batch's axes, among `usual` ones."""
        every = np.full((math.prod(shape), *values.shape[1:]), usual, values.dtype)
        every[places[chosen]] = values[chosen]
        return every.reshape(*shape, *values.shape[1:])

    if has_meat.any():
        meat = [(1.0, spread(positive.mT, has_meat, np.eye(p)))]
        meat += [(-1.0, spread(negative.mT, is_negative, 0))] if is_negative.any() else []
        batch = batch._replace(meat=meat, variance=spread(variances, is_resting, 1))
    if is_resting.any():
        # A random vector of that space stands for all of it, as in `Unreplicated`.
        directions = resting @ np.random.default_rng(0).normal(size=p)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        units = roots / np.abs(roots).max(axis=2, keepdims=True)
        marked = np.vecdot(units @ resting, units) > UNAFFECTED * np.vecdot(units, units)
        found: Any = BatchUnreplicated(*(spread(v, is_resting, 0) for v in (marked, directions)))
        batch = batch._replace(unreplicated=found)
    is_partial = is_finite & (is_resting | ~is_full)
    matrices = np.stack([part[is_partial] for part in factors[:3]], axis=1)
    return batch, dict(zip(places[is_partial].tolist(), matrices, strict=True))


@quiet()
def partial_wald(matrices: Array, coef: Array, first: int) -> tuple[Array, Array]:
    """Return each problem's χ² that its coefficients from `first` on are zero, and its freedom.

    As in a single fit, the test leaves out aliased columns and what rests on one cluster or row.
    `matrices` has the first three of each problem's `Factors`.
    """
    # R⁻¹ is triangular, so those coefficients are zero if their effects, R·coef, are.
    roots, middles, resting = matrices[..., first:, first:].swapaxes(0, 1)
    aliased, identity = np.isnan(coef[:, first:]), np.eye(roots.shape[-1])
    if not len(identity):
        return np.full(len(coef), np.nan), np.zeros(len(coef), np.int64)
    left_out = aliased[:, None] * identity
    sides = np.where(aliased, 0.0, coef[:, first:])[..., None]
    effects = np.linalg.solve(roots * ~aliased[:, None] + left_out, sides)
    cosines, axes = np.linalg.eigh(resting + left_out)
    axes *= (is_testable := cosines < UNAFFECTED)[:, None]
    middles = axes.mT @ middles @ axes
    df = np.count_nonzero(is_testable, axis=1)
    usual = np.linalg.trace(middles) / np.maximum(df, 1)
    middles += ~is_testable[:, None] * identity * usual[:, None, None]
    squares = mahalanobis(middles, (axes.mT @ effects)[..., 0])
    return squares, np.where(df, df, np.count_nonzero(~aliased, axis=1))


class RowErrors:
    """A batch's covariance as P Pᵀ − N Nᵀ, the form that the kernel for new rows takes.

    Each array has one leading axis for the problems.
    """

    def __init__(self, covariance: FactoredCovariance) -> None:
        root, p = covariance.root, covariance.root.shape[-1]
        with quiet():
            parts = [root @ f.swapaxes(-1, -2) for _, f in covariance.meat or ()] or [root]
        #: P, and N or None. Only clustering in several ways has an N.
        self.roots = parts[0].reshape(-1, p, p)
        self.deficits = parts[1].reshape(-1, p, p) if len(parts) > 1 else None
        #: A vector b, about a standard error long, such that x·coef rests on one cluster or row if
        #: x·b is not zero. None if no problem has one.
        self.unreplicated: Array | None = None
        if found := covariance.unreplicated:
            direction = found.direction * np.sqrt(covariance.variance)[..., None]
            vectors = (root @ direction[..., None])[..., 0]
            self.unreplicated = np.where(found.coefficients, vectors, 0.0).reshape(-1, p)

    def errors(self, lengths: Array, evaluate: Callable[[Array, Array], Any]) -> Array:
        """Return the standard errors of x·coef for some rows x, from their `lengths` ‖x P‖.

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
