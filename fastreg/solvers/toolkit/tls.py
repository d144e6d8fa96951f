"""Total least squares (Golub and Van Loan, 1980) from the factor of least squares."""

import math
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ..irls.solution import on_design
from ..solution import Solution

#: Singular values that are as near as this share of each other count as equal.
_TIED = 1e-14


class Plane(NamedTuple):
    """The plane that is nearest to the rows."""

    #: Its coefficients, with the R of least squares.
    solution: Solution
    #: F, such that the covariance is R⁻¹ FᵀF R⁻ᵀ in scaled units.
    meat: Array
    #: The root of the sum of the squared distances.
    distance: float


def nearest_plane(plain: Solution) -> Plane | None:
    """Return the plane for a fit of full rank, or None if it is vertical or not unique.

    Let σ be the least singular value of the centred [X, y], with the vectors u and v. The plane's
    normal is v. The fitted X, which is the rows' projection on the plane, has the Gram matrix
    Rᵀ(I − w wᵀ)R, where u = [w, t] in the basis of R. The inverse of its middle is I + w wᵀ / t².
    """
    import scipy.linalg as linalg

    p, first, factor = plain.n_columns, int(plain.has_intercept), plain.factor
    scales = plain.state[plain.layout.scale + first : plain.layout.scale + p + 1]
    centred = np.zeros((len(scales), len(scales)))
    centred[:-1], centred[-1, -1] = factor[first:, first:], math.sqrt(plain.rss.item(0))
    centred /= scales
    # Jacobi's method keeps their digits however the units differ (Demmel and Veselić, 1992).
    values, _, vectors, work, *_ = linalg.lapack.dgejsv(centred, 0, 3, 0, 0, 0, 1)
    corner, normal, last = centred.item(-1), vectors[:-1, -1], vectors.item(-1)
    least = values.item(-1) * (work.item(0) / work.item(1)) if corner else 0.0
    t = corner * last / least if least else float(last != 0)
    # This bounds from below the relative gap between σ² and X's own least squared singular value.
    if not t * t * (1 - (values.item(-1) / (values.item(-2) or math.nan)) ** 2) > 2 * _TIED:
        return None
    pairs, y_scale = np.zeros(2 * p), scales.item(-1)
    pairs[2 * first :: 2] = slopes = normal / -last * (y_scale / scales[:-1])
    if first:
        shift = plain.response_shifts.item(0) - plain.shifts[1:].dot(slopes)
        pairs[0] = shift + (factor.item(0, p) - factor[0, 1:p].dot(slopes)) / factor.item(0)

    spread = least / abs(last) * y_scale / math.sqrt(plain.df_resid or math.nan)
    meat = np.zeros((p + 1, p))
    meat.ravel()[:: p + 1] = spread
    meat[p, first:] = linalg.blas.dtrsv(centred[:-1, :-1].T, least * normal, lower=1) * (spread / t)
    distance = least / math.sqrt(plain.weight_scale)
    return Plane(on_design(plain, pairs, spread * spread), meat, distance)
