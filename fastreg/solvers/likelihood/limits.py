"""Profile confidence limits, for any model that can be refitted with one coefficient held."""

import math
from collections.abc import Callable

import numpy as np

from ...data.columns import Array

#: From a start, minimises over all coefficients but one. Returns the rise in the objective, in
#: units of the variance, and the coefficients. The rise is infinite if the start is not valid.
Constrained = Callable[[int, Array], tuple[float, Array]]
#: A profile that has met this many invalid starts is creeping along an edge.
_MOST_MISSES = 40


def profile_limits(
    constrained: Constrained,
    coef: Array,
    cov: Array,
    rise: float,
    bounds: Array | None = None,
    level: bool = False,
) -> Array:
    """Return the profile limits of each coefficient (Bates and Watts, 1988, chapter 6).

    They are where the root of the rise in the objective equals `rise`, or else the coefficient's
    bounds. `level` says that the objective may be level on one side, as under separation, where
    Wald's limit is absurdly far out.
    """
    limits, best = np.full((len(coef), 2), np.nan), np.nan_to_num(coef)
    variances = np.diagonal(cov)
    # Where the other coefficients would go if the objective were quadratic.
    paths = np.nan_to_num(cov / np.where(variances > 0, variances, np.nan)[:, None])
    for j in np.flatnonzero(variances > 0).tolist():
        path, wald = paths[j], rise * math.sqrt(variances[j])
        first = abs(best[j]) / 2 if level and 0 < 1e3 * abs(best[j]) < wald else wald
        for side, sign in enumerate((-1, 1)):
            end = sign * math.inf if bounds is None else bounds[side, j]
            room = abs(end - best[j])
            far = _distance_to_limit(constrained, j, best, sign * path, first, room, rise)
            limits[j, side] = end if far >= room else best[j] + sign * far
    return limits


def _distance_to_limit(
    constrained: Constrained,
    j: int,
    best: Array,
    path: Array,
    first: float,
    room: float,
    rise: float,
) -> float:
    """Return the distance to one limit of coefficient j, by the secant method with bisection.

    The root of the rise is nearly linear in the distance. `path` is how all coefficients move with
    this one, `first` is the distance to try first, and `room` is that to the bound.
    """
    inside, inner, outside, last, last_root = 0.0, best, math.inf, 0.0, 0.0
    sign, centre = path.item(j), best.item(j)
    trial, span, misses = min(first, room), max(first, abs(centre)), 0
    for _ in range(200):
        if trial <= inside:
            return inside
        start = inner + (trial - inside) * path
        start[j] = centre + sign * trial
        gain, found = constrained(j, start)
        root = math.sqrt(max(gain, 0.0))
        if root < rise:
            path = (found - inner) / (trial - inside) if inside else path
            inside, inner = trial, found
        elif root < math.inf or trial - inside < 1e-9 * first:
            outside = trial
        if abs(root - rise) < 1e-7 * rise or outside - inside < 1e-9 * inside:
            return trial
        if root == math.inf:  # A shorter step may give a valid start.
            trial, misses = (inside + trial) / 2, misses + 1
            if misses > _MOST_MISSES and inside:
                break
            continue
        if outside == math.inf and inside > 1e6 * span:
            break
        slope = (root - last_root) / (trial - last) if trial != last else 0.0
        # A secant's error is about the product of its two ends' errors.
        close = abs(root - rise) * abs(last_root - rise) < 1e-7 * rise * rise
        last, last_root = trial, root
        trial = trial + (rise - root) / slope if slope > 0 else math.inf
        if close and inside < trial < min(outside, room) and abs(trial - last) < 1e-4 * last:
            return trial
        if not inside < trial < min(outside, 4 * last):
            trial = (inside + outside) / 2 if outside < math.inf else 4 * last
        trial = min(trial, room)
    # So far out, it is only overflow that stops a level profile.
    return math.inf if outside == math.inf and inside > 20 * span else math.nan
