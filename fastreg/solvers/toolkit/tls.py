"""Total least squares (Golub and Van Loan, 1980) from the factor of least squares."""

import math
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ..irls.solution import on_design
from ..qr import copy_of_factor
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


def _least_singular(matrix: Array) -> tuple[float, Array]:
    """Return the least singular value and its right vector.

    Jacobi's method keeps their digits however the columns' units differ (Demmel and Veselić, 1992).
    """
    from scipy.linalg.lapack import dgejsv

    values, _, vectors, scales, *_ = dgejsv(matrix, joba=0, jobu=3, jobv=0, jobr=0, jobp=1)
    return float(values[-1] * (scales[0] / scales[1])), vectors[:, -1]


def nearest_plane(plain: Solution) -> Plane | None:
    """Return the plane for a fit of full rank, or None if it is vertical or not unique."""
    p, first = plain.n_columns, int(plain.has_intercept)
    whole = np.zeros((p + 1, p + 1))
    whole[:p], whole[p, p] = plain.factor, math.sqrt(plain.rss.item(0))
    scales = np.append(plain.column_scales, plain.response_scales)[first:]
    centred, root_weight = whole[first:, first:], math.sqrt(plain.weight_scale)
    least, normal = _least_singular(centred / scales)
    if not least < (1 - _TIED) * _least_singular(centred[:-1, :-1] / scales[:-1])[0]:
        return None
    length = 1 / abs(normal[-1])  # √(1 + β·β)
    slopes = -normal[:-1] / normal[-1] * (scales[-1] / scales[:-1])
    shifts = plain.response_shifts[0] - plain.shifts[1:] @ slopes if first else 0.0
    heights = [shifts + (whole[0, -1] - whole[0, 1:-1] @ slopes) / whole[0, 0]] if first else []
    pairs = np.column_stack([[*heights, *slopes], np.zeros(p)]).ravel()

    # The fitted x is the projection of the rows on the plane.
    fitted, gaps = whole[:, :p].copy(), centred @ (normal / scales)
    fitted[first:, first:] -= np.outer(gaps, normal[:-1] * scales[:-1])
    spread = least * length * scales[-1] / math.sqrt(plain.df_resid or math.nan)
    meat = spread * np.linalg.solve(copy_of_factor(fitted).T, whole[:p, :p].T)
    return Plane(on_design(plain, pairs, spread * spread), meat, least / root_weight)
