"""The QR decomposition of a tall matrix, with its orthonormal factor Q.

The QR pass keeps no reflectors, so Q comes from R. Q₁ = A R₁⁻¹ reproduces A to rounding, but is
orthonormal only to κε. It is therefore well conditioned, and a second round makes it orthonormal
to rounding: Q = Q₁ R₂⁻¹ and R = R₂ R₁. This is the second round of CholeskyQR2 (Yamamoto,
Nakatsukasa, Yanagisawa and Fukaya, 2015), with each R from Householder reflections.
"""

from functools import cache

import numpy as np

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from .qr import solve
from .solution import Solution

#: With fewer entries (twice as many for Q), or fewer rows for each column, LAPACK is as quick.
_SMALL, _ROWS_PER_COLUMN = 4000, 2
#: Up to this condition, the first round is already as orthonormal as the second would be.
_ONE_ROUND = 1.5


def thin_qr(a: Array) -> tuple[Array, Array]:
    """Return Q and R for a finite float64 matrix, by the kernels or by LAPACK as is quicker."""
    q, r = tall_qr(a, with_q=True) or np.linalg.qr(a)
    return q, r


def factor_matrix(matrix: Array) -> tuple[Rows, Solution, bool]:
    """Return a matrix as rows, the solution that holds its R, and whether it has full rank."""
    rows = MemoryRows(Columns("a", matrix))
    state, full_rank = solve(rows, 0)
    return rows, Solution(rows.layout, state), full_rank


@cache
def _upper_triangle(n: int) -> Array:
    return ~np.tri(n, k=-1, dtype=bool)


def _by_lapack(a: Array, with_q: bool) -> list[Array]:
    """Return what NumPy does for a small matrix, on which its wrapper takes most of the time."""
    import scipy.linalg.lapack as lapack

    reflectors, scalars, *_ = lapack.dgeqrf(a)
    r = np.where(_upper_triangle(len(scalars)), reflectors[: len(scalars)], 0.0)
    if not with_q:
        return [r]
    return [np.ascontiguousarray(lapack.dorgqr(reflectors, scalars, overwrite_a=True)[0]), r]


def tall_qr(a: Array, with_q: bool) -> list[Array] | None:
    """Return [Q, R] or [R], or None if NumPy should factorise this matrix."""
    m, n = a.shape
    if a.size < _SMALL * (1 + with_q):
        return _by_lapack(a, with_q) if m >= n > 0 else None
    if m < _ROWS_PER_COLUMN * n:
        return None
    rows, first, full_rank = factor_matrix(a)
    if not full_rank:
        return None
    r = first.unscaled_factor()
    if not with_q:
        return [r.copy()]
    q = first.per_row(rows, "whitened").vectors
    if first.condition <= _ONE_ROUND:
        return [q, r.copy()]
    rows, second, full_rank = factor_matrix(q)
    if not full_rank or second.condition > _ONE_ROUND:
        q, r = np.linalg.qr(a)
        signs = np.where(np.diagonal(r) < 0, -1.0, 1.0)
        return [q * signs, r * signs[:, None]]
    second.per_row(rows, "whitened", out=q.reshape(-1))
    return [q, second.factor @ r]
