"""Least squares when the errors' covariance is known up to a factor (Aitken, 1935).

Weighted least squares, with the covariance's diagonal, settles the rank and the scales. Its
orthonormal columns and its residuals are then whitened by the Cholesky factor of the correlation
matrix, and fitted again. So the design's condition and the correlation's never multiply.
"""

import numpy as np

from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.toolkit.correlations import fill_band

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.factor import eliminate_all
from ..rows.memory import MemoryRows
from ..support.frozen import quiet
from ..support.jobs import even_cuts, run_jobs
from .solution import Solution, least_squares

#: The rows of the matrix that are checked at a time.
_BAND = 64


def correlated_least_squares(rows: Rows, error_cov: Columns) -> Solution:
    """Return the solution whose R, sums of squares and `log_weights` are the whitened problem's."""
    matrix = error_cov.blocks[0][0]
    if len(error_cov.blocks) > 1 or error_cov.sparse:
        matrix = error_cov.take(slice(None))
    variances = matrix.diagonal().astype(np.float64)
    with quiet():
        weights = 1 / variances
        is_valid = np.isfinite(weights + variances) & (variances > 0)
    if not is_valid.all():  # Those rows may yet be dropped.
        weights[~is_valid] = np.median(weights[is_valid]) if is_valid.any() else 1
    weighted = rows.reweighted(weights)
    solution = least_squares(weighted)
    values = solution.per_row(weighted, "weighted_residuals", "sqrt_weights", "whitened")
    used, kept = np.flatnonzero(values.sqrt_weights > 0), solution.kept
    if not is_valid[used].all():
        row = used[is_valid[used].argmin()]
        raise ValueError(
            f"error_cov must be positive definite, but has {variances[row]} on its diagonal at "
            f"row {row}"
        )
    columns = np.column_stack([values.vectors[used][:, kept], values.responses[0, used]])
    rounding = max(
        np.finfo(b.dtype if b.dtype.kind == "f" else float).eps for b, _ in error_cov.blocks
    )
    white, pivots = _whiten(matrix, used, np.sqrt(weights[used]), columns, float(rounding))
    solution.recount(len(used), solution.log_weights - 2 * np.log(pivots).sum())
    if solution.rank:
        x, y = Columns("X", white[:, :-1]), Columns("y", white[:, -1])
        _correct(solution, least_squares(MemoryRows(x, y)))
    else:
        solution.state[solution.layout.rss] = np.square(white).sum()
    solution.verify(rows)  # to take their checksum
    return solution


def _whiten(
    matrix: Array, used: Array, units: Array, columns: Array, rounding: float
) -> tuple[Array, Array]:
    """Return U⁻ᵀ times some columns, and U's diagonal, where UᵀU is the correlation matrix.

    They come from one elimination, with the columns beside the matrix.
    """
    n, side = len(used), len(used) + columns.shape[1]
    pitch = round_up(side, 8) | 8  # so that the rows fall into different cache sets
    u, faults = np.empty((side, pitch)), list[int]()
    u[:n, n:side], u[n:] = columns, 0
    values = np.require(matrix, np.float64, ["A", "F" if matrix.flags.f_contiguous else "C"])
    down, across = (1, len(values)) if values.flags.f_contiguous else (len(values), 1)
    problem = n, used, units, values.ravel("K"), down, across, rounding**0.5, u, pitch

    def fill(first: int, end: int) -> None:
        faults.append(fill_band(*problem, first, end))

    run_jobs(even_cuts(n, _BAND), lambda: fill, None, n > 4 * _BAND)
    if min(faults) < n * n:
        i, j = used[[*divmod(min(faults), n)]]
        raise ValueError(
            f"error_cov must be finite and symmetric, but has {matrix[i, j]} at [{i}, {j}] and "
            f"{matrix[j, i]} at [{j}, {i}]"
        )
    least = np.where(np.arange(side) < n, 4 * n * np.finfo(float).eps, np.inf)
    eliminate_all(side, pitch, u, least)
    if not (pivots := u.diagonal()[:n]).all():
        raise ValueError(
            "error_cov must be positive definite, but is not from row "
            f"{used[pivots.argmin()]} on, to within rounding"
        )
    return u[:n, n:side], pivots


def _correct(solution: Solution, white: Solution) -> None:
    """Change a solution, in place, by the fit of its whitened residuals to its whitened columns."""
    layout, state, kept = solution.layout, solution.state, solution.kept
    if white.rank < solution.rank:
        raise ValueError("error_cov is too near to singular for these columns to be fitted")
    change = solution.inverse()[:, kept] @ white.coefficients(True)
    factor, triangle = solution.factor, white.unscaled_factor()
    factor[kept] = triangle[:, :-1] @ factor[kept]
    factor[kept, -1] += triangle[:, -1]
    solution.inverse_pivots[kept] /= triangle.diagonal()
    high, low = solution.coef_dd.reshape(-1, 2).T
    change += low
    moved = high + change
    high[:], low[:] = moved, change - (moved - high)
    coef = moved * solution.column_scales / solution.response_scales
    state[layout.coef : layout.coef_dd] = np.where(kept, coef, np.nan)
    state[layout.rss] = white.unscaled_rss().item() if solution.rss.item() else 0.0
