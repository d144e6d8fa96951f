"""The singular values of a centred design, and the components that are made from them."""

import numpy as np

from fastreg_kernels.shrinkage.orthogonal import add_components, extend

from ...data.columns import Array
from .standardised import Components, FactoredMatrix, Standardised

#: Up to this condition, a product of X with itself leaves twelve digits.
SQUARED_CONDITION = 1e4
#: Up to this many entries, QR iteration is as quick as divide and conquer, and wakes no threads.
_SMALL = 8000
_EPSILON = 2.0**-52
_UNCONVERGED = "the singular values of X did not converge"


class Spectrum:
    """The singular value decomposition U diag(sizes) Vᵀ of standardised predictors.

    Directions in which they vary by no more than their own rounding are left out.
    """

    def __init__(self, data: Standardised) -> None:
        self.data = data
        self.u, self.sizes, self.vt = _decompose(data)
        self.effects = self.u.T @ data.y

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def principal(self, count: int) -> Components:
        """Return the first principal components."""
        sizes, (mix, rows) = self.sizes[:count], self.vt
        down = sizes[:, None]
        if mix is None:
            weights, projections = (
                FactoredMatrix(None, rows[:count] * by) for by in (1 / down, down)
            )
        else:
            weights, projections = (
                FactoredMatrix(mix[:count] * by, rows) for by in (1 / down, down)
            )
        return Components(weights, self.effects[:count], projections, sizes)

    def partial(self, count: int) -> Components:
        """Return the first components of partial least squares, found where X is diagonal."""
        count, (mix, rows) = min(count, self.rank), self.vt
        if not count:
            return self.principal(0)
        found = nipals(np.diag(self.sizes).T, self.effects, self.data, count)[0]
        weights, projections = (
            FactoredMatrix(own.rows if mix is None else own.rows @ mix, rows)
            for own in (found.weights, found.projections)
        )
        return Components(weights, found.effects, projections, found.sizes)

    def residual_squares(self) -> Array:
        """Return each response's least-squares residual sum of squares, in scaled units."""
        residuals = self.data.y - self.u @ self.effects
        return np.einsum("ij,ij->j", residuals, residuals)


def nipals(x: Array, y: Array, data: Standardised, count: int) -> tuple[Components, float]:
    """Return the components of NIPALS (Wold, 1975), and the least covariance that was met.

    x is stored by columns, and y is in the units of `data`.

    Each component starts from the direction of most covariance with what is left of y.
    """
    (rows, p), k = x.shape, y.shape[1]
    rest = y.T.copy() if k == 1 else np.ascontiguousarray((y * data.factors.y_units).T)
    covariances, t, sizes = rest.dot(x), np.empty((count, rows)), np.empty(count)
    w, weights, projections = np.empty((count, p)), np.empty((count, p)), np.empty((count, p))
    problem = rows, p, k, x.T, rest, covariances, w, t, weights, projections, sizes
    least = add_components(0, count, *problem) if k == 1 else np.inf
    for a in range(count if k > 1 else 0):
        mix = _svd(covariances)[0][:, :1].T
        covariances[:1] = (mix * signs(mix)[:, None]) @ covariances
        least = min(least, add_components(a, a + 1, *problem))
    return Components(
        FactoredMatrix(None, weights), t.dot(y), FactoredMatrix(None, projections), sizes
    ), least


def _decompose(data: Standardised) -> tuple[Array, Array, FactoredMatrix]:
    """Return U, the singular values that stand out from the columns' rounding, and Vᵀ."""
    x, most = data.x, data.most
    if not (x.size and most):
        return x[:, :0], np.empty(0), FactoredMatrix(None, x[:0])
    if most < x.shape[1] and (found := _by_rows(x, most, data.coarsest)):
        return found
    if data.is_graded:
        u, sizes, vt = _jacobi(x)
        if not _stand_out(sizes, vt, data.rounding)[:most].all():
            q, r = _without_rounding(x, data.lengths, data.rounding)
            u, sizes, vt = _jacobi(r)
            u = q @ u
    else:
        u, sizes, vt = _svd(x)
        sizes[sizes < (4 + max(x.shape) ** 0.5) * _EPSILON * sizes[0]] = 0
    if len(sizes) > most or sizes[-1] <= data.coarsest:
        real = _stand_out(sizes, vt, data.rounding)
        real[most:] = False
        u, sizes, vt = u[:, real], sizes[real], vt[real]
    return u, sizes, FactoredMatrix(None, vt)


def _stand_out(sizes: Array, vt: Array, rounding: Array) -> Array:
    """Mark the directions in which X varies more than its rounding does."""
    real = sizes > rounding.max()
    real[~real] = sizes[~real] > np.hypot.reduce(vt[~real] * rounding, axis=1, initial=0.0)
    return real


def _without_rounding(x: Array, lengths: Array, rounding: Array) -> tuple[Array, Array]:
    """Return Q and R by pivoted Gram–Schmidt, ending a column once only its rounding is left.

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


def _by_rows(x: Array, rank: int, rounding: float) -> tuple[Array, Array, FactoredMatrix] | None:
    """Return the SVD from X Xᵀ, which is far quicker for a wide X, if that keeps its digits."""
    squares, u = np.linalg.eigh(x @ x.T)
    squares, u = squares[::-1][:rank], np.ascontiguousarray(u[:, ::-1][:, :rank])
    if squares[-1] <= max(squares[0] / SQUARED_CONDITION, rounding**2):
        return None
    sizes = np.sqrt(squares)
    return u, sizes, FactoredMatrix((u / sizes).T, x)


def signs(rows: Array) -> Array:
    """Return the signs that make each row's largest entry positive. Of ties, the first counts."""
    if not rows.size:
        return np.ones(len(rows))
    sizes = np.abs(rows)
    largest = np.argmax(sizes >= (1 - 1e-9) * sizes.max(axis=1, keepdims=True), axis=1)
    return np.sign(rows[np.arange(len(rows)), largest])


def _svd(x: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD by whichever of LAPACK's routines is quickest."""
    from scipy.linalg.lapack import dgesvd

    if x.size > _SMALL:
        if len(x) >= x.shape[1]:
            return np.linalg.svd(x, full_matrices=False)
        v, sizes, ut = np.linalg.svd(x.T, full_matrices=False)  # which LAPACK does faster
        return ut.T, sizes, v.T
    u, sizes, vt, failed = dgesvd(x, full_matrices=False)
    if failed:
        raise np.linalg.LinAlgError(_UNCONVERGED)
    return u, sizes, vt


def _jacobi(x: Array) -> tuple[Array, Array, Array]:
    """Return the Jacobi SVD (Drmač and Veselić, 2008), which is accurate in any column units."""
    from scipy.linalg.lapack import dgejsv

    wide = len(x) < x.shape[1]
    # LAPACK's options "F" (pivot rows too) and "N" (neither restrict the range nor perturb).
    sizes, u, v, work, _, failed = dgejsv(x.T if wide else x, joba=2, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError(_UNCONVERGED)
    sizes *= work[0] / work[1]
    return (v, sizes, u.T) if wide else (u, sizes, v.T)
