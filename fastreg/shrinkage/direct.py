"""One fit to many columns, without the singular values that a whole path needs.

Each function gives None where those are cheap, or where only they would keep the digits.
"""

import numpy as np

from ..data.columns import Array
from ..results.frozen import quiet
from .spectrum import GRADED, nipals
from .standardised import Components, Standardised

#: With fewer rows or columns than this, the singular values take about a millisecond.
_LEAST_SIDE = 64
#: Up to this condition, one correction gives the normal equations the digits of a QR solution.
_MOST_CONDITION = 1e7
#: Beside X and y themselves, a component and its covariance that are clear of rounding.
_LEAST_SIZE, _LEAST_COVARIANCE = 1e-4, 1e-12


def ridge_slopes(data: Standardised, alpha: float) -> tuple[Array, float] | None:
    """(p, k) coefficients less the baseline, and the trace of their hat matrix.

    They come from the smaller of XᵀX + αI and X Xᵀ + αI.
    """
    from scipy.linalg.lapack import dpotrf, dpotri

    x, y = data.x, data.y
    with quiet():
        penalty = (np.sqrt(alpha) / data.longest) ** 2
    if min(x.shape) < _LEAST_SIDE or not 1e-100 < penalty < 1e100:
        return None
    wide = len(x) - data.layout.intercept < x.shape[1]
    gram = x @ x.T if wide else x.T @ x
    system = gram.copy()
    system.flat[:: len(system) + 1] += penalty
    if wide and data.layout.intercept:
        # Centring left X and y nothing in this direction, so it may as well be well conditioned.
        system += np.outer(data.ones * (gram.trace() / len(gram) / data.mass), data.ones)
    norm = np.linalg.norm(system, 1)
    factor, failed = dpotrf(system.T, overwrite_a=True)
    if failed:
        return None
    upper = dpotri(factor, overwrite_c=True)[0]
    inverse = upper + upper.T
    inverse.flat[:: len(system) + 1] /= 2
    if not norm * np.linalg.norm(inverse, 1) <= _MOST_CONDITION:
        return None
    if wide:
        duals = inverse @ y
        slopes = x.T @ duals
        slopes += x.T @ (inverse @ (y - x @ slopes - penalty * duals))
    else:
        slopes = inverse @ (x.T @ y)
        slopes += inverse @ (x.T @ (y - x @ slopes) - penalty * slopes)
    return data.to_basis(data.widen(slopes.T) / data.longest), float(np.vdot(inverse, gram))


def partial_components(data: Standardised, count: int) -> Components | None:
    """Those of partial least squares. If they are found, X has at least that rank."""
    x, y = data.x, data.y * data.y_units
    if min(x.shape) < max(_LEAST_SIDE, 2 * count) or data.lengths.min() < 1 / GRADED:
        return None
    w, t, covariance = nipals(lambda w: x @ w, lambda t: t @ x, y, x.shape[1], count)
    if not covariance > _LEAST_COVARIANCE * np.linalg.norm(y):
        return None
    projections = t @ x
    triangle = np.triu(projections @ w.T)
    sizes = np.linalg.svd(triangle, compute_uv=False)
    if sizes[-1] <= max(_LEAST_SIZE * sizes[0], 100 * data.rounding.max()):
        return None
    triangle *= data.longest
    basis = data.to_basis(data.widen(np.linalg.inv(triangle).T @ w))
    return Components(
        basis, t @ data.y, triangle.diagonal(), data.widen(projections * data.longest)
    )
