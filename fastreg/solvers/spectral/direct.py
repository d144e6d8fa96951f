"""Single shrinkage fits, without the singular values that a whole path needs.

Each function gives None where only those would keep the digits, or settle the rank.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.shrinkage.columns import add_slopes

from ...data.columns import Array
from ...rows.products import inner_products, multiply
from ..symmetric import cholesky, divide, gram_matrix, leading_axes, least_eigenvalue
from .factors import by_columns, column_group
from .spectrum import SQUARED_CONDITION, nipals
from .standardised import Components, FactoredMatrix, Standardised

#: Up to this condition, one correction gives the normal equations the digits of a QR solution.
_MOST_CONDITION = 1e7
#: Beside X and y themselves, a component and its covariance that are clear of rounding.
_LEAST_SIZE, _LEAST_COVARIANCE = 1e-5, 1e-12
#: So is a direction that is this many times the longest rounding of a column.
_CLEAR = 100
#: Up to this many components, BLAS spends most of a product in copying X.
_FEW = 6


class Penalised(NamedTuple):
    """The smaller of XᵀX and X Xᵀ, and the Cholesky factor of that with the penalty."""

    gram: Array
    factor: Array

    def trace(self) -> float:
        """Return the trace of the slopes' hat matrix."""
        root = np.linalg.inv(np.triu(self.factor))
        return float(np.vdot(root, self.gram @ root))


def ridge_slopes(data: Standardised, alpha: float) -> tuple[Array, Array, Penalised] | None:
    """Return a row of slopes for each response, with the residuals and the system.

    They come from the normal equations, with one step of iterative refinement.
    """
    x, y = data.x, data.y
    if not (x.size and 1e-50 < (root := math.sqrt(alpha) / data.divisor) < 1e50):
        return None
    wide, penalty = data.most < x.shape[1], root * root
    gram = gram_matrix(x.T if wide else x)
    system, trace = gram.copy(), sum(gram.diagonal().tolist())
    system.ravel()[:: len(system) + 1] += penalty
    if wide and data.layout.intercept:
        # Centring left X and y nothing in this direction, so it may as well be well conditioned.
        system += (data.ones * (trace / len(gram) / data.mass))[:, None] * data.ones
    # No eigenvalue is under the penalty, so a large one settles the condition.
    is_clear = penalty > max(2 * trace / _MOST_CONDITION, (_CLEAR * data.coarsest) ** 2)
    equilibrate = data.is_graded and not wide
    if (
        factor := cholesky(system) if is_clear else _clear_factor(system, data, equilibrate)
    ) is None:
        return None
    if not wide:
        x, y = x.T, y.T
        slopes = divide(factor, inner_products(x, y))
        slopes += divide(factor, inner_products(x, y - multiply(slopes.T, x)) - penalty * slopes)
        return slopes.T, (y - multiply(slopes.T, x)).T, Penalised(gram, factor)
    slopes, residuals, duals = np.zeros((y.shape[1], x.shape[1])), y.copy("F"), np.zeros(1)
    for _ in range(2):
        duals = divide(factor, residuals - penalty * duals)
        if len(slopes) == 1:
            gains = np.zeros((1 + x.shape[1] // column_group(len(x)), len(x)))
            by_columns(add_slopes, (*x.shape, x.T, duals.T, slopes, gains), x, 0.4)
            residuals[:, 0] -= gains.sum(axis=0)
        else:
            slopes += duals.T @ x
            residuals = y - x @ slopes.T
    return slopes, residuals, Penalised(gram, factor)


def _clear_factor(system: Array, data: Standardised, equilibrate: bool) -> Array | None:
    """Return the Cholesky factor, or None if it would lose too many digits.

    With `equilibrate` the diagonal is made 1 first, so that the columns' units do not count.
    """
    from scipy.linalg.lapack import dlange

    rounding, units = data.coarsest, None
    if equilibrate:
        units = np.sqrt(system.diagonal())
        rounding = (data.rounding / units).max()
        system /= units * units[:, None]
    floor = max(dlange("1", system.T) / _MOST_CONDITION, (_CLEAR * rounding) ** 2)
    if (factor := cholesky(system)) is None or not least_eigenvalue(factor) > floor:
        return None
    return factor if units is None else factor * units


def principal_components(data: Standardised, count: int) -> Components | None:
    """Return components from the eigenvectors of XᵀX or X Xᵀ, if X clearly has that rank."""
    x = data.x
    side = min(x.shape)
    if count > min(data.most, x.shape[1]):
        return None
    gram = x.dot(x.T) if len(x) == side else x.T.dot(x)
    squares, axes = leading_axes(gram, count)
    least = max(squares.item(0) / SQUARED_CONDITION, (_CLEAR * data.coarsest) ** 2)
    if not squares.item(-1) > least:
        return None
    sizes = np.sqrt(squares)
    scores = axes if len(x) == side else axes.dot(x.T) / sizes[:, None]
    # This gives each column its own digits, however short it is.
    projections = inner_products(x.T, scores).T if count <= _FEW else scores @ x
    weights = FactoredMatrix(None, projections / squares[:, None])
    return Components(weights, scores.dot(data.y), FactoredMatrix(None, projections), sizes)


def partial_components(data: Standardised, count: int) -> Components | None:
    """Return the components of partial least squares, if X clearly has that rank."""
    x, columns = data.x, data.x.shape[1]
    # Many components of wide data cost more this way.
    if (
        count > (columns if columns <= data.most else data.most // 2)
        or data.is_graded
        and count == columns
    ):
        return None
    found, covariance = nipals(x, data.y, data, count)
    # Once y is fitted, directions come from rounding, and could lie where X has no extent.
    if count < columns:
        size = math.hypot(
            *data.scaling.response_norms * (data.factors.y_units if data.layout.k > 1 else 1)
        )
        # The rounding of long columns must not outweigh the short ones either.
        share = _LEAST_SIZE if data.is_graded else _LEAST_COVARIANCE
        if not covariance > share * size * data.longest:
            return None
    weights, projections = found.weights.rows, found.projections.rows
    least, most = np.vdot(weights, weights) ** -0.5, np.vdot(projections, projections) ** 0.5
    return found if least > max(_LEAST_SIZE * most, _CLEAR * data.coarsest) else None
