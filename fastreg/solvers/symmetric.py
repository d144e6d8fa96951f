"""Factors and eigenvectors of a Gram matrix.

NumPy and SciPy each ship a BLAS whose threads spin for a while after a call. Other threads that
start meanwhile can take ten times as long, so only a very large matrix goes to SciPy's.
"""

import numpy as np

from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.linear.gram import PRODUCTS
from fastreg_kernels.shrinkage.products import mirror
from fastreg_kernels.shrinkage.tridiagonal import ROWS, reflect_back, tridiagonalise
from fastreg_kernels.sparse.factor import solve

from ..data.columns import Array, Columns
from ..rows.dense_gram import summing_step
from ..rows.factor import eliminate_all
from ..rows.memory import MemoryRows
from ..rows.schedule import pipeline_copies
from .state import StateParts

#: Up to this side, SciPy's LAPACK stays on one thread.
_SMALL = 32
#: Past this side, its threads gain more than a clash of threads can cost.
_LARGE = 2000
#: Multiplications that repay setting up a pass.
_MANY_PRODUCTS = 1 << 24


def gram_matrix(matrix: Array) -> Array:
    """Return AᵀA. At middling sizes our threads are quicker than BLAS's, and do not then spin."""
    count, side = matrix.shape
    if count * side * side < _MANY_PRODUCTS or side > _LARGE // 2:
        return matrix.T.dot(matrix)
    rows = MemoryRows(Columns("matrix", matrix))
    layout, state = rows.layout, np.zeros(rows.layout.factor + 1)
    StateParts(layout, state).scales[:] = 1
    step = summing_step(layout, pipeline_copies(layout, count), 1)
    rows.reduce(step, state, sums := np.empty(step.size))
    upper = sums[PRODUCTS:].reshape(-1, side, layout.columns).sum(axis=0)
    mirror(side, 0, gram := upper[:, :side].T.copy())
    return gram


def cholesky(system: Array) -> Array | None:
    """Overwrite `system` with its upper Cholesky factor and return that, or else return None.

    What lies below the diagonal is left undefined.
    """
    from scipy.linalg.lapack import dpotrf

    side = len(system)
    if not _SMALL < side <= _LARGE:
        factor, failed = dpotrf(system.T, lower=True, clean=False, overwrite_a=True)
        return None if failed else factor.T
    eliminate_all(side, side, system, np.zeros(side))
    return system if system.diagonal().all() else None


def least_eigenvalue(factor: Array) -> float:
    """Estimate the least eigenvalue of the matrix that has this `cholesky` factor."""
    from scipy.linalg.lapack import dpocon

    return dpocon(factor.T, 1.0, uplo="L")[0]


def divide(factor: Array, right: Array) -> Array:
    """Solve a system whose matrix has this `cholesky` factor."""
    from scipy.linalg.lapack import dpotrs

    if right.size <= _SMALL:
        return dpotrs(factor.T, right, True)[0]
    if right.shape[1] == 1:
        from scipy.linalg.blas import dtrsv

        half = dtrsv(factor.T, right[:, 0], lower=True)
        return dtrsv(factor.T, half, lower=True, trans=True)[:, None]
    table = right.copy()
    for transposed in True, False:
        solve(len(factor), len(factor), factor, table.shape[1], table, transposed)
    return table


def leading_axes(gram: Array, count: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues, falling, and their vectors as rows. NaN if LAPACK fails.

    If all are wanted, only the lower triangle is read.
    """
    from scipy.linalg.lapack import dsyev, dsyevr

    side = len(gram)
    if side <= _SMALL and 4 * count >= side:
        squares, axes, failed = dsyev(gram.T)
    elif 4 * count >= side:
        squares, axes, failed = *np.linalg.eigh(gram.T, "U"), 0
    elif _SMALL < side <= _LARGE:
        return _by_reduction(gram, count)
    else:
        squares, axes, *_, failed = dsyevr(gram.T, range="I", il=side - count + 1, iu=side)
        squares = squares[:count]
    squares = squares[: -count - 1 : -1]
    return squares * np.nan if failed else squares, axes.T[: -count - 1 : -1].copy()


def _by_reduction(gram: Array, count: int) -> tuple[Array, Array]:
    """Return `leading_axes` by Householder tridiagonalisation, bisection and inverse iteration.

    See Golub and Van Loan (2013), chapter 8.
    """
    from scipy.linalg.lapack import dstebz, dstein

    side, unit = len(gram), gram.diagonal().max() or 1.0
    stride = round_up(side, ROWS)
    matrix, (diagonal, beside) = np.zeros((stride + 4, stride)), np.empty((2, side))
    np.divide(gram, unit, out=matrix[:side, :side])
    tridiagonalise(side, stride, matrix, diagonal, beside, matrix[stride:])
    wanted = side - count + 1, side
    found, squares, *blocks, failed = dstebz(diagonal, beside[:-1], 2, 0, 0, *wanted, 0, "B")
    axes, unconverged = dstein(diagonal, beside[:-1], squares[:found], *blocks)
    if failed or unconverged or found < count:
        return np.full(count, np.nan), gram[:count]
    order = np.argsort(-squares[:found], kind="stable")[:count]
    axes = np.ascontiguousarray(axes.T[order])
    reflect_back(side, stride, matrix, count, axes)
    return squares[order] * unit, axes
