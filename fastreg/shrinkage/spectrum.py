"""The singular values of a centred design, and the components that are made from them."""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.shrinkage.orthogonal import extend

from ..data.columns import Array
from .factors import Factors

#: Ordinary SVD errs by ε times the longest column. Past this ratio of lengths, that matters.
_GRADED = 1e3
#: Up to this condition, a product of X with itself leaves twelve digits.
_SQUARED_CONDITION = 1e4
#: Up to this many entries, QR iteration is as quick as divide and conquer, and wakes no threads.
_SMALL = 8000
_EPSILON = 2.0**-52


class Components(NamedTuple):
    """Orthonormal combinations of a part's design columns, with the responses' effects on them."""

    #: (p, components): the scaled and shifted design times this gives the components.
    basis: Array
    #: (components, k), in scaled units.
    effects: Array
    #: The length of each component's scores, for weights of unit length.
    sizes: Array
    #: (components, predictors): the standardised predictors' projections on the components.
    projections: Array


class Spectrum:
    """A part's predictors, centred and then standardised by `units`, as U diag(sizes) Vᵀ.

    Directions in which they vary by no more than their own rounding are left out.
    """

    def __init__(self, factors: Factors, part: Array, scale: bool) -> None:
        layout, first, p = factors.layout, factors.layout.intercept, factors.layout.p
        self.layout, self.y_units = layout, factors.y_units
        #: The scaled sum of the weights, if there is an intercept.
        self.mass = float(np.einsum("i,i", part[:, 0], part[:, 0])) * first
        #: Of the scaled and shifted columns, or zeros with no intercept.
        self.means = np.zeros(part.shape[1])
        if first:
            self.means[1:] = np.einsum("i,ij->j", part[:, 0], part[:, 1:]) / self.mass
        centred = np.multiply(-part[:, :1], self.means, out=np.empty_like(part))
        centred += part
        norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
        x, spreads = centred[:, first:p], norms[first:p]
        self.y, self.y_norms = centred[:, p:], norms[p:]
        lengths = np.hypot(spreads, (self.means + factors.shifts)[first:p] * np.sqrt(self.mass))
        rounding = factors.state[layout.tolerance :][first:p] * lengths
        self.constant = spreads <= 3 * rounding

        #: What each scaled predictor is divided by: its length, or else to the caller's units.
        self.units = factors.scales[first:p] * factors.root_scale
        if scale:
            self.units = np.where(self.constant, 1.0, spreads)

        varies = slice(None) if not self.constant.any() else ~self.constant
        longest = (spreads / self.units)[varies].max(initial=0)
        x, relative = x[:, varies], 1 / self.units[varies] / longest
        x *= relative
        limits = spreads[varies] * relative, rounding[varies] * relative
        self.u, sizes, self.vt = _decompose(x, *limits, len(part) - first)
        self.sizes = sizes * longest
        if self.constant.any():
            vt, self.vt = self.vt, np.zeros((self.rank, p - first))
            self.vt[:, varies] = vt
        self.effects = self.u.T @ self.y

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def principal(self, count: int) -> Components:
        """The first principal components, each with its largest loading positive."""
        sizes, vt = self.sizes[:count], self.vt[:count]
        signs = _signs(vt)[:, None]
        basis = self._to_basis(vt / (signs * sizes[:, None]))
        return Components(basis, self.effects[:count] * signs, sizes, vt * (signs * sizes[:, None]))

    def partial(self, count: int) -> Components:
        """The first components of partial least squares.

        These are NIPALS's, found where the design is diagonal. Each weight vector w is the
        direction of most covariance with what is left of y, and each score vector t is X w. Both
        are made orthogonal to those before, so T X Wᵀ is triangular.
        """
        count = min(count, self.rank)
        if not count:
            return self.principal(0)
        sizes, rest = self.sizes / self.sizes[0], (self.effects * self.y_units).T
        w, t = np.zeros((2, count, self.rank))
        for a in range(count):
            covariances = sizes * rest
            if len(covariances) > 1:
                mix = _svd(covariances)[0][:, :1].T
                covariances = (mix * _signs(mix)[:, None]) @ covariances
            extend(a, self.rank, w, covariances)
            extend(a, self.rank, t, sizes * w[a])
            rest -= (rest @ t[a])[:, None] * t[a]
        triangle = np.triu((t * self.sizes) @ w.T)
        # OpenBLAS's triangular solvers wake its threads at any size, and those slow the next pass.
        basis = self._to_basis(np.linalg.inv(triangle).T @ w @ self.vt)
        return Components(basis, t @ self.effects, triangle.diagonal(), (t * self.sizes) @ self.vt)

    def _to_basis(self, directions: Array) -> Array:
        """From a row of weights on the standardised predictors for each component."""
        first, p = self.layout.intercept, self.layout.p
        basis = np.empty((len(directions), p))
        np.divide(directions, self.units, out=basis[:, first:])
        if first:
            basis[:, 0] = -np.einsum("ij,j->i", basis[:, 1:], self.means[1:p])
        return basis.T

    def baseline(self) -> Array:
        """(p, k): the coefficients of the fit with no slopes."""
        coef = np.zeros((self.layout.p, self.layout.k))
        coef[0] = self.means[self.layout.p :]
        return coef

    def residual_squares(self) -> Array:
        """Of least squares, for each response. Scaled."""
        residuals = self.y - self.u @ self.effects
        return np.einsum("ij,ij->j", residuals, residuals)


