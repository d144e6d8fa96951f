"""The derivative of a term with respect to one of its variables, at each row."""

from collections.abc import Callable

import numpy as np

from ...data.columns import Array

#: Quotients at two steps must agree to this share. Extrapolation then gains further digits.
#: Less is asked of one-sided quotients, and of a step that the precision of x keeps from shrinking.
_TOLERANCE, _ONE_SIDED, _LAST_STEP = 1e-7, 1e-5, 1e-2
_ROUNDING = 8 * np.finfo(np.float64).eps
#: The first step as a share of the variable's spread, and the factor by which steps then shrink.
_FIRST, _SHRINK = 2.0**-12, 16
_MOST_STEPS = 40


def spread_of(x: Array) -> float:
    """Return a typical distance between the values, which is positive even if they are equal."""
    sample = x[:: 1 + len(x) // 512]
    return float(np.median(np.abs(sample - np.median(sample))) or np.ptp(x) or abs(x[0]) or 1)


def differentiate(
    function: Callable[[Array, Array], Array],
    x: Array,
    values: Array,
    spread: float,
    ends: tuple[float, float],
) -> Array:
    """Return the derivatives at x of a function that has these `values`, of shape (columns, rows).

    `function` takes the numbers of some rows, and a point for each. Difference quotients at two
    steps are extrapolated (Richardson, 1911), and a row's step shrinks until they agree. They are
    one-sided beside the `ends` of the variable's range, or where the function has no value on one
    side. A row where they never agree, as at a jump, gets NaN.
    """
    slopes, pending = np.full(values.shape, np.nan), np.arange(len(x))
    step, negligible = 2.0 ** np.floor(np.log2(spread * _FIRST)), np.zeros(len(x))
    for attempt in range(_MOST_STEPS):
        centre, middle = x[pending], values[:, pending]
        h = np.maximum(step, np.spacing(np.abs(centre)))
        is_inside = (centre >= ends[0]) & (centre <= ends[1]) & (ends[0] < ends[1])
        quotients = []
        for shift in (h, 2 * h, -h, -2 * h):
            points = centre + shift
            leaves = is_inside & ((points < ends[0]) | (points > ends[1]))
            points[leaves] = centre[leaves]  # The quotient is then NaN.
            quotients.append((function(pending, points) - middle) / (points - centre))
        right, far_right, left, far_left = quotients
        has_right = np.isfinite(right + far_right).all(axis=0)
        is_central = has_right & np.isfinite(left + far_left).all(axis=0)
        near, far = (
            np.where(is_central, (after + before) / 2, np.where(has_right, after, before))
            for after, before in ((right, left), (far_right, far_left))
        )
        gap = np.abs(near - far).max(axis=0)
        tolerance = np.where(h > step, _LAST_STEP, np.where(is_central, _TOLERANCE, _ONE_SIDED))
        allowed = (tolerance * np.abs(near) + _ROUNDING * np.abs(middle) / h).max(axis=0)
        agree = np.isfinite(gap) & (gap <= allowed + negligible[pending])
        slopes[:, pending[agree]] = (near + (near - far) / np.where(is_central, 3, 1))[:, agree]
        if not attempt:  # Where the derivative is zero, no relative tolerance can be met.
            negligible = _TOLERANCE**2 * np.where(np.isfinite(gap), gap, 0)
        pending, step = pending[~agree & (h == step)], step / _SHRINK
        if not len(pending):
            break
    return slopes
