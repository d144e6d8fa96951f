"""The singular values of a centred design, and the components that are made from them."""

from collections.abc import Callable

import numpy as np

from fastreg_kernels.shrinkage.orthogonal import extend

from ..data.columns import Array
from .standardised import Components, Standardised

#: Ordinary SVD errs by ε times the longest column. Past this ratio of lengths, that matters.
GRADED = 1e3
#: Up to this condition, a product of X with itself leaves twelve digits.
_SQUARED_CONDITION = 1e4
#: Up to this many entries, QR iteration is as quick as divide and conquer, and wakes no threads.
_SMALL = 8000
_EPSILON = 2.0**-52


class Spectrum:
    """Standardised predictors as U diag(sizes) Vᵀ.

    Directions in which they vary by no more than their own rounding are left out.
    """

    def __init__(self, data: Standardised) -> None:
        self.data, most = data, len(data.x) - data.layout.intercept
        self.u, sizes, vt = _decompose(data.x, data.lengths, data.rounding, most)
        self.sizes, self.vt = sizes * data.longest, data.widen(vt)
        self.effects = self.u.T @ data.y

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def principal(self, count: int) -> Components:
        """The first principal components, each with its largest loading positive."""
        sizes, vt = self.sizes[:count], self.vt[:count]
        signs = _signs(vt)[:, None]
        basis = self.data.to_basis(vt / (signs * sizes[:, None]))
        return Components(basis, self.effects[:count] * signs, sizes, vt * (signs * sizes[:, None]))

    def partial(self, count: int) -> Components:
        """The first components of partial least squares, found where the design is diagonal."""
        count = min(count, self.rank)
        if not count:
            return self.principal(0)
        sizes, y = self.sizes / self.sizes[0], self.effects * self.data.y_units
        w, t, _ = nipals(lambda w: sizes * w, lambda t: t * sizes, y, self.rank, count)
        triangle = np.triu((t * self.sizes) @ w.T)
        # OpenBLAS's triangular solvers wake its threads at any size, and those slow the next pass.
        basis = self.data.to_basis(np.linalg.inv(triangle).T @ w @ self.vt)
        return Components(basis, t @ self.effects, triangle.diagonal(), (t * self.sizes) @ self.vt)

    def residual_squares(self) -> Array:
        """Of least squares, for each response. Scaled."""
        residuals = self.data.y - self.u @ self.effects
        return np.einsum("ij,ij->j", residuals, residuals)


def nipals(
    times: Callable[[Array], Array], project: Callable[[Array], Array], y: Array, p: int, count: int
) -> tuple[Array, Array, float]:
    """W, T and the least covariance met. `times` is w ↦ X w, and `project` is rows ↦ rows X.

    Each weight vector w is the direction of most covariance with what is left of y, and each score
    vector t is X w. Both are made orthogonal to those before, so T X Wᵀ is triangular.
    """
    w, t, rest, least = np.zeros((count, p)), np.zeros((count, len(y))), y.T.copy(), np.inf
    for a in range(count):
        covariances = project(rest)
        if len(covariances) > 1:
            mix = _svd(covariances)[0][:, :1].T
            covariances = (mix * _signs(mix)[:, None]) @ covariances
        least = min(least, np.abs(covariances).max())
        extend(a, p, w, np.ascontiguousarray(covariances))
        extend(a, len(y), t, times(w[a]))
        rest -= (rest @ t[a])[:, None] * t[a]
    return w, t, least


def _decompose(x: Array, lengths: Array, rounding: Array, most: int) -> tuple[Array, Array, Array]:
    """U, the singular values that stand out from the columns' rounding, and Vᵀ.

    The columns' `lengths` are at most 1, and the rank is at `most` what the rows allow.
    """
    if not (x.size and most):
        return x[:, :0], np.empty(0), x[:0]
    if most < x.shape[1] and (found := _by_rows(x, most)):
        u, sizes, vt = found
    elif lengths.min() < 1 / GRADED:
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