def _decompose(x: Array, lengths: Array, rounding: Array, most: int) -> tuple[Array, Array, Array]:
    """U, the singular values that stand out from the columns' rounding, and Vᵀ.

    The columns' `lengths` are at most 1, and the rank is at `most` what the rows allow.
    """
    if not (x.size and most):
        return x[:, :0], np.empty(0), x[:0]
    if most < x.shape[1] and (found := _by_rows(x, most)):
        u, sizes, vt = found
    elif lengths.min() < 1 / _GRADED:
        u, sizes, vt = _jacobi(x)
        if not _stand_out(sizes, vt, rounding)[:most].all():
            q, r = _without_rounding(x, lengths, rounding)
            u, sizes, vt = _jacobi(r)
            u = q @ u
    else:
        u, sizes, vt = _svd(x)
        sizes[sizes < (4 + np.sqrt(max(x.shape))) * _EPSILON * sizes[0]] = 0
    real = _stand_out(sizes, vt, rounding)
    real[most:] = False
    if not real.all():
        u, sizes, vt = u[:, real], sizes[real], vt[real]
    return u, sizes, vt


def _stand_out(sizes: Array, vt: Array, rounding: Array) -> Array:
    """Whether X varies more in each direction than its rounding does."""
    real = sizes > rounding.max()
    real[~real] = sizes[~real] > np.hypot.reduce(vt[~real] * rounding, axis=1, initial=0.0)
    return real


def _without_rounding(x: Array, lengths: Array, rounding: Array) -> tuple[Array, Array]:
    """Q and R by Gram–Schmidt, longest first, where a column ends once only its rounding is left.

    Otherwise the rounding of long collinear columns would mix with the short ones.
    """
    lengths = np.maximum(lengths, np.finfo(float).tiny)
    rest, floors, rank = x / lengths, rounding / lengths, 0
    q, r = np.zeros((min(x.shape), len(x))), np.zeros((min(x.shape), x.shape[1]))
    while rank < len(q):
        left = np.linalg.norm(rest, axis=0)
        live = left > floors
        if not live.any():
            break
        rest *= live
        extend(rank, len(x), q, rest[:, np.argmax(left * lengths * live)].copy())
        r[rank] = q[rank] @ rest
        rest -= np.outer(q[rank], r[rank])
        rank += 1
    return q[:rank].T, r[:rank] * lengths


def _by_rows(x: Array, rank: int) -> tuple[Array, Array, Array] | None:
    """From X Xᵀ, which is far quicker for a wide X, if it is well enough conditioned."""
    squares, u = np.linalg.eigh(x @ x.T)
    squares, u = squares[::-1][:rank], u[:, ::-1][:, :rank]
    if squares[-1] * _SQUARED_CONDITION < squares[0]:
        return None
    sizes = np.sqrt(squares)
    return u, sizes, (u / sizes).T @ x


def _signs(rows: Array) -> Array:
    """That make each row's largest entry positive. Of entries that tie, the first counts."""
    if not rows.size:
        return np.ones(len(rows))
    sizes = np.abs(rows)
    largest = np.argmax(sizes >= (1 - 1e-9) * sizes.max(axis=1, keepdims=True), axis=1)
    return np.sign(rows[np.arange(len(rows)), largest])


def _svd(x: Array) -> tuple[Array, Array, Array]:
    from scipy.linalg import svd

    if x.size > _SMALL:
        return np.linalg.svd(x, full_matrices=False)
    return svd(x, full_matrices=False, check_finite=False, lapack_driver="gesvd")


def _jacobi(x: Array) -> tuple[Array, Array, Array]:
    """An SVD that keeps its digits whatever the columns' units."""
    from scipy.linalg.lapack import dgejsv

    wide = len(x) < x.shape[1]
    # LAPACK's options "F" (pivot rows too) and "N" (neither restrict the range nor perturb).
    sizes, u, v, work, _, failed = dgejsv(x.T if wide else x, joba=2, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("the singular values of X did not converge")
    sizes *= work[0] / work[1]
    return (v, sizes, u.T) if wide else (u, sizes, v.T)
