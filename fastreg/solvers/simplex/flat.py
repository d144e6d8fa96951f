"""Quantile fits whose optimum is a constant that very many responses share, as counts may.

Smoothing and the simplex method are both slow at so degenerate a corner. But it is the optimum if
the tied rows can be given values of ρ_q′, between q − 1 and q, that balance those of the other
rows. Least squares finds the smallest values that balance them.
"""

import numpy as np

from ..solution import least_squares
from .quantile import Vertex, Vertices

#: The responses that are sampled, and the least share of those that must be tied.
_SAMPLE, _LEAST_TIED = 1024, 0.03
#: The weight of a row whose ρ_q′ is given. Its error is this times the row's fitted value.
_SLIGHT = 2.0**-30
#: The tied rows' values stay this share inside their range, to leave room for those errors.
_MARGIN = 1e-3
#: A greater fitted value shows a direction in which the tied rows cannot balance the others.
_LARGEST = 100.0
_ROUNDS = 8
#: A tilt is tried on about this many rows, and on no more than one in so many.
_TILTED_ROWS, _LEAST_STRIDE = 4096, 8


def _tilt_gains(vertices: Vertices, q: float) -> bool:
    """Say whether a sample shows that the best constant gains by a tilt toward least squares.

    The loss's derivative in that direction must be negative by more than its standard error.
    """
    count = len(vertices.weights)
    picks = np.arange(0, count, max(count // _TILTED_ROWS, _LEAST_STRIDE))
    if not len(picks := picks[vertices.weights[picks] > 0]):
        return False
    sample, weights = vertices.rows.subset(picks), vertices.weights[picks]
    assert sample.y
    tilt = vertices.plain.fitted(sample)[0] * vertices.plain.response_scales[0]
    tilt -= np.average(tilt, weights=weights)
    order = np.lexsort((-tilt, sample.y.vector()))  # A slight tilt only breaks the ties.
    shares = weights[order] / weights.sum()
    gains = shares * tilt[order] * (q - (shares.cumsum() < q))
    return bool(gains.sum() > np.linalg.norm(gains))


def flat_optimum(vertices: Vertices, q: float) -> Vertex | None:
    """Return the constant fit if it is found to be optimal for the quantile q, and else None."""
    rows, plain = vertices.rows, vertices.plain
    if not (rows.intercept and rows.y and _MARGIN < q < 1 - _MARGIN) or rows.offset:
        return None
    sample = np.sort(rows.y.take(slice(None, None, 1 + rows.x.rows // _SAMPLE))[:, 0])
    level = sample[int(q * (len(sample) - np.count_nonzero(np.isnan(sample))))]
    if np.count_nonzero(sample == level) < _LEAST_TIED * len(sample) or _tilt_gains(vertices, q):
        return None
    coef_dd = np.zeros(2 * plain.layout.p)
    coef_dd[0] = level * plain.response_scales[0] / plain.column_scales[0]
    r, is_used = vertices.residuals(plain.at(coef_dd)), vertices.weights > 0
    is_free, slopes = (r == 0) & is_used, q - (r < 0)
    low, high = (q - 1) * (1 - _MARGIN), q * (1 - _MARGIN)
    for rounds in range(1, _ROUNDS + 1):
        # The normal equations of this fit are the balance, with fitted values for the free rows.
        weights = vertices.weights * np.where(is_free, 1.0, _SLIGHT)
        own = rows.with_response(np.where(is_free, 0.0, slopes / -_SLIGHT)).reweighted(weights)
        solution = least_squares(own)
        values = np.where(is_used, solution.fitted(own)[0], 0.0)
        if (solution.kept != plain.kept).any() or not np.abs(values).max() < _LARGEST:
            return None
        outside = np.flatnonzero(is_free & ((values < low) | (values > high)))
        if not len(outside):
            return Vertex(coef_dd, r, rounds, True)
        if 3 * len(outside) > np.count_nonzero(is_free):
            return None
        slopes[outside], is_free[outside] = values[outside].clip(low, high), False
    return None
