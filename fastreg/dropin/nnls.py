"""A replacement for `scipy.optimize.nnls`: the active-set method, on R if the matrix is tall."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import Array, Columns
from ..data.lazy import check_in_memory
from ..rows.memory import MemoryRows
from ..solvers.bounded import solve_within
from ..solvers.qr import FACTOR_ONLY, solve
from ..solvers.solution import Solution
from ..support.errors import BadValueError

#: Up to this many values, factorising first would not repay its calls.
_SMALL = 600
_NOT_FINITE = "array must not contain infs or NaNs"


def nnls(A: ArrayLike, b: ArrayLike, *, maxiter: int | None = None) -> tuple[Array, float]:
    """Minimise ‖A x − b‖ subject to x ≥ 0, as `scipy.optimize.nnls` does.

    Returns x, whose zeros are exact, and that norm. The columns may be in any units, and may
    outnumber the rows or depend on each other. The method is Lawson and Hanson's (1974). A call
    with `maxiter` goes to SciPy, whose iterations it counts. For standard errors, weights or other
    bounds, use `fr.ols` with `bounds`.

    >>> import fastreg as fr
    >>> fr.nnls([[1, 0], [0, 1], [0, 0]], [2, -3, 4])
    (array([2., 0.]), 5.0)
    """
    if type(A) is not np.ndarray or type(b) is not np.ndarray:
        check_in_memory("nnls, unlike ols,", A, b)
    if maxiter:
        from scipy import optimize

        return optimize.nnls(A, b, maxiter=maxiter)
    matrix, target = np.asarray(A, np.float64), np.asarray(b, np.float64)
    if matrix.ndim != 2:
        raise ValueError(f"Expected a 2D array, but the shape of A is {matrix.shape}")
    if target.ndim == 0 or target.shape[1:] not in ((), (1,)):
        raise ValueError(f"Expected a 1D array or one column, but the shape of b is {target.shape}")
    m, n = matrix.shape
    if m != len(target):
        raise ValueError(f"Incompatible dimensions: A has {m:,} rows, but b has {len(target):,}")
    if m > n and m * n > _SMALL:
        return _solve_tall(matrix, target)
    joined = np.empty((m, n + 1))
    joined[:, :n], joined[:, n] = matrix, target.ravel()
    x, norm = solve_within(joined)
    if math.isnan(norm):
        raise ValueError(_NOT_FINITE)
    return x, norm


def _solve_tall(matrix: Array, target: Array) -> tuple[Array, float]:
    """Solve the problem that the triangular factor of [A, b] poses."""
    rows = MemoryRows(Columns("A", matrix), Columns("b", target))
    try:
        solution = Solution(rows.layout, solve(rows, FACTOR_ONLY)[0])
    except BadValueError as error:
        raise ValueError(f"{_NOT_FINITE}: {error}") from None
    x, norm = solve_within(solution.factor.copy())
    norm = math.hypot(norm, math.sqrt(solution.state.item(rows.layout.rss)))
    if not solution.equilibrated:
        return x, norm
    unit = solution.response_scales.item()
    with np.errstate(over="ignore"):
        return x * solution.column_scales / unit, norm / unit
