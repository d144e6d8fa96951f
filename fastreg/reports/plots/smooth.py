"""The trend line of a residual plot."""

import numpy as np

from ...data.columns import Array

_SAMPLE, _KNOTS, _SPAN = 5000, 60, 2 / 3


def trend(x: Array, y: Array, robust: bool) -> tuple[Array, Array]:
    """Return the lowess (Cleveland, 1979) of span 2/3, at up to 60 places, from 5,000 points.

    `robust` adds his three rounds of bisquare weights. Both arrays are empty if there is no trend
    to draw.
    """
    if len(x) > _SAMPLE:
        rows = np.random.default_rng(0).choice(len(x), _SAMPLE, replace=False)
        x, y = x[rows], y[rows]
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) < 5 or np.ptp(x) <= 1e-9 * abs(x).max():
        return np.empty(0), np.empty(0)
    knots = np.unique(x)
    if len(knots) > _KNOTS:
        knots = knots[np.linspace(0, len(knots) - 1, _KNOTS).round().astype(np.intp)]
    offsets, nearest = (x - knots[:, None]) / np.ptp(x), int(_SPAN * len(x)) - 1
    reach = np.partition(abs(offsets), nearest, axis=1)[:, nearest, None]
    offsets /= np.maximum(reach, 1e-12)
    near = np.minimum(abs(offsets), 1)
    closeness = 1 - near * near * near
    closeness *= closeness * closeness
    moments = closeness, closeness * offsets, closeness * offsets * offsets
    heights = _local_lines(moments, y, np.ones(len(x)), np.zeros(len(knots)))
    for _ in range(3 * robust):
        errors = abs(y - np.interp(x, knots, heights))
        if (limit := 6 * np.median(errors)) <= 1e-7 * errors.mean():
            break
        trust = (1 - np.minimum(errors / limit, 1) ** 2) ** 2
        heights = _local_lines(moments, y, trust, heights)
    return knots, heights


def _local_lines(moments: tuple[Array, ...], y: Array, trust: Array, otherwise: Array) -> Array:
    """Return each knot's weighted line there, or its mean where the points give no slope."""
    mass, first, second = (moment @ trust for moment in moments)
    total, cross = (moment @ (trust * y) for moment in moments[:2])
    with np.errstate(all="ignore"):
        centre, mean = first / mass, total / mass
        spread = second / mass - centre * centre
        slope = np.where(spread > 1e-8, (cross / mass - centre * mean) / spread, 0)
        return np.where(mass > 0, mean - slope * centre, otherwise)
