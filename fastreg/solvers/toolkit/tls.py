"""Total least squares (Golub and Van Loan, 1980) from the factor of least squares."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgejsv

from fastreg_kernels.toolkit.tls import centred_factor, place_plane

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
    layout, state, df = plain.layout, plain.state, plain.df_resid
    p, side = layout.p, layout.p + 1 - layout.intercept
    centred_factor(layout, state, df, centred := np.empty((side, side)))
    # Jacobi's method keeps their digits however the units differ (Demmel and Veselić, 1992).
    values, _, vectors, work, *_ = dgejsv(centred.T, 0, 3, 0, 0, 0, 1)
    corner, last = centred.item(-1), vectors.item(-1)
    least = values.item(-1) * (work.item(0) / work.item(1)) if corner else 0.0
    t = corner * last / least if least else float(last != 0)
    # This bounds from below the relative gap between σ² and X's own least squared singular value.
    if not t * t * (1 - (values.item(-1) / (values.item(-2) or math.nan)) ** 2) > 2 * _TIED:
        return None
    y_scale, coef_dd, meat = plain.response_scales.item(0), np.zeros(2 * p), np.zeros((p + 1, p))
    spread = least / abs(last) * y_scale / math.sqrt(df or math.nan)
    place_plane(layout, state, vectors[:, -1], least, t, spread, coef_dd, meat)
    distance = least / math.sqrt(plain.weight_scale)
    return Plane(on_design(plain, coef_dd, spread * spread), meat, distance)
