"""Least squares when the errors' covariance is known up to a factor (Aitken, 1935).

Weighted least squares, with the covariance's diagonal, settles the rank and the scales. Its
orthonormal columns and its residuals are then whitened by the Cholesky factor of the correlation
matrix, and fitted again. So the design's condition and the correlation's never multiply.
"""

import math

import numpy as np

from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.toolkit.correlations import compose_fits, fill_band

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.factor import eliminate_all
from ..rows.memory import MemoryRows
from ..rows.step import RowValues
from ..support.frozen import quiet
from ..support.jobs import even_cuts, run_jobs
from .solution import Solution, least_squares

#: The rows of the matrix that are checked at a time.
_BAND = 64
_EPSILON = 2.0**-52


def correlated_least_squares(rows: Rows, error_cov: Columns) -> Solution:
    """Return the solution whose R, sums of squares and `log_weights` are the whitened problem's."""
    matrix = error_cov.blocks[0][0]
    if len(error_cov.blocks) > 1 or error_cov.sparse:
        matrix = error_cov.take(slice(None))
    with quiet():
        weights = np.reciprocal(matrix.diagonal(), dtype=np.float64)
    invalid = None
    if not 0 < weights.item(weights.argmin()) <= weights.item(weights.argmax()) < math.inf:
        invalid = ~((weights > 0) & (weights < math.inf))  # Those rows may yet be dropped.
        weights[invalid] = 1 if invalid.all() else np.median(weights[~invalid])
    weighted = rows.reweighted(weights)
    solution = least_squares(weighted)
    values = solution.per_row(weighted, "weighted_residuals", "sqrt_weights", "whitened")
    used = (values.sqrt_weights > 0).nonzero()[0]
    if invalid is not None and invalid[used].any():
        row = used[invalid[used].argmax()]
        raise ValueError(
            f"error_cov must be positive definite, but has {float(matrix[row, row])} on its "
            f"diagonal at row {row}"
        )
    narrow = [np.finfo(b.dtype).eps for b, _ in error_cov.blocks if b.dtype.char in "ef"]
    rounding = float(max(narrow, default=_EPSILON))
    white, pivots = _whiten(matrix, used, np.sqrt(weights[used]), values, rounding)
    solution.recount(len(used), solution.log_weights - 2 * np.log(pivots).sum())
    if solution.rank:
        x, y = Columns("X", white[:, :-1]), Columns("y", white[:, -1])
        _correct(solution, least_squares(MemoryRows(x, y)))
    else:
        solution.state[solution.layout.rss] = np.square(white).sum()
    solution.verify(rows)  # to take their checksum
    return solution


def _whiten(
    matrix: Array, used: Array, units: Array, rows: RowValues, rounding: float
) -> tuple[Array, Array]:
    """Return U⁻ᵀ times the rows' vectors and residuals, and U's diagonal.

    UᵀU is the correlation matrix. One elimination gives both, with the columns beside the matrix.
    """
    n, p = len(used), rows.vectors.shape[1]
    side = n + p + 1
    pitch = round_up(side, 8) | 8  # so that the rows fall into different cache sets
    u, faults = np.empty((side, pitch)), list[int]()
    u[n:] = 0
    values = matrix.astype(np.float64, "A", copy=not matrix.flags.aligned)
    down, across = (1, len(values)) if values.flags.f_contiguous else (len(values), 1)
    problem = n, used, units, values.ravel("A"), down, across, rounding**0.5
    beside = p, rows.vectors, rows.responses, u, pitch

    def fill(first: int, end: int) -> None:
        faults.append(fill_band(*problem, *beside, first, end))

    run_jobs(even_cuts(n, _BAND) if n > 4 * _BAND else (0, n), lambda: fill, None)
    if min(faults) < n * n:
        i, j = used[[*divmod(min(faults), n)]]
        raise ValueError(
            f"error_cov must be finite and symmetric, but has {matrix[i, j]} at [{i}, {j}] and "
            f"{matrix[j, i]} at [{j}, {i}]"
        )
    least = np.empty(side)
    least[:n], least[n:] = 4 * n * _EPSILON, math.inf
    eliminate_all(side, pitch, u, least)
    if np.count_nonzero(pivots := u.diagonal()[:n]) < n:
        raise ValueError(
            "error_cov must be positive definite, but is not from row "
            f"{used[pivots.argmin()]} on, to within rounding"
        )
    return u[:n, n:side], pivots


def _correct(solution: Solution, white: Solution) -> None:
    """Change a solution, in place, by the fit of its whitened residuals to its whitened columns."""
    layout, state = solution.layout, solution.state
    if white.rank < solution.rank:
        raise ValueError("error_cov is too near to singular for these columns to be fitted")
    compose_fits(layout, state, white.layout, white.state, np.empty(layout.columns + 8))
    state[layout.rss] = 0.0 if solution.has_exact_fit else white.unscaled_rss().item()
