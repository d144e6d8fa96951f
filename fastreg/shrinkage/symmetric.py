"""Factors and eigenvectors of a Gram matrix that NumPy has just formed.

NumPy and SciPy each ship a BLAS whose threads spin for a while after a call. One that starts its
threads meanwhile can take ten times as long, so nothing here is large enough to wake SciPy's.
"""

import numpy as np

from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.shrinkage.tridiagonal import ROWS, reflect_back, tridiagonalise

from ..data.columns import Array

#: Up to this side, SciPy's LAPACK stays on one thread, and is quicker to call than NumPy's.
_SMALL = 32
#: Past this side, a blocked reduction gains more than a clash of threads can cost.
_LARGE = 2000
#: With more right-hand sides, a loop over them costs more than that clash.
_MANY = 64


def cholesky(system: Array) -> tuple[Array, float, float]:
    """The upper factor, by columns, with about the least and greatest eigenvalue: 0 if it fails."""
    from scipy.linalg.lapack import dlange, dpocon, dpotrf

    norm, failed = dlange("1", system.T), False
    if len(system) <= _SMALL:
        factor, failed = dpotrf(system.T, overwrite_a=True)
    else:
        try:
            factor = np.linalg.cholesky(system.T).T
        except np.linalg.LinAlgError:
            factor, failed = system, True
    return factor, 0.0 if failed else norm * dpocon(factor, norm)[0], norm


def divide(factor: Array, right: Array) -> Array:
    """By the matrix that has this `cholesky` factor."""
    from scipy.linalg.blas import dtrsv
    from scipy.linalg.lapack import dpotrs

    if right.size <= _SMALL or right.shape[1] > _MANY:
        return dpotrs(factor, right)[0]
    return np.array([dtrsv(factor, dtrsv(factor, own, trans=True)) for own in right.T]).T


def leading_axes(gram: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, falling, and their vectors as rows. NaN if LAPACK fails."""
    from scipy.linalg.lapack import dsyev, dsyevr

    side = len(gram)
    if side <= _SMALL and 4 * count >= side:
        squares, axes, failed = dsyev(gram.T)
    elif 4 * count >= side:
        squares, axes, failed = *np.linalg.eigh(gram.T), 0
    elif _SMALL < side <= _LARGE:
        return _by_reduction(gram, count)
    else:
        squares, axes, *_, failed = dsyevr(gram.T, range="I", il=side - count + 1, iu=side)
        squares = squares[:count]
    squares = squares[: -count - 1 : -1]
    return squares * np.nan if failed else squares, axes.T[: -count - 1 : -1].copy()


def _by_reduction(gram: Array, count: int) -> tuple[Array, Array]:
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
