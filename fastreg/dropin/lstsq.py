"""A replacement for `numpy.linalg.lstsq`, by QR and then the singular values of R (Chan, 1982)."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from fastreg_kernels.linear import singular
from fastreg_kernels.linear.factor import SAFE

from ..data.columns import Array, Columns
from ..data.lazy import check_in_memory
from ..rows.memory import MemoryRows
from ..rows.schedule import run_team
from ..solvers.orthogonal import factor_matrix
from ..solvers.qr import solve
from ..solvers.solution import Solution
from ..support.errors import BadValueError
from .qr import RESULTS, qr

_EPSILON = float(np.finfo(np.float64).eps)
#: Threads share a sweep over R in blocks of about this many rows, up to so many blocks.
_BLOCK_ROWS, _MOST_BLOCKS = 128, 32
#: Up to this condition, R alone gives a wide system's solution as accurately as Q and R do.
_SEMINORMAL = 1e5
#: For a wide matrix with fewer entries, LAPACK is quicker.
_SMALL = 600


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Array, Array, Any, Array]:
    """Minimise ‖b − a x‖, as `numpy.linalg.lstsq` does.

    Returns x, the sums of squared residuals (empty unless `a` is tall and of full rank), the rank
    and the singular values of `a`. Singular values up to `rcond` times the largest count as zero
    (by default, `rcond` is ε·max(a.shape)), and x is then the solution of least norm. That rule is
    NumPy's and depends on the columns' units; the rule of `fastreg.ols` does not.

    >>> import fastreg as fr
    >>> fr.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])[0]
    array([1., 2.])
    """
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        check_in_memory("lstsq, unlike ols,", a, b)
    matrix, targets = np.asarray(a), np.asarray(b)
    first, second = RESULTS.get(matrix.dtype), RESULTS.get(targets.dtype)
    covered = first and second and matrix.ndim == 2 and 0 < targets.ndim < 3
    if not (covered and matrix.size and targets.size and len(matrix) == len(targets)):
        return np.linalg.lstsq(a, b, rcond)  # type: ignore[arg-type]
    m, n = matrix.shape
    if m < n and m * n < _SMALL and np.isfinite(matrix).all():
        return np.linalg.lstsq(a, b, rcond)  # type: ignore[arg-type]
    if rcond is None:
        rcond = _EPSILON * (m if m > n else n)
    elif not 0 < rcond < 1:
        rcond = _EPSILON / 2  # as LAPACK reads it
    else:
        rcond = float(rcond)  # A float32 would narrow the singular value that it multiplies.
    try:
        x, residuals, rank, s = (_tall if m >= n else _wide)(matrix, targets, rcond)
    except BadValueError:
        if not np.isfinite(matrix).all():
            raise LinAlgError("SVD did not converge: a has a NaN or an infinity") from None
        return np.linalg.lstsq(a, b, rcond)  # type: ignore[arg-type]
    if rank < n or m <= n:
        residuals = np.empty(0)
    if first is second is np.float32:
        x, residuals, s = (part.astype(np.float32) for part in (x, residuals, s))
    if b is not targets and hasattr(b, "__array_wrap__"):
        x, residuals = b.__array_wrap__(x), b.__array_wrap__(residuals)
    return x, residuals, _as_int32(rank), s


#: Making a NumPy scalar takes a tenth of a small fit's time.
_as_int32 = lru_cache(np.int32)


@cache
def _dlasq1() -> int:
    """Return the address of LAPACK's routine for the singular values of a bidiagonal matrix."""
    return get_cython_function_address("scipy.linalg.cython_lapack", "dlasq1")


def _singular_values(solution: Solution) -> Array | None:
    """Return the singular values of R, or None if they are too extreme for the kernel."""
    layout, state = solution.layout, solution.state
    if (n := layout.p) == 1:  # R is the column's length.
        return np.array([state.item(layout.factor) / state.item(layout.scale)])
    s, stride, steps, blocks = np.empty(n), (n + 11) & -8, 0, 1
    if n > 2 * _BLOCK_ROWS:
        steps, blocks = n - _BLOCK_ROWS, min(n // (2 * _BLOCK_ROWS) * 2, _MOST_BLOCKS)
    work = np.zeros((n + singular.SPARE + 1 + blocks) * stride)
    if not (peak := singular.load(layout, state, stride, work, s)):
        return None
    if steps:
        shared, counters = (n, stride, work, s, steps, blocks), (steps + 1) * (blocks + 2)
        run_team(singular.share_steps, shared, counters, blocks, n**3 / 8)
    return s if singular.finish(n, stride, work, s, steps, peak, _dlasq1()) else None


def _tall(a: Array, b: Array, rcond: float) -> tuple[Array, Array, int, Array]:
    """Solve a system with at least as many rows as columns.

    If R is singular, NumPy solves with it.
    """
    rows = MemoryRows(Columns("a", a), Columns("b", b))
    state, solved = solve(rows, 0)
    solution, n = Solution(rows.layout, state), a.shape[1]
    s = _singular_values(solution) if solved else None
    if s is not None and s.item(-1) > rcond * s.item(0):
        x = solution.coefficients(True) if b.ndim == 1 else solution.coefficients().T.copy()
        return x, solution.unscaled_rss(), n, s
    r = solution.unscaled_factor()
    targets = r[:, n] if b.ndim == 1 else r[:, n:]
    x, _, rank, s = np.linalg.lstsq(r[:, :n], targets, rcond)
    return x, solution.unscaled_rss(), int(rank), s


def _wide(a: Array, b: Array, rcond: float) -> tuple[Array, Array, int, Array]:
    """Solve a wide system. With aᵀ = Q R, the solution of least norm is Q times that of Rᵀ."""
    a = a.astype(np.float64, copy=False)
    _, solution, solved = factor_matrix(a.T)
    if solved and solution.condition < _SEMINORMAL and not solution.equilibrated:
        s = _singular_values(solution)
        if s is not None and s.item(-1) > rcond * s.item(0) and _is_moderate(b):
            # Q is aᵀR⁻¹, and need not be formed. One correction makes the residual as small.
            inverse = solution.inverse()
            x = a.T @ (inverse @ (inverse.T @ b))
            x += a.T @ (inverse @ (inverse.T @ (b - a @ x)))
            return x, np.empty(0), len(a), s
    q, r = qr(a.T)
    x, residuals, rank, s = _tall(r.T, b, rcond)
    return q @ x, residuals, rank, s


def _is_moderate(b: Array) -> bool:
    """Return whether b is finite, and safe to divide by the square of an unscaled norm."""
    return bool(1 / SAFE < np.abs(b, dtype=np.float64).max() < SAFE)
